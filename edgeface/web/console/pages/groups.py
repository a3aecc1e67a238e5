"""Views for groups and their members. Each change to access is reviewed before it is saved."""

from collections import Counter
from collections.abc import Callable, Iterable

from flask import Blueprint, abort, g, render_template, request, url_for
from flask.typing import ResponseReturnValue

from edgeface.access.access_diff import AccessListDiff
from edgeface.access.access_list import Group
from edgeface.common.errors import UsageError
from edgeface.common.names import normalize_name
from edgeface.site import group_members, groups, people
from edgeface.site.access_evaluation import record_change
from edgeface.site.people import ConflictError
from edgeface.storage.site import references
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import NameSelection, PersonRecord, SiteSnapshot
from edgeface.web.common import forms
from edgeface.web.common.base_app import format_count
from edgeface.web.common.pagination import paginate_items
from edgeface.web.console.card_privacy import search_visible_people
from edgeface.web.console.pages import change_review
from edgeface.web.console.pages.context import (
    allow_viewer_role,
    get_site_snapshot,
    is_group_member,
    parse_checked_names,
    to_checkbox_values,
)
from edgeface.web.console.pages.sync_notices import flash_sync_result

# The group that preserves the existing members' access when a site's first group is created.
FULL_ACCESS_GROUP_NAME = "Full access"

pages = Blueprint("groups", __name__)


@pages.get("/groups")
@allow_viewer_role
def list_groups() -> str:
    """Render the groups, with their doors, schedules and member counts."""
    snapshot = get_site_snapshot()
    member_counts = Counter(
        normalize_name(name)
        for person in snapshot.people.values()
        if isinstance(names := person.access_attributes.groups, tuple) and not person.is_delivery
        for name in names
    )
    ids_by_key = {normalize_name(name): key for key, name in snapshot.group_names.items()}
    rows = [
        (ids_by_key[key], group, member_counts[key])
        for key, group in sorted(snapshot.groups.items())
    ]
    return render_template("groups.html", page=paginate_items(rows))


@pages.get("/groups/new")
def show_add_form() -> str:
    """Render the form for a new group."""
    return render_template(
        "group_form.html",
        ungrouped_count=len(_list_ids_with_default_access(get_site_snapshot())),
        full_access_name=FULL_ACCESS_GROUP_NAME,
    )


@pages.post("/groups")
def add_group() -> ResponseReturnValue:
    """Start a change review for a new group. `current_members` applies only to the first group."""
    with forms.flash_result():
        group = _parse_group_form(people.validate_label(forms.get_text_field("name")))
        key, member_action = normalize_name(group.name), forms.get_text_field("current_members")
        if key in get_site_snapshot().groups:
            raise ConflictError(f"a group named {group.name!r} already exists")
        summary = _summarize_group(group)
        if member_action == "keep" and _list_ids_with_default_access(get_site_snapshot()):
            summary["Current members"] = f"Move to the new group “{FULL_ACCESS_GROUP_NAME}”"
        return change_review.start_review(
            f"Add the group {group.name}",
            lambda site: _create_group(site, group, member_action),
            url_for(".list_groups"),
            confirm_label="Add the group",
            summary=summary,
            draft_fields=("name", "current_members", *_format_group_fields(group)),
            is_applicable=lambda snapshot: key not in snapshot.groups,
        )
    return forms.redirect_to_endpoint(".show_add_form")


@pages.get("/groups/<group_id>")
@allow_viewer_role
def show_group(group_id: str) -> str:
    """Render the settings of `group_id`, and its members who match the query `q`."""
    group = _get_group_or_404(group_id)
    return render_template(
        "group.html",
        group_id=group_id,
        group=group,
        summary=_summarize_group(group),
        page=paginate_items(_search_candidates(group, request.args.get("q", ""), is_member=True)),
    )


@pages.get("/groups/<group_id>/edit")
def show_edit_form(group_id: str) -> str:
    """Render the form for the doors and schedule of `group_id`."""
    group = _get_group_or_404(group_id)
    return render_template(
        "group_form.html",
        group_id=group_id,
        group=group,
        initial_values=_format_group_fields(group),
    )


@pages.post("/groups/<group_id>/edit")
def save_group(group_id: str) -> ResponseReturnValue:
    """Start a change review for the submitted doors and schedule of `group_id`."""
    old_group = _get_group_or_404(group_id)
    with forms.flash_result():
        edited_fields = forms.get_edited_fields(_format_group_fields(old_group))
        group = _parse_group_form(old_group.name)
        return change_review.start_review(
            f"Change the group {group.name}",
            lambda site: groups.set_group(site, group),
            url_for(".show_group", group_id=group_id),
            summary=_summarize_group(group),
            draft_fields=edited_fields,
            is_applicable=lambda snapshot: _find_group(snapshot, group_id) == old_group,
        )
    return forms.redirect_to_endpoint(".show_edit_form", group_id=group_id)


@pages.post("/groups/<group_id>/rename")
def rename_group(group_id: str) -> ResponseReturnValue:
    """Rename `group_id` to the field `name`. Access is unaffected, so there is no change review."""
    group = _get_group_or_404(group_id)
    with forms.flash_result():
        forms.get_edited_fields({"name": group.name})
        groups.rename_group(g.site, group.name, forms.get_text_field("name"))
        flash_sync_result("Renamed.")
    return forms.redirect_to_endpoint(".show_group", group_id=group_id)


@pages.post("/groups/<group_id>/delete")
def delete_group(group_id: str) -> ResponseReturnValue:
    """Start a change review for the deletion of `group_id`."""
    group = _get_group_or_404(group_id)
    with forms.flash_result():
        _require_no_holiday(group)
        return change_review.start_review(
            f"Delete the group {group.name}",
            lambda site: groups.delete_group(site, group.name),
            url_for(".list_groups"),
            confirm_label="Delete the group",
            success_message="Deleted.",
            is_applicable=_build_group_name_predicate(group_id, group),
        )
    return forms.redirect_to_endpoint(".show_group", group_id=group_id)


@pages.get("/groups/<group_id>/members")
def list_non_members(group_id: str) -> str:
    """Render the people who match the query `q` and are not members of `group_id`."""
    group = _get_group_or_404(group_id)
    candidates = _search_candidates(group, request.args.get("q", ""), is_member=False)
    return render_template(
        "group_members.html", group_id=group_id, group=group, page=paginate_items(candidates)
    )


@pages.post("/groups/<group_id>/members/<any(add, remove):action>")
def change_members(group_id: str, action: str) -> ResponseReturnValue:
    """Start a change review that applies `action` ("add" or "remove") to members of `group_id`.

    The people are the ids in the field `person`, or the results of the query in the field
    `matching`.
    """
    group, is_removal = _get_group_or_404(group_id), action == "remove"
    person_ids = list(dict.fromkeys(request.form.getlist("person")))
    if (query := request.form.get("matching")) is not None:
        person_ids = [
            person.id
            for person in _search_candidates(group, query, is_member=is_removal)
            if "groups" not in person.roster_field_names
        ]
    edit_members = (
        group_members.remove_group_members if is_removal else group_members.add_group_members
    )
    with forms.flash_result():
        if not person_ids:
            raise UsageError("select at least one person (field `person` is empty)")
        if not _has_all_person_ids(get_site_snapshot(), person_ids):
            raise forms.StaleFormError(
                "a selected person no longer exists (field `person` has an unknown id)"
            )
        count_text = format_count(len(person_ids), "person", "people")
        has_same_name = _build_group_name_predicate(group_id, group)
        return change_review.start_review(
            f"{action.capitalize()} {count_text} {'from' if is_removal else 'to'} {group.name}",
            lambda site: edit_members(site, group.name, person_ids),
            url_for(".show_group", group_id=group_id),
            summary=_summarize_group(group),
            draft_fields=("person",),
            is_applicable=lambda snapshot: (
                has_same_name(snapshot) and _has_all_person_ids(snapshot, person_ids)
            ),
        )
    return forms.redirect_to_referrer()


def _find_group(snapshot: SiteSnapshot, group_id: str) -> Group | None:
    name = snapshot.group_names.get(group_id)
    return snapshot.groups[normalize_name(name)] if name else None


def _get_group_or_404(group_id: str) -> Group:
    return _find_group(get_site_snapshot(), group_id) or abort(404, "This group no longer exists.")


def _build_group_name_predicate(group_id: str, group: Group) -> Callable[[SiteSnapshot], bool]:
    """Return a predicate that `group_id` is still named `group.name`, the key of group changes."""
    return lambda snapshot: snapshot.group_names.get(group_id) == group.name


def _has_all_person_ids(snapshot: SiteSnapshot, person_ids: Iterable[str]) -> bool:
    return all(person_id in snapshot.people for person_id in person_ids)


def _search_candidates(group: Group, query: str, *, is_member: bool) -> list[PersonRecord]:
    return [
        person
        for person in search_visible_people(get_site_snapshot(), query)
        if is_group_member(person, group.name) == is_member
    ]


def _require_no_holiday(group: Group) -> None:
    """Raise ConflictError, listing all holidays that refer to `group`, if there is one."""
    if names := [
        holiday.name
        for holiday in get_site_snapshot().holidays.values()
        if normalize_name(group.name) in references.iter_names(holiday, "groups")
    ]:
        raise ConflictError(
            f"before deleting {group.name!r}, change or delete its holidays: {', '.join(names)}"
        )


def _list_ids_with_default_access(snapshot: SiteSnapshot) -> list[str]:
    """Return the ids of the members with default access, which ends at the site's first group."""
    return [
        person.id
        for person in (() if snapshot.settings.has_had_groups else snapshot.people.values())
        if person.access_attributes.groups is None and not person.is_delivery
    ]


def _create_group(site: Site, group: Group, member_action: str) -> AccessListDiff:
    """Create `group`, and apply `member_action` to the members with default access.

    "keep" moves them to `FULL_ACCESS_GROUP_NAME`, "add" adds them to `group`, and "none" removes
    their access.
    """
    is_assigned = member_action in ("keep", "add")
    member_ids = _list_ids_with_default_access(site.read_snapshot()) if is_assigned else []
    if member_action != "keep" or not member_ids:
        return groups.set_group(site, group, member_ids)
    if normalize_name(group.name) == normalize_name(FULL_ACCESS_GROUP_NAME):
        raise ConflictError(
            f"the current members keep their access in a group named {group.name!r}; "
            "choose another name, or add them to this group"
        )

    def create_both_groups(site: Site) -> None:
        groups.set_group(site, Group(FULL_ACCESS_GROUP_NAME, "all", "always"), member_ids)
        groups.set_group(site, group)

    return record_change(site, create_both_groups)[1]


@pages.app_template_filter()
def format_doors(doors: NameSelection) -> str:
    """Return the door names in `doors` as page text."""
    return "Every door" if doors == "all" else ", ".join(doors) or "No door"


def _summarize_group(group: Group) -> dict[str, str]:
    return {
        "Doors": format_doors(group.doors),
        "Schedule": group.hours,
        "Holidays": "Exempt from those for everyone" if group.ignores_holidays else "Apply",
    }


def _format_group_fields(group: Group) -> forms.FormValues:
    return {
        "doors": to_checkbox_values(group.doors),
        "hours": group.hours,
        "ignores_holidays": ["yes"] if group.ignores_holidays else [],
    }


def _parse_group_form(name: str) -> Group:
    if not (doors := parse_checked_names("doors")):
        raise UsageError(
            f"select at least one door for the group {name[:40]!r} (field `doors` is empty)"
        )
    return Group(name, doors, forms.get_text_field("hours"), "ignores_holidays" in request.form)

"""The view that applies a bulk action to the selected people, after a change review."""

from collections.abc import Callable, Mapping

from flask import Blueprint, redirect, request, url_for
from flask.typing import ResponseReturnValue

from edgeface.access.access_diff import AccessListDiff
from edgeface.common.errors import UsageError
from edgeface.site import bulk_changes, group_members
from edgeface.storage.site.database import Site
from edgeface.web.common import forms
from edgeface.web.common.base_app import format_count
from edgeface.web.console.pages import change_review, person_filters
from edgeface.web.console.pages.context import get_site_snapshot

pages = Blueprint("bulk", __name__)


@pages.post("/people/bulk")
def review_bulk_action() -> ResponseReturnValue:
    """Start a change review of the form's `action`, applied to the selected people."""
    filters = person_filters.get_filters(request.form)
    list_url = url_for("people.list_people", **filters)
    with forms.flash_result():
        return change_review.start_review(
            *_parse_action(_parse_selected_ids(filters)),
            list_url,
            draft_fields=("person", "action", "target_group", "last_day"),
        )
    return redirect(list_url, 303)


def _parse_selected_ids(filters: Mapping[str, str]) -> list[str]:
    """Return the ids in the field `person`. "all" selects everyone who matches `filters`."""
    person_ids = list(dict.fromkeys(request.form.getlist("person")))
    if "all" in person_ids:
        person_ids = [person.id for person in person_filters.filter_people(filters).matches]
    if not person_ids:
        raise UsageError("select at least one person (field `person` is empty)")
    if unknown_ids := set(person_ids) - get_site_snapshot().people.keys():
        raise UsageError(
            "a selected person is no longer at this site "
            f"(field `person` has the unknown id {min(unknown_ids)[:40]!r})"
        )
    return person_ids


def _parse_action(person_ids: list[str]) -> tuple[str, Callable[[Site], AccessListDiff]]:
    """Return the title of the field `action`, and a function that applies it to `person_ids`."""
    count_text = format_count(len(person_ids), "person", "people")
    group = forms.get_text_field("target_group")
    match action := forms.get_text_field("action"):
        case "revoke":
            return f"Revoke {count_text}", lambda site: bulk_changes.revoke_people(site, person_ids)
        case "reinstate":
            return (
                f"Reinstate {count_text}",
                lambda site: bulk_changes.reinstate_people(site, person_ids),
            )
        case "join":
            return (
                f"Add {count_text} to {group}",
                lambda site: group_members.add_group_members(site, group, person_ids),
            )
        case "leave":
            return (
                f"Remove {count_text} from {group}",
                lambda site: group_members.remove_group_members(site, group, person_ids),
            )
        case "expire" | "unexpire":
            if action == "expire" and not forms.get_text_field("last_day"):
                raise UsageError("choose the last day (field `last_day` is empty)")
            last_day = forms.parse_date_field("last_day") if action == "expire" else None
            return (
                f"{'Set' if last_day else 'Remove'} the last day of {count_text}",
                lambda site: bulk_changes.set_last_day(site, person_ids, last_day),
            )
    raise UsageError(f"choose an action (field `action` is {action[:40]!r})")

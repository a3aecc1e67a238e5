"""Views to list, add, edit and revoke the site's people."""

import functools
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from typing import Any

from flask import Blueprint, g, render_template, request, url_for
from flask.typing import ResponseReturnValue

from edgeface.site import people, person_photos
from edgeface.site.access_evaluation import record_change
from edgeface.site.unused_credentials import list_unused_credentials
from edgeface.storage.console import events
from edgeface.storage.site.records import PersonRecord
from edgeface.web.common import forms
from edgeface.web.common.pagination import paginate_items
from edgeface.web.common.request_security import mark_polled_view
from edgeface.web.console.pages import (
    change_review,
    context,
    erasures,
    person_cards,
    person_filters,
    pin_drafts,
)
from edgeface.web.console.pages.context import (
    allow_viewer_role,
    get_person_or_404,
    get_site_snapshot,
)
from edgeface.web.console.pages.credential_notices import flash_credential_result
from edgeface.web.console.pages.door_decisions import list_door_decision_rows
from edgeface.web.console.pages.saved_diff import save_person_change, show_person_diff
from edgeface.web.console.pages.sync_notices import flash_sync_result
from edgeface.web.console.person_status import ENTRY_MODE_LABELS

_RECENT_ENTRY_COUNT = 5
_PHOTOS_PER_PAGE = 12

pages = Blueprint("people", __name__, url_prefix="/people")


@pages.get("")
@allow_viewer_role
def list_people() -> str:
    """Render one page of the people who match the filters in the query string."""
    filters = person_filters.get_filters(request.args)
    matches, status_labels = person_filters.filter_people(filters)
    return render_template(
        "people.html", page=paginate_items(matches), filters=filters, status_labels=status_labels
    )


@pages.get("/new")
def show_add_form() -> str:
    """Render the form for a new person, prefilled with the `card` parameter."""
    card = request.args.get("card", "")
    return render_template(
        "person_form.html", person=None, mode_labels=ENTRY_MODE_LABELS, card=card
    )


@pages.post("/new")
def add_person() -> ResponseReturnValue:
    """Create a person from the submitted form, and redirect to their page."""
    with forms.flash_result():
        filled_fields = {name for name in request.form if forms.get_text_field(name)} - {"name"}
        # Always include `doors` if it is shown: no selection means no doors, whereas an omitted
        # field would grant all doors.
        edit = _parse_person_edit(
            None, filled_fields | {"doors"} if context.should_show_field("doors") else filled_fields
        )
        name = forms.get_text_field("name")
        person, diff = record_change(g.site, lambda site: people.add_person(site, name, edit))
        show_person_diff(person.id, diff)
        flash_credential_result("Added.", person.id, "card")
        return forms.redirect_to_endpoint(".show_person", person_id=person.id)
    pin_drafts.add_pin_to_draft()
    return forms.redirect_to_endpoint(".show_add_form")


@pages.get("/<person_id>")
@allow_viewer_role
def show_person(person_id: str) -> ResponseReturnValue:
    """Render the doors, credentials and history of `person_id`, or redirect if they are erased."""
    if erasures.has_receipt(person_id):
        return forms.redirect_to_endpoint("erasures.show_receipt", person_id=person_id)
    person, snapshot = get_person_or_404(person_id), get_site_snapshot()
    if person.is_delivery:
        return forms.redirect_to_endpoint("deliveries.list_deliveries")
    photo_ids = list(person_photos.list_photos(g.site, person))
    return render_template(
        "person.html",
        person=person,
        verdicts=list_door_decision_rows(person),
        card_rows=person_cards.list_card_rows(snapshot, person),
        photo_page=paginate_items(photo_ids, _PHOTOS_PER_PAGE, "photo_page"),
        unused_credentials=list_unused_credentials(snapshot, person),
        mode_labels=ENTRY_MODE_LABELS,
        events=events.search_events(g.db, person=person_id, limit=_RECENT_ENTRY_COUNT),
        journal=g.site.read_journal(person_id, limit=_RECENT_ENTRY_COUNT),
        **forms.get_redirect_result(),
    )


@pages.get("/<person_id>/doors")
@allow_viewer_role
@mark_polled_view
def show_door_decisions(person_id: str) -> str:
    """Render the fragment with each door's access decision for `person_id`."""
    verdicts = list_door_decision_rows(get_person_or_404(person_id))
    return render_template("_door_decisions.html", verdicts=verdicts)


@pages.get("/<person_id>/status")
@allow_viewer_role
@mark_polled_view
def show_status_badge(person_id: str) -> str:
    """Render the badge fragment with the current access status of `person_id`."""
    return render_template("_person_status.html", person=get_person_or_404(person_id))


@pages.get("/<person_id>/edit")
def show_edit_form(person_id: str) -> str:
    """Render the edit form for `person_id`."""
    person = get_person_or_404(person_id)
    return render_template(
        "person_form.html",
        person=person,
        initial_values=_format_person_fields(person),
        mode_labels=ENTRY_MODE_LABELS,
    )


@pages.post("/<person_id>/edit")
def save_person(person_id: str) -> ResponseReturnValue:
    """Save the edited fields of `person_id`, unless the record changed concurrently."""
    person = get_person_or_404(person_id)
    with forms.flash_result():
        edited_fields = forms.get_edited_fields(_format_person_fields(person))
        edit = _parse_person_edit(person, edited_fields)
        # Save no draft if `edit.pin` is set: a draft excludes the PIN, so the restored form would
        # silently omit it.
        return _review_or_save_edit(person, edit, () if edit.pin else edited_fields)
    pin_drafts.add_pin_to_draft()
    return forms.redirect_to_endpoint(".show_edit_form", person_id=person_id)


@pages.post("/<person_id>/mode")
def change_entry_mode(person_id: str) -> ResponseReturnValue:
    """Set the entry mode of `person_id` to the field `mode`."""
    person = get_person_or_404(person_id)
    with forms.flash_result():
        return _review_or_save_edit(person, _parse_person_edit(person, {"mode"}))
    return forms.redirect_to_endpoint(".show_person", person_id=person_id)


@pages.post("/<person_id>/<any(revoke, reinstate, admit):action>")
def change_access_status(person_id: str, action: str) -> ResponseReturnValue:
    """Apply `action` to `person_id`: "revoke", "reinstate" or "admit" (authorise)."""
    get_person_or_404(person_id)
    with forms.flash_result():
        if action == "revoke":
            save_person_change(person_id, lambda site: people.revoke_person(site, person_id))
            flash_sync_result("Access is revoked.", "Revoked, but they can still open {doors}.")
        elif action == "reinstate":
            save_person_change(person_id, lambda _: g.console.reinstate_person(person_id, g.actor))
            flash_sync_result("The revocation is lifted.")
        else:
            show_person_diff(person_id, people.authorize_people(g.site, [person_id]))
            flash_sync_result("They are authorised.")
    return forms.redirect_to_endpoint(".show_person", person_id=person_id)


def _review_or_save_edit(
    person: PersonRecord, edit: people.PersonEdit, draft_fields: Iterable[str] = ()
) -> ResponseReturnValue:
    """Start the review of `edit` for `person`, or save it if it changes only the name."""

    apply_edit = functools.partial(people.update_person, name_or_id=person.id, edit=edit)
    if edit == people.PersonEdit():
        forms.flash_notice("Nothing was changed.", "")
    elif edit != people.PersonEdit(name=edit.name):
        return change_review.start_review(
            f"Change {person.name}",
            lambda site: record_change(site, apply_edit)[1],
            url_for(".show_person", person_id=person.id),
            draft_fields=draft_fields,
        )
    else:
        apply_edit(g.site, expected_revision_number=person.revision_number)
        flash_sync_result("Saved.")
    return forms.redirect_to_endpoint(".show_person", person_id=person.id)


def _format_person_fields(person: PersonRecord) -> forms.FormValues:
    """Return the form values for `person`.

    The period starts at the later of `first_day` and `since`, and ends at the earlier of `last_day`
    and `until`.
    """
    attributes, admin_attributes = person.access_attributes, person.admin_attributes
    start_times = [person.since, _compute_midnight_timestamp(admin_attributes.first_day)]
    end_times = [
        person.until,
        _compute_midnight_timestamp(admin_attributes.last_day, offset_days=1),
    ]
    since, until = (
        max(filter(None, start_times), default=None),
        min(filter(None, end_times), default=None),
    )
    fields: dict[str, str | list[str]] = {
        "name": person.name,
        "mode": person.mode,
        "card": attributes.card or "",
        "hours": attributes.schedule or "",
        "no_pin": [],
        **forms.format_period_fields(since, until, context.get_time_zone()),
    }
    for name in ("groups", "doors"):
        if name not in person.roster_field_names and context.should_show_field(name, person):
            fields[name] = context.to_checkbox_values(
                getattr(context.get_effective_access(person).member, name)
            )
    return fields


def _parse_person_edit(person: PersonRecord | None, edited_fields: set[str]) -> people.PersonEdit:
    values: dict[str, Any] = {
        name: forms.get_text_field(name) for name in edited_fields & {"name", "mode"}
    }
    values |= {
        name: context.parse_checked_names(name) for name in edited_fields & {"groups", "doors"}
    }
    if "card" in edited_fields:
        values["card"] = person_cards.parse_card_field() or None
    if "hours" in edited_fields:
        values["schedule"] = forms.get_text_field("hours") or None
    if (pin := pin_drafts.get_submitted_pin()) or "no_pin" in edited_fields:
        values["pin"] = pin
    for bound, date_field in (("since", "first_day"), ("until", "last_day")):
        if edited_fields & {bound, f"{bound}_time"}:
            values[bound] = forms.parse_period_bound(bound, context.get_time_zone())
            if person is None or date_field not in person.roster_field_names:
                # Store a whole day as a date, because the roster export has columns only for dates.
                is_whole_day = values[bound] is not None and not forms.get_text_field(
                    f"{bound}_time"
                )
                values |= (
                    {date_field: forms.parse_date_field(bound), bound: None}
                    if is_whole_day
                    else {date_field: None}
                )
    return people.PersonEdit(**values)


def _compute_midnight_timestamp(day: date | None, offset_days: int = 0) -> float | None:
    if day is None:
        return None
    clamped_day = min(max(day, date(1971, 1, 1)), date(2998, 1, 1)) + timedelta(offset_days)
    return datetime.combine(clamped_day, time(), context.get_time_zone()).timestamp()

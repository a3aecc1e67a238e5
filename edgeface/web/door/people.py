"""Views of the door's people, and of the access restrictions set at this door only."""

from flask import Blueprint, abort, g, render_template, request
from flask.typing import ResponseReturnValue

from edgeface.access.authorization import evaluate_access
from edgeface.access.effective_access import EffectiveAccess
from edgeface.common.names import matches_query
from edgeface.service.formatting import format_restrictions
from edgeface.storage.door import access_lists, members, revocations
from edgeface.web.common import forms
from edgeface.web.common.pagination import paginate_items
from edgeface.web.door.pages import RECENT_ENTRY_COUNT, get_request_actor, list_newest_entries

people = Blueprint("people", __name__, url_prefix="/people")


@people.get("")
def list_people() -> str:
    """Render one page of the people whose names match the query `q`."""
    query = request.args.get("q", "")
    matches = [
        effective_access
        for effective_access in access_lists.list_people(g.db)
        if matches_query(query, effective_access.name)
    ]
    door_config, rules, conditions = (
        g.config.door,
        g.config.build_rules(),
        g.dispatcher.get_conditions(),
    )
    page = paginate_items(matches)
    rows = [
        (
            effective_access,
            format_restrictions(effective_access, door_config.name, door_config.zone_info),
            evaluate_access(effective_access, rules, conditions),
        )
        for effective_access in page.items
    ]
    return render_template("people.html", rows=rows, query=query, page=page)


@people.get("/<person_id>")
def show_person(person_id: str) -> str:
    """Render the access status, restrictions and recent events of `person_id`."""
    effective_access = _get_effective_access_or_404(person_id)
    return render_template(
        "person.html",
        effective_access=effective_access,
        denial_reason=evaluate_access(
            effective_access, g.config.build_rules(), g.dispatcher.get_conditions()
        ),
        restrictions=list(
            effective_access.iter_restrictions(g.config.door.name, g.config.door.zone_info)
        ),
        initial_values=_format_override_fields(effective_access),
        entries=list_newest_entries(RECENT_ENTRY_COUNT, person=person_id),
    )


@people.post("/<person_id>/revoke")
def revoke_person(person_id: str) -> ResponseReturnValue:
    """Revoke the access of `person_id` at this door."""
    effective_access = _get_effective_access_or_404(person_id)
    with forms.flash_result("Access is revoked."):
        if not effective_access.is_revoked_locally:
            revocations.revoke_access(
                g.db, effective_access.id, effective_access.name, get_request_actor()
            )
    return forms.redirect_to_endpoint(".show_person", person_id=person_id)


@people.post("/<person_id>/reinstate")
def reinstate_person(person_id: str) -> ResponseReturnValue:
    """Remove this door's revocation of `person_id`."""
    effective_access = _get_effective_access_or_404(person_id)
    with forms.flash_result("The revocation is lifted."):
        revocations.reinstate_access(
            g.db, effective_access.id, effective_access.name, get_request_actor()
        )
    return forms.redirect_to_endpoint(".show_person", person_id=person_id)


@people.post("/<person_id>/limits")
def set_restrictions(person_id: str) -> ResponseReturnValue:
    """Save the edited schedule and guest period of `person_id`, in one transaction."""
    zone = g.config.door.zone_info
    with forms.flash_result("Saved."), g.db.open_transaction():
        effective_access = _get_effective_access_or_404(person_id)
        edited_fields = forms.get_edited_fields(_format_override_fields(effective_access))
        if "hours" in edited_fields:
            members.set_schedule(
                g.db, effective_access, forms.get_text_field("hours") or None, get_request_actor()
            )
        if edited_fields - {"hours"}:
            since, until = (
                forms.parse_period_bound("since", zone),
                forms.parse_period_bound("until", zone),
            )
            members.set_guest_period(
                g.db, effective_access, since, until, get_request_actor(), zone
            )
        if not edited_fields:
            forms.flash_notice("Nothing was changed.", "")
    return forms.redirect_to_endpoint(".show_person", person_id=person_id)


@people.post("/<person_id>/clear/<any(hours, period):restriction_kind>")
def clear_restriction(person_id: str, restriction_kind: str) -> ResponseReturnValue:
    """Remove the local override `restriction_kind` ("hours" or "period") of `person_id`."""
    with forms.flash_result("Cleared."), g.db.open_transaction():
        effective_access = _get_effective_access_or_404(person_id)
        forms.get_edited_fields(_format_override_fields(effective_access))
        if restriction_kind == "hours":
            members.set_schedule(g.db, effective_access, None, get_request_actor())
        else:
            members.set_guest_period(
                g.db, effective_access, None, None, get_request_actor(), g.config.door.zone_info
            )
    return forms.redirect_to_endpoint(".show_person", person_id=person_id)


def _format_override_fields(effective_access: EffectiveAccess) -> forms.FormValues:
    """Return form values for only the local overrides in `effective_access`.

    If the `hours` field showed the site's schedule, saving would store it as a local override.
    """
    overrides = effective_access.overrides
    period_fields = forms.format_period_fields(
        overrides.since, overrides.until, g.config.door.zone_info
    )
    return {"hours": overrides.schedule or ""} | period_fields


def _get_effective_access_or_404(person_id: str) -> EffectiveAccess:
    return access_lists.find_effective_access_by_id(g.db, person_id) or abort(
        404, "This person is not on this door's access list."
    )

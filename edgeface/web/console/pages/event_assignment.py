"""Views that assign the card or the snapshot of a denial to a member."""

from urllib.parse import parse_qsl, urlencode

from flask import Blueprint, abort, g, redirect, request, url_for
from flask.typing import ResponseReturnValue

from edgeface.common.errors import UsageError
from edgeface.site import cards, people
from edgeface.site.people import ConflictError
from edgeface.storage.site.records import PersonRecord
from edgeface.web.common import forms
from edgeface.web.console.pages.context import get_site_snapshot
from edgeface.web.console.pages.credential_notices import flash_credential_result
from edgeface.web.console.pages.event_log import get_event_or_404
from edgeface.web.console.pages.saved_diff import save_person_change
from edgeface.web.console.photos import is_suspected_spoof

pages = Blueprint("assignment", __name__)
pages.add_app_template_global(is_suspected_spoof)


@pages.post("/events/<int:event_id>/picture")
def enrol_snapshot(event_id: int) -> ResponseReturnValue:
    """Add the snapshot of `event_id` to the selected person's photos."""
    event = get_event_or_404(event_id)
    with forms.flash_result():
        person = _require_selected_person()
        has_consent = "agreed" in request.form
        save_person_change(
            person.id,
            lambda _: g.console.enrol_snapshot(event, person.id, g.actor, has_consent=has_consent),
        )
        flash_credential_result("The snapshot is added to their photos.", person.id, "face")
        return forms.redirect_to_endpoint("people.show_person", person_id=person.id)
    return _redirect_to_event(event_id)


@pages.post("/events/<int:event_id>/card")
def assign_card(event_id: int) -> ResponseReturnValue:
    """Assign the card number of `event_id` to the selected person."""
    event = get_event_or_404(event_id)
    card = event.card or abort(404)
    with forms.flash_result():
        person, replace_choice = _require_selected_person(), forms.get_text_field("replace")
        if get_site_snapshot().list_active_cards(person) and not replace_choice:
            raise ConflictError(
                f"{person.name} already has a card; choose whether to keep or replace it "
                "(field `replace` is missing)"
            )
        assign = cards.replace_cards if replace_choice == "yes" else cards.add_card
        save_person_change(person.id, lambda site: assign(site, person.id, card))
        flash_credential_result("The card is assigned.", person.id, "card", event.door)
        return forms.redirect_to_endpoint("people.show_person", person_id=person.id)
    return _redirect_to_event(event_id)


def _redirect_to_event(event_id: int) -> ResponseReturnValue:
    """Redirect to the page of `event_id`, with the URL parameters in the field `query_string`."""
    query_string = urlencode(parse_qsl(forms.get_text_field("query_string")))
    url = url_for("log.show_event", event_id=event_id)
    return redirect(f"{url}?{query_string}" if query_string else url, 303)


def _require_selected_person() -> PersonRecord:
    if not forms.get_text_field("person"):
        raise UsageError("select a person (field `person` is empty)")
    return people.find_person(get_site_snapshot(), forms.get_text_field("person"))

"""Views to add, replace, block and unblock cards."""

from typing import NamedTuple

from flask import Blueprint, g, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from edgeface.access.card_blocks import hash_card
from edgeface.site import cards
from edgeface.site.access_evaluation import record_change
from edgeface.storage.site.records import PersonRecord, SiteSnapshot
from edgeface.web.common import forms
from edgeface.web.common.pagination import paginate_items
from edgeface.web.console.pages import change_review
from edgeface.web.console.pages.context import get_person_or_404, get_site_snapshot
from edgeface.web.console.pages.credential_notices import flash_credential_result
from edgeface.web.console.pages.saved_diff import save_person_change
from edgeface.web.console.pages.sync_notices import flash_sync_result

BLOCK_LABELS = {
    "lost": "Blocked",
    "replaced": "Replaced",
    "revoked": "Blocked by the revocation",
    "door": "Blocked at a door",
}

pages = Blueprint("cards", __name__)


class CardRow(NamedTuple):
    """A current or former card of a person."""

    number: str
    block_label: str | None  # None if the card is active


def list_card_rows(snapshot: SiteSnapshot, person: PersonRecord) -> list[CardRow]:
    """Return the rows of the cards assigned to `person`, followed by their replaced cards."""
    former_numbers = [
        block.number
        for block in snapshot.blocked_cards.values()
        if block.holder == person.id and block.number and not person.has_card(block.number)
    ]
    return [
        CardRow(number, BLOCK_LABELS[block.reason] if block else None)
        for number in (*person.cards, *former_numbers)
        for block in [snapshot.blocked_cards.get(hash_card(number))]
    ]


def parse_card_field() -> str:
    """Return the form field `card` without whitespace."""
    return "".join(forms.get_text_field("card").split())


@pages.get("/cards")
def list_blocked_cards() -> str:
    """Render one page of the site's blocked cards."""
    page = paginate_items(cards.list_blocked_cards(get_site_snapshot()))
    return render_template(
        "blocked_cards.html", page=page, block_labels=BLOCK_LABELS, **forms.get_redirect_result()
    )


@pages.post("/people/<person_id>/cards/<any(add, replace):action>")
def assign_card(person_id: str, action: str) -> ResponseReturnValue:
    """Assign a card to `person_id`. The `action` "replace" blocks their other cards."""
    get_person_or_404(person_id)
    with forms.flash_result():
        assign = cards.add_card if action == "add" else cards.replace_cards
        save_person_change(person_id, lambda site: assign(site, person_id, parse_card_field()))
        message = "The card is added." if action == "add" else "The card is replaced."
        flash_credential_result(message, person_id, "card")
    return forms.redirect_to_endpoint("people.show_person", person_id=person_id)


@pages.post("/cards/<any(block, unblock):action>")
def change_card_state(action: str) -> ResponseReturnValue:
    """Apply `action` ("block" or "unblock") to the card number in the field `card`."""
    number, person_id = parse_card_field(), forms.get_text_field("person")
    next_url = (
        url_for("people.show_person", person_id=get_person_or_404(person_id).id)
        if person_id
        else url_for(".list_blocked_cards")
    )
    with forms.flash_result():
        if action == "block":
            _, diff = record_change(g.site, lambda site: cards.block_card(site, number))
            forms.set_redirect_result(next_url, saved_diff=diff)
            flash_sync_result("The card is blocked.", "The card still works at {doors}.")
        else:
            return change_review.start_review(
                "Unblock the card",
                lambda site: cards.unblock_card(site, number),
                next_url,
                confirm_label="Unblock",
                success_message="The card is unblocked.",
            )
    return redirect(next_url, 303)

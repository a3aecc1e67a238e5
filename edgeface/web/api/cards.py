"""Operations on additional cards and blocked cards."""

from typing import Annotated

from flask import g
from msgspec import Meta

from edgeface.site import cards
from edgeface.web.api.membership import AccessChanges, to_access_changes_schema
from edgeface.web.api.people import PersonView, require_person, to_person_view
from edgeface.web.api.routing import RequestSchema, register_operation


class CardNumber(RequestSchema, frozen=True):
    """A card number. It is sent in the request body, to exclude it from HTTP access logs."""

    card: Annotated[str, Meta(pattern="^[0-9]{1,20}$")]


@register_operation("POST", "/people/<person>/cards", "people:write")
def add_card(person: str, body: CardNumber) -> PersonView:
    """Assign the additional card number `card` to `person`"""
    return to_person_view(cards.add_card(g.site, require_person(person).id, body.card))


@register_operation("POST", "/cards/block", "people:write")
def block_card(body: CardNumber) -> AccessChanges:
    """Block the card number `card` at every door"""
    return to_access_changes_schema(cards.block_card(g.site, body.card))


@register_operation("POST", "/cards/unblock", "people:write")
def unblock_card(body: CardNumber) -> AccessChanges:
    """Unblock the card number `card`"""
    return to_access_changes_schema(cards.unblock_card(g.site, body.card))

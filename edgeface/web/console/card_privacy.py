"""Hides card numbers from viewers, and from API tokens without the scope `people:write`."""

import re

from flask import g

from edgeface.access.audit_entry import AuditEntry
from edgeface.site import people
from edgeface.storage.site.records import PersonRecord, SiteSnapshot

# The `detail` of these actions is generated from scores, times and schedules.
_ACTIONS_WITHOUT_FREE_TEXT = ("unlock", "schedule", "guest")


def can_see_card_numbers() -> bool:
    """Return whether the request's admin or API token may see card numbers."""
    return "people:write" in g.scopes if "scopes" in g else not g.get("is_read_only", True)


def search_visible_people(snapshot: SiteSnapshot, query: str) -> list[PersonRecord]:
    """Return the members who match `query`: by name, and by card number if permitted."""
    return people.search_people(snapshot, query, match_cards=can_see_card_numbers())


def mask_free_text(text: str) -> str:
    """Return `text`, with digits masked unless `can_see_card_numbers()`: it may contain a card."""
    return text if can_see_card_numbers() else re.sub(r"\d+(?:[ .:-]\d+)*", "•••", text)


def get_visible_detail(event: AuditEntry) -> str | None:
    """Return `event.detail`, with card numbers removed unless `can_see_card_numbers()`."""
    if not event.detail or can_see_card_numbers() or event.action in _ACTIONS_WITHOUT_FREE_TEXT:
        return event.detail
    if event.card:
        return None
    is_generated = event.schedule or re.fullmatch(r"score -?\d+\.\d+", event.detail)
    return event.detail if is_generated else mask_free_text(event.detail)

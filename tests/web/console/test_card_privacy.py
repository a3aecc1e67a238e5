"""No card number reaches a viewer, or a token without `people:write`."""

import json
import time

import pytest

from edgeface.access.audit_entry import AuditEntry
from edgeface.site import people
from edgeface.storage.console import events, tokens
from edgeface.web.api.routing import API_PREFIX, OPERATIONS

CARD_NUMBER = "7654321"


@pytest.fixture
def card_holder(console):
    """A member whose card number is also in a revocation note and in door events."""
    edit = people.PersonEdit(mode="card", card=CARD_NUMBER)
    person = people.add_person(console.site, "Cyril", edit)
    people.revoke_person(console.site, person.id, f"lost card {CARD_NUMBER}")
    entries = [
        AuditEntry(
            number=number,
            time_ms=round(1000 * time.time()),
            action=action,
            reason="unknown card",
            actor="reader",
            detail=detail.format(CARD_NUMBER),
        )
        for number, (action, detail) in enumerate(
            [("deny", "card {}"), ("deny", "unknown card {}"), ("revoke", "card {} was stolen")], 1
        )
    ]
    events.insert_door_entries(console.db, "front", entries)
    return person


def test_viewer_pages_searches_and_export_disclose_no_card_number(console, card_holder):
    ada, vic = console.log_in(), console.log_in("Vic")
    event_paths = [
        f"/events/{event.id}" for event in events.search_events(console.db, door="front")
    ]
    for path in (*event_paths, "/events/export.csv", "/history", f"/people/{card_holder.id}"):
        assert CARD_NUMBER in ada.open(path).text, path
        assert CARD_NUMBER not in vic.open(path).text, path
    for path in (f"/people?q={CARD_NUMBER}", f"/events?q={CARD_NUMBER}"):
        assert "Cyril" in ada.open(path).text, path
        page = vic.open(path)
        assert "Cyril" not in page.text and card_holder.id not in page.path + page.text, path


def test_only_people_write_scope_discloses_card_numbers(console, card_holder):
    def get_body(scopes, path):
        secret = tokens.create_token(console.db, str(time.monotonic()), scopes, "test")
        client = console.create_anonymous_client()
        return client.send(API_PREFIX + path, Authorization=f"Bearer {secret}").text

    other_scopes = tokens.SCOPES.keys() - {"people:write"}
    for operation in OPERATIONS:
        if operation.method == "GET":
            path = operation.path.replace("<person>", card_holder.id)
            assert CARD_NUMBER not in get_body(other_scopes, path), path
    assert CARD_NUMBER in get_body(tokens.SCOPES, "/events")
    search_path = f"/people?q={CARD_NUMBER}"
    assert json.loads(get_body(other_scopes, search_path))["total"] == 0
    assert json.loads(get_body(tokens.SCOPES, search_path))["total"] == 1

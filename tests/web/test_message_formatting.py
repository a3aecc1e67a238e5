import pytest

from edgeface.access.audit_entry import AuditEntry
from edgeface.access.rules import DoorRules
from edgeface.web.common.event_text import describe_event
from edgeface.web.common.message_formatting import format_error


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            DoorRules(None).get_mode_warning(),
            "All access is denied until a mode is configured.",
        ),
        (
            DoorRules("face").get_mode_warning(checks_liveness=False),
            "The face data cannot check liveness, so face-only access is denied.",
        ),
        ("select a person (field `person` is empty)", "Select a person."),
        ("/srv/site/photos/roster.csv is missing; run `edgeface train`", "Roster.csv is missing."),
        ("run `edgeface erase` for details", "The request could not be completed."),
        ("a group named 'A/B (old)' already exists", "A group named 'A/B (old)' already exists."),
        ("write it like Mon 09:00-17:00; Sat", "Write it like Mon 09:00-17:00; Sat."),
    ],
)
def test_error_text_includes_cause_and_omits_internals(message, expected):
    assert format_error(message) == expected


@pytest.mark.parametrize(
    ("action", "code", "reason", "actor", "expected"),
    [
        ("lock", "requested", "on request", "console:Bea", ("Locked by Bea", "")),
        (
            "unlock",
            "requested",
            "on request",
            "api:club",
            ("Access granted", "Unlocked by club (API)"),
        ),
        (
            "deny",
            "used_up",
            "worded by release 0.2.0",
            "reader",
            ("Access denied", "One-time access already used"),
        ),
        ("deny", None, "unknown card", "reader", ("Access denied", "Unknown card")),
        ("resume", "lockdown_ended", "", "mqtt", ("Lockdown ended by home automation", "")),
        (
            "login",
            None,
            "refused: wrong password",
            "web:10.0.0.2",
            ("Wrong password", "By 10.0.0.2 (door page)"),
        ),
    ],
)
def test_event_text_starts_with_the_result(action, code, reason, actor, expected):
    entry = AuditEntry(action=action, code=code, reason=reason, actor=actor)
    assert describe_event(entry)[:2] == expected

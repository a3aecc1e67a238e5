from datetime import UTC, date, datetime

import pytest

from edgeface.access.access_list import AccessListEntry, Group, Holiday
from edgeface.access.applied_schedule import describe_applied_schedule
from edgeface.access.authorization import get_restriction_denial_reason
from edgeface.access.decisions import AccessDecision, DecisionAction, DecisionReason
from edgeface.access.effective_access import EffectiveAccess

ACCESS = EffectiveAccess(
    AccessListEntry("1" * 16, "Bea", "active", ("Day", "Night", "Shop")),
    (
        Group("Day", "all", "daily 08:00-18:00"),
        Group("Night", "all", "daily 22:00-02:00"),
        Group("Shop", ("Shop",), "always"),
    ),
    (Holiday("Feast", date(2030, 1, 10), date(2030, 1, 10), "never", "all", "all"),),
)


@pytest.mark.parametrize(
    ("day", "hour", "expected"),
    [
        (8, 9, "Day (daily 08:00-18:00)"),
        (8, 20, "Day (daily 08:00-18:00), Night (daily 22:00-02:00)"),
        (10, 9, "Feast (closed)"),
        (11, 9, "Day (daily 08:00-18:00)"),
    ],
)
def test_description_lists_only_schedules_applied_at_door(day, hour, expected):
    now = datetime(2030, 1, day, hour, tzinfo=UTC)
    reason = get_restriction_denial_reason(ACCESS, "Front", now)
    action = DecisionAction.DENY if reason else DecisionAction.UNLOCK
    decision = AccessDecision(0.0, action, reason or DecisionReason.CARD)
    assert describe_applied_schedule(decision, ACCESS, "Front", now) == expected


def test_denial_for_another_reason_names_no_schedule():
    decision = AccessDecision(0.0, DecisionAction.DENY, DecisionReason.REVOKED)
    assert describe_applied_schedule(decision, ACCESS, "Front", datetime.now(UTC)) is None

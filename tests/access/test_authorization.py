from datetime import UTC, date

import pytest

from edgeface.access.access_list import Group
from edgeface.access.authorization import (
    DoorConditions,
    evaluate_access,
    get_restriction_denial_reason,
)
from edgeface.access.decisions import DecisionReason, get_reason_code
from edgeface.access.effective_access import DoorOverrides, EffectiveAccess
from edgeface.access.recognition_events import RecognitionResult
from edgeface.access.rules import DoorRules
from tests.access.factories import MONDAY_NOON, make_holiday, make_member
from tests.support import REPOSITORY_ROOT

NOW = MONDAY_NOON.timestamp()
GROUPS = (
    Group("Members", ("Front",), "Mon-Fri 08:00-18:00"),
    Group("Weekend", "all", "weekends"),
    Group("Keyholders", "all", "always", ignores_holidays=True),
    Group("Workshop", ("Shop",), "always"),
)


def evaluate_restrictions(door="front", now=MONDAY_NOON, holidays=(), overrides=None, **fields):
    access = EffectiveAccess(
        make_member("ada", **fields), GROUPS, holidays, DoorOverrides(**overrides or {})
    )
    return get_restriction_denial_reason(access, door, now)


@pytest.mark.parametrize(
    ("fields", "expected_reason"),
    [
        ({}, None),
        ({"status": "revoked"}, DecisionReason.REVOKED),
        ({"status": "unlisted"}, DecisionReason.UNLISTED),
        ({"schedule": "Sat-Sun"}, DecisionReason.OUTSIDE_HOURS),
        ({"schedule": "whenever"}, DecisionReason.UNREADABLE_LIMITS),
        ({"last_day": date(2030, 1, 6)}, DecisionReason.EXPIRED),
        ({"last_day": date(2030, 1, 7)}, None),
        ({"until": NOW}, DecisionReason.EXPIRED),
        ({"since": NOW + 1}, DecisionReason.NOT_YET),
        ({"groups": ("members",)}, None),
        ({"groups": ()}, DecisionReason.WRONG_DOOR),
        ({"groups": ("Deleted",)}, DecisionReason.WRONG_DOOR),
        ({"groups": ("Workshop",)}, DecisionReason.WRONG_DOOR),
        ({"groups": ("Workshop", "Weekend")}, DecisionReason.OUTSIDE_HOURS),
        ({"groups": ("Weekend", "Members")}, None),
        ({"groups": ("Keyholders",), "schedule": "Sun"}, DecisionReason.OUTSIDE_HOURS),
        ({"groups": ("Keyholders",), "doors": ("Shop",)}, DecisionReason.WRONG_DOOR),
    ],
)
def test_every_restriction_must_be_met(fields, expected_reason):
    assert evaluate_restrictions(**fields) == expected_reason


@pytest.mark.parametrize(
    ("groups", "holidays", "expected_reason"),
    [
        ("all", [make_holiday("never")], DecisionReason.HOLIDAY),
        (("Members",), [make_holiday("never")], DecisionReason.HOLIDAY),
        (("Members",), [make_holiday("11:00-13:00")], None),
        (("Members",), [make_holiday("never", day=date(2030, 1, 8))], None),
        (("Members",), [make_holiday("never", doors=("Shop",))], None),
        (("Members",), [make_holiday("never", groups=("Weekend",))], None),
        (("Members", "Keyholders"), [make_holiday("never")], None),
        (("Keyholders",), [make_holiday("never", groups=("Keyholders",))], DecisionReason.HOLIDAY),
        (("Weekend",), [make_holiday("always")], DecisionReason.OUTSIDE_HOURS),
        (("Weekend",), [make_holiday("always", groups=("Weekend",))], None),
        (
            ("Weekend",),
            [make_holiday("always", groups=("Weekend",)), make_holiday("never")],
            DecisionReason.HOLIDAY,
        ),
    ],
)
def test_site_wide_holiday_only_restricts_and_group_holiday_replaces_schedule(
    groups, holidays, expected_reason
):
    assert evaluate_restrictions(groups=groups, holidays=tuple(holidays)) == expected_reason


def test_untrusted_clock_denies_only_time_dependent_access():
    assert evaluate_restrictions(now=None) is None
    assert (
        evaluate_restrictions(
            now=None, groups=("Members", "Keyholders"), holidays=(make_holiday("never"),)
        )
        is None
    )
    for fields in (
        {"groups": ("Members",)},
        {"until": 4e9},
        {"holidays": (make_holiday("never"),)},
    ):
        assert evaluate_restrictions(now=None, **fields) == DecisionReason.CLOCK


def test_door_override_replaces_site_restriction_until_site_changes_it():
    expired_fields, period_override = {"last_day": date(2030, 1, 1)}, {"until": NOW + 1}
    assert (
        evaluate_restrictions(
            **expired_fields, overrides=period_override | {"replaces_period": True}
        )
        is None
    )
    assert (
        evaluate_restrictions(**expired_fields, overrides=period_override) == DecisionReason.EXPIRED
    )
    assert evaluate_restrictions(until=NOW, overrides=period_override) == DecisionReason.EXPIRED
    schedule_override = {"schedule": "always", "replaces_schedule": True}
    assert evaluate_restrictions(schedule="never", overrides=schedule_override) is None
    assert (
        evaluate_restrictions(schedule="never", overrides={"schedule": "always"})
        == DecisionReason.OUTSIDE_HOURS
    )
    assert (
        evaluate_restrictions(groups=("Weekend",), overrides=schedule_override)
        == DecisionReason.OUTSIDE_HOURS
    )


def test_each_restriction_reports_its_source():
    ada = make_member("ada", groups=("Members", "Workshop"), last_day=date(2031, 1, 1))
    restrictions = EffectiveAccess(
        ada, GROUPS, (), DoorOverrides(schedule="Mon")
    ).iter_restrictions("Front", UTC)
    assert [(restriction.text, restriction.source) for restriction in restrictions] == [
        ("Members: Mon-Fri 08:00-18:00", "group"),
        ("Mon", "door"),
        ("last day 2031-01-01", "site"),
    ]


@pytest.mark.parametrize(
    ("rules", "fields", "condition_fields", "expected_reason"),
    [
        (DoorRules("face"), {}, {"lockdown": True}, DecisionReason.LOCKDOWN),
        (DoorRules(None), {}, {}, DecisionReason.NO_MODE),
        (DoorRules("face"), {}, {"has_restore_lockout": True}, DecisionReason.RESTORED),
        (DoorRules("face"), {}, {"can_log": False}, DecisionReason.NO_RECORDS),
        (DoorRules("face"), {}, {"is_lock_operational": False}, DecisionReason.LOCK_FAULT),
        (DoorRules("face"), {}, {"enrolled_ids": frozenset()}, DecisionReason.NOT_ENROLLED),
        (DoorRules("face"), {}, {"checks_liveness": False}, DecisionReason.NEEDS_LIVENESS),
        (
            DoorRules("face"),
            {"card": "1"},
            {"second_factor_ids": {"ada"}},
            DecisionReason.NO_READER,
        ),
        (DoorRules("face", has_reader=True), {"card": "1"}, {"second_factor_ids": {"ada"}}, None),
        (DoorRules("face+card"), {"pin": "1234"}, {}, DecisionReason.NONE_ON_RECORD),
        (
            DoorRules("face+card"),
            {"card": "1"},
            {"locked_out_ids": {"ada"}},
            DecisionReason.LOCKED_OUT,
        ),
        (DoorRules("face", has_reader=True), {"card": "1"}, {"locked_out_ids": {"ada"}}, None),
        (
            DoorRules("face", has_reader=True),
            {"card": "1", "mode": "card"},
            {},
            DecisionReason.NEEDS_FACE,
        ),
        (
            DoorRules("face", without_face=("pin",)),
            {"mode": "pin"},
            {},
            DecisionReason.NONE_ON_RECORD,
        ),
        (DoorRules("face", panel_bits=26), {}, {}, DecisionReason.NO_PANEL_CARD),
        (DoorRules("face", panel_bits=26), {"card": str(2**24)}, {}, DecisionReason.CARD_TOO_LONG),
    ],
)
def test_denial_reason_reflects_door_rules_and_conditions(
    rules, fields, condition_fields, expected_reason
):
    access = EffectiveAccess(make_member("ada", **fields))
    assert (
        evaluate_access(access, rules, DoorConditions(MONDAY_NOON, **condition_fields))
        == expected_reason
    )


def test_reason_codes_and_messages_are_unique():
    reasons = [*DecisionReason.__members__.values(), *RecognitionResult.__members__.values()]
    assert len(set(map(get_reason_code, reasons))) == len(set(map(str, reasons))) == len(reasons)


def test_manual_lists_every_reason_code():
    manual = (REPOSITORY_ROOT / "docs/operating.md").read_text("utf-8")
    assert [
        reason.name
        for reason in (*DecisionReason, *RecognitionResult)
        if f"`{get_reason_code(reason)}`" not in manual
    ] == []

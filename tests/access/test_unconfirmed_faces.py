"""Completion of an inconclusive liveness check by a hub's confirmation or a phone arrival."""

from dataclasses import replace
from datetime import timedelta

import pytest

from edgeface.access.credentials import Credential
from edgeface.access.policy import AccessPolicy
from edgeface.access.recognition_events import RecognitionResult
from edgeface.access.rules import DoorRules
from tests.access.factories import (
    MONDAY_NOON,
    FakePolicyContext,
    make_member,
    make_recognition_event,
)

INCONCLUSIVE = RecognitionResult.LIVENESS_IN_DOUBT
FACE_ONLY_RULES = DoorRules("face")


@pytest.fixture
def context():
    return FakePolicyContext(
        make_member("ada", card="123", schedule="Mon 08:00-12:01"), make_member("bo")
    )


def make_policy(context, rules=FACE_ONLY_RULES):
    return AccessPolicy(rules, context, accepts_confirmations=True)


def present_face(policy, time_seconds, person_id="ada", result=INCONCLUSIVE):
    event = make_recognition_event(time_seconds, person_id, result, unjudged_cues=("appearance",))
    return policy.handle_recognition(event)[-1]


def confirm_decision(policy, time_seconds, decision):
    return policy.handle_confirmation(time_seconds, decision.confirmable_event_id, "mqtt")


@pytest.mark.parametrize("mode", ["face", "face+phone"])
def test_confirmation_unlocks_once_and_names_unjudged_cues(context, mode):
    policy = make_policy(context, DoorRules(mode))
    first, second, other = (
        present_face(policy, 0),
        present_face(policy, 10),
        present_face(policy, 11, "bo"),
    )
    assert (first.action, first.code) == ("deny", "liveness_in_doubt")
    unlock = confirm_decision(policy, 20, first)
    assert (unlock.action, unlock.person, unlock.actor, unlock.time_seconds) == (
        "unlock",
        "ada",
        "mqtt",
        20,
    )
    assert unlock.message == "face and confirmation: liveness not judged: appearance"
    for decision in (first, second):
        assert confirm_decision(policy, 21, decision).code == "invalid_confirmation"
    assert confirm_decision(policy, 22, other).person == "bo"


@pytest.mark.parametrize(
    ("delay_seconds", "expected_code"),
    [(55, "face_and_confirmation"), (65, "invalid_confirmation")],
)
def test_confirmation_expires_after_one_minute(context, delay_seconds, expected_code):
    policy = make_policy(context)
    assert confirm_decision(policy, delay_seconds, present_face(policy, 0)).code == expected_code


def test_restart_invalidates_confirmation(context):
    denial = present_face(make_policy(context), 0)
    assert confirm_decision(make_policy(context), 1, denial).code == "invalid_confirmation"


def restrict_access(context, code):
    match code:
        case "revoked":
            context.update_access("ada", is_revoked_locally=True)
        case "revoked_face":
            context.revoked_face_ids.add("ada")
        case "not_a_member":
            del context.access_by_id["ada"]
        case "lockdown":
            context.conditions = replace(context.conditions, lockdown=True)
        case "outside_hours":
            context.conditions = replace(context.conditions, now=MONDAY_NOON + timedelta(hours=1))


@pytest.mark.parametrize("factor", ["confirmation", "phone"])
@pytest.mark.parametrize(
    "code", ["revoked", "revoked_face", "not_a_member", "lockdown", "outside_hours"]
)
def test_access_is_evaluated_when_second_factor_is_received(context, factor, code):
    policy = make_policy(context)
    denial = present_face(policy, 0)
    restrict_access(context, code)
    decision = (
        confirm_decision(policy, 5, denial)
        if factor == "confirmation"
        else policy.handle_phone_arrival(5, "ada", "mqtt")[-1]
    )
    assert (decision.action, decision.code) == ("deny", code)
    assert confirm_decision(policy, 6, denial).code == "invalid_confirmation"
    assert present_face(policy, 7).confirmable_event_id is None


@pytest.mark.parametrize(
    "result", sorted(set(RecognitionResult) - {INCONCLUSIVE, RecognitionResult.LIVE})
)
def test_only_inconclusive_liveness_can_be_completed(context, result):
    policy = make_policy(context)
    assert present_face(policy, 0, result=result).confirmable_event_id is None
    assert [decision.action for decision in policy.handle_phone_arrival(1, "ada", "mqtt")] == [
        "arrive"
    ]
    assert present_face(policy, 2, result=result).action != "unlock"


@pytest.mark.parametrize("result", [RecognitionResult.PHOTO, RecognitionResult.NOT_NEAREST])
def test_later_contradicting_result_invalidates_confirmation(context, result):
    policy = make_policy(context)
    denial = present_face(policy, 0)
    present_face(policy, 1, result=result)
    assert confirm_decision(policy, 2, denial).code == "invalid_confirmation"


def test_nothing_is_confirmable_by_default(context):
    assert present_face(AccessPolicy(FACE_ONLY_RULES, context), 0).confirmable_event_id is None


def test_required_card_is_not_replaced(context):
    policy = make_policy(context, DoorRules("face+card", has_reader=True))
    assert present_face(policy, 0).confirmable_event_id is None
    assert policy.handle_phone_arrival(1, "ada", "mqtt")[-1].action == "arrive"
    assert present_face(policy, 2).action == "prompt"
    (unlock,) = policy.handle_credential(Credential(3, "card", "123"))
    assert unlock.message == "face and card: liveness not judged: appearance"


def test_optional_card_invalidates_confirmation(context):
    policy = make_policy(context, DoorRules("face", has_reader=True))
    prompt = present_face(policy, 0)
    assert (prompt.action, bool(prompt.confirmable_event_id)) == ("prompt", True)
    assert policy.handle_credential(Credential(1, "card", "123"))[-1].action == "unlock"
    assert confirm_decision(policy, 2, prompt).code == "invalid_confirmation"


@pytest.mark.parametrize(
    ("phone_owner", "arrival_offset_seconds", "expected_codes"),
    [
        ("ada", -200, ["face_and_phone"]),
        ("ada", 10, ["face_and_phone"]),
        ("ada", -400, []),
        ("ada", 30, []),
        ("bo", -1, []),
        ("bo", 1, []),
    ],
)
def test_recent_arrival_of_same_person_completes_face_in_either_order(
    context, phone_owner, arrival_offset_seconds, expected_codes
):
    policy = AccessPolicy(FACE_ONLY_RULES, context)
    decisions = [present_face(policy, 500)] if arrival_offset_seconds > 0 else []
    decisions += policy.handle_phone_arrival(500 + arrival_offset_seconds, phone_owner, "mqtt")
    decisions += [present_face(policy, 500)] if arrival_offset_seconds < 0 else []
    assert [
        decision.code for decision in decisions if decision.action == "unlock"
    ] == expected_codes

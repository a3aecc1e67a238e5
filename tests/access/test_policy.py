import math
from dataclasses import replace

import pytest

from edgeface.access.credentials import Credential
from edgeface.access.decisions import DecisionAction, DecisionReason
from edgeface.access.policy import AccessPolicy
from edgeface.access.recognition_events import STEP_UP_RESULTS, RecognitionResult
from edgeface.access.rules import DoorRules
from tests.access.factories import FakePolicyContext, make_member, make_recognition_event

ADA = make_member("ada", card="00123", pin="2468")
CY = make_member("cy", card="777", pin="135790", mode="card-or-pin")
CREDENTIAL_ONLY_RULES = DoorRules(
    "face", has_reader=True, without_face=("card", "pin"), max_failures=3
)


def get_last_result(decisions):
    return decisions[-1].action, decisions[-1].reason


def make_pin(time_seconds, digits):
    return Credential(time_seconds, "pin", digits)


def make_card(time_seconds, digits):
    return Credential(time_seconds, "card", digits)


def test_live_member_is_reported_and_granted_access():
    decisions = AccessPolicy(DoorRules("face"), FakePolicyContext(ADA)).handle_recognition(
        make_recognition_event(0)
    )
    assert [(decision.action, decision.person) for decision in decisions] == [
        ("seen", "ada"),
        ("unlock", "ada"),
    ]


@pytest.mark.parametrize(
    "result",
    sorted(set(RecognitionResult) - {RecognitionResult.LIVE, RecognitionResult.UNCHECKED}),
)
def test_other_recognition_results_do_not_grant_face_only_access(result):
    decisions = AccessPolicy(DoorRules("face"), FakePolicyContext(ADA)).handle_recognition(
        make_recognition_event(0, result=result)
    )
    assert get_last_result(decisions) == (
        DecisionAction.PROMPT if result is RecognitionResult.MOVE else DecisionAction.DENY,
        result,
    )


def test_face_without_liveness_check_is_reported_and_unlocks_only_with_card():
    unchecked_event = make_recognition_event(0, result=RecognitionResult.UNCHECKED)
    seen_decision, denial = AccessPolicy(
        DoorRules("face"), FakePolicyContext(ADA)
    ).handle_recognition(unchecked_event)
    assert (seen_decision.action, denial.person, denial.reason) == (
        "seen",
        "ada",
        DecisionReason.NEEDS_LIVENESS,
    )
    policy = AccessPolicy(DoorRules("face+card"), FakePolicyContext(ADA))
    assert get_last_result(policy.handle_recognition(unchecked_event)) == (
        "prompt",
        DecisionReason.SECOND_FACTOR,
    )
    assert get_last_result(policy.handle_credential(make_card(1, "123"))) == (
        "unlock",
        DecisionReason.FACE_AND_CARD,
    )


def test_unidentified_face_sets_closest_candidate_but_not_person():
    (denial,) = AccessPolicy(DoorRules("face"), FakePolicyContext(ADA)).handle_recognition(
        make_recognition_event(0, None, RecognitionResult.UNKNOWN, closest_candidate_id="ada")
    )
    assert (denial.action, denial.person, denial.closest_candidate_id) == ("deny", None, "ada")


@pytest.mark.parametrize("result", sorted(STEP_UP_RESULTS))
def test_step_up_result_requires_second_factor(result):
    context = FakePolicyContext(
        ADA, make_member("bo"), make_member("di", card="9", schedule="never")
    )
    policy = AccessPolicy(DoorRules("face", has_reader=True), context)
    assert get_last_result(policy.handle_recognition(make_recognition_event(0, result=result))) == (
        "prompt",
        DecisionReason.SECOND_FACTOR,
    )
    assert get_last_result(policy.handle_credential(make_pin(1, "2468"))) == (
        "unlock",
        DecisionReason.FACE_AND_PIN,
    )
    assert policy.handle_recognition(make_recognition_event(2, "bo", result))[-1].message.endswith(
        "no card or PIN on record"
    )
    assert get_last_result(policy.handle_recognition(make_recognition_event(3, "di", result))) == (
        "deny",
        DecisionReason.OUTSIDE_HOURS,
    )
    assert get_last_result(policy.handle_credential(make_card(4, "123"))) == (
        "deny",
        DecisionReason.NO_FACE,
    )
    assert get_last_result(policy.handle_recognition(make_recognition_event(5, result=result))) == (
        "unlock",
        DecisionReason.FACE_AND_CARD,
    )
    assert policy.expire_pending_factors(math.inf) == []


def test_pin_may_precede_face_and_is_consumed_by_unlock():
    policy = AccessPolicy(DoorRules("face+pin"), FakePolicyContext(ADA))
    assert policy.handle_credential(make_pin(0, "2468")) == []
    assert get_last_result(policy.handle_recognition(make_recognition_event(5))) == (
        "unlock",
        DecisionReason.FACE_AND_PIN,
    )
    assert get_last_result(policy.handle_recognition(make_recognition_event(6)))[0] == "prompt"


def test_each_pending_factor_times_out():
    policy = AccessPolicy(DoorRules("face+card"), FakePolicyContext(ADA))
    policy.handle_recognition(make_recognition_event(0))
    assert (
        get_last_result(policy.handle_credential(make_card(16, "123")))[1]
        == DecisionReason.NO_SECOND_FACTOR
    )
    assert get_last_result(policy.expire_pending_factors(math.inf)) == (
        "deny",
        DecisionReason.NO_FACE,
    )


@pytest.mark.parametrize(
    "reason", [DecisionReason.REVOKED, DecisionReason.REVOKED_FACE, DecisionReason.LOCKDOWN]
)
def test_revocation_or_lockdown_between_factors_denies_access(reason):
    context = FakePolicyContext(ADA)
    policy = AccessPolicy(DoorRules("face+card"), context)
    policy.handle_recognition(make_recognition_event(0))
    context.update_access("ada", is_revoked_locally=reason is DecisionReason.REVOKED)
    context.revoked_face_ids = {"ada"}
    context.conditions = replace(context.conditions, lockdown=reason is DecisionReason.LOCKDOWN)
    assert get_last_result(policy.handle_credential(make_card(1, "123"))) == ("deny", reason)


def test_lockout_duration_increases_with_each_wrong_pin():
    policy = AccessPolicy(
        DoorRules("face+pin", max_failures=3, lockout_seconds=100), FakePolicyContext(ADA)
    )
    policy.handle_recognition(make_recognition_event(0))
    for time_seconds in (1, 2, 3):
        decisions = policy.handle_credential(make_pin(time_seconds, "0000"))
    assert get_last_result(decisions) == ("alarm", DecisionReason.LOCKED_OUT)
    assert get_last_result(policy.handle_credential(make_pin(4, "2468"))) == (
        "deny",
        DecisionReason.LOCKED_OUT,
    )
    policy.handle_recognition(make_recognition_event(104))
    policy.handle_credential(make_pin(105, "0000"))
    assert get_last_result(policy.handle_recognition(make_recognition_event(300))) == (
        "deny",
        DecisionReason.LOCKED_OUT,
    )
    policy.handle_recognition(make_recognition_event(306))
    assert get_last_result(policy.handle_credential(make_pin(307, "2468")))[0] == "unlock"


def test_lockout_persists_across_restart():
    context = FakePolicyContext(ADA)
    context.update_access("ada", failure_count=5)
    policy = AccessPolicy(DoorRules("face+pin"), context, start_time=1000)
    assert get_last_result(policy.handle_recognition(make_recognition_event(1001))) == (
        "deny",
        DecisionReason.LOCKED_OUT,
    )


def test_credential_only_access_must_be_enabled_for_person_and_door():
    policy = AccessPolicy(
        replace(CREDENTIAL_ONLY_RULES, without_face=("card",)), FakePolicyContext(ADA, CY)
    )
    assert get_last_result(policy.handle_credential(make_card(0, "0777"))) == (
        "unlock",
        DecisionReason.CARD,
    )
    assert get_last_result(policy.handle_credential(make_pin(20, "135790"))) == (
        "deny",
        DecisionReason.NO_FACE,
    )
    assert get_last_result(policy.handle_credential(make_card(40, "123"))) == (
        "deny",
        DecisionReason.NO_FACE,
    )
    assert get_last_result(policy.handle_recognition(make_recognition_event(60, "cy"))) == (
        "prompt",
        DecisionReason.SECOND_FACTOR,
    )
    policy = AccessPolicy(
        replace(CREDENTIAL_ONLY_RULES, without_face=("pin",)), FakePolicyContext(CY)
    )
    assert get_last_result(policy.handle_credential(make_card(0, "777"))) == (
        "deny",
        DecisionReason.NEEDS_FACE,
    )


def test_shared_credential_is_denied_unless_other_holder_is_revoked():
    context = FakePolicyContext(CY, make_member("di", card="777", mode="card"))
    policy = AccessPolicy(CREDENTIAL_ONLY_RULES, context)
    assert get_last_result(policy.handle_credential(make_card(0, "777"))) == (
        "deny",
        DecisionReason.SHARED_CREDENTIAL,
    )
    context.update_access("cy", is_revoked_locally=True)
    assert policy.handle_credential(make_card(1, "777"))[-1].person == "di"


def test_denial_includes_unknown_card_number_but_not_wrong_pin():
    policy = AccessPolicy(CREDENTIAL_ONLY_RULES, FakePolicyContext(ADA))
    (card_denial,), (pin_denial,) = (
        policy.handle_credential(make_card(0, "42")),
        policy.handle_credential(make_pin(1, "246800")),
    )
    assert (card_denial.code, card_denial.unknown_card) == ("unknown_card", "42")
    assert (pin_denial.code, pin_denial.unknown_card) == ("wrong_pin", None)


def test_card_frame_at_pin_only_door_is_not_logged_because_it_may_be_a_pin():
    policy = AccessPolicy(DoorRules("face+pin", has_reader=True), FakePolicyContext(ADA))
    decisions = policy.handle_credential(make_card(0, "2468"))
    decisions += policy.expire_pending_factors(60)
    decisions += policy.handle_recognition(make_recognition_event(61))
    decisions += policy.handle_credential(make_card(62, "2469"))
    assert [
        (decision.code, decision.unknown_card)
        for decision in decisions
        if decision.action == "deny"
    ] == [("unknown_card", None), ("wrong_second_factor", None)]


def test_pin_rate_limit_persists_across_restart_and_affects_only_pin_only_access():
    context = FakePolicyContext(ADA, CY)
    policy = AccessPolicy(CREDENTIAL_ONLY_RULES, context)
    for time_seconds in range(3):
        assert (
            get_last_result(policy.handle_credential(make_pin(2 * time_seconds, "135790")))[0]
            == "unlock"
        )
        decisions = policy.handle_credential(make_pin(2 * time_seconds + 1, "000000"))
    assert get_last_result(decisions) == ("alarm", DecisionReason.TOO_MANY_GUESSES)
    policy = AccessPolicy(CREDENTIAL_ONLY_RULES, context, start_time=1000)
    assert get_last_result(policy.handle_credential(make_pin(1001, "135790"))) == (
        "deny",
        DecisionReason.TOO_MANY_GUESSES,
    )
    assert get_last_result(policy.handle_credential(make_card(1002, "777")))[0] == "unlock"
    assert get_last_result(policy.handle_recognition(make_recognition_event(1003)))[0] == "unlock"
    policy.handle_recognition(
        make_recognition_event(1004, result=RecognitionResult.LIVENESS_IN_DOUBT)
    )
    assert get_last_result(policy.handle_credential(make_pin(1005, "2468"))) == (
        "unlock",
        DecisionReason.FACE_AND_PIN,
    )
    assert get_last_result(policy.handle_credential(make_pin(1301, "135790"))) == (
        "unlock",
        DecisionReason.PIN,
    )
    policy.decay_failure_counts(1000 + 86_400)
    assert context.get_failure_count("pin") == 0


@pytest.mark.parametrize("kind", ["pin", "card"])
def test_rate_limit_bounds_brute_force_attempts_per_day(kind):
    policy, day_count, attempt_count = (
        AccessPolicy(replace(CREDENTIAL_ONLY_RULES, max_failures=5), FakePolicyContext(CY)),
        10,
        0,
    )
    for time_seconds in range(0, day_count * 86_400, 120):
        policy.decay_failure_counts(time_seconds)
        attempt_count += kind not in policy.get_conditions(time_seconds).rate_limited_kinds
        policy.handle_credential(Credential(time_seconds, kind, str(1000 + time_seconds)))
    assert day_count < attempt_count <= 30 * day_count


def test_repeated_unknown_card_counts_as_one_failed_attempt():
    policy = AccessPolicy(CREDENTIAL_ONLY_RULES, FakePolicyContext(CY))
    for time_seconds in range(100):
        policy.handle_credential(make_card(time_seconds, "42"))
    assert get_last_result(policy.handle_credential(make_card(100, "777")))[0] == "unlock"


def test_correct_pin_before_face_is_not_counted_as_failed_attempt():
    context = FakePolicyContext(ADA, CY)
    policy = AccessPolicy(replace(CREDENTIAL_ONLY_RULES, mode="face+pin"), context)
    for time_seconds in range(0, 100, 10):
        assert policy.handle_credential(make_pin(time_seconds, "2468")) == []
        assert (
            get_last_result(policy.handle_recognition(make_recognition_event(time_seconds + 1)))[0]
            == "unlock"
        )
    assert context.get_failure_count("pin") == 0


def test_face_and_phone_mode_requires_recent_arrival_of_same_person():
    policy = AccessPolicy(DoorRules("face+phone"), FakePolicyContext(ADA, make_member("bo")))
    assert get_last_result(policy.handle_recognition(make_recognition_event(0))) == (
        "deny",
        DecisionReason.NO_PHONE,
    )
    assert get_last_result(policy.handle_phone_arrival(1, "ada", "mqtt"))[0] == "arrive"
    assert get_last_result(policy.handle_recognition(make_recognition_event(2, "bo"))) == (
        "deny",
        DecisionReason.NO_PHONE,
    )
    assert (
        get_last_result(
            policy.handle_recognition(
                make_recognition_event(3, result=RecognitionResult.WRONG_BACKGROUND)
            )
        )[0]
        == "deny"
    )
    assert get_last_result(policy.handle_recognition(make_recognition_event(300))) == (
        "unlock",
        DecisionReason.FACE_AND_PHONE,
    )
    assert get_last_result(policy.handle_recognition(make_recognition_event(302))) == (
        "deny",
        DecisionReason.NO_PHONE,
    )


def test_card_substitutes_for_missing_phone_arrival():
    policy = AccessPolicy(DoorRules("face+phone", has_reader=True), FakePolicyContext(ADA))
    assert get_last_result(policy.handle_recognition(make_recognition_event(0))) == (
        "prompt",
        DecisionReason.SECOND_FACTOR,
    )
    assert get_last_result(policy.handle_credential(make_card(1, "123"))) == (
        "unlock",
        DecisionReason.FACE_AND_CARD,
    )


def present_during_presentation(
    policy, time_seconds, visit_start_time=0, result=RecognitionResult.LIVE
):
    event = make_recognition_event(time_seconds, result=result, visit_start_time=visit_start_time)
    return policy.handle_recognition(event)[-1]


def test_presentation_unlocks_once_and_can_retry_after_denial():
    policy = AccessPolicy(DoorRules("face+phone"), FakePolicyContext(ADA))
    assert present_during_presentation(policy, 0).code == "no_phone"
    policy.handle_phone_arrival(5, "ada", "mqtt")
    assert present_during_presentation(policy, 11).action == "unlock"
    assert present_during_presentation(policy, 22).action == "seen"
    assert (
        present_during_presentation(policy, 33, result=RecognitionResult.LIVENESS_IN_DOUBT).action
        == "seen"
    )
    assert present_during_presentation(policy, 44, visit_start_time=44).action == "unlock"


def test_presentation_can_retry_after_failed_unlock():
    policy = AccessPolicy(DoorRules("face"), FakePolicyContext(ADA))
    policy.record_failed_unlock(present_during_presentation(policy, 0))
    assert present_during_presentation(policy, 11).action == "unlock"


def test_card_unlocks_again_within_presentation():
    policy = AccessPolicy(DoorRules("face+card"), FakePolicyContext(ADA))
    for time_seconds in (0, 11):
        assert present_during_presentation(policy, time_seconds).action == "prompt"
        assert policy.handle_credential(make_card(time_seconds + 1, "123"))[-1].action == "unlock"

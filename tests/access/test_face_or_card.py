"""Tests of the entry mode "face-or-card"."""

import pytest

from edgeface.access.credentials import Credential
from edgeface.access.decisions import DecisionAction
from edgeface.access.policy import AccessPolicy
from edgeface.access.recognition_events import RecognitionResult
from edgeface.access.rules import DoorRules
from tests.access.factories import FakePolicyContext, make_member, make_recognition_event


@pytest.mark.parametrize(
    ("door_mode", "without_face", "factors", "expected_codes"),
    [
        ("face", ("card",), ["face"], ["live"]),
        ("face", ("card",), ["card"], ["card"]),
        ("face", ("card",), ["unchecked face"], []),
        ("face", (), ["card"], []),
        ("face+card", ("card",), ["face"], []),
        ("face+card", (), ["card", "face"], ["face_and_card"]),
        ("face+card", (), ["face", "card"], ["face_and_card"]),
    ],
)
def test_person_and_door_must_both_allow_the_factors(
    door_mode, without_face, factors, expected_codes
):
    member = make_member("ada", mode="face-or-card", card="1", extra_cards=("2",))
    rules = DoorRules(door_mode, has_reader=True, without_face=without_face)
    policy, decisions = AccessPolicy(rules, FakePolicyContext(member)), []
    for time_seconds, factor in enumerate(factors):
        if factor == "card":
            decisions += policy.handle_credential(Credential(time_seconds, "card", "2"))
        else:
            result = RecognitionResult.LIVE if factor == "face" else RecognitionResult.UNCHECKED
            event = make_recognition_event(time_seconds, result=result)
            decisions += policy.handle_recognition(event)
    unlocks = [decision for decision in decisions if decision.action is DecisionAction.UNLOCK]
    assert [decision.code for decision in unlocks] == expected_codes

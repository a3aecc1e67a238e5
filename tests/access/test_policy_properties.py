"""Random sites and event sequences, checked against an independent model of the access rules."""

import random
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import timedelta

import pytest

from edgeface.access.access_list import Group
from edgeface.access.authorization import evaluate_access
from edgeface.access.credentials import Credential
from edgeface.access.decisions import DecisionAction, DecisionReason
from edgeface.access.policy import AccessPolicy
from edgeface.access.recognition_events import STEP_UP_RESULTS, RecognitionResult
from edgeface.access.rules import DoorRules
from tests.access.factories import (
    MONDAY_NOON,
    FakePolicyContext,
    make_holiday,
    make_member,
    make_recognition_event,
)

DOORS = "front", "shop"
NAMES = "ada", "bo", "cy", "di"
MODES = "face", "face+card", "face+pin", "face+card-or-pin", "face+phone"
SCHEDULE_PREDICATES = {
    "always": lambda now: True,
    "never": lambda now: False,
    "weekdays": lambda now: now.weekday() < 5,
    "08:00-18:00": lambda now: 8 <= now.hour < 18,
}
CREDENTIALS = {
    name: {"card": f"10{index}", "pin": f"90000{index}"} for index, name in enumerate(NAMES)
}


def generate_site(rng):
    def choose_subset(names):
        return rng.choice(["all", "all", tuple(name for name in names if rng.random() < 0.7)])

    def choose_rarely(value):
        return value if rng.random() < 0.15 else None

    schedules, start_time = [*SCHEDULE_PREDICATES, "always", "always"], MONDAY_NOON.timestamp()
    groups = [
        Group(name, choose_subset(DOORS), rng.choice(schedules), rng.random() < 0.3)
        for name in "AB"
    ]
    holiday_dates = [
        MONDAY_NOON.date() + timedelta(rng.randrange(4)) for _ in range(rng.randrange(3))
    ]
    holidays = [
        make_holiday(rng.choice(schedules), choose_subset("AB"), choose_subset(DOORS), day)
        for day in holiday_dates
    ]
    members = [
        make_member(
            name,
            status=choose_rarely(rng.choice(["revoked", "unlisted"])) or "active",
            groups=rng.choice([("A",), ("A", "B"), choose_subset("AB")]),
            doors=choose_rarely(choose_subset(DOORS)) or "all",
            mode=rng.choice(["face", "face", "face", "card", "pin", "card-or-pin"]),
            schedule=choose_rarely(rng.choice(schedules)),
            since=choose_rarely(start_time + 86_400),
            until=choose_rarely(start_time + 2 * 86_400),
            once=rng.random() < 0.15,
            **{kind: digits for kind, digits in CREDENTIALS[name].items() if rng.random() < 0.85},
        )
        for name in NAMES
    ]
    return members, groups, holidays


def is_authorized(access, door, now):
    def is_included(names, name):
        return names == "all" or name in names

    def is_group_active(name, group_schedule, ignores_holidays):
        current_holidays = [
            holiday
            for holiday in access.holidays
            if holiday.first_day == now.date() and is_included(holiday.doors, door)
        ]
        group_holiday_schedules = [
            holiday.hours
            for holiday in current_holidays
            if holiday.groups != "all" and name in holiday.groups
        ]
        site_holiday_schedules = [
            holiday.hours
            for holiday in current_holidays
            if holiday.groups == "all" and not ignores_holidays
        ]
        return all(
            SCHEDULE_PREDICATES[schedule](now)
            for schedule in (group_holiday_schedules or [group_schedule]) + site_holiday_schedules
        )

    member = access.member
    groups = [
        (group.name, group.hours, group.ignores_holidays)
        for group in access.groups
        if group.name in member.groups and is_included(group.doors, door)
    ]
    return (
        member.status == "active"
        and not access.is_revoked_locally
        and is_included(member.doors, door)
        and SCHEDULE_PREDICATES[member.schedule or "always"](now)
        and (member.since or 0) <= now.timestamp() < (member.until or 1e12)
        and any(
            is_group_active(*group_fields)
            for group_fields in ([(None, "always", False)] if member.groups == "all" else groups)
        )
    )


@dataclass
class DoorModel:
    """One door's policy, and the model's record of the factors presented to it."""

    rules: DoorRules
    context: FakePolicyContext
    policy: AccessPolicy
    presented_faces: dict = field(default_factory=dict)
    presented_credentials: dict = field(default_factory=dict)
    phone_arrival_times: dict = field(default_factory=dict)
    inconclusive_face_times: dict = field(default_factory=dict)
    confirmable_event_ids: list = field(default_factory=lambda: ["never published"])

    def is_unlock_justified(self, decision, time_seconds):
        person_id, rules = decision.person, self.rules
        access, conditions = self.context.access_by_id[person_id], self.context.conditions
        if conditions.lockdown or not is_authorized(access, rules.door, conditions.now):
            return False
        credential_time, kind = self.presented_credentials.get(person_id, (-99, "none"))
        if access.member.mode != "face":
            del self.presented_credentials[person_id]
            return (
                credential_time == time_seconds
                and kind in access.member.mode
                and kind in rules.without_face
            )
        face_time, result = self.presented_faces.pop(person_id, (-99, None))
        inconclusive_time = self.inconclusive_face_times.pop(person_id, -99)
        if person_id in self.context.revoked_face_ids:
            return False
        seconds_since_arrival = time_seconds - self.phone_arrival_times.get(person_id, -999)
        if rules.mode in ("face", "face+phone"):
            if decision.reason is DecisionReason.FACE_AND_CONFIRMATION:
                return time_seconds - inconclusive_time <= 60
            if time_seconds - inconclusive_time <= 15 and seconds_since_arrival <= 300:
                return True
        if time_seconds - face_time > 15:
            return False
        if face_time == time_seconds and result is RecognitionResult.LIVE and rules.mode == "face":
            return True
        has_phone = rules.mode == "face+phone" and seconds_since_arrival <= 300
        if has_phone and face_time == time_seconds and result not in STEP_UP_RESULTS:
            return True
        self.presented_credentials.pop(person_id, None)
        return time_seconds - credential_time <= 15 and (
            kind in rules.mode or rules.mode in ("face", "face+phone")
        )

    def present_face(self, time_seconds, person_id, result):
        if result in STEP_UP_RESULTS | {RecognitionResult.LIVE, RecognitionResult.UNCHECKED}:
            self.presented_faces[person_id] = time_seconds, result
        if result is RecognitionResult.LIVENESS_IN_DOUBT:
            self.inconclusive_face_times[person_id] = time_seconds
        decisions = self.policy.handle_recognition(
            make_recognition_event(time_seconds, person_id, result)
        )
        self.confirmable_event_ids += filter(
            None, (item.confirmable_event_id for item in decisions)
        )
        return decisions

    def present_credential(self, time_seconds, person_id, kind):
        if person_id and self.context.access_by_id[person_id].filter_credential_kinds([kind]):
            self.presented_credentials.setdefault(person_id, (-99, "none"))
            if (
                self.context.access_by_id[person_id].member.mode != "face"
                or kind in self.rules.second_factor_kinds
            ):
                self.presented_credentials[person_id] = time_seconds, kind
        return self.policy.handle_credential(
            Credential(
                time_seconds, kind, CREDENTIALS.get(person_id, {}).get(kind, f"7{time_seconds}")
            )
        )

    def present_required_factors(self, time_seconds, person_id):
        """Present every factor that the door requires. Earlier factors must have timed out."""
        access = self.context.access_by_id[person_id]
        self.phone_arrival_times[person_id] = time_seconds
        self.policy.handle_phone_arrival(time_seconds, person_id, "mqtt")
        if access.member.mode == "face":
            decisions = self.present_face(time_seconds, person_id, RecognitionResult.LIVE)
            kinds = (
                access.filter_credential_kinds(self.rules.second_factor_kinds)
                if decisions[-1].action == "prompt"
                else ()
            )
            return (
                self.present_credential(time_seconds, person_id, kinds[0]) if kinds else decisions
            )
        rate_limited_kinds = self.policy.get_conditions(time_seconds).rate_limited_kinds
        usable_kinds = [
            kind
            for kind in self.rules.without_face
            if kind in access.member.mode and kind not in rate_limited_kinds
        ]
        return self.present_credential(
            time_seconds, person_id, (*access.filter_credential_kinds(usable_kinds), "card")[0]
        )


def run_simulation(seed, reason_counts):
    rng, doors = random.Random(seed), []
    members, groups, holidays = generate_site(rng)
    for name in DOORS:
        kinds = rng.choice([(), ("card",), ("pin",), ("card", "pin"), ("card", "pin")])
        rules = DoorRules(
            rng.choice(MODES), max_failures=2, door=name, has_reader=True, without_face=kinds
        )
        context = FakePolicyContext(*members, groups=tuple(groups), holidays=tuple(holidays))
        doors.append(
            DoorModel(rules, context, AccessPolicy(rules, context, accepts_confirmations=True))
        )
    time_seconds = 0
    for _ in range(80):
        door, person_id, event_selector = rng.choice(doors), rng.choice(NAMES), rng.random()
        time_seconds += rng.choice([1, 1, 1, 5, 5, 14, 200, 30_000]) + (
            16 if event_selector < 0.25 else 0
        )
        context, policy, decisions = door.context, door.policy, []
        context.conditions = replace(
            context.conditions, now=MONDAY_NOON + timedelta(seconds=time_seconds)
        )
        if event_selector < 0.25:
            access = context.access_by_id[person_id]
            reason = evaluate_access(
                access, door.rules, policy.get_conditions(time_seconds, [access])
            )
            has_access = (
                is_authorized(access, door.rules.door, context.conditions.now)
                and not context.conditions.lockdown
            )
            assert not has_access or reason in (None, *FACTOR_DENIAL_REASONS)
            decisions = door.present_required_factors(time_seconds, person_id)
            is_granted = any(decision.action is DecisionAction.UNLOCK for decision in decisions)
            is_face_revoked = person_id in context.revoked_face_ids and access.member.mode == "face"
            assert is_granted == (reason is None and not is_face_revoked), (reason, decisions)
        elif event_selector < 0.55:
            result = rng.choice(
                [
                    *RecognitionResult,
                    *sorted(STEP_UP_RESULTS),
                    *[RecognitionResult.LIVE, RecognitionResult.LIVENESS_IN_DOUBT] * 12,
                ]
            )
            decisions = door.present_face(time_seconds, person_id, result)
        elif event_selector < 0.63:
            event_id = rng.choice(door.confirmable_event_ids[-2:])
            decisions = [policy.handle_confirmation(time_seconds, event_id, "mqtt")]
        elif event_selector < 0.85:
            kind = rng.choice(["card", "pin"])
            decisions = door.present_credential(
                time_seconds, rng.choice([person_id, person_id, None]), kind
            )
        elif event_selector < 0.9:
            door.phone_arrival_times[person_id] = time_seconds
            decisions = policy.handle_phone_arrival(time_seconds, person_id, "mqtt")
        elif event_selector < 0.94:
            context.conditions = replace(context.conditions, lockdown=rng.random() < 0.3)
            is_unlocked = (
                policy.handle_unlock_request(time_seconds, "mqtt", rng.choice([None, 60])).action
                is DecisionAction.UNLOCK
            )
            assert is_unlocked != context.conditions.lockdown
        elif event_selector < 0.96:
            context.update_access(person_id, is_revoked_locally=True)
        elif event_selector < 0.97:
            context.revoked_face_ids.add(person_id)
        else:
            door.policy = AccessPolicy(
                door.rules, context, time_seconds, accepts_confirmations=True
            )
        for decision in decisions:
            reason_counts[decision.reason] += 1
            if decision.action is DecisionAction.UNLOCK:
                assert door.is_unlock_justified(decision, time_seconds), (seed, decision)
                if context.access_by_id[decision.person].member.once:
                    context.update_access(decision.person, is_revoked_locally=True)


# Denials that can apply to an authorised person who cannot present the required factors.
FACTOR_DENIAL_REASONS = (
    DecisionReason.NEEDS_FACE,
    DecisionReason.NONE_ON_RECORD,
    DecisionReason.LOCKED_OUT,
    DecisionReason.TOO_MANY_GUESSES,
)


@pytest.fixture(scope="module")
def reason_counts():
    counts = Counter()
    for seed in range(400):
        run_simulation(seed, counts)
    return counts


@pytest.mark.parametrize(
    "reason",
    [
        *(
            DecisionReason.FACE_AND_CARD,
            DecisionReason.FACE_AND_PIN,
            DecisionReason.FACE_AND_PHONE,
            DecisionReason.FACE_AND_CONFIRMATION,
            DecisionReason.INVALID_CONFIRMATION,
            DecisionReason.CARD,
            DecisionReason.PIN,
        ),
        *(
            DecisionReason.WRONG_DOOR,
            DecisionReason.OUTSIDE_HOURS,
            DecisionReason.HOLIDAY,
            DecisionReason.LOCKDOWN,
            DecisionReason.USED_UP,
        ),
        *(
            DecisionReason.NOT_YET,
            DecisionReason.EXPIRED,
            DecisionReason.REVOKED_FACE,
            DecisionReason.UNKNOWN_CARD,
            *FACTOR_DENIAL_REASONS,
        ),
    ],
    ids=lambda reason: reason.name,
)
def test_policy_matches_model_and_every_reason_is_exercised(reason_counts, reason):
    assert reason_counts[reason] >= 5

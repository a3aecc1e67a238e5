"""Factories and a fake context for the access policy tests."""

from dataclasses import replace
from datetime import UTC, date, datetime

from edgeface.access.access_list import AccessList, AccessListEntry, Holiday
from edgeface.access.authorization import DoorConditions
from edgeface.access.passcodes import hash_passcode
from edgeface.access.policy_context import InMemoryPolicyContext
from edgeface.access.recognition_events import RecognitionEvent, RecognitionResult

MONDAY_NOON = datetime(2030, 1, 7, 12, tzinfo=UTC)


def make_member(name, pin=None, **fields):
    fields = {"status": "active", "groups": "all", **fields}
    return AccessListEntry(name, name.title(), pin=pin and hash_passcode(pin, b"salt", 1), **fields)


def make_holiday(hours, groups="all", doors="all", day=date(2030, 1, 7)):
    return Holiday("Feast", day, day, hours, groups, doors)


def make_recognition_event(time_seconds, person_id="ada", result=RecognitionResult.LIVE, **fields):
    return RecognitionEvent(time_seconds, 1, result, person_id, 0.9, **fields)


class FakePolicyContext(InMemoryPolicyContext):
    def __init__(self, *members, groups=(), holidays=(), now=MONDAY_NOON):
        super().__init__(AccessList(None, 1, "0" * 16, (), members, groups, holidays), lambda: None)
        self.conditions = DoorConditions(now)
        self.revoked_face_ids = set()

    def get_conditions(self):
        return self.conditions

    def is_revoked_face(self, event):
        return event.person in self.revoked_face_ids

    def update_access(self, person_id, **fields):
        self.access_by_id[person_id] = replace(self.access_by_id[person_id], **fields)

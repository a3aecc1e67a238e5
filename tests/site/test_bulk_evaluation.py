from datetime import UTC, datetime

from msgspec import structs

from edgeface.access.decisions import DecisionReason
from edgeface.access.door_state import DoorAccessState, ReportedDoor
from edgeface.access.effective_access import DoorOverrides
from edgeface.access.rules import DoorRules
from edgeface.site.access_evaluation import evaluate_people_at_door
from edgeface.storage.site.records import AccessAttributes, PersonRecord, SiteSettings, SiteSnapshot


def test_shared_evaluation_keeps_each_persons_door_state_and_card_format():
    people = [
        PersonRecord(
            str(index),
            f"Member {index}",
            is_authorized=True,
            admin_attributes=AccessAttributes(card=card, mode="card"),
        )
        for index, card in enumerate(["1", "2", "3", "9" * 19, None])
    ]
    snapshot = SiteSnapshot(SiteSettings("5" * 16), door_names={"d": "Front"})
    rules = DoorRules("face", without_face=("card",))
    state = DoorAccessState(rules, "UTC", 0, False, False, {"2": DoorOverrides(until=1.0)})
    panel_state = structs.replace(
        state, rules=DoorRules("face", without_face=("card",), panel_bits=26)
    )
    for door_state, long_card_reason in (
        (state, None),
        (panel_state, DecisionReason.CARD_TOO_LONG),
    ):
        door = ReportedDoor("d", "Front", door_state, frozenset({"1"}))
        assert evaluate_people_at_door(snapshot, people, door, datetime.now(UTC)) == [
            None,
            DecisionReason.REVOKED,
            DecisionReason.EXPIRED,
            long_card_reason,
            DecisionReason.NONE_ON_RECORD,
        ]

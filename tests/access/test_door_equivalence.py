import random
from datetime import date

import pytest
from msgspec import structs

from edgeface.access.access_diff import diff_access_lists
from edgeface.access.access_list import AccessList, Group
from edgeface.access.door_equivalence import DoorEquivalence
from edgeface.access.door_state import DoorAccessState, ReportedDoor
from edgeface.access.effective_access import DoorOverrides, EffectiveAccess
from edgeface.access.rules import DoorRules
from tests.access.factories import MONDAY_NOON, make_holiday, make_member

DOOR_NAMES = [f"door {index}" for index in range(30)]


def make_door(name, revoked_ids=(), is_in_service=True, **state_fields):
    state = DoorAccessState(DoorRules("face", door=name), None, 0, False, False, {})
    state = structs.replace(state, **state_fields)
    return ReportedDoor(name, name, state, frozenset(revoked_ids), is_in_service)


@pytest.mark.parametrize("seed", range(20))
def test_equivalent_doors_reach_the_same_decision(seed):
    rng = random.Random(seed)
    door_variants = [
        {"lockdown": True},
        {"revoked_ids": ["ada"]},
        {"is_in_service": False},
        {"is_clock_trusted": False},
        {"utc_offset_seconds": 12 * 3600},
        {"enrolled_ids": frozenset()},
        {"overrides": {"ada": DoorOverrides(schedule="never")}},
        *[{}] * 7,
    ]
    doors = [make_door(name, **rng.choice(door_variants)) for name in DOOR_NAMES]
    member_doors, holiday_doors, *group_doors = (
        tuple(rng.sample(DOOR_NAMES, count)) for count in (25, 6, 15, 15)
    )
    groups = Group("Day", group_doors[0], "08:00-18:00"), Group("Sun", group_doors[1], "Sun")
    member = make_member("ada", groups=("Day", "Sun"), doors=member_doors)
    holidays = (make_holiday("never", doors=holiday_doors),)

    def evaluate_door(index):
        door = doors[index]
        access = EffectiveAccess(
            member, groups, holidays, door.get_overrides("ada"), door_name=door.label
        )
        return door.evaluate_access(access, door.get_local_time(MONDAY_NOON))

    actual = DoorEquivalence(doors, DOOR_NAMES, holidays).map_doors(evaluate_door, member, groups)
    assert actual == [evaluate_door(index) for index in range(len(doors))]


def test_diff_evaluates_nobody_after_group_rename(monkeypatch):
    monkeypatch.delattr(ReportedDoor, "evaluate_access")
    old_list, new_list = (
        AccessList(
            *("5" * 16, 1, "1" * 16, ()),
            members=(make_member("ada", groups=(name,)),),
            groups=(Group(name, "all", "always"),),
            group_names={"6" * 16: name},
        )
        for name in ("Day", "Night")
    )
    assert diff_access_lists(old_list, new_list, list(map(make_door, DOOR_NAMES))).changes == ()


def test_diff_evaluates_only_affected_people_and_distinct_doors(monkeypatch):
    evaluated_ids = []
    monkeypatch.setattr(
        ReportedDoor, "evaluate_access", lambda _, access, __: evaluated_ids.append(access.id)
    )
    members = tuple(make_member(str(index), groups=(f"g{index % 10}",)) for index in range(100))
    groups = tuple(Group(f"g{index}", "all", "always") for index in range(10))
    old_list = AccessList("5" * 16, 1, "1" * 16, (), members, groups)
    holiday = make_holiday("never", groups=("g3",), day=date(2099, 1, 1))
    new_list = structs.replace(old_list, holidays=(holiday,))
    diff = diff_access_lists(old_list, new_list, list(map(make_door, DOOR_NAMES)))
    assert [change.doors for change in diff.changes] == 10 * [tuple(DOOR_NAMES)]
    # Each member of g3 is evaluated once before the change and once after it.
    assert sorted(evaluated_ids, key=int) == [str(10 * (index // 2) + 3) for index in range(20)]

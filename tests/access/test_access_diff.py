from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from edgeface.access.access_diff import diff_access_lists
from edgeface.access.access_list import AccessList, AccessListEntry, Group, Holiday
from edgeface.access.door_state import ReportedDoor

ADA = AccessListEntry("a" * 16, "Ada", "active", ("Staff",))
BO = AccessListEntry("b" * 16, "Bo", "active", "all")
STAFF = Group("staff", ("Front",), "Mon-Fri")
ACCESS_LIST = AccessList("5" * 16, 1, "1" * 16, (), (ADA, BO), (STAFF,))
CLOSED_HOLIDAY = Holiday("Closed", date(2030, 1, 1), date(2030, 1, 1), "never", "all", ("front",))


@pytest.mark.parametrize(
    ("changed_fields", "door", "expected_lines"),
    [
        ({"members": (ADA, replace(BO, name="Bob"))}, None, []),
        ({"members": (ADA,)}, None, ["loses access: Bo"]),
        ({"members": (ADA, replace(BO, status="revoked"))}, None, ["loses access: Bo"]),
        ({"members": (ADA, replace(BO, card="1"))}, None, ["restrictions change: Bo"]),
        ({"members": (ADA, replace(BO, doors=("Back",)))}, "Front", ["loses access: Bo"]),
        ({"groups": ()}, None, ["loses access: Ada"]),
        ({"groups": (replace(STAFF, hours="always"),)}, None, ["restrictions change: Ada"]),
        ({"groups": (replace(STAFF, doors="all"),)}, "front", []),
        ({"groups": (replace(STAFF, doors="all"),)}, "Back", ["gains access: Ada"]),
        ({"holidays": (CLOSED_HOLIDAY,)}, "Front", ["restrictions change: Ada, Bo"]),
        ({"holidays": (CLOSED_HOLIDAY,)}, "Back", []),
    ],
)
def test_diff_reports_each_change_of_access_rights(changed_fields, door, expected_lines):
    doors = door and [ReportedDoor(door.casefold(), door)]
    diff = diff_access_lists(ACCESS_LIST, replace(ACCESS_LIST, **changed_fields), doors)
    assert (diff.format_lines(), bool(diff)) == (expected_lines, bool(expected_lines))


def test_names_are_truncated_at_max_names():
    assert diff_access_lists(None, ACCESS_LIST).format_lines(max_names=1) == [
        "gains access: Ada and 1 more"
    ]


def build_selection_strategy(names):
    return st.just("all") | st.sets(st.sampled_from(names)).map(lambda names: tuple(sorted(names)))


DOOR_NAMES, GROUP_NAMES = ("a", "b", "c"), ("x", "y")
HOURS = st.sampled_from(["always", "Mon-Fri"])
ACCESS_LISTS = st.builds(
    lambda entry, groups, holiday: replace(
        ACCESS_LIST, members=(entry,), groups=groups, holidays=(holiday,)
    ),
    st.builds(
        replace,
        st.just(ADA),
        groups=build_selection_strategy(GROUP_NAMES),
        doors=build_selection_strategy(DOOR_NAMES),
        schedule=st.none() | HOURS,
    ),
    st.tuples(
        *(
            st.builds(Group, st.just(name), build_selection_strategy(DOOR_NAMES), HOURS)
            for name in GROUP_NAMES
        )
    ),
    st.builds(replace, st.just(CLOSED_HOLIDAY), doors=build_selection_strategy(DOOR_NAMES)),
)


@given(ACCESS_LISTS, ACCESS_LISTS)
def test_diff_at_several_doors_merges_the_diffs_at_each_door(old_list, new_list):
    doors = [ReportedDoor(name, name) for name in DOOR_NAMES]
    diff = diff_access_lists(old_list, new_list, doors)
    door_diffs = [diff_access_lists(old_list, new_list, [door]) for door in doors]
    assert {change._replace(doors=(door,)) for change in diff.changes for door in change.doors} == {
        change for door_diff in door_diffs for change in door_diff.changes
    }
    assert len({change._replace(doors=()) for change in diff.changes}) == len(diff.changes)
    assert {kind for person in diff.people for kind in person.kinds} == {
        kind for door_diff in door_diffs for person in door_diff.people for kind in person.kinds
    }

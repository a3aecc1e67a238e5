"""Tests of dates, overnight schedules and holidays, from the commands to a door's decision."""

import json
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from edgeface.access.access_list import AccessList, AccessListEntry
from edgeface.access.authorization import get_restriction_denial_reason
from edgeface.access.decisions import get_reason_code
from edgeface.access.effective_access import EffectiveAccess
from edgeface.storage.door import access_lists, members
from edgeface.storage.door.database import DoorDatabase

DOOR_ZONE = ZoneInfo("America/Los_Angeles")
NIGHT_SHIFT = "daily 22:00-06:00"


@pytest.fixture
def get_code(site_without_photos):
    """Return a function that gives Ada's reason code at a day and time of January 2030."""

    def evaluate_at(day_and_time):
        access_list = site_without_photos.read_access_list()
        (member,) = (member for member in access_list.members if member.name == "Ada")
        now = datetime.fromisoformat(f"2030-01-{day_and_time}").replace(tzinfo=DOOR_ZONE)
        access = EffectiveAccess(member, access_list.groups, access_list.holidays)
        reason = get_restriction_denial_reason(access, "front", now)
        return reason and get_reason_code(reason)

    return evaluate_at


def test_overnight_holiday_extends_into_next_morning_only(edgeface, get_code):
    edgeface("group", "set", "Day", "--doors", "all", "--hours", "09:00-17:00", "--everyone")
    edgeface("holiday", "add", "Party", "2030-01-12", "--hours", "20:00-03:00", "--groups", "Day")
    expected_codes = {
        "12 01:00": "holiday",
        "12 12:00": "holiday",
        "12 20:00": None,
        "13 02:59": None,
        "13 03:00": "outside_hours",
    }
    assert {time: get_code(time) for time in expected_codes} == expected_codes


def test_site_wide_overnight_holiday_applies_to_each_of_its_days(edgeface, get_code):
    edgeface("holiday", "add", "Fair", "2030-01-12", "2030-01-13", "--hours", "20:00-03:00")
    expected_codes = {"12 01:00": "holiday", "13 01:00": None, "13 03:00": "holiday"}
    assert {time: get_code(time) for time in expected_codes} == expected_codes


@pytest.mark.parametrize(
    "command",
    [
        ("group", "set", "Night", "--doors", "all", "--hours", NIGHT_SHIFT, "--everyone"),
        ("people", "set", "Ada", "--hours", NIGHT_SHIFT),
    ],
)
def test_closed_day_applies_to_night_shift_that_starts_on_it(edgeface, get_code, command):
    edgeface(*command)
    edgeface("holiday", "add", "Closed", "2030-01-12")
    expected_codes = {
        "12 05:59": None,
        "12 23:00": "holiday",
        "13 01:00": "holiday",
        "13 22:00": None,
    }
    assert {time: get_code(time) for time in expected_codes} == expected_codes


def test_first_day_starts_in_door_time_zone(edgeface, get_code):
    edgeface("people", "set", "Ada", "--starts", "2030-01-12")
    assert (get_code("11 23:59"), get_code("12 00:00")) == ("not_yet", None)


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        (("people", "set", "Ada", "--starts", "2030-02-01"), "is before the first day"),
        (("delivery", "add", "Post", "--from", "2020-01-01", "--for", "1d"), "already expired"),
        (("delivery", "add", "Post", "--doors", "none"), "at least one door"),
    ],
)
def test_unusable_period_or_delivery_is_rejected(
    edgeface, site_without_photos, command, expected_message
):
    edgeface("people", "set", "Ada", "--expires", "2030-01-31")
    revision_number = site_without_photos.read_revision_number()
    assert expected_message in edgeface(*command, status=1)
    assert site_without_photos.read_revision_number() == revision_number


@pytest.mark.parametrize("options", [("--everyone",), ("--add", "Ada", "Bo")])
def test_adding_to_group_keeps_all_groups(edgeface, site_without_photos, options):
    edgeface("people", "groups", "Ada", "all")
    edgeface("group", "set", "Day", "--doors", "all", "--hours", "09:00-17:00", *options)
    people = map(json.loads, edgeface("people", "--json").splitlines())
    groups_by_name = {person["name"]: person["groups"] for person in people}
    assert (groups_by_name["Ada"], groups_by_name["Bo"]) == ("all", ["Day"])


@pytest.mark.parametrize(("day", "is_replacing"), [(12, True), (13, False)])
def test_first_day_stored_as_timestamp_is_no_change_of_period(tmp_path, day, is_replacing):
    """Only a changed period ends the precedence of a door's guest period."""
    old_entry = AccessListEntry(
        "a" * 16, "Ada", "active", "all", since=datetime(2030, 1, 12, tzinfo=UTC).timestamp()
    )
    new_entry = replace(old_entry, since=None, first_day=date(2030, 1, day))
    access_list = AccessList("5" * 16, 1, "1" * 16, (), (old_entry,))
    with DoorDatabase(tmp_path) as database:
        access_lists.replace_access_list(database, access_list, "test")
        members.set_guest_period(database, old_entry, 1.0, None, "test")
        access_lists.replace_access_list(
            database, replace(access_list, members=(new_entry,)), "test"
        )
        access = access_lists.find_effective_access_by_id(database, old_entry.id)
    assert access.overrides.replaces_period is is_replacing

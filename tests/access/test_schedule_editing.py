"""Tests of the schedule edits that the weekly grid makes."""

import random

import pytest

from edgeface.access.schedule import parse_schedule
from edgeface.access.schedule_editing import edit_schedule, expand_intervals, format_schedule


def build_intervals(days, first_hour, end_hour):
    return [((day * 24 + first_hour) * 60, (end_hour - first_hour) * 60) for day in days]


@pytest.mark.parametrize(
    ("text", "cells", "is_allowed", "expected_text"),
    [
        ("never", (range(5), 8, 18), True, "Mon-Fri 08:00-18:00"),
        ("always", ([5, 6], 0, 24), False, "Mon-Fri"),
        ("Mon-Sat", ([6], 0, 24), True, "always"),
        ("Mon 08:00-09:00", ([0], 8, 9), False, "never"),
        ("Mon-Fri 22:00-24:00", (range(1, 6), 0, 6), True, "Mon-Fri 22:00-06:00"),
        ("Sun 22:00-24:00", ([0], 0, 2), True, "Sun 22:00-02:00"),
        ("Sun 22:00-02:30", ([6], 22, 24), False, "Mon 00:00-02:30"),
        ("Sat", ([6], 0, 2), True, "Sat; Sun 00:00-02:00"),
        ("Mon 08:15-17:45", ([0], 12, 13), False, "Mon 08:15-12:00, 13:00-17:45"),
        ("Mon 08:15-17:45", ([0], 17, 18), True, "Mon 08:15-18:00"),
        ("Mon 12:00-24:00", ([1], 0, 11), True, "Mon 12:00pm-11:00am"),
        # If merged into one overnight interval, Saturday's hours would ignore its holidays.
        (
            "Fri 22:00-24:00; Sat 00:00-02:00",
            ([0], 8, 9),
            True,
            "Mon 08:00-09:00; Fri 22:00-24:00; Sat 00:00-02:00",
        ),
    ],
)
def test_edit_produces_expected_text(text, cells, is_allowed, expected_text):
    schedule = edit_schedule(parse_schedule(text), build_intervals(*cells), is_allowed=is_allowed)
    assert format_schedule(schedule) == expected_text


@pytest.mark.parametrize("seed", range(10))
def test_random_edits_change_only_their_minutes_and_round_trip(seed):
    rng = random.Random(seed)
    schedule = parse_schedule("Mon-Wed 08:10-17:50; Wed, Sun 22:30-06:15; Fri 11:30am-10:45am")
    expected_minutes = expand_intervals(schedule.intervals)
    for _ in range(8):
        days = range(*sorted(rng.sample(range(8), 2)))
        intervals = build_intervals(days, *sorted(rng.sample(range(25), 2)))
        is_allowed = rng.random() < 0.6
        edited_schedule = edit_schedule(schedule, intervals, is_allowed=is_allowed)
        schedule = parse_schedule(format_schedule(edited_schedule))
        operation = set.union if is_allowed else set.difference
        expected_minutes = operation(expected_minutes, expand_intervals(intervals))
        assert set(schedule.intervals) == set(edited_schedule.intervals)
        assert expand_intervals(schedule.intervals) == expected_minutes

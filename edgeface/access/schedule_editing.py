"""Adds time ranges to a weekly schedule or removes them, and formats the result as text."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from edgeface.access.schedule import ALWAYS, WeeklySchedule

MINUTES_PER_DAY = 24 * 60
MINUTES_PER_WEEK = 7 * MINUTES_PER_DAY
_DAY_LABELS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

type Interval = tuple[int, int]  # as in `WeeklySchedule.intervals`


def edit_schedule(
    schedule: WeeklySchedule, intervals: Iterable[Interval], *, is_allowed: bool
) -> WeeklySchedule:
    """Return `schedule` with `intervals` added if `is_allowed`, and otherwise removed.

    An existing interval that does not overlap or adjoin `intervals` is unchanged, because its start
    day determines which holidays apply to it.
    """
    edited_minutes = expand_intervals(intervals)
    result: list[Interval] = []
    merged_minutes = set(edited_minutes) if is_allowed else set()
    for start, duration in schedule.intervals:
        minutes = expand_intervals([(start, duration)])
        if is_allowed and edited_minutes & expand_intervals([(start - 1, duration + 2)]):
            merged_minutes |= minutes
        elif edited_minutes & minutes:
            result += _iter_intervals(minutes - edited_minutes)
        else:
            result.append((start, duration))
    return WeeklySchedule(tuple(sorted({*result, *_iter_intervals(merged_minutes)})))


def expand_intervals(intervals: Iterable[Interval]) -> set[int]:
    """Return the minutes since Monday 00:00 that `intervals` cover. Sunday wraps to Monday."""
    return {
        minute % MINUTES_PER_WEEK
        for start, duration in intervals
        for minute in range(start, start + duration)
    }


def format_schedule(schedule: WeeklySchedule) -> str:
    """Return text that `parse_schedule` reads as the intervals of `schedule`."""
    if set(schedule.intervals) == set(ALWAYS.intervals):
        return "always"
    days_by_ranges: defaultdict[str, list[int]] = defaultdict(list)
    for day, intervals in itertools.groupby(
        sorted(schedule.intervals), key=lambda interval: interval[0] // MINUTES_PER_DAY
    ):
        days_by_ranges[", ".join(itertools.starmap(_format_time_range, intervals))].append(day)
    rules = [
        _format_days(days) + ("" if ranges == "00:00-24:00" else f" {ranges}")
        for ranges, days in days_by_ranges.items()
    ]
    return "; ".join(rules) or "never"


def _iter_runs(numbers: Iterable[int]) -> Iterator[range]:
    """Yield the ranges of consecutive `numbers`, in ascending order."""
    for _, items in itertools.groupby(enumerate(sorted(numbers)), lambda item: item[1] - item[0]):
        run = [number for _, number in items]
        yield range(run[0], run[-1] + 1)


def _iter_intervals(minutes: set[int]) -> Iterator[Interval]:
    """Yield intervals that cover `minutes`. A run of a day or longer is split at each midnight."""
    runs = list(_iter_runs(minutes))
    if len(runs) > 1 and runs[0].start == 0 and runs[-1].stop == MINUTES_PER_WEEK:
        runs = [*runs[1:-1], range(runs[-1].start, MINUTES_PER_WEEK + runs[0].stop)]
    for run in runs:
        midnights = [minute for minute in run[1:] if minute % MINUTES_PER_DAY == 0]
        bounds = [run.start, *(midnights if len(run) >= MINUTES_PER_DAY else ()), run.stop]
        for start, end in itertools.pairwise(bounds):
            yield start % MINUTES_PER_WEEK, end - start


def _format_days(days: list[int]) -> str:
    return ", ".join(
        _DAY_LABELS[run[0]] + (f"-{_DAY_LABELS[run[-1]]}" if len(run) > 1 else "")
        for run in _iter_runs(days)
    )


def _format_time_range(start: int, duration: int) -> str:
    start %= MINUTES_PER_DAY
    end = (start + duration - 1) % MINUTES_PER_DAY + 1
    times = divmod(start, 60), divmod(end, 60)
    if 10 * 60 <= end < start < 13 * 60:  # `parse_schedule` rejects "12:00-11:00" as ambiguous
        return "-".join(
            f"{hour}:{minute:02}{'am' if hour < 12 else 'pm'}" for hour, minute in times
        )
    return "-".join(f"{hour:02}:{minute:02}" for hour, minute in times)

"""Weekly schedules, written as `Mon-Fri 08:00-18:00; Sat 22:00-02:00`."""

import functools
import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime

from edgeface.common.errors import EdgefaceError

MAX_SCHEDULE_LENGTH = 500
_MINUTES_PER_DAY = 24 * 60
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_RANGES = {
    "daily": range(7),
    "weekdays": range(5),
    "weekends": range(5, 7),
    "weekend": range(5, 7),
}
_TIME_PATTERN = r"[0-9]{1,2}(?:[:.][0-9]{2})?(?: ?[ap]m)?"
_TOKEN_PATTERN = re.compile(
    rf"(?P<start>{_TIME_PATTERN})-(?P<end>{_TIME_PATTERN})(?![0-9:.])"
    r"|(?P<first>[a-z]+)(?:-(?P<last>[a-z]+))?:?"
    r"|(?P<stop>;)|[ ,]"
)


class ScheduleError(EdgefaceError):
    """The text is not a valid schedule."""

    code = "invalid_schedule"


@dataclass(frozen=True, slots=True)
class WeeklySchedule:
    """The intervals of a week during which access is allowed."""

    intervals: tuple[tuple[int, int], ...]  # (start from Monday 00:00, duration), in minutes

    def is_active_at(self, local_time: datetime) -> bool:
        """Return whether `local_time` (wall-clock time, so DST applies) is in `intervals`."""
        return self.is_active_from_day(local_time, 0) or self.is_active_from_day(local_time, 1)

    def is_active_from_day(self, local_time: datetime, days_ago: int) -> bool:
        """Return whether `local_time` is in an interval that started `days_ago` days before it."""
        start_weekday = (local_time.weekday() - days_ago) % 7
        minute = (
            (start_weekday + days_ago) * _MINUTES_PER_DAY + local_time.hour * 60 + local_time.minute
        )
        return any(
            start // _MINUTES_PER_DAY == start_weekday and start <= minute < start + duration
            for start, duration in self.intervals
        )


ALWAYS = WeeklySchedule(tuple((day * _MINUTES_PER_DAY, _MINUTES_PER_DAY) for day in range(7)))


@functools.lru_cache(maxsize=2048)  # holds the schedules of 1,000 groups and 1,000 holidays
def parse_schedule(text: str) -> WeeklySchedule:
    """Parse `text`, or raise ScheduleError. An overnight interval belongs to its start day."""
    if len(text) > MAX_SCHEDULE_LENGTH:
        raise ScheduleError(
            f"schedule must be at most {MAX_SCHEDULE_LENGTH} characters long, got {len(text)}",
            limit=MAX_SCHEDULE_LENGTH,
            length=len(text),
        )
    normalized_text = " ".join(
        unicodedata.normalize("NFKC", text).casefold().replace("\n", ";").split()
    )
    if normalized_text in ("always", "24/7"):
        return ALWAYS
    if normalized_text == "never":
        return WeeklySchedule(())
    try:
        return WeeklySchedule(
            tuple(_parse_intervals(re.sub(" ?[-\u2010-\u2015\u2212] ?| to ", "-", normalized_text)))
        )
    except ValueError as error:
        raise ScheduleError(
            f"invalid schedule {text!r}: {error}. "
            "Write it like 'Mon-Fri 08:00-18:00; Sat 22:00-02:00', or 'always'",
            schedule=text,
        ) from None


def _parse_intervals(text: str) -> list[tuple[int, int]]:
    rules: list[tuple[list[int], list[tuple[int, int]]]] = [([], [])]
    position = 0
    while position < len(text):
        token = _TOKEN_PATTERN.match(text, position)
        if token is None:
            raise ValueError(f"token {text[position:]!r} is neither a day nor a time range")
        position = token.end()
        days, time_ranges = rules[-1]
        if token["first"] and time_ranges and not days:
            raise ValueError(f"days {token[0]!r} must precede their time range")
        if token["stop"] or (token["first"] and time_ranges):
            rules.append(([], []))
        if token["first"]:
            rules[-1][0].extend(_parse_day_range(token["first"], token["last"]))
        elif token["start"]:
            if not days and len(rules) > 1:
                raise ValueError(f"time range {token[0]!r} must be preceded by days")
            time_ranges.append(_parse_time_range(token["start"], token["end"]))
    intervals = [
        (day * _MINUTES_PER_DAY + start, duration)
        for days, time_ranges in rules
        if days or time_ranges
        for day in sorted(set(days)) or range(7)
        for start, duration in time_ranges or [(0, _MINUTES_PER_DAY)]
    ]
    if not intervals:
        raise ValueError(f"expected days or time ranges, got {text!r}")
    return intervals


def _parse_day_range(first_day: str, last_day: str | None) -> list[int]:
    if last_day is None and first_day in _DAY_RANGES:
        return list(_DAY_RANGES[first_day])
    start, end = _parse_day(first_day), _parse_day(last_day or first_day)
    return [(start + offset) % 7 for offset in range((end - start) % 7 + 1)]


def _parse_day(day_name: str) -> int:
    for day_index, name in enumerate(_DAY_NAMES):
        if len(day_name) >= 2 and f"{name}s".startswith(day_name):
            return day_index
    raise ValueError(f"day name {day_name!r} is not a day; expected Mon to Sun")


def _parse_time_range(start_text: str, end_text: str) -> tuple[int, int]:
    """Return the start and the duration, in minutes, of `start_text` to `end_text`."""
    start, end = _parse_time_of_day(start_text), _parse_time_of_day(end_text)
    quoted_range = f"'{start_text}-{end_text}'"
    if start_text.endswith("m") != end_text.endswith("m"):
        raise ValueError(f"time range {quoted_range} needs am or pm on both times")
    if start in (end, _MINUTES_PER_DAY):
        raise ValueError(
            f"interval {quoted_range} is an empty time range; a whole day is 00:00-24:00"
        )
    # Parsed as an overnight interval, "9-5" would grant access for 20 hours.
    if end < start < 13 * 60 and not end_text.endswith("m") and not end_text.startswith("0"):
        raise ValueError(
            f"time range {quoted_range} is ambiguous; "
            "use 24-hour times with two digits, or am and pm"
        )
    return start, (end - start) % _MINUTES_PER_DAY or _MINUTES_PER_DAY


def _parse_time_of_day(text: str) -> int:
    """Parse `text` as a time of day, and return the minutes since midnight."""
    hour, minute = [*map(int, re.findall("[0-9]+", text)), 0][:2]
    is_twelve_hour = text.endswith("m")
    if (
        minute > 59
        or hour * 60 + minute > _MINUTES_PER_DAY
        or (is_twelve_hour and not 1 <= hour <= 12)
    ):
        raise ValueError(f"time {text!r} is not a time of day; expected 00:00 to 24:00")
    if is_twelve_hour:
        hour = hour % 12 + (12 if text.endswith("pm") else 0)
    return hour * 60 + minute

"""Parsing and formatting of timestamps and durations that admins enter, in the site's time zone."""

import re
from datetime import date, datetime, time, timedelta, tzinfo

from edgeface.common.errors import UsageError

_SECONDS_BY_UNIT = {
    "seconds": 1,
    "secs": 1,
    "mins": 60,
    "hrs": 3600,
    "minutes": 60,
    "hours": 3600,
    "days": 86_400,
    "weeks": 604_800,
}
_AMOUNT_PATTERN = r"([0-9]{1,4}(?:\.[0-9]{1,2})?) ?([a-z]+)"
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}
_VALID_YEARS = range(1971, 3000)


def parse_duration(text: str) -> int | None:
    """Parse `text`, such as `90m`, `1.5h`, `1h30m` or `3 days`, to seconds; None if invalid."""
    text = " ".join(text.lower().split())
    if len(text) > 40 or not re.fullmatch(f"(?:{_AMOUNT_PATTERN} ?)+", text):
        return None
    total_seconds = 0.0
    for number, unit_prefix in re.findall(_AMOUNT_PATTERN, text):
        unit_seconds = next(
            (seconds for name, seconds in _SECONDS_BY_UNIT.items() if name.startswith(unit_prefix)),
            None,
        )
        if unit_seconds is None:
            return None
        total_seconds += float(number) * unit_seconds
    return round(total_seconds)


def parse_timestamp(
    text: str, now: float, zone: tzinfo | None, *, is_end: bool = False, is_past: bool = False
) -> float:
    """Parse `text` (a date, date and time, or duration) to Unix time, or raise UsageError.

    A date alone means the start of that day, or its end with `is_end`. A duration is added to
    `now`, or subtracted with `is_past`.
    """
    if (seconds := parse_duration(text)) is not None:
        return now - seconds if is_past else now + seconds
    normalized_text = " ".join(text.split())
    try:
        if (day_offset := _DAYS_FROM_TODAY.get(normalized_text.lower())) is not None:
            normalized_text = str(datetime.fromtimestamp(now, zone).date() + timedelta(day_offset))
        if len(normalized_text) <= len("2030-12-31"):
            parsed_time = datetime.combine(
                date.fromisoformat(normalized_text) + timedelta(is_end), time()
            )
        else:
            parsed_time = datetime.fromisoformat(re.sub(r"(?<= )(?=\d:)", "0", normalized_text))
        if parsed_time.year in _VALID_YEARS:
            return parsed_time.replace(tzinfo=parsed_time.tzinfo or zone).timestamp()
    except ValueError, OverflowError:
        pass
    raise UsageError(
        f"invalid time {text[:40]!r}; expected a date (2030-12-31), a date and time "
        "('2030-12-31 18:00'), today, or a duration (90m, 12h, 3d, 2w)",
        text=text[:40],
    )


def format_period_end(timestamp: float, zone: tzinfo | None) -> str:
    """Format the exclusive end `timestamp` of a period. Midnight is "the end of" the day before."""
    local_time = datetime.fromtimestamp(timestamp, zone)
    if local_time.time() == time():
        return f"the end of {local_time.date() - timedelta(1)}"
    return format_timestamp(timestamp, zone)


def format_timestamp(timestamp: float, zone: tzinfo | None, *, seconds: bool = False) -> str:
    """Format the Unix time `timestamp` in `zone` (None: local time), with seconds if `seconds`."""
    time_format = "%Y-%m-%d %H:%M:%S" if seconds else "%Y-%m-%d %H:%M"
    return datetime.fromtimestamp(timestamp, zone).strftime(time_format)

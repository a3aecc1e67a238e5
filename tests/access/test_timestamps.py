from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from edgeface.access.timestamps import format_timestamp, parse_duration, parse_timestamp
from edgeface.common.errors import UsageError

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime(2030, 3, 30, 12, tzinfo=BERLIN).timestamp()


@pytest.mark.parametrize(
    ("text", "options", "expected_local_time"),
    [
        ("2030-07-01", {}, "2030-07-01 00:00"),
        ("2030-07-01", {"is_end": True}, "2030-07-02 00:00"),
        ("2030-07-01  9:30", {"is_end": True}, "2030-07-01 09:30"),
        ("2030-07-01T09:30Z", {}, "2030-07-01 11:30"),
        ("Tomorrow", {"is_end": True}, "2030-04-01 00:00"),
        ("1 day", {}, "2030-03-31 13:00"),
        ("90m", {"is_past": True}, "2030-03-30 10:30"),
    ],
)
def test_timestamps_are_parsed_in_site_time_zone(text, options, expected_local_time):
    assert (
        format_timestamp(parse_timestamp(text, NOW, BERLIN, **options), BERLIN)
        == expected_local_time
    )


@pytest.mark.parametrize(
    "text", ["", "01/02/2030", "2030-02-30", "9999-12-31", "3 months", "18:00"]
)
def test_invalid_or_ambiguous_timestamp_is_rejected(text):
    with pytest.raises(UsageError, match="expected a date"):
        parse_timestamp(text, NOW, BERLIN, is_end=True)


@pytest.mark.parametrize(
    ("text", "expected_seconds"),
    [("3h", 10_800), ("1h30m", 5400), (" 1.5 Hours", 5400), ("2 hrs 5 mins", 7500), ("45s", 45)]
    + [(text, None) for text in ("3", "h", "-3h", "1h30", "3 months", "forever", "1e3s")],
)
def test_parse_duration_returns_seconds_or_none(text, expected_seconds):
    assert parse_duration(text) == expected_seconds

import contextlib
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeface.access.schedule import ScheduleError, parse_schedule


def is_schedule_active(text, local_time):
    return parse_schedule(text).is_active_at(datetime.fromisoformat(local_time))


@pytest.mark.parametrize(
    "text",
    [
        "mon-fri 8:00 - 18:00",
        "Weekdays 8am to 6pm",
        "Monday\u2013Friday: 08.00\u201318.00",
        "Mo, Tu, We, Th, Fr 8-18;",
    ],
)
def test_equivalent_notations_parse_to_same_schedule(text):
    assert parse_schedule(text) == parse_schedule("Mon-Fri 08:00-18:00")


def test_overnight_interval_belongs_to_its_start_day():
    assert is_schedule_active("Sun 22:00-02:00", "2030-01-06 22:00")
    assert is_schedule_active("Sun 22:00-02:00", "2030-01-07 01:59")
    assert not is_schedule_active("Sun 22:00-02:00", "2030-01-07 02:00")
    assert not is_schedule_active("Sun 22:00-02:00", "2030-01-06 01:00")


def test_schedule_follows_daylight_saving_time():
    schedule = parse_schedule("daily 08:00-09:00")

    def is_active_at_utc_hour(day, utc_hour):
        utc_time = datetime(2030, 3, day, utc_hour, 30, tzinfo=UTC)
        return schedule.is_active_at(utc_time.astimezone(ZoneInfo("Europe/Berlin")))

    assert (is_active_at_utc_hour(30, 6), is_active_at_utc_hour(30, 7)) == (False, True)
    assert (is_active_at_utc_hour(31, 6), is_active_at_utc_hour(31, 7)) == (True, False)


@pytest.mark.parametrize(
    "text", ["", "Mon 9-5", "Mon 9-5pm", "Mon 25:00-26:00", "Funday", "Mon 8-8", "Mon 8", "x" * 501]
)
def test_invalid_or_ambiguous_schedule_is_rejected(text):
    with pytest.raises(ScheduleError):
        parse_schedule(text)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*"0129:-; ,\n\u0663", "mon", "sun", "am", "pm", "24"])).map("".join)
)
def test_arbitrary_text_parses_or_raises_schedule_error(text):
    with contextlib.suppress(ScheduleError):
        assert all(
            0 < duration_minutes <= 1440 for _, duration_minutes in parse_schedule(text).intervals
        )

"""The status of a delivery PIN, with a warning for each door that would deny it."""

import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from flask import g

from edgeface.access.access_list import Holiday
from edgeface.access.decisions import DecisionReason
from edgeface.access.effective_access import is_name_included
from edgeface.site.access_evaluation import evaluate_site_access
from edgeface.storage.console import events
from edgeface.storage.console.events import ConsoleEvent
from edgeface.storage.site.records import DoorRecord, PersonRecord
from edgeface.web.console.pages import context

_SECONDS_PER_DAY = 86_400
_HOLIDAY_SAMPLE_INTERVAL_SECONDS = 1800


class DeliveryStatus(NamedTuple):
    """A delivery's state. `severity` is a CSS class, and `warnings` are sentences for admins."""

    label: str
    severity: str
    has_ended: bool
    last_use: ConsoleEvent | None
    warnings: list[str]


def is_delivery_door(delivery: PersonRecord, door: DoorRecord) -> bool:
    """Return whether `door` is among the doors of `delivery`."""
    doors = delivery.access_attributes.doors
    return is_name_included(door.name, "all" if doors is None else doors)


def get_delivery_status(delivery: PersonRecord) -> DeliveryStatus:
    """Return the status of `delivery`, from the doors' last reported states."""
    doors = [
        door for door in context.get_doors_by_id().values() if is_delivery_door(delivery, door)
    ]
    last_use = next(
        iter(events.search_events(g.db, person=delivery.id, kind="unlocks", limit=1)), None
    )
    is_revoked = any(delivery.id in context.get_door_supervisor(door).revoked_ids for door in doors)
    if delivery.is_consumed or (delivery.once and (last_use or is_revoked)):
        return DeliveryStatus("Used", "", True, last_use, [])
    if (delivery.until or 0) <= (now := time.time()):
        return DeliveryStatus("Expired", "", True, last_use, [])
    start_time = max(now, delivery.since or 0)
    sample_times_by_holiday = {
        holiday: sample_times
        for holiday in context.get_site_snapshot().holidays.values()
        if (sample_times := _list_sample_times(holiday, start_time, delivery.until or 0))
    }
    warnings = [
        text
        for door in doors
        for text in _iter_warnings(delivery, door, start_time, sample_times_by_holiday)
    ]
    if warnings or not doors:
        warnings = warnings or ["No door has this PIN yet."]
        return DeliveryStatus("Needs attention", "warning", False, last_use, warnings)
    label, severity = ("Scheduled", "info") if start_time > now else ("Active", "success")
    return DeliveryStatus(label, severity, False, last_use, [])


def _iter_warnings(
    delivery: PersonRecord,
    door: DoorRecord,
    start_time: float,
    sample_times_by_holiday: dict[Holiday, range],
) -> Iterator[str]:
    name = context.get_door_name(door)
    if door.revision_number < delivery.revision_number:
        cause = "" if context.get_door_summary(door).is_online else " is offline, and"
        yield f"{name}{cause} does not have this PIN yet."
    reason = _evaluate_delivery(delivery, door, start_time, None)
    if reason is DecisionReason.NEEDS_FACE:
        has_reader = door.access_state and door.access_state.rules.has_reader
        cause = "does not accept a PIN without a face" if has_reader else "has no keypad"
        yield f"{name} {cause}, so this PIN cannot open it."
    elif reason not in (None, DecisionReason.OUTSIDE_HOURS):
        yield f"This PIN does not open {name}: {reason}."
    for holiday, sample_times in sample_times_by_holiday.items():
        if any(
            _evaluate_delivery(delivery, door, timestamp, holiday) is DecisionReason.HOLIDAY
            for timestamp in sample_times
        ):
            days = " to ".join(map(str, dict.fromkeys((holiday.first_day, holiday.last_day))))
            limit = "" if holiday.hours == "never" else f" outside {holiday.hours}"
            yield f"{name} is closed{limit} for {holiday.name} ({days}), also to this PIN."


def _list_sample_times(holiday: Holiday, start_time: float, end_time: float) -> range:
    """Return Unix times in the first 24 hours of `holiday` between `start_time` and `end_time`."""
    zone = context.get_time_zone()
    start = datetime.fromtimestamp(start_time, zone)
    if holiday.last_day < start.date():
        return range(0)
    if days_ahead := max(0, (holiday.first_day - start.date()).days):
        if days_ahead - 1 > (end_time - start_time) / _SECONDS_PER_DAY:
            return range(0)
        start = start.replace(hour=0, minute=0, second=0) + timedelta(days_ahead)
    first_time = int(start.timestamp()) + 1
    last_time = min(first_time + _SECONDS_PER_DAY, int(end_time))
    return range(first_time, last_time, _HOLIDAY_SAMPLE_INTERVAL_SECONDS)


def _evaluate_delivery(
    delivery: PersonRecord, door: DoorRecord, timestamp: float, holiday: Holiday | None
) -> DecisionReason | None:
    """Evaluate `delivery` at `door` and `timestamp`, as if `holiday` were the only holiday."""
    snapshot = replace(context.get_site_snapshot(), holidays={"": holiday} if holiday else {})
    local_time = datetime.fromtimestamp(timestamp).astimezone(context.get_time_zone())
    return evaluate_site_access(
        snapshot, delivery, local_time, context.list_reported_doors(door)
    ).reason

"""The console's cached state of each door, which is available while the door is offline."""

import contextlib
from collections.abc import Collection
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from edgeface.access.door_state import DoorStateName
from edgeface.protocol.reports import DoorStatusReport
from edgeface.storage.console import events
from edgeface.storage.console.database import ConsoleDatabase


class CachedDoorState(msgspec.Struct, frozen=True, omit_defaults=True):
    """One door's cached state. Stored as JSON, so the encoded keys must not change."""

    # The number of the last audit entry that was copied to the console.
    last_replicated_number: int = msgspec.field(name="copied", default=0)
    # The `hash` of entry `last_replicated_number`; a mismatch indicates a restored or reinstalled
    # door.
    last_replicated_hash: bytes | None = msgspec.field(name="copied_hash", default=None)
    retention_days: int = 90
    zone: str | None = None
    # Fallback if `zone` is unset; None if it equals the admin host's offset.
    utc_offset_seconds: int | None = msgspec.field(name="utc_offset", default=None)
    lockdown_by: str | None = None  # actor of a lockdown that is not yet delivered to the door
    last_state: DoorStateName | None = None
    hold_until: int | None = None  # Unix time; set if `last_state` is "held_open"
    report_time: float | None = None  # Unix time of a report that confirmed `last_state`

    def get_time_zone(self) -> tzinfo | None:
        """Return the door's time zone, or None for the admin host's local time."""
        with contextlib.suppress(LookupError, ValueError, OSError):
            return ZoneInfo(self.zone or "")
        return (
            None
            if self.utc_offset_seconds is None
            else timezone(timedelta(seconds=self.utc_offset_seconds))
        )


def extract_report_fields(report: DoorStatusReport[Any]) -> dict[str, object]:
    """Return the `CachedDoorState` fields that come from the door's status `report`."""
    has_local_offset = datetime.now().astimezone().utcoffset() == timedelta(
        seconds=report.utc_offset_seconds
    )
    return {
        "retention_days": report.retention_days,
        "zone": report.timezone,
        "utc_offset_seconds": None if has_local_offset else report.utc_offset_seconds,
    }


def read_door_state(db: ConsoleDatabase, door_id: str) -> CachedDoorState:
    """Return the cached state of `door_id`, or the defaults if there is none."""
    state_json = db.query_scalar("SELECT notes FROM doors WHERE id = ?", door_id)
    return msgspec.json.decode(state_json or b"{}", type=CachedDoorState)


def update_door_state(db: ConsoleDatabase, door_id: str, **fields: object) -> CachedDoorState:
    """Replace `fields` in the cached state of `door_id`, and return the new state."""
    with db.open_transaction():
        state = msgspec.structs.replace(read_door_state(db, door_id), **fields)
        db.query("REPLACE INTO doors VALUES (?, ?)", door_id, msgspec.json.encode(state))
    return state


def apply_retention(db: ConsoleDatabase, current_door_ids: Collection[str]) -> None:
    """Delete expired events, and all data of doors not in `current_door_ids`."""
    events.delete_events_older_than(db, events.CONSOLE_SOURCE_ID, events.CONSOLE_RETENTION_DAYS)
    for (door_id,) in db.query("SELECT id FROM doors"):
        if door_id in current_door_ids:
            events.delete_events_older_than(
                db, door_id, read_door_state(db, door_id).retention_days
            )
        else:
            events.delete_events_older_than(db, door_id, days=-1)
            db.query("DELETE FROM doors WHERE id = ?", door_id)

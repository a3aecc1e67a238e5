"""Replicas of the doors' audit logs, and the console's own events, for site-wide search.

The doors' audit logs are authoritative. Snapshots remain on the doors and are fetched on demand.
"""

import time
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from edgeface.access.audit_entry import AuditEntry
from edgeface.common.event_kinds import ACTIONS_BY_EVENT_KIND, STATE_CHANGE_ACTIONS, get_event_kind
from edgeface.storage.console.database import ConsoleDatabase

CONSOLE_SOURCE_ID = "console"  # the `door` value of the console's own events
CONSOLE_RETENTION_DAYS = 365
_BATCH_SIZE = 5_000
# The columns of the `events` table that store the `AuditEntry` field of the same name.
_ENTRY_COLUMNS = ("time_ms", "action", "code", "reason", "actor", "person", "name", "detail")
_COLUMNS = ", ".join(("door", "number", "kind", "guess", "has_picture", *_ENTRY_COLUMNS))
_INSERT_SQL = f"INSERT OR IGNORE INTO events ({_COLUMNS}) VALUES (?{', ?' * _COLUMNS.count(',')})"


class ConsoleEvent(AuditEntry, frozen=True, kw_only=True):
    """A replicated audit entry, or one of the console's own events. `hash` is not stored."""

    id: int
    door: str  # door id
    kind: str  # "unlocks", "refusals", "alarms" or "changes"

    @property
    def pagination_cursor(self) -> tuple[int, int]:
        """The pagination cursor for the `before` parameter of `search_events`."""
        return self.time_ms, self.id


def record_console_event(db: ConsoleDatabase, action: str, reason: str, actor: str) -> None:
    """Log the console `action` by `actor`. `reason` is never redacted: it must name no member."""
    entry = AuditEntry(time_ms=round(1000 * time.time()), action=action, reason=reason, actor=actor)
    db.query(_INSERT_SQL, *_build_row(CONSOLE_SOURCE_ID, "changes", entry))


def _build_row(door_id: str, kind: str, entry: AuditEntry) -> tuple[Any, ...]:
    return (
        *(door_id, entry.number or None, kind, entry.guess, entry.has_snapshot),
        *(getattr(entry, column) for column in _ENTRY_COLUMNS),
    )


def _build_event(row: tuple[Any, ...]) -> ConsoleEvent:
    event_id, door_id, number, kind, guess, has_snapshot, *values = row
    return ConsoleEvent(
        id=event_id,
        door=door_id,
        number=number or 0,
        kind=kind,
        guess=bool(guess),
        has_snapshot=bool(has_snapshot),
        **dict(zip(_ENTRY_COLUMNS, values, strict=True)),
    )


def insert_door_entries(db: ConsoleDatabase, door_id: str, entries: Iterable[AuditEntry]) -> None:
    """Insert the audit `entries` of `door_id`, replacing duplicate rows whose `number` is NULL."""
    now_ms = round(1000 * time.time())
    # Clamp future timestamps, which would otherwise sort first in every search.
    entries = [replace(entry, time_ms=max(0, min(entry.time_ms, now_ms))) for entry in entries]
    with db.open_transaction(durable=False):
        if db.query("SELECT 1 FROM events WHERE door = ? AND number IS NULL LIMIT 1", door_id):
            db.execute_many(
                "DELETE FROM events INDEXED BY events_by_door "
                "WHERE door = ? AND time_ms = ? AND number IS NULL AND reason = ?",
                [(door_id, entry.time_ms, entry.reason) for entry in entries],
            )
        db.execute_many(
            _INSERT_SQL,
            [_build_row(door_id, get_event_kind(entry.action), entry) for entry in entries],
        )


def detach_door_events(db: ConsoleDatabase, door_id: str) -> None:
    """Clear the entry numbers of the events of `door_id`, after its audit log was replaced."""
    _execute_statement_in_batches(
        db, "UPDATE events SET number = NULL, has_picture = 0", door_id, "number >= ?", 0
    )


def search_events(
    db: ConsoleDatabase,
    *,
    person: str | None = None,
    door: str | None = None,
    kind: str | None = None,
    since: float | None = None,
    until: float | None = None,
    before: tuple[int, int] | None = None,
    limit: int = 50,
) -> list[ConsoleEvent]:
    """Return up to `limit` matching events, newest first.

    `person` and `door` are ids, and `since` and `until` are Unix times. For the next page, pass the
    last event's `pagination_cursor` as `before`.
    """
    filters = {"person": person, "door": door, "kind": kind}
    active_filters = {column: value for column, value in filters.items() if value is not None}
    end_cursor = min(before or (2**62, 0), (2**62 if until is None else round(1000 * until), 0))
    conditions = "".join(f"{column} = ? AND " for column in active_filters)
    # Force the index: the query planner may scan all denials of `door` to filter by `person`.
    index_suffix = "person" if person is not None else "_".join(active_filters) or "time"
    rows = db.query(
        f"SELECT id, {_COLUMNS} FROM events INDEXED BY events_by_{index_suffix} "
        f"WHERE {conditions} time_ms >= ? "
        "AND time_ms <= ? AND (time_ms, id) < (?, ?) ORDER BY time_ms DESC, id DESC LIMIT ?",
        *(*active_filters.values(), 1000 * (since or 0), end_cursor[0], *end_cursor, limit),
    )
    return [_build_event(row) for row in rows]


def list_recent_activity(
    db: ConsoleDatabase, door: str | None = None, limit: int = 8
) -> list[ConsoleEvent]:
    """Return the last `limit` decisions, alarms and lock state changes of `door` (None: all)."""
    # SQLite uses the partial index only if the condition repeats its literals.
    rows = db.query(
        f"SELECT id, {_COLUMNS} FROM events INDEXED BY events_by_state_change "
        f"WHERE action IN {STATE_CHANGE_ACTIONS} AND door = coalesce(?, door) "
        "ORDER BY time_ms DESC, id DESC LIMIT ?",
        *(door, limit),
    )
    activity = [_build_event(row) for row in rows]
    for kind in ACTIONS_BY_EVENT_KIND:
        activity += search_events(db, door=door, kind=kind, limit=limit)
    return sorted(activity, key=lambda event: event.pagination_cursor, reverse=True)[:limit]


def find_event(db: ConsoleDatabase, event_id: int) -> ConsoleEvent | None:
    """Return the event with `event_id`, or None."""
    rows = db.query(f"SELECT id, {_COLUMNS} FROM events WHERE id = ?", min(event_id, 2**62))
    return _build_event(rows[0]) if rows else None


def redact_events(db: ConsoleDatabase, person_ids: Iterable[str], door: str | None = None) -> int:
    """Redact `person_ids` in the events of `door` (None: all doors). Return the event count."""
    sql = (
        "UPDATE events INDEXED BY events_by_person SET person = NULL, name = NULL, detail = NULL, "
        "guess = 0, has_picture = 0 WHERE person = ? AND door = coalesce(?, door) RETURNING id"
    )
    with db.open_transaction():
        event_count = sum(len(db.query(sql, person_id, door)) for person_id in person_ids)
    if event_count:
        db.truncate_wal()
    return event_count


def delete_events_older_than(db: ConsoleDatabase, door_id: str, days: int) -> None:
    """Delete the events of `door_id` that are more than `days` days old."""
    _execute_statement_in_batches(
        db, "DELETE FROM events", door_id, "time_ms < ?", 1000 * (time.time() - days * 86_400)
    )


def delete_events_before_number(db: ConsoleDatabase, door_id: str, number: int) -> None:
    """Delete the events that `door_id` has pruned: those numbered below `number`."""
    _execute_statement_in_batches(db, "DELETE FROM events", door_id, "number < ?", number)


def _execute_statement_in_batches(
    db: ConsoleDatabase, statement: str, door_id: str, condition: str, value: float
) -> None:
    """Apply `statement` to `_BATCH_SIZE` rows per transaction, to limit write lock time."""
    select_ids_sql = f"SELECT id FROM events WHERE door = ? AND {condition}"
    while db.query_scalar(f"{select_ids_sql} LIMIT 1", door_id, value) is not None:
        with db.open_transaction(durable=False):
            db.query(
                f"{statement} WHERE id IN ({select_ids_sql} LIMIT {_BATCH_SIZE})", door_id, value
            )

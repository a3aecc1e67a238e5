"""Per-person changes at one door: schedule, guest period and PIN overrides, and erasure."""

import os
import re
from collections.abc import Iterable
from datetime import tzinfo
from typing import Any, Protocol

from edgeface.access.passcodes import PIN_ROUNDS, hash_passcode
from edgeface.access.schedule import parse_schedule
from edgeface.access.timestamps import format_timestamp
from edgeface.common.errors import InvalidValueError, OperationFailedError
from edgeface.storage.door import audit, revocations, schema
from edgeface.storage.door.database import DoorDatabase

_PERSONAL_TABLES = (
    ("members", "id"),
    ("extra_cards", "person"),
    ("overrides", "id"),
    ("revoked_faces", "person"),
)


class NamedPerson(Protocol):
    """The fields of a person that an audit entry needs."""

    @property
    def id(self) -> str:
        """The person id."""

    @property
    def name(self) -> str:
        """The display name."""


def set_schedule(db: DoorDatabase, member: NamedPerson, schedule: str | None, actor: str) -> None:
    """Override the schedule of `member` at this door. None removes the override."""
    if schedule is not None:
        parse_schedule(schedule)
    reason = "schedule set" if schedule else "schedule override removed"
    _set_override(
        db,
        member,
        {"schedule": schedule, "replaces_hours": True},
        "schedule",
        reason,
        actor,
        schedule,
    )


def set_guest_period(
    db: DoorDatabase,
    member: NamedPerson,
    since: float | None,
    until: float | None,
    actor: str,
    zone: tzinfo | None = None,
) -> None:
    """Restrict `member` to the Unix times `since` to `until`; both None removes the override."""
    if since is not None and until is not None and since >= until:
        raise InvalidValueError(
            f"the guest period must start before it ends, got from {format_timestamp(since, zone)} "
            f"until {format_timestamp(until, zone)}",
            since=since,
            until=until,
        )
    bounds = [
        f"{label} {format_timestamp(timestamp, zone)}"
        for label, timestamp in (("from", since), ("until", until))
        if timestamp is not None
    ]
    reason = "guest period set" if bounds else "guest period removed"
    period = {"since": since, "until": until, "replaces_period": True}
    _set_override(db, member, period, "guest", reason, actor, " ".join(bounds) or None)


def set_pin(db: DoorDatabase, member: NamedPerson, pin: str | None, actor: str) -> None:
    """Override the PIN of `member` at this door. `pin=None` removes the override."""
    if pin is not None and not re.fullmatch("[0-9]{4,12}", pin):
        raise InvalidValueError(f"PIN must be 4 to 12 digits, got {len(pin)} characters")
    # With the site id as salt, finding the holder of an entered PIN needs only one hash.
    site_id = db.query_scalar(
        "SELECT json_extract(value, '$.site') FROM settings WHERE key = ?", schema.ACCESS_HEADER_KEY
    )
    pin_hash = pin and hash_passcode(
        pin, bytes.fromhex(site_id) if site_id else os.urandom(16), PIN_ROUNDS
    )
    _set_override(db, member, {"pin": pin_hash}, "pin", "PIN set" if pin else "PIN removed", actor)


def erase_person(db: DoorDatabase, person_id: str, actor: str) -> int:
    """Erase `person_id` from the door database; return the number of affected audit entries.

    Their id remains, revoked and marked as erased, so that an older bundle or access list cannot
    restore their access.
    """
    entry_count = _erase_person_data(db, person_id, actor)
    if not db.truncate_wal():
        raise OperationFailedError(
            "the audit log is being read, so erased data remains in the write-ahead log of "
            f"{db.path}; erase again",
            path=db.path,
        )
    return entry_count


def record_erasures(db: DoorDatabase, person_ids: Iterable[str], actor: str) -> None:
    """Mark `person_ids` as erased, and delete their data from the door database.

    The caller must truncate the write-ahead log after the transaction ends.
    """
    for person_id in sorted(set(person_ids)):
        if _has_personal_data(db, person_id):
            _erase_person_data(db, person_id, actor)
        else:
            db.query("INSERT OR IGNORE INTO erased VALUES (?, 0)", person_id)


def get_erased_ids(db: DoorDatabase) -> set[str]:
    """Return the ids of all erased people in `db`."""
    return {person_id for (person_id,) in db.query("SELECT id FROM erased")}


def _has_personal_data(db: DoorDatabase, person_id: str) -> bool:
    return any(
        db.query(f"SELECT 1 FROM {table} WHERE {column} = ? LIMIT 1", person_id)
        for table, column in (*_PERSONAL_TABLES, ("entries", "person"))
    )


def _erase_person_data(db: DoorDatabase, person_id: str, actor: str) -> int:
    with db.open_transaction():
        if not revocations.is_revoked(db, person_id):
            revocations.revoke_access(db, person_id, None, actor)
        elif db.query("SELECT 1 FROM erased WHERE id = ?", person_id) and not _has_personal_data(
            db, person_id
        ):  # the access list has already erased and logged `person_id`
            db.query("UPDATE erased SET purged = 0 WHERE id = ?", person_id)
            return 0
        card_rows = db.query(
            "SELECT card FROM members WHERE id = ?1 AND card NOTNULL "
            "UNION SELECT card FROM extra_cards WHERE person = ?1",
            person_id,
        )
        for table, column in _PERSONAL_TABLES:
            db.query(f"DELETE FROM {table} WHERE {column} = ?", person_id)
        db.query("REPLACE INTO erased VALUES (?, 0)", person_id)
        db.increment_data_version()
        return audit.redact_person(db, person_id, actor, [card for (card,) in card_rows])


def _set_override(
    db: DoorDatabase,
    member: NamedPerson,
    columns: dict[str, Any],
    action: str,
    reason: str,
    actor: str,
    detail: str | None = None,
) -> None:
    with db.open_transaction():
        db.query("INSERT OR IGNORE INTO overrides (id) VALUES (?)", member.id)
        db.increment_data_version()
        for column, value in columns.items():
            db.query(f"UPDATE overrides SET {column} = ? WHERE id = ?", value, member.id)
        audit.record_entry(
            db, action, reason, actor, person=member.id, name=member.name, detail=detail
        )

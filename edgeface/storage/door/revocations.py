"""Revocations, stored as a conflict-free replicated set.

Each revocation has a unique id and can only change from active to cancelled. Merging is therefore
commutative and independent of clocks, and a cancellation never affects a concurrent revocation
that the cancelling door had not received.
"""

import os
from collections.abc import Iterable

from edgeface.storage.door import audit
from edgeface.storage.door.database import DoorDatabase

Revocation = tuple[str, str, bool]  # person id, revocation id, is cancelled
CONSUMED_ID_PREFIX = "0" * 12  # marks a revocation that records consumed one-time access


def revoke_access(
    db: DoorDatabase, person_id: str, name: str | None, actor: str, note: str = ""
) -> None:
    """Add a revocation of `person_id` and log it, with `note` as the entry's detail."""
    with db.open_transaction():
        _insert_revocation(db, person_id, os.urandom(8).hex())
        audit.record_entry(
            db, "revoke", "access revoked", actor, person=person_id, name=name, detail=note or None
        )


def ensure_person_revoked(db: DoorDatabase, person_id: str) -> None:
    """Revoke `person_id` unless already revoked. The caller writes the audit entry."""
    if not is_revoked(db, person_id):
        _insert_revocation(db, person_id, os.urandom(8).hex())


def consume_one_time_access(db: DoorDatabase, person_id: str) -> None:
    """Consume the one-time access of `person_id` by adding a revocation, replicated to peers."""
    _insert_revocation(db, person_id, CONSUMED_ID_PREFIX + os.urandom(2).hex())


def reinstate_access(db: DoorDatabase, person_id: str, name: str | None, actor: str) -> None:
    """Cancel all stored revocations of `person_id`, and append an audit entry."""
    with db.open_transaction():
        db.query("UPDATE revocations SET lifted = 1 WHERE person = ?", person_id)
        db.increment_data_version()
        audit.record_entry(db, "reinstate", "revocation lifted", actor, person=person_id, name=name)


def is_revoked(db: DoorDatabase, person_id: str) -> bool:
    """Return whether `person_id` has an active revocation, from this door or a peer."""
    return bool(
        db.query_scalar("SELECT 1 FROM revocations WHERE person = ? AND NOT lifted", person_id)
    )


def list_revoked_ids(db: DoorDatabase) -> list[str]:
    """Return the sorted ids of the people with an active revocation in `db`."""
    rows = db.query("SELECT DISTINCT person FROM revocations WHERE NOT lifted ORDER BY person")
    return [person_id for (person_id,) in rows]


def list_revocations(db: DoorDatabase) -> list[Revocation]:
    """Return every revocation in `db`, including cancelled ones, sorted."""
    rows = db.query("SELECT person, id, lifted FROM revocations ORDER BY person, id")
    return [
        (person_id, revocation_id, bool(is_lifted)) for person_id, revocation_id, is_lifted in rows
    ]


def merge_revocations(db: DoorDatabase, peer_revocations: Iterable[Revocation], actor: str) -> None:
    """Merge `peer_revocations`, and log each person whose status changes."""
    lifted_by_key = {
        (person_id, revocation_id): is_lifted
        for person_id, revocation_id, is_lifted in list_revocations(db)
    }
    changed_rows = [row for row in peer_revocations if row[2] > lifted_by_key.get(row[:2], -1)]
    if not changed_rows:
        return
    with db.open_transaction():
        db.increment_data_version()
        was_revoked_by_id = {
            person_id: is_revoked(db, person_id) for person_id, _, _ in changed_rows
        }
        for row in sorted(changed_rows):
            db.query("REPLACE INTO revocations VALUES (?, ?, ?)", *row)
        for person_id, was_revoked in was_revoked_by_id.items():
            if is_revoked(db, person_id) != was_revoked:
                name = db.query_scalar("SELECT name FROM members WHERE id = ?", person_id)
                action = "reinstate" if was_revoked else "revoke"
                audit.record_entry(
                    db, action, "synchronised from a peer door", actor, person=person_id, name=name
                )


def _insert_revocation(db: DoorDatabase, person_id: str, revocation_id: str) -> None:
    with db.open_transaction():
        db.query("REPLACE INTO revocations VALUES (?, ?, 0)", person_id, revocation_id)
        db.increment_data_version()

"""The audit log: a hash chain from which a person can be erased without invalidating it.

The chain covers each entry's commitment (column `seal`), a salted hash of its personal fields.
Erasure clears those fields and the salt; the commitment remains but is no longer linkable to
anyone.
"""

import getpass
import hashlib
import json
import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from edgeface.access.audit_entry import AuditEntry
from edgeface.common.errors import EdgefaceError
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.door.schema import IS_FAILURE

MAX_ENTRIES = 1_000_000
MAX_SNAPSHOTS = 5_000
_PRUNE_BATCH_SIZE = 2_000
_ANCHOR_KEY = "log anchor"  # number and hash of the last pruned entry
UNCHAINED_COLUMNS = "time_ms, action, reason, actor, person, name, detail, salt, seal, code, guess"
_ENTRY_COLUMNS = (
    *("number", "time_ms", "action", "reason", "actor", "person", "name", "detail", "hash"),
    "code",
)
_SELECT_ENTRIES_SQL = (
    f"SELECT {', '.join(_ENTRY_COLUMNS)}, guess, "
    "EXISTS (SELECT 1 FROM pictures WHERE pictures.number = entries.number) FROM entries"
)


class BrokenChainError(EdgefaceError):
    """The audit log's hash chain does not verify: it was modified outside edgeface."""

    code = "broken_chain"


class AuditChainSummary(NamedTuple):
    """The entry counts and the last entry of a verified audit log."""

    entry_count: int
    erased_count: int
    last_number: int
    last_hash: bytes


def get_command_actor() -> str:
    """Return the audit actor for the user who runs this command."""
    try:
        return f"command:{os.environ.get('SUDO_USER') or getpass.getuser()}"
    except KeyError, OSError:
        return "command"


def record_entry(
    db: DoorDatabase,
    action: str,
    reason: str,
    actor: str,
    *,
    code: str | None = None,
    is_closest_candidate: bool = False,
    person: str | None = None,
    name: str | None = None,
    detail: str | None = None,
    snapshot: bytes | None = None,
    timestamp: float | None = None,
    durable: bool = True,
) -> AuditEntry:
    """Append an audit entry; only `person`, `name`, `detail` and `snapshot` are erasable.

    `person` is an id, `snapshot` is a JPEG, and `timestamp` is a Unix time (default: now).
    """
    time_ms = round(1000 * (time.time() if timestamp is None else timestamp))
    reason, actor, detail = (
        _replace_surrogates(reason),
        _replace_surrogates(actor),
        detail and _replace_surrogates(detail),
    )
    salt = os.urandom(16)
    commitment = _hash_fields(salt, person, name, detail)
    public_fields, personal_fields = (time_ms, action, reason, actor), (person, name, detail)
    with db.open_transaction(durable=durable):
        number, chain_hash = append_row(
            db,
            (*public_fields, *personal_fields, salt, commitment, code, is_closest_candidate),
            snapshot,
        )
    row = (number, *public_fields, *personal_fields, chain_hash, code)
    return _build_entry(*row, is_closest_candidate, snapshot)


def _build_entry(*row: Any) -> AuditEntry:
    """Return the entry for a row of `_SELECT_ENTRIES_SQL`."""
    *values, guess, has_snapshot = row
    fields = dict(zip(_ENTRY_COLUMNS, values, strict=True))
    return AuditEntry(**fields, guess=bool(guess), has_snapshot=bool(has_snapshot))


def append_row(
    db: DoorDatabase, fields: Sequence[Any], snapshot: bytes | None
) -> tuple[int, bytes]:
    """Append `fields` (`UNCHAINED_COLUMNS`) to the hash chain; return the number and hash."""
    previous_hash = db.query_scalar("SELECT hash FROM entries ORDER BY number DESC LIMIT 1")
    number, (commitment, code, is_closest_candidate) = get_last_entry_number(db) + 1, fields[8:]
    chain_hash = _compute_chain_hash(
        previous_hash or _read_chain_anchor(db)[1],
        commitment,
        (number, *fields[:4]),
        code,
        is_closest_candidate,
    )
    db.query(
        f"INSERT INTO entries (number, hash, {UNCHAINED_COLUMNS}) VALUES (?{', ?' * 12})",
        *(number, chain_hash, *fields),
    )
    if snapshot:
        db.query("INSERT INTO pictures VALUES (?, ?)", number, snapshot)
    return number, chain_hash


def query_entries(
    db: DoorDatabase,
    *,
    person: str | None = None,
    actions: Collection[str] = (),
    since: float | None = None,
    until: float | None = None,
    before: int | None = None,
    after: int | None = None,
    codes: Collection[str] = (),
    oldest_count: int | None = None,
    newest_count: int | None = None,
) -> Iterator[AuditEntry]:
    """Return the matching entries, oldest first.

    `since` and `until` are Unix times; `before` and `after` are exclusive entry numbers.
    `oldest_count` or `newest_count` limits the result to the first or last N entries.
    """
    conditions: list[str] = []
    values: list[object] = []
    for condition, value in (
        ("person = ?", person),
        ("time_ms >= 1000 * ?", since),
        ("time_ms < 1000 * ?", until),
        ("number < ?", before),
        ("number > ?", after),
    ):
        if value is not None:
            conditions.append(condition)
            values.append(value)
    for column, choices in (("action", actions), ("code", codes)):
        if choices:
            conditions.append(f"{column} IN ({', '.join('?' * len(choices))})")
            values.extend(choices)
    sql = f"{_SELECT_ENTRIES_SQL} WHERE {' AND '.join(conditions) or 1}"
    if newest_count is not None:
        sql = f"SELECT * FROM ({sql} ORDER BY number DESC LIMIT ?)"
        values.append(newest_count)
    rows = db.iter_rows(
        f"{sql} ORDER BY number LIMIT ?", *values, -1 if oldest_count is None else oldest_count
    )
    return (_build_entry(*row) for row in rows)


def count_failures(db: DoorDatabase, person_id: str) -> int:
    """Count the second-factor failures of `person_id` since their last unlock or PIN change."""
    failure_count: int = db.query_scalar(
        f"SELECT count(*) FROM entries INDEXED BY failures WHERE person = ?1 AND {IS_FAILURE} "
        "AND number > coalesce((SELECT number FROM entries WHERE person = ?1 "
        "AND action IN ('unlock', 'pin') ORDER BY number DESC LIMIT 1), 0)",
        person_id,
    )
    return failure_count


def list_ids_with_failures(db: DoorDatabase) -> list[str]:
    """Return the ids of people with any second-factor failure in the audit log of `db`."""
    rows = db.query(f"SELECT DISTINCT person FROM entries INDEXED BY failures WHERE {IS_FAILURE}")
    return [person_id for (person_id,) in rows if person_id]


def read_snapshot(db: DoorDatabase, number: int) -> bytes | None:
    """Return the JPEG snapshot of entry `number`, or None."""
    jpeg: bytes | None = db.query_scalar("SELECT jpeg FROM pictures WHERE number = ?", number)
    return jpeg


def get_entry_hash(db: DoorDatabase, number: int) -> bytes | None:
    """Return the chain hash of entry `number`, or None if it is outside the stored chain."""
    anchor_number, anchor_hash = _read_chain_anchor(db)
    entry_hash: bytes | None = db.query_scalar("SELECT hash FROM entries WHERE number = ?", number)
    return anchor_hash if number and number == anchor_number else entry_hash


def verify_chain(db: DoorDatabase) -> AuditChainSummary:
    """Verify the hash chain in `db`. Raise BrokenChainError at the first inconsistency."""
    entry_count = erased_count = 0
    unexplained_number = None
    with db.open_read_transaction():
        number, chain_hash = _read_chain_anchor(db)
        for row in db.iter_rows("SELECT * FROM entries ORDER BY number"):
            public_fields, personal_fields, (salt, commitment, stored_hash) = (
                row[:5],
                row[5:8],
                row[8:11],
            )
            number += 1
            if public_fields[0] != number:
                raise BrokenChainError(
                    f"audit log verification failed: entry {number} is missing "
                    f"(the next stored entry number is {public_fields[0]})",
                    entry_number=number,
                )
            try:
                chain_hash = _compute_chain_hash(chain_hash, commitment, public_fields, *row[11:])
                is_commitment_valid = (
                    not any(personal_fields)
                    if salt is None
                    else _hash_fields(salt, *personal_fields) == commitment
                )
            except TypeError:
                is_commitment_valid = False
            if chain_hash != stored_hash or not is_commitment_valid:
                raise BrokenChainError(
                    f"audit log verification failed: entry {number} was altered "
                    f"({'chain hash' if chain_hash != stored_hash else 'commitment'} mismatch)",
                    entry_number=number,
                )
            entry_count += 1
            if salt is None:
                erased_count += 1
                unexplained_number = unexplained_number or number
            elif public_fields[2] == "erase":
                unexplained_number = None
        if number != get_last_entry_number(db):
            raise BrokenChainError(
                f"audit log verification failed: the entries after {number} are missing "
                f"(expected last entry number {get_last_entry_number(db)})",
                entry_number=number + 1,
            )
    if unexplained_number:
        raise BrokenChainError(
            f"audit log verification failed: entry {unexplained_number} was redacted without an "
            "erase entry",
            entry_number=unexplained_number,
        )
    return AuditChainSummary(entry_count, erased_count, number, chain_hash)


def redact_person(db: DoorDatabase, person_id: str, actor: str, cards: Iterable[str] = ()) -> int:
    """Redact the entries of `person_id`, and return the number of affected entries.

    `cards` are their card numbers without leading zeros. The `unknown_card` entries from before a
    card was assigned to them are erased too.
    """
    with db.open_transaction():
        for card in cards:
            db.query(
                "UPDATE entries SET person = ? WHERE code = 'unknown_card' AND person ISNULL "
                "AND ltrim(substr(detail, length('card ') + 1), '0') = ?",
                person_id,
                card,
            )
        select_numbers_sql = "SELECT number FROM entries WHERE person = ?"
        entry_count = len(db.query(select_numbers_sql, person_id))
        db.query(f"DELETE FROM pictures WHERE number IN ({select_numbers_sql})", person_id)
        db.query(
            "UPDATE entries SET person = NULL, name = NULL, detail = NULL, salt = NULL "
            "WHERE person = ?",
            person_id,
        )
        record_entry(db, "erase", f"a person was erased from {entry_count} entries", actor)
    return entry_count


def prune_entries(db: DoorDatabase, now: float | None, retention_seconds: float) -> bool:
    """Delete one batch of expired or excess entries, and return whether more may remain.

    `now` is None while the clock is not trusted; only MAX_ENTRIES applies then. Only a prefix of
    the chain is deleted, so an entry with an incorrect timestamp is pruned with adjacent entries.
    """
    last_excess_number, last_pruned = get_last_entry_number(db) - MAX_ENTRIES, None
    # Skip entries with a future timestamp, which would block the pruning of all later entries.
    select_oldest_sql = (
        "SELECT number, time_ms, hash FROM entries WHERE number <= ?1 OR ?2 IS NULL "
        "OR time_ms <= 1000 * ?2 ORDER BY number LIMIT ?3"
    )
    for number, time_ms, chain_hash in db.query(
        select_oldest_sql, last_excess_number, now, _PRUNE_BATCH_SIZE
    ):
        if number > last_excess_number and (
            now is None or time_ms >= 1000 * (now - retention_seconds)
        ):
            break
        last_pruned = number, chain_hash
    with db.open_transaction(durable=False):
        db.query(
            "DELETE FROM pictures WHERE number <= ? OR number <= "
            "(SELECT number FROM pictures ORDER BY number DESC LIMIT 1 OFFSET ?)",
            last_pruned[0] if last_pruned else 0,
            MAX_SNAPSHOTS,
        )
        if last_pruned:
            db.query("DELETE FROM entries WHERE number <= ?", last_pruned[0])
            db.set_setting(_ANCHOR_KEY, f"{last_pruned[0]} {last_pruned[1].hex()}")
    return last_pruned is not None


def _read_chain_anchor(db: DoorDatabase) -> tuple[int, bytes]:
    number, _, chain_hash = (db.get_setting(_ANCHOR_KEY) or "0").partition(" ")
    return int(number), bytes.fromhex(chain_hash)


def get_first_entry_number(db: DoorDatabase) -> int:
    """Return the number of the oldest audit entry in `db` that has not been pruned."""
    return _read_chain_anchor(db)[0] + 1


def get_last_entry_number(db: DoorDatabase) -> int:
    """Return the highest audit entry number ever assigned in `db`, or 0."""
    return db.query_scalar("SELECT seq FROM sqlite_sequence WHERE name = 'entries'") or 0


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


def _compute_chain_hash(
    previous_hash: bytes,
    commitment: bytes,
    public_fields: Sequence[object],
    code: str | None,
    is_closest_candidate: int,
) -> bytes:
    """Return an entry's chain hash. Unset `code` and `is_closest_candidate` give format 1's."""
    format_2_fields = (
        () if code is None and not is_closest_candidate else (code, int(is_closest_candidate))
    )
    return _hash_fields(previous_hash + commitment, *public_fields, *format_2_fields)


def _hash_fields(prefix: bytes, *fields: object) -> bytes:
    return hashlib.sha256(prefix + json.dumps(fields).encode()).digest()

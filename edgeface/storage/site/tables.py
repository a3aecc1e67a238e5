"""Loads and saves snapshots in the site database's tables."""

import contextlib
import copy
import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import msgspec

from edgeface.access.access_list import MAX_HISTORY_LENGTH, Group, Holiday
from edgeface.common.names import normalize_name
from edgeface.storage.database import Database
from edgeface.storage.site import references
from edgeface.storage.site.records import (
    BundleOutput,
    CardBlock,
    DoorRecord,
    ErasureRecord,
    PersonRecord,
    SiteSettings,
    SiteSnapshot,
)

_RECORD_TYPES_BY_KIND: dict[str, type[Any]] = {
    "people": PersonRecord,
    "groups": Group,
    "holidays": Holiday,
    "doors": DoorRecord,
    "outputs": BundleOutput,
    "erasures": ErasureRecord,
    "blocked_cards": CardBlock,
    "door_names": str,
    "group_names": str,
}
# The records that refer to doors and groups by id, and the names of those ids.
_RULE_KINDS = ("people", "groups", "holidays", "door_names", "group_names")

type _Rows = tuple[tuple[Any, ...], ...]  # the key and encoded value of each record


class CorruptRecordError(Exception):
    """The tables exist, but a record is missing or malformed."""


def load_header(database: Database) -> SiteSnapshot:
    """Read only the settings and the revision history of `database`, as `load_snapshot` does."""
    recent_revisions = database.query(
        "SELECT number, id FROM revisions ORDER BY number DESC LIMIT ?", MAX_HISTORY_LENGTH + 1
    )
    with _translate_decode_errors(database):
        return SiteSnapshot(
            _decode_rows(_read_rows(database, "settings"), SiteSettings)[""],
            revision_number=recent_revisions[0][0],
            history=tuple(revision for _, revision in recent_revisions),
        )


def load_snapshot(database: Database) -> SiteSnapshot:
    """Read all records of `database`. Raise CorruptRecordError if one is malformed."""
    header = load_header(database)
    rows_by_kind = {kind: _read_rows(database, kind) for kind in _RECORD_TYPES_BY_KIND}
    rule_rows = tuple((kind, rows_by_kind.pop(kind)) for kind in _RULE_KINDS)
    with _translate_decode_errors(database):
        records_by_kind = _decode_records(rows_by_kind.items()) | _decode_rules(rule_rows)
    return copy_snapshot(replace(header, **records_by_kind))


def load_doors(database: Database) -> dict[str, DoorRecord]:
    """Read only `SiteSnapshot.doors` from `database`."""
    with _translate_decode_errors(database):
        return _decode_rows(_read_rows(database, "doors"), DoorRecord)


@functools.lru_cache(maxsize=1)
def _decode_rules(rule_rows: tuple[tuple[str, _Rows], ...]) -> dict[str, Any]:
    """Return the records of `_RULE_KINDS`, with names in place of ids. Do not modify the result.

    This is most of the time of a load, and a command or page loads the same rows several times. The
    cache key is the rows themselves, so the result cannot be stale.
    """
    snapshot = SiteSnapshot(SiteSettings(""), **_decode_records(rule_rows))
    mapper = references.ReferenceMapper(functools.partial(references.decode_reference, snapshot))
    mapper.map_snapshot(snapshot)
    return {kind: getattr(snapshot, kind) for kind in _RULE_KINDS}


def _read_rows(database: Database, kind: str) -> _Rows:
    return tuple(database.query("SELECT key, value FROM records WHERE kind = ?", kind))


def _decode_records(rows_by_kind: Iterable[tuple[str, _Rows]]) -> dict[str, Any]:
    return {kind: _decode_rows(rows, _RECORD_TYPES_BY_KIND[kind]) for kind, rows in rows_by_kind}


def _decode_rows(rows: _Rows, record_type: type[Any]) -> dict[str, Any]:
    decode = msgspec.json.Decoder(record_type).decode
    return {key: decode(value) for key, value in rows}


@contextlib.contextmanager
def _translate_decode_errors(database: Database) -> Iterator[None]:
    try:
        yield
    except (LookupError, msgspec.DecodeError) as error:
        raise CorruptRecordError(
            f"site database {database.path} has a missing or unreadable record: {error}"
        ) from error


def save_snapshot(database: Database, saved_snapshot: SiteSnapshot, snapshot: SiteSnapshot) -> None:
    """Write the records of `snapshot` that differ from `saved_snapshot`."""
    ids_by_name = {
        (kind, normalize_name(name)): key
        for kind in references.REFERENCE_KINDS
        for key, name in references.get_names_by_id(snapshot, kind).items()
    }

    def encode_reference(kind: references.ReferenceKind, name: str) -> str:
        key = ids_by_name[kind, normalize_name(name)]
        return references.encode_reference(
            key, references.get_names_by_id(snapshot, kind)[key], name
        )

    mapper = references.ReferenceMapper(encode_reference)

    def encode_record(record: object) -> bytes:
        if isinstance(record, PersonRecord | Group | Holiday):
            record = mapper.map_rule(record)
        return msgspec.json.encode(record)

    # If a name now maps to a different id, unchanged rules must be re-encoded too.
    has_other_ids = any(
        ids_by_name.get((kind, normalize_name(name)), key) != key
        for kind in references.REFERENCE_KINDS
        for key, name in references.get_names_by_id(saved_snapshot, kind).items()
        if references.get_names_by_id(snapshot, kind).get(key) != name
    )
    records_by_kind = {
        kind: (getattr(saved_snapshot, kind), getattr(snapshot, kind))
        for kind in _RECORD_TYPES_BY_KIND
    }
    records_by_kind["settings"] = {"": saved_snapshot.settings}, {"": snapshot.settings}
    for kind, (old_records, new_records) in records_by_kind.items():
        deleted_keys = [(kind, key) for key in old_records.keys() - new_records.keys()]
        database.execute_many("DELETE FROM records WHERE kind = ? AND key = ?", deleted_keys)
        database.execute_many(
            "REPLACE INTO records VALUES (?, ?, ?)",
            [
                (kind, key, encode_record(new_records[key]))
                for key in new_records
                if has_other_ids or old_records.get(key) != new_records[key]
            ],
        )


def copy_snapshot(snapshot: SiteSnapshot) -> SiteSnapshot:
    """Return a copy of `snapshot` with independent dictionaries. Immutable records are shared."""
    return replace(
        snapshot, **{kind: copy.copy(getattr(snapshot, kind)) for kind in _RECORD_TYPES_BY_KIND}
    )

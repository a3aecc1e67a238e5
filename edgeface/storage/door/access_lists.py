"""The door's stored access list, joined with its local overrides and revocations."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from edgeface.access.access_diff import AccessListDiff, diff_access_lists
from edgeface.access.access_list import AccessList, AccessListEntry, Group, Holiday
from edgeface.access.card_blocks import remove_blocked_cards
from edgeface.access.door_state import PIN_PLACEHOLDER, ReportedDoor
from edgeface.access.effective_access import (
    DoorOverrides,
    EffectiveAccess,
    demote_overrides,
    select_groups,
)
from edgeface.common.errors import InvalidValueError
from edgeface.common.names import matches_query, normalize_name
from edgeface.storage.door import audit, blocked_cards, door_id, members, revocations, schema
from edgeface.storage.door.database import DoorDatabase

_GroupsAndHolidays = tuple[tuple[Group, ...], tuple[Holiday, ...]]
_FULL_PRECEDENCE = DoorOverrides(pin=PIN_PLACEHOLDER, replaces_schedule=True, replaces_period=True)
_decode_entry = msgspec.json.Decoder(AccessListEntry).decode
_SELECT_OVERRIDDEN_IDS = (
    "SELECT id FROM overrides WHERE coalesce(schedule, since, until, pin) IS NOT NULL"
)
_SELECT_EFFECTIVE_ACCESS = (
    "SELECT record, o.schedule, since, until, o.pin, "
    "replaces_hours AND o.schedule IS NOT NULL, "
    "replaces_period AND coalesce(since, until) IS NOT NULL, "
    "EXISTS (SELECT 1 FROM revocations WHERE person = m.id AND NOT lifted), name "
    "FROM members AS m LEFT JOIN overrides AS o ON o.id = m.id"
)


def find_effective_access_by_id(db: DoorDatabase, person_id: str) -> EffectiveAccess | None:
    """Return the effective access of `person_id`, with `failure_count`, or None if unknown."""
    with db.open_read_transaction():
        for access in _query_effective_access(db, "m.id = ?", person_id):
            return dataclasses.replace(access, failure_count=audit.count_failures(db, person_id))
    return None


def list_people_with_failures(db: DoorDatabase) -> list[EffectiveAccess]:
    """Return people in `db` with a failed second factor since their last unlock or PIN change."""
    access_records = (
        find_effective_access_by_id(db, person_id) for person_id in audit.list_ids_with_failures(db)
    )
    return [access for access in access_records if access and access.failure_count]


def list_people_with_overrides(db: DoorDatabase) -> list[EffectiveAccess]:
    """Return the people in `db` with a schedule, guest period or PIN set at this door."""
    return _query_effective_access(db, f"m.id IN ({_SELECT_OVERRIDDEN_IDS})")


def find_holders_by_card(db: DoorDatabase, digits: str) -> list[EffectiveAccess]:
    """Return the holders of the card number `digits`, ignoring leading zeros."""
    holders_sql = (
        "SELECT id FROM members WHERE card = ?1 "
        "UNION SELECT person FROM extra_cards WHERE card = ?1"
    )
    holders = _query_effective_access(
        db, f"m.id IN ({holders_sql})", schema.normalize_card_number(digits)
    )
    return [] if holders and blocked_cards.is_erased_card_blocked(db, digits) else holders


def find_holders_by_pin(db: DoorDatabase, pin_hash: str) -> list[EffectiveAccess]:
    """Return the holders of `pin_hash` (salt: site id). A PIN override replaces the site's PIN."""
    holders_sql = (
        "SELECT id FROM members WHERE pin = ?1 UNION SELECT id FROM overrides WHERE pin = ?1"
    )
    return _query_effective_access(
        db, f"m.id IN ({holders_sql}) AND coalesce(o.pin, m.pin) = ?1", pin_hash
    )


def list_people(db: DoorDatabase, name_query: str = "") -> list[EffectiveAccess]:
    """Return the people whose name matches `name_query`, sorted by name."""
    with db.open_read_transaction():
        people = _build_effective_access(
            db,
            (
                row
                for row in db.query(_SELECT_EFFECTIVE_ACCESS)
                if matches_query(name_query, row[-1])
            ),
        )
    return sorted(people, key=lambda access: normalize_name(access.name))


def resolve_person(db: DoorDatabase, name: str) -> EffectiveAccess:
    """Return the unique person whose id or normalised name is `name`; else InvalidValueError."""
    names_by_id: dict[str, str] = dict(db.query("SELECT id, name FROM members"))
    normalized_query = normalize_name(name)
    ids = (
        [name]
        if name in names_by_id
        else [
            person_id
            for person_id in names_by_id
            if normalize_name(names_by_id[person_id]) == normalized_query
        ]
    )
    matches = [
        access for person_id in ids if (access := find_effective_access_by_id(db, person_id))
    ]
    # A revoked person who is no longer in the access list may share an active member's name.
    matches = [access for access in matches if access.member.status == "active"] or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        ids_text = " or ".join(access.id for access in matches)
        raise InvalidValueError(
            f"name {name!r} matches several people at this door; specify an id: {ids_text}",
            name=name,
            person_ids=[access.id for access in matches],
        )
    import difflib

    names_by_normalized = {
        normalize_name(candidate): candidate for candidate in names_by_id.values()
    }
    close_matches = [
        candidate for candidate in names_by_normalized if normalized_query in candidate
    ][:3]
    close_matches = close_matches or difflib.get_close_matches(
        normalized_query[:255], names_by_normalized
    )
    suggestions = " or ".join(repr(names_by_normalized[candidate]) for candidate in close_matches)
    raise InvalidValueError(
        f"no person named {name!r} at this door"
        + (f"; did you mean {suggestions}?" if suggestions else ""),
        name=name,
    )


def get_revoked_ids(db: DoorDatabase) -> set[str]:
    """Return the revoked person ids in `db`, from any source, except for one-time access."""
    rows = db.query(
        "SELECT person FROM revocations WHERE NOT lifted AND id NOT LIKE ? UNION "
        "SELECT id FROM members WHERE is_revoked EXCEPT SELECT id FROM erased",
        f"{revocations.CONSUMED_ID_PREFIX}%",
    )
    return {person_id for (person_id,) in rows}


def list_overridden_ids(db: DoorDatabase) -> list[str]:
    """Return the ids of people in `db` with a schedule, guest period or PIN set at this door."""
    return [person_id for (person_id,) in db.query(_SELECT_OVERRIDDEN_IDS)]


def read_access_list_header(db: DoorDatabase) -> AccessList | None:
    """Return the access list in `db` with only its site, revision and history, or None."""
    stored_json = db.get_setting(schema.ACCESS_HEADER_KEY)
    return None if stored_json is None else msgspec.json.decode(stored_json, type=AccessList)


def get_site_id(db: DoorDatabase) -> str | None:
    """Return the site id of the access list in `db`, or None if there is no list or no id."""
    header = read_access_list_header(db)
    return header.site if header else None


def read_access_list(db: DoorDatabase) -> AccessList | None:
    """Return the access list stored in `db`, or None if there is none."""
    with db.open_read_transaction():
        if (header := read_access_list_header(db)) is None:
            return None
        groups_by_name, holidays = _decode_rules(db.get_setting(schema.ACCESS_RULES_KEY))
        groups = tuple(groups_by_name.values())
        entries = tuple(_decode_entry(row[0]) for row in db.query("SELECT record FROM members"))
        blocked_hashes = tuple(blocked_cards.list_blocked_card_hashes(db, retained=False))
    return replace(
        header, members=entries, groups=groups, holidays=holidays, blocked_cards=blocked_hashes
    )


def export_access_list(db: DoorDatabase) -> AccessList | None:
    """Return the access list in `db` with the ids of everyone erased at this door, or None.

    A decommissioned door's empty list is not the site's list, so the result is None.
    """
    with db.open_read_transaction():
        access_list = read_access_list(db)
        if access_list is None or db.get_setting(schema.DECOMMISSIONED_KEY):
            return None
        return replace(access_list, erased=tuple(sorted(members.get_erased_ids(db))))


def replace_access_list(
    db: DoorDatabase,
    access_list: AccessList,
    actor: str,
    door: str | None = None,
    assigned_id: str | None = None,
) -> AccessListDiff:
    """Store `access_list` unconditionally, and return the resulting changes at this door.

    `door` is the door's `[door] name`, and `assigned_id` its id at the site. The caller must
    first validate `access_list` against the stored revision.
    """
    with db.open_transaction():
        previous_list = read_access_list(db)
        blocked_hashes = blocked_cards.update_card_blocks(db, previous_list, access_list)
        members.record_erasures(db, access_list.erased, actor)
        erased_ids = members.get_erased_ids(db)
        entries_by_id = {
            member.id: remove_blocked_cards(member, blocked_hashes)
            for member in access_list.members
            if member.id not in erased_ids
        }
        door_id.update_binding(db, access_list, door, assigned_id)
        changes = diff_door_access(
            db, previous_list, replace(access_list, members=tuple(entries_by_id.values())), door
        )
        _demote_overrides(db, previous_list, entries_by_id)
        _write_members(
            db,
            [
                *entries_by_id.values(),
                *_retain_removed_revoked_entries(db, previous_list, entries_by_id),
            ],
        )
        header = replace(
            access_list, members=(), groups=(), holidays=(), erased=(), blocked_cards=()
        )
        db.set_setting(schema.ACCESS_HEADER_KEY, msgspec.json.encode(header).decode())
        rules_json = msgspec.json.encode((access_list.groups, access_list.holidays))
        db.set_setting(schema.ACCESS_RULES_KEY, rules_json.decode())
        db.set_setting(schema.DECOMMISSIONED_KEY, None)
        db.increment_data_version()
        revision_label = (
            f"revision {access_list.number}" if access_list.site else "the bundle's list"
        )
        audit.record_entry(
            db,
            "access",
            f"access list updated to {revision_label}; {changes.format_counts()}",
            actor,
        )
    return changes


def bind_stored_list(db: DoorDatabase, door: str) -> None:
    """Bind the door named `door` to a stored list from release 0.2.0, which has no door ids.

    Otherwise a rename before the next deploy would detach the rules and holidays that name it.
    """
    header = read_access_list_header(db)
    if header and header.site and not (header.door_names or door_id.read_binding(db)):
        with db.open_transaction():
            door_id.update_binding(db, read_access_list(db) or header, door)


def diff_door_access(
    db: DoorDatabase, old_list: AccessList | None, new_list: AccessList, door: str | None
) -> AccessListDiff:
    """Return the changes from `old_list` to `new_list` at this door, whose name is `door`."""
    if binding := door_id.read_binding(db):
        if binding.id in new_list.door_names or (old_list and binding.id in old_list.door_names):
            return diff_access_lists(old_list, new_list, [ReportedDoor(binding.id, door)])
        if binding.name is not None:
            return diff_access_lists(old_list, new_list, [ReportedDoor(None, door)])
    doors = None if door is None else [ReportedDoor(normalize_name(door), door)]
    return diff_access_lists(old_list, new_list, doors)


def _demote_overrides(
    db: DoorDatabase, previous_list: AccessList | None, entries_by_id: dict[str, AccessListEntry]
) -> None:
    """Remove the precedence of each override whose site value changed since `previous_list`."""
    previous_entries = (
        {member.id: member for member in previous_list.members} if previous_list else {}
    )
    for (person_id,) in db.query("SELECT id FROM overrides"):
        old_entry, new_entry = previous_entries.get(person_id), entries_by_id.get(person_id)
        if new_entry is None:
            continue
        kept = demote_overrides(_FULL_PRECEDENCE, old_entry, new_entry)
        for is_kept, assignment in (
            (kept.replaces_schedule, "replaces_hours = 0"),
            (kept.replaces_period, "replaces_period = 0"),
            (kept.pin, "pin = NULL"),
        ):
            if not is_kept:
                db.query(f"UPDATE overrides SET {assignment} WHERE id = ?", person_id)


def _retain_removed_revoked_entries(
    db: DoorDatabase, previous_list: AccessList | None, entries_by_id: dict[str, AccessListEntry]
) -> list[AccessListEntry]:
    """Return placeholder entries for revoked people in `previous_list` but not `entries_by_id`.

    Removal does not cancel a revocation. The name is retained so that an admin can cancel the
    revocation or erase the person.
    """
    removed_ids = get_revoked_ids(db) - entries_by_id.keys()
    removed_entries = [
        member
        for member in (previous_list.members if previous_list else ())
        if member.id in removed_ids
    ]
    for member in removed_entries:
        revocations.ensure_person_revoked(db, member.id)
    return [
        AccessListEntry(member.id, member.name, "unlisted", groups=()) for member in removed_entries
    ]


def _write_members(db: DoorDatabase, entries: list[AccessListEntry]) -> None:
    """Write only the `entries` that differ from the stored rows, to reduce SD card wear."""
    stale_records: dict[str, bytes] = dict(db.query("SELECT id, record FROM members"))
    for row in map(schema.build_member_row, entries):
        if stale_records.pop(row[0], None) != row[-1]:
            db.query("REPLACE INTO members VALUES (?, ?, ?, ?, ?, ?)", *row)
    for person_id in stale_records:
        db.query("DELETE FROM members WHERE id = ?", person_id)
    stored_cards = set(db.query("SELECT card, person FROM extra_cards"))
    extra_cards = {
        (schema.normalize_card_number(card), entry.id)
        for entry in entries
        for card in entry.extra_cards
    }
    for card_row in stored_cards - extra_cards:
        db.query("DELETE FROM extra_cards WHERE card = ? AND person = ?", *card_row)
    for card_row in extra_cards - stored_cards:
        db.query("INSERT INTO extra_cards VALUES (?, ?)", *card_row)


def _query_effective_access(
    db: DoorDatabase, condition: str, *values: str
) -> list[EffectiveAccess]:
    with db.open_read_transaction():
        return _build_effective_access(
            db, db.query(f"{_SELECT_EFFECTIVE_ACCESS} WHERE {condition}", *values)
        )


def _build_effective_access(db: DoorDatabase, rows: Iterable[Any]) -> list[EffectiveAccess]:
    groups_by_name, holidays = _decode_rules(db.get_setting(schema.ACCESS_RULES_KEY))
    binding = door_id.read_binding(db)
    return [
        EffectiveAccess(
            entry := _decode_entry(record),
            select_groups(groups_by_name, entry),
            holidays,
            DoorOverrides(
                schedule, since, until, pin, bool(replaces_schedule), bool(replaces_period)
            ),
            bool(is_revoked),
            door_name=binding.name if binding else None,
        )
        for (
            record,
            schedule,
            since,
            until,
            pin,
            replaces_schedule,
            replaces_period,
            is_revoked,
            _,
        ) in rows
    ]


@functools.lru_cache(maxsize=1)
def _decode_rules(stored_json: str | None) -> tuple[dict[str, Group], tuple[Holiday, ...]]:
    """Return the groups in `stored_json` by normalised name, and its holidays."""
    groups, holidays = msgspec.json.decode(stored_json or "[[], []]", type=_GroupsAndHolidays)
    return {normalize_name(group.name): group for group in groups}, holidays

"""Matches a door's handshake to a site door id, and applies changes of its `[door] name`."""

from edgeface.common.errors import InvalidStateError, InvalidValueError
from edgeface.common.names import normalize_name
from edgeface.protocol.messages import DoorHandshake
from edgeface.site import door_names
from edgeface.site.people import validate_label
from edgeface.storage.site import references
from edgeface.storage.site.database import SiteTransaction
from edgeface.storage.site.records import DoorRecord, SiteSnapshot


def match_door(
    transaction: SiteTransaction, address: str, handshake: DoorHandshake
) -> tuple[str, str | None]:
    """Return the id of the door at `address`, which is added if new, and a warning or None.

    Raise InvalidStateError if a new door's id, address or name conflicts with a referenced door.
    """
    snapshot = transaction.snapshot
    previous_record = snapshot.doors.get(address)
    record = _find_record(snapshot, address, handshake)
    warning = None
    # After `recover`, the door may have an id that is newer than the site's record of it.
    has_newer_id = (
        record is not None
        and record.key
        and handshake.site == snapshot.settings.site
        and _is_unconnected(snapshot, handshake.door_id)
    )
    if record is None or has_newer_id:
        door_id, warning = _match_new_door(snapshot, address, handshake)
    elif record.reported_name and record.reported_name != handshake.name:
        door_id, warning = _apply_reported_name(transaction, record, handshake.name)
    else:
        door_id = record.id
    old_name = snapshot.door_names[door_id]
    is_respelled = old_name != handshake.name and normalize_name(old_name) == normalize_name(
        handshake.name
    )
    if is_respelled and _is_unconnected(snapshot, door_id):
        door_names.apply_door_name(transaction, door_id, handshake.name)
    if previous_record and previous_record.id not in ("", door_id):
        del snapshot.doors[address]
        door_names.discard_unused_id(snapshot, previous_record.id)
        # The door is out of date until it receives `door_id`.
        transaction.save_snapshot(force_revision=True)
    return door_id, warning


def _find_record(
    snapshot: SiteSnapshot, address: str, handshake: DoorHandshake
) -> DoorRecord | None:
    """Return the record that matches two of `address`, `handshake.door_key` and `handshake.name`.

    One is not enough: a restored backup copies a key, and addresses and names are reused. Raise
    InvalidStateError if `move_door` gave `address` to a door, and the device there is another door.
    """
    key, name = handshake.door_key.hex(), normalize_name(handshake.name)
    record = snapshot.doors.get(address)
    candidates = [
        door
        for door in snapshot.doors.values()
        if door.id and normalize_name(door.reported_name) == name
    ]
    same_device = next((door for door in candidates if door.key == key), None)
    if record and record.id and record.key in (key, ""):
        if not record.key and same_device and same_device.id != record.id:
            raise InvalidStateError(
                f"{address} cannot be the door {record.name!r}: that device is the door "
                f"{same_device.name!r} at {same_device.address}. Run `edgeface door move` again, "
                "with that address or with the address of another device",
                address=address,
            )
        return record
    return same_device or (record if record in candidates else None)


def _match_new_door(
    snapshot: SiteSnapshot, address: str, handshake: DoorHandshake
) -> tuple[str, str | None]:
    name, reported_id = handshake.name, handshake.door_id
    is_member = handshake.site == snapshot.settings.site
    if reported_id and _is_unconnected(snapshot, reported_id):
        return reported_id, None
    if unconnected_id := _find_unconnected_id(snapshot, name):
        return unconnected_id, None
    referenced_doors = references.get_referenced_doors(snapshot)
    if is_member and reported_id in referenced_doors and address not in snapshot.doors:
        original_name = referenced_doors[reported_id]
        raise InvalidStateError(
            f"{address} has the id of door {original_name!r}, but the name {name!r}. If it is that "
            "door, run `edgeface door move` with this address; if it is a copy, run "
            "`edgeface door add` with its name",
            address=address,
        )
    old_record = snapshot.doors.get(address)
    if old_record and old_record.id in referenced_doors and not is_member:
        raise InvalidStateError(
            f"rules name the door {old_record.name!r} at {address}, but the device there has "
            f"another key and the name {name!r}. If it replaces that door, run "
            "`edgeface door move`; otherwise run `edgeface door add` with its name",
            address=address,
        )
    warning = None
    if not referenced_doors.keys().isdisjoint(references.find_ids(snapshot, "doors", name)):
        conflict = (
            f"{address} and another door are both named {name!r}, and rules refer to that name"
        )
        # A door that already belongs to the site must keep receiving revocations.
        if not is_member:
            raise InvalidStateError(
                f"{conflict}; change its `[door] name`, or run `edgeface door move` if it replaces "
                "that door",
                address=address,
            )
        name, warning = address, f"warning: {conflict}, so the site names this door {address!r}"
    is_id_usable = is_member and reported_id not in snapshot.door_names
    door_id = (is_id_usable and reported_id) or references.generate_id()
    snapshot.door_names[door_id] = name or address
    return door_id, warning


def _apply_reported_name(
    transaction: SiteTransaction, record: DoorRecord, name: str
) -> tuple[str, str | None]:
    """Rename the door of `record` to `name`, unless a rule refers to another door by `name`."""
    snapshot = transaction.snapshot
    referenced_ids = references.get_referenced_doors(snapshot).keys()
    for door in snapshot.doors.values() if record.id not in referenced_ids else ():
        # A record with `record.key` that already reports `name` is this door at another address.
        if (door.key, door.reported_name) == (record.key, name):
            return door.id, None
    is_shared = door_names.is_shared_id(snapshot, record.id)
    door_id = references.generate_id() if is_shared else record.id
    if door_id not in referenced_ids and (unconnected_id := _find_unconnected_id(snapshot, name)):
        return unconnected_id, None
    other_ids = set(references.find_ids(snapshot, "doors", name)) - {door_id}
    problem = None
    if other_ids and not referenced_ids.isdisjoint({door_id, *other_ids}):
        problem = f"another door is named {name!r}"
    try:
        validate_label(name)
    except InvalidValueError as error:
        problem = str(error)
    if is_shared:
        snapshot.door_names[door_id] = record.address if problem else name
    elif not problem:
        door_names.apply_door_name(transaction, door_id, name)
    return door_id, problem and (
        f"warning: this door keeps its rules and the name {snapshot.door_names[door_id]!r} at "
        f"the site: {problem}"
    )


def _find_unconnected_id(snapshot: SiteSnapshot, name: str) -> str | None:
    door_ids = references.find_ids(snapshot, "doors", name)
    return next((key for key in door_ids if _is_unconnected(snapshot, key)), None)


def _is_unconnected(snapshot: SiteSnapshot, door_id: str | None) -> bool:
    return door_id in snapshot.door_names and not door_names.list_addresses(snapshot, door_id or "")

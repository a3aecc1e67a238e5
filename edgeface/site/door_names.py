"""Admin actions on door ids and names, which rules refer to. They do not contact the doors."""

import time

from msgspec.structs import replace

from edgeface.access.access_diff import AccessListDiff
from edgeface.access.access_list import Group, Holiday
from edgeface.access.effective_access import is_name_included
from edgeface.common.names import normalize_name
from edgeface.protocol.client.connection import validate_address
from edgeface.site import deleted_doors, deliveries
from edgeface.site.credential_reports import cancel_one_time_pins
from edgeface.site.people import ConflictError, NotFoundError, validate_label
from edgeface.storage.site import references
from edgeface.storage.site.database import Site, SiteTransaction
from edgeface.storage.site.records import DoorRecord, SiteSnapshot

_MAX_LISTED_RULES = 5


def find_door_id(snapshot: SiteSnapshot, door: str) -> str:
    """Return the id of `door`, which is a name, an address or an id. Raise NotFoundError."""
    if door in snapshot.door_names:
        return door
    if len(door_ids := references.find_ids(snapshot, "doors", door)) == 1:
        return door_ids[0]
    if (record := snapshot.doors.get(door)) and record.id:
        return record.id
    if door_ids:
        raise ConflictError(
            f"{len(door_ids)} doors are named {door!r}; specify an address or an id", door=door
        )
    known_names = ", ".join(snapshot.door_names.values()) or "none"
    raise NotFoundError(f"unknown door {door[:100]!r}; known doors: {known_names}", door=door[:100])


def list_addresses(snapshot: SiteSnapshot, door_id: str) -> list[str]:
    """Return the addresses of the door `door_id`; empty if it has never connected."""
    return [door.address for door in snapshot.doors.values() if door.id == door_id]


def is_shared_id(snapshot: SiteSnapshot, door_id: str) -> bool:
    """Return whether several devices have `door_id`.

    Release 0.2.0 applied the same rules to doors of one name, which therefore share an id.
    """
    return len({door.key for door in snapshot.doors.values() if door.id == door_id}) > 1


def declare_door(site: Site, name: str) -> str:
    """Add the unconnected door `name`, so that rules can refer to it, and return its id.

    The first new door whose `[door] name` is `name` takes this id.
    """
    with site.open_transaction() as transaction:
        name = _require_unused_name(transaction.snapshot, name)
        transaction.snapshot.door_names[door_id := references.generate_id()] = name
        transaction.append_journal_entry("door", detail=f"{name}: added")
    return door_id


def rename_door(site: Site, door: str, new_name: str) -> AccessListDiff:
    """Rename `door` (a name, address or id) to `new_name`. It keeps every rule.

    Raise ConflictError if several devices have its id, since each would take `new_name`.
    """
    with site.open_transaction() as transaction:
        door_id = find_door_id(transaction.snapshot, door)
        if is_shared_id(transaction.snapshot, door_id):
            raise ConflictError(
                f"{' and '.join(list_addresses(transaction.snapshot, door_id))} share the name "
                f"{transaction.snapshot.door_names[door_id]!r} and its rules; first give one of "
                "them another `[door] name`",
                door=door,
            )
        apply_door_name(
            transaction, door_id, _require_unused_name(transaction.snapshot, new_name, door_id)
        )
        return transaction.compute_access_diff()


def apply_door_name(transaction: SiteTransaction, door_id: str, new_name: str) -> None:
    """Rename the door `door_id` to `new_name`, which the caller has validated."""
    old_name = transaction.snapshot.door_names[door_id]
    transaction.apply_names("doors", {door_id: new_name})
    transaction.append_journal_entry("door", detail=f"{new_name}: was {old_name}")


def move_door(site: Site, door: str, address: str) -> list[str]:
    """Assign the id and rules of `door` to the device at `address`; return its old addresses.

    The door's one-time PINs are cancelled, because the previous device may have accepted them.
    The next sync decommissions that device.
    Raise ConflictError if a rule refers to the door currently at `address`.
    """
    validate_address(address)
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        door_id = find_door_id(snapshot, door)
        deleted_doors.cancel_deletion(transaction, address)
        record = snapshot.doors.get(address) or DoorRecord(address)
        old_addresses = [other for other in list_addresses(snapshot, door_id) if other != address]
        for old_address in old_addresses:
            old_record = snapshot.doors[old_address]
            # `address` may reach the same device, so carry over `erasures` and `reinstatements`.
            record = replace(
                record,
                bundle=record.bundle or old_record.bundle,
                copy_of=record.copy_of if record.bundle else old_record.copy_of,
                erasures=old_record.erasures | record.erasures,
                reinstatements=old_record.reinstatements | record.reinstatements,
                revoked=tuple(sorted({*old_record.revoked, *record.revoked})),
            )
            deleted_doors.mark_door_deleted(transaction, old_address)
        name = snapshot.door_names[door_id]
        if old_addresses or record.id == door_id:
            cancel_one_time_pins(transaction, name, f"{name} has moved to another device")
        # With an empty `key`, `match_door` accepts any device at `address`.
        snapshot.doors[address] = replace(record, id=door_id, name=name, key="", reported_name="")
        if record.id and not list_addresses(snapshot, record.id):
            delete_door_id(transaction, record.id)
        transaction.append_journal_entry("door", detail=f"{name}: moved to {address}")
        if record.id != door_id:  # the device is out of date until it receives `door_id`
            transaction.save_snapshot(force_revision=True)
    return old_addresses


def delete_door(site: Site, door: str) -> list[str]:
    """Delete `door` (a name, address or id), and return its addresses.

    The next sync decommissions its device. Raise ConflictError if a rule refers to `door`.
    """
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        if door in snapshot.doors and not snapshot.doors[door].id:  # never connected, or deleted
            addresses = [door]
        elif not references.find_ids(snapshot, "doors", door) and (
            addresses := [
                record.address
                for record in snapshot.doors.values()
                if record.is_deleted and normalize_name(record.name) == normalize_name(door)
            ]
        ):
            return addresses
        else:
            addresses = list_addresses(snapshot, door_id := find_door_id(snapshot, door))
            delete_door_id(transaction, door_id)
        for address in addresses:
            deleted_doors.mark_door_deleted(transaction, address)
    return addresses


def delete_door_id(transaction: SiteTransaction, door_id: str) -> None:
    """Delete `door_id` and its used or expired deliveries; ConflictError if it is referenced."""
    snapshot = transaction.snapshot
    name = snapshot.door_names[door_id]
    for delivery in deliveries.list_deliveries(snapshot):
        has_ended = delivery.is_consumed or (delivery.until or 0) < time.time()
        if has_ended and normalize_name(name) in references.iter_names(delivery, "doors"):
            deliveries.withdraw_delivery(transaction, delivery)
    require_no_dependent_rules(snapshot, "doors", name)
    del snapshot.door_names[door_id]
    transaction.append_journal_entry("door", detail=f"{name}: deleted")


def discard_unused_id(snapshot: SiteSnapshot, door_id: str) -> None:
    """Delete `door_id` from `snapshot` if it has no address and no rule refers to it."""
    if not (
        list_addresses(snapshot, door_id) or door_id in references.get_referenced_doors(snapshot)
    ):
        snapshot.door_names.pop(door_id, None)


def require_no_dependent_rules(
    snapshot: SiteSnapshot, kind: references.ReferenceKind, name: str
) -> None:
    """Raise ConflictError, which lists the rules, if any refers to the door or group `name`."""
    if not (rules := references.list_dependent_rules(snapshot, kind, name)):
        return
    labels = [_describe_rule(rule, kind, name) for rule in rules]
    suffix = f" and {len(rules) - _MAX_LISTED_RULES} more" if labels[_MAX_LISTED_RULES:] else ""
    hint = " (`edgeface door move` gives them to a replacement)" if kind == "doors" else ""
    raise ConflictError(
        f"cannot delete {kind.removesuffix('s')} {name!r}, which these rules name: "
        f"{', '.join(labels[:_MAX_LISTED_RULES])}{suffix}. Change them first{hint}",
        name=name,
        rules=labels,
    )


def _describe_rule(rule: references.Rule, kind: references.ReferenceKind, name: str) -> str:
    if isinstance(rule, Group | Holiday):
        return f"{'group' if isinstance(rule, Group) else 'holiday'} {rule.name!r}"
    if isinstance(names := getattr(rule.roster_attributes, kind, None), tuple) and is_name_included(
        name, names
    ):
        return f"the roster row of {rule.name!r}"
    return f"{'delivery' if rule.is_delivery else 'person'} {rule.name!r}"


def _require_unused_name(snapshot: SiteSnapshot, name: str, door_id: str | None = None) -> str:
    name = validate_label(name)
    if set(references.find_ids(snapshot, "doors", name)) - {door_id}:
        raise ConflictError(f"a door named {name!r} already exists", name=name)
    return name

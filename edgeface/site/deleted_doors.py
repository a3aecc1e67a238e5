"""Deleted doors. The site keeps each record until the device has received an empty access list."""

from msgspec.structs import replace

from edgeface.protocol.client.deploy import SyncPlan
from edgeface.protocol.messages import (
    DecommissionRequest,
    DoorHandshake,
    OperationResult,
    SetAccessRequest,
)
from edgeface.storage.site.access_list_builder import build_access_list
from edgeface.storage.site.database import SiteTransaction
from edgeface.storage.site.records import DoorRecord, SiteSnapshot


def mark_door_deleted(transaction: SiteTransaction, address: str) -> None:
    """Detach the door at `address` from its id, and queue the decommissioning of its device."""
    door = transaction.snapshot.doors[address]
    if door.is_deleted:
        return
    # Release 0.1.0 recorded only the `bundle` of a door that it had deployed to.
    if not (door.last_seen_time or door.key or (door.bundle and not door.id)):
        transaction.record_door_removal(address)
        return
    transaction.snapshot.doors[address] = replace(
        door, is_deleted=True, id="", access_state=None, revoked=(), reinstatements={}
    )
    # The empty list needs a revision that no bundle or earlier sync has.
    transaction.save_snapshot(force_revision=True)


def cancel_deletion(transaction: SiteTransaction, address: str) -> None:
    """Make the deleted door at `address`, if any, a new door that keeps its pending erasures."""
    doors = transaction.snapshot.doors
    if (door := doors.get(address)) and door.is_deleted:
        doors[address] = DoorRecord(address, bundle=door.bundle, erasures=door.erasures)


def is_same_device(door: DoorRecord, handshake: DoorHandshake) -> bool:
    """Return whether `door` last reported the device that `handshake` describes.

    The key alone is not enough, because a backup or an SD card clone copies it to another device.
    """
    return door.key == handshake.door_key.hex() and door.device_id in ("", handshake.device_id)


def remove_old_addresses(transaction: SiteTransaction, handshake: DoorHandshake) -> list[str]:
    """Remove and return the deleted addresses of the device in service that sent `handshake`."""
    addresses = [
        door.address
        for door in transaction.snapshot.doors.values()
        if door.is_deleted and _is_alias(door, handshake)
    ]
    for address in addresses:
        transaction.record_door_removal(address)
    return addresses


def build_decommission_plan(
    snapshot: SiteSnapshot,
    address: str,
    handshake: DoorHandshake,
    actor: str,
    stale_site_message: str | None,
) -> SyncPlan:
    """Return the plan for the device that sent `handshake` from the deleted door's `address`.

    `stale_site_message` is set if the device has a revision that `snapshot` lacks.
    """
    if handshake.site not in (None, snapshot.settings.site):
        return _build_local_plan(True, "belongs to another site, and is left unchanged")
    if stale_site_message:  # a later revision may have added the door again
        return _build_local_plan(False, stale_site_message)
    deleted_door = snapshot.doors[address]
    if not _is_recorded_device(deleted_door, handshake):
        return _build_local_plan(False, "is now another device, which is left unchanged")
    access_list = build_access_list(snapshot)
    for door in (door for door in snapshot.doors.values() if door.id):
        if _is_alias(door, handshake) or _have_same_device(door, deleted_door):
            summary = f"is the door {door.name!r} at {door.address}, and stays in service"
            return _build_local_plan(True, summary)
        is_replacement = (
            door.id == handshake.door_id if handshake.door_id else door.name == deleted_door.name
        )
        if is_replacement and not (door.key and door.revision_number):
            # The target of the move may be a typo, or this device. One-time PINs are for it alone.
            members = tuple(member for member in access_list.members if not member.once)
            summary = f"stays in service until its replacement {door.address} has the access list"
            return SyncPlan(
                SetAccessRequest(replace(access_list, members=members), actor=actor),
                local_results=(OperationResult(False, summary),),
            )
    empty_list = replace(
        access_list, members=(), groups=(), holidays=(), door_names={}, group_names={}
    )
    return SyncPlan(decommission=DecommissionRequest(empty_list, actor))


def _build_local_plan(is_complete: bool, summary: str) -> SyncPlan:
    """Return a plan without requests. With `is_complete`, the site drops the door's record."""
    return SyncPlan(local_results=(OperationResult(is_complete, summary),))


def _is_recorded_device(door: DoorRecord, handshake: DoorHandshake) -> bool:
    """Return whether `handshake` is from the device of `door`, whose address may be reassigned."""
    # A device that has lost its database has a new key and no site.
    return door.key in ("", handshake.door_key.hex()) or (
        handshake.site is None and door.reported_name == handshake.name
    )


def _is_alias(door: DoorRecord, handshake: DoorHandshake) -> bool:
    return is_same_device(door, handshake) and door.reported_name == handshake.name


def _have_same_device(first_door: DoorRecord, second_door: DoorRecord) -> bool:
    """Return whether both records last reported one device, which may have changed since."""
    first_identity, second_identity = (
        (door.key, door.device_id, door.reported_name) for door in (first_door, second_door)
    )
    return bool(first_door.key and first_door.device_id) and first_identity == second_identity

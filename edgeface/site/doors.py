"""Manages a site's doors, and syncs the access list, erasures and bundles to them."""

import logging
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from msgspec.structs import replace

from edgeface.access.access_list import MAX_NAME_LENGTH
from edgeface.bundle.manifest import Manifest
from edgeface.protocol.client.connection import DoorConnection, validate_address
from edgeface.protocol.client.deploy import DoorSyncResult, sync_door
from edgeface.protocol.messages import (
    ErasureSearchTerms,
    OperationResult,
)
from edgeface.site import deleted_doors, door_names
from edgeface.site.door_sync import SyncRun, unregister_addresses
from edgeface.site.people import NotFoundError
from edgeface.site.site_discovery import list_missing_doors
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import DoorRecord, ErasureRecord

log = logging.getLogger(__name__)


def add_door(site: Site, address: str) -> DoorRecord:
    """Add the door at `address`. `update_doors` then sends it the access list and newest bundle."""
    with site.open_transaction() as transaction:
        deleted_doors.cancel_deletion(transaction, address)
        if address not in transaction.snapshot.doors:
            transaction.snapshot.doors[address] = DoorRecord(validate_address(address))
            transaction.append_journal_entry("door", detail=f"{address}: added")
        return transaction.snapshot.doors[address]


def remove_door(site: Site, address: str) -> None:
    """Delete `address`, and its door if that has no other address. See `decommission_doors`.

    Raise ConflictError if a rule refers to the door and `address` is its only address.
    """
    with site.open_transaction() as transaction:
        doors = transaction.snapshot.doors
        if address not in doors:
            raise NotFoundError(
                f"unknown door {address!r}; known doors: {', '.join(doors) or 'none'}",
                address=address,
            )
        door_id = doors[address].id
        deleted_doors.mark_door_deleted(transaction, address)
        if door_id and all(door.id != door_id for door in doors.values()):
            door_names.delete_door_id(transaction, door_id)


def decommission_doors(
    site: Site, addresses: Collection[str], *, is_gone: bool = False
) -> list[DoorSyncResult]:
    """Send an empty access list to the deleted doors at `addresses`, and remove those that confirm.

    Every later sync retries the others, unless `is_gone` states that their devices no longer exist.
    """
    doors = site.read_snapshot().doors
    results = SyncRun(site, adds_doors=False).sync_doors(
        address for address in addresses if address in doors and doors[address].is_deleted
    )
    for result in results:
        if is_gone and not result.ok:
            result.results = [OperationResult(True, "removed without an empty access list")]
    with site.open_transaction() as transaction:
        doors = transaction.snapshot.doors
        for address in addresses:
            if is_gone and address in doors and doors[address].is_deleted:
                transaction.record_door_removal(address)
    unregister_addresses(transaction.snapshot, set(addresses) - doors.keys())
    return results


def cancel_deletions(site: Site, addresses: Iterable[str]) -> None:
    """Treat the deleted doors among `addresses` as new doors, instead of decommissioning them."""
    with site.open_transaction() as transaction:
        for address in addresses:
            deleted_doors.cancel_deletion(transaction, address)


def push_access_list(
    site: Site, addresses: Iterable[str] | None = None, *, reinstate: str | None = None
) -> list[DoorSyncResult]:
    """Send the access list and erasures, but no bundle, to `addresses` (None: all doors).

    `reinstate` is the id of a person whose door-local revocation is to be cancelled. An
    unreachable door receives that request at its next sync.
    """
    if reinstate:
        queue_reinstatement(site, reinstate)
    if addresses is None:
        restore_missing_doors(site)
    return SyncRun(site, reinstate=reinstate).sync_doors(addresses)


def queue_reinstatement(site: Site, person_id: str, addresses: Iterable[str] | None = None) -> None:
    """Make the next sync of `addresses` (None: all) cancel the local revocation of `person_id`."""
    with site.open_transaction() as transaction:
        doors = transaction.snapshot.doors
        for address in doors.keys() & (doors if addresses is None else addresses):
            reinstatements = doors[address].reinstatements | {person_id: time.time()}
            doors[address] = replace(doors[address], reinstatements=reinstatements)


def restore_missing_doors(site: Site) -> None:
    """Add the doors registered on this host but absent from the restored database of `site`."""
    for address in list_missing_doors(site):
        log.warning(
            "warning: the site database lacked the door %s, so it may be an old copy; the door "
            "is added again (`deploy --forget` removes it)",
            address,
        )
        add_door(site, address)


def refresh_door_states(site: Site) -> None:
    """Record the revision and bundle that each door of `site` reports, without updating either."""
    restore_missing_doors(site)
    SyncRun(site).fetch_handshakes()


def update_doors(
    site: Site,
    addresses: Iterable[str] | None = None,
    *,
    replace: bool = False,
    searched_erasure: ErasureRecord | None = None,
) -> list[DoorSyncResult]:
    """Sync as `push_access_list` does, then send each door its assigned bundle if outdated.

    Each door also searches its database for the pending name and cards of `searched_erasure`.
    `replace` is as for `deploy_bundle`.
    """
    search_terms = {}
    if (
        (erasure := searched_erasure)
        and erasure.pending_name
        and erasure.pending_name != erasure.id
    ):
        name = erasure.pending_name[:MAX_NAME_LENGTH]
        search_terms[erasure.id] = ErasureSearchTerms(name, erasure.pending_cards)
    if addresses is None:
        restore_missing_doors(site)
    return SyncRun(
        site, sends_assigned_bundles=True, replace=replace, search_terms=search_terms
    ).sync_doors(addresses)


def deploy_bundle(
    site: Site, bundle: Path, manifest: Manifest, addresses: Iterable[str], *, replace: bool = False
) -> list[DoorSyncResult]:
    """Sync as `push_access_list` does, then send `bundle` to `addresses`.

    `replace` overwrites a door's access list even if its revision history has diverged.
    """
    cancel_deletions(site, addresses := list(addresses))
    return SyncRun(site, bundle, {bundle: manifest}, replace=replace).sync_doors(addresses)


def sync_connected_door(
    site: Site, connection: DoorConnection, address: str, *, with_bundle: bool
) -> DoorSyncResult:
    """Sync the door at `address` over `connection`, including its bundle if `with_bundle`."""
    sync_run = SyncRun(site, sends_assigned_bundles=with_bundle, adds_doors=False)
    sync_run.record_results([result := sync_door(connection, address, sync_run.build_plan)])
    return result


def record_door_offline(site: Site, address: str, error_message: str) -> None:
    """Record that the door at `address` is offline, with the connection's `error_message`."""
    SyncRun(site).record_results(
        [DoorSyncResult(address, results=[OperationResult(False, error_message)])]
    )

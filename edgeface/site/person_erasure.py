"""Erases a person from a site: first from the site database and the doors, then from all files."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from edgeface.bundle.archive import try_read_manifest
from edgeface.bundle.manifest import derive_legacy_person_id
from edgeface.common.errors import EdgefaceError
from edgeface.protocol.client.connection import validate_address
from edgeface.protocol.client.deploy import DoorSyncResult
from edgeface.protocol.messages import OperationResult
from edgeface.site import deliveries, doors, file_erasure, people
from edgeface.site.directory_copies import find_conflict_records, find_copied_directories
from edgeface.site.directory_import import drop_faces_without_photos
from edgeface.site.erasure_search import find_residual_data
from edgeface.site.file_erasure import ErasureReport
from edgeface.site.site_discovery import describe_unknown_doors
from edgeface.storage.console.redaction import redact_person_if_database_exists
from edgeface.storage.database import StorageError
from edgeface.storage.site.database import Site, SiteTransaction
from edgeface.storage.site.markers import hash_directory_name
from edgeface.storage.site.records import (
    DoorRecord,
    ErasureRecord,
    PersonRecord,
    SiteSnapshot,
    compute_erasure_hashes,
)

log = logging.getLogger(__name__)


def erase_person(
    sites: Sequence[Site],
    name_or_id: str,
    *,
    delete_photos: bool = False,
    extra_door_addresses: Sequence[str] = (),
    allow_unknown: bool = False,
    confirm_photo_deletion: Callable[[list[Path]], bool] | None = None,
    revocation_context: Callable[
        [], contextlib.AbstractContextManager[object]
    ] = contextlib.nullcontext,
    notify_doors: Callable[[Site], object] = doors.push_access_list,
    run_finish: Callable[[Site, str], ErasureReport] | None = None,
) -> tuple[ErasureReport, set[str]]:
    """Erase `name_or_id` from `sites`, their consoles and doors. Return the report and person ids.

    Access is first revoked at every site, inside `revocation_context`, and `notify_doors` sends
    each new access list. Without `delete_photos`, `confirm_photo_deletion` is then called with the
    person's directories. `run_finish` replaces `finish_erasure`, to run it in another process.
    """
    pending_erasures = []
    with revocation_context():
        for site in sites:
            people_before = site.read_snapshot().people
            person_id = begin_erasure(
                site,
                name_or_id,
                delete_photos=delete_photos,
                extra_door_addresses=extra_door_addresses,
                allow_unknown=allow_unknown,
            )
            console_report = _redact_console(site, person_id, people_before.get(person_id))
            notify_doors(site)
            pending_erasures.append((site, person_id, console_report))
    report = ErasureReport()
    for site, person_id, console_report in pending_erasures:
        if confirm_photo_deletion and not delete_photos:
            snapshot = site.read_snapshot()
            directories = file_erasure.find_person_directories(
                site, snapshot, snapshot.erasures[person_id]
            )
            if directories and confirm_photo_deletion(directories):
                begin_erasure(site, person_id, delete_photos=True)
        report.merge_report((run_finish or finish_erasure)(site, person_id))
        report.merge_report(console_report)
    return report, {person_id for _, person_id, _ in pending_erasures}


def _redact_console(site: Site, person_id: str, person: PersonRecord | None) -> ErasureReport:
    try:
        return ErasureReport(redact_person_if_database_exists(site.state_dir, person_id, person))
    except StorageError as error:  # this error must not block revocation at the doors
        return ErasureReport(failures=[f"their events in the console: {error}"])


def begin_erasure(
    site: Site,
    name_or_id: str,
    *,
    delete_photos: bool = False,
    extra_door_addresses: Iterable[str] = (),
    allow_unknown: bool = False,
) -> str:
    """Irreversibly remove `name_or_id` from the site database, and return the person id.

    Later access lists and bundles exclude the person. With `allow_unknown`, an erasure is queued
    for the doors even if `name_or_id` is not in the site database.
    """
    addresses = list(map(validate_address, extra_door_addresses))
    person_id = resolve_person_id(site, name_or_id, allow_unknown=allow_unknown)
    person = site.read_snapshot().people.get(person_id)
    copied_directories = (
        find_copied_directories(site.photo_directory / person.directory_name)
        if person and person.directory_name
        else []
    )
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        snapshot.doors |= {
            address: DoorRecord(address) for address in addresses if address not in snapshot.doors
        }
        record_erasure(
            transaction,
            person_id,
            None if name_or_id == person_id else name_or_id,
            delete_photos=delete_photos,
        )
        for directory in copied_directories:
            _deny_copied_directory(transaction, person_id, directory)
    return person_id


def record_erasure(
    transaction: SiteTransaction,
    person_id: str,
    name: str | None = None,
    *,
    delete_photos: bool = False,
) -> None:
    """Replace the record of `person_id` with a tombstone. `name` is used if it has no record."""
    snapshot = transaction.snapshot
    previous_erasure = snapshot.erasures.get(person_id, ErasureRecord(person_id))
    person = snapshot.people.get(person_id)
    names = list(filter(None, [person.name, person.roster_name] if person else [name]))
    conflict_records = find_conflict_records(snapshot, names[0]) if names else []
    erased_ids = {person_id, *(record.id for record in conflict_records)}
    for erased_id in erased_ids:
        transaction.delete_person(erased_id)
    name_hashes = {
        name_hash
        for erased_name in (*names, *(record.name for record in conflict_records))
        for name_hash in compute_erasure_hashes(erased_name, person.external_id if person else None)
    }
    if person:  # a former name may now belong to another person
        for other in snapshot.people.values():
            name_hashes -= compute_erasure_hashes(other.name)
    snapshot.erasures[person_id] = ErasureRecord(
        person_id,
        tuple(sorted({*previous_erasure.name_hashes, *name_hashes})),
        delete_photos or (previous_erasure.delete_photos and bool(previous_erasure.pending_name)),
        names[0] if names else previous_erasure.pending_name or person_id,
        person.cards if person else previous_erasure.pending_cards,
    )
    for duplicate in [
        other for other in snapshot.people.values() if other.same_face_as in erased_ids
    ]:
        transaction.update_person(duplicate, same_face_as=None, revoked=True)
    for erased_id in {*erased_ids, *deliveries.pop_withdrawn_ids(snapshot, name_hashes)}:
        snapshot.erasures.setdefault(erased_id, ErasureRecord(erased_id))
        _queue_door_erasures(snapshot, erased_id)
    transaction.append_journal_entry("erase", person_id)


def _deny_copied_directory(transaction: SiteTransaction, person_id: str, directory: Path) -> None:
    """Deny face access through `directory`, a copy of the directory of the erased `person_id`."""
    snapshot = transaction.snapshot
    if owner := snapshot.find_person_by_name(directory.name):
        # The copy may be intentional, so use a revocation, which is reversible.
        transaction.update_person(owner, revoked=True)
        transaction.append_journal_entry("revoke", owner.id, "has an erased person's photos")
        log.warning(
            "warning: %r has the same photos, and is now revoked; erase that name too, or use "
            "`revoke --undo`",
            owner.name,
        )
    else:
        erasure = snapshot.erasures[person_id]
        name_hashes = {*erasure.name_hashes, hash_directory_name(directory)}
        snapshot.erasures[person_id] = replace(erasure, name_hashes=tuple(sorted(name_hashes)))


def _queue_door_erasures(snapshot: SiteSnapshot, person_id: str) -> None:
    """Queue a new erasure request for `person_id` for the next sync of every door."""
    for address, door in snapshot.doors.items():
        request_ids = door.erasures | {person_id: os.urandom(8).hex()}
        snapshot.doors[address] = replace(door, erasures=request_ids)


def resolve_person_id(site: Site, name_or_id: str, *, allow_unknown: bool = False) -> str:
    """Return the id for `name_or_id`: a person, an erased person or a withdrawn delivery.

    Unless `allow_unknown` is set, an unknown name raises NotFoundError, so that a typo is not
    reported as a successful erasure.
    """
    try:
        return people.resolve_person(site, name_or_id).id
    except people.NotFoundError as error:
        snapshot, name_hash = site.read_snapshot(), derive_legacy_person_id(name_or_id)
        erasures = sorted(snapshot.erasures.values(), key=lambda erasure: not erasure.pending_name)
        if matching_ids := [
            erasure.id
            for erasure in erasures
            if name_or_id == erasure.id or name_hash in erasure.name_hashes
        ]:
            return matching_ids[0]
        if delivery_id := dict(snapshot.settings.withdrawn_deliveries).get(name_hash):
            return delivery_id
        if allow_unknown:
            return snapshot.allocate_person_id(name_or_id)
        raise people.NotFoundError(
            f"{error} (--anyway sends the erasure to the doors regardless)", name=name_or_id[:100]
        ) from None


def finish_erasure(site: Site, person_id: str) -> ErasureReport:
    """Delete the files of `person_id`, retrain the affected bundles, and update the doors."""
    # Wait for any training run in progress, which may still write a bundle with this person.
    with site.acquire_work_lock():
        snapshot = site.read_snapshot()
        affected_outputs = [
            output
            for output in snapshot.list_active_outputs()
            if (manifest := try_read_manifest(site.resolve_stored_path(output.path))) is None
            or manifest.get_person_ids() & snapshot.erasures.keys()
            or output.release != manifest.release  # after `recover`, the doors run another bundle
        ]
        report = file_erasure.remove_person_files(site, person_id)
    if affected_outputs:  # an erasure cannot wait for other people's photos
        drop_faces_without_photos(site)
    for output in (
        affected_outputs
        if any(person.directory_name for person in snapshot.people.values())
        else ()
    ):
        from edgeface.site.training import train_site

        try:
            training_result = train_site(site, output)
        except (EdgefaceError, OSError) as error:
            report.failures.append(
                f"retraining without them failed; fix this and erase again: {error}"
            )
        else:
            report.done.append(
                f"retrained {training_result.bundle} without them, with a new report"
            )
            # Log other people's changes, because `report` may be given to the erased person.
            for line in training_result.changes.format_lines():
                log.info("other change in that bundle: %s", line)
    # A door lists its remaining copies only in response to a new request id.
    with site.open_transaction() as transaction:
        _queue_door_erasures(transaction.snapshot, person_id)
    erasure = snapshot.erasures[person_id]
    for result in doors.update_doors(site, searched_erasure=erasure):
        _add_sync_result(report, result, person_id)
    report.remaining_copies += find_residual_data(site, erasure)
    _report_unknown_doors(report, site)
    return report


def add_door_response(report: ErasureReport, address: str, erasure_result: OperationResult) -> None:
    """Add `erasure_result`, the response of the door at `address`, to `report`."""
    report.done.append(f"{address}: {erasure_result.summary}")
    report.remaining_copies += [f"{address}: {note}" for note in erasure_result.notes]
    if erasure_result.is_erasure_pending:
        report.failures.append(report.remaining_copies.pop(-len(erasure_result.notes)))


def _add_sync_result(report: ErasureReport, result: DoorSyncResult, person_id: str) -> None:
    address = result.address
    if not result.is_reachable:
        report.failures.append(
            f"{address} MAY STILL GRANT ACCESS until `edgeface erase` or `deploy` reaches it: "
            + result.results[-1].summary
        )
        return
    for operation_result in result.results:
        (report.done if operation_result.ok else report.failures).append(
            f"{address}: {operation_result.summary}"
        )
    if result.is_decommissioned:  # its empty access list includes the erasure
        return
    erasure_result = result.erasures.get(person_id)
    if erasure_result and erasure_result.ok:
        add_door_response(report, address, erasure_result)
    elif person_id in result.already_erased_ids:
        report.done.append(f"{address}: its records were already cleared")
    else:
        reason = erasure_result.summary if erasure_result else "the door did not accept the request"
        report.failures.append(
            f"{address}: its records ({reason}); run `sudo edgeface erase` on it"
        )


def _report_unknown_doors(report: ErasureReport, site: Site) -> None:
    if reason := describe_unknown_doors(site):
        report.failures.append(
            f"any door MAY STILL GRANT ACCESS: {reason}. Erase again with --door DOOR"
        )
    elif not site.read_snapshot().doors:
        report.remaining_copies.append(
            "any door where a bundle was installed manually: specify it with --door"
        )

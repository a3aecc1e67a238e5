"""One sync of a site with its doors: plans each door's updates, and records the results."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from edgeface.access.access_list import MAX_HISTORY_LENGTH
from edgeface.bundle.archive import try_read_manifest
from edgeface.bundle.manifest import Manifest
from edgeface.protocol.client.deploy import DoorSyncResult, SyncPlan, sync_doors
from edgeface.protocol.client.known_doors import (
    delete_known_door,
    load_known_doors,
    record_door_site,
)
from edgeface.protocol.messages import (
    CheckpointRequest,
    DoorHandshake,
    ErasureSearchTerms,
    OperationResult,
    ReinstateRequest,
    SetAccessRequest,
)
from edgeface.site import deleted_doors, door_names
from edgeface.site.credential_reports import find_lost_revocations, import_credential_states
from edgeface.site.directory_import import detach_reserved_directories
from edgeface.site.door_matching import match_door
from edgeface.site.door_status import was_rolled_back
from edgeface.site.people import NotFoundError
from edgeface.storage.site import access_list_builder
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import DoorRecord, SiteSnapshot


def unregister_addresses(snapshot: SiteSnapshot, addresses: Iterable[str]) -> None:
    """Remove `addresses` from doors.json, unless they now belong to another site."""
    for address in addresses:
        if (door := load_known_doors().get(address)) and door.site in (
            None,
            snapshot.settings.site,
        ):
            delete_known_door(address)


def _find_bundle_defect(manifest: Manifest, snapshot: SiteSnapshot) -> str | None:
    """Return the reason that the bundle with `manifest` must not be deployed, or None."""
    if manifest.get_person_ids() & snapshot.erasures.keys():
        return "contains a person who has been erased"
    access_list = manifest.access
    if access_list.site is None:
        return "predates the site database"
    if access_list.revision not in snapshot.history:
        return f"is over {MAX_HISTORY_LENGTH} revisions old"
    return None


@dataclass
class SyncRun:
    """One sync run over a set of doors."""

    site: Site
    bundle: Path | None = None
    manifests: dict[Path, Manifest | None] = field(default_factory=dict)
    sends_assigned_bundles: bool = False
    # False for background syncs, which may overlap the deletion of their door.
    adds_doors: bool = True
    replace: bool = False
    reinstate: str | None = None
    search_terms: dict[str, ErasureSearchTerms] = field(default_factory=dict)  # by person id

    def __post_init__(self) -> None:
        self._sent_releases: dict[str, int] = {}  # bundle release by door address
        self._new_addresses: set[str] = set()
        self._planned_deletions: set[str] = set()
        self._removed_addresses: set[str] = set()  # deleted doors that need no more requests
        self._has_new_revision = False  # a door's handshake changed the access list

    def sync_doors(self, addresses: Iterable[str] | None) -> list[DoorSyncResult]:
        """Sync `addresses` (None: all doors) and record the results."""
        if addresses is None:
            self.adds_doors = False
        doors = self.site.read_snapshot().doors
        addresses = list(doors if addresses is None else addresses)
        deleted_addresses = {door.address for door in doors.values() if door.is_deleted}
        results = sync_doors(
            [address for address in addresses if address not in deleted_addresses], self.build_plan
        )
        self.record_results(results)
        # Deleted doors come last, because one may be an old address of a door in service.
        if deleted_addresses.intersection(addresses):
            self.adds_doors = False
            deleted_addresses.intersection_update(addresses, self.site.read_snapshot().doors)
            self.record_results(deletions := sync_doors(sorted(deleted_addresses), self.build_plan))
            results += deletions
        if self._has_new_revision:  # resend to the doors synced before the new revision
            latest_number = self.site.read_revision_number()
            outdated_results = {
                result.address: result
                for result in results
                if (result.revision_number or latest_number) < latest_number
            }
            for retry in SyncRun(self.site).sync_doors(outdated_results):
                failures = [operation for operation in retry.results if not operation.ok]
                outdated_results[retry.address].results += failures
        return results

    def fetch_handshakes(self) -> None:
        """Record each door's handshake, or that it is offline."""

        def build_empty_plan(address: str, handshake: DoorHandshake) -> SyncPlan:
            if plan := self._build_plan_if_deleted(address, handshake):
                return plan
            snapshot, _ = self._record_handshake(address, handshake)
            door = snapshot.doors[address]
            problem = self._describe_stale_site(address, handshake, snapshot) or (
                None if door.is_offline else door.problem
            )
            return SyncPlan(
                local_results=(OperationResult(False, problem),) if problem else (),
                checkpoint=self._build_checkpoint(snapshot, door, handshake),
            )

        self.record_results(sync_doors(self.site.read_snapshot().doors, build_empty_plan))

    def build_plan(self, address: str, handshake: DoorHandshake) -> SyncPlan:
        """Return the sync plan for the door at `address`, given its `handshake`."""
        if plan := self._build_plan_if_deleted(address, handshake):
            return plan
        snapshot, name_warning = self._record_handshake(address, handshake)
        door, access_list = snapshot.doors[address], access_list_builder.build_access_list(snapshot)
        preliminary_results = [OperationResult(True, name_warning)] if name_warning else []
        # `has_revision` also finds revisions older than those in `access_list.history`.
        is_known_revision = handshake.revision and self.site.has_revision(handshake.revision)
        is_far_behind = is_known_revision and not access_list.is_descendant_of(
            handshake.revision or ""
        )
        replaced_revision = handshake.revision if self.replace or is_far_behind else None
        bundle = self._select_bundle(snapshot, door, handshake)
        if bundle and self.sends_assigned_bundles and was_rolled_back(snapshot, door):
            preliminary_results.append(
                OperationResult(True, f"rolled back from {bundle}, so it was not sent again")
            )
            bundle = None
        elif bundle and (manifest := self.manifests[bundle]):
            self._sent_releases[address] = manifest.release
            if defect := _find_bundle_defect(manifest, snapshot):
                is_installed = manifest.release == handshake.release
                is_acceptable = (
                    is_installed and not manifest.get_person_ids() & snapshot.erasures.keys()
                )
                error_message = f"{bundle} {defect}, so it was not sent; train again"
                preliminary_results.append(
                    OperationResult(
                        is_acceptable, "already has the bundle" if is_acceptable else error_message
                    )
                )
                bundle = None
        return SyncPlan(
            SetAccessRequest(access_list, replaced_revision, self.site.actor, door.id),
            bundle,
            door.erasures,
            tuple(preliminary_results),
            tuple(
                ReinstateRequest(
                    person_id,
                    self.site.actor[:100],
                    None if person_id == self.reinstate else abs(time.time() - request_time),
                )
                for person_id, request_time in door.reinstatements.items()
            ),
            self._describe_stale_site(address, handshake, snapshot),
            self.search_terms,
            self._build_checkpoint(snapshot, door, handshake),
        )

    def _build_plan_if_deleted(self, address: str, handshake: DoorHandshake) -> SyncPlan | None:
        if not self.site.is_door_deleted(address):
            return None
        self._planned_deletions.add(address)
        snapshot = self.site.read_snapshot()
        stale_site_message = self._describe_stale_site(address, handshake, snapshot)
        return deleted_doors.build_decommission_plan(
            snapshot, address, handshake, self.site.actor, stale_site_message
        )

    def _build_checkpoint(
        self, snapshot: SiteSnapshot, door: DoorRecord, handshake: DoorHandshake
    ) -> CheckpointRequest | None:
        if handshake.site not in (None, snapshot.settings.site):
            return None
        return CheckpointRequest(door.checkpoint_number, door.lost_revocations, self.site.actor)

    def _describe_stale_site(
        self, address: str, handshake: DoorHandshake, snapshot: SiteSnapshot
    ) -> str | None:
        """Return an error message if the door has a revision of this site not in `snapshot`."""
        if handshake.site != snapshot.settings.site or self.site.has_revision(
            handshake.revision or ""
        ):
            return None
        return (
            "the door has a newer access list than this site database, which is a stale copy; "
            f"`edgeface recover {address}` merges them"
        )

    def record_results(self, results: list[DoorSyncResult]) -> None:
        """Store `results` in the site database."""
        with self.site.open_transaction() as transaction:
            doors = transaction.snapshot.doors
            for result in [result for result in results if result.address in doors]:
                door = doors[result.address]
                if door.is_deleted and result.address in self._planned_deletions and result.ok:
                    transaction.record_door_removal(result.address)
                    self._removed_addresses.add(result.address)
                    result.is_decommissioned = True
                    continue
                responses = (*result.results, *result.erasures.values())
                problem = next(
                    (response.summary for response in responses if not response.ok), None
                )
                door = replace(
                    door,
                    problem=problem,
                    is_offline=not result.is_reachable,
                    access_state=result.access_state or door.access_state,
                )
                if result.checkpoint_number:
                    checkpoint_number = max(door.checkpoint_number, result.checkpoint_number)
                    door = replace(door, checkpoint_number=checkpoint_number, lost_revocations=())
                if answers := result.reinstatements:
                    door = replace(
                        door,
                        revoked=tuple(item for item in door.revoked if not answers.get(item)),
                        reinstatements={
                            person_id: request_time
                            for person_id, request_time in door.reinstatements.items()
                            if person_id not in answers
                        },
                    )
                if result.revision_number is not None:
                    door = replace(
                        door, revision_number=max(door.revision_number, result.revision_number)
                    )
                if result.installed_bundle:
                    stored_path, release = (
                        self.site.build_stored_path(result.installed_bundle),
                        self._sent_releases[result.address],
                    )
                    outputs = transaction.snapshot.outputs
                    matching_paths = (
                        output.path for output in outputs.values() if output.release == release
                    )
                    original_path = None if stored_path in outputs else next(matching_paths, None)
                    door = replace(door, bundle=stored_path, copy_of=original_path, release=release)
                    transaction.append_journal_entry("deploy", detail=result.address)
                doors[result.address] = door
                # Remove a new door that accepted no update: it does not belong to this site.
                if (
                    result.address in self._new_addresses
                    and result.revision_number is None
                    and not result.installed_bundle
                ):
                    del doors[result.address]
                    door_names.discard_unused_id(transaction.snapshot, door.id)
        unregister_addresses(transaction.snapshot, self._removed_addresses)
        record_door_site(
            [result.address for result in results if result.revision_number is not None],
            transaction.snapshot.settings.site,
            self.site.photo_directory,
        )

    def _record_handshake(
        self, address: str, handshake: DoorHandshake
    ) -> tuple[SiteSnapshot, str | None]:
        """Record `handshake` before sending updates, so a concurrent erasure includes the door.

        Return the snapshot, and a warning about the door's name or None.
        """
        replaces_list = self.replace and not self.site.has_revision(handshake.revision or "")
        with self.site.open_transaction() as transaction:
            detach_reserved_directories(transaction)
            snapshot, known_door = transaction.snapshot, transaction.snapshot.doors.get(address)
            if known_door.is_deleted if known_door else not self.adds_doors:
                raise NotFoundError(f"the door at {address} has been deleted", address=address)
            revision_number = snapshot.revision_number
            door_id, name_warning = match_door(transaction, address, handshake)
            lost_revocations = (
                find_lost_revocations(snapshot, known_door, handshake)
                if known_door and known_door.id == door_id
                else ()
            )
            door = snapshot.doors[address] = replace(
                known_door or DoorRecord(address),
                id=door_id,
                name=snapshot.door_names[door_id],
                reported_name=handshake.name,
                key=handshake.door_key.hex(),
                release=handshake.release,
                rejected_release=handshake.rejected_release,
                last_seen_time=time.time(),
                revoked=tuple(sorted({*handshake.revoked_ids, *lost_revocations})),
                lost_revocations=lost_revocations,
                access_state=handshake.access_state,
                device_id=handshake.device_id,
                checkpoint_number=known_door.checkpoint_number
                if known_door and deleted_doors.is_same_device(known_door, handshake)
                else 0,
            )
            self._removed_addresses.update(
                deleted_doors.remove_old_addresses(transaction, handshake)
            )
            door = snapshot.doors[address] = replace(
                door,
                # May decrease: a door restored from a backup reports an older revision.
                revision_number=transaction.find_revision_number(handshake.revision) or 0,
                reinstatements={
                    person_id: request_time
                    for person_id, request_time in door.reinstatements.items()
                    if person_id in door.revoked
                    and (person := snapshot.people.get(person_id))
                    and not person.revoked
                },
            )
            if known_door is None:
                self._new_addresses.add(address)
            import_credential_states(
                transaction, handshake, door, known_door, replaces_list=replaces_list
            )
        if snapshot.revision_number > revision_number:
            self._has_new_revision = True
        return snapshot, name_warning

    def _select_bundle(
        self, snapshot: SiteSnapshot, door: DoorRecord, handshake: DoorHandshake
    ) -> Path | None:
        output = snapshot.get_output_for_door(door) if self.sends_assigned_bundles else None
        if output is None or (output.release and output.release == handshake.release):
            return self.bundle
        if (path := self.site.resolve_stored_path(output.path)) not in self.manifests:
            self.manifests[path] = try_read_manifest(path)
        return path if self.manifests[path] else None

"""Installation and rollback of bundles on the door."""

import dataclasses
import time
from pathlib import Path

from edgeface.bundle.archive import Bundle, BundleError, parse_bundle
from edgeface.bundle.manifest import Manifest
from edgeface.bundle.signing import get_public_key
from edgeface.bundle.slot_index import BundleSlot, format_release
from edgeface.bundle.slots import SlotManager, build_slot
from edgeface.bundle.trust import read_trusted_keys
from edgeface.common.errors import EdgefaceError
from edgeface.config.schema import Config
from edgeface.protocol.messages import OperationResult
from edgeface.provision import access_updates, erasure
from edgeface.provision.update_lock import open_database_for_update
from edgeface.service import control_socket
from edgeface.storage.door import (
    access_lists,
    audit,
    identity,
    members,
    revision_ordering,
    revoked_faces,
)
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.door.revision_ordering import RevisionRelation
from edgeface.storage.ownership import impersonate_owner

CONFIRMATION_TIMEOUT_SECONDS = 60.0
CAMERA_TIMEOUT_SECONDS = 3.0  # timeout of `install_bundle` while the camera has a fault


class BundleSelfTest:
    """A callable that loads a bundle as the service does, and raises BundleError on failure.

    Afterwards, `checks_liveness` is whether the bundle supports presentation attack detection.
    """

    def __init__(self, state_dir: Path | None = None) -> None:
        self._state_dir = state_dir
        self.checks_liveness = False

    def __call__(self, bundle: Bundle) -> None:
        try:
            from edgeface.bundle.precision import select_fastest_embedder
            from edgeface.recognition.recognizer import Recognizer
            from edgeface.vision.network import enable_low_memory_mode

            enable_low_memory_mode()
            recognizer = Recognizer(select_fastest_embedder(bundle, self._state_dir))
            recognizer.run_self_test()
        except ImportError as error:
            raise BundleError(
                f"the bundle requires the module {error.name}, which is not installed on this "
                "door; install it, or train with --recipe lean"
            ) from error
        except BundleError:
            raise
        except Exception as error:
            raise BundleError(
                f"the bundle of release {bundle.manifest.release} failed its self-test: {error!r}"
            ) from error
        self.checks_liveness = recognizer.checks_liveness


def install_bundle(
    config: Config,
    content: bytes,
    actor: str,
    *,
    wait: bool = True,
    replace: bool = False,
    allow_older: bool = False,
    original_signer: bytes | None = None,
) -> OperationResult:
    """Verify, self-test and activate the bundle file `content`.

    `wait` waits for the running service to confirm the bundle. `replace` overrides the revision
    checks; `allow_older` only permits an older model. If `original_signer`, from a backup, is
    trusted, `content` may have the door's own signature, as after an erasure. Raise
    UpdateRejectedError or BundleError if the bundle is rejected, here or by the service.
    """
    state_dir, slots = config.state_dir, SlotManager(config.state_dir)
    try:
        bundle = _parse_trusted_bundle(state_dir, content, original_signer)
        slot, manifest = build_slot(content, bundle), bundle.manifest
        with DoorDatabase(state_dir) as database:
            _validate_bundle_update(config, database, slot, manifest, replace, allow_older)
        # The slow self-test runs outside the update lock so that it cannot delay a revocation. The
        # update is therefore validated again under the lock.
        with impersonate_owner(state_dir):
            BundleSelfTest(state_dir)(bundle)
        description = f"the bundle of {format_release(slot.release)}"
        with open_database_for_update(state_dir) as database:
            relation = _validate_bundle_update(
                config, database, slot, manifest, replace, allow_older
            )
            previous_slot = _get_current_slot(slots)
            notes = _activate_bundle(config, database, slot, content, manifest, relation, actor)
            audit.record_entry(database, "install", f"installed {description}", actor)
            notes += _build_revocation_warnings(database, manifest)
    except (BundleError, access_updates.UpdateRejectedError) as error:
        cause = error.cause if isinstance(error, access_updates.UpdateRejectedError) else str(error)
        with DoorDatabase(state_dir) as database:
            audit.record_entry(database, "install", "bundle rejected", actor, detail=cause)
        raise
    with impersonate_owner(state_dir):
        service_status = (
            _wait_for_confirmation(state_dir, slot)
            if wait
            else "confirmation by the service is pending"
        )
    if warning := config.build_rules().get_mode_warning(checks_liveness=bundle.checks_liveness):
        notes.append(warning)
    verb = "already has" if slot == previous_slot else "installed"
    people_summary = "1 person" if len(manifest.people) == 1 else f"{len(manifest.people)} people"
    return OperationResult(
        True, f"{verb} {description} with {people_summary}; {service_status}", tuple(notes)
    )


def _parse_trusted_bundle(state_dir: Path, content: bytes, original_signer: bytes | None) -> Bundle:
    trusted_keys = _require_trusted_keys(state_dir)
    if original_signer is None or original_signer not in trusted_keys:
        return parse_bundle(content, trusted_keys)
    with DoorDatabase(state_dir) as database:
        door_key = get_public_key(identity.load_door_key(database))
    bundle = parse_bundle(content, (original_signer, door_key))
    return dataclasses.replace(bundle, signer=original_signer)


def _require_trusted_keys(state_dir: Path) -> frozenset[bytes]:
    if trusted_keys := read_trusted_keys(state_dir):
        return trusted_keys
    raise BundleError(
        f"this door trusts no key yet: state_dir {state_dir} has no trusted keys; "
        "run `edgeface key` on the admin host, "
        "then `sudo edgeface trust KEY` on the door"
    )


def _validate_bundle_update(
    config: Config,
    database: DoorDatabase,
    slot: BundleSlot,
    manifest: Manifest,
    replace: bool,
    allow_older: bool,
) -> RevisionRelation:
    slots = SlotManager(config.state_dir)
    relation = access_updates.validate_access_list(
        config, database, manifest.access, replace=replace
    )
    if slot == (current_slot := _get_current_slot(slots)):
        return relation
    if _contains_erased_person(database, manifest):
        raise BundleError(
            f"the bundle (revision {manifest.access.number}) "
            "contains a person who was erased at this door; "
            "run `edgeface erase` on the admin host, and deploy the resulting bundle"
        )
    if replace:
        return relation
    if not allow_older and revision_ordering.is_older_model(database, manifest.access):
        raise access_updates.UpdateRejectedError(
            f"rejected: the bundle (revision {manifest.access.number}) is older than "
            "one previously installed on this door"
        )
    current_manifest = (
        slots.read_manifest(current_slot)
        if current_slot and access_lists.get_revoked_ids(database)
        else None
    )
    if current_manifest and (
        unmatchable_ids := revoked_faces.find_unmatchable_ids(database, current_manifest, manifest)
    ):
        raise access_updates.UpdateRejectedError(
            "rejected: with this bundle's recipe the door could no longer match the faces of "
            f"revoked people who are not enrolled in it (count: {len(unmatchable_ids)})",
            f"restore the photos of {_format_names(database, unmatchable_ids)}, "
            "or erase them, and train again",
        )
    return relation


def _activate_bundle(
    config: Config,
    database: DoorDatabase,
    slot: BundleSlot,
    content: bytes,
    manifest: Manifest,
    relation: RevisionRelation,
    actor: str,
) -> list[str]:
    """Apply `manifest.access` to `database`, activate `slot`, and return warnings for the admin.

    `manifest.access` is applied first, so that a crash cannot leave revoked access in effect.
    """
    slots = SlotManager(config.state_dir)
    notes = access_updates.apply_access_list(config, database, manifest.access, relation, actor)
    index = slots.read_index()
    outgoing_manifests = {
        outgoing_slot: slots.read_manifest(outgoing_slot)
        for outgoing_slot in (index.previous, index.current)
        if outgoing_slot
    }
    for slot_manifest in filter(None, (*outgoing_manifests.values(), manifest)):
        revoked_faces.save_revoked_templates(database, slot_manifest)
    revision_ordering.record_model_revision(database, manifest.access.number)
    is_valid_fallback = {
        outgoing_slot: bool(slot_manifest and not _contains_erased_person(database, slot_manifest))
        for outgoing_slot, slot_manifest in outgoing_manifests.items()
    }
    slots.activate_slot(
        slot, content, lambda outgoing_slot: is_valid_fallback.get(outgoing_slot, False)
    )
    erasure.purge_bundles(database)
    return notes


def _contains_erased_person(database: DoorDatabase, manifest: Manifest) -> bool:
    return not members.get_erased_ids(database).isdisjoint(manifest.get_person_ids())


def _build_revocation_warnings(database: DoorDatabase, manifest: Manifest) -> list[str]:
    active_ids = {member.id for member in manifest.access.members if member.status == "active"}
    if revoked_ids := active_ids & access_lists.get_revoked_ids(database):
        return [
            "still revoked (`revoke --undo` reinstates access): "
            f"{_format_names(database, revoked_ids)}"
        ]
    return []


def _format_names(database: DoorDatabase, person_ids: set[str]) -> str:
    records_by_id = {
        person_id: access_lists.find_effective_access_by_id(database, person_id)
        for person_id in person_ids
    }
    return ", ".join(
        sorted(record.name if record else person_id for person_id, record in records_by_id.items())
    )


def roll_back_bundle(config: Config, actor: str) -> OperationResult:
    """Reactivate the previous bundle in `config.state_dir` as `actor`; retain the access list."""
    slots = SlotManager(config.state_dir)
    with open_database_for_update(config.state_dir, create=False) as database:
        erasure.purge_bundles(database)
        current_slot = _get_current_slot(slots)
        if outgoing_manifest := current_slot and slots.read_manifest(current_slot):
            revoked_faces.save_revoked_templates(database, outgoing_manifest)
        slot = slots.roll_back_slot(BundleSelfTest(config.state_dir))
        summary = f"rolled back to the bundle of {format_release(slot.release)}"
        audit.record_entry(database, "rollback", summary, actor)
        erasure.purge_bundles(database)
        notes = ["access rights are unchanged"]
        if outgoing_manifest and (restored_manifest := slots.read_manifest(slot)):
            unenrolled_ids = {person.id for person in outgoing_manifest.people} - {
                person.id for person in restored_manifest.people
            }
            if unenrolled_ids := {
                person_id
                for person_id in unenrolled_ids
                if access_lists.find_effective_access_by_id(database, person_id)
            }:
                notes.append(
                    f"this bundle has no templates for {_format_names(database, unenrolled_ids)}"
                )
    return OperationResult(True, summary, tuple(notes))


def _get_current_slot(slots: SlotManager) -> BundleSlot | None:
    return slots.read_index().current


def _wait_for_confirmation(state_dir: Path, slot: BundleSlot) -> str:
    """Wait for the service to confirm `slot`, and return a status message.

    Raise BundleError if the slot is rejected or replaced.
    """
    slots = SlotManager(state_dir)
    start_time, has_polled = time.monotonic(), False
    while True:
        try:
            status = control_socket.send_request(state_dir, "status")
        except control_socket.ServiceNotRunningError:
            if not has_polled and _get_current_slot(slots) == slot:
                return "the service is not running and will use it when it starts"
            status = {}
        except EdgefaceError:
            status = {}  # the request can time out while the service loads a bundle
        has_polled, index = True, slots.read_index()
        if not index.pending or index.current != slot:
            break
        is_loaded = (status.get("bundle") or {}).get("release") == slot.release
        has_timed_out = time.monotonic() > start_time + CONFIRMATION_TIMEOUT_SECONDS
        camera_problem = status.get("problems", {}).get("camera")
        if is_loaded and (
            has_timed_out
            or (camera_problem and time.monotonic() > start_time + CAMERA_TIMEOUT_SECONDS)
        ):
            return f"loaded, pending confirmation: {camera_problem or 'no camera frame received'}"
        if has_timed_out:
            slots.reject_slot(
                slot, f"the service did not load it in {CONFIRMATION_TIMEOUT_SECONDS:g} s"
            )
        time.sleep(0.05)
    if index.current == slot:
        return "the service is running it"
    reason = (
        index.rejected.reason if index.rejected else "another bundle was installed concurrently"
    )
    fallback_status = (
        f"rolled back to {format_release(index.current.release)}"
        if index.current
        else "has no bundle"
    )
    raise BundleError(
        f"the door rejected the new bundle and {fallback_status}: {reason} "
        f"(rejected release {slot.release})"
    )

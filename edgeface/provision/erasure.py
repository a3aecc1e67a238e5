"""Erasure of a person from the door's database and installed bundles."""

from pathlib import Path
from typing import TYPE_CHECKING

from edgeface.bundle.slot_index import BundleSlot, format_release
from edgeface.config.schema import Config
from edgeface.protocol.messages import ErasureSearchTerms, OperationResult
from edgeface.provision.update_lock import open_database_for_update
from edgeface.service.simulation import find_simulation_dir
from edgeface.storage.door import access_lists, audit, backup_merge, dump, identity, members
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.trace_search import PersonalDataMatcher

if TYPE_CHECKING:
    from edgeface.bundle.slots import SlotManager

_COMPLETED_REQUESTS_KEY = "erasures"
_MAX_BACKUPS_LISTED = 5


def list_completed_request_ids(database: DoorDatabase) -> list[str]:
    """Return the request ids of the completed erasures in `database`.

    A door restored from a backup lacks the later ids, so the admin host resends those requests.
    """
    return (database.get_setting(_COMPLETED_REQUESTS_KEY) or "").split()


def erase_person(
    config: Config,
    person_id: str,
    actor: str,
    request_id: str | None = None,
    search_terms: ErasureSearchTerms | None = None,
) -> OperationResult:
    """Erase `person_id`, and return a result whose `notes` list the remaining copies of the data.

    `request_id` is recorded as completed once the door itself no longer stores the person's data.
    `search_terms` defaults to the name and cards in the door's access list. Without `request_id`,
    no admin host is retraining, so the door removes the person from its bundle itself.
    """
    state_dir = config.state_dir
    with open_database_for_update(state_dir) as database:
        if search_terms is None and (
            access := access_lists.find_effective_access_by_id(database, person_id)
        ):
            search_terms = ErasureSearchTerms(access.name, access.member.cards)
        members.erase_person(database, person_id, actor)
        if request_id is None:
            _rewrite_current_bundle(database)
        pending_ids = purge_bundles(database) | _erase_person_from_simulation(
            state_dir, person_id, actor
        )
        is_pending = person_id in pending_ids
        if request_id and not is_pending:
            database.set_setting(
                _COMPLETED_REQUESTS_KEY,
                " ".join([*list_completed_request_ids(database), request_id]),
            )
        verification = audit.verify_chain(database)
        backups = sorted(dump.read_backup_history(database).items(), key=lambda backup: -backup[1])
        remaining_copies = (
            ["its current bundle, until one without this person is deployed"] if is_pending else []
        )
        remaining_copies += _find_residual_data(database, search_terms)
        remaining_copies += [
            f"the backup of {format_release(created_ms)}, written to {path}"
            for path, created_ms in backups[:_MAX_BACKUPS_LISTED]
        ]
        if older_backups := backups[_MAX_BACKUPS_LISTED:]:
            remaining_copies.append(
                f"{len(older_backups)} more backups, "
                f"the oldest from {format_release(older_backups[-1][1])}"
            )
        remaining_copies += [
            f"{path}, a corrupt database that a restore preserved"
            for path in state_dir.glob(f"{backup_merge.CORRUPT_DATABASE_FILE_NAME}*")
        ]
    if config.mqtt:
        remaining_copies.append(
            f"subscribers of the MQTT broker {config.mqtt.host} may have stored events"
        )
    if config.webhook:
        remaining_copies.append("the receivers of its webhooks may have stored events")
    summary = (
        "access revoked and audit log entries redacted; "
        f"{verification.entry_count} audit log entries verified"
    )
    return OperationResult(True, summary, tuple(remaining_copies), is_pending)


def _rewrite_current_bundle(database: DoorDatabase) -> None:
    """Replace the current bundle with a copy that lacks the erased people, if others remain.

    The copy is signed with the door's key, and its slot keeps the original signer.
    """
    from edgeface.bundle.archive import pack_bundle
    from edgeface.bundle.person_removal import remove_people

    slots, erased_ids = _create_slot_manager(database), members.get_erased_ids(database)
    if (slot := slots.read_index().current) is None or not (manifest := slots.read_manifest(slot)):
        return
    if manifest.get_person_ids() & erased_ids and any(
        person.id not in erased_ids for person in manifest.people
    ):
        content = pack_bundle(
            remove_people(manifest, erased_ids),
            slots.read_bundle(slot).networks,
            identity.load_door_key(database),
        )
        slots.replace_current_content(slot, content)


def _find_residual_data(
    database: DoorDatabase, search_terms: ErasureSearchTerms | None
) -> list[str]:
    """Return a warning for each part of `database` that may still contain `search_terms`."""
    notes = []
    if search_terms:
        other_names = [name for (name,) in database.query("SELECT name FROM members")]
        matcher = PersonalDataMatcher(search_terms.name, search_terms.cards, other_names)
        if columns := matcher.list_matching_columns(database.connection):
            notes.append(f"their name or card in its database ({', '.join(columns)})")
    if snapshot_count := database.query_scalar(
        "SELECT count(*) FROM pictures JOIN entries USING (number) WHERE person ISNULL"
    ):
        notes.append(
            f"snapshots of unidentified people in its audit log ({snapshot_count}), which may show "
            "them, until they expire"
        )
    return notes


def _erase_person_from_simulation(state_dir: Path, person_id: str, actor: str) -> set[str]:
    """Erase `person_id` from the door's simulation, if any, and return the ids still pending."""
    if (directory := find_simulation_dir(state_dir)) is None:
        return set()
    with open_database_for_update(directory) as database:
        members.erase_person(database, person_id, actor)
        return purge_bundles(database)


def purge_bundles(database: DoorDatabase) -> set[str]:
    """Delete remaining copies of erased people's data, and return the ids pending in `database`.

    The current bundle is retained if it contains other people; it grants no access by itself.
    """
    pending_ids = {
        person_id for (person_id,) in database.query("SELECT id FROM erased WHERE NOT purged")
    }
    if not pending_ids:
        return set()
    dump.remove_stale_copies(database.path.parent)
    slots, remaining_ids = _create_slot_manager(database), set[str]()
    index = slots.read_index()
    for slot in filter(None, (index.previous, index.current)):
        manifest = slots.read_manifest(slot)
        enrolled_ids = {person.id for person in manifest.people} if manifest else set()
        person_ids = manifest.get_person_ids() if manifest else set()
        if slot == index.current and (
            enrolled_ids - members.get_erased_ids(database) or not enrolled_ids
        ):
            remaining_ids = person_ids & pending_ids
        elif person_ids & pending_ids or not enrolled_ids:
            _delete_bundle(database, slot)
    # If a reader blocks the checkpoint, deleted rows remain in the WAL; the next request retries.
    if not database.truncate_wal():
        return pending_ids
    with database.open_transaction():
        for person_id in pending_ids - remaining_ids:
            database.query("UPDATE erased SET purged = 1 WHERE id = ?", person_id)
    return remaining_ids


def delete_bundles(database: DoorDatabase) -> None:
    """Delete the previous and current bundles; retain revoked people's templates in `database`."""
    index = _create_slot_manager(database).read_index()
    for slot in filter(None, (index.previous, index.current)):
        _delete_bundle(database, slot)


def _delete_bundle(database: DoorDatabase, slot: BundleSlot) -> None:
    from edgeface.storage.door import revoked_faces

    slots = _create_slot_manager(database)
    if manifest := slots.read_manifest(slot):
        revoked_faces.save_revoked_templates(database, manifest)
    slots.delete_slot(slot)


def _create_slot_manager(database: DoorDatabase) -> SlotManager:
    # Lazy import: `SlotManager` loads numpy and OpenCV, which most requests do not need.
    from edgeface.bundle.slots import SlotManager

    return SlotManager(database.path.parent)

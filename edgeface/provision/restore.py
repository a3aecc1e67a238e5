"""Restoration of a backup. The door then stays locked until an admin confirms the restore."""

from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from edgeface.bundle.slot_index import format_release, read_index
from edgeface.bundle.trust import read_trusted_keys
from edgeface.common.errors import (
    EdgefaceError,
    InvalidStateError,
    MissingResourceError,
)
from edgeface.common.files import make_private_dir, write_private_file
from edgeface.config.schema import Config
from edgeface.protocol.messages import OperationResult
from edgeface.provision import access_updates, trusted_keys
from edgeface.provision.backup import BackupHeader, read_backup
from edgeface.provision.update_lock import acquire_update_lock
from edgeface.storage.door import audit, backup_merge, dump, restore_lockout
from edgeface.storage.door.database import FILE_NAME, DoorDatabase
from edgeface.storage.migrations.backup.v002_chunked_database import extract_database


def restore_backup(
    config: Config,
    config_path: Path | None,
    backup_path: Path,
    get_passphrase: Callable[[], str],
    confirm_overwrite: Callable[[int], bool],
    actor: str,
) -> OperationResult:
    """Restore the database, trusted keys and bundle from `backup_path`.

    If the door has been used since the backup, `confirm_overwrite` is called with the number of
    newer audit log entries and must return True. `config_path` is None if there is no door.toml.
    """
    state_dir, (header, chunks) = config.state_dir, read_backup(backup_path, get_passphrase)
    make_private_dir(state_dir)
    # Restore the database first: it contains the restore lockout that keeps the door locked.
    with (
        acquire_update_lock(state_dir),
        dump.create_temporary_directory(state_dir) as directory,
        _unpack_database(directory, header, chunks) as backup_database,
        backup_merge.open_current_database(state_dir) as current_database,
    ):
        header = replace(header, database=None)
        if (
            newer_entry_count := backup_merge.count_entries_since_backup(
                current_database, backup_database
            )
        ) and not confirm_overwrite(newer_entry_count):
            raise InvalidStateError(
                f"this door has {newer_entry_count} audit log entries newer than the backup, and a "
                "restore locks it until you confirm; add --replace to continue, which retains "
                "those entries",
                newer_entry_count=newer_entry_count,
            )
        backup_merge.restore_database(current_database, backup_database, actor)
    # Keep existing keys: a key in the backup may since have been compromised and replaced.
    if not read_trusted_keys(state_dir):
        trusted_keys.update_trusted_keys(state_dir, header.trusted_keys, [], actor)
    notes = [_restore_bundle(config, header, actor)]
    # Never apply the settings automatically: with different wiring, the saved pin or polarity could
    # leave the door unlocked.
    if header.settings and (config_path is None or config_path.read_bytes() != header.settings):
        restored_config_path = (
            config_path.parent if config_path else state_dir
        ) / "door.toml.restored"
        write_private_file(restored_config_path, header.settings)
        notes.append(
            f"the backup's settings are in {restored_config_path}; if the wiring is the same, "
            "rename that to door.toml and run `sudo edgeface setup`"
        )
    notes.append(f"the door stays locked until you {restore_lockout.RECOVERY_STEPS}")
    return OperationResult(
        True, f"restored the backup of {format_release(header.created_ms)}", tuple(notes)
    )


def confirm_restore(
    config: Config, actor: str, *, allow_stale_list: bool = False
) -> OperationResult:
    """End the restore lockout, if active. `allow_stale_list` accepts a stale access list."""
    with DoorDatabase(config.state_dir, create=False) as database:
        if restore_lockout.get_lockout_reason(database) is None:
            return OperationResult(True, "no restore lockout is active")
        warnings = restore_lockout.end_lockout(
            database, config.door.name, actor, allow_stale_list=allow_stale_list
        )
    return OperationResult(
        True,
        "revocations and access restrictions confirmed; the restore lockout has ended",
        tuple(warnings),
    )


def _unpack_database(
    directory: Path, header: BackupHeader, chunks: Iterator[bytes]
) -> DoorDatabase:
    """Rebuild the database from `header` and `chunks` in `directory`; verify and return it."""
    if header.database is not None:
        extract_database(directory / FILE_NAME, header.database, header.newest_releases.values())
    dump.rebuild_database(directory, chunks)
    backup_database = DoorDatabase(directory)
    try:
        audit.verify_chain(backup_database)
        if header.path:
            dump.record_backups(backup_database, {header.path: header.created_ms})
    except BaseException:
        backup_database.close()
        raise
    return backup_database


def _restore_bundle(config: Config, header: BackupHeader, actor: str) -> str:
    has_bundle = read_index(config.state_dir).current is not None
    try:
        if header.bundle is None:
            raise MissingResourceError("the backup contains no bundle")
        # Lazy import: `updates` loads numpy and OpenCV, which increases memory use.
        from edgeface.provision import updates

        # After a rollback, the backed-up bundle is older than the newest recorded model revision.
        return updates.install_bundle(
            config,
            header.bundle,
            actor,
            allow_older=not has_bundle,
            original_signer=header.bundle_signer,
        ).summary
    except EdgefaceError as error:
        bundle_status = "keeps its current bundle" if has_bundle else "needs a bundle"
        cause = error.cause if isinstance(error, access_updates.UpdateRejectedError) else error
        return f"the door {bundle_status}; the backup's bundle was not installed: {cause}"

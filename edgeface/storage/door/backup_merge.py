"""Restores the door database from a backup while preserving changes newer than the backup."""

import contextlib
from pathlib import Path

from edgeface.common.files import sync_dir
from edgeface.storage.database import CorruptDatabaseError
from edgeface.storage.door import (
    access_lists,
    audit,
    blocked_cards,
    dump,
    lockdown,
    members,
    restore_lockout,
    revision_ordering,
    schema,
)
from edgeface.storage.door.database import FILE_NAME, DoorDatabase
from edgeface.storage.door.revision_ordering import RevisionRelation

CORRUPT_DATABASE_FILE_NAME = "damaged.db"
# The columns of `overrides` that each audit action sets.
_OVERRIDE_COLUMNS_BY_ACTION = {
    "schedule": "schedule, replaces_hours",
    "guest": "since, until, replaces_period",
    "pin": "pin",
}


def open_current_database(state_dir: Path) -> DoorDatabase:
    """Open the database in `state_dir`. If it is corrupt, rename it and create an empty one."""
    try:
        with DoorDatabase(state_dir) as current:
            is_intact = current.query_scalar("PRAGMA quick_check") == "ok"
    except CorruptDatabaseError:
        is_intact = False
    if not is_intact:
        for suffix in ("-wal", "-shm", ""):
            with contextlib.suppress(FileNotFoundError):
                (state_dir / f"{FILE_NAME}{suffix}").replace(
                    state_dir / f"{CORRUPT_DATABASE_FILE_NAME}{suffix}"
                )
        sync_dir(state_dir)
    return DoorDatabase(state_dir)


def count_entries_since_backup(current: DoorDatabase, backup: DoorDatabase) -> int:
    """Count the person, unlock, erase and lockdown entries in `current` newer than `backup`."""
    if current.has_data_loss():
        return 0
    entry_count: int = current.query_scalar(
        "SELECT count(*) FROM entries WHERE number > ? "
        "AND (person NOTNULL OR action IN ('unlock', 'erase', 'lockdown'))",
        _find_last_common_number(current, backup),
    )
    return entry_count


def restore_database(current: DoorDatabase, backup: DoorDatabase, actor: str) -> None:
    """Merge `current` into `backup`, then overwrite `current` under its write lock.

    The restore is one atomic transaction, so entries that the service writes concurrently are
    preserved.
    """
    is_list_trusted = restore_lockout.has_trusted_access_list(current)
    are_changes_lost = restore_lockout.has_lost_changes(current)
    is_log_valid = _verify_or_quarantine_log(current, backup)
    with current.open_transaction():
        with backup.open_transaction(durable=False):
            last_common_number = _find_last_common_number(current, backup)
            if is_log_valid:
                _merge_entries(current, backup, last_common_number)
            _merge_erasures(current, backup, last_common_number, actor)
            blocked_cards.copy_retained_card_blocks(current, backup)
            _merge_access_list(current, backup, actor)
            _merge_local_state(current, backup, last_common_number)
            restore_lockout.start_lockout(
                backup, is_list_trusted=is_list_trusted, are_changes_lost=are_changes_lost
            )
            audit.record_entry(backup, "restore", "restored from a backup", actor)
            for key in (schema.DATA_VERSION_KEY, schema.CHECKPOINT_KEY):
                backup.set_setting(key, current.get_setting(key))
        current.query("ATTACH ? AS copy", str(backup.path))
        select_tables_sql = (
            "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name GLOB 'sqlite_*'"
        )
        for (table,) in current.query(select_tables_sql):
            current.query(f"DELETE FROM main.{table}")
            current.query(f"INSERT INTO main.{table} SELECT * FROM copy.{table}")
        current.increment_data_version()
    current.query("DETACH copy")
    current.truncate_wal()


def _verify_or_quarantine_log(current: DoorDatabase, backup: DoorDatabase) -> bool:
    """Return whether the entries newer than `backup` verify; if not, save a copy of `current`.

    Tampered entries must not be appended to a new chain, which would make them verify.
    """
    try:
        if _find_last_common_number(current, backup) < audit.get_last_entry_number(current):
            audit.verify_chain(current)
    except audit.BrokenChainError:
        quarantine_path = current.path.with_name(CORRUPT_DATABASE_FILE_NAME)
        quarantine_path.unlink(missing_ok=True)
        quarantine_path.touch(0o600)
        current.query("VACUUM INTO ?", str(quarantine_path))
        return False
    return True


def _find_last_common_number(current: DoorDatabase, backup: DoorDatabase) -> int:
    """Return the number of the last entry common to `current` and `backup`, or 0.

    Binary search is valid because each hash covers all earlier entries.
    """
    low = max(audit.get_first_entry_number(current), audit.get_first_entry_number(backup)) - 1
    high = min(audit.get_last_entry_number(current), audit.get_last_entry_number(backup))

    def is_common_entry(number: int) -> bool:
        return audit.get_entry_hash(current, number) == audit.get_entry_hash(backup, number)

    if low > high or not is_common_entry(low):
        return 0
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if is_common_entry(middle) else (low, middle - 1)
    return low


def _merge_entries(current: DoorDatabase, backup: DoorDatabase, last_common_number: int) -> None:
    """Append the entries of `current` after `last_common_number` to `backup`.

    If `backup` is a prefix of `current`, entry numbers and hashes are unchanged.
    """
    for snapshot, *fields in current.iter_rows(
        f"SELECT jpeg, {audit.UNCHAINED_COLUMNS} FROM entries LEFT JOIN pictures USING (number) "
        "WHERE number > ? ORDER BY number",
        last_common_number,
    ):
        audit.append_row(backup, fields, snapshot)


def _merge_erasures(
    current: DoorDatabase, backup: DoorDatabase, last_common_number: int, actor: str
) -> None:
    erased_ids = members.get_erased_ids(current) | members.get_erased_ids(backup)
    # Release 0.1 stored no erased ids, so derive them from the redacted entries.
    for (number,) in current.iter_rows(
        "SELECT number FROM entries WHERE salt ISNULL AND number <= ?", last_common_number
    ):
        if person_id := backup.query_scalar("SELECT person FROM entries WHERE number = ?", number):
            erased_ids.add(person_id)
    members.record_erasures(backup, erased_ids, actor)
    backup.query("UPDATE erased SET purged = 0")


def _merge_access_list(current: DoorDatabase, backup: DoorDatabase, actor: str) -> None:
    current_list, backup_list = (
        access_lists.read_access_list(current),
        access_lists.read_access_list(backup),
    )
    if current_list is None:
        return
    relation = (
        revision_ordering.compare_revision(current, backup_list)
        if backup_list
        else RevisionRelation.OLDER
    )
    # A database that was replaced may contain another site's access list.
    if relation is RevisionRelation.NEWER or (
        relation is RevisionRelation.FOREIGN and current.get_setting(schema.DATA_LOSS_KEY)
    ):
        return
    if door_binding := current.get_setting(schema.DOOR_ID_KEY):
        backup.set_setting(schema.DOOR_ID_KEY, door_binding)
    access_lists.replace_access_list(backup, current_list, actor)
    for key in (schema.NEWEST_MODEL_KEY, schema.DECOMMISSIONED_KEY):
        backup.set_setting(key, current.get_setting(key))


def _merge_local_state(
    current: DoorDatabase, backup: DoorDatabase, last_common_number: int
) -> None:
    """Merge revocations, lockdown, and changed overrides and password into `backup`."""
    for row in current.iter_rows("SELECT * FROM revocations"):
        backup.query(
            "INSERT INTO revocations VALUES (?, ?, ?) "
            "ON CONFLICT (person, id) DO UPDATE SET lifted = max(lifted, excluded.lifted)",
            *row,
        )
    erased_ids = members.get_erased_ids(backup)
    for row in current.iter_rows("SELECT * FROM revoked_faces"):
        if row[0] not in erased_ids:
            backup.query("REPLACE INTO revoked_faces VALUES (?, ?, ?)", *row)
    if lockdown.is_lockdown_active(current):
        backup.set_setting(schema.LOCKDOWN_KEY, "yes")
    dump.record_backups(backup, dump.read_backup_history(current))
    # Later audit entries identify the changed fields; if pruned, treat all fields as changed.
    is_pruned = last_common_number + 1 < audit.get_first_entry_number(current)
    logged_changes = set(
        current.iter_rows(
            "SELECT DISTINCT action, person FROM entries WHERE number > ?", last_common_number
        )
    )
    if is_pruned or ("password", None) in logged_changes:
        backup.set_setting(schema.PASSWORD_KEY, current.get_setting(schema.PASSWORD_KEY))
    for action, columns in _OVERRIDE_COLUMNS_BY_ACTION.items():
        for person_id, *values in current.iter_rows(f"SELECT id, {columns} FROM overrides"):
            if person_id not in erased_ids and (is_pruned or (action, person_id) in logged_changes):
                placeholders = ", ".join("?" * len(values))
                backup.query("INSERT OR IGNORE INTO overrides (id) VALUES (?)", person_id)
                backup.query(
                    f"UPDATE overrides SET ({columns}) = ({placeholders}) WHERE id = ?",
                    *values,
                    person_id,
                )

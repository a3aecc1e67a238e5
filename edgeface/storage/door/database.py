"""The door database. Commands, the web page and the service each open their own connection.

A version file next to it duplicates the database's id and its count of access rights changes. A
mismatch means that the database was deleted, emptied or replaced, and revocations may be missing.
"""

import contextlib
from pathlib import Path

from edgeface.bundle.slot_index import get_index_path
from edgeface.common.files import write_private_file
from edgeface.storage.database import Database, StorageError
from edgeface.storage.door import schema
from edgeface.storage.migrations.door import APPLICATION_ID, MIGRATIONS
from edgeface.storage.migrations.door.simulation_flag import retire_simulated_list
from edgeface.storage.ownership import impersonate_owner

__all__ = ["FILE_NAME", "DoorDatabase", "StorageError", "has_door_state"]
FILE_NAME = "door.db"
_VERSION_FILE_NAME = "records-version"


def has_door_state(state_dir: Path) -> bool:
    """Return whether `state_dir` has door state, even if door.db itself is missing."""
    state_paths = state_dir / FILE_NAME, state_dir / _VERSION_FILE_NAME, get_index_path(state_dir)
    return any(path.exists() for path in state_paths)


class DoorDatabase(Database):
    """One connection to door.db."""

    kind = "door database"
    application_id = APPLICATION_ID
    migrations = MIGRATIONS
    repair_hint = "; run `sudo edgeface restore BACKUP`, or without a backup delete the file"

    def __init__(
        self, state_dir: Path, *, create: bool = True, busy_timeout_seconds: float = 10.0
    ) -> None:
        self._version_path = state_dir / _VERSION_FILE_NAME
        self._is_version_saved = True
        try:
            if not create and not has_door_state(state_dir):
                raise StorageError(
                    f"there is no door database in {state_dir}; run this on the door, "
                    "or specify its configuration with --config",
                    path=state_dir,
                )
        except PermissionError as error:
            raise StorageError(
                f"cannot open the door database: permission denied for {state_dir / FILE_NAME}; "
                "run this with sudo",
                path=state_dir / FILE_NAME,
            ) from error
        super().__init__(state_dir / FILE_NAME, busy_timeout_seconds=busy_timeout_seconds)

    def _open_database(self) -> None:
        with contextlib.suppress(PermissionError):
            if self._version_path.exists() and self._get_inode() is None:
                # A running service may still have the deleted database's -wal and -shm open.
                for suffix in ("-wal", "-shm"):
                    Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        super()._open_database()
        self._opened_inode = self._get_inode()
        try:
            self._detect_data_loss()
            retire_simulated_list(self)
        except StorageError:
            self.close()
            raise

    def has_data_loss(self) -> bool:
        """Return whether door.db was deleted, emptied or replaced; reopen a replaced file."""
        if (inode := self._get_inode()) != self._opened_inode:
            if inode is None:
                # Unlink first, or closing would checkpoint WAL pages into the truncated file.
                with contextlib.suppress(OSError):
                    self.path.unlink()
            self.close()
            self._opened_inode = -1  # if reopening fails, the next call retries it
            self._open_database()
        else:
            self._detect_data_loss()
        return self.get_setting(schema.DATA_LOSS_KEY) is not None

    def get_database_id(self) -> str:
        """Return the random id of this database. Unlike the door's key, no restore copies it."""
        return _parse_version(self.get_setting(schema.DATA_VERSION_KEY))[0]

    def increment_data_version(self) -> None:
        """Increment the change count. Call inside each transaction that changes access rights."""
        database_id, change_count = _parse_version(self.get_setting(schema.DATA_VERSION_KEY))
        self.set_setting(schema.DATA_VERSION_KEY, f"{database_id} {change_count + 1}")
        self._is_version_saved = False

    def _on_commit(self) -> None:
        if not self._is_version_saved:
            self._save_version()

    def _detect_data_loss(self) -> None:
        try:
            # Read the file before the database, so a concurrent commit is not seen as data loss.
            saved_id, saved_count = _parse_version(self._version_path.read_text("ascii", "replace"))
        except FileNotFoundError:
            self._save_version()
            return
        except OSError as error:
            raise StorageError(
                f"cannot read the version file {self._version_path}: {error.strerror}",
                path=self._version_path,
            ) from error
        database_id, change_count = _parse_version(self.get_setting(schema.DATA_VERSION_KEY))
        if database_id != saved_id or change_count < saved_count:
            self._is_version_saved = False
            self.set_setting(schema.DATA_LOSS_KEY, "yes")

    def _save_version(self) -> None:
        self._is_version_saved = True
        version = self.get_setting(schema.DATA_VERSION_KEY) or ""
        # On a full disk the version file becomes stale, which is not reported as data loss.
        with contextlib.suppress(OSError), impersonate_owner(self.path.parent):
            write_private_file(self._version_path, version.encode())

    def _get_inode(self) -> int | None:
        """Return the database file's inode, or None if the file is missing or empty."""
        try:
            file_stat = self.path.stat()
        except FileNotFoundError:
            return None
        return file_stat.st_ino if file_stat.st_size else None


def _parse_version(version: str | None) -> tuple[str, int]:
    database_id, _, change_count = (version or "").partition(" ")
    return database_id, int(change_count) if change_count.isdecimal() else 0

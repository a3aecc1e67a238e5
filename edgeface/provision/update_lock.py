"""The file lock that serialises updates of a door's access list and bundles."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from edgeface.common.files import acquire_file_lock
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.ownership import impersonate_owner


@contextlib.contextmanager
def acquire_update_lock(state_dir: Path) -> Iterator[None]:
    """Acquire the update lock in `state_dir`, with its owner as the effective user."""
    with impersonate_owner(state_dir), acquire_file_lock(state_dir / "update.lock"):
        yield


@contextlib.contextmanager
def open_database_for_update(state_dir: Path, *, create: bool = True) -> Iterator[DoorDatabase]:
    """Open the door database and acquire the update lock. `create` allows a new database."""
    with DoorDatabase(state_dir, create=create) as database, acquire_update_lock(state_dir):
        yield database

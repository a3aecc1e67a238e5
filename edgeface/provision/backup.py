"""Encrypted single-file backups of a door's state, for recovery from an SD card failure."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from edgeface.bundle import encrypted_backup
from edgeface.bundle.slot_index import read_index, read_slot_bytes
from edgeface.bundle.trust import read_trusted_keys
from edgeface.common.errors import (
    EdgefaceError,
    InvalidFileError,
)
from edgeface.config.schema import Config
from edgeface.protocol.messages import OperationResult
from edgeface.storage.door import audit, dump
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.migrations.backup.v002_chunked_database import MAX_FORMAT_1_BYTES

FORMAT_VERSION = 2
_LABEL = b"door\n"


class BackupHeader(msgspec.Struct, frozen=True):
    """The first chunk of a backup. The database follows it, or in format 1 is embedded in it."""

    version: int
    created_ms: int = msgspec.field(name="made")  # Unix time in milliseconds
    trusted_keys: list[bytes] = msgspec.field(name="trusted")
    bundle: bytes | None
    settings: bytes | None  # the content of door.toml
    path: str | None = msgspec.field(name="place", default=None)  # the output path of the backup
    # Format 1 only: the newest release by signer.
    newest_releases: dict[str, int] = msgspec.field(name="newest", default={})
    database: memoryview | None = None  # the deflate-compressed database; format 1 only
    # The slot's `signer`. A bundle that an erasure rewrote has the door's own signature instead.
    bundle_signer: bytes | None = None


def create_backup(
    config: Config,
    config_path: Path | None,
    backup_path: Path,
    get_passphrase: Callable[[], str],
    actor: str,
) -> OperationResult:
    """Write the door's database, bundle, trusted keys and configuration to `backup_path`.

    `config_path` is None if there is no door.toml. `get_passphrase` is called only after
    `backup_path` has been validated.
    """
    state_dir, absolute_path = config.state_dir, str(backup_path.absolute())
    notes = (
        []
        if config_path
        else ["this machine has no door.toml; to back up a door, run this command on that door"]
    )

    def generate_chunks() -> Iterator[bytes]:
        yield _encode_header(state_dir, config_path, created_ms, absolute_path, notes)
        yield from dump.iter_chunks(database)
        # Record the path before the rename to `backup_path`, so that a crash cannot leave a
        # backup that `erase` does not report.
        dump.record_backups(database, {absolute_path: created_ms})

    with DoorDatabase(state_dir, create=False) as database:
        passphrase = encrypted_backup.prepare_backup(backup_path, get_passphrase)
        created_ms = round(1000 * time.time())
        if database.has_data_loss():
            notes.append("the door's earlier database contents were lost, so keep earlier backups")
        encrypted_backup.save_chunks(backup_path, _LABEL, generate_chunks(), passphrase)
        audit.record_entry(database, "backup", "door state backed up", actor, detail=absolute_path)
    if os.name == "posix" and os.geteuid() == 0 and "SUDO_UID" in os.environ:
        # Give the file to `SUDO_UID`, who can then copy it. chown fails on FAT file systems.
        with contextlib.suppress(PermissionError):
            os.chown(backup_path, int(os.environ["SUDO_UID"]), -1, follow_symlinks=False)
    return OperationResult(
        True, f"saved the door's state in {backup_path}; copy it off this machine", (*notes,)
    )


def _encode_header(
    state_dir: Path, config_path: Path | None, created_ms: int, absolute_path: str, notes: list[str]
) -> bytes:
    bundle = signer = None
    try:
        if current_slot := read_index(state_dir).current:
            bundle = read_slot_bytes(state_dir, current_slot)
            signer = bytes.fromhex(current_slot.signer)
    except EdgefaceError as error:
        # Back up the database even if the bundle is unreadable, as on a failing SD card.
        notes.append(f"the backup contains no bundle: {error}")
    trusted_keys = sorted(read_trusted_keys(state_dir))
    config_bytes = config_path.read_bytes() if config_path else None
    return msgspec.msgpack.encode(
        BackupHeader(
            FORMAT_VERSION,
            created_ms,
            trusted_keys,
            bundle,
            config_bytes,
            absolute_path,
            bundle_signer=signer,
        )
    )


def read_backup(
    backup_path: Path, get_passphrase: Callable[[], str]
) -> tuple[BackupHeader, Iterator[bytes]]:
    """Return the header of `backup_path` and an iterator over its remaining chunks."""
    chunks = encrypted_backup.load_chunks(backup_path, _LABEL, get_passphrase, MAX_FORMAT_1_BYTES)
    try:
        header = msgspec.msgpack.decode(next(chunks, b""), type=BackupHeader)
    except msgspec.DecodeError as error:
        raise InvalidFileError(
            f"cannot read backup file {backup_path} ({error}); upgrade edgeface", path=backup_path
        ) from error
    if header.version > FORMAT_VERSION:
        raise InvalidFileError(
            f"backup file {backup_path} is from a newer release (backup format {header.version}, "
            f"maximum supported {FORMAT_VERSION}); upgrade edgeface",
            path=backup_path,
            version=header.version,
        )
    return header, chunks

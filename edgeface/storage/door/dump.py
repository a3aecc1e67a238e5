"""Serialises the door database as a stream of chunks, without writing a plaintext copy."""

import contextlib
import itertools
import json
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from edgeface.storage.door.database import FILE_NAME, DoorDatabase, StorageError

# Settings key of the backup history, which `erase` needs after audit entries are pruned.
_BACKUPS_KEY = "backups"
_ROWS_PER_CHUNK, _SNAPSHOTS_PER_CHUNK = 2000, 16
_Chunk = tuple[str, list[list[Any]]]  # an SQL statement and its parameter rows


def read_backup_history(db: DoorDatabase) -> dict[str, int]:
    """Return the Unix time in milliseconds of each backup recorded in `db`, by output path."""
    times_by_path: dict[str, int] = json.loads(db.get_setting(_BACKUPS_KEY) or "{}")
    return times_by_path


def record_backups(db: DoorDatabase, times_by_path: dict[str, int]) -> None:
    """Add `times_by_path` to the backup history."""
    with db.open_transaction():
        db.set_setting(_BACKUPS_KEY, json.dumps(read_backup_history(db) | times_by_path))


def iter_chunks(db: DoorDatabase) -> Iterator[bytes]:
    """Yield a consistent dump of `db`, even while in use. It contains the door key and PIN hashes.

    The table definitions are included, so a later release can rebuild and then migrate the
    database.
    """

    def encode_chunk(statement: str, rows: Iterable[object] = ((),)) -> bytes:
        return zlib.compress(msgspec.msgpack.encode((statement, rows)), 1)

    with db.open_read_transaction():
        for pragma in ("application_id", "user_version"):
            yield encode_chunk(f"PRAGMA {pragma} = {db.query_scalar(f'PRAGMA {pragma}')}")
        for object_type, name, definition in db.query(
            "SELECT type, name, sql FROM sqlite_master WHERE sql NOTNULL "
            "ORDER BY type DESC, name = 'sqlite_sequence'"
        ):
            yield encode_chunk(f"DELETE FROM {name}" if name == "sqlite_sequence" else definition)
            rows = db.iter_rows(f"SELECT * FROM {name}") if object_type == "table" else iter(())
            rows_per_chunk = _SNAPSHOTS_PER_CHUNK if name == "pictures" else _ROWS_PER_CHUNK
            while batch := list(itertools.islice(rows, rows_per_chunk)):
                placeholders = ", ".join("?" * len(batch[0]))
                yield encode_chunk(f"INSERT INTO {name} VALUES ({placeholders})", batch)


def rebuild_database(directory: Path, chunks: Iterable[bytes]) -> None:
    """Create a database in `directory` from the output of `iter_chunks`."""
    try:
        with contextlib.closing(sqlite3.connect(directory / FILE_NAME)) as connection, connection:
            connection.execute("PRAGMA journal_mode = OFF")
            for chunk in chunks:
                statement, rows = msgspec.msgpack.decode(zlib.decompress(chunk), type=_Chunk)
                if rows == [[]]:
                    connection.execute(statement)
                else:
                    connection.executemany(statement, rows)
    except (sqlite3.Error, zlib.error, msgspec.DecodeError) as error:
        raise StorageError(
            f"cannot unpack the backup's database into directory {directory}: {error}"
        ) from error


@contextlib.contextmanager
def create_temporary_directory(state_dir: Path) -> Iterator[Path]:
    """Yield a directory in `state_dir` for a plaintext database. Requires the update lock."""
    remove_stale_copies(state_dir)
    with tempfile.TemporaryDirectory(dir=state_dir, prefix=".") as directory:
        yield Path(directory)


def remove_stale_copies(state_dir: Path) -> None:
    """Delete the temporary database copies in `state_dir` of an interrupted restore or backup."""
    for copy_path in list(state_dir.glob(f".*/{FILE_NAME}")):
        shutil.rmtree(copy_path.parent)

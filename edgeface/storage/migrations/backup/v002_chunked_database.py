"""Format 2 of a backup streams the database. Format 1 embeds the deflated file in the header."""

import zlib
from collections.abc import Iterable
from pathlib import Path

from edgeface.storage.database import Database, StorageError
from edgeface.storage.migrations.door import APPLICATION_ID, MIGRATIONS

MAX_FORMAT_1_BYTES = 2**30
_BLOCK_BYTES = 2**16


class _EmbeddedDatabase(Database):
    kind = "door database"
    application_id = APPLICATION_ID
    migrations = MIGRATIONS


def extract_database(path: Path, deflated: memoryview, newest_releases: Iterable[int]) -> None:
    """Write a format 1 backup's database to `path`, then migrate and verify it.

    `deflated` is the zlib stream, and `newest_releases` each signer's newest installed release.
    """
    decompressor = zlib.decompressobj()
    with path.open("wb") as output_file:
        for offset in range(0, len(deflated), _BLOCK_BYTES):
            output_file.write(decompressor.decompress(deflated[offset : offset + _BLOCK_BYTES]))
    with _EmbeddedDatabase(path) as db:
        if (result := db.query_scalar("PRAGMA integrity_check")) != "ok":
            raise StorageError(
                "the database in the backup is corrupt: integrity_check failed "
                f"with {str(result)[:100]!r}"
            )
        # The migration derives these two settings from the slot index, which a backup lacks.
        db.set_setting("trial", None)
        db.set_setting("newest model", str(max(newest_releases, default=0)))

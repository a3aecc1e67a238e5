"""Records the files that `export` writes, so that an erasure can delete or report them."""

import hashlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgeface.common.errors import InvalidFileError
from edgeface.common.files import get_data_dir, write_private_file


class _ExportEntry(msgspec.Struct, frozen=True):
    uri: str  # a file URI, because a path may not be valid Unicode
    sha256: str
    person_ids: list[str]


@dataclass(frozen=True)
class RecordedExport:
    """An exported file, and the file in the data directory that records it."""

    path: Path
    sha256: str
    record_path: Path

    def is_unchanged(self) -> bool:
        """Return whether `path` exists and its digest equals `sha256`."""
        if not self.path.is_file():
            return False
        with self.path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest() == self.sha256


def record_export(path: Path, content: bytes, person_ids: Collection[str]) -> None:
    """Record that `content`, which contains the biometric data of `person_ids`, is at `path`."""
    entry = _ExportEntry(
        (path.parent.resolve() / path.name).as_uri(),
        hashlib.sha256(content).hexdigest(),
        sorted(person_ids),
    )
    # One file per export, so that concurrent commands need no lock.
    record_path = _get_record_directory() / f"{os.urandom(8).hex()}.json"
    write_private_file(record_path, msgspec.json.encode(entry))


def find_exports(person_id: str) -> Iterator[RecordedExport]:
    """Yield the exports that contain `person_id`. Raises InvalidFileError for a corrupt record."""
    for record_path in sorted(_get_record_directory().glob("*.json")):
        try:
            entry = msgspec.json.decode(record_path.read_bytes(), type=_ExportEntry)
            path = Path.from_uri(entry.uri)
        except (msgspec.DecodeError, ValueError) as error:
            raise InvalidFileError(
                f"the export record {record_path} is corrupt; delete it: {error}", path=record_path
            ) from error
        if person_id in entry.person_ids:
            yield RecordedExport(path, entry.sha256, record_path)


def _get_record_directory() -> Path:
    return get_data_dir() / "exports"

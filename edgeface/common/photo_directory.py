"""The photo directory: one subdirectory per person, each with a hidden consent record."""

import os
import re
import unicodedata
from datetime import date
from pathlib import Path

import msgspec

from edgeface.common.errors import InvalidFileError, InvalidValueError, MissingResourceError
from edgeface.common.files import is_system_file, write_private_file
from edgeface.common.names import normalize_name

CONSENT_FILE = ".consent.json"
# Frigate's face library stores crops of all detected faces in this subdirectory.
_FRIGATE_ATTEMPTS_NAME = "train"
_CONFLICT_SUFFIX = re.compile(
    r"""(?<=.)(
        \s\([^()]*(conflicted\scopy|\sconflict\b|sfconflict)[^()]*(\(\d+\))?\)  # Dropbox, Seafile
        | \.sync-conflict-\d{8}.*  # Syncthing
        | _conflict-\d{8}.*  # ownCloud
        | _[^_]+_[a-z]{3}-\d+-\d+-\d{4}_\w*conflict\w*  # Synology Drive
    )+(\s\(\d+\))?\Z""",
    re.IGNORECASE | re.VERBOSE,
)
# File manager copy suffixes. Unlike a conflict suffix, "(2)" may also disambiguate equal names.
_DUPLICATE_SUFFIX = re.compile(r"(?<=.)( \(\d+\)| \d{1,2}|( -)? copy| \(copy\))+\Z", re.IGNORECASE)


class ConsentRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """A person's consent to the use of their face, or its withdrawal."""

    version: int
    given_on: date | None = msgspec.field(name="given", default=None)
    method: str | None = msgspec.field(name="how", default=None)
    recorded_by: str | None = None
    # Set on erasure; the photos must then not be used for training.
    withdrawn_on: date | None = msgspec.field(name="withdrawn", default=None)


def read_consent(directory: Path) -> ConsentRecord | None:
    """Return the consent record in `directory`, or None if there is none."""
    path = directory / CONSENT_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=ConsentRecord)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidFileError(
            f"the consent record {path} is corrupt: {error}", path=path
        ) from error


def write_consent(directory: Path, consent: ConsentRecord) -> None:
    """Write `consent` to the consent file in `directory`."""
    write_private_file(directory / CONSENT_FILE, msgspec.json.encode(consent) + b"\n")


def withdraw_consent(directory: Path) -> None:
    """Replace the consent record in `directory` with a withdrawal dated today."""
    write_consent(directory, ConsentRecord(1, withdrawn_on=date.today()))


def is_consent_withdrawn(directory: Path) -> bool:
    """Return whether consent for the photos in `directory` has been withdrawn."""
    consent = read_consent(directory)
    return consent is not None and consent.withdrawn_on is not None


def list_subdirectories(photo_directory: Path) -> list[Path]:
    """Return the subdirectories of `photo_directory`, sorted, without hidden and system ones."""
    if not photo_directory.is_dir():
        raise MissingResourceError(
            f"photo_directory {photo_directory} is not a directory", path=photo_directory
        )
    return _list_entries(photo_directory, is_directory=True)


def list_person_directories(photo_directory: Path) -> list[Path]:
    """Return the candidate person directories in `photo_directory`, sorted."""
    return [
        directory
        for directory in list_subdirectories(photo_directory)
        if not is_reserved_name(directory.name)
    ]


def is_reserved_name(name: str) -> bool:
    """Return whether `name` is a system, Frigate or sync conflict directory name."""
    return (
        is_system_file(Path(name))
        or name == _FRIGATE_ATTEMPTS_NAME
        or strip_conflict_suffix(name) != name
    )


def strip_conflict_suffix(name: str) -> str:
    """Return `name` without a sync tool's suffix, as in "Bob (conflicted copy)"."""
    return _CONFLICT_SUFFIX.sub("", name)


def strip_duplicate_suffix(name: str) -> str:
    """Return `name` without a file manager's suffix, as in "Bob (1)" or "Bob - Copy"."""
    return _DUPLICATE_SUFFIX.sub("", name)


def list_top_level_files(photo_directory: Path) -> list[Path]:
    """Return the files directly in `photo_directory`, sorted, without hidden and system ones."""
    return _list_entries(photo_directory, is_directory=False)


def _list_entries(photo_directory: Path, *, is_directory: bool) -> list[Path]:
    with os.scandir(photo_directory) as entries:
        names = sorted(entry.name for entry in entries if entry.is_dir() == is_directory)
    return [path for name in names if not is_system_file(path := photo_directory / name)]


def is_read_only(directory: Path) -> bool:
    """Return whether `directory` is not writable, applying its mode bits even for root."""
    return not (directory.stat().st_mode & 0o222 and os.access(directory, os.W_OK))


def is_printable_name(name: str) -> bool:
    """Return whether `name` is not blank and has no control characters or surrogates."""
    return bool(name.strip()) and not any(
        unicodedata.category(char) in ("Cc", "Cs") for char in name
    )


def index_directories_by_name(directories: list[Path]) -> dict[str, Path]:
    """Return `directories` keyed and sorted by person name. Reject duplicate names."""
    entries_by_key: dict[str, tuple[str, Path]] = {}
    for directory in directories:
        # macOS stores file names in decomposed form (NFD).
        name = unicodedata.normalize("NFC", directory.name).strip()
        if not is_printable_name(name):
            raise InvalidValueError(
                f"the directory name {directory.name!a} is not printable text; rename it",
                path=directory,
            )
        _, first_directory = entries_by_key.setdefault(normalize_name(name), (name, directory))
        if first_directory != directory:
            raise InvalidValueError(
                f"person directories {first_directory} and {directory} "
                "differ only in case or spacing; merge or rename them",
                paths=(first_directory, directory),
            )
    return dict(sorted(entries_by_key.values()))

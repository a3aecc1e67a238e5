"""A hidden marker file in each person's directory, which preserves their id across a rename."""

import contextlib
from pathlib import Path

import msgspec

from edgeface.access.access_list import HexId
from edgeface.bundle.manifest import derive_legacy_person_id
from edgeface.common.files import write_private_file
from edgeface.common.photo_directory import is_read_only
from edgeface.storage.site.records import AccessAttributes, PersonRecord, SiteSnapshot

MARKER_FILE = ".person.json"


class PersonMarker(msgspec.Struct, frozen=True, omit_defaults=True):
    """A person's ids, and flags that deny access if the directory is used without its database."""

    site: HexId
    id: HexId
    revoked: bool = False
    is_restricted: bool = msgspec.field(name="limited", default=False)


def build_marker(snapshot: SiteSnapshot, person: PersonRecord) -> PersonMarker:
    """Return the expected marker for the directory of `person`."""
    settings = snapshot.settings
    is_restricted = (
        bool(settings.roster or settings.has_had_groups or snapshot.holidays)
        or not person.is_authorized
        or (person.admin_attributes, person.since, person.until) != (AccessAttributes(), None, None)
    )
    return PersonMarker(settings.site, person.id, person.revoked, is_restricted)


def read_marker(directory: Path) -> PersonMarker | None:
    """Return the marker, or None if it is missing or invalid or `directory` is a symlink.

    A directory without a marker is identified by its name.
    """
    if directory.is_symlink():
        return None
    try:
        return msgspec.json.decode((directory / MARKER_FILE).read_bytes(), type=PersonMarker)
    except OSError, msgspec.DecodeError, UnicodeError:
        return None


def hash_directory_name(directory: Path) -> str:
    """Return the legacy person id derived from the name of `directory`."""
    # Do not fail on invalid Unicode here; name validation rejects it.
    return derive_legacy_person_id(directory.name.encode(errors="replace").decode())


def write_marker(directory: Path, marker: PersonMarker) -> None:
    """Write `marker` in `directory`, on a best-effort basis.

    A symlink is skipped because several sites may share its target. Write errors are ignored so
    that a read-only directory can still be used for training.
    """
    if directory.is_dir() and not directory.is_symlink() and not is_read_only(directory):
        with contextlib.suppress(OSError):
            write_private_file(
                directory / MARKER_FILE, msgspec.json.encode(marker) + b"\n", durable=False
            )

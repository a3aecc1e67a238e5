"""doors.json: the doors that this host has connected to, as a fallback for the site database.

Site commands read door records from the site database. This file is used for standalone bundle
deployment, key rotation, and detection of doors missing from a lost or restored site database.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from edgeface.common.errors import (
    InvalidFileError,
)
from edgeface.common.files import get_data_dir, write_private_file

FORMAT_VERSION = 1


class KnownDoor(msgspec.Struct, omit_defaults=True):
    """The state that this host stores for one door."""

    bundle: str | None = None  # path of the bundle last deployed to the door
    # Erasure request ids by person id, written by older releases. A new site database imports them.
    erasures: dict[str, str] = {}
    # The site whose access list the door last accepted from this host, or None if there is none.
    site: str | None = None
    photo_directory: str | None = None  # the site's photo directory, as a URI


class _KnownDoorsFile(msgspec.Struct):
    version: int
    doors: dict[str, KnownDoor]


def load_known_doors() -> dict[str, KnownDoor]:
    """Return the known doors by address."""
    try:
        doors_file = msgspec.json.decode(_get_doors_path().read_bytes(), type=_KnownDoorsFile)
    except FileNotFoundError:
        return {}
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidFileError(
            f"the list of doors {_get_doors_path()} is corrupt: {error}", path=_get_doors_path()
        ) from error
    if doors_file.version > FORMAT_VERSION:
        raise InvalidFileError(
            f"doors file {_get_doors_path()} is from a newer release "
            f"(format {doors_file.version}, "
            f"maximum supported {FORMAT_VERSION}); upgrade edgeface",
            path=_get_doors_path(),
            version=doors_file.version,
        )
    return doors_file.doors


def _write_doors(doors: dict[str, KnownDoor]) -> None:
    encoded = msgspec.json.encode(_KnownDoorsFile(FORMAT_VERSION, doors), order="deterministic")
    write_private_file(_get_doors_path(), msgspec.json.format(encoded) + b"\n")


def find_doors_with_bundle(bundle_path: Path) -> list[str]:
    """Return the addresses of the doors to which `bundle_path` was last deployed."""
    return [
        address
        for address, door in load_known_doors().items()
        if door.bundle == str(bundle_path.resolve())
    ]


def save_known_doors(bundle_by_address: Mapping[str, Path | None]) -> None:
    """Store each entry of `bundle_by_address`. A None value retains the recorded bundle."""
    stored_doors = load_known_doors()
    doors = dict(stored_doors)
    for address, bundle_path in bundle_by_address.items():
        door = doors.get(address, KnownDoor())
        doors[address] = replace(door, bundle=str(bundle_path)) if bundle_path else door
    if doors != stored_doors:
        _write_doors(doors)


def record_door_site(addresses: Iterable[str], site_id: str, photo_directory: Path) -> None:
    """Record that the doors at `addresses` belong to the site in `photo_directory`."""
    stored_doors = load_known_doors()
    doors = stored_doors | {
        address: replace(
            stored_doors.get(address, KnownDoor()),
            site=site_id,
            photo_directory=photo_directory.as_uri(),  # a path may not be valid Unicode
        )
        for address in addresses
    }
    if doors != stored_doors:
        _write_doors(doors)


def delete_known_door(address: str) -> bool:
    """Delete the door at `address`, and return whether it was known."""
    doors = load_known_doors()
    if was_known := doors.pop(address, None) is not None:
        _write_doors(doors)
    return was_known


def _get_doors_path() -> Path:
    return get_data_dir() / "doors.json"

"""The index of a door's installed bundles. This module imports no model or numerical library."""

import hashlib
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec

from edgeface.common.errors import (
    InvalidFileError,
)

INDEX_VERSION = 1
_Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]


class BundleSlot(msgspec.Struct, frozen=True):
    """The slot index entry of one installed bundle."""

    release: int
    digest: _Digest  # SHA-256 of the file, whose signature was checked when it was installed
    signer: _Digest

    @property
    def display_name(self) -> str:
        """The phrase that identifies this bundle in error messages, by its `release` time."""
        return f"the installed bundle of {format_release(self.release)}"


class BundleRejection(msgspec.Struct, frozen=True):
    """A bundle that was rejected or rolled back, and the reason."""

    slot: BundleSlot
    reason: str


class SlotIndex(msgspec.Struct, frozen=True):
    """The current bundle, its fallback, and whether `current` is pending confirmation."""

    version: int = INDEX_VERSION
    current: BundleSlot | None = None
    previous: BundleSlot | None = None
    pending: bool = False
    # The number of times that the service started to load the pending bundle.
    start_count: int = msgspec.field(name="starts", default=0)
    rejected: BundleRejection | None = None  # set if the last installed bundle was rolled back
    # The newest release by each signer. Only the migration of a format 1 database reads it.
    newest: dict[_Digest, int] = {}


def get_index_path(state_dir: Path) -> Path:
    """Return the path of the slot index file in `state_dir`."""
    return state_dir / "bundles" / "index.json"


def read_index(state_dir: Path) -> SlotIndex:
    """Return the slot index in `state_dir`, which is empty if the file does not exist."""
    path = get_index_path(state_dir)
    try:
        index = msgspec.json.decode(path.read_bytes(), type=SlotIndex)
    except FileNotFoundError:
        return SlotIndex()
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidFileError(
            f"slot index {path} is corrupt ({error}); delete it and deploy again", path=path
        ) from error
    if index.version > INDEX_VERSION:
        raise InvalidFileError(
            f"slot index {path} is from a newer release (index version {index.version}, "
            f"maximum supported {INDEX_VERSION}); upgrade edgeface",
            path=path,
            version=index.version,
        )
    return index


def get_bundle_path(state_dir: Path, slot: BundleSlot) -> Path:
    """Return the path of the bundle file of `slot`."""
    return get_index_path(state_dir).with_name(f"{slot.digest[:16]}.bundle")


def read_slot_bytes(state_dir: Path, slot: BundleSlot) -> bytes:
    """Return the content of the bundle file of `slot`, after verifying its digest."""
    try:
        content = get_bundle_path(state_dir, slot).read_bytes()
    except OSError as error:
        raise InvalidFileError(
            f"cannot read {slot.display_name}: {error.strerror}; deploy it again",
            release=slot.release,
        ) from error
    if hashlib.sha256(content).hexdigest() != slot.digest:
        raise InvalidFileError(
            f"{slot.display_name} was modified or corrupted on disk; deploy it again "
            f"(expected SHA-256 prefix {slot.digest[:16]})",
            release=slot.release,
        )
    return content


def format_release(release: int) -> str:
    """Format `release` (Unix time in ms) as a UTC date and time."""
    try:
        timestamp = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=release)
    except OverflowError:
        return str(release)
    return f"{timestamp:%Y-%m-%d %H:%M:%S} UTC"

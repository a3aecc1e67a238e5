"""The bundles installed on a door: the current one and a fallback.

A bundle file is written completely before an atomic rename of the index refers to it, so a crash
leaves either the previous or the new bundle active. A new bundle is pending until the service
confirms it; any failure while it is pending causes a rollback to `SlotIndex.previous`.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from edgeface.bundle.archive import (
    Bundle,
    BundleError,
    parse_bundle,
    parse_manifest,
)
from edgeface.bundle.manifest import Manifest
from edgeface.bundle.slot_index import (
    BundleRejection,
    BundleSlot,
    SlotIndex,
    get_bundle_path,
    get_index_path,
    read_index,
    read_slot_bytes,
)
from edgeface.bundle.slot_index import format_release as format_release
from edgeface.bundle.trust import read_trusted_keys
from edgeface.common.errors import EdgefaceError
from edgeface.common.files import acquire_file_lock, sync_dir, write_private_file

MAX_UNCONFIRMED_STARTS = 3


class NoBundleError(BundleError):
    """The slot index has no current bundle."""

    code = "no_bundle"


def build_slot(content: bytes, bundle: Bundle) -> BundleSlot:
    """Return the slot for the bundle file `content`, which was parsed as `bundle`."""
    return BundleSlot(
        bundle.manifest.release, hashlib.sha256(content).hexdigest(), bundle.signer.hex()
    )


class SlotManager:
    """A door's installed bundles. Safe to use from several processes and threads at once."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._index_path = get_index_path(state_dir)
        self._directory = self._index_path.parent

    def get_change_token(self) -> tuple[int, int]:
        """Return the index file's (inode, mtime in ns), for polling; (0, 0) if it is missing."""
        try:
            file_status = self._index_path.stat()
        except FileNotFoundError:
            return (0, 0)
        return (file_status.st_ino, file_status.st_mtime_ns)

    def read_index(self) -> SlotIndex:
        """Return the slot index."""
        return read_index(self._state_dir)

    def get_path(self, slot: BundleSlot) -> Path:
        """Return the path of the bundle file of `slot`."""
        return get_bundle_path(self._state_dir, slot)

    def read_bytes(self, slot: BundleSlot) -> bytes:
        """Return the file content of `slot`. Raise `BundleError` if it is missing or corrupt."""
        try:
            return read_slot_bytes(self._state_dir, slot)
        except EdgefaceError as error:
            raise BundleError(str(error)) from error

    def read_bundle(self, slot: BundleSlot) -> Bundle:
        """Return the unpacked bundle of `slot`, without checking that its signer is trusted."""
        return parse_bundle(self.read_bytes(slot), label=slot.display_name)

    def read_manifest(self, slot: BundleSlot) -> Manifest | None:
        """Return the manifest of `slot`, or None if its file is missing or corrupt."""
        try:
            return parse_manifest(self.read_bytes(slot))
        except BundleError:
            return None

    def activate_slot(
        self,
        slot: BundleSlot,
        content: bytes,
        is_valid_fallback: Callable[[BundleSlot], bool] = bool,
    ) -> None:
        """Make `slot`, whose `content` is verified, current and pending confirmation.

        The last confirmed bundle becomes the fallback if `is_valid_fallback` accepts it.
        """
        with self._lock_index() as index:
            write_private_file(self.get_path(slot), content)
            if slot == index.current:
                # Rewrite the index, so that a service that found the file corrupt retries.
                self._write_index(index)
                return
            confirmed_slot = index.previous if index.pending and index.previous else index.current
            previous = (
                confirmed_slot
                if confirmed_slot and confirmed_slot != slot and is_valid_fallback(confirmed_slot)
                else None
            )
            self._write_index(SlotIndex(current=slot, previous=previous, pending=True))

    def replace_current_content(self, slot: BundleSlot, content: bytes) -> None:
        """Replace the file of `slot`, if it is current, with `content` that the door derived."""
        new_slot = BundleSlot(slot.release, hashlib.sha256(content).hexdigest(), slot.signer)
        with self._lock_index() as index:
            if index.current == slot:
                write_private_file(self.get_path(new_slot), content)
                self._write_index(replace(index, current=new_slot))

    def load_current[Prepared](
        self, prepare: Callable[[Bundle], Prepared]
    ) -> tuple[BundleSlot, Prepared]:
        """Return the current slot and the result of `prepare` for its bundle.

        A pending bundle is rejected if `prepare` raises, or after MAX_UNCONFIRMED_STARTS service
        starts. A confirmed bundle is never rejected, because the previous one may contain a
        template that has since been corrected.
        """
        while True:
            index = self._increment_start_count()
            if index.current is None:
                detail = (
                    f"the last one was rejected: {index.rejected.reason}" if index.rejected else ""
                )
                raise NoBundleError(f"no bundle is installed; {detail or 'deploy one'}")
            try:
                return index.current, prepare(self.read_bundle(index.current))
            except Exception as error:
                was_rejected = self.reject_slot(index.current, str(error) or type(error).__name__)
                if not was_rejected and self.read_index().current == index.current:
                    raise

    def confirm_slot(self, slot: BundleSlot) -> bool:
        """Mark `slot` as confirmed by the service. Return whether it was pending."""
        with self._lock_index() as index:
            if is_pending := index.pending and index.current == slot:
                self._write_index(replace(index, pending=False, start_count=0))
            return is_pending

    def reject_slot(self, slot: BundleSlot, reason: str) -> bool:
        """Roll back `slot` if it is pending, and record `reason`. Return whether it was pending."""
        with self._lock_index() as index:
            if is_pending := index.pending and index.current == slot:
                self._write_index(self._build_rollback_index(index, slot, reason))
            return is_pending

    def roll_back_slot(self, self_test: Callable[[Bundle], object]) -> BundleSlot:
        """Reactivate and return the previous slot, if it is trusted and passes `self_test`."""
        fallback_slot = self.read_index().previous
        if fallback_slot is None:
            raise BundleError(
                "there is no earlier bundle to roll back to: the slot index has no `previous` slot"
            )
        if not self.is_trusted(fallback_slot):
            raise BundleError(
                "the earlier bundle is signed by a key that is no longer trusted: "
                f"{fallback_slot.display_name}"
            )
        self_test(self.read_bundle(fallback_slot))
        with self._lock_index() as index:
            if index.current is None or index.previous != fallback_slot:
                raise BundleError(
                    "the installed bundles changed concurrently with the rollback to "
                    f"{fallback_slot.display_name}; try again"
                )
            self._write_index(
                self._build_rollback_index(index, index.current, "rolled back on request")
            )
        return fallback_slot

    def delete_slot(self, slot: BundleSlot) -> None:
        """Delete `slot` and its file. Without a current bundle, the door stays locked."""
        with self._lock_index() as index:
            if index.current == slot:
                self._write_index(SlotIndex())
            elif index.previous == slot:
                self._write_index(replace(index, previous=None))

    def reset_start_count(self, slot: BundleSlot) -> None:
        """Set `SlotIndex.start_count` to 0 if `slot` is current.

        Call this method after the bundle has loaded, so that restarts without camera frames do not
        trigger a rollback.
        """
        with self._lock_index() as index:
            if index.start_count and index.current == slot:
                self._write_index(replace(index, start_count=0))

    def is_trusted(self, slot: BundleSlot) -> bool:
        """Return whether the signer of `slot` is a trusted key."""
        return bytes.fromhex(slot.signer) in read_trusted_keys(self._state_dir)

    def _build_rollback_index(
        self, index: SlotIndex, failed_slot: BundleSlot, reason: str
    ) -> SlotIndex:
        previous = index.previous if index.previous and self.is_trusted(index.previous) else None
        return SlotIndex(current=previous, rejected=BundleRejection(failed_slot, reason))

    def _increment_start_count(self) -> SlotIndex:
        index = self.read_index()
        if not index.pending:
            return index
        with self._lock_index() as index:
            if index.pending and index.current:
                if index.start_count >= MAX_UNCONFIRMED_STARTS:
                    reason = f"the service stopped {index.start_count} times before confirming it"
                    index = self._build_rollback_index(index, index.current, reason)
                else:
                    index = replace(index, start_count=index.start_count + 1)
                # A full disk must not prevent a valid bundle from running.
                with contextlib.suppress(OSError):
                    self._write_index(index)
            return index

    @contextlib.contextmanager
    def _lock_index(self) -> Iterator[SlotIndex]:
        with acquire_file_lock(self._directory / "lock"):
            yield self.read_index()

    def _write_index(self, index: SlotIndex) -> None:
        """Write `index`, and delete the bundle files that it does not refer to."""
        write_private_file(self._index_path, msgspec.json.encode(index))
        referenced_paths = {self.get_path(slot) for slot in (index.current, index.previous) if slot}
        for path in {
            *self._directory.glob("*.bundle"),
            *self._directory.glob(".*.part"),
        } - referenced_paths:
            path.unlink()
        sync_dir(self._directory)

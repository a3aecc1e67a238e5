"""Sources of the service's recognizer: the installed bundle slots, or a single bundle file."""

import contextlib
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from edgeface.access.audit_entry import AuditEntry, create_service_entry
from edgeface.bundle.archive import Bundle, read_bundle
from edgeface.bundle.precision import select_fastest_embedder
from edgeface.bundle.slot_index import BundleSlot
from edgeface.bundle.slots import SlotManager
from edgeface.recognition.recognizer import Recognizer
from edgeface.service import allocator, simulation
from edgeface.storage.door import revision_ordering
from edgeface.storage.door.database import DoorDatabase, StorageError
from edgeface.vision.network import enable_low_memory_mode, map_weights

CONFIRMATION_SECONDS = 0.5
CONFIRMATION_FRAME_COUNT = 3
_FIRST_FRAME_TIMEOUT_SECONDS = 5.0
_RETRY_SECONDS = 30.0
_STAGING_DIRECTORY_NAME = ".networks"


class BundleSource(Protocol):
    """Supplies the recognizer to the recognition thread, and receives per-frame results."""

    @property
    def is_pending_confirmation(self) -> bool:
        """Whether the bundle needs frames for confirmation, even outside a scan window."""

    def needs_reload(self) -> bool:
        """Return whether `load_recognizer` should be called. Polled by the recognition loop."""

    def load_recognizer(self) -> Recognizer:
        """Load the current bundle, run its self-test and return its recognizer."""

    def record_success(self) -> None:
        """Record that the recognizer processed a frame."""

    def record_failure(self, reason: str) -> None:
        """Record that the recognizer raised an error on a frame, described by `reason`."""


def _create_recognizer(bundle: Bundle, state_dir: Path) -> Recognizer:
    enable_low_memory_mode()
    bundle = select_fastest_embedder(bundle, state_dir)
    with map_weights(state_dir / _STAGING_DIRECTORY_NAME):
        recognizer = Recognizer(bundle)
        recognizer.run_self_test()  # also loads the liveness networks
    return recognizer


class FileBundleSource:
    """Runs a bundle file in simulation, without installing it."""

    is_pending_confirmation = False

    def __init__(self, path: Path, state_dir: Path) -> None:
        self._recognizer = _create_recognizer(read_bundle(path), state_dir)
        allocator.trim_heap()
        with DoorDatabase(state_dir) as database:
            simulation.store_access_list(database, self._recognizer.manifest.access)
        self._needs_load = True

    def needs_reload(self) -> bool:
        return self._needs_load

    def load_recognizer(self) -> Recognizer:
        self._needs_load = False
        return self._recognizer

    def record_success(self) -> None:
        pass

    def record_failure(self, reason: str) -> None:
        pass


class SlotBundleSource:
    """Reloads after `install` and `rollback`, and confirms or rolls back a pending bundle."""

    def __init__(self, state_dir: Path, log_record: Callable[[AuditEntry], None]) -> None:
        self._state_dir = state_dir
        self._slots = SlotManager(state_dir)
        self._log_record = log_record
        self._change_token: tuple[int, int] | None = None
        self._running_slot: BundleSlot | None = None
        self._retry_time = math.inf  # monotonic time of the next load after a failure
        self._load_time = 0.0
        self._frame_count = 0
        self._is_start_count_reset = False
        self.is_pending_confirmation = False

    def needs_reload(self) -> bool:
        try:
            return self._poll_index()
        except Exception:  # the caller discards its recognizer, so schedule a reload
            self._schedule_reload()
            raise

    def _poll_index(self) -> bool:
        if (change_token := self._slots.get_change_token()) != self._change_token:
            self._change_token, index = change_token, self._slots.read_index()
            if self._running_slot is None or index.current != self._running_slot:
                return True
            self.is_pending_confirmation = index.pending
        if self._running_slot is None:
            return time.monotonic() >= self._retry_time
        if self.is_pending_confirmation:
            # If the write fails (full disk), the slot stays pending.
            with contextlib.suppress(OSError):
                self._update_confirmation(self._running_slot)
        return False

    def _update_confirmation(self, slot: BundleSlot) -> None:
        elapsed_seconds = time.monotonic() - self._load_time
        if (
            self._frame_count >= CONFIRMATION_FRAME_COUNT
            and elapsed_seconds >= CONFIRMATION_SECONDS
        ):
            self._frame_count = 0
            self._slots.confirm_slot(slot)
            self.is_pending_confirmation = False
        elif (
            not self._frame_count
            and not self._is_start_count_reset
            and elapsed_seconds >= _FIRST_FRAME_TIMEOUT_SECONDS
        ):
            self._is_start_count_reset = True
            self._slots.reset_start_count(slot)

    def load_recognizer(self) -> Recognizer:
        self._schedule_reload()
        requested_slot = self._slots.read_index().current
        try:
            slot, recognizer = self._slots.load_current(
                lambda bundle: _create_recognizer(bundle, self._state_dir)
            )
        finally:
            index = self._slots.read_index()
            if index.rejected and index.rejected.slot == requested_slot != index.current:
                self._log_rollback(index.rejected.reason)
        allocator.trim_heap()
        # An unwritable database denies all access, and the event loop reports the problem.
        with contextlib.suppress(StorageError), DoorDatabase(self._state_dir) as database:
            revision_ordering.complete_migration(database, recognizer.manifest.access)
        self._running_slot, self.is_pending_confirmation = slot, index.pending
        self._load_time, self._frame_count, self._is_start_count_reset = time.monotonic(), 0, False
        return recognizer

    def record_success(self) -> None:
        self._frame_count += 1

    def record_failure(self, reason: str) -> None:
        if self._running_slot and self._slots.reject_slot(self._running_slot, reason):
            self._log_rollback(reason)

    def _schedule_reload(self) -> None:
        self._running_slot, self._retry_time = None, time.monotonic() + _RETRY_SECONDS
        self.is_pending_confirmation = False

    def _log_rollback(self, reason: str) -> None:
        self._log_record(
            create_service_entry("rollback", f"a new bundle was rolled back: {reason}")
        )

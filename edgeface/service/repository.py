"""The access policy's interface to the door database and the running bundle."""

import contextlib
import time
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from edgeface.access.audit_entry import AuditEntry
from edgeface.access.authorization import DoorConditions
from edgeface.access.credentials import Credential
from edgeface.access.effective_access import EffectiveAccess
from edgeface.access.passcodes import PIN_ROUNDS, hash_passcode
from edgeface.access.recognition_events import RecognitionEvent
from edgeface.access.rules import CredentialKind
from edgeface.service.clock import WallClock
from edgeface.service.door_conditions import read_stored_conditions
from edgeface.storage.door import access_lists, lockdown
from edgeface.storage.door.database import DoorDatabase, StorageError

# Import numpy-based modules lazily, so that start-up drives the lock output inactive first.
if TYPE_CHECKING:
    from edgeface.bundle.manifest import Manifest

_BUSY_TIMEOUT_SECONDS = 2.0
_REOPEN_INTERVAL_SECONDS = 1.0


class DoorRepository:
    """The service's `PolicyContext`, backed by the door database.

    Reads raise `StorageError` while the database is unusable, so the door stays locked.
    """

    def __init__(self, state_dir: Path, clock: WallClock) -> None:
        self._state_dir = state_dir
        self._database: DoorDatabase | None = None
        self._open_error = ""
        self._next_open_time = 0.0
        # The actor of a lockdown that is not stored yet.
        self._unsaved_lockdown_actor: str | None = None
        self._manifest: Manifest | None = None  # the running bundle's manifest
        self._enrolled_ids: tuple[frozenset[str], frozenset[str]] | None = None
        self.clock = clock

    @property
    def database(self) -> DoorDatabase:
        """The door database, opened lazily so that corruption cannot disable the exit button."""
        if self._database is None and time.monotonic() >= self._next_open_time:
            try:
                self._database = DoorDatabase(
                    self._state_dir, busy_timeout_seconds=_BUSY_TIMEOUT_SECONDS
                )
            except (StorageError, OSError) as error:
                self._open_error, self._next_open_time = (
                    str(error),
                    time.monotonic() + _REOPEN_INTERVAL_SECONDS,
                )
        if self._database is None:
            raise StorageError(self._open_error)
        return self._database

    def close(self) -> None:
        """Close the database, if it is open."""
        if self._database:
            self._database.close()

    def set_manifest(self, manifest: Manifest | None) -> None:
        """Set the running bundle's `manifest`, which is None if no bundle is loaded."""
        self._manifest, self._enrolled_ids = manifest, None

    def get_enrolled_ids(self) -> tuple[frozenset[str], frozenset[str]]:
        """Return the running bundle's person ids, and the subset that requires a second factor."""
        if self._manifest is None:
            return frozenset(), frozenset()
        if self._enrolled_ids is None:
            self._enrolled_ids = compute_enrolled_ids(self._manifest)
        return self._enrolled_ids

    def get_effective_access(self, person_id: str) -> EffectiveAccess | None:
        return access_lists.find_effective_access_by_id(self.database, person_id)

    def try_get_effective_access(self, person_id: str | None) -> EffectiveAccess | None:
        """Return the effective access of `person_id`, or None on a `StorageError`."""
        with contextlib.suppress(StorageError):
            return self.get_effective_access(person_id) if person_id else None
        return None

    def find_credential_holders(self, credential: Credential) -> Sequence[EffectiveAccess]:
        if credential.kind == "card":
            return access_lists.find_holders_by_card(self.database, credential.digits)
        if (site_id := access_lists.get_site_id(self.database)) is None:
            return ()
        pin_hash = hash_passcode(credential.digits, bytes.fromhex(site_id), PIN_ROUNDS)
        # A PIN set at this door overrides the PIN in the site's access list.
        return [
            access
            for access in access_lists.find_holders_by_pin(self.database, pin_hash)
            if access.pin == pin_hash
        ]

    def is_revoked_face(self, event: RecognitionEvent) -> bool:
        if self._manifest is None or event.embedding is None:
            return False
        from edgeface.storage.door import revoked_faces

        return (
            revoked_faces.match_revoked_face(self.database, self._manifest, event.embedding)
            is not None
        )

    def get_conditions(self) -> DoorConditions:
        if self._unsaved_lockdown_actor:
            return DoorConditions(self.clock.get_local_time(), lockdown=True)
        return read_stored_conditions(self.database, self.clock)

    def get_failure_count(self, kind: CredentialKind) -> int:
        return int(self.database.get_setting(f"guesses:{kind}") or 0)

    def save_failure_count(self, kind: CredentialKind, count: int) -> None:
        self.database.set_setting(f"guesses:{kind}", str(count) if count else None)

    def set_lockdown(self, is_enabled: bool, actor: str) -> AuditEntry | None:
        """Set the lockdown state to `is_enabled`. Return the audit entry if the state changed.

        If starting a lockdown raises `StorageError`, it applies in memory until
        `retry_lockdown_save` stores it.
        """
        if is_enabled:
            self._unsaved_lockdown_actor = actor
        entry = lockdown.set_lockdown(self.database, is_enabled, actor)
        self._unsaved_lockdown_actor = None
        return entry

    def retry_lockdown_save(self) -> None:
        """Store a lockdown that `set_lockdown` failed to save, if there is one."""
        if self._unsaved_lockdown_actor:
            self.set_lockdown(True, self._unsaved_lockdown_actor)


def compute_enrolled_ids(manifest: Manifest) -> tuple[frozenset[str], frozenset[str]]:
    """Return the person ids in `manifest`, and the subset that requires a second factor."""
    from edgeface.model.gallery import GalleryMatcher

    person_ids = [person.id for person in manifest.people]
    needs_second_factor = GalleryMatcher(manifest.gallery).requires_second_factor
    return frozenset(person_ids), frozenset(compress(person_ids, needs_second_factor))

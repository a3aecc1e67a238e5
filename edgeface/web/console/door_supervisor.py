"""Synchronises one door, replicates its audit log, and forwards admins' commands to it."""

import contextlib
import hashlib
import threading
import time
from collections.abc import Callable
from datetime import tzinfo

from edgeface.access.commands import DoorCommand
from edgeface.bundle.signing import get_public_key, load_signing_key
from edgeface.common.errors import EdgefaceError
from edgeface.protocol.client.connection import DoorConnection, DoorConnectionError, open_connection
from edgeface.protocol.client.door_client import DoorClient
from edgeface.protocol.reports import DoorStatusReport
from edgeface.service.messages import Status
from edgeface.site import door_status, doors
from edgeface.site.people import NotFoundError
from edgeface.storage.console import door_cache
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import SiteSnapshot
from edgeface.web.common.door_text import get_door_state_name
from edgeface.web.console.log_replication import AuditLogReplicator
from edgeface.web.console.polling import PollingThread, RetryBackoff

POLL_INTERVAL_SECONDS = 1.0
RETRY_INTERVAL_SECONDS = 10.0
# A remote process reads door.toml only at start-up, so the connection is reopened at this interval
# while the door service is stopped.
RECONNECT_INTERVAL_SECONDS = 10.0
RESPONSE_TIMEOUT_SECONDS = 10.0
_REPORT_TIME_SAVE_INTERVAL_SECONDS = 60.0


class DoorOfflineError(EdgefaceError):
    """The console has no usable connection to the door."""

    code = "door_offline"


def compute_door_id(address: str) -> str:
    """Return a URL-safe id for the door at `address`: a truncated SHA-256 in hex."""
    return hashlib.sha256(address.encode(errors="replace")).hexdigest()[:12]


class DoorSupervisor:
    """Manages the connections to one door.

    The access list, commands and audit log share one persistent connection. A bundle uses a
    separate connection, so that it cannot delay a revocation or a lockdown.
    """

    def __init__(self, site: Site, address: str, is_training: Callable[[], bool]) -> None:
        self.address, self.id = address, compute_door_id(address)
        self._site, self._is_training = site, is_training
        self._site_snapshot: SiteSnapshot | None = None
        self._exit_stack = contextlib.ExitStack()
        self._connection: DoorConnection | None = None
        self._client: DoorClient | None = None
        self._connect_time = 0.0  # monotonic seconds
        self._state_mutex = threading.RLock()  # serialises updates of `report` and `cached_state`
        self._access_list_backoff, self._bundle_backoff = RetryBackoff(), RetryBackoff()
        self._log_replicator = AuditLogReplicator(self.id)
        self._sync_thread = PollingThread(address, self._poll_door)
        self._deploy_thread = PollingThread(f"{address} bundle deployment", self._deploy_bundle)
        with self._open_database() as db:
            self.cached_state = door_cache.read_door_state(db, self.id)
        self.report: DoorStatusReport[Status] | None = None
        self.report_time = self.cached_state.report_time  # Unix time of the last report
        self.is_untrusted = False  # the door does not trust this host's signing key
        self.has_newer_list = False  # the door has a revision that the site database lacks
        # Ids of the people revoked by the door itself or by its peers.
        self.revoked_ids: frozenset[str] = frozenset()
        # The last connection error, or None while the door is reachable.
        self.connection_error: str | None = None

    @property
    def last_status(self) -> Status | None:
        """The last status, or None if the door is offline or its service is stopped."""
        return report.status if (report := self.report) else None

    @property
    def error_message(self) -> str | None:
        """The connection, synchronisation, service or deployment error, or None."""
        service_problem = report.problem if (report := self.report) else None
        return (
            self.connection_error
            or self._sync_thread.last_error
            or service_problem
            or self._deploy_thread.last_error
        )

    @property
    def time_zone(self) -> tzinfo | None:
        """The door's cached time zone, or None if it configures none."""
        return self.cached_state.get_time_zone()

    def start_threads(self) -> None:
        """Start the synchronisation and deployment threads."""
        self._sync_thread.start_polling()
        self._deploy_thread.start_polling()

    def stop_threads(self) -> None:
        """Stop the synchronisation and deployment threads, and close the door connection."""
        for thread in (self._sync_thread, self._deploy_thread):
            thread.request_stop()
        for thread in (self._sync_thread, self._deploy_thread):
            thread.join_thread()
        self._close_connection()

    def set_site_snapshot(self, snapshot: SiteSnapshot) -> None:
        """Set the `snapshot` to synchronise, and wake the threads unless the door is offline."""
        self._site_snapshot = snapshot
        if self._connection or not self.connection_error:
            self._sync_thread.trigger_poll()
            self._deploy_thread.trigger_poll()

    def send_command(
        self, command: DoorCommand, actor: str, duration_seconds: float | None = None
    ) -> None:
        """Send `command` as `actor`. `duration_seconds` is the length of a timed unlock.

        Raises DoorOfflineError if the door is offline; a lockdown then remains pending.
        """
        try:
            if command in (DoorCommand.UNLOCK, DoorCommand.LOCK):
                self._require_client().send_command(command, actor, duration_seconds)
            else:
                self._set_lockdown(command, actor)
        except DoorConnectionError as error:
            self._sync_thread.trigger_poll()
            raise DoorOfflineError(
                f"the door went offline, and did not confirm the command (door id {self.id})",
                address=self.address,
            ) from error
        with contextlib.suppress(EdgefaceError):  # refresh `report` for the next page load
            self._refresh_report(self._require_client())
        self._sync_thread.trigger_poll()

    def reinstate_person(self, person_id: str, actor: str) -> None:
        """Remove the revocation of `person_id` that was made at the door."""
        self._require_client().reinstate_person(person_id, actor)
        self.revoked_ids -= {person_id}

    def fetch_live_frame(self, actor: str) -> bytes:
        """Fetch the current camera frame as a JPEG on behalf of `actor`."""
        return self._require_client().capture_snapshot(actor)

    def fetch_snapshot(self, entry_number: int, actor: str) -> bytes:
        """Fetch the JPEG of audit entry `entry_number`. Raises NotFoundError if it was deleted."""
        if jpeg := self._require_client().read_snapshot(entry_number, actor):
            return jpeg
        raise NotFoundError(
            f"the door no longer stores the snapshot of audit entry {entry_number} "
            f"(door id {self.id})",
            entry_number=entry_number,
        )

    def _require_client(self) -> DoorClient:
        if client := self._client:
            return client
        raise DoorOfflineError(
            f"the door is offline, so the request was not sent (door id {self.id})",
            address=self.address,
        )

    def _set_lockdown(self, command: DoorCommand, actor: str) -> None:
        """Persist `cached_state.lockdown_by`, then send `command` on behalf of `actor`.

        The write precedes the request, so a pending lockdown survives a disconnect or a crash.
        """
        with self._state_mutex, self._open_database() as db:
            was_pending, is_lockdown = (
                self.cached_state.lockdown_by,
                command == DoorCommand.LOCKDOWN,
            )
            self.cached_state = door_cache.update_door_state(
                db, self.id, lockdown_by=actor if is_lockdown else None
            )
            try:
                self._require_client().send_command(command, actor)
            except (DoorOfflineError, DoorConnectionError) as error:
                if not (is_lockdown or was_pending):
                    raise
                consequence = (
                    "the lockdown will be sent when it reconnects"
                    if is_lockdown
                    else "its lockdown was not ended"
                    if self.cached_state.last_state == "lockdown"
                    else "its pending lockdown is cancelled"
                )
                raise DoorOfflineError(
                    f"the door is offline; {consequence} (door id {self.id})", address=self.address
                ) from error
            self.report_time = time.time()
            self.cached_state = door_cache.update_door_state(
                db,
                self.id,
                lockdown_by=None,
                **({"last_state": "lockdown"} if is_lockdown else {}),
            )

    def _poll_door(self) -> float:
        if (snapshot := self._site_snapshot) is None or self.address not in snapshot.doors:
            return POLL_INTERVAL_SECONDS
        try:
            is_stale = time.monotonic() > self._connect_time + RECONNECT_INTERVAL_SECONDS
            if (connection := self._connection) and (self.last_status or not is_stale):
                connection.refresh_handshake()
            else:
                connection = self._open_connection()
            self.connection_error = None
            self.revoked_ids = frozenset(connection.handshake.revoked_ids)
            self.is_untrusted = self._client is None and (
                get_public_key(load_signing_key()) not in connection.handshake.trusted_keys
            )
            self._sync_access_list(connection, snapshot)
            return self._fetch_status_and_log(connection, snapshot)
        except DoorConnectionError as error:
            was_connected = self._client is not None
            self._close_connection()
            self.connection_error = str(error)
            if not snapshot.doors[self.address].is_offline:
                doors.record_door_offline(self._site, self.address, str(error))
            return 0.0 if was_connected else RETRY_INTERVAL_SECONDS

    def _open_connection(self) -> DoorConnection:
        """Open a new connection before closing the previous one, so that commands do not fail."""
        with self._exit_stack.pop_all():
            connection = self._exit_stack.enter_context(
                open_connection(
                    self.address, interactive=False, timeout_seconds=RESPONSE_TIMEOUT_SECONDS
                )
            )
            if self._connection is None:
                self._access_list_backoff, self._bundle_backoff = RetryBackoff(), RetryBackoff()
            self._client = self._client and DoorClient(connection, load_signing_key())
            self._connection, self._connect_time = connection, time.monotonic()
        return connection

    def _refresh_report(self, client: DoorClient) -> DoorStatusReport[Status]:
        """Fetch the door's status, and persist it for display while the door is offline."""
        with self._state_mutex:
            report, now = client.get_status(), time.time()
            stopped_state = "lockdown" if report.lockdown else "stopped"
            fields = door_cache.extract_report_fields(report) | {
                "last_state": get_door_state_name(report.status)
                if report.status
                else stopped_state,
                "hold_until": report.status and report.status.hold_until,
            }
            seconds_since_save = abs(now - (self.cached_state.report_time or 0))
            if seconds_since_save > _REPORT_TIME_SAVE_INTERVAL_SECONDS or any(
                getattr(self.cached_state, name) != value for name, value in fields.items()
            ):
                with self._open_database() as db:
                    self.cached_state = door_cache.update_door_state(
                        db, self.id, report_time=now, **fields
                    )
            self.report, self.report_time = report, now
        return report

    def _sync_access_list(self, connection: DoorConnection, snapshot: SiteSnapshot) -> None:
        door, handshake = snapshot.doors[self.address], connection.handshake
        actual_state = (
            handshake.revision,
            handshake.name,
            handshake.release,
            door.revision_number,
            door.is_offline,
            tuple(handshake.revoked_ids),
            tuple(handshake.retained_blocked_cards),
            handshake.access_state,
            handshake.checkpoint_number < door.checkpoint_number,
            door.is_deleted,
        )
        expected_state = (
            snapshot.history[0],
            door.reported_name,
            door.release,
            snapshot.revision_number,
            False,
            door.revoked,
            (),
            door.access_state,
            False,
            False,
        )
        pending_erasures = frozenset(door.erasures.values()).difference(
            handshake.completed_erasure_ids
        )
        if self._is_training():
            # An erasure completes only once the active bundle excludes the person.
            pending_erasures = frozenset()
        attempt_key = (actual_state, expected_state, pending_erasures, handshake.trusted_keys)
        if (
            actual_state != expected_state or pending_erasures or door.reinstatements
        ) and self._access_list_backoff.is_attempt_due(attempt_key):
            self._access_list_backoff.record_attempt(attempt_key)
            self.has_newer_list = (
                handshake.site == snapshot.settings.site
                and not self._site.has_revision(handshake.revision or "")
            )
            doors.sync_connected_door(self._site, connection, self.address, with_bundle=False)
            self._site_snapshot = self._site.read_snapshot()
            self._deploy_thread.trigger_poll()

    def _fetch_status_and_log(self, connection: DoorConnection, snapshot: SiteSnapshot) -> float:
        try:
            client = self._client or DoorClient(connection, load_signing_key())
            previous_report, report = self.report, self._refresh_report(client)
        except DoorConnectionError:
            raise
        except EdgefaceError:
            self.report = self._client = None
            raise
        self._client = client
        if (
            previous_report
            and report.status
            and (not previous_report.status or previous_report.status.uptime > report.status.uptime)
        ):
            # The service restarted: the remote process has stale code and configuration.
            self._close_connection()
            return 0.0
        with self._state_mutex:
            if actor := self.cached_state.lockdown_by:
                client.send_command(DoorCommand.LOCKDOWN, actor)
                self._refresh_report(client)
                with self._open_database() as db:
                    self.cached_state = door_cache.update_door_state(db, self.id, lockdown_by=None)
        with self._open_database() as db:
            has_more = self._log_replicator.replicate_batch(db, client, snapshot.erasures)
        return 0.0 if has_more else POLL_INTERVAL_SECONDS

    def _deploy_bundle(self) -> float:
        if self._client is None or not (self._is_training() or self._get_due_deployment_key()):
            return RETRY_INTERVAL_SECONDS
        # Connect while training runs, to overlap the start-up time of the remote process.
        with open_connection(self.address, interactive=False) as connection:
            while self._is_training() and not self._deploy_thread.is_stopping:
                time.sleep(0.05)
            self._site_snapshot = self._site.read_snapshot()
            if (
                attempt_key := self._get_due_deployment_key()
            ) and not self._deploy_thread.is_stopping:
                connection.refresh_handshake()
                doors.sync_connected_door(self._site, connection, self.address, with_bundle=True)
                self._bundle_backoff.record_attempt(attempt_key)
                self._site_snapshot = self._site.read_snapshot()
        return POLL_INTERVAL_SECONDS

    def _get_due_deployment_key(self) -> object:
        """Return the `_bundle_backoff` key of the due deployment, or None if there is none."""
        snapshot = self._site_snapshot
        if snapshot is None or (door := snapshot.doors.get(self.address)) is None:
            return None
        if door_status.has_newest_bundle(snapshot, door) or door_status.was_rolled_back(
            snapshot, door
        ):
            return None
        attempt_key = (snapshot.get_output_for_door(door), door.release, door.revision_number)
        return attempt_key if self._bundle_backoff.is_attempt_due(attempt_key) else None

    def _close_connection(self) -> None:
        self._connection = self._client = self.report = None
        self._exit_stack.close()

    def _open_database(self) -> ConsoleDatabase:
        return ConsoleDatabase(self._site.state_dir)

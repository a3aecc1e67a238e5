"""The server side of a protocol session with an admin host or console."""

import base64
import os
import time
from typing import BinaryIO

import msgspec

from edgeface.access.commands import DoorCommand
from edgeface.bundle.signing import compute_fingerprint, get_public_key
from edgeface.bundle.slot_index import read_index
from edgeface.bundle.trust import read_trusted_keys
from edgeface.common.errors import (
    EdgefaceError,
    LimitExceededError,
)
from edgeface.config.schema import Config
from edgeface.protocol import messages
from edgeface.protocol.messages import DoorHandshake, OperationResult
from edgeface.protocol.server import reports
from edgeface.provision import access_updates, decommissioning, erasure, trusted_keys
from edgeface.service import control_socket
from edgeface.storage.door import (
    access_lists,
    audit,
    blocked_cards,
    checkpoints,
    door_id,
    identity,
    restore_lockout,
    revocations,
)
from edgeface.storage.door.database import DoorDatabase

_AUDIT_INTERVAL_SECONDS = 600.0  # repeated snapshot views are logged once per interval
# A stalled connection can deliver an unlock request long after the client has timed out.
_UNLOCK_DEADLINE_SECONDS = 8.0


def serve_session(
    config: Config, actor: str, input_stream: BinaryIO, output_stream: BinaryIO
) -> None:
    """Send the handshake, then respond to each request until `input_stream` ends.

    `actor` is recorded in the audit log for requests that specify none.
    """

    def send_response(message: DoorHandshake | OperationResult) -> None:
        output_stream.write(b"\n" + messages.RESPONSE_PREFIX + msgspec.json.encode(message) + b"\n")
        output_stream.flush()
        session.last_response_time = time.monotonic()

    session = _ServerSession(config, actor)
    send_response(session.build_handshake())
    # A line without a newline means a dropped connection or a request over MAX_LINE_BYTES.
    while (line := input_stream.readline(messages.MAX_LINE_BYTES)).endswith(b"\n"):
        try:
            request = msgspec.json.decode(line, type=messages.ClientRequest)
            if isinstance(request, messages.HandshakeRequest):
                send_response(session.build_handshake())
            else:
                send_response(session.handle_request(request))
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            send_response(
                OperationResult(
                    False, f"the door cannot decode the request ({error}); upgrade edgeface on it"
                )
            )
        except (EdgefaceError, OSError) as error:
            send_response(OperationResult(False, str(error)))


class _ServerSession:
    """The state of one session.

    The database is opened for each request, so that an idle connection keeps no file open.
    """

    def __init__(self, config: Config, actor: str) -> None:
        self._config = config
        self._state_dir = config.state_dir
        self._actor = actor
        self._challenge = os.urandom(16)
        self._signed_request_count = 0
        self._may_replace = False
        self.last_response_time = time.monotonic()
        self._last_audit_times: dict[tuple[str, str], float] = {}

    def build_handshake(self) -> DoorHandshake:
        """Return the session's challenge and the door's current state."""
        with DoorDatabase(self._state_dir) as database:
            index, list_header = (
                read_index(self._state_dir),
                access_lists.read_access_list_header(database),
            )
            binding = door_id.read_binding(database)
            return DoorHandshake(
                messages.PROTOCOL_VERSION,
                self._challenge,
                door_key=get_public_key(identity.load_door_key(database)),
                trusted_keys=sorted(read_trusted_keys(self._state_dir)),
                release=index.current.release if index.current else None,
                completed_erasure_ids=erasure.list_completed_request_ids(database),
                name=self._config.door.name,
                site=list_header.site if list_header else None,
                revision=list_header.revision if list_header else None,
                revoked_ids=revocations.list_revoked_ids(database),
                overridden_ids=access_lists.list_overridden_ids(database),
                rejected_release=index.rejected.slot.release if index.rejected else None,
                blocked_cards=blocked_cards.list_blocked_card_hashes(database, retained=False),
                retained_blocked_cards=blocked_cards.list_blocked_card_hashes(
                    database, retained=True
                ),
                access_state=reports.build_access_state(self._config, database),
                door_id=binding.id if binding else None,
                device_id=identity.compute_device_id(database),
                checkpoint_number=checkpoints.read_checkpoint_number(database),
            )

    def handle_request(
        self, request: messages.InstallRequest | messages.EndorseRequest | messages.SignedRequest
    ) -> OperationResult:
        """Execute `request`, verifying its signature first if it is a SignedRequest."""
        if isinstance(request, messages.InstallRequest):
            return self._install_bundle(request.bundle)
        if isinstance(request, messages.EndorseRequest):
            with DoorDatabase(self._state_dir) as database:
                identity.save_endorsement(
                    database, request.endorsement, read_trusted_keys(self._state_dir)
                )
            return OperationResult(True, "endorsed")
        sequence_number, self._signed_request_count = (
            self._signed_request_count,
            self._signed_request_count + 1,
        )
        public_keys = read_trusted_keys(self._state_dir)
        return self._execute_request(
            messages.verify_request(request, public_keys, self._challenge, sequence_number)
        )

    def _install_bundle(self, bundle: bytes) -> OperationResult:
        from edgeface.provision import updates  # lazy import: loads numpy, OpenCV and onnxruntime

        replace, self._may_replace = self._may_replace, False
        return updates.install_bundle(self._config, bundle, self._actor, replace=replace)

    def _execute_request(self, request: messages.PrivilegedRequest) -> OperationResult:
        config, actor = self._config, getattr(request, "actor", None) or self._actor
        match request:
            case messages.EraseRequest(person_id, request_id, search_terms):
                return erasure.erase_person(config, person_id, actor, request_id, search_terms)
            case messages.UpdateTrustRequest(key_to_add, keys_to_remove):
                trusted_keys.update_trusted_keys(
                    self._state_dir, [key_to_add], keys_to_remove, actor
                )
                summary = (
                    f"now trusts key {compute_fingerprint(key_to_add)}, and not the replaced one"
                )
                return OperationResult(
                    True, summary, (*trusted_keys.get_untrusted_signer_warnings(self._state_dir),)
                )
            case messages.SetAccessRequest(offered_list, replaced_revision):
                self._may_replace = False
                result = access_updates.set_access_list(
                    config, offered_list, actor, replaced_revision, request.door_id
                )
                self._may_replace = result.ok and replaced_revision is not None
                return result
            case messages.DecommissionRequest(empty_list):
                return decommissioning.decommission_door(config, empty_list, actor)
            case messages.DoorCommandRequest():
                return self._execute_door_command(request, actor)
            case messages.CaptureSnapshotRequest():
                if request.actor:
                    self._record_rate_limited_entry("view", "live camera image viewed", actor)
                else:
                    self._record_rate_limited_entry("enrol", "camera used for enrolment", actor)
                jpeg = control_socket.send_request(self._state_dir, "frame")["jpeg"]
                return OperationResult(True, "snapshot", jpeg=base64.b64decode(jpeg))
        with DoorDatabase(self._state_dir) as database:
            match request:
                case messages.CheckpointRequest():
                    return _record_checkpoint(database, request, actor)
                case messages.ReinstateRequest():
                    return _reinstate_person(database, request, actor)
                case messages.ReadStatusRequest(include_people):
                    return _build_data_result(
                        reports.build_status_report(config, database, include_people=include_people)
                    )
                case messages.ReadAccessListRequest():
                    audit.record_entry(database, "access", "access list read for recovery", actor)
                    return _build_data_result(access_lists.export_access_list(database))
                case messages.ReadLogRequest():
                    return _build_data_result(reports.read_log_batch(database, request))
                case messages.ReadSnapshotRequest(entry_number):
                    if jpeg := audit.read_snapshot(database, entry_number):
                        self._record_rate_limited_entry("view", "audit log snapshots viewed", actor)
                    return OperationResult(True, "snapshot", jpeg=jpeg or b"")

    def _execute_door_command(
        self, request: messages.DoorCommandRequest, actor: str
    ) -> OperationResult:
        if request.command in (DoorCommand.LOCKDOWN, DoorCommand.RESUME):
            from edgeface.service.lockdown import request_lockdown  # lazy import: loads the drivers

            warnings = request_lockdown(
                self._config, request.command == DoorCommand.LOCKDOWN, actor
            )
            return OperationResult(True, "done", tuple(warnings))
        if (
            request.command == DoorCommand.UNLOCK
            and time.monotonic() > self.last_response_time + _UNLOCK_DEADLINE_SECONDS
        ):
            raise LimitExceededError(
                f"the unlock request missed its {_UNLOCK_DEADLINE_SECONDS:g} s deadline, "
                f"arriving {time.monotonic() - self.last_response_time:.1f} s after the last "
                "response, so the door stays locked; try again",
                limit_seconds=_UNLOCK_DEADLINE_SECONDS,
            )
        control_socket.send_request(
            self._state_dir, request.command, actor=actor, seconds=request.seconds
        )
        return OperationResult(True, "done")

    def _record_rate_limited_entry(self, action: str, reason: str, actor: str) -> None:
        last_audit_time = self._last_audit_times.get((reason, actor))
        if last_audit_time is None or time.monotonic() > last_audit_time + _AUDIT_INTERVAL_SECONDS:
            with DoorDatabase(self._state_dir) as database:
                audit.record_entry(database, action, reason, actor)
            self._last_audit_times[reason, actor] = time.monotonic()


def _record_checkpoint(
    database: DoorDatabase, request: messages.CheckpointRequest, actor: str
) -> OperationResult:
    number, has_started_lockout = checkpoints.record_checkpoint(
        database, request.expected_number, request.lost_revocations, actor
    )
    summary = f"local revocations restored: {len(request.lost_revocations)}"
    if has_started_lockout:
        summary = (
            "the door runs from an old image of its state directory, and stays locked until you "
            f"{restore_lockout.RECOVERY_STEPS}; {summary}"
        )
    return OperationResult(not has_started_lockout, summary, data=msgspec.Raw(str(number)))


def _reinstate_person(
    database: DoorDatabase, request: messages.ReinstateRequest, actor: str
) -> OperationResult:
    access = access_lists.find_effective_access_by_id(database, request.person)
    if access and access.is_revoked_locally:
        if request.age_seconds is not None and any(
            audit.query_entries(
                database,
                person=access.id,
                actions=["revoke"],
                since=time.time() - request.age_seconds,
                newest_count=1,
            )
        ):
            summary = f"{access.name} was revoked at this door after `revoke --undo`, and stays so"
            return OperationResult(True, summary, data=messages.NOT_REINSTATED)
        revocations.reinstate_access(database, access.id, access.name, actor)
    return OperationResult(True, "not revoked at this door")


def _build_data_result(report: object) -> OperationResult:
    return OperationResult(True, "read", data=msgspec.Raw(msgspec.json.encode(report)))

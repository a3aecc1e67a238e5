"""Remote monitoring and control of a door over a long-lived connection.

Each call raises DoorConnectionError if the connection fails, and DoorRequestError if the door
rejects the request. `actor` is the admin's name for the door's audit log.
"""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.access.access_list import AccessList
from edgeface.access.commands import DoorCommand
from edgeface.common.errors import (
    EdgefaceError,
)
from edgeface.protocol import messages
from edgeface.protocol.client.connection import DoorConnection, decode_response
from edgeface.protocol.reports import DoorStatusReport, LogBatch
from edgeface.service.messages import Status


class DoorRequestError(EdgefaceError):
    """The door received a request, and rejected it or failed to execute it."""

    code = "door_request_failed"


class DoorClient:
    """A client that sends signed requests to one door."""

    def __init__(self, connection: DoorConnection, key: Ed25519PrivateKey) -> None:
        self._connection = connection
        self._key = key

    def get_status(self, *, include_people: bool = False) -> DoorStatusReport[Status]:
        """Return the door's status, with each person's access status if `include_people`."""
        return decode_response(
            self._send_request(messages.ReadStatusRequest(include_people)).data,
            DoorStatusReport[Status],
        )

    def send_command(
        self,
        command: DoorCommand,
        actor: str,
        seconds: float | None = None,
    ) -> None:
        """Send `command`. UNLOCK with `seconds` is a timed unlock."""
        if command == DoorCommand.UNLOCK:
            # The door accepts an unlock only within a short deadline after its last response.
            self._connection.refresh_handshake()
        self._send_request(messages.DoorCommandRequest(command, actor[:100], seconds))

    def reinstate_person(self, person_id: str, actor: str) -> None:
        """Cancel the revocations of `person_id` made by the door or its peers."""
        self._send_request(messages.ReinstateRequest(person_id, actor[:100]))

    def read_access_list(self) -> AccessList | None:
        """Return the door's access list, or None if it has none."""
        data = self._send_request(messages.ReadAccessListRequest()).data
        return None if bytes(data) == b"null" else decode_response(data, AccessList)

    def read_log(
        self, after: int = 0, entry_hash: bytes | None = None, limit: int = 1000
    ) -> LogBatch:
        """Return up to `limit` audit log entries.

        `after` and `entry_hash` are the number and hash of the last entry that the caller has.
        """
        return decode_response(
            self._send_request(messages.ReadLogRequest(after, entry_hash, limit)).data, LogBatch
        )

    def read_snapshot(self, entry_number: int, actor: str) -> bytes | None:
        """Return the JPEG stored with audit log entry `entry_number`, or None if there is none."""
        return (
            self._send_request(messages.ReadSnapshotRequest(entry_number, actor[:100])).jpeg or None
        )

    def capture_snapshot(self, actor: str | None = None) -> bytes:
        """Return the latest camera frame as JPEG. Without `actor`, log it as an enrolment."""
        return self._send_request(messages.CaptureSnapshotRequest(actor and actor[:100])).jpeg

    def _send_request(self, request: messages.PrivilegedRequest) -> messages.OperationResult:
        result = self._connection.send_signed_request(request, self._key)
        if not result.ok:
            raise DoorRequestError(result.summary, request_type=type(request).__name__)
        return result

"""The messages between an admin host and a door: one JSON object per line, over ssh.

The door first sends a DoorHandshake, then an OperationResult for each request. Bundles and
endorsements carry their own signatures. Every privileged request is signed together with the
session's challenge and its sequence number, so an ssh login alone can neither forge nor replay one.
"""

from collections.abc import Collection
from typing import Annotated

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.access.access_list import AccessList, CardHash, HexId, Name
from edgeface.access.commands import DoorCommand
from edgeface.access.door_state import DoorAccessState
from edgeface.bundle.signing import is_valid_signature
from edgeface.common.errors import (
    NotPermittedError,
)

PROTOCOL_VERSION = 3
# Prefix of each response line; distinguishes it from a login script's standard output.
RESPONSE_PREFIX = b"edgeface> "
MAX_LINE_BYTES = 96 * 2**20
MAX_LOG_BATCH_SIZE = 5000
NOT_REINSTATED = msgspec.Raw(b"false")  # `OperationResult.data` for an ignored `ReinstateRequest`
_SIGNATURE_PREFIX = b"edgeface order 2\0"
_PublicKey = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
_EntryNumber = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
# The actor recorded in the door's audit log. None records the ssh login name.
_Actor = Annotated[str, msgspec.Meta(min_length=1, max_length=100)] | None


class DoorHandshake(msgspec.Struct, frozen=True):
    """The door's first message, and its response to HandshakeRequest."""

    version: int
    challenge: bytes
    door_key: _PublicKey
    trusted_keys: list[_PublicKey] = msgspec.field(name="trusted")
    release: int | None
    # The `EraseRequest.request_id` of each completed erasure.
    completed_erasure_ids: list[str] = msgspec.field(name="erased")
    name: str = ""  # the value of `name` in [door]
    site: HexId | None = None  # the site id of the current access list
    revision: HexId | None = None
    # People revoked by the door itself or by its peers.
    revoked_ids: list[HexId] = msgspec.field(name="revoked", default=[])
    # People with a schedule, guest period or PIN set at the door.
    overridden_ids: list[HexId] = msgspec.field(name="overridden", default=[])
    # The release of the last bundle that was rejected or rolled back.
    rejected_release: int | None = msgspec.field(name="rejected", default=None)
    # Hashes of the cards that the access list blocks, and of those that only the door blocks.
    blocked_cards: list[CardHash] = []
    retained_blocked_cards: list[CardHash] = []
    access_state: DoorAccessState | None = None
    door_id: HexId | None = None  # the id by which the rules of `site` refer to the door
    # Changes if the database is lost, restored, or runs on another board.
    device_id: str = msgspec.field(name="database_id", default="")
    checkpoint_number: _EntryNumber = 0  # see `CheckpointRequest`


class OperationResult(msgspec.Struct, frozen=True):
    """The result of a request, or of a command run on the door."""

    ok: bool
    summary: str
    notes: tuple[str, ...] = ()
    # True if the door still stores an erased person's data, so `EraseRequest` must be resent.
    is_erasure_pending: bool = msgspec.field(name="unfinished", default=False)
    jpeg: bytes = b""  # the image in response to CaptureSnapshotRequest or ReadSnapshotRequest
    # The encoded response to a read request, such as a `DoorStatusReport` or `LogBatch`.
    data: msgspec.Raw = msgspec.Raw(b"null")


class _ProtocolRequest(msgspec.Struct, frozen=True, tag=True):
    pass


class HandshakeRequest(_ProtocolRequest, frozen=True, tag="Greet"):
    """Requests a current DoorHandshake, to refresh the state on a long-lived connection."""


class InstallRequest(_ProtocolRequest, frozen=True, tag="Install"):
    """Installs a bundle, and its access list if that is newer than the door's."""

    bundle: bytes


class EndorseRequest(_ProtocolRequest, frozen=True, tag="Endorse"):
    """Stores the admin host's signature of the door's key, which authenticates it to peers."""

    endorsement: bytes


class SignedRequest(_ProtocolRequest, frozen=True, tag="Signed"):
    """The signed envelope of a JSON-encoded PrivilegedRequest."""

    payload: bytes = msgspec.field(name="order")
    signature: bytes


class ErasureSearchTerms(msgspec.Struct, frozen=True):
    """An erased person's `name` and `cards`, which the door searches for but does not store."""

    name: Name
    cards: tuple[str, ...] = ()


class EraseRequest(_ProtocolRequest, frozen=True, tag="Erase"):
    """Erases `person`. `DoorHandshake.completed_erasure_ids` then includes `request_id`."""

    person: HexId
    request_id: str = msgspec.field(name="ticket")
    search_terms: ErasureSearchTerms | None = None


class UpdateTrustRequest(_ProtocolRequest, frozen=True, tag="Trust"):
    """Changes the public keys whose bundles and requests the door accepts."""

    add: _PublicKey
    remove: list[_PublicKey]


class SetAccessRequest(_ProtocolRequest, frozen=True, tag="SetAccess"):
    """Updates the access list without a bundle.

    `access` must descend from the door's current revision, unless `replaces` equals that revision.
    With `replaces`, the next InstallRequest is also handled as `--replace`.
    """

    access: AccessList
    replaces: HexId | None = None
    actor: _Actor = None
    door_id: HexId | None = None  # the recipient's id in `access.door_names`


class CheckpointRequest(_ProtocolRequest, frozen=True, tag="Checkpoint"):
    """Increments the door's checkpoint number, and returns it in `data`.

    A door whose number is below `expected_number` runs from an old image, and starts the restore
    lockout. `lost_revocations` are the people whose local revocations it once reported, but lacks.
    """

    expected_number: _EntryNumber
    lost_revocations: tuple[HexId, ...] = ()
    actor: _Actor = None


class DecommissionRequest(_ProtocolRequest, frozen=True, tag="Decommission"):
    """Replaces the access list of a deleted door with the empty `access`, and deletes its faces."""

    access: AccessList
    actor: _Actor = None


class ReinstateRequest(_ProtocolRequest, frozen=True, tag="Reinstate"):
    """Cancels a person's revocations made by the door or its peers.

    A retried request has `age_seconds`, the time since the admin made it. The door ignores it if it
    logged a revocation within that time, and responds with `data` false. An age, unlike a
    timestamp, is not affected by an offset between the two clocks.
    """

    person: HexId
    actor: _Actor = None
    age_seconds: Annotated[float, msgspec.Meta(ge=0, le=1e10)] | None = None


class DoorCommandRequest(_ProtocolRequest, frozen=True, tag="Operate"):
    """Executes the door `command`. UNLOCK with `seconds` is a timed unlock."""

    command: DoorCommand
    actor: _Actor
    seconds: float | None = None


class ReadStatusRequest(_ProtocolRequest, frozen=True, tag="ReadStatus"):
    """Requests the door's status and, with `include_people`, each person's access status."""

    include_people: bool = msgspec.field(name="people", default=False)


class ReadAccessListRequest(_ProtocolRequest, frozen=True, tag="ReadAccess"):
    """Requests the door's access list, and its erased person ids. `data` is null without a list."""


class ReadLogRequest(_ProtocolRequest, frozen=True, tag="ReadLog"):
    """Requests the audit log entries after number `after`, whose expected hash is `hash`."""

    after: _EntryNumber
    hash: bytes | None
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_LOG_BATCH_SIZE)]


class ReadSnapshotRequest(_ProtocolRequest, frozen=True, tag="ReadPicture"):
    """Requests the snapshot stored with audit log entry `number`."""

    number: _EntryNumber
    actor: _Actor


class CaptureSnapshotRequest(_ProtocolRequest, frozen=True, tag="Look"):
    """Requests the latest camera frame. Without `actor`, it is logged as an enrolment."""

    actor: _Actor = None


ClientRequest = HandshakeRequest | InstallRequest | EndorseRequest | SignedRequest
PrivilegedRequest = (
    EraseRequest
    | UpdateTrustRequest
    | SetAccessRequest
    | CheckpointRequest
    | DecommissionRequest
    | ReinstateRequest
    | DoorCommandRequest
    | ReadStatusRequest
    | ReadAccessListRequest
    | ReadLogRequest
    | ReadSnapshotRequest
    | CaptureSnapshotRequest
)


def sign_request(
    request: PrivilegedRequest, key: Ed25519PrivateKey, challenge: bytes, sequence_number: int
) -> SignedRequest:
    """Sign `request` for one session.

    `sequence_number` is the number of signed requests sent earlier in the session.
    """
    payload = msgspec.json.encode(request)
    return SignedRequest(
        payload, key.sign(_build_signed_message(challenge, sequence_number, payload))
    )


def verify_request(
    signed_request: SignedRequest,
    trusted_keys: Collection[bytes],
    challenge: bytes,
    sequence_number: int,
) -> PrivilegedRequest:
    """Decode `signed_request`. Raise `NotPermittedError` unless `trusted_keys` has its signer."""
    message = _build_signed_message(challenge, sequence_number, signed_request.payload)
    if not any(is_valid_signature(key, signed_request.signature, message) for key in trusted_keys):
        raise NotPermittedError(
            "the request is not signed by a key that this door trusts: none of its "
            f"{len(trusted_keys)} trusted keys verifies sequence number {sequence_number}"
        )
    request: PrivilegedRequest = msgspec.json.decode(signed_request.payload, type=PrivilegedRequest)
    return request


def _build_signed_message(challenge: bytes, sequence_number: int, payload: bytes) -> bytes:
    # Hex encoding delimits the challenge, so that a malicious door cannot choose one that makes the
    # signature valid for another door's challenge and request.
    return _SIGNATURE_PREFIX + f"{challenge.hex()} {sequence_number} ".encode() + payload

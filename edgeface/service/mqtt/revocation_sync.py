"""Exchange of signed revocation lists between doors, through the MQTT broker.

Each door publishes its full list as one retained message, so a door that was offline needs no
history.
"""

from collections.abc import Collection
from hashlib import sha256
from pathlib import Path

import msgspec

from edgeface.access.access_list import HexId
from edgeface.bundle.signing import compute_fingerprint, get_public_key, is_valid_signature
from edgeface.bundle.trust import is_endorsed, read_trusted_keys
from edgeface.storage.door import identity, revocations
from edgeface.storage.door.database import DoorDatabase

_SIGNATURE_PREFIX = b"edgeface revocations 1\0"


class RevocationList(msgspec.Struct, frozen=True):
    """All revocations stored at one door, as `revocations.list_revocations` returns them."""

    revocations: list[tuple[HexId, HexId, bool]]


class _SignedRevocationList(msgspec.Struct, frozen=True):
    door: bytes
    endorsement: bytes
    signature: bytes
    listing: msgspec.Raw


class RevocationSynchronizer:
    """Signs this door's revocation list, and merges the revocation lists of peer doors."""

    def __init__(self, database: DoorDatabase, state_dir: Path, peers: Collection[str]) -> None:
        self._database = database
        self._state_dir = state_dir
        self._peer_keys = frozenset(map(bytes.fromhex, peers))
        self._pending_lists: dict[bytes, RevocationList] = {}
        # SHA-256 of each door's last payload, to skip verification of an unchanged list.
        self._last_digests: dict[bytes, bytes] = {}
        self.door_public_key = get_public_key(identity.load_door_key(database))

    def receive_revocation_list(self, payload: bytes) -> bool:
        """Verify `payload` and queue its list for merging. Called on the MQTT network thread.

        Returns False unless it is signed by this door, a configured peer or an endorsed door.
        """
        if (digest := sha256(payload).digest()) in list(self._last_digests.values()):
            return True
        try:
            envelope = msgspec.json.decode(payload, type=_SignedRevocationList)
            door_key, encoded_list = envelope.door, bytes(envelope.listing)
            is_known = door_key == self.door_public_key or door_key in self._peer_keys
            if not is_known and not is_endorsed(
                door_key, envelope.endorsement, read_trusted_keys(self._state_dir)
            ):
                return False
            if not is_valid_signature(
                door_key, envelope.signature, _SIGNATURE_PREFIX + encoded_list
            ):
                return False
            revocation_list = msgspec.json.decode(encoded_list, type=RevocationList)
        except msgspec.DecodeError, UnicodeError, RecursionError:
            return False
        self._pending_lists[door_key], self._last_digests[door_key] = revocation_list, digest
        return True

    def merge_received_lists(self) -> None:
        """Merge `_pending_lists` into the database. A list whose write fails stays pending."""
        for door_key in list(self._pending_lists):
            revocation_list = self._pending_lists.pop(door_key)
            try:
                revocations.merge_revocations(
                    self._database,
                    revocation_list.revocations,
                    f"door:{compute_fingerprint(door_key)}",
                )
            except BaseException:
                self._pending_lists.setdefault(door_key, revocation_list)
                raise

    def get_change_token(self) -> object:
        """Return a token that changes with the result of `build_signed_list`, without signing."""
        return (
            self._database.query("SELECT count(*), total(lifted) FROM revocations"),
            identity.read_endorsement(self._database),
        )

    def build_signed_list(self) -> bytes:
        """Return this door's signed revocation list as an MQTT payload."""
        encoded_list = msgspec.json.encode(
            RevocationList(revocations.list_revocations(self._database))
        )
        private_key = identity.load_door_key(self._database)
        endorsement, signature = (
            identity.read_endorsement(self._database),
            private_key.sign(_SIGNATURE_PREFIX + encoded_list),
        )
        message = msgspec.json.encode(
            _SignedRevocationList(
                get_public_key(private_key), endorsement, signature, msgspec.Raw(encoded_list)
            )
        )
        self._last_digests[self.door_public_key] = sha256(message).digest()
        return message

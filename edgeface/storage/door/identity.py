"""A door's device id, its key for signing revocations, and the endorsement of that key."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.bundle.signing import get_public_key
from edgeface.bundle.trust import is_endorsed
from edgeface.common.errors import NotPermittedError
from edgeface.storage.door.database import DoorDatabase

SERIAL_NUMBER_PATH = Path("/proc/device-tree/serial-number")
_DOOR_KEY_SETTING = "door key"
_ENDORSEMENT_SETTING = "endorsement"


def compute_device_id(db: DoorDatabase) -> str:
    """Return an id of `db` on this board. A clone of the SD card in another board has another."""
    serial_number = SERIAL_NUMBER_PATH.read_bytes() if SERIAL_NUMBER_PATH.exists() else b""
    return hashlib.sha256(db.get_database_id().encode() + serial_number).hexdigest()[:32]


def load_door_key(db: DoorDatabase) -> Ed25519PrivateKey:
    """Return the door's private key from `db`, generating it on first use."""
    if db.get_setting(_DOOR_KEY_SETTING) is None:
        with db.open_transaction():
            db.query(
                "INSERT OR IGNORE INTO settings VALUES (?, ?)",
                _DOOR_KEY_SETTING,
                os.urandom(32).hex(),
            )
    return Ed25519PrivateKey.from_private_bytes(
        bytes.fromhex(db.get_setting(_DOOR_KEY_SETTING) or "")
    )


def save_endorsement(db: DoorDatabase, endorsement: bytes, trusted_keys: Collection[bytes]) -> None:
    """Store `endorsement` after verifying that one of `trusted_keys` signed this door's key."""
    if not is_endorsed(get_public_key(load_door_key(db)), endorsement, trusted_keys):
        raise NotPermittedError(
            "the endorsement is not for this door, or is not signed by a trusted key; "
            f"the door has {len(trusted_keys)} trusted keys"
        )
    db.set_setting(_ENDORSEMENT_SETTING, endorsement.hex())


def read_endorsement(db: DoorDatabase) -> bytes:
    """Return the endorsement stored in `db`, or empty bytes if there is none."""
    return bytes.fromhex(db.get_setting(_ENDORSEMENT_SETTING) or "")

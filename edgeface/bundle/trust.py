"""The door's trusted public keys, stored as one hex line each in its state directory."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.bundle.signing import is_valid_signature
from edgeface.common.errors import (
    EdgefaceError,
    InvalidFileError,
    InvalidValueError,
)
from edgeface.common.files import write_private_file

_ENDORSEMENT_PREFIX = b"edgeface door key 1\0"


def parse_public_key(text: str) -> bytes:
    """Decode a public key from the 64 hex digits in `text`."""
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text.strip()):
        # `text` is omitted from the message, because it may be a secret pasted by mistake.
        raise InvalidValueError(
            f"a public key must be 64 hex digits, got an invalid value of {len(text.strip())} "
            "characters; `edgeface key` prints it on the admin host",
            length=len(text.strip()),
        )
    return bytes.fromhex(text)


def get_trusted_keys_path(state_dir: Path) -> Path:
    """Return the path of the trusted keys file in `state_dir`."""
    return state_dir / "trusted-keys"


def read_trusted_keys(state_dir: Path) -> frozenset[bytes]:
    """Return the trusted keys in `state_dir`. If the set is empty, no bundle is installable."""
    path = get_trusted_keys_path(state_dir)
    if not path.exists():
        return frozenset()
    try:
        return frozenset(map(parse_public_key, path.read_text("utf-8-sig", "replace").split()))
    except EdgefaceError as error:
        raise InvalidFileError(
            f"trusted keys file {path} is corrupt; delete it and run `sudo edgeface trust KEY`",
            path=path,
        ) from error


def write_trusted_keys(state_dir: Path, keys: Iterable[bytes]) -> None:
    """Replace the trusted keys with `keys`."""
    lines = "".join(f"{key.hex()}\n" for key in sorted(set(keys)))
    write_private_file(get_trusted_keys_path(state_dir), lines.encode())


def endorse_door_key(signing_key: Ed25519PrivateKey, door_key: bytes) -> bytes:
    """Sign `door_key`, to authenticate it to every door that trusts `signing_key`."""
    return signing_key.sign(_ENDORSEMENT_PREFIX + door_key)


def is_endorsed(door_key: bytes, endorsement: bytes, trusted_keys: Collection[bytes]) -> bool:
    """Return whether `endorsement` is a signature of `door_key` by one of `trusted_keys`."""
    return any(
        is_valid_signature(key, endorsement, _ENDORSEMENT_PREFIX + door_key) for key in trusted_keys
    )

"""Ed25519 keys. A public key is serialised as 32 raw bytes, or as 64 hex digits in text."""

import contextlib
import hashlib
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from edgeface.common.errors import (
    InvalidFileError,
)
from edgeface.common.files import get_data_dir, write_private_file


def get_signing_key_path() -> Path:
    """Return the path of the current user's private signing key."""
    return get_data_dir() / "keys" / "signing.pem"


def load_signing_key() -> Ed25519PrivateKey:
    """Return the current user's signing key, generating it on first use."""
    path = get_signing_key_path()
    if not path.exists():
        with contextlib.suppress(FileExistsError):
            write_private_file(
                path, encode_key_as_pem(Ed25519PrivateKey.generate()), overwrite=False
            )
    return read_key(path)


def read_key(path: Path) -> Ed25519PrivateKey:
    """Read an Ed25519 private key from the unencrypted PEM file `path`."""
    # Deferred import: a door only verifies signatures, and `serialization` increases its memory
    # use.
    from cryptography.hazmat.primitives import serialization

    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except (ValueError, TypeError) as error:
        raise InvalidFileError(
            f"the signing key {path} is corrupt; restore its backup", path=path
        ) from error
    if not isinstance(key, Ed25519PrivateKey):
        raise InvalidFileError(
            f"the signing key {path} is not an Ed25519 key, got {type(key).__name__}", path=path
        )
    return key


def encode_key_as_pem(key: Ed25519PrivateKey) -> bytes:
    """Serialise `key` as unencrypted PKCS #8 PEM."""
    from cryptography.hazmat.primitives import serialization

    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def get_public_key(key: Ed25519PrivateKey) -> bytes:
    """Return the 32 raw bytes of the public key of `key`."""
    return key.public_key().public_bytes_raw()


def compute_fingerprint(public_key: bytes) -> str:
    """Return the first 16 hex digits of the SHA-256 digest of `public_key`."""
    return hashlib.sha256(public_key).hexdigest()[:16]


def is_valid_signature(public_key: bytes, signature: bytes, message: bytes) -> bool:
    """Return whether `signature` of `message` verifies. A malformed key returns False."""
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, message)
    except InvalidSignature, ValueError:
        return False
    return True

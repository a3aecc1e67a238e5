"""Decryption of format 1 backups, which are one ciphertext instead of format 2's chunks."""

import os
from collections.abc import Callable
from typing import BinaryIO

from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

_MAGIC = b"edgeface vault 1 "
_SCRYPT_COST_FACTOR, _SCRYPT_PARALLELISM = 2**16, 2
_NONCE = bytes(12)


def decrypt_single_chunk(
    stream: BinaryIO,
    header: bytes,
    label: bytes,
    derive_cipher: Callable[[int, int], ChaCha20Poly1305],
    max_bytes: int,
) -> bytes | None:
    """Decrypt the bytes of `stream` that follow `header`.

    Return None unless `stream` is a format 1 backup of type `label` and of at most `max_bytes`.
    `derive_cipher` takes scrypt's N and p.
    """
    if not header.startswith(_MAGIC + label) or os.fstat(stream.fileno()).st_size > max_bytes:
        return None
    cipher = derive_cipher(_SCRYPT_COST_FACTOR, _SCRYPT_PARALLELISM)
    return cipher.decrypt(_NONCE, stream.read(), header)

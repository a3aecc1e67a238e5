"""Passphrase-encrypted backup files: scrypt key derivation and ChaCha20-Poly1305.

A file is a sequence of chunks, each encrypted with its index as the nonce and terminated by an
empty chunk. Memory use is therefore bounded, and truncation or reordering is detected.
"""

import itertools
import os
import unicodedata
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import BinaryIO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from edgeface.bundle.migrations.v002_chunked_encryption import decrypt_single_chunk
from edgeface.common.errors import (
    EdgefaceError,
    InvalidFileError,
    InvalidValueError,
    LimitExceededError,
)
from edgeface.common.files import open_private_file

MIN_PASSPHRASE_LENGTH = 10
MAX_CHUNK_BYTES = 80 * 2**20
_MAGIC = b"edgeface vault 2 "
_SCRYPT_COST_FACTOR, _SCRYPT_PARALLELISM = 2**15, 4  # scrypt N and p; uses 32 MB
_SALT_BYTES = 16
_LENGTH_BYTES = 4
_NONCE_BYTES = 12  # the nonce is the chunk index; a random salt makes each file's key unique
_DECRYPTION_ERROR_MESSAGE = "the passphrase is wrong, or the backup is corrupt"


class BackupDecryptionError(EdgefaceError):
    """The passphrase is incorrect or the backup is corrupt; the two are indistinguishable."""

    code = "backup_decryption_failed"


def prepare_backup(path: Path, get_passphrase: Callable[[], str]) -> str:
    """Validate `path` for a new backup, then call `get_passphrase` and return its result."""
    if os.path.lexists(path):
        raise InvalidValueError(
            f"backup path {path} already exists; choose another name", path=path
        )
    # Do not create a missing directory: it often means that a USB drive is not mounted.
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InvalidValueError(
            f"backup directory {path.parent} is not a writable directory", directory=path.parent
        )
    if len(passphrase := get_passphrase()) < MIN_PASSPHRASE_LENGTH:
        raise InvalidValueError(
            f"the passphrase must have at least {MIN_PASSPHRASE_LENGTH} characters, got "
            f"{len(passphrase)}",
            min_length=MIN_PASSPHRASE_LENGTH,
        )
    return passphrase


def save_chunks(path: Path, label: bytes, chunks: Iterable[bytes], passphrase: str) -> None:
    """Encrypt `chunks` and write them to `path` atomically. `label` is the type of backup."""
    header = _MAGIC + label + os.urandom(_SALT_BYTES)
    cipher = _derive_cipher(header, passphrase)
    with open_private_file(path) as stream:
        stream.write(header)
        for chunk_index, chunk in enumerate(itertools.chain(filter(None, chunks), [b""])):
            ciphertext = cipher.encrypt(chunk_index.to_bytes(_NONCE_BYTES), chunk, header)
            stream.write(len(ciphertext).to_bytes(_LENGTH_BYTES))
            stream.write(ciphertext)


def load_chunks(
    path: Path, label: bytes, get_passphrase: Callable[[], str], max_unchunked_bytes: int
) -> Generator[bytes]:
    """Yield the decrypted chunks of a backup of type `label`.

    Each chunk is authenticated when read, so the caller must not commit before the last chunk.
    `max_unchunked_bytes` limits a file of an older format, which is decrypted in one piece.
    """
    with path.open("rb") as stream:
        header = stream.read(len(_MAGIC + label) + _SALT_BYTES)

        def derive_cipher(*scrypt_parameters: int) -> ChaCha20Poly1305:
            return _derive_cipher(header, get_passphrase(), *scrypt_parameters)

        try:
            if header.startswith(_MAGIC + label):
                yield from _decrypt_chunks(stream, header, derive_cipher())
            elif (
                content := decrypt_single_chunk(
                    stream, header, label, derive_cipher, max_unchunked_bytes
                )
            ) is not None:
                yield content
            elif (
                header.startswith(_MAGIC[:-2])
                and label in header
                and header[: len(_MAGIC)] > _MAGIC
            ):
                raise InvalidFileError(
                    f"backup file {path} is from a newer release; upgrade edgeface "
                    f"(magic bytes {header[: len(_MAGIC)]!r}, expected {_MAGIC!r})",
                    path=path,
                )
            else:
                raise InvalidFileError(
                    f"file {path} is not the backup of a {label.decode().strip()}", path=path
                )
        except InvalidTag:
            raise BackupDecryptionError(
                f"{_DECRYPTION_ERROR_MESSAGE} (backup file {path})", path=path
            ) from None


def save_bytes(path: Path, label: bytes, content: bytes, passphrase: str, max_bytes: int) -> None:
    """Encrypt `content` of at most `max_bytes`, such as a key, and write it to `path`."""
    if len(content) > max_bytes:
        raise LimitExceededError(
            f"content is {len(content)} bytes; at most {max_bytes} bytes can be restored",
            limit=max_bytes,
            size=len(content),
        )
    save_chunks(path, label, [content], passphrase)


def load_bytes(
    path: Path, label: bytes, get_passphrase: Callable[[], str], max_bytes: int
) -> bytes:
    """Return the decrypted content of the file that `save_bytes` wrote to `path`."""
    return b"".join(load_chunks(path, label, get_passphrase, max_bytes))


def _decrypt_chunks(stream: BinaryIO, header: bytes, cipher: ChaCha20Poly1305) -> Generator[bytes]:
    for chunk_index in itertools.count():
        if (ciphertext_length := int.from_bytes(stream.read(_LENGTH_BYTES))) > MAX_CHUNK_BYTES:
            raise BackupDecryptionError(
                f"{_DECRYPTION_ERROR_MESSAGE} (chunk length {ciphertext_length} bytes, "
                f"maximum {MAX_CHUNK_BYTES})",
                limit=MAX_CHUNK_BYTES,
                size=ciphertext_length,
            )
        chunk = cipher.decrypt(
            chunk_index.to_bytes(_NONCE_BYTES), stream.read(ciphertext_length), header
        )
        if not chunk:
            return
        yield chunk


def _derive_cipher(
    header: bytes,
    passphrase: str,
    cost_factor: int = _SCRYPT_COST_FACTOR,
    parallelism: int = _SCRYPT_PARALLELISM,
) -> ChaCha20Poly1305:
    passphrase_bytes = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
    return ChaCha20Poly1305(
        Scrypt(header, length=32, n=cost_factor, r=8, p=parallelism).derive(passphrase_bytes)
    )

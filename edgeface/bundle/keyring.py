"""Backup, restoration and rotation of the signing key. No key is ever deleted."""

from collections.abc import Callable
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.bundle import encrypted_backup
from edgeface.bundle.signing import (
    compute_fingerprint,
    encode_key_as_pem,
    get_public_key,
    get_signing_key_path,
    load_signing_key,
    read_key,
)
from edgeface.common.errors import (
    InvalidStateError,
    MissingResourceError,
)
from edgeface.common.files import write_private_file

_LABEL = b"signing key\n"
_MAX_BACKUP_BYTES = 1024
_RESTORED_MARKER_NAME = "restored"


def load_retired_keys() -> list[Ed25519PrivateKey]:
    """Return the retired signing keys, which are used only to migrate doors to the current key."""
    return [read_key(path) for path in sorted(get_signing_key_path().parent.glob("retired-*.pem"))]


def back_up_key(destination: Path, get_passphrase: Callable[[], str]) -> None:
    """Write the signing key to `destination`, encrypted with a passphrase."""
    if not get_signing_key_path().exists():
        raise MissingResourceError(
            f"this computer has no signing key yet at {get_signing_key_path()}; `edgeface key` "
            "generates one",
            path=get_signing_key_path(),
        )
    passphrase = encrypted_backup.prepare_backup(destination, get_passphrase)
    encrypted_backup.save_bytes(
        destination, _LABEL, load_signing_key().private_bytes_raw(), passphrase, _MAX_BACKUP_BYTES
    )


def restore_key(source: Path, get_passphrase: Callable[[], str]) -> Path | None:
    """Install the key in the backup `source` as the signing key.

    Return the path to which a different existing key was moved, or None.
    """
    key_bytes = encrypted_backup.load_bytes(source, _LABEL, get_passphrase, _MAX_BACKUP_BYTES)
    key = Ed25519PrivateKey.from_private_bytes(key_bytes)
    if get_public_key(key) in map(get_public_key, load_retired_keys()):
        raise InvalidStateError(
            f"the key in backup file {source} has since been replaced; use a newer backup",
            path=source,
        )
    path, displaced_key_path = get_signing_key_path(), None
    if path.exists() and (current_pem := path.read_bytes()) != encode_key_as_pem(key):
        displaced_key_path = path.with_name(f"set-aside-{compute_fingerprint(current_pem)}.pem")
        write_private_file(displaced_key_path, current_pem)
    write_private_file(path.with_name(_RESTORED_MARKER_NAME), b"")
    write_private_file(path, encode_key_as_pem(key))
    return displaced_key_path


def is_key_restored() -> bool:
    """Return whether the key was restored from a backup.

    If True, this host's records of sites and doors may be incomplete.
    """
    return get_signing_key_path().with_name(_RESTORED_MARKER_NAME).exists()


def replace_key() -> None:
    """Retire the current signing key and generate a new one."""
    path = get_signing_key_path()
    if not path.exists():
        raise MissingResourceError(
            f"this computer has no signing key to replace at {path}. Restore a backup first; "
            "without one, run `edgeface key` here and `sudo edgeface trust --only KEY` on each "
            "door",
            path=path,
        )
    old_key, new_key = load_signing_key(), Ed25519PrivateKey.generate()
    write_private_file(
        path.with_name(f"retired-{compute_fingerprint(get_public_key(old_key))}.pem"),
        encode_key_as_pem(old_key),
    )
    write_private_file(path, encode_key_as_pem(new_key))

"""Random secrets for links and API tokens, and validation of display names."""

import hashlib
import secrets
import unicodedata

from edgeface.common.errors import UsageError

MAX_NAME_LENGTH = 80


def generate_secret() -> str:
    """Return 160 random bits in hex, because chat clients truncate URLs that end in `-` or `_`."""
    return secrets.token_hex(20)


def hash_secret(secret: str) -> bytes:
    """Return the SHA-256 hash of `secret`. 160 random bits need no salt or slow hash."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def validate_display_name(raw_name: str) -> str:
    """Return `raw_name` in NFC with normalised whitespace. Raise `UsageError` if invalid."""
    name = unicodedata.normalize("NFC", " ".join(raw_name.split()))
    if not name or len(name) > MAX_NAME_LENGTH:
        raise UsageError(
            f"name must be 1 to {MAX_NAME_LENGTH} characters long, got {len(name)}",
            limit=MAX_NAME_LENGTH,
            length=len(name),
        )
    if any(unicodedata.category(char) in ("Cc", "Cs") for char in name):
        raise UsageError(f"name must not contain control characters, got {name[:40]!a}", name=name)
    return name

"""Salted PBKDF2 hashes of PINs and passwords; scrypt would exceed the door's memory budget."""

import hashlib
import hmac
import unicodedata

PIN_ROUNDS = 20_000  # few rounds, because verification adds to the unlock latency
# Minimum PIN length for PIN-only access, where each attempt is tested against every holder.
MIN_IDENTIFYING_DIGITS = 6
PASSWORD_ROUNDS = 600_000


def hash_passcode(passcode: str, salt: bytes, rounds: int) -> str:
    """Return the PBKDF2-HMAC-SHA256 hash of `passcode` as `pbkdf2-sha256$ROUNDS$SALT$DIGEST`."""
    passcode_bytes = unicodedata.normalize("NFKC", passcode).encode(errors="surrogatepass")
    digest = hashlib.pbkdf2_hmac("sha256", passcode_bytes, salt, rounds)
    return f"pbkdf2-sha256${rounds}${salt.hex()}${digest.hex()}"


def verify_passcode(passcode: str, passcode_hash: str) -> bool:
    """Return whether `passcode` matches `passcode_hash`, using a constant-time comparison."""
    _, rounds, salt, _ = passcode_hash.split("$")
    return hmac.compare_digest(
        hash_passcode(passcode, bytes.fromhex(salt), int(rounds)), passcode_hash
    )

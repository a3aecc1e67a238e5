"""Constants and comparisons for the fixtures in release-0.2/, which README.md describes."""

import hashlib
import json
import os
import shlex
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support import run_json_command

FIXTURE_DIRECTORY = Path(__file__).with_name("release-0.2")
SNAPSHOT_DIRECTORY = Path(__file__).with_name("expected")
PASSPHRASE = "fixture passphrase"
# A Monday, one hour after the fixtures' last log entry.
DEFAULT_TIME = "2097-06-03T11:00Z"
# Replaces ssh, so that every door is offline and no host is contacted.
FAILING_SSH_COMMAND = shlex.join([sys.executable, "-I", "-S", "-c", "raise SystemExit(255)"])

_ORIGINAL_ROOT = b"/tmp/site"
_PHOTO_MTIME_SECONDS = 10**9
# Fields that hold a message for people, which any release may reword.
_MESSAGE_FIELDS = frozenset({"problem", "reason", "refusal", "standing", "text"})

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="a door needs Linux")


def derive_key(label: str) -> Ed25519PrivateKey:
    """Return the fixtures' key for `label`: signing, spare, front or workshop."""
    seed = hashlib.sha256(f"edgeface fixture {label}".encode()).digest()
    return Ed25519PrivateKey.from_private_bytes(seed)


def derive_public_key_hex(label: str) -> str:
    return derive_key(label).public_key().public_bytes_raw().hex()


def copy_fixtures(destination: Path) -> Path:
    """Copy the fixtures, and restore what git does not hold: keys, mtimes and absolute paths."""
    root = shutil.copytree(FIXTURE_DIRECTORY, destination).resolve()
    # The site database holds a digest of the mtimes, and a mismatch makes the console retrain.
    for photo in root.rglob("*.png"):
        os.utime(photo, (_PHOTO_MTIME_SECONDS, _PHOTO_MTIME_SECONDS))
    for path in (root / "home/doors.json", *root.glob("home/sites/*.path")):
        path.write_bytes(path.read_bytes().replace(_ORIGINAL_ROOT, os.fsencode(root.as_posix())))
    (root / "home/keys").mkdir()
    (root / "home/keys/signing.pem").write_bytes(
        derive_key("signing").private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
    )
    for door_name in ("front", "workshop"):
        row = ("door key", derive_key(door_name).private_bytes_raw().hex())
        database_path = root / "doors" / door_name / "state/door.db"
        with closing(sqlite3.connect(database_path)) as connection, connection:
            connection.execute("INSERT INTO settings VALUES (?, ?)", row)
    return root


def set_clock(monkeypatch: pytest.MonkeyPatch, iso_time: str) -> None:
    """Make `time.time()` run on from `iso_time`."""
    offset_seconds = datetime.fromisoformat(iso_time).timestamp() - time.monotonic()
    monkeypatch.setattr(time, "time", lambda: time.monotonic() + offset_seconds)


def get_denial_codes(capsys, config_path: Path) -> dict[str, str | None]:
    """Return each person's denial code at a door, or None if access is granted."""
    people = run_json_command(capsys, "status", "--people", "--config", config_path)
    return {person["name"]: person["code"] for person in people}


def load_snapshot(name: str):
    return json.loads((SNAPSHOT_DIRECTORY / f"{name}.json").read_text("utf-8"))


def assert_matches_snapshot(actual, name: str) -> None:
    """Compare `actual` with expected/`name`.json, ignoring messages and fields added since."""
    expected = load_snapshot(name)
    assert _select_fields(_remove_messages(actual), expected) == expected


def _remove_messages(value):
    if isinstance(value, dict):
        return {
            key: _remove_messages(item) for key, item in value.items() if key not in _MESSAGE_FIELDS
        }
    if isinstance(value, list):
        return [_remove_messages(item) for item in value]
    return value


def _select_fields(actual, expected):
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {
            key: _select_fields(item, expected[key])
            for key, item in actual.items()
            if key in expected
        }
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(_select_fields, actual, expected, strict=True))
    return actual

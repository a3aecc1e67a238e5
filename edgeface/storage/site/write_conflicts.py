"""Detects that a sync tool or a network share discarded one computer's changes to register.db.

There are two kinds of evidence: a conflicted copy beside the database, and the revision history
that each host stores in its own EDGEFACE_HOME after it writes.
"""

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import Callable
from pathlib import Path

from edgeface.common.files import get_data_dir, write_private_file
from edgeface.storage.site.records import SiteSnapshot


def list_database_copies(state_dir: Path) -> list[Path]:
    """Return the files in `state_dir` that are named like a conflicted copy of register.db."""
    return sorted(state_dir.glob("register?*.db"))


def save_written_history(state_dir: Path, snapshot: SiteSnapshot) -> None:
    """Record that this host has committed `snapshot.history` to the database in `state_dir`."""
    with contextlib.suppress(OSError):  # the change is already committed
        path = _get_history_path(state_dir, snapshot)
        write_private_file(path, " ".join(snapshot.history).encode(), durable=False)


def describe_write_conflict(
    state_dir: Path, snapshot: SiteSnapshot, has_revision: Callable[[str], bool]
) -> str | None:
    """Return a message if the database has diverged from changes made elsewhere, or None."""
    for path in list_database_copies(state_dir):
        if (revision := _read_newest_revision(path)) and not has_revision(revision):
            return (
                f"the conflicted copy {path} has changes that the site database lacks; run "
                "`edgeface recover FILE` with that file to merge them, or delete it to discard them"
            )
    history = _read_written_history(state_dir, snapshot)
    if history and not has_revision(history[0]) and snapshot.history[0] not in history:
        return (
            "another computer's version of the site database has replaced changes made on this "
            "one. Run `edgeface recover DOOR` if a door received them; otherwise delete "
            f"{_get_history_path(state_dir, snapshot)} and repeat them"
        )
    return None


def count_reverted_revisions(state_dir: Path, snapshot: SiteSnapshot) -> int:
    """Return by how many revisions `snapshot` precedes this host's last write, or 0."""
    history = _read_written_history(state_dir, snapshot)
    return history.index(snapshot.history[0]) if snapshot.history[0] in history else 0


def _read_written_history(state_dir: Path, snapshot: SiteSnapshot) -> list[str]:
    try:
        return _get_history_path(state_dir, snapshot).read_text("ascii", "replace").split()
    except OSError:
        return []


def _read_newest_revision(path: Path) -> str | None:
    """Return the newest revision id in the database at `path`, or None if it is unreadable."""
    with (
        contextlib.suppress(sqlite3.Error, OSError),
        contextlib.closing(sqlite3.connect(":memory:")) as connection,
    ):
        connection.deserialize(path.read_bytes() or b"\0")
        for (revision,) in connection.execute("SELECT id FROM revisions ORDER BY number DESC"):
            return str(revision)
    return None


def _get_history_path(state_dir: Path, snapshot: SiteSnapshot) -> Path:
    digest = hashlib.sha256(os.fsencode(state_dir)).hexdigest()[:16]
    return get_data_dir() / "sites" / f"{digest}-{snapshot.settings.site}.history"

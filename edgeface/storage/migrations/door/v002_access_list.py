"""Format 2 of door.db: a separate access list, erasures, and reason codes in the audit log."""

import os
from datetime import date

import msgspec

from edgeface.access.access_list import AccessList, AccessListEntry
from edgeface.bundle.slot_index import get_index_path, read_index
from edgeface.common.errors import EdgefaceError
from edgeface.storage.database import Database

# Placeholder revision id of the migrated access list, until the service loads its bundle.
MIGRATED_REVISION = "0" * 16

# `members.record` is the AccessListEntry as JSON; `card` has no leading zeros. `erased.purged` is
# set once no installed bundle contains the person. `revoked_faces.embedder` identifies the
# embedding space of the template.
_SCHEMA_CHANGES = """
DROP TABLE members;
CREATE TABLE members (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, card TEXT, pin TEXT, is_revoked INTEGER NOT NULL,
    record BLOB NOT NULL
) WITHOUT ROWID;
CREATE INDEX members_by_card ON members (card) WHERE card IS NOT NULL;
CREATE INDEX members_by_pin ON members (pin) WHERE pin IS NOT NULL;
CREATE INDEX members_revoked ON members (id) WHERE is_revoked;
CREATE TABLE erased (id TEXT PRIMARY KEY, purged INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE revoked_faces (
    person TEXT NOT NULL, embedder TEXT NOT NULL, template BLOB NOT NULL,
    PRIMARY KEY (person, embedder, template)
) WITHOUT ROWID;
ALTER TABLE overrides ADD COLUMN replaces_hours INTEGER NOT NULL DEFAULT 1;
ALTER TABLE overrides ADD COLUMN replaces_period INTEGER NOT NULL DEFAULT 1;
ALTER TABLE entries ADD COLUMN code TEXT;
CREATE INDEX failures ON entries (person)
    WHERE coalesce(code, reason) IN ('wrong_second_factor', 'wrong card or PIN');
ALTER TABLE entries ADD COLUMN guess INTEGER NOT NULL DEFAULT 0
"""


def migrate_database(db: Database) -> None:
    """Convert the running bundle's people in `db` (format 1) to an access list with no site id."""
    state_dir, is_new = db.path.parent, db.query_scalar("PRAGMA user_version") == 0
    member_rows = db.query("SELECT id, name, card, schedule, last_day FROM members")
    db.execute_script(_SCHEMA_CHANGES)
    db.set_setting("records version", f"{os.urandom(8).hex()} 0")
    if is_new:
        # door.db is created before the slot index, so an existing index implies data loss.
        db.set_setting("lost", "yes" if get_index_path(state_dir).exists() else None)
        return
    for person_id, name, card, schedule, last_day_text in member_rows:
        last_day = date.fromisoformat(last_day_text) if last_day_text else None
        member = AccessListEntry(
            person_id, name, "active", "all", card=card, schedule=schedule, last_day=last_day
        )
        card_number = (card.lstrip("0") or "0") if card else None
        row = person_id, name, card_number, msgspec.json.encode(member)
        db.query("INSERT INTO members VALUES (?, ?, ?, NULL, 0, ?)", *row)
    try:
        slot_index = read_index(state_dir)
        release, newest_releases = (
            slot_index.current.release if slot_index.current else 0,
            slot_index.newest.values(),
        )
    except EdgefaceError:  # the database must still open; `doctor` reports the corrupt index
        release, newest_releases = 0, {}.values()
    header = AccessList(None, release, MIGRATED_REVISION, history=(), members=())
    db.set_setting("access", msgspec.json.encode(header).decode())
    db.set_setting("newest model", str(max(newest_releases, default=0)))
    db.set_setting("trial", None if get_index_path(state_dir).exists() else "yes")

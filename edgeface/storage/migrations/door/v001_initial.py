"""Format 1 of door.db, as release 0.1.0 created it."""

from edgeface.storage.database import SETTINGS_TABLE

SCHEMA = f"""
{SETTINGS_TABLE};
CREATE TABLE members (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, card TEXT, schedule TEXT, last_day TEXT
) WITHOUT ROWID;
CREATE TABLE overrides (
    id TEXT PRIMARY KEY, schedule TEXT, since REAL, until REAL, pin TEXT
) WITHOUT ROWID;
CREATE TABLE revocations (
    person TEXT NOT NULL, id TEXT NOT NULL, lifted INTEGER NOT NULL, PRIMARY KEY (person, id)
) WITHOUT ROWID;
CREATE TABLE entries (
    number INTEGER PRIMARY KEY AUTOINCREMENT, time_ms INTEGER NOT NULL, action TEXT NOT NULL,
    reason TEXT NOT NULL, actor TEXT NOT NULL, person TEXT, name TEXT, detail TEXT, salt BLOB,
    seal BLOB NOT NULL, hash BLOB NOT NULL
);
CREATE INDEX entries_by_person ON entries (person) WHERE person IS NOT NULL;
CREATE TABLE pictures (number INTEGER PRIMARY KEY, jpeg BLOB NOT NULL)
"""

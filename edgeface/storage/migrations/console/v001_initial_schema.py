"""Format 1 of console.db, as release 0.2.0 wrote it."""

from edgeface.storage.database import SETTINGS_TABLE

SQL = f"""
{SETTINGS_TABLE};
CREATE TABLE admins (key TEXT PRIMARY KEY, name TEXT NOT NULL, role TEXT NOT NULL, password TEXT);
CREATE TABLE admin_links (key TEXT PRIMARY KEY, secret BLOB NOT NULL, expires REAL NOT NULL);
CREATE TABLE tokens (
    id INTEGER PRIMARY KEY AUTOINCREMENT, secret BLOB NOT NULL UNIQUE, name TEXT NOT NULL,
    scopes TEXT NOT NULL, made REAL NOT NULL, made_by TEXT NOT NULL, used REAL
);
CREATE TABLE invitations (
    id TEXT PRIMARY KEY, secret BLOB UNIQUE, browser BLOB, name TEXT NOT NULL, person TEXT,
    door TEXT, state TEXT NOT NULL, made_by TEXT NOT NULL, expires REAL NOT NULL, consented REAL,
    uploads INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE photos (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    invitation TEXT NOT NULL REFERENCES invitations ON DELETE CASCADE, jpeg BLOB NOT NULL
);
CREATE INDEX photos_by_invitation ON photos (invitation);
CREATE TABLE doors (id TEXT PRIMARY KEY, notes BLOB NOT NULL);
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT, door TEXT NOT NULL, number INTEGER,
    time_ms INTEGER NOT NULL, kind TEXT NOT NULL, action TEXT NOT NULL, code TEXT,
    reason TEXT NOT NULL, actor TEXT NOT NULL, person TEXT, name TEXT, detail TEXT,
    guess INTEGER NOT NULL, has_picture INTEGER NOT NULL, UNIQUE (door, number)
);
CREATE INDEX events_by_time ON events (time_ms);
CREATE INDEX events_by_door ON events (door, time_ms);
CREATE INDEX events_by_kind ON events (kind, time_ms);
CREATE INDEX events_by_door_kind ON events (door, kind, time_ms);
CREATE INDEX events_by_person ON events (person, time_ms) WHERE person IS NOT NULL
"""

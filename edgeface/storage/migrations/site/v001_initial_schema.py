"""Format 1 of register.db, as release 0.2.0 wrote it."""

SQL = """
CREATE TABLE records (kind TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (kind, key));
CREATE TABLE revisions (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE);
CREATE TABLE journal (number INTEGER PRIMARY KEY, time REAL NOT NULL, actor TEXT NOT NULL,
    action TEXT NOT NULL, person TEXT, detail TEXT);
CREATE INDEX journal_person ON journal (person);
CREATE TABLE trained (person TEXT PRIMARY KEY, value BLOB NOT NULL)
"""

"""Format 2 of console.db: owners, invitation results, erasure receipts and an event index."""

# Format 1 retains the password links and tokens of removed or demoted admins.
_HAS_FORMER_ADMIN_AS_OWNER = """made_by LIKE 'console:%'
    AND made_by NOT IN (SELECT 'console:' || name FROM admins WHERE role = 'admin')"""

# Format 1 has no `admin_links.made_by`, so backfill it from the link's creation event.
SQL = f"""
ALTER TABLE admin_links ADD COLUMN made_by TEXT;
UPDATE admin_links SET made_by = (
    SELECT actor FROM events, admins
    WHERE door = 'console' AND admins.key = admin_links.key
        AND reason IN (
            'a password link was made for ' || admins.name,
            'a password link was created for ' || admins.name
        )
    ORDER BY id DESC LIMIT 1
);
DELETE FROM admin_links WHERE key != '' AND (made_by IS NULL OR {_HAS_FORMER_ADMIN_AS_OWNER});
DELETE FROM tokens WHERE {_HAS_FORMER_ADMIN_AS_OWNER};
CREATE TABLE delivery_owners (delivery TEXT PRIMARY KEY, owner TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE invitation_results (
    secret BLOB PRIMARY KEY, browser BLOB NOT NULL, result TEXT NOT NULL, expires REAL NOT NULL
) WITHOUT ROWID;
CREATE TABLE erasure_receipts (person TEXT PRIMARY KEY, receipt BLOB NOT NULL);
CREATE INDEX events_by_state_change ON events (time_ms)
    WHERE action IN ('lock', 'resume', 'start', 'stop')
"""

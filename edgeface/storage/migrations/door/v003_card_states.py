"""Format 3 of door.db: several cards for each person, and blocked cards."""

from edgeface.access.card_blocks import hash_card
from edgeface.storage.database import Database

# `extra_cards` indexes each person's cards other than `members.card`, without leading zeros.
_SCHEMA_CHANGES = """
CREATE TABLE extra_cards (
    card TEXT NOT NULL, person TEXT NOT NULL, PRIMARY KEY (card, person)
) WITHOUT ROWID;
CREATE TABLE blocked_cards (hash TEXT PRIMARY KEY, is_retained INTEGER NOT NULL) WITHOUT ROWID
"""


def migrate_database(db: Database) -> None:
    """Create the tables in `db`, and block the cards of the people whom the site has revoked."""
    db.execute_script(_SCHEMA_CHANGES)
    for (card,) in db.query("SELECT card FROM members WHERE is_revoked AND card NOTNULL"):
        db.query("REPLACE INTO blocked_cards VALUES (?, 0)", hash_card(card))

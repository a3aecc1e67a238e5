"""Format 2 of register.db: blocked cards, several cards for each person, and used one-time PINs."""

import msgspec

from edgeface.access.card_blocks import hash_card
from edgeface.storage.database import Database

# A malformed record is skipped here, and reported when the snapshot is loaded.
_SELECT_REVOKED_CARDS = """
SELECT key, coalesce(json_extract(person, '$.row.card'), json_extract(person, '$.own.card'))
FROM (SELECT key, CAST(value AS TEXT) AS person FROM records WHERE kind = 'people')
WHERE CASE WHEN json_valid(person) THEN json_extract(person, '$.revoked') END
"""


def migrate_database(db: Database) -> None:
    """Block the cards of revoked people in `db`."""
    for person_id, card in db.query(_SELECT_REVOKED_CARDS):
        if card:
            block = msgspec.json.encode({"reason": "revoked", "number": card, "holder": person_id})
            db.query("REPLACE INTO records VALUES ('blocked_cards', ?, ?)", hash_card(card), block)

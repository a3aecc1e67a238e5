"""The hashes of the cards that a door rejects.

A *retained* block is one that the door enforces although its access list lacks it: it comes from a
diverged list or a local revocation. The door reports it to the site until an access list has it.
"""

from edgeface.access.access_list import AccessList
from edgeface.access.card_blocks import (
    find_block_hashes,
    hash_card,
    hash_erased_card,
    is_salted,
    salt_card_hash,
)
from edgeface.storage.door import revocations
from edgeface.storage.door.database import DoorDatabase


def list_blocked_card_hashes(db: DoorDatabase, *, retained: bool) -> list[str]:
    """Return the hashes of the retained blocks if `retained`, else those of the access list."""
    rows = db.query("SELECT hash FROM blocked_cards WHERE is_retained = ? ORDER BY hash", retained)
    return [card_hash for (card_hash,) in rows]


def is_erased_card_blocked(db: DoorDatabase, number: str) -> bool:
    """Return whether the card `number` matches a `hash_erased_card` in `db`.

    That hash is too slow to apply to every card of an access list, so it is checked on each read.
    """
    rows = db.query("SELECT hash FROM blocked_cards WHERE length(hash) > ?", len(hash_card(number)))
    return bool(find_block_hashes(number, {card_hash for (card_hash,) in rows}))


def copy_retained_card_blocks(source: DoorDatabase, target: DoorDatabase) -> None:
    """Add the retained blocks of `source` to `target`."""
    for card_hash in list_blocked_card_hashes(source, retained=True):
        target.query("REPLACE INTO blocked_cards VALUES (?, 1)", card_hash)


def update_card_blocks(
    db: DoorDatabase, old_list: AccessList | None, new_list: AccessList
) -> set[str]:
    """Store and return the blocks that apply once `new_list` replaces `old_list`."""
    retained_hashes = set(list_blocked_card_hashes(db, retained=True))
    if old_list:
        if not new_list.is_descendant_of(old_list.revision):
            retained_hashes.update(old_list.blocked_cards)
        retained_hashes |= _find_unassigned_revoked_cards(db, old_list, new_list)
    if new_list.site and new_list.erased:  # the site has salted the reported hashes
        list_hashes = set(new_list.blocked_cards)
        retained_hashes -= {
            card_hash
            for card_hash in retained_hashes - list_hashes
            if not is_salted(card_hash) and salt_card_hash(card_hash, new_list.site) in list_hashes
        }
    new_rows = dict.fromkeys(retained_hashes, 1) | dict.fromkeys(new_list.blocked_cards, 0)
    old_rows = dict(db.query("SELECT hash, is_retained FROM blocked_cards"))
    for card_hash in old_rows.keys() - new_rows.keys():
        db.query("DELETE FROM blocked_cards WHERE hash = ?", card_hash)
    for row in new_rows.items() - old_rows.items():
        db.query("REPLACE INTO blocked_cards VALUES (?, ?)", *row)
    return set(new_rows)


def _find_unassigned_revoked_cards(
    db: DoorDatabase, old_list: AccessList, new_list: AccessList
) -> set[str]:
    """Return hashes of the cards that `new_list` unassigns from locally revoked people."""
    revoked_ids = set(revocations.list_revoked_ids(db))
    old_cards, new_cards = (
        {
            hash_card(card): (card, member.id)
            for member in access_list.members
            if member.id in revoked_ids
            for card in member.cards
        }
        for access_list in (old_list, new_list)
    )
    unassigned_hashes = old_cards.keys() - new_cards.keys() - set(old_list.blocked_cards)
    return {
        hash_erased_card(card, new_list.site)
        if new_list.site and holder_id in new_list.erased
        else card_hash
        for card_hash, (card, holder_id) in old_cards.items()
        if card_hash in unassigned_hashes
    }

"""Admin actions on cards, each in one transaction. They do not contact the doors."""

from msgspec.structs import replace

from edgeface.access.access_diff import AccessListDiff
from edgeface.access.card_blocks import find_block_hashes, hash_card
from edgeface.site import people
from edgeface.site.people import NotFoundError, PersonEdit
from edgeface.storage.site import card_states
from edgeface.storage.site.database import Site, SiteTransaction
from edgeface.storage.site.records import CardBlock, PersonRecord, SiteSnapshot


def add_card(site: Site, name_or_id: str, number: str) -> PersonRecord:
    """Assign the card `number` to `name_or_id`, in addition to their existing cards."""
    with site.open_transaction() as transaction:
        person = people.find_person(transaction.snapshot, name_or_id)
        people.require_unblocked_card(transaction.snapshot, people.validate_card_number(number))
        if not person.cards:
            people.apply_edit(transaction, person, PersonEdit(card=number))
        elif not person.has_card(number):
            transaction.update_person(person, extra_cards=(*person.extra_cards, number))
            transaction.append_journal_entry("change", person.id, "card: added")
        people.save_with_card(transaction, person.id, number)
    return people.find_person(site.read_snapshot(), person.id)


def replace_cards(site: Site, name_or_id: str, number: str | None) -> PersonRecord:
    """Make `number` the only card of `name_or_id`, and block the others. None removes all cards.

    The cards of a former member are not blocked, so that they can be reissued.
    """
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        person = people.find_person(snapshot, name_or_id)
        if number is not None:
            people.require_unblocked_card(snapshot, people.validate_card_number(number))
        edited_person = people.apply_edit(transaction, person, PersonEdit(card=number))
        edited_person = transaction.update_person(edited_person, extra_cards=())
        if number is not None or not card_states.is_former_member(snapshot, person):
            for card in person.cards:
                if not edited_person.has_card(card):
                    _save_block(transaction, card, CardBlock("replaced", card, person.id))
        people.save_with_card(transaction, person.id, number)
    return people.find_person(site.read_snapshot(), person.id)


def block_card(site: Site, number: str) -> AccessListDiff:
    """Block the card `number`. Any assignment is retained, so `unblock_card` restores access."""
    people.validate_card_number(number)
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        holder_ids = (person.id for person in snapshot.people.values() if person.has_card(number))
        previous_block = snapshot.blocked_cards.get(hash_card(number))
        holder_id = next(holder_ids, previous_block.holder if previous_block else None)
        _save_block(transaction, number, CardBlock("lost", number, holder_id))
        return transaction.compute_access_diff()


def unblock_card(site: Site, number: str) -> AccessListDiff:
    """Unblock `number` and unassign it from a revoked holder; NotFoundError if not blocked."""
    card_hash = hash_card(people.validate_card_number(number))
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        blocks = [
            snapshot.blocked_cards.pop(block_hash)
            for block_hash in find_block_hashes(number, snapshot.blocked_cards)
        ]
        if not blocks:
            raise NotFoundError("the card is not blocked; `edgeface card` lists the blocked cards")
        for person in list(snapshot.people.values()):
            if person.revoked:
                transaction.update_person(card_states.remove_card(person, card_hash))
        transaction.append_journal_entry("card unblocked", blocks[0].holder)
        return transaction.compute_access_diff()


def list_blocked_cards(snapshot: SiteSnapshot) -> list[CardBlock]:
    """Return the card blocks in `snapshot`, sorted by `number` with None last."""
    numbers_by_hash = {
        hash_card(card): card for person in snapshot.people.values() for card in person.cards
    }
    blocks = (
        replace(block, number=block.number or numbers_by_hash.get(card_hash))
        for card_hash, block in snapshot.blocked_cards.items()
    )
    return sorted(blocks, key=lambda block: (block.number is None, int(block.number or 0)))


def _save_block(transaction: SiteTransaction, number: str, block: CardBlock) -> None:
    transaction.snapshot.blocked_cards[hash_card(number)] = block
    transaction.append_journal_entry("card blocked", block.holder)

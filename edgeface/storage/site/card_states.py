"""Derives card states from changes to people, identically for every front end."""

import functools
from collections.abc import Callable, Container
from datetime import date

from msgspec.structs import replace

from edgeface.access.card_blocks import (
    find_block_hashes,
    get_salts,
    hash_card,
    is_salted,
    salt_card_hash,
)
from edgeface.storage.site.records import CardBlock, PersonRecord, SiteSnapshot

# Bounds the `hash_erased_card` calls under the write lock. Doors still enforce unchecked blocks.
_MAX_CARDS_CHECKED_ON_IMPORT = 1000


def update_card_states(old_snapshot: SiteSnapshot, snapshot: SiteSnapshot) -> None:
    """Block and release the cards in `snapshot` according to its changes since `old_snapshot`."""
    changed_people = [
        (old_person, person)
        for person in snapshot.people.values()
        if (old_person := old_snapshot.people.get(person.id)) != person
    ]
    for old_person, person in changed_people:
        _apply_revocation(snapshot, old_person, person)
        # Deduplicate `extra_cards` against `access_attributes.card`.
        if person.extra_cards and person.access_attributes.card:
            snapshot.people[person.id] = replace(person, extra_cards=person.cards[1:])
    if any(person.cards for _, person in changed_people):
        assigned_hashes = release_reissued_cards(
            old_snapshot,
            snapshot.people,
            functools.partial(is_former_member, snapshot),
            snapshot.blocked_cards,
        )
        for old_person, person in changed_people:
            if old_person:
                _block_replaced_cards(
                    snapshot, old_person, snapshot.people[person.id], assigned_hashes
                )
    _apply_imported_blocks(old_snapshot, snapshot)
    _rehash_blocks_of_erased_people(old_snapshot, snapshot)


def is_former_member(snapshot: SiteSnapshot, person: PersonRecord) -> bool:
    """Return whether `person` is a former member: no longer listed, or past `last_day`."""
    last_day = person.access_attributes.last_day
    return not snapshot.is_listed(person) or bool(last_day and last_day < date.today())


def remove_card(person: PersonRecord, card_hash: str) -> PersonRecord:
    """Return `person` without the card `card_hash`, unless the roster assigns it."""
    attributes = person.admin_attributes
    if attributes.card and hash_card(attributes.card) == card_hash:
        attributes = replace(attributes, card=None)
    extra_cards = tuple(card for card in person.extra_cards if hash_card(card) != card_hash)
    return replace(person, admin_attributes=attributes, extra_cards=extra_cards)


def _apply_imported_blocks(old_snapshot: SiteSnapshot, snapshot: SiteSnapshot) -> None:
    """Block each assigned card that matches a `hash_erased_card` newly reported by a door."""
    new_hashes = snapshot.blocked_cards.keys() - old_snapshot.blocked_cards.keys()
    if not get_salts(new_hashes):
        return
    cards = [card for person in snapshot.people.values() for card in person.cards]
    for card in cards[:_MAX_CARDS_CHECKED_ON_IMPORT]:
        if find_block_hashes(card, new_hashes):
            snapshot.blocked_cards.setdefault(hash_card(card), CardBlock("door"))


def _rehash_blocks_of_erased_people(old_snapshot: SiteSnapshot, snapshot: SiteSnapshot) -> None:
    """Clear `number` and `holder` in erased people's blocks; rekey them by `salt_card_hash`.

    After any erasure, a block that a door reported without a number may be an erased person's too.
    """
    erased_cards: dict[str, str] = {}
    for person_id in old_snapshot.people.keys() - snapshot.people.keys():
        erased_cards |= _index_cards(old_snapshot.people[person_id])
    card_hashes = [
        card_hash
        for card_hash, block in snapshot.blocked_cards.items()
        if card_hash in erased_cards
        or (block.holder and block.holder not in snapshot.people)
        or (snapshot.erasures and not (block.number or is_salted(card_hash)))
    ]
    if not card_hashes:
        return
    assigned_hashes = {key for person in snapshot.people.values() for key in _index_cards(person)}
    for card_hash in card_hashes:
        block = CardBlock(snapshot.blocked_cards.pop(card_hash).reason)
        # Assigned cards are looked up by `hash_card` only.
        is_assigned = card_hash in assigned_hashes
        key = card_hash if is_assigned else salt_card_hash(card_hash, snapshot.settings.site)
        snapshot.blocked_cards[key] = block


def _index_cards(person: PersonRecord | None) -> dict[str, str]:
    return {hash_card(card): card for card in person.cards} if person else {}


def _index_withdrawn_card(snapshot: SiteSnapshot, person: PersonRecord | None) -> dict[str, str]:
    """Return the card of `person`'s rejected roster row by hash, unless assigned in `snapshot`."""
    card = person.withdrawn_card if person else None
    if card is None or any(holder.has_card(card) for holder in snapshot.people.values()):
        return {}
    return {hash_card(card): card}


def _apply_revocation(
    snapshot: SiteSnapshot, old_person: PersonRecord | None, person: PersonRecord
) -> None:
    """Block the cards of `person` if revoked, or unblock them if reinstated."""
    was_revoked = old_person is not None and old_person.revoked
    if person.revoked:
        old_cards, cards = _index_cards(old_person), _index_cards(person)
        old_cards |= _index_withdrawn_card(snapshot, old_person)
        # A card that was unblocked after the revocation stays unblocked.
        card_hashes = cards.keys() - old_cards.keys() if was_revoked else old_cards | cards
        for card_hash in card_hashes:
            block = CardBlock("revoked", (old_cards | cards)[card_hash], person.id)
            snapshot.blocked_cards.setdefault(card_hash, block)
    elif was_revoked:
        for card_hash, block in list(snapshot.blocked_cards.items()):
            if (block.reason, block.holder) == ("revoked", person.id):
                del snapshot.blocked_cards[card_hash]


def release_reissued_cards(
    old_snapshot: SiteSnapshot,
    people: dict[str, PersonRecord],
    is_former: Callable[[PersonRecord], bool],
    blocked_hashes: Container[str] = (),
    *,
    prefers_new_holder: bool = True,
) -> set[str]:
    """Unassign each shared card from its former members in `people`; return all assigned hashes.

    If all its holders are former members, one retains the card: with `prefers_new_holder` one who
    lacks it in `old_snapshot`, and otherwise one who has it there.
    """
    holders_by_hash: dict[str, list[PersonRecord]] = {}
    for person in people.values():
        for card_hash in _index_cards(person):
            holders_by_hash.setdefault(card_hash, []).append(person)
    for card_hash, holders in holders_by_hash.items():
        if len(holders) == 1 or card_hash in blocked_hashes:
            continue
        # `holders[0]` retains the card.
        holders.sort(
            key=lambda holder: (
                is_former(holder),
                (card_hash in _index_cards(old_snapshot.people.get(holder.id)))
                == prefers_new_holder,
            )
        )
        for holder in filter(is_former, holders[1:]):
            people[holder.id] = remove_card(people[holder.id], card_hash)
    return set(holders_by_hash)


def _block_replaced_cards(
    snapshot: SiteSnapshot,
    old_person: PersonRecord,
    person: PersonRecord,
    assigned_hashes: set[str],
) -> None:
    """Block each card of `old_person` that `person` replaces, unless in `assigned_hashes`."""
    old_cards = _index_cards(old_person)
    new_hashes = _index_cards(person).keys() - old_cards.keys()
    if new_hashes:
        old_cards |= _index_withdrawn_card(snapshot, old_person)
    has_lost_row = old_person.roster_attributes and person.roster_attributes is None
    if has_lost_row or not (new_hashes and (person.revoked or snapshot.list_active_cards(person))):
        return
    for card_hash in old_cards.keys() - assigned_hashes:
        snapshot.blocked_cards[card_hash] = CardBlock("replaced", old_cards[card_hash], person.id)

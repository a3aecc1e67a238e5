"""Blocked cards, identified by hash so that a block persists after the cardholder's erasure.

`hash_card` is only a lookup key, for numbers that are also stored in plaintext. An erasure replaces
it with `hash_erased_card`. That slows an exhaustive search of the card numbers but cannot prevent
it, because any store that can test whether a card is blocked can test every card.
"""

import functools
import hashlib
from collections.abc import Collection

from msgspec.structs import replace

from edgeface.access.access_list import MAX_MEMBERS, AccessListEntry
from edgeface.access.passcodes import PIN_ROUNDS

_HASH_LENGTH = 16  # hex digits; also the length of a site id


def hash_card(number: str) -> str:
    """Return the hash of the card `number`, ignoring leading zeros. It is site-independent."""
    return hashlib.sha256(f"card\0{number.lstrip('0')}".encode()).hexdigest()[:_HASH_LENGTH]


def hash_erased_card(number: str, site_id: str) -> str:
    """Return the `salt_card_hash` of the card `number`."""
    return salt_card_hash(hash_card(number), site_id)


@functools.lru_cache(2 * MAX_MEMBERS)  # callers precompute outside the write lock
def salt_card_hash(card_hash: str, site_id: str) -> str:
    """Return `site_id` followed by the PBKDF2 hash of `card_hash`, salted with `site_id`.

    The input is a `hash_card`, because a door reports a block without its number. It takes
    `PIN_ROUNDS` iterations. The `site_id` prefix keeps the hash usable after `--new-site`.
    """
    digest = hashlib.pbkdf2_hmac(
        "sha256", card_hash.encode(), f"card\0{site_id}".encode(), PIN_ROUNDS
    )
    return site_id + digest.hex()[:_HASH_LENGTH]


def is_salted(card_hash: str) -> bool:
    """Return whether `card_hash` is a result of `salt_card_hash`, rather than of `hash_card`."""
    return len(card_hash) > _HASH_LENGTH


def get_salts(blocked_hashes: Collection[str]) -> set[str]:
    """Return the `site_id` of each result of `hash_erased_card` in `blocked_hashes`."""
    return {card_hash[:_HASH_LENGTH] for card_hash in blocked_hashes if is_salted(card_hash)}


def find_block_hashes(number: str, blocked_hashes: Collection[str]) -> list[str]:
    """Return the members of `blocked_hashes` that block the card `number`.

    It computes one `hash_erased_card` for each salt in `blocked_hashes`.
    """
    erased_hashes = (hash_erased_card(number, salt) for salt in sorted(get_salts(blocked_hashes)))
    return [
        card_hash
        for card_hash in (hash_card(number), *erased_hashes)
        if card_hash in blocked_hashes
    ]


def remove_blocked_cards(
    entry: AccessListEntry, blocked_hashes: Collection[str]
) -> AccessListEntry:
    """Return `entry` without the cards in `blocked_hashes`.

    A revoked `entry` keeps its cards, so that the logged denial identifies the cardholder.
    """
    if entry.status == "revoked" or not (blocked_hashes and entry.cards):
        return entry
    cards = [card for card in entry.cards if hash_card(card) not in blocked_hashes]
    return replace(entry, card=cards[0] if cards else None, extra_cards=tuple(cards[1:]))

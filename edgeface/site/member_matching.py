"""Matches the entries of a member list to people: by member id, then by card, then by name."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgeface.common.names import build_search_key, normalize_name, normalize_punctuation
from edgeface.site.membership_entry import MembershipEntry
from edgeface.storage.site.card_states import is_former_member
from edgeface.storage.site.records import PersonRecord, SiteSnapshot

_MIN_TYPO_KEY_LENGTH = 4  # for shorter names, edit distance 1 gives too many false matches
_MAX_KEY_LENGTH = 40
_MAX_NAME_WORDS = 6
_FOOTER_KEY_PATTERN = re.compile(r"((grand|sub)?totals?(members)?\d*)?")


@dataclass
class EntryMatch:
    """A member list entry and its matched `person`, which is None for a new member."""

    entry: MembershipEntry
    row_number: int
    person: PersonRecord | None = None
    error_message: str | None = None

    def reject_entry(self, message: str) -> None:
        """Record `message`, unless the entry already has an error."""
        self.error_message = self.error_message or message


def match_entries(snapshot: SiteSnapshot, entries: Sequence[MembershipEntry]) -> list[EntryMatch]:
    """Return a match for each of `entries`, in order. An ambiguous match is rejected."""
    matches = [
        EntryMatch(
            entry,
            entry.line_numbers.start if entry.line_numbers else position,
            error_message=entry.error_message,
        )
        for position, entry in enumerate(entries, 1)
    ]
    matcher = _EntryMatcher(snapshot, _reject_duplicates(matches))
    matcher.match_entries_by_external_id()
    matcher.match_entries_by_card()
    matcher.match_entries_by_name()
    matcher.reject_conflicts()
    matcher.reject_first_name_matches()
    matcher.reject_near_matches()
    matcher.reject_footer_rows()
    return matches


def get_card_number(person: PersonRecord) -> int | None:
    """Return the card number of `person` as an integer, or None if there is no card."""
    return _parse_card(person.access_attributes.card)


def _parse_card(card: object) -> int | None:
    return int(card) if isinstance(card, str) and card.isdecimal() else None


class _EntryMatcher:
    """Matches entries to people. Each `match_entries_by_*` pass skips matched entries."""

    def __init__(self, snapshot: SiteSnapshot, matches: list[EntryMatch]) -> None:
        self._snapshot, self._matches = snapshot, matches
        self._people = [person for person in snapshot.people.values() if not person.is_delivery]
        self._person_by_card: dict[int | None, PersonRecord] = {
            int(person.withdrawn_card): person for person in self._people if person.withdrawn_card
        }
        for person in self._people:
            self._person_by_card.update(dict.fromkeys(map(int, person.cards), person))
        self._listed_names = {normalize_punctuation(match.entry.name) for match in matches}
        # A renamed person is matched by `roster_name` until the roster lists their new name.
        self._person_by_former_name = {
            normalize_name(person.roster_name): person
            for person in self._people
            if person.roster_name and normalize_punctuation(person.name) not in self._listed_names
        }
        self._person_by_name = (
            self._person_by_former_name
            | {normalize_punctuation(person.name): person for person in self._people}
            | {normalize_name(person.name): person for person in self._people}
        )

    def match_entries_by_external_id(self) -> None:
        person_by_id = {person.external_id: person for person in self._people if person.external_id}
        for match in self._matches:
            match.person = person_by_id.get(match.entry.external_id or "")

    def match_entries_by_card(self) -> None:
        """Match each entry to its card's holder, unless a different name implies reassignment."""
        matched_ids = self._get_matched_ids()
        named_ids = {
            person.id
            for match in self._list_unmatched_entries()
            if (person := self._find_person_by_name(match.entry.name))
        }
        for match in self._list_unmatched_entries():
            entry = match.entry
            holder = self._person_by_card.get(_parse_card(entry.edit.card))
            if holder is None or holder.id in matched_ids or _has_other_id(holder, entry):
                continue
            if named_person := self._find_person_by_name(entry.name):
                is_holder = named_person is holder
            else:
                is_holder = holder.id not in named_ids and self._is_renamed_holder(
                    holder, entry.name
                )
            if is_holder:
                match.person = holder
                matched_ids.add(holder.id)

    def match_entries_by_name(self) -> None:
        identified_ids = {
            match.person.id for match in self._matches if match.person and match.entry.external_id
        }
        for match in self._list_unmatched_entries():
            entry = match.entry
            person = self._find_person_by_name(entry.name)
            former_owner = self._person_by_former_name.get(normalize_name(entry.name))
            if (
                former_owner
                and former_owner is not person
                and former_owner.id not in identified_ids
            ):
                match.person = former_owner
                match.reject_entry(
                    f"this row was for {former_owner.name!r}, but another person is now "
                    f"named {entry.name!r}; give each a row with their current name"
                )
            # A new member can reuse the name if its owner has another row with a member id.
            elif person and not (person.id in identified_ids or _has_other_id(person, entry)):
                match.person = person
        matched_ids = self._get_matched_ids()
        for match in self._list_unmatched_entries():
            person = self._find_person_by_name(match.entry.partial_name or "")
            if person and not (person.id in matched_ids or _has_other_id(person, match.entry)):
                match.person = person

    def reject_conflicts(self) -> None:
        """Reject entries that match one person twice, or that also identify a second person."""
        matches_by_id = defaultdict(list)
        for match in self._matches:
            if match.person:
                matches_by_id[match.person.id].append(match)
        for duplicates in matches_by_id.values():
            _reject_ambiguous_matches(duplicates)
        for match in self._matches:
            entry = match.entry
            named_person = self._find_person_by_name(entry.name)
            if named_person and named_person.id not in matches_by_id:
                if match.person is None:
                    match.reject_entry(
                        f"{entry.name!r} already exists with another member id; correct the id, "
                        "or give the two people distinct names"
                    )
                elif not _matches_name(match.person, entry.name):
                    match.reject_entry(
                        f"member id {entry.external_id!r} belongs to {match.person.name!r}, "
                        f"but {named_person.name!r} is another person"
                    )
            holder = self._person_by_card.get(_parse_card(entry.edit.card))
            if holder and holder.revoked and holder is not match.person and not entry.is_inactive:
                match.reject_entry(f"the card belongs to {holder.name!r}, whose access is revoked")

    def reject_first_name_matches(self) -> None:
        """Reject each unmatched entry with the card and first name of an unmatched member.

        The entry is ambiguous: a surname change, or a new holder who must not inherit access.
        """
        matched_ids = self._get_matched_ids()
        for match in self._list_unmatched_entries():
            entry = match.entry
            holder = self._person_by_card.get(_parse_card(entry.edit.card))
            if (
                holder
                and not (holder.id in matched_ids or _has_other_id(holder, entry))
                and not self._is_confirmed_former_member(holder)
                and _has_same_first_name(holder, entry.name)
            ):
                match.reject_entry(
                    f"{entry.name!r} has the card and first name of {holder.name!r}, whom the list "
                    "omits; for one person, run `edgeface people rename`; for two, list both"
                )
                if self._snapshot.settings.roster:
                    match.person = holder  # sets `withdrawn_card`, so the row stays rejected

    def reject_near_matches(self) -> None:
        """Reject each unmatched entry whose name is similar to that of an unmatched person."""
        if not (unmatched := self._list_unmatched_entries()):
            return
        matched_ids = self._get_matched_ids()
        # An entry with a member id cannot match a person with a different member id.
        omitted_people, omitted_people_without_id = _NearNameIndex(), _NearNameIndex()
        for person in self._people:
            if person.id not in matched_ids:
                omitted_people.add_person(person)
                if not person.external_id:
                    omitted_people_without_id.add_person(person)
        for match in unmatched:
            index = omitted_people_without_id if match.entry.external_id else omitted_people
            if similar_person := index.find_person(match.entry.name):
                match.reject_entry(
                    f"{match.entry.name!r} matches nobody; did you mean {similar_person.name!r}? "
                    "Correct the row or rename the person; for two people, list both"
                )

    def reject_footer_rows(self) -> None:
        """Reject a file's total or separator row, which would otherwise become a new member."""
        for match in self._list_unmatched_entries():
            name = match.entry.name
            if match.entry.line_numbers and _FOOTER_KEY_PATTERN.fullmatch(build_search_key(name)):
                match.reject_entry(f"{name!r} is not a person's name; delete the row")

    def _is_confirmed_former_member(self, person: PersonRecord) -> bool:
        """Return whether `person` is a former member and has no `withdrawn_card`."""
        return is_former_member(self._snapshot, person) and not person.withdrawn_card

    def _is_renamed_holder(self, holder: PersonRecord, name: str) -> bool:
        """Return whether an entry with `holder`'s card and the unknown `name` matches `holder`."""
        if holder.revoked:  # a loose match is safe, because it grants no access
            return _has_same_first_name(holder, name) or _has_similar_name(holder, name)
        # A former member's card may be reissued, and one shared word does not identify a person.
        has_full_names = min(len(_split_words(holder.name)), len(_split_words(name))) > 1
        return (
            not self._is_confirmed_former_member(holder)
            and has_full_names
            and _has_similar_name(holder, name)
        )

    def _find_person_by_name(self, name: str) -> PersonRecord | None:
        return self._person_by_name.get(normalize_name(name)) or self._person_by_name.get(
            normalize_punctuation(name)
        )

    def _list_unmatched_entries(self) -> list[EntryMatch]:
        return [match for match in self._matches if match.person is None]

    def _get_matched_ids(self) -> set[str]:
        return {match.person.id for match in self._matches if match.person}


class _NearNameIndex:
    """Finds a name that differs by a typo, accents, word order or extra words, in constant time."""

    def __init__(self) -> None:
        self._person_by_key: dict[str, PersonRecord] = {}
        self._person_by_words: dict[tuple[str, ...], PersonRecord] = {}
        self._person_by_word_subset: dict[tuple[str, ...], PersonRecord] = {}

    def add_person(self, person: PersonRecord) -> None:
        words = tuple(sorted(_split_words(person.name)))
        self._person_by_key |= dict.fromkeys(_iter_typo_keys(person.name), person)
        self._person_by_words[words] = person
        self._person_by_word_subset |= dict.fromkeys(_iter_word_subsets(words), person)

    def find_person(self, name: str) -> PersonRecord | None:
        words = tuple(sorted(_split_words(name)))
        candidates = itertools.chain(
            map(self._person_by_key.get, _iter_typo_keys(name)),
            map(self._person_by_words.get, _iter_word_subsets(words)),
            [self._person_by_word_subset.get(words)],
        )
        return next(filter(None, candidates), None)


def _split_words(name: str) -> list[str]:
    return list(filter(None, map(build_search_key, re.split(r"[\s,-]", name))))[:_MAX_NAME_WORDS]


def _iter_word_subsets(words: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for word_count in range(len(words), 0, -1):
        yield from itertools.combinations(words, word_count)


def _iter_typo_keys(name: str) -> Iterator[str]:
    """Yield the search key of `name` and its one-letter deletions (symmetric delete matching)."""
    if key := build_search_key(name):
        yield key
    if _MIN_TYPO_KEY_LENGTH <= len(key) <= _MAX_KEY_LENGTH:
        # Digits are kept, because "Guest 7" and "Guest 8" are two people.
        yield from (
            key[:index] + key[index + 1 :] for index, char in enumerate(key) if char.isalpha()
        )


def _has_similar_name(person: PersonRecord, name: str) -> bool:
    """Return whether `name` could be `person.name` corrected, reordered, shortened or extended."""
    index = _NearNameIndex()
    index.add_person(person)
    return index.find_person(name) is not None


def _has_same_first_name(person: PersonRecord, name: str) -> bool:
    has_other_number = re.findall(r"\d+", person.name) != re.findall(r"\d+", name)
    return _split_words(person.name)[:1] == _split_words(name)[:1] and not has_other_number


def _matches_name(person: PersonRecord, name: str) -> bool:
    """Return whether `name` is `person.name` (ignoring an id suffix) or `person.roster_name`."""
    known_names = (person.name, re.sub(r" \([^()]*\)$", "", person.name), person.roster_name or "")
    return normalize_punctuation(name) in map(normalize_punctuation, known_names)


def _has_other_id(person: PersonRecord, entry: MembershipEntry) -> bool:
    return bool(entry.external_id) and person.external_id not in (None, entry.external_id)


def _reject_duplicates(matches: list[EntryMatch]) -> list[EntryMatch]:
    """Reject `matches` that share an id, or a name without ids; return the distinct ones."""
    first_match_by_values: dict[object, EntryMatch] = {}
    matches_by_id, matches_by_name = defaultdict(list), defaultdict(list)
    for match in matches:
        entry = match.entry
        values = normalize_name(entry.name), entry.external_id, entry.edit, entry.error_message
        if (first_match := first_match_by_values.setdefault(values, match)) is not match:
            match.reject_entry(f"{entry.name!r} is already on line {first_match.row_number}")
            continue
        matches_by_name[normalize_name(entry.name)].append(match)
        if entry.external_id:
            matches_by_id[entry.external_id].append(match)
    for duplicates in matches_by_id.values():
        _reject_ambiguous_matches(duplicates)
    for duplicates in matches_by_name.values():
        if not all(match.entry.external_id for match in duplicates):
            _reject_ambiguous_matches(duplicates)
    return list(first_match_by_values.values())


def _reject_ambiguous_matches(matches: list[EntryMatch]) -> None:
    """Reject all of `matches` if there are several, since either row may be the correct one."""
    for match in matches if len(matches) > 1 else ():
        other_match = matches[1] if match is matches[0] else matches[0]
        match.reject_entry(
            f"{match.entry.name!r} is also on line {other_match.row_number}; delete one row, or "
            "give two people distinct names or member ids"
        )

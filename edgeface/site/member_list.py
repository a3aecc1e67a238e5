"""Applies a member list to the site. The roster, imports and the API all use this module."""

import contextlib
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from msgspec import UNSET
from msgspec.structs import replace

from edgeface.access.access_diff import AccessListDiff
from edgeface.access.access_list import MAX_MEMBERS
from edgeface.access.card_blocks import get_salts, hash_erased_card
from edgeface.access.card_formats import MAX_CARD_NUMBER
from edgeface.common.errors import EdgefaceError, InvalidValueError, LimitExceededError
from edgeface.common.names import normalize_name, normalize_punctuation
from edgeface.common.parallel import map_items_in_parallel
from edgeface.common.photo_directory import is_printable_name
from edgeface.site import people
from edgeface.site.member_matching import EntryMatch, match_entries
from edgeface.site.membership_entry import MembershipEntry, RejectedRow
from edgeface.site.people import ConflictError
from edgeface.storage.site.access_list_builder import validate_snapshot
from edgeface.storage.site.card_states import is_former_member, release_reissued_cards
from edgeface.storage.site.database import Site, SiteTransaction
from edgeface.storage.site.records import (
    ACCESS_ATTRIBUTE_NAMES,
    AccessAttributes,
    PersonRecord,
    SiteSnapshot,
)

# Placeholder `error_message` of a valid entry: its restrictions are applied in the current
# transaction, and its grants in the next.
DEFERRED_ERROR_MESSAGE = "deferred"
_MAX_DROPPED_FRACTION = 0.25
type _UniqueKey = tuple[str, object]


@dataclass(frozen=True)
class MembershipSyncResult:
    """The result of applying a member list."""

    changes: AccessListDiff
    added_names: list[str]
    # Skipped, because only `add` and `enrol` can re-create an erased person.
    erased_names: list[str]
    rejected_rows: list[RejectedRow]


class ListTooShortError(ConflictError):
    """The member list is empty or probably truncated. `force` overrides this check."""

    code = "list_too_short"


def list_card_hash_arguments(
    snapshot: SiteSnapshot, entries: Sequence[MembershipEntry]
) -> list[tuple[str, str]]:
    """Return the arguments of each `hash_erased_card` call that applying `entries` requires."""
    assigned_cards = {int(card) for person in snapshot.people.values() for card in person.cards}
    return [
        (card, salt)
        for salt in get_salts(snapshot.blocked_cards)
        for entry in entries
        for card in entry.cards
        if int(card) not in assigned_cards
    ]


def precompute_card_hashes(arguments: Sequence[tuple[str, str]]) -> None:
    """Fill the cache of the slow `hash_erased_card` for `arguments`, outside the write lock."""
    list(map_items_in_parallel(lambda pair: hash_erased_card(*pair), arguments))


def apply_member_list(
    site: Site,
    transaction: SiteTransaction,
    entries: Sequence[MembershipEntry],
    *,
    is_complete: bool,
    force: bool,
    dry_run: bool = False,
    pin_hashes: Mapping[str, str | None] | None = None,
) -> MembershipSyncResult:
    """Apply the valid `entries`, and report invalid ones, which can only restrict access.

    At a site with a roster, `entries` must be its rows. With `is_complete`, omitted people lose
    access. Unless `force` is set, raise ListTooShortError if `entries` is empty, or if all members
    or more than `_MAX_DROPPED_FRACTION` of them would lose access.
    """
    update = _MemberListUpdate(site, transaction, entries, pin_hashes)
    update.plan_records(is_complete=is_complete)
    update.reject_conflicting_records()
    update.unassign_reissued_cards()
    if not force:
        update.check_dropped_count(is_empty=is_complete and not entries)
    return update.save_records(dry_run=dry_run)


class _MemberListUpdate:
    """Plans all records before modifying the transaction, so that any row can be rejected."""

    def __init__(
        self,
        site: Site,
        transaction: SiteTransaction,
        entries: Sequence[MembershipEntry],
        pin_hashes: Mapping[str, str | None] | None,
    ) -> None:
        self._site, self._transaction, self._pin_hashes = site, transaction, pin_hashes
        self._snapshot = transaction.snapshot
        self._is_roster = bool(self._snapshot.settings.roster)
        self._matches = match_entries(self._snapshot, entries)
        self._planned_people = dict(self._snapshot.people)
        self._accepted_matches: dict[str, EntryMatch] = {}  # by person id
        self._erased_names: list[str] = []
        # By normalised name: a person id, or the row number of the first entry with that name.
        self._name_owners: dict[str, object] = {}

    def plan_records(self, *, is_complete: bool) -> None:
        """Plan a record for each entry and, if `is_complete`, for each unlisted person."""
        matched_ids = {match.person.id for match in self._matches if match.person}
        for person in self._snapshot.people.values():
            if is_complete and not (person.is_delivery or person.id in matched_ids):
                self._planned_people[person.id] = self._build_unlisted_record(person, None)
        self._assign_name_owners()
        erased_hashes = self._snapshot.get_erased_hashes()
        for match in self._matches:
            entry = match.entry
            if match.person is None and entry.compute_erasure_hashes() & erased_hashes:
                match.error_message = None
                self._erased_names.append(entry.name)
                continue
            if not match.error_message:
                try:
                    self._plan_entry(match)
                except EdgefaceError as error:
                    match.reject_entry(str(error))
            if match.error_message:
                self._plan_rejected_entry(match)

    def reject_conflicting_records(self) -> None:
        """Reject each entry that conflicts with another person in `validate_snapshot`."""
        holder_ids: defaultdict[_UniqueKey, dict[str, None]] = defaultdict(dict)
        for person in self._planned_people.values():
            for key in self._get_unique_keys(person):
                holder_ids[key][person.id] = None
        # LIFO order, so that the later of two rows with the same unique value is rejected.
        pending_ids = list(self._accepted_matches)
        while pending_ids:
            if (person_id := pending_ids.pop()) not in self._accepted_matches:
                continue
            person = self._planned_people[person_id]
            try:
                for holder_id in self._iter_other_holder_ids(person, holder_ids):
                    self._validate_people(self._planned_people[holder_id], person)
                continue
            except EdgefaceError as error:
                (match := self._accepted_matches.pop(person_id)).reject_entry(str(error))
            for key in self._get_unique_keys(person):
                del holder_ids[key][person_id]
            del self._planned_people[person_id]
            if match.person:
                self._planned_people[person_id] = match.person
                self._plan_rejected_entry(match)
                # The record reverts to its old values, which may conflict with other entries.
                for key in self._get_unique_keys(self._planned_people[person_id]):
                    for conflicting_key in _list_conflicting_keys(key):
                        pending_ids += holder_ids[conflicting_key]
                    holder_ids[key][person_id] = None

    def unassign_reissued_cards(self) -> None:
        """Unassign each former member's card that is now assigned to another person."""
        # If the new holder won, two inactive rows would exchange a card at every import.
        release_reissued_cards(
            self._snapshot, self._planned_people, self._is_former_member, prefers_new_holder=False
        )

    def check_dropped_count(self, *, is_empty: bool) -> None:
        """Raise ListTooShortError if `is_empty`, or if `_MAX_DROPPED_FRACTION` is exceeded."""
        member_ids = [
            person.id
            for person in self._snapshot.people.values()
            if person.is_authorized and not person.is_delivery
        ]
        dropped_count = sum(
            not self._planned_people[person_id].is_authorized for person_id in member_ids
        )
        drops_too_many = dropped_count > max(1, _MAX_DROPPED_FRACTION * len(member_ids))
        if drops_too_many or is_empty or dropped_count == len(member_ids) > 0:
            # Report the first rejected row, because rejected rows can increase `dropped_count`.
            first_error = next(
                (
                    f"; line {match.row_number} is rejected: {match.error_message}"
                    for match in self._matches
                    if match.error_message not in (None, DEFERRED_ERROR_MESSAGE)
                ),
                "",
            )
            raise ListTooShortError(
                f"the list would remove access from {dropped_count} of {len(member_ids)} "
                "members, so nothing was changed; force the change if this is intended"
                + first_error,
                dropped_count=dropped_count,
                member_count=len(member_ids),
            )

    def save_records(self, *, dry_run: bool) -> MembershipSyncResult:
        """Store the planned records and, unless `dry_run`, rename the affected directories."""
        transaction, added_names, renamed_ids = self._transaction, [], []
        for person in self._planned_people.values():
            if (old_person := self._snapshot.people.get(person.id)) == person:
                continue
            if old_person is None:
                old_person = PersonRecord(person.id, person.name, is_authorized=not self._is_roster)
                transaction.append_journal_entry("add", person.id)
                added_names.append(person.name)
            elif old_person.name != person.name:
                renamed_ids.append(person.id)
            if person.roster_attributes != old_person.roster_attributes:
                detail = "row imported" if person.roster_attributes else "no row grants access"
                transaction.append_journal_entry("roster", person.id, detail)
            # These fields have no "change" entry in the journal.
            old_person = replace(
                old_person,
                roster_attributes=person.roster_attributes,
                roster_name=person.roster_name,
                withdrawn_card=person.withdrawn_card,
                external_id=person.external_id,
                former_names=person.former_names,
            )
            people.save_edited_person(transaction, old_person, person)
        transaction.save_snapshot()
        for person_id in () if dry_run else renamed_ids:
            people.rename_person_directory(
                self._site, transaction, self._snapshot.people[person_id]
            )
        rejected_rows = [
            RejectedRow(match.row_number, match.entry.name, match.error_message)
            for match in self._matches
            if match.error_message
        ]
        return MembershipSyncResult(
            transaction.compute_access_diff(), added_names, self._erased_names, rejected_rows
        )

    def _assign_name_owners(self) -> None:
        """Reserve in `_name_owners` the name of each person whom no entry renames."""
        renamed_ids = {
            match.person.id
            for match in self._matches
            if match.person and self._is_rename(match.person, match.entry)
        }
        self._name_owners = {
            normalize_name(person.name): person.id
            for person in self._snapshot.people.values()
            if person.id not in renamed_ids
        }

    def _is_rename(self, person: PersonRecord, entry: MembershipEntry) -> bool:
        if self._is_roster:
            # A roster never renames a directory, or undoes `people rename`.
            return not person.directory_name and entry.name not in (person.name, person.roster_name)
        if normalize_punctuation(person.name) == normalize_punctuation(entry.partial_name or ""):
            return False
        if entry.external_id:
            return person.name != entry.name
        return normalize_punctuation(person.name) != normalize_punctuation(entry.name)

    def _select_name(self, match: EntryMatch) -> str:
        """Return a unique name for `match`. A duplicate name gets the member id as a suffix."""
        person, entry = match.person, match.entry
        if person and not self._is_rename(person, entry):
            return person.name
        name, owner = entry.name, match.row_number
        if self._name_owners.setdefault(normalize_name(name), owner) != owner and entry.external_id:
            name = f"{name} ({entry.external_id})"
        # A roster name without a directory is never used as a path.
        if self._is_roster and is_printable_name(name):
            return name
        return people.validate_person_name(name)

    def _plan_entry(self, match: EntryMatch) -> None:
        entry, person = match.entry, match.person
        if person is None and self._is_roster and entry.is_inactive:
            return
        name = self._select_name(match)
        if person is None:
            person_id = self._snapshot.allocate_person_id(name)
            if person_id in self._planned_people:
                raise ConflictError(f"a person named {name!r} already exists", name=name)
            if len(self._planned_people) >= MAX_MEMBERS:
                raise LimitExceededError(
                    f"a site has at most {MAX_MEMBERS} people, "
                    f"got at least {len(self._planned_people) + 1}",
                    limit=MAX_MEMBERS,
                )
            person = PersonRecord(person_id, name, is_authorized=not self._is_roster)
        person, edit = people.resolve_list_edit(self._snapshot, person, entry.edit)
        entry = dataclasses.replace(entry, edit=edit)
        build_record = self._build_roster_record if self._is_roster else self._build_edited_record
        planned_person = build_record(replace(person, name=name), entry)
        for card in planned_person.cards:
            # A spreadsheet formula that refers to an empty cell yields 0.
            if not (0 < int(card) <= MAX_CARD_NUMBER or person.has_card(card)):
                raise InvalidValueError(
                    f"card must be 1 to {MAX_CARD_NUMBER}, the largest number that a supported "
                    f"frame can carry, got {'a larger number' if int(card) else 0}",
                    field="card",
                )
        self._validate_people(planned_person)
        if name != person.name:
            people.require_free_directory(self._site, planned_person)
        self._planned_people[person.id] = replace(
            planned_person, external_id=entry.external_id or person.external_id
        )
        self._accepted_matches[person.id] = match

    def _build_roster_record(self, person: PersonRecord, entry: MembershipEntry) -> PersonRecord:
        if entry.is_inactive:
            return self._build_unlisted_record(person, entry.name)
        values = {name: getattr(entry.edit, name) for name in ACCESS_ATTRIBUTE_NAMES}
        attributes = {name: value for name, value in values.items() if value is not UNSET}
        for card in entry.cards:
            if not person.has_card(card):
                people.require_unblocked_card(self._snapshot, card)
        people.validate_date_range(attributes.get("first_day"), attributes.get("last_day"))
        is_new = person.id not in self._snapshot.people
        has_lost_photos = person.photo_count and not (person.directory_name or person.revoked)
        person = replace(
            person,
            roster_attributes=AccessAttributes(**attributes),
            roster_name=entry.name,
            withdrawn_card=None,
        )
        person = _replace_roster_extra_cards(person, entry.edit.extra_cards or ())
        if person.mode == "face" and (is_new or has_lost_photos):
            raise InvalidValueError(
                f"{entry.name!r} matches no directory in the photo directory "
                f"{self._site.photo_directory}",
                name=entry.name,
            )
        return person

    def _build_edited_record(self, person: PersonRecord, entry: MembershipEntry) -> PersonRecord:
        has_hours = any(map(str.isdigit, person.access_attributes.schedule or ""))
        if entry.sets_days_only and has_hours:
            raise ConflictError(
                f"a days column alone would overwrite the scheduled hours of {person.name!r}; "
                "add an hours column",
                name=person.name,
            )
        edit = entry.edit
        if edit.card is None and edit.extra_cards is UNSET:
            edit = replace(edit, extra_cards=())
        if entry.has_revoked_status and person.revoked:
            # A "revoked" status leaves `is_authorized` unchanged, so `revoke --undo` restores
            # access.
            edit = replace(edit, is_authorized=UNSET)
        return people.build_edited_person(self._snapshot, person, edit, self._pin_hashes)

    def _build_unlisted_record(self, person: PersonRecord, roster_name: str | None) -> PersonRecord:
        if not self._is_roster:
            return replace(person, is_authorized=False)
        return replace(person, roster_attributes=None, roster_name=roster_name, withdrawn_card=None)

    def _plan_rejected_entry(self, match: EntryMatch) -> None:
        """Apply only the restrictions in `match`. An invalid roster row grants no access."""
        if match.person is None:
            return
        person, entry = self._planned_people[match.person.id], match.entry
        if self._is_roster or entry.is_inactive:
            row = person.roster_attributes
            card = row.card if row else person.withdrawn_card
            person = replace(
                self._build_unlisted_record(person, person.roster_name), withdrawn_card=card
            )
        if not self._is_roster:
            last_day, until = entry.edit.last_day, entry.edit.until
            if isinstance(last_day, date):
                last_day = min(last_day, person.admin_attributes.last_day or last_day)
                person = _replace_admin_attributes(person, last_day=last_day)
            if isinstance(until, float) and (person.until is None or until < person.until):
                with contextlib.suppress(EdgefaceError):
                    edit = people.PersonEdit(until=until)
                    person = people.build_edited_person(self._snapshot, person, edit)
        self._planned_people[person.id] = person

    def _is_former_member(self, person: PersonRecord) -> bool:
        """Return whether the cards of `person` can be reissued.

        Those of an expired member cannot, if the roster or the list being applied assigns them.
        """
        if person.revoked or not is_former_member(self._snapshot, person):
            return False
        old_person = self._snapshot.people.get(person.id)
        has_new_card = not (old_person and all(map(old_person.has_card, person.cards)))
        return not (self._snapshot.is_listed(person) and (self._is_roster or has_new_card))

    def _get_unique_keys(self, person: PersonRecord) -> set[_UniqueKey]:
        """Return the values of `person` that are subject to a uniqueness constraint."""
        keys: set[_UniqueKey] = {("name", normalize_name(person.name))}
        if not self._is_former_member(person):
            keys.update(("card", int(card)) for card in person.cards)
        if person.pin:
            keys.add(("identifying pin" if "pin" in person.mode else "pin", person.pin))
        return keys

    def _iter_other_holder_ids(
        self, person: PersonRecord, holder_ids: Mapping[_UniqueKey, Mapping[str, None]]
    ) -> Iterator[str]:
        """Yield one other id in `holder_ids` for each unique key newly assigned to `person`."""
        old_person = self._snapshot.people.get(person.id)
        old_keys = self._get_unique_keys(old_person) if old_person else set()
        for key in self._get_unique_keys(person) - old_keys:
            for conflicting_key in _list_conflicting_keys(key):
                other_ids = filter(person.id.__ne__, holder_ids.get(conflicting_key, ()))
                yield from itertools.islice(other_ids, 1)

    def _validate_people(self, *subset: PersonRecord) -> None:
        """Apply `validate_snapshot` to a site that has only the people in `subset`."""
        people_by_id = {
            # A former member's conflicting card is unassigned, so it is not an error.
            person.id: replace(_replace_admin_attributes(person, card=None), extra_cards=())
            if self._is_former_member(person)
            else person
            for person in subset
        }
        validate_snapshot(dataclasses.replace(self._snapshot, people=people_by_id))


def _list_conflicting_keys(key: _UniqueKey) -> list[_UniqueKey]:
    """Return the keys that conflict with `key`. A second-factor PIN need not be unique."""
    kind, value = key
    if kind == "pin":
        return [("identifying pin", value)]
    return [key, ("pin", value)] if kind == "identifying pin" else [key]


def _replace_roster_extra_cards(person: PersonRecord, cards: tuple[str, ...]) -> PersonRecord:
    """Return `person` with `cards` from the roster, and the extra cards that an admin added."""
    if cards == person.roster_extra_cards and all(map(person.has_card, cards)):
        return person
    roster_numbers = set(map(int, (*cards, *person.roster_extra_cards)))
    admin_cards = (card for card in person.extra_cards if int(card) not in roster_numbers)
    return replace(person, extra_cards=(*cards, *admin_cards), roster_extra_cards=cards)


def _replace_admin_attributes(person: PersonRecord, **attributes: object) -> PersonRecord:
    return replace(person, admin_attributes=replace(person.admin_attributes, **attributes))

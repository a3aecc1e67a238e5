"""Merges a door's access list into a stale site. Preserves revocations, card blocks, erasures."""

import contextlib
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from edgeface.access.access_list import AccessList, AccessListEntry, Group, Holiday
from edgeface.access.card_blocks import hash_card
from edgeface.access.passcodes import MIN_IDENTIFYING_DIGITS
from edgeface.bundle.manifest import derive_legacy_person_id
from edgeface.common.errors import UsageError
from edgeface.common.names import normalize_name
from edgeface.common.photo_directory import list_person_directories
from edgeface.site.door_names import list_addresses
from edgeface.site.people import rename_person_directory, validate_person_name
from edgeface.site.person_erasure import record_erasure
from edgeface.storage.site import references
from edgeface.storage.site.access_list_builder import build_access_list_entry
from edgeface.storage.site.card_states import remove_card
from edgeface.storage.site.database import Site, SiteTransaction
from edgeface.storage.site.markers import hash_directory_name, read_marker
from edgeface.storage.site.records import (
    ACCESS_ATTRIBUTE_NAMES,
    AccessAttributes,
    ErasureRecord,
    NameSelection,
    PersonRecord,
)

_COLUMN_BY_ATTRIBUTE = {"first_day": "starts", "last_day": "expires"}


@dataclass
class AccessListMerge:
    """One merge of `door_list` into `transaction`.

    An entry in `door_list` replaces the site's entry. If the site's entry was modified after
    `ancestor_number`, the latest common revision, the access restrictions of both entries apply.
    """

    site: Site
    transaction: SiteTransaction
    door_list: AccessList
    ancestor_number: int | None  # None if the site and `door_list` have no common revision

    def apply_merge(self) -> None:
        """Merge the erasures, people, groups and holidays, and adopt the door's revisions."""
        transaction, snapshot = self.transaction, self.transaction.snapshot
        has_diverged = snapshot.revision_number != self.ancestor_number
        self._merge_erasures()
        for kind in references.REFERENCE_KINDS:
            self._merge_names(kind)
        site_entries = {
            person.id: build_access_list_entry(snapshot, person)
            for person in snapshot.people.values()
            if self._was_changed_at_site(person)
        }
        if self.door_list.groups:
            snapshot.settings = replace(snapshot.settings, has_had_groups=True)
        unowned_directories = self._index_unowned_directories()
        for entry in self.door_list.members:
            if entry.id not in snapshot.erasures:
                person = snapshot.people.get(entry.id) or self._build_person(
                    entry, unowned_directories
                )
                site_entry = site_entries.get(entry.id)
                self._apply_entry(person, _narrow_entry(entry, site_entry) if site_entry else entry)
        self._merge_site_only_people()
        self._merge_rules(has_diverged)
        transaction.append_revisions(self.door_list)
        # Update `revision_number`, so that a later merge treats `site_entries` as modified.
        for person_id in site_entries:
            transaction.update_person(
                snapshot.people[person_id], revision_number=snapshot.revision_number
            )
        transaction.save_snapshot(force_revision=True)
        for person in list(snapshot.people.values()):
            if (self.site.photo_directory / (person.directory_name or "")).is_dir():
                rename_person_directory(self.site, transaction, person)

    def _merge_erasures(self) -> None:
        erasures = self.transaction.snapshot.erasures
        member_hashes = {derive_legacy_person_id(entry.name) for entry in self.door_list.members}
        for person_id in sorted(set(self.door_list.erased) - erasures.keys()):
            # `person_id` is usually the name hash, which identifies a directory without a marker.
            name_hashes = () if person_id in member_hashes else (person_id,)
            erasures[person_id] = ErasureRecord(person_id, name_hashes)
            record_erasure(self.transaction, person_id)

    def _merge_names(self, kind: references.ReferenceKind) -> None:
        """Copy the `kind` ids and names from `door_list`, and rename conflicting site entries."""
        snapshot = self.transaction.snapshot
        site_names = references.get_names_by_id(snapshot, kind)
        list_names = self._index_list_names(kind)
        list_keys = set(map(normalize_name, list_names.values()))
        used_keys = list_keys | set(map(normalize_name, site_names.values()))
        new_names = {key: name for key, name in list_names.items() if key in site_names}
        for key, name in list(site_names.items()):
            if key in list_names or normalize_name(name) not in list_keys:
                continue
            if self.ancestor_number is None and not list_addresses(snapshot, key):
                del site_names[key]  # recreated under a different id by a replacement site
                continue
            candidates = (f"{name[:240]} ({number})" for number in itertools.count(2))
            new_names[key] = next(
                item for item in candidates if normalize_name(item) not in used_keys
            )
            used_keys.add(normalize_name(new_names[key]))
        references.apply_names(snapshot, kind, new_names)
        site_names.update(list_names)

    def _index_list_names(self, kind: references.ReferenceKind) -> dict[str, str]:
        """Return the `kind` names in `door_list` by id, generating ids for a 0.2.0 list."""
        door_list = self.door_list
        if names_by_id := references.get_names_by_id(door_list, kind):
            return names_by_id
        rules: tuple[AccessListEntry | Group | Holiday, ...] = (
            *door_list.members,
            *door_list.groups,
            *door_list.holidays,
        )
        names = (
            {name for rule in rules for name in references.iter_names(rule, "doors")}
            if kind == "doors"
            else set()
        )
        snapshot = self.transaction.snapshot
        return {
            references.generate_id(): name
            for name in sorted(names)
            if not references.find_ids(snapshot, kind, name)
        }

    def _was_changed_at_site(self, person: PersonRecord) -> bool:
        return self.ancestor_number is not None and person.revision_number > self.ancestor_number

    def _index_unowned_directories(self) -> dict[str, Path]:
        """Return the directories that no record refers to, by marker id and by name hash."""
        snapshot = self.transaction.snapshot
        owned_names = {person.directory_name for person in snapshot.people.values()}
        directories = {}
        for directory in list_person_directories(self.site.photo_directory):
            marker = read_marker(directory)
            person_id = marker.id if marker else hash_directory_name(directory)
            if directory.name not in owned_names and person_id not in snapshot.erasures:
                directories[person_id] = directory
        return directories

    def _build_person(self, entry: AccessListEntry, directories: dict[str, Path]) -> PersonRecord:
        """Return a new record for `entry`, which is in `door_list` but not in the site database."""
        is_delivery = entry.once or (entry.mode == "pin" and None not in (entry.since, entry.until))
        directory_name = directories[entry.id].name if entry.id in directories else None
        has_photos = directory_name is not None
        if not has_photos and "face" in entry.mode and entry.status == "active":
            # The door has a face template, so keep face access until the photos are restored.
            with contextlib.suppress(UsageError):
                name = validate_person_name(entry.name)
                directory_name = None if (self.site.photo_directory / name).exists() else name
        self.transaction.append_journal_entry("recovered", entry.id)
        return PersonRecord(
            entry.id,
            entry.name,
            directory_name,
            photo_count=int(directory_name is not None),
            is_delivery=is_delivery,
            is_awaiting_photos=directory_name is not None and not has_photos,
        )

    def _apply_entry(self, person: PersonRecord, entry: AccessListEntry) -> None:
        """Store `person` with the access rights in `entry`, preserving a site revocation."""
        snapshot = self.transaction.snapshot
        current_entry = build_access_list_entry(snapshot, person)
        is_listed = snapshot.is_listed(person)
        if entry.status != current_entry.status or person.id not in snapshot.people:
            is_listed = entry.status != "unlisted"
        fields = [
            name
            for name in ACCESS_ATTRIBUTE_NAMES
            if getattr(entry, name) != getattr(current_entry, name)
        ]
        admin_values = {name: getattr(entry, name) for name in fields}
        roster_attributes = None
        if snapshot.settings.roster and not person.is_delivery and is_listed:
            roster_values = {
                name: value
                for name, value in admin_values.items()
                if name in person.roster_field_names
                or _COLUMN_BY_ATTRIBUTE.get(name, name) in snapshot.settings.roster_columns
            }
            roster_attributes = replace(
                person.roster_attributes or AccessAttributes(), **roster_values
            )
            admin_values |= dict.fromkeys(roster_values)
        pin_digits = person.pin_digits
        if entry.pin != person.pin:  # `entry` omits the PIN length, which was already validated
            pin_digits = MIN_IDENTIFYING_DIGITS if entry.pin and "pin" in entry.mode else 0
        self.transaction.update_person(
            person,
            name=entry.name,
            is_authorized=is_listed,
            revoked=person.revoked or (entry.status == "revoked" != current_entry.status),
            admin_attributes=replace(person.admin_attributes, **admin_values),
            roster_attributes=roster_attributes,
            extra_cards=entry.extra_cards,
            pin=entry.pin,
            pin_digits=pin_digits,
            since=entry.since,
            until=entry.until,
            once=entry.once,
            is_consumed=person.is_consumed or entry.is_consumed,
        )

    def _merge_site_only_people(self) -> None:
        """Merge people absent from `door_list`: retain those changed after `ancestor_number`."""
        transaction, snapshot = self.transaction, self.transaction.snapshot
        door_ids = {entry.id for entry in self.door_list.members}
        door_cards = {hash_card(card) for entry in self.door_list.members for card in entry.cards}
        for person in [person for person in snapshot.people.values() if person.id not in door_ids]:
            if self._was_changed_at_site(person):
                for card_hash in door_cards.intersection(map(hash_card, person.cards)):
                    person = transaction.update_person(remove_card(person, card_hash))
            elif person.is_delivery:
                transaction.delete_person(person.id)
            else:
                transaction.update_person(person, is_authorized=False, roster_attributes=None)
        if self.ancestor_number is None:
            # Record unowned directories as unauthorised, or the next import would authorise them.
            for person_id, directory in self._index_unowned_directories().items():
                if not (
                    person_id in snapshot.people or snapshot.find_person_by_name(directory.name)
                ):
                    transaction.update_person(
                        PersonRecord(person_id, directory.name, directory.name)
                    )

    def _merge_rules(self, has_diverged: bool) -> None:
        """Copy the groups and holidays of `door_list`, and retain site groups that are in use.

        If `has_diverged`, also retain the site holidays that apply to all groups.
        """
        snapshot = self.transaction.snapshot
        used_group_keys = {
            group
            for person in snapshot.people.values()
            for group in references.iter_names(person, "groups")
        }
        snapshot.groups = {
            key: group for key, group in snapshot.groups.items() if key in used_group_keys
        } | {normalize_name(group.name): group for group in self.door_list.groups}
        # A holiday for all groups only restricts access, and may be newer than `ancestor_number`.
        snapshot.holidays = {
            key: holiday
            for key, holiday in snapshot.holidays.items()
            if has_diverged and holiday.groups == "all"
        } | {normalize_name(holiday.name): holiday for holiday in self.door_list.holidays}


def _narrow_entry(door_entry: AccessListEntry, site_entry: AccessListEntry) -> AccessListEntry:
    """Return `door_entry` with the restrictions of `site_entry` added."""
    bounds: dict[str, Any] = {}
    for name, select in (("first_day", max), ("since", max), ("last_day", min), ("until", min)):
        values = (getattr(door_entry, name), getattr(site_entry, name))
        bounds[name] = select((value for value in values if value is not None), default=None)
    return replace(
        door_entry,
        status=site_entry.status if door_entry.status == "active" else door_entry.status,
        groups=_intersect_names(door_entry.groups, site_entry.groups),
        doors=_intersect_names(door_entry.doors, site_entry.doors),
        schedule=door_entry.schedule or site_entry.schedule,
        **bounds,
    )


def _intersect_names(first: NameSelection, second: NameSelection) -> NameSelection:
    if first == "all" or second == "all":
        return second if first == "all" else first
    second_keys = set(map(normalize_name, second))
    return tuple(name for name in first if normalize_name(name) in second_keys)

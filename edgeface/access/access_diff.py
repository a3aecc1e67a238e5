"""The change preview: how two access lists differ in effect, for each person and door."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from edgeface.access.access_list import AccessList, AccessListEntry
from edgeface.access.access_rights import AccessRightsIndex, EntryRights, build_door_mask
from edgeface.access.authorization import has_current_or_future_access
from edgeface.access.decisions import DecisionReason
from edgeface.access.door_equivalence import DoorEquivalence
from edgeface.access.door_state import ReportedDoor
from edgeface.access.effective_access import demote_overrides
from edgeface.access.field_changes import FieldChange, FieldComparer
from edgeface.common.names import normalize_name

# "denied": no access before or after, and only the denial reason changes.
ChangeKind = Literal["gained", "lost", "modified", "denied"]
# The fields of `AccessChange` that follow `doors`.
type _DoorChange = tuple[
    ChangeKind, DecisionReason | None, DecisionReason | None, tuple[FieldChange, ...]
]


class AccessChange(NamedTuple):
    """A change to one person's access, identical at each of `doors`.

    `kind` compares access rights at any time from now on. `before` and `after` are the doors'
    denial reasons now, or None if they would grant access.
    """

    person_id: str
    name: str
    doors: tuple[str | None, ...]  # None: any door that no rule names
    kind: ChangeKind
    before: DecisionReason | None
    after: DecisionReason | None
    fields: tuple[FieldChange, ...]


class PersonChange(NamedTuple):
    """A person whose entry or rights changed. `iter_changes` evaluates their doors on demand."""

    name: str
    kinds: frozenset[ChangeKind]  # only of doors where the rights differ; excludes "denied"
    iter_changes: Callable[[], Iterator[AccessChange]]


@dataclass(frozen=True)
class AccessListDiff:
    """The entries whose access differs between two access lists. Falsy if none differs."""

    gained: tuple[AccessListEntry, ...]  # previously without access at any door
    lost: tuple[AccessListEntry, ...]  # now without access at any door
    modified: tuple[AccessListEntry, ...]  # changed doors, schedule, dates, mode, card or PIN
    _iter_changes: Callable[[], Iterable[AccessChange]] = field(default=tuple, compare=False)
    # Lets a caller paginate a large diff without evaluating `changes` for every person.
    people: tuple[PersonChange, ...] = field(default=(), compare=False, repr=False)

    def __bool__(self) -> bool:
        return any((self.gained, self.lost, self.modified))

    @functools.cached_property
    def changes(self) -> tuple[AccessChange, ...]:
        """The changes, sorted by name. Computed lazily, because only previews read them."""
        return tuple(sorted(self._iter_changes(), key=lambda change: normalize_name(change.name)))

    def format_lines(self, max_names: int = 20) -> list[str]:
        """Return one line for each kind of change, with at most `max_names` names."""
        return [
            f"{label}: {_format_names([member.name for member in entries], max_names)}"
            for label, entries in self._iter_labelled_changes()
        ]

    def format_details(self, max_lines: int | None = None, max_names: int = 20) -> list[str]:
        """Return `changes` as at most `max_lines` lines. People with equal changes share a line."""
        names_by_line: dict[str, list[str]] = {}
        has_named_door = any(any(change.doors) for change in self.changes)
        for change in self.changes:
            door_list = ", ".join(door or "other doors" for door in change.doors)
            location = f" at {door_list}" if has_named_door else ""
            text = _format_change(change.before, change.after, change.fields)
            names_by_line.setdefault(f"{location}: {text}", []).append(change.name)
        lines = [_format_names(names, max_names) + text for text, names in names_by_line.items()]
        if max_lines is not None and len(lines) > max_lines:
            lines[max_lines:] = [f"and {len(lines) - max_lines} more changes"]
        return lines

    def format_counts(self) -> str:
        """Return the number of changes of each kind, without names, so no redaction is required."""
        parts = [f"{label}: {len(entries)}" for label, entries in self._iter_labelled_changes()]
        return ", ".join(parts) or "no access changes"

    def _iter_labelled_changes(self) -> Iterator[tuple[str, tuple[AccessListEntry, ...]]]:
        for label, entries in (
            ("gains access", self.gained),
            ("loses access", self.lost),
            ("restrictions change", self.modified),
        ):
            if entries:
                yield label, entries


def diff_access_lists(
    old: AccessList | None, new: AccessList, doors: Sequence[ReportedDoor] | None = None
) -> AccessListDiff:
    """Return the changes from `old` to `new` at `doors`, or at every possible door if None.

    A person who has expired, or who lacks the card or PIN that their mode requires, has no access.
    Doors and groups are compared by id, so a rename is no change.
    """
    comparison = _ListComparison(old, new, doors)
    gained, lost, modified, people = [], [], [], []
    for old_entry, new_entry in comparison.iter_entry_pairs():
        masks = comparison.compare_rights(old_entry, new_entry)
        if old_entry and masks.old and not masks.new:
            lost.append(old_entry)
        elif new_entry and masks.new and not masks.old:
            gained.append(new_entry)
        elif new_entry and masks.changed:
            modified.append(new_entry)
        kinds = masks.get_change_kinds()
        if (kinds or old_entry != new_entry) and (entry := new_entry or old_entry):
            iter_changes = functools.partial(comparison.iter_entry_changes, old_entry, new_entry)
            people.append(PersonChange(entry.name, kinds, iter_changes))
    return AccessListDiff(
        tuple(gained), tuple(lost), tuple(modified), comparison.iter_changes, tuple(people)
    )


class _RightsMasks(NamedTuple):
    """The door masks of one person's access before and after a change, and of the differences."""

    old: int
    new: int
    changed: int

    def get_change_kind(self, door_mask: int) -> ChangeKind:
        """Return the kind of change at the doors in `door_mask`, which share one kind."""
        if self.old & door_mask:
            return "modified" if self.new & door_mask else "lost"
        return "gained" if self.new & door_mask else "denied"

    def get_change_kinds(self) -> frozenset[ChangeKind]:
        """Return the kinds of change at the doors in `changed`."""
        masks = self.old & self.new & self.changed, self.old & ~self.new, self.new & ~self.old
        return frozenset(map(self.get_change_kind, filter(None, masks)))


class _ListComparison:
    """Compares two access lists in time linear in their sizes."""

    def __init__(
        self, old: AccessList | None, new: AccessList, doors: Sequence[ReportedDoor] | None
    ) -> None:
        self._now = datetime.now().astimezone()
        tokens: dict[object, int] = {}
        self._old = AccessRightsIndex(old or AccessList(None, 0, new.revision, (), ()), tokens, new)
        self._new = AccessRightsIndex(new, tokens, old or new)
        self.doors = doors or [
            *(
                ReportedDoor(door_id, name)
                for door_id, name in (self._old.door_names | self._new.door_names).items()
            ),
            ReportedDoor(None, None),
        ]
        self._comparer = FieldComparer(self._old, self._new)
        self._door_ids = tuple(door.id for door in self.doors)
        self._local_times = [door.get_local_time(self._now) for door in self.doors]
        utc_offsets = [local_time.utcoffset() for local_time in self._local_times]
        # Each distinct local time, with the mask of its doors.
        self._times_and_masks = [
            (local_time, build_door_mask(other == offset for other in utc_offsets))
            for offset, local_time in dict(zip(utc_offsets, self._local_times, strict=True)).items()
        ]
        self._equivalences: dict[AccessRightsIndex, DoorEquivalence] = {}

    def iter_entry_pairs(self) -> Iterator[tuple[AccessListEntry | None, AccessListEntry | None]]:
        """Yield the old and new entry of each person whose access may differ."""
        has_same_rules = self._old.has_same_rules(self._new)
        old_entries = {entry.id: entry for entry in self._old.access_list.members}
        for new_entry in self._new.access_list.members:
            old_entry = old_entries.pop(new_entry.id, None)
            if old_entry != new_entry or not (has_same_rules or self._has_same_rights(new_entry)):
                yield old_entry, new_entry
        for old_entry in old_entries.values():
            yield old_entry, None

    def compare_rights(
        self, old_entry: AccessListEntry | None, new_entry: AccessListEntry | None
    ) -> _RightsMasks:
        """Return the doors at which each entry has access, and those where their rights differ."""
        old_rights = self._get_unexpired_rights(self._old, old_entry)
        new_rights = self._get_unexpired_rights(self._new, new_entry)
        return _RightsMasks(
            old_rights.door_mask, new_rights.door_mask, old_rights.find_differing_doors(new_rights)
        )

    def iter_changes(self) -> Iterator[AccessChange]:
        """Yield each person's changes, at the doors where the rights or evaluation differ."""
        for old_entry, new_entry in self.iter_entry_pairs():
            yield from self.iter_entry_changes(old_entry, new_entry)

    def iter_entry_changes(
        self, old_entry: AccessListEntry | None, new_entry: AccessListEntry | None
    ) -> Iterator[AccessChange]:
        """Yield the changes of `iter_changes` for one person."""
        entry = new_entry or old_entry
        assert entry
        fields_by_door = self._comparer.compare_fields(old_entry, new_entry, self._door_ids)
        if not any(fields_by_door):  # as after a rename, which would evaluate every member
            return
        labels_by_change: defaultdict[_DoorChange, list[str | None]] = defaultdict(list)
        masks = self.compare_rights(old_entry, new_entry)
        door_results = zip(
            self.doors,
            fields_by_door,
            self._evaluate_entry(self._old, old_entry, old_entry),
            self._evaluate_entry(self._new, new_entry, old_entry),
            strict=True,
        )
        for index, (door, fields, before, after) in enumerate(door_results):
            if fields and (masks.changed & (1 << index) or before is not after):
                kind = masks.get_change_kind(1 << index)
                labels_by_change[kind, before, after, fields].append(door.label)
        for change, labels in labels_by_change.items():
            yield AccessChange(entry.id, entry.name, tuple(labels), *change)

    @functools.cached_property
    def _changed_group_ids(self) -> set[str | None]:
        """The groups whose schedule or holidays differ at any door. None is `groups="all"`."""
        return {
            group_id
            for group_id in (None, *self._old.groups_by_id, *self._new.groups_by_id)
            if self._old.get_group_masks(group_id, self._door_ids)
            != self._new.get_group_masks(group_id, self._door_ids)
        }

    def _has_same_rights(self, entry: AccessListEntry) -> bool:
        """Return whether no rule that applies to `entry`, which is in both lists, has changed."""
        group_ids = self._new.get_group_ids(entry)
        return (
            group_ids == self._old.get_group_ids(entry)
            and self._new.doors.get_ids(entry.doors) == self._old.doors.get_ids(entry.doors)
            and group_ids.isdisjoint(self._changed_group_ids)
        )

    def _get_unexpired_rights(
        self, index: AccessRightsIndex, entry: AccessListEntry | None
    ) -> EntryRights:
        if entry is None:
            return EntryRights({})
        unexpired_mask = sum(
            mask
            for local_time, mask in self._times_and_masks
            if has_current_or_future_access(entry, local_time)
        )
        return index.get_rights(entry, self._door_ids, unexpired_mask)

    def _evaluate_entry(
        self,
        index: AccessRightsIndex,
        entry: AccessListEntry | None,
        old_entry: AccessListEntry | None,
    ) -> list[DecisionReason | None]:
        """Return each door's denial reason for `entry` of `index`, which replaces `old_entry`."""
        if entry is None:
            return [
                door.evaluate_access(None, now)
                for door, now in zip(self.doors, self._local_times, strict=True)
            ]
        if index not in self._equivalences:
            door_names = [index.door_names.get(door_id or "", "") for door_id in self._door_ids]
            self._equivalences[index] = DoorEquivalence(
                self.doors, door_names, index.access_list.holidays
            )

        def evaluate_door(door_index: int) -> DecisionReason | None:
            door, now = self.doors[door_index], self._local_times[door_index]
            today = now.date() if door.state is None or door.state.is_clock_trusted else None
            overrides = door.get_overrides(entry.id)
            if index is self._new:
                overrides = demote_overrides(overrides, old_entry, entry)
            access = index.build_effective_access(entry, door.id, overrides, today)
            return door.evaluate_access(access, now)

        return self._equivalences[index].map_doors(evaluate_door, entry, index.select_groups(entry))


def _format_names(names: list[str], max_names: int) -> str:
    suffix = f" and {len(names) - max_names} more" if len(names) > max_names else ""
    return ", ".join(sorted(names, key=normalize_name)[:max_names]) + suffix


def _format_change(
    old_reason: DecisionReason | None,
    new_reason: DecisionReason | None,
    fields: tuple[FieldChange, ...],
) -> str:
    before, after = (str(reason or "may enter now") for reason in (old_reason, new_reason))
    evaluation = after if before == after else f"{before} -> {after}"
    return f"{evaluation} ({'; '.join(map(str, fields))})"

"""Finds the entry, group and holiday fields that differ between two access lists."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edgeface.access.access_list import AccessListEntry, Holiday, format_name_selection
from edgeface.access.access_rights import AccessRightsIndex
from edgeface.access.timestamps import format_timestamp
from edgeface.common.names import normalize_name

_FIELD_NAMES = {
    "status": "status",
    "mode": "mode",
    "groups": "groups",
    "doors": "doors",
    "schedule": "schedule",
    "first_day": "starts",
    "last_day": "expires",
    "since": "since",
    "until": "until",
    "once": "once",
    "is_consumed": "used",
    "cards": "card",
    "pin": "PIN",
}


class FieldChange(NamedTuple):
    """A field and its two values, as display text. It never contains a card number or PIN."""

    field: str  # such as "expires", "group Makers" or "holiday Winter break"
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.field}: {self.before} -> {self.after}"


class FieldComparer:
    """Compares the fields of the access lists indexed by `old` and `new`."""

    def __init__(self, old: AccessRightsIndex, new: AccessRightsIndex) -> None:
        self._old, self._new = old, new
        self._rule_changes_by_door: dict[str | None, dict[str | None, list[FieldChange]]] = {}

    def compare_fields(
        self,
        old_entry: AccessListEntry | None,
        new_entry: AccessListEntry | None,
        door_ids: Sequence[str | None],
    ) -> list[tuple[FieldChange, ...]]:
        """Return one person's changes at each door. An entry is None if absent from its list."""
        if old_entry is None or new_entry is None:
            before, after = (entry.status if entry else "none" for entry in (old_entry, new_entry))
            return [(FieldChange("status", before, after),)] * len(door_ids)
        entry_changes = [*self._iter_entry_changes(old_entry, new_entry)]
        group_names = () if new_entry.groups == "all" else new_entry.groups
        group_ids = [None, *map(self._new.groups.get_id, group_names)]
        changes_by_door = []
        for door_id in door_ids:
            if door_id not in self._rule_changes_by_door:
                self._rule_changes_by_door[door_id] = self._index_rule_changes(door_id)
            rule_changes, changes = self._rule_changes_by_door[door_id], entry_changes.copy()
            for group_id in group_ids:
                changes += rule_changes.get(group_id, ())
            changes_by_door.append(tuple(dict.fromkeys(changes)))
        return changes_by_door

    def _iter_entry_changes(
        self, old_entry: AccessListEntry, new_entry: AccessListEntry
    ) -> Iterator[FieldChange]:
        for attribute, field in _FIELD_NAMES.items():
            old_value, new_value = getattr(old_entry, attribute), getattr(new_entry, attribute)
            if attribute in ("groups", "doors"):
                old_ids = getattr(self._old, attribute).get_ids(old_value)
                if old_ids != getattr(self._new, attribute).get_ids(new_value):
                    yield FieldChange(field, *map(format_name_selection, (old_value, new_value)))
            elif old_value != new_value:
                before, after = (
                    _format_value(attribute, value) for value in (old_value, new_value)
                )
                yield FieldChange(field, before, "changed" if before == after else after)

    def _index_rule_changes(self, door_id: str | None) -> dict[str | None, list[FieldChange]]:
        """Return group and holiday changes at `door_id` by group id (None: all groups)."""
        changes: defaultdict[str | None, list[FieldChange]] = defaultdict(list)
        old_groups, new_groups = (
            _describe_groups(side, door_id) for side in (self._old, self._new)
        )
        for key, group in self._new.groups_by_id.items():
            if key in old_groups and old_groups[key] != new_groups[key]:
                changes[key].append(
                    FieldChange(f"group {group.name}", old_groups[key], new_groups[key])
                )
        old_holidays, new_holidays = (
            _index_holidays(side, door_id) for side in (self._old, self._new)
        )
        for holiday_key, holiday in (old_holidays | new_holidays).items():
            before, after = (
                _format_holiday(holidays.get(holiday_key))
                for holidays in (old_holidays, new_holidays)
            )
            if before != after:
                changes[holiday_key[0]].append(
                    FieldChange(f"holiday {holiday.name}", before, after)
                )
        return changes


def _describe_groups(index: AccessRightsIndex, door_id: str | None) -> dict[str, str]:
    return {
        key: group.hours + (", holidays too" if group.ignores_holidays else "")
        if index.includes_door(group.doors, door_id)
        else "not this door"
        for key, group in index.groups_by_id.items()
    }


def _index_holidays(
    index: AccessRightsIndex, door_id: str | None
) -> dict[tuple[str | None, str], Holiday]:
    """Return the holidays at `door_id` by group id (None: every group) and normalised name."""
    return {
        (group_id, normalize_name(holiday.name)): holiday
        for holiday in index.access_list.holidays
        if index.includes_door(holiday.doors, door_id)
        for group_id in (
            [None] if holiday.groups == "all" else index.groups.get_ids(holiday.groups)
        )
    }


def _format_holiday(holiday: Holiday | None) -> str:
    if holiday is None:
        return "none"
    dates = " to ".join(map(str, sorted({holiday.first_day, holiday.last_day})))
    return f"{dates} {'closed' if holiday.hours == 'never' else holiday.hours}"


def _format_value(attribute: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or value == ():
        return "none"
    if attribute in ("cards", "pin"):
        return "set"
    return format_timestamp(value, None) if isinstance(value, int | float) else str(value)

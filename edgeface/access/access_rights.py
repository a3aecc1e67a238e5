"""An index of an access list by door id and group id, for comparing it with another list."""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Literal, NamedTuple

from edgeface.access.access_list import AccessList, AccessListEntry, Group, Holiday, NameSelection
from edgeface.access.effective_access import DoorOverrides, EffectiveAccess, select_groups
from edgeface.common.names import normalize_name

IdSelection = frozenset[str] | Literal["all"]
DoorIds = tuple[str | None, ...]  # bit N of a door mask stands for the id at index N


def build_door_mask(is_selected_by_door: Iterable[bool]) -> int:
    """Return the door mask with a bit set for each true item of `is_selected_by_door`."""
    return sum(is_selected << index for index, is_selected in enumerate(is_selected_by_door))


class EntryRights(NamedTuple):
    """One entry's rights, as door masks, so that a comparison does not iterate over doors."""

    masks_by_token: dict[int, int]  # a token identifies a group's schedule with its holidays
    personal_key: object = None  # the restrictions and credentials that apply at every door

    @property
    def door_mask(self) -> int:
        """The doors at which the entry has any access."""
        return functools.reduce(operator.or_, self.masks_by_token.values(), 0)

    def find_differing_doors(self, other: EntryRights) -> int:
        """Return the mask of the doors at which `other` has different rights."""
        if self.personal_key != other.personal_key:
            return self.door_mask | other.door_mask
        mask = 0
        for token in self.masks_by_token.keys() | other.masks_by_token.keys():
            mask |= self.masks_by_token.get(token, 0) ^ other.masks_by_token.get(token, 0)
        return mask


class _NameResolver:
    """Resolves door or group names to ids. A name without an id is its own id."""

    def __init__(self, names_by_id: dict[str, str]) -> None:
        self._ids_by_name = {normalize_name(name): key for key, name in names_by_id.items()}
        self._cache: dict[NameSelection, IdSelection] = {"all": "all"}

    def get_id(self, name: str) -> str:
        return self._ids_by_name.get(normalized_name := normalize_name(name), normalized_name)

    def get_ids(self, names: NameSelection) -> IdSelection:
        if names not in self._cache:
            self._cache[names] = frozenset(map(self.get_id, names))
        return self._cache[names]


class AccessRightsIndex:
    """An index of `access_list`'s groups and holidays; lookup time is linear in an entry's size.

    Indexes that share the interning table `tokens` return equal tokens for equal rules. An
    `access_list` from release 0.2.0 has no door or group ids, and uses those of `other_list`.
    """

    def __init__(
        self, access_list: AccessList, tokens: dict[object, int], other_list: AccessList
    ) -> None:
        self.access_list, self._tokens = access_list, tokens
        self.doors = _NameResolver(access_list.door_names or other_list.door_names)
        self.groups = _NameResolver(access_list.group_names or other_list.group_names)
        self.groups_by_id = {self.groups.get_id(group.name): group for group in access_list.groups}
        self._groups_by_name = {normalize_name(group.name): group for group in access_list.groups}
        rules: tuple[AccessListEntry | Group | Holiday, ...] = (
            *access_list.members,
            *access_list.groups,
            *access_list.holidays,
        )
        # Door id to name, for each door that an entry, group or holiday refers to.
        self.door_names = {
            self.doors.get_id(name): name
            for names in dict.fromkeys(rule.doors for rule in rules if rule.doors != "all")
            for name in names
        }
        self._group_masks_by_doors: dict[DoorIds, dict[str | None, dict[int, int]]] = {}
        self._holidays_by_day: dict[date | None, tuple[Holiday, ...]] = {}

    def has_same_rules(self, other: AccessRightsIndex) -> bool:
        """Return whether `other` has equal groups, holidays, `group_names` and `door_names`."""
        first, second = (
            (rules.groups, rules.holidays, rules.group_names, rules.door_names)
            for rules in (self.access_list, other.access_list)
        )
        return first == second

    def includes_door(self, names: NameSelection, door_id: str | None) -> bool:
        """Return whether `names` is "all" or names the door `door_id`."""
        return names == "all" or door_id in self.doors.get_ids(names)

    def get_rights(self, entry: AccessListEntry, door_ids: DoorIds, door_mask: int) -> EntryRights:
        """Return the rights of `entry` at those of `door_ids` that `door_mask` selects."""
        if entry.doors != "all":
            door_mask &= build_door_mask(self.includes_door(entry.doors, key) for key in door_ids)
        masks_by_token: dict[int, int] = {}
        for group_id in self.get_group_ids(entry):
            for token, group_mask in self.get_group_masks(group_id, door_ids).items():
                masks_by_token[token] = masks_by_token.get(token, 0) | (group_mask & door_mask)
        period = entry.first_day, entry.last_day, entry.since, entry.until
        personal_key = entry.schedule, period, entry.once, entry.mode, entry.cards, entry.pin
        return EntryRights(masks_by_token, personal_key)

    def get_group_ids(self, entry: AccessListEntry) -> frozenset[str | None]:
        """Return the ids of the groups of `entry`. None stands for `groups="all"`."""
        group_ids = self.groups.get_ids(entry.groups)
        return frozenset([None]) if isinstance(group_ids, str) else group_ids

    def get_group_masks(self, group_id: str | None, door_ids: DoorIds) -> dict[int, int]:
        """Return the door mask of each schedule token that `group_id` has at one of `door_ids`."""
        if door_ids not in self._group_masks_by_doors:
            masks_by_group = self._group_masks_by_doors[door_ids] = {}
            for index, door_id in enumerate(door_ids):
                for key, token in self._build_group_tokens(door_id).items():
                    masks = masks_by_group.setdefault(key, {})
                    masks[token] = masks.get(token, 0) | (1 << index)
        return self._group_masks_by_doors[door_ids].get(group_id, {})

    def select_groups(self, entry: AccessListEntry) -> tuple[Group, ...]:
        """Return the groups of `entry`."""
        return select_groups(self._groups_by_name, entry)

    def build_effective_access(
        self,
        entry: AccessListEntry,
        door_id: str | None,
        overrides: DoorOverrides,
        today: date | None,
    ) -> EffectiveAccess:
        """Return the access of `entry` at `door_id` with `overrides`, on `today` or any day."""
        if today not in self._holidays_by_day:
            # Yesterday's holidays apply to overnight schedules.
            self._holidays_by_day[today] = tuple(
                holiday
                for holiday in self.access_list.holidays
                if today is None
                or (holiday.first_day <= today and today - timedelta(1) <= holiday.last_day)
            )
        return EffectiveAccess(
            entry,
            self.select_groups(entry),
            self._holidays_by_day[today],
            overrides,
            door_name=self.door_names.get(door_id or "", ""),
        )

    def _build_group_tokens(self, door_id: str | None) -> dict[str | None, int]:
        """Return interned schedule keys at `door_id` by group id; None is `groups="all"`."""
        periods_by_group: defaultdict[str | None, set[object]] = defaultdict(set)
        for holiday in self.access_list.holidays:
            if self.includes_door(holiday.doors, door_id):
                period = holiday.first_day, holiday.last_day, holiday.hours
                for key in (
                    [None] if holiday.groups == "all" else self.groups.get_ids(holiday.groups)
                ):
                    periods_by_group[key].add(period)
        site_periods = frozenset(periods_by_group[None])
        site_token, empty_token = self._get_token(site_periods), self._get_token(frozenset())
        return {None: self._get_token(("always", site_token, frozenset()))} | {
            key: self._get_token(
                (
                    group.hours,
                    empty_token if group.ignores_holidays else site_token,
                    frozenset(periods_by_group[key]),
                )
            )
            for key, group in self.groups_by_id.items()
            if self.includes_door(group.doors, door_id)
        }

    def _get_token(self, value: object) -> int:
        return self._tokens.setdefault(value, len(self._tokens))

"""Finds the doors that must reach the same decision for a person, so that one is evaluated."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from msgspec import structs

from edgeface.access.access_list import AccessListEntry, Group, Holiday, NameSelection
from edgeface.access.door_state import ReportedDoor
from edgeface.access.effective_access import is_name_included


class DoorEquivalence:
    """Partitions `doors` by everything that `ReportedDoor.evaluate_access` reads about a door.

    `door_names` has each door's `EffectiveAccess.door_name`, and `holidays` those to be evaluated.
    """

    def __init__(
        self, doors: Sequence[ReportedDoor], door_names: Sequence[str], holidays: Iterable[Holiday]
    ) -> None:
        self._door_names = door_names
        self._masks: dict[NameSelection, list[bool]] = {}
        holiday_masks = map(self._get_mask, dict.fromkeys(holiday.doors for holiday in holidays))
        first_indices: dict[Hashable, int] = {}
        self._class_ids = [
            first_indices.setdefault(key, index)
            for index, key in enumerate(
                zip(map(_get_state_key, doors), *holiday_masks, strict=True)
            )
        ]
        # The indices of the doors that have an override or a revocation, by person id.
        self._exception_indices: defaultdict[str, list[int]] = defaultdict(list)
        for index, door in enumerate(doors):
            for person_id in door.revoked_ids.union(door.state.overrides if door.state else ()):
                self._exception_indices[person_id].append(index)

    def map_doors[Result](
        self,
        evaluate_door: Callable[[int], Result],
        entry: AccessListEntry,
        groups: Iterable[Group],
    ) -> list[Result]:
        """Return `evaluate_door` of each door's index, calling it once for equivalent doors.

        `groups` are the groups of `entry`.
        """
        class_ids = self._class_ids.copy()
        for index in self._exception_indices.get(entry.id, ()):
            class_ids[index] = ~index
        masks = [self._get_mask(entry.doors), *(self._get_mask(group.doors) for group in groups)]
        keys = list(zip(class_ids, *masks, strict=True))
        indices_by_key = {key: index for index, key in enumerate(keys)}
        results = {key: evaluate_door(index) for key, index in indices_by_key.items()}
        return [results[key] for key in keys]

    def _get_mask(self, names: NameSelection) -> list[bool]:
        if names not in self._masks:
            self._masks[names] = [is_name_included(name, names) for name in self._door_names]
        return self._masks[names]


def _get_state_key(door: ReportedDoor) -> Hashable:
    """Return the state of `door` without its name and its overrides."""
    state = door.state
    if state is None:
        return door.is_in_service
    shared_state = structs.replace(state, rules=replace(state.rules, door=None), overrides=None)
    return door.is_in_service, shared_state

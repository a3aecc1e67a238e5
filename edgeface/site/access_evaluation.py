"""Evaluates access at the site's doors from their last reported states, and previews changes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from msgspec import structs

from edgeface.access.access_diff import AccessListDiff
from edgeface.access.decisions import DecisionReason, get_reason_code
from edgeface.access.door_equivalence import DoorEquivalence
from edgeface.access.door_state import CONDITION_NAMES, ReportedDoor
from edgeface.access.effective_access import EffectiveAccess, select_groups
from edgeface.storage.site import access_list_builder
from edgeface.storage.site.database import Site, diff_snapshots
from edgeface.storage.site.records import PersonRecord, SiteSnapshot

# Dates differ by up to two days between time zones, and a holiday also affects the next night.
_HOLIDAY_MARGIN = timedelta(days=3)


@dataclass(frozen=True)
class SiteAccess:
    """A person's denial reasons. None means that access would be granted."""

    reason: DecisionReason | None  # None if any door would grant access
    reason_by_door: dict[str, DecisionReason | None]  # by name, or address if the name is shared
    message: str | None  # describes `reason`, with the site-level cause if there is one

    @property
    def code(self) -> str | None:
        """The reason code string for `reason`."""
        return self.reason and get_reason_code(self.reason)

    @property
    def code_by_door(self) -> dict[str, str | None]:
        """The reason code string for each door in `reason_by_door`."""
        return {
            door: reason and get_reason_code(reason) for door, reason in self.reason_by_door.items()
        }


def build_effective_access(snapshot: SiteSnapshot, person: PersonRecord) -> EffectiveAccess:
    """Return the effective access of `person` in `snapshot`, without any door's local state."""
    entry = access_list_builder.build_access_list_entry(snapshot, person)
    return EffectiveAccess(
        entry, select_groups(snapshot.groups, entry), tuple(snapshot.holidays.values())
    )


class SiteAccessEvaluator:
    """Evaluates people at `doors` (default: all doors of `snapshot`) at `now`.

    The time zone of `now` applies where no door has reported one. One instance shares work between
    people.
    """

    def __init__(
        self, snapshot: SiteSnapshot, now: datetime, doors: Sequence[ReportedDoor] | None = None
    ) -> None:
        self._now = now
        self._doors = snapshot.list_reported_doors() if doors is None else doors
        self._door_names = [snapshot.door_names[door.id or ""] for door in self._doors]
        # A door whose clock is not trusted considers every holiday.
        if all(door.state is None or door.state.is_clock_trusted for door in self._doors):
            first_day, last_day = now.date() - _HOLIDAY_MARGIN, now.date() + _HOLIDAY_MARGIN
            holidays = {
                key: holiday
                for key, holiday in snapshot.holidays.items()
                if holiday.first_day <= last_day and first_day <= holiday.last_day
            }
            snapshot = replace(snapshot, holidays=holidays)
        self._snapshot = snapshot
        self._equivalence = DoorEquivalence(
            self._doors, self._door_names, snapshot.holidays.values()
        )

    def evaluate_person(self, person: PersonRecord) -> SiteAccess:
        """Return the access of `person` at each door."""
        snapshot = self._snapshot
        access = build_effective_access(snapshot, person)
        duplicate_names = [other.name for other in snapshot.list_members_with_same_face(person)]

        def evaluate_door(index: int) -> DecisionReason | None:
            door, door_name = self._doors[index], self._door_names[index]
            door_access = replace(
                access, overrides=door.get_overrides(person.id), door_name=door_name
            )
            return self._evaluate_access(door, door_access, bool(duplicate_names))

        door_reasons = self._equivalence.map_doors(evaluate_door, access.member, access.groups)
        reason_by_door = {
            door.label or "": reason for door, reason in zip(self._doors, door_reasons, strict=True)
        }
        reasons = [*reason_by_door.values()] or [
            self._evaluate_access(ReportedDoor(None, None), access, bool(duplicate_names))
        ]
        if None in reasons:
            return SiteAccess(None, reason_by_door, None)
        reason = min(reasons, key=lambda reason: reason is DecisionReason.WRONG_DOOR)
        if reason is DecisionReason.DUPLICATE_FACE:
            message = f"face is also enrolled as {', '.join(duplicate_names)}"
            return SiteAccess(reason, reason_by_door, message)
        return SiteAccess(reason, reason_by_door, snapshot.get_denial_reason(person) or str(reason))

    def _evaluate_access(
        self, door: ReportedDoor, access: EffectiveAccess, has_duplicate_face: bool
    ) -> DecisionReason | None:
        local_time, mode = door.get_local_time(self._now), access.member.mode
        reason = door.evaluate_access(access, local_time)
        if reason or not has_duplicate_face or "face" not in mode:
            return reason
        accepts_card = mode == "face-or-card" and not door.evaluate_access(
            access.restrict_access_to_mode("card"), local_time
        )
        return None if accepts_card else DecisionReason.DUPLICATE_FACE


def evaluate_site_access(
    snapshot: SiteSnapshot,
    person: PersonRecord,
    now: datetime,
    doors: Sequence[ReportedDoor] | None = None,
) -> SiteAccess:
    """Return the access of one `person`. See `SiteAccessEvaluator` for the other parameters."""
    return SiteAccessEvaluator(snapshot, now, doors).evaluate_person(person)


def evaluate_people_at_door(
    snapshot: SiteSnapshot, people: Sequence[PersonRecord], door: ReportedDoor, now: datetime
) -> list[DecisionReason | None]:
    """Return the denial reason of each of `people` at `door` and `now`.

    People who differ only in name, id and credential values share one evaluation.
    """
    conditions = [getattr(door.state, name) for name in CONDITION_NAMES] if door.state else []
    id_sets = [door.revoked_ids, *(value for value in conditions if isinstance(value, Collection))]
    is_card_value_used = door.state and door.state.rules.panel_bits
    reason_by_key: dict[object, DecisionReason | None] = {}
    evaluator, reasons = SiteAccessEvaluator(snapshot, now, [door]), []
    for person in people:
        entry = access_list_builder.build_access_list_entry(snapshot, person)
        card = entry.card if is_card_value_used else entry.card and "0"
        key = (
            structs.replace(entry, id="", name="", card=card, pin=entry.pin and "set"),
            door.state and door.state.overrides.get(person.id),
            bool(snapshot.list_members_with_same_face(person)),
            *[person.id in ids for ids in id_sets],
        )
        if key not in reason_by_key:
            reason_by_key[key] = evaluator.evaluate_person(person).reason
        reasons.append(reason_by_key[key])
    return reasons


def preview_change(site: Site, apply_change: Callable[[Site], object]) -> AccessListDiff:
    """Return the diff that `apply_change(site)` would cause, without changing `site`.

    `apply_change` may call any admin action that changes only the site database or renames a
    person, and raises as it would in a real run. It must not sync doors, enrol, erase or train.
    """
    with site.open_preview() as preview_site:
        return record_change(preview_site, apply_change)[1]


def record_change[Result](
    site: Site, apply_change: Callable[[Site], Result]
) -> tuple[Result, AccessListDiff]:
    """Call `apply_change(site)`, and return its result and the diff that it caused."""
    old_snapshot = site.read_snapshot()
    return apply_change(site), diff_snapshots(old_snapshot, site.read_snapshot())

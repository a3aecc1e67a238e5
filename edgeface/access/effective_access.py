"""A person's effective access: the access list entry combined with one door's overrides."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, tzinfo
from typing import Literal, NamedTuple, Self

import msgspec

from edgeface.access.access_list import AccessListEntry, EntryMode, Group, Holiday
from edgeface.access.rules import CredentialKind
from edgeface.access.timestamps import format_period_end, format_timestamp
from edgeface.common.names import normalize_name

_MAX_UTC_OFFSET_SECONDS = 14 * 3600


@dataclass(frozen=True, slots=True)
class DoorOverrides:
    """The schedule, guest period and PIN that an admin has set for a person at one door."""

    schedule: str | None = None
    since: float | None = None  # Unix time
    until: float | None = None
    pin: str | None = None  # PIN hash
    # True until the site changes the same restriction. When False, the override and the site's
    # restriction both apply, so an override cannot bypass a newer site-wide restriction.
    replaces_schedule: bool = False
    replaces_period: bool = False


class AccessRestriction(NamedTuple):
    """One access restriction, with its display text and where it is configured."""

    kind: Literal["doors", "group", "hours", "since", "until", "last_day", "once"]
    text: str
    source: Literal["site", "group", "door"]


@dataclass(frozen=True, slots=True)
class EffectiveAccess:
    """An access list entry, with the site's groups and holidays and one door's local state."""

    member: AccessListEntry
    groups: tuple[Group, ...] = ()  # includes `member.groups`; see `select_groups`
    holidays: tuple[Holiday, ...] = ()
    overrides: DoorOverrides = DoorOverrides()
    is_revoked_locally: bool = False  # by this door or a peer
    failure_count: int = 0  # consecutive second-factor failures, from the audit log
    # The door's name in the access list. If set, it overrides each method's `door` argument.
    door_name: str | None = None

    @property
    def id(self) -> str:
        """The person id."""
        return self.member.id

    @property
    def name(self) -> str:
        """The person's display name."""
        return self.member.name

    @property
    def card(self) -> str | None:
        """The first card number, if one is assigned."""
        return self.member.card

    @property
    def pin(self) -> str | None:
        """The PIN hash. A door override takes precedence over the site's."""
        return self.overrides.pin or self.member.pin

    @property
    def is_revoked(self) -> bool:
        """Whether access is revoked by the site, this door or a peer, or is consumed."""
        member = self.member
        return self.is_revoked_locally or member.status == "revoked" or member.is_consumed

    def restrict_access_to_mode(self, mode: EntryMode) -> Self:
        """Return a copy that allows only `mode`, to evaluate one alternative entry mode."""
        return replace(self, member=msgspec.structs.replace(self.member, mode=mode))

    def filter_credential_kinds(
        self, kinds: Iterable[CredentialKind]
    ) -> tuple[CredentialKind, ...]:
        """Return the `kinds` for which the person has a credential."""
        return tuple(kind for kind in kinds if (self.card if kind == "card" else self.pin))

    @property
    def schedules(self) -> tuple[str, ...]:
        """The person's individual schedules, all of which must be met."""
        door_schedule, site_schedule = self.overrides.schedule, self.member.schedule
        if door_schedule is not None and self.overrides.replaces_schedule:
            site_schedule = None
        return tuple(
            schedule for schedule in (door_schedule, site_schedule) if schedule is not None
        )

    @property
    def since(self) -> float | None:
        """The start of the access period as Unix time, or None if unrestricted."""
        door_since, site_since = self.overrides.since, self.member.since
        if door_since is None or site_since is None:
            return site_since if door_since is None else door_since
        return door_since if self.overrides.replaces_period else max(door_since, site_since)

    @property
    def until(self) -> float | None:
        """The end of the access period as Unix time, or None if unrestricted."""
        door_until, site_until = self.overrides.until, self.member.until
        if door_until is None or site_until is None:
            return site_until if door_until is None else door_until
        return door_until if self.overrides.replaces_period else min(door_until, site_until)

    @property
    def first_day(self) -> date | None:
        """The site's start date, unless a guest period at this door replaces it."""
        is_replaced = self.overrides.since is not None and self.overrides.replaces_period
        return None if is_replaced else self.member.first_day

    @property
    def last_day(self) -> date | None:
        """The site's expiry date, unless a guest period at this door replaces it."""
        is_replaced = self.overrides.until is not None and self.overrides.replaces_period
        return None if is_replaced else self.member.last_day

    def compute_start_time(self, zone: tzinfo | None) -> float | None:
        """Return the later of `since` and the start of `first_day` in `zone`, as Unix time."""
        if self.first_day is None:
            return self.since
        return max(self.since or 0, datetime.combine(self.first_day, time(), zone).timestamp())

    def resolve_door_name(self, door: str | None) -> str | None:
        """Return the name by which rules refer to the door whose `[door] name` is `door`."""
        return door if self.door_name is None else self.door_name

    def list_groups_for_door(self, door: str | None) -> list[Group]:
        """Return the person's groups that include `door`, or all their groups if `door` is None."""
        if self.member.groups == "all":
            return []
        door, group_names = (
            self.resolve_door_name(door),
            set(map(normalize_name, self.member.groups)),
        )
        return [
            group
            for group in self.groups
            if normalize_name(group.name) in group_names
            and (door is None or is_name_included(door, group.doors))
        ]

    def iter_restrictions(
        self, door: str | None, zone: tzinfo | None
    ) -> Iterator[AccessRestriction]:
        """Yield the restrictions at `door`, or at any door if None. Holidays are not included."""
        if self.member.doors != "all":
            yield AccessRestriction(
                "doors", f"only at {', '.join(self.member.doors) or 'no door'}", "site"
            )
        for group in self.list_groups_for_door(door):
            yield AccessRestriction("group", f"{group.name}: {group.hours}", "group")
        overrides = self.overrides
        for text in dict.fromkeys(self.schedules):
            yield AccessRestriction("hours", text, "door" if text == overrides.schedule else "site")
        if (since := self.compute_start_time(zone)) is not None:
            text = f"from {format_timestamp(since, zone)}"
            yield AccessRestriction("since", text, "door" if since == overrides.since else "site")
        if (until := self.until) is not None:
            text = f"until {format_period_end(until, zone)}"
            yield AccessRestriction("until", text, "door" if until == overrides.until else "site")
        if self.last_day:
            yield AccessRestriction("last_day", f"last day {self.last_day}", "site")
        if self.member.once:
            yield AccessRestriction("once", "once only", "site")


def select_groups(groups_by_name: Mapping[str, Group], entry: AccessListEntry) -> tuple[Group, ...]:
    """Return the groups of `entry` in access list order. `groups_by_name` has normalised keys."""
    keys = () if entry.groups == "all" else sorted(set(map(normalize_name, entry.groups)))
    return tuple(groups_by_name[key] for key in keys if key in groups_by_name)


def demote_overrides(
    overrides: DoorOverrides, old_entry: AccessListEntry | None, new_entry: AccessListEntry
) -> DoorOverrides:
    """Return `overrides` without precedence over the values that `new_entry` changes."""
    if old_entry is None:
        pin = None if new_entry.pin else overrides.pin
        return replace(overrides, pin=pin, replaces_schedule=False, replaces_period=False)
    has_new_pin = new_entry.pin != old_entry.pin or (
        old_entry.mode != new_entry.mode and "pin" in new_entry.mode
    )
    return replace(
        overrides,
        pin=None if has_new_pin else overrides.pin,
        replaces_schedule=overrides.replaces_schedule and old_entry.schedule == new_entry.schedule,
        replaces_period=overrides.replaces_period and _has_same_period(old_entry, new_entry),
    )


def _has_same_period(old_entry: AccessListEntry, new_entry: AccessListEntry) -> bool:
    if (old_entry.last_day, old_entry.until) != (new_entry.last_day, new_entry.until):
        return False
    if old_entry.since and not (old_entry.first_day or new_entry.since) and new_entry.first_day:
        # Release 0.2.0 stored `first_day` in `since`, as midnight in the admin host's time zone.
        utc_midnight = datetime.combine(new_entry.first_day, time(), UTC).timestamp()
        return abs(old_entry.since - utc_midnight) <= _MAX_UTC_OFFSET_SECONDS
    return (old_entry.first_day, old_entry.since) == (new_entry.first_day, new_entry.since)


def is_name_included(name: str, names: tuple[str, ...] | Literal["all"]) -> bool:
    """Return whether `names` is "all" or contains `name`, compared after normalisation."""
    return names == "all" or normalize_name(name) in _normalize_names(names)


@functools.lru_cache(maxsize=2048)
def _normalize_names(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(normalize_name, names))

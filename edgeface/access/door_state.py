"""The local state on which a door's decisions depend, as the door reports it to the site."""

import contextlib
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

import msgspec

from edgeface.access.authorization import (
    DoorConditions,
    evaluate_access,
    get_restriction_denial_reason,
    has_required_credential,
)
from edgeface.access.decisions import DecisionReason
from edgeface.access.effective_access import DoorOverrides, EffectiveAccess
from edgeface.access.rules import CredentialKind, DoorRules

DoorStateName = Literal["locked", "unlocked", "held_open", "lockdown", "panel", "stopped"]
PIN_PLACEHOLDER = "set"  # replaces the hash of a PIN override, which stays on the door


class DoorAccessState(msgspec.Struct, frozen=True):
    """A door's rules, time zone and overrides, and its `DoorConditions` except for the time."""

    rules: DoorRules
    timezone: str | None  # IANA name; None means that only `utc_offset_seconds` is known
    utc_offset_seconds: int
    lockdown: bool
    has_restore_lockout: bool
    overrides: dict[str, DoorOverrides]  # by person id
    is_clock_trusted: bool = True
    can_log: bool = True
    is_lock_operational: bool = True
    enrolled_ids: frozenset[str] | None = None
    second_factor_ids: frozenset[str] = frozenset()
    checks_liveness: bool = True
    locked_out_ids: frozenset[str] = frozenset()
    rate_limited_kinds: frozenset[CredentialKind] = frozenset()

    def build_conditions(self, local_time: datetime) -> DoorConditions:
        """Return the door's conditions at `local_time`."""
        return DoorConditions(
            local_time if self.is_clock_trusted else None,
            **{name: getattr(self, name) for name in CONDITION_NAMES},
        )


# The fields that `DoorAccessState` shares with `DoorConditions`.
CONDITION_NAMES = tuple(name for name in DoorConditions.__dataclass_fields__ if name != "now")


@dataclass(frozen=True)
class ReportedDoor:
    """A door's id and last reported state. `state` is None until the door's first report."""

    id: str | None  # None matches any door that no access rule refers to
    label: str | None  # unique among the site's doors
    state: DoorAccessState | None = None
    revoked_ids: frozenset[str] = frozenset()  # revoked by the door itself, or by a peer
    is_in_service: bool = True  # False if the door service was reported as stopped

    def get_local_time(self, now: datetime) -> datetime:
        """Return `now` in the door's time zone, or unchanged if `state` is None."""
        if self.state is None:
            return now
        return now.astimezone(resolve_time_zone(self.state.timezone, self.state.utc_offset_seconds))

    def get_overrides(self, person_id: str) -> DoorOverrides:
        """Return the overrides that the door has for `person_id`."""
        return (self.state and self.state.overrides.get(person_id)) or DoorOverrides()

    def evaluate_access(
        self, access: EffectiveAccess | None, local_time: datetime
    ) -> DecisionReason | None:
        """Return the door's denial reason for `access` (None: not listed) at `local_time`."""
        if access and access.id in self.revoked_ids:
            access = replace(access, is_revoked_locally=True)
        if self.state:
            return evaluate_access(
                access, self.state.rules, self.state.build_conditions(local_time)
            ) or (None if self.is_in_service else DecisionReason.OUT_OF_SERVICE)
        if access is None:
            return DecisionReason.NOT_A_MEMBER
        return get_restriction_denial_reason(access, None, local_time) or (
            None if has_required_credential(access.member) else DecisionReason.NONE_ON_RECORD
        )


def resolve_time_zone(name: str | None, utc_offset_seconds: int) -> tzinfo:
    """Return the time zone `name`, or the fixed UTC offset if that zone is unknown on this host."""
    if name:
        with contextlib.suppress(LookupError, ValueError, OSError):
            return ZoneInfo(name)
    return timezone(timedelta(seconds=utc_offset_seconds)) if utc_offset_seconds else UTC

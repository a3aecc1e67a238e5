"""Authorisation: evaluates a person's access at a door, and returns the denial reason, if any.

The policy, `status`, `people`, the web pages and the API all call `evaluate_access`, so their
results are consistent.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from edgeface.access.access_list import AccessListEntry, Group, Holiday
from edgeface.access.card_formats import encode_card_frame
from edgeface.access.decisions import DecisionReason
from edgeface.access.effective_access import EffectiveAccess, is_name_included
from edgeface.access.rules import CredentialKind, DoorRules, get_credential_kinds
from edgeface.access.schedule import ALWAYS, ScheduleError, WeeklySchedule, parse_schedule


@dataclass(frozen=True, slots=True)
class DoorConditions:
    """The door state on which authorisation depends."""

    now: datetime | None  # in the door's time zone; None while the clock is not trusted
    lockdown: bool = False
    has_restore_lockout: bool = False  # the database was restored or lost, and is not yet confirmed
    can_log: bool = True
    is_lock_operational: bool = True
    enrolled_ids: frozenset[str] | None = None  # people in the running bundle; None if unknown
    second_factor_ids: frozenset[str] = frozenset()  # people with a high false-match risk
    checks_liveness: bool = True  # whether the running bundle supports PAD
    locked_out_ids: frozenset[str] = frozenset()  # after repeated second-factor failures
    # Kinds whose credential-only access is suspended by `AttemptRateLimiter`.
    rate_limited_kinds: frozenset[CredentialKind] = frozenset()


def evaluate_access(
    access: EffectiveAccess | None, rules: DoorRules, conditions: DoorConditions
) -> DecisionReason | None:
    """Return the denial reason, or None if presenting every required factor would grant access.

    `access` is None for a person who is not on the access list.
    """
    if door_reason := get_door_denial_reason(rules, conditions):
        return door_reason
    if access is None:
        return DecisionReason.NOT_A_MEMBER
    return (
        get_restriction_denial_reason(access, rules.door, conditions.now)
        or _get_factor_denial_reason(access, rules, conditions)
        or _get_panel_denial_reason(access, rules)
    )


def get_door_denial_reason(rules: DoorRules, conditions: DoorConditions) -> DecisionReason | None:
    """Return the door-wide denial reason under `rules` and `conditions`, or None.

    The reason also applies to unlock requests.
    """
    if conditions.lockdown:
        return DecisionReason.LOCKDOWN
    if rules.mode is None:
        return DecisionReason.NO_MODE
    if not conditions.can_log:
        return DecisionReason.NO_RECORDS
    if not conditions.is_lock_operational:
        return DecisionReason.LOCK_FAULT
    return DecisionReason.RESTORED if conditions.has_restore_lockout else None


def get_restriction_denial_reason(
    access: EffectiveAccess, door: str | None, now: datetime | None
) -> DecisionReason | None:
    """Return the denial reason from only the status and restrictions in `access`, or None.

    It needs no door configuration. `door` is None for any door, and `now` is None while the clock
    is not trusted.
    """
    member, door = access.member, access.resolve_door_name(door)
    if access.is_revoked:
        return (
            DecisionReason.USED_UP
            if member.once and member.status == "active"
            else DecisionReason.REVOKED
        )
    if member.status != "active":
        return DecisionReason.UNLISTED
    groups: list[Group | None] = (
        [None] if member.groups == "all" else [*access.list_groups_for_door(door)]
    )
    if (
        not groups
        or not member.doors
        or (door is not None and not is_name_included(door, member.doors))
    ):
        return DecisionReason.WRONG_DOOR
    try:
        if reason := _get_period_denial_reason(access, now):
            return reason
        for schedule_text in access.schedules:
            if reason := _get_schedule_denial_reason(schedule_text, now):
                return reason
        reasons = [get_group_denial_reason(group, access, door, now) for group in groups]
    except ScheduleError:
        return DecisionReason.UNREADABLE_LIMITS
    return None if None in reasons else reasons[0]


def has_required_credential(member: AccessListEntry) -> bool:
    """Return whether `member` has a card or PIN that its `mode` accepts, or requires none."""
    kinds = get_credential_kinds(member.mode)
    return "face" in member.mode or bool(EffectiveAccess(member).filter_credential_kinds(kinds))


def has_current_or_future_access(member: AccessListEntry, now: datetime) -> bool:
    """Return whether `member` is active, unexpired at `now`, and has the required credential."""
    return (
        member.status == "active"
        and not member.is_consumed
        and _get_period_denial_reason(EffectiveAccess(member), now) is not DecisionReason.EXPIRED
        and has_required_credential(member)
    )


def _get_period_denial_reason(
    access: EffectiveAccess, now: datetime | None
) -> DecisionReason | None:
    since, until = access.since, access.until
    first_day, last_day = access.first_day, access.last_day
    if now is None:
        is_unbounded = all(bound is None for bound in (since, until, first_day, last_day))
        return None if is_unbounded else DecisionReason.CLOCK
    if (until is not None and now.timestamp() >= until) or (last_day and now.date() > last_day):
        return DecisionReason.EXPIRED
    if (since is not None and now.timestamp() < since) or (first_day and now.date() < first_day):
        return DecisionReason.NOT_YET
    return None


def _get_schedule_denial_reason(schedule_text: str, now: datetime | None) -> DecisionReason | None:
    schedule = parse_schedule(schedule_text)
    if schedule is ALWAYS:
        return None
    if now is None:
        return DecisionReason.CLOCK if schedule.intervals else DecisionReason.OUTSIDE_HOURS
    return None if schedule.is_active_at(now) else DecisionReason.OUTSIDE_HOURS


def get_group_denial_reason(
    group: Group | None, access: EffectiveAccess, door: str | None, now: datetime | None
) -> DecisionReason | None:
    """Return the denial reason for `group`, or None. `group` is None for `groups="all"`."""
    regular_reason = _get_schedule_denial_reason(group.hours if group else "always", now)
    if now is None:  # the date is unknown, so any holiday could apply
        may_restrict = any(
            parse_schedule(holiday.hours) is not ALWAYS
            for holiday in access.holidays
            if is_holiday_applicable(holiday, group, door)
        )
        return regular_reason or (DecisionReason.CLOCK if may_restrict else None)
    schedules = [
        parse_schedule(text) for text in (group.hours if group else "always", *access.schedules)
    ]
    # An interval belongs to the day on which it starts, so only that day's holidays apply to it.
    holidays_today, holidays_yesterday = (
        [
            holiday
            for holiday in access.holidays
            if holiday.first_day <= day <= holiday.last_day
            and is_holiday_applicable(holiday, group, door)
        ]
        for day in (now.date(), now.date() - timedelta(1))
    )
    if _is_in_interval_from_today(schedules, holidays_today, now):
        return None
    if _is_in_interval_from_yesterday(schedules, holidays_yesterday, now, regular_reason is None):
        return None
    if regular_reason and not _replaces_group_schedule(holidays_today):
        return regular_reason
    return DecisionReason.HOLIDAY


def _replaces_group_schedule(holidays: list[Holiday]) -> bool:
    return any(holiday.groups != "all" for holiday in holidays)


def _is_in_interval_from_today(
    schedules: list[WeeklySchedule], holidays: list[Holiday], now: datetime
) -> bool:
    required_schedules = [parse_schedule(holiday.hours) for holiday in holidays]
    if not _replaces_group_schedule(holidays):
        required_schedules += schedules
    return all(schedule.is_active_from_day(now, 0) for schedule in required_schedules)


def _is_in_interval_from_yesterday(
    schedules: list[WeeklySchedule], holidays: list[Holiday], now: datetime, is_group_active: bool
) -> bool:
    """Return whether an overnight interval of `schedules` or of yesterday's `holidays` applies."""
    holidays = [holiday for holiday in holidays if parse_schedule(holiday.hours) != ALWAYS]
    if not holidays:
        return is_group_active and any(
            schedule.is_active_from_day(now, 1) for schedule in schedules
        )
    return (is_group_active or _replaces_group_schedule(holidays)) and all(
        parse_schedule(holiday.hours).is_active_from_day(now, 1) for holiday in holidays
    )


def is_holiday_applicable(holiday: Holiday, group: Group | None, door: str | None) -> bool:
    """Return whether `holiday` covers `group` (None: no group) at `door`, on any date."""
    if holiday.doors != "all" and (door is None or not is_name_included(door, holiday.doors)):
        return False
    if holiday.groups == "all":
        return not (group and group.ignores_holidays)
    return group is not None and is_name_included(group.name, holiday.groups)


def _get_factor_denial_reason(
    access: EffectiveAccess, rules: DoorRules, conditions: DoorConditions
) -> DecisionReason | None:
    """Return the denial reason if `access` cannot satisfy the factors in `rules`, or None."""
    if access.member.mode == "face-or-card":
        card_reason = _get_factor_denial_reason(
            access.restrict_access_to_mode("card"), rules, conditions
        )
        return card_reason and _get_factor_denial_reason(
            access.restrict_access_to_mode("face"), rules, conditions
        )
    if access.member.mode != "face":
        allowed_kinds = [
            kind for kind in get_credential_kinds(access.member.mode) if kind in rules.without_face
        ]
        if not allowed_kinds:
            return DecisionReason.NEEDS_FACE
        if not (assigned_kinds := access.filter_credential_kinds(allowed_kinds)):
            return DecisionReason.NONE_ON_RECORD
        return (
            DecisionReason.TOO_MANY_GUESSES
            if conditions.rate_limited_kinds.issuperset(assigned_kinds)
            else None
        )
    if conditions.enrolled_ids is not None and access.id not in conditions.enrolled_ids:
        return DecisionReason.NOT_ENROLLED
    if rules.mode == "face" and not (conditions.checks_liveness or rules.liveness_bypassed):
        return DecisionReason.NEEDS_LIVENESS
    if rules.needs_credential or access.id in conditions.second_factor_ids:
        return get_second_factor_denial_reason(access, rules, conditions)
    return None


def get_second_factor_denial_reason(
    access: EffectiveAccess, rules: DoorRules, conditions: DoorConditions
) -> DecisionReason | None:
    """Return the denial reason if `access` has no usable second factor (card or PIN), or None."""
    if not rules.second_factor_kinds:
        return DecisionReason.NO_READER
    if not access.filter_credential_kinds(rules.second_factor_kinds):
        return DecisionReason.NONE_ON_RECORD
    return DecisionReason.LOCKED_OUT if access.id in conditions.locked_out_ids else None


def _get_panel_denial_reason(access: EffectiveAccess, rules: DoorRules) -> DecisionReason | None:
    if rules.panel_bits is None:
        return None
    if access.card is None:
        return DecisionReason.NO_PANEL_CARD
    return (
        None if encode_card_frame(access.card, rules.panel_bits) else DecisionReason.CARD_TOO_LONG
    )

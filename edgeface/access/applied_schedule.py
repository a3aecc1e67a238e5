"""Describes the schedules and holidays that determined an access decision, for the audit log."""

import contextlib
from datetime import datetime, timedelta

from edgeface.access.access_list import Group
from edgeface.access.authorization import get_group_denial_reason, is_holiday_applicable
from edgeface.access.decisions import AccessDecision, DecisionAction, DecisionReason
from edgeface.access.effective_access import EffectiveAccess
from edgeface.access.schedule import ScheduleError

_MAX_TEXT_LENGTH = 300


def describe_applied_schedule(
    decision: AccessDecision, access: EffectiveAccess, door: str | None, now: datetime | None
) -> str | None:
    """Return the holidays and schedules that decided `decision` at `door`, or None if none did.

    `now` is in the door's time zone, and None while its clock is not trusted.
    """
    is_grant = decision.action is DecisionAction.UNLOCK
    is_schedule_denial = decision.reason in (DecisionReason.OUTSIDE_HOURS, DecisionReason.HOLIDAY)
    if now is None or not (is_grant or is_schedule_denial):
        return None
    groups: list[Group | None] = [*access.list_groups_for_door(door)] or [None]
    door = access.resolve_door_name(door)
    if is_grant:
        with contextlib.suppress(ScheduleError):  # a description must never block an unlock
            groups = [
                group for group in groups if not get_group_denial_reason(group, access, door, now)
            ]
    applicable_holidays = [
        holiday
        for holiday in access.holidays
        if any(is_holiday_applicable(holiday, group, door) for group in groups)
    ]
    # An overnight interval is subject to the previous day's holiday, so include that day.
    days = [now.date(), now.date() - timedelta(decision.reason is DecisionReason.HOLIDAY)]
    holidays_today, holidays_yesterday = (
        [holiday for holiday in applicable_holidays if holiday.first_day <= day <= holiday.last_day]
        for day in days
    )
    parts = [
        f"{holiday.name} ({'closed' if holiday.hours == 'never' else holiday.hours})"
        for holiday in holidays_today or holidays_yesterday
    ]
    if decision.reason is not DecisionReason.HOLIDAY:
        parts += [f"{group.name} ({group.hours})" for group in groups if group]
        parts += dict.fromkeys(access.schedules)
    return ", ".join(parts)[:_MAX_TEXT_LENGTH] or None

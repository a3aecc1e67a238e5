"""The view that parses and edits a schedule for schedule_grid.js, which has no parser."""

from flask import Blueprint, abort, request
from flask.typing import ResponseReturnValue

from edgeface.access import schedule_editing
from edgeface.access.schedule import MAX_SCHEDULE_LENGTH, ScheduleError, parse_schedule
from edgeface.access.schedule_editing import MINUTES_PER_DAY, MINUTES_PER_WEEK
from edgeface.web.common.message_formatting import format_error
from edgeface.web.console.pages.context import allow_viewer_role

pages = Blueprint("schedule_grid", __name__)


@pages.get("/schedule-grid")
@allow_viewer_role
def compute_schedule_grid() -> ResponseReturnValue:
    """Return the schedule in the parameter `text` as JSON: `text` and `minutes`, or `error`.

    `minutes` has a "1" or "0" for each minute of the week. The optional parameter `action` ("allow"
    or "deny") is first applied to the cells in the inclusive ranges `days` and `hours`.
    """
    text = request.args.get("text", "")
    try:
        schedule = parse_schedule(text)
    except ScheduleError as error:
        return {"error": format_error(error)}
    if action := request.args.get("action"):
        days, hours = _parse_range("days", 7), _parse_range("hours", 24)
        intervals = [(day * MINUTES_PER_DAY + hours.start * 60, len(hours) * 60) for day in days]
        schedule = schedule_editing.edit_schedule(schedule, intervals, is_allowed=action == "allow")
        text = schedule_editing.format_schedule(schedule)
        if len(text) > MAX_SCHEDULE_LENGTH:
            return {"error": "The schedule has too many separate periods. Join or remove some."}
    minutes = schedule_editing.expand_intervals(schedule.intervals)
    return {
        "text": text,
        "minutes": "".join("01"[minute in minutes] for minute in range(MINUTES_PER_WEEK)),
    }


def _parse_range(parameter_name: str, limit: int) -> range:
    bounds = request.args.getlist(parameter_name, type=int)
    if not bounds or min(bounds) < 0 or max(bounds) >= limit:
        abort(400, f"{parameter_name} must be 0 to {limit - 1}, got {bounds[:2]}.")
    return range(min(bounds), max(bounds) + 1)

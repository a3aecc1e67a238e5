"""Summarises a door's last reported state and its errors, for the pages and the API."""

import re
from dataclasses import dataclass
from typing import Literal

from edgeface.access.door_state import DoorStateName
from edgeface.storage.site.records import DoorRecord
from edgeface.web.common import message_formatting
from edgeface.web.common.door_text import DOOR_STATE_TEXTS
from edgeface.web.console.door_supervisor import DoorSupervisor

# "newer": the door has a revision of this site that the site database lacks.
ListConflict = Literal["newer", "foreign", "diverged"]

# Maximum delay between a door's handshake and the `last_seen_time` that records it.
_SYNC_DURATION_SECONDS = 2.0
_TEXT_BY_CONNECTION_ERROR = {
    "resolve hostname": "No device on the network has this address.",
    "Permission denied|Host key verification|sudo:": "The door did not accept the console's login.",
    "older edgeface": "The door's software is older than the console's, and must be upgraded.",
    "newer edgeface": "The door's software is newer than the console's. Upgrade the console.",
    "cannot run program": "The console's computer has no SSH client.",
    "not found": "The device answers, but is not set up as a door.",
}
_TEXT_BY_LIST_CONFLICT: dict[ListConflict, str] = {
    "newer": "This door has a newer access list than the console, which may have been restored "
    "from a backup. It accepts no changes until the two are merged.",
    "foreign": "This door has another site's access list, and accepts no changes from this one.",
    "diverged": "This door rejected the site's access list, and lacks the latest changes.",
}


@dataclass(frozen=True)
class DoorSummary:
    """A door's last reported state. `state` is None if the door has never reported."""

    state: DoorStateName | None
    report_time: float | None  # Unix time
    hold_until: int | None  # Unix time at which the reported timed unlock ends
    is_online: bool  # the door responds to this console's requests
    is_connecting: bool  # no connection attempt has succeeded or failed yet
    is_untrusted: bool  # the door is reachable, but rejects this console's signing key
    is_lockdown_pending: bool  # a lockdown is queued, and `state` is not "lockdown"
    list_conflict: ListConflict | None
    problem: str | None  # the error text that pages display

    @property
    def state_label(self) -> str:
        """The display text of `state`, such as "Offline, in lockdown when last seen"."""
        state_label = self.state and DOOR_STATE_TEXTS[self.state].label
        if self.is_online and state_label:
            return state_label
        if self.is_untrusted:
            return "Not set up"
        prefix = "Connecting" if self.is_connecting else "Offline"
        return f"{prefix}, {state_label.lower()} when last seen" if state_label else prefix

    @property
    def severity_class(self) -> str:
        """The CSS class for `state_label`."""
        if self.state and (self.is_online or self.state == "lockdown"):
            return DOOR_STATE_TEXTS[self.state].severity
        return "" if self.is_connecting else "warning"


def summarize_door(door: DoorRecord, supervisor: DoorSupervisor) -> DoorSummary:
    """Return the summary of `door`, from the newer of `supervisor`'s report and `door`'s record."""
    cached_state, is_online = supervisor.cached_state, supervisor.report is not None
    state, report_time = cached_state.last_state, supervisor.report_time
    seconds_after_report = (door.last_seen_time or 0) - (report_time or 0)
    if not is_online and door.access_state and seconds_after_report > _SYNC_DURATION_SECONDS:
        # A CLI command synchronised the door after `report_time`. Its `access_state` has the
        # lockdown flag but no lock state.
        if door.access_state.lockdown:
            state, report_time = "lockdown", door.last_seen_time
        elif state in (None, "lockdown"):
            state, report_time = None, door.last_seen_time
    list_conflict = _find_list_conflict(door, supervisor)
    return DoorSummary(
        state,
        report_time,
        cached_state.hold_until if state == "held_open" else None,
        is_online,
        is_connecting=not is_online and not supervisor.error_message,
        is_untrusted=supervisor.is_untrusted and not supervisor.connection_error,
        is_lockdown_pending=bool(cached_state.lockdown_by) and state != "lockdown",
        list_conflict=list_conflict,
        problem=_TEXT_BY_LIST_CONFLICT[list_conflict]
        if list_conflict
        else _describe_problem(door, supervisor),
    )


def describe_connection_error(message: str) -> str:
    """Return the cause of the connection error `message`, without the ssh client's output."""
    for pattern, text in _TEXT_BY_CONNECTION_ERROR.items():
        if re.search(pattern, message):
            return text
    return "The door does not answer. Check its power and network."


def _find_list_conflict(door: DoorRecord, supervisor: DoorSupervisor) -> ListConflict | None:
    if not door.problem or door.is_offline or supervisor.report is None:
        return None
    if supervisor.has_newer_list:
        return "newer"
    if "another site" in door.problem:
        return "foreign"
    return "diverged" if "--replace" in door.problem else None


def _describe_problem(door: DoorRecord, supervisor: DoorSupervisor) -> str | None:
    if supervisor.connection_error:
        return describe_connection_error(supervisor.connection_error)
    if supervisor.is_untrusted:
        return "The door is not set up for this console: it does not trust the console's key."
    if (report := supervisor.report) and report.status is None:
        return "The door's software is not running, so it grants no access."
    if message := (not door.is_offline and door.problem) or supervisor.error_message:
        return f"The last update failed. {message_formatting.format_error(message)}"
    return None

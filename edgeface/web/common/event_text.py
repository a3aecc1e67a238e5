"""Formats audit events for pages, as a title (the result) and a reason."""

import re
from typing import NamedTuple

from edgeface.access.audit_entry import AuditEntry
from edgeface.access.decisions import DecisionReason, get_reason_code
from edgeface.access.recognition_events import RecognitionResult
from edgeface.web.common import message_formatting

EVENT_KIND_LABELS = {
    "unlocks": "Granted",
    "refusals": "Denied",
    "alarms": "Alarms",
    "changes": "Changes",
}
_REASON_BY_CODE = {
    **{get_reason_code(reason): str(reason) for reason in DecisionReason},
    **{get_reason_code(result): str(result) for result in RecognitionResult},
    "live": "face",
    "unchecked": "face, liveness not checked",
    "bypassed": "face, liveness not checked",
    "hold_ended": "the hold ended",
    "no_records": "the door's storage has failed",
}
# Titles that replace the logged reason, which names revisions, keys, versions or files.
_TITLE_BY_ACTION = {
    "access": "Access list updated",
    "backup": "Door backed up",
    "confirm": "Restored records confirmed",
    "erase": "A person was erased",
    "ignore": "Message ignored",
    "install": "Face data updated",
    "restore": "Door restored from a backup",
    "rollback": "Previous face data restored",
    "setup": "Door set up",
    "start": "Door started",
    "stop": "Door stopped",
    "trust": "Trusted keys changed",
}
_REJECTION_TITLE_BY_ACTION = {"access": "Access list rejected", "install": "Face data rejected"}


class EventText(NamedTuple):
    """The display form of an event. `severity` is a CSS class, and `icon` an id in icons.svg."""

    title: str
    reason: str = ""
    severity: str = ""
    icon: str = "note"


def describe_event(entry: AuditEntry) -> EventText:
    """Return the display form of `entry`. It never contains a card number."""
    actor = message_formatting.format_actor(entry.actor)
    by_actor = f" by {actor}" if actor else ""
    reason = _capitalize_first_letter(
        message_formatting.strip_technical_details(
            _REASON_BY_CODE.get(entry.code or "", entry.reason)
        )
    )
    match entry.action, entry.code:
        case "unlock", "hold":
            duration = _capitalize_first_letter(entry.reason.partition(": ")[2])
            return EventText(f"Held open{by_actor}", duration, "warning", "unlocked")
        case "unlock", "requested":
            return EventText("Access granted", f"Unlocked{by_actor}", "success", "unlocked")
        case "unlock", _:
            return EventText("Access granted", reason, "success", "unlocked")
        case "deny", _:
            request_note = f" (requested{by_actor})" if actor else ""
            return EventText("Access denied", reason + request_note, "error", "denied")
        case "lock", code:
            cause = "" if code == "requested" else reason
            return EventText(f"Locked{by_actor}", cause, "info", "locked")
        case "lockdown", _:
            return EventText(f"Lockdown started{by_actor}", "", "error", "shield")
        case "resume", _:
            return EventText(f"Lockdown ended{by_actor}", "", "info", "shield")
        case "alarm", _:
            return EventText("Alarm", reason, "warning", "alarm")
        case "problem", component:
            fault = message_formatting.format_fault(component or "", entry.reason).removesuffix(".")
            return EventText("Fault", fault, "warning", "alarm")
        case "mended", component:
            return EventText(
                "Fault cleared", message_formatting.format_component(component or ""), "", "check"
            )
        case "login" | "logout", _:
            is_rejected = "wrong password" in entry.reason
            title = "Wrong password" if is_rejected else f"Logged {entry.action[3:]}"
            address = entry.reason.partition(", from ")[2]
            source = ", from ".join(filter(None, (by_actor.strip(), address)))
            return EventText(
                title, _capitalize_first_letter(source), "warning" if is_rejected else "", "key"
            )
        case "token", _:
            title = _capitalize_first_letter(
                re.split(r" with scopes |, for (?=\w+:|invitations)", entry.reason)[0]
            )
            return EventText(title, _capitalize_first_letter(by_actor.strip()), "", "key")
        case "install" | "erase" | "access", _:
            # `entry.actor` is the ssh login name, even when the console sent the request.
            return EventText(_get_change_title(entry))
    return EventText(_get_change_title(entry), _capitalize_first_letter(by_actor.strip()))


def _get_change_title(entry: AuditEntry) -> str:
    is_rejection = "rejected" in entry.reason or "refused" in entry.reason
    if is_rejection and entry.action in _REJECTION_TITLE_BY_ACTION:
        return _REJECTION_TITLE_BY_ACTION[entry.action]
    if entry.action == "access" and "read for recovery" in entry.reason:
        return "Access list read for recovery"
    return _TITLE_BY_ACTION.get(entry.action) or _capitalize_first_letter(
        message_formatting.strip_technical_details(entry.reason)
    )


def _capitalize_first_letter(text: str) -> str:
    return text[:1].upper() + text[1:]

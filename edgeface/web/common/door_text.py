"""The page text of a door's lock state and access mode."""

from typing import NamedTuple

from edgeface.access.door_state import DoorStateName
from edgeface.service.messages import Status


class DoorStateText(NamedTuple):
    """The display form of a state. `severity` is a CSS class, and `icon` an id in icons.svg."""

    label: str
    severity: str
    icon: str


DOOR_STATE_TEXTS: dict[str, DoorStateText] = {
    "locked": DoorStateText("Locked", "info", "locked"),
    "unlocked": DoorStateText("Unlocked", "success", "unlocked"),
    "held_open": DoorStateText("Held open", "warning", "unlocked"),
    "lockdown": DoorStateText("In lockdown", "error", "shield"),
    "panel": DoorStateText("Controlled by a panel", "info", "door"),
    "stopped": DoorStateText("Not in service", "warning", "door"),
}


def get_door_state_name(status: Status) -> DoorStateName:
    """Return the `DoorStateName` of the running door that reported `status`."""
    if status.lockdown:
        return "lockdown"
    return "held_open" if status.hold_until else status.lock


def format_access_mode(mode: str | None) -> str:
    """Return the display text of the access `mode`, such as "Face and card or PIN"."""
    words = (mode or "not set").replace("+", " and ").replace("-", " ").capitalize()
    return words.replace("pin", "PIN")

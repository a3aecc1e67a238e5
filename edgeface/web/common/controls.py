"""Maps the buttons of the `render_controls` macro to door commands."""

from typing import Literal

from edgeface.access.commands import DoorCommand
from edgeface.access.timestamps import parse_duration
from edgeface.common.errors import UsageError
from edgeface.web.common import forms

DoorControlName = Literal["unlock", "hold", "lock", "lockdown", "resume"]
CONTROL_PATH = "<any(unlock, hold, lock, lockdown, resume):control>"
SUCCESS_MESSAGES: dict[DoorControlName, str] = {
    "unlock": "Unlocked for a few seconds",
    "hold": "Held open",
    "lock": "Locked",
    "lockdown": "In lockdown",
    "resume": "Lockdown ended",
}


def parse_door_command(
    control: DoorControlName,
) -> tuple[DoorCommand, int | None]:
    """Return the door command for `control`, and the duration in seconds of a timed unlock."""
    if control != "hold":
        return DoorCommand(control), None
    duration_text = forms.get_text_field("duration")
    if not (duration_seconds := parse_duration(duration_text)):
        raise UsageError(
            f"duration must be longer than 0 seconds for a timed unlock, got {duration_text[:40]!r}"
        )
    return DoorCommand.UNLOCK, duration_seconds

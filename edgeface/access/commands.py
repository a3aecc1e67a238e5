"""The commands that control a door, shared by every transport."""

from enum import StrEnum


class DoorCommand(StrEnum):
    """A command from an admin or a hub. The values are part of the API and the protocol."""

    UNLOCK = "unlock"  # with a duration, a timed unlock
    LOCK = "lock"
    LOCKDOWN = "lockdown"
    RESUME = "resume"  # ends a lockdown

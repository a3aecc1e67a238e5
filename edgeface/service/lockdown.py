"""Inter-process lockdown control, whether the service is running, stopped or hung."""

from edgeface.access.commands import DoorCommand
from edgeface.common.errors import EdgefaceError
from edgeface.config.schema import Config
from edgeface.service import control_socket, hardware
from edgeface.storage.door import lockdown
from edgeface.storage.door.database import DoorDatabase


def request_lockdown(config: Config, is_enabled: bool, actor: str) -> list[str]:
    """Start a lockdown if `is_enabled`, otherwise end it. Return any warnings.

    If the service does not respond, write the state to the door database directly, after driving
    the lock output inactive when a lockdown starts.
    """
    try:
        control_socket.send_request(
            config.state_dir,
            DoorCommand.LOCKDOWN if is_enabled else DoorCommand.RESUME,
            actor=actor,
        )
    except control_socket.NoResponseError:
        warnings = _lock_door(config) if is_enabled and config.lock else []
        with DoorDatabase(config.state_dir, create=False) as database:
            lockdown.set_lockdown(database, is_enabled, actor)
        return warnings
    return []


def _lock_door(config: Config) -> list[str]:
    try:
        hardware.deactivate_lock_output(config)
    except (EdgefaceError, OSError) as error:  # a hung service still owns the GPIO line
        return [f"cannot drive the lock output inactive: {error}"]
    return []

"""edgeface lock: lock the door. systemd runs this whenever the service stops, for any reason."""

import argparse

from edgeface.access.commands import DoorCommand
from edgeface.common.errors import EdgefaceError
from edgeface.config.file import add_config_argument, load_config
from edgeface.drivers.gpio_interfaces import HardwareError
from edgeface.service import control_socket, hardware, simulation
from edgeface.storage.door.audit import get_command_actor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface lock` to `parser`."""
    add_config_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    """Lock the door of `args.config` through the service.

    Deactivate the lock output directly if the request fails.
    """
    config = load_config(args.config)
    if config.has_panel:
        print("the lock is controlled by the access panel")
        return 0
    try:
        state_dir = simulation.select_active_config(config).state_dir
        status = control_socket.send_request(
            state_dir, DoorCommand.LOCK, timeout_seconds=3, actor=get_command_actor()
        )
    except EdgefaceError, OSError:
        hardware.deactivate_lock_output(config)
    else:
        if problem := status["problems"].get("lock"):
            raise HardwareError(problem)
        if status["lock"] != "locked":
            print(f"locks within {config.door.unlock_seconds:g} s: the exit button was pressed")
            return 0
    print("locked")
    return 0

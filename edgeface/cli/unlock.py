"""edgeface unlock: unlock the door once, or for a duration."""

import argparse

from edgeface.access.commands import DoorCommand
from edgeface.access.timestamps import format_timestamp, parse_duration
from edgeface.cli.common.active_door import load_active_config
from edgeface.common.errors import UsageError
from edgeface.config.file import add_config_argument
from edgeface.service import control_socket
from edgeface.service.messages import MAX_TIMED_UNLOCK_SECONDS
from edgeface.storage.door.audit import get_command_actor

_MAX_DURATION_TEXT = f"{MAX_TIMED_UNLOCK_SECONDS // 3600}h"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface unlock` to `parser`."""
    parser.add_argument(
        "--for",
        dest="duration",
        metavar="DURATION",
        help=f"stay unlocked for a duration such as 90m or 3h, up to {_MAX_DURATION_TEXT}; "
        "`edgeface lock` ends it",
    )
    add_config_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    """Send an unlock request to the running service of the door of `args.config`."""
    duration_seconds = None if args.duration is None else _parse_unlock_seconds(args.duration)
    config = load_active_config(args.config)
    status = control_socket.send_request(
        config.state_dir, DoorCommand.UNLOCK, actor=get_command_actor(), seconds=duration_seconds
    )
    if end_time := status.get("hold_until"):
        end_text = format_timestamp(end_time, config.door.zone_info)
        print(f"unlocked until {end_text}; `edgeface lock` ends it sooner, and so does a restart")
    else:
        print(f"unlocked for {config.door.unlock_seconds:g} s")
    return 0


def _parse_unlock_seconds(text: str) -> int:
    duration_seconds = parse_duration(text)
    if duration_seconds is None:
        raise UsageError(f"--for must be a duration such as 90m, 3h or 1h30m, got {text[:40]!r}")
    if not 0 < duration_seconds <= MAX_TIMED_UNLOCK_SECONDS:
        raise UsageError(f"--for must be between 1s and {_MAX_DURATION_TEXT}, got {text[:40]!r}")
    return duration_seconds

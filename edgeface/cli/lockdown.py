"""edgeface lockdown: deny all access until `--undo`. Request-to-exit is not affected."""

import argparse

from edgeface.cli.common.active_door import load_active_config
from edgeface.cli.common.output import print_stderr
from edgeface.config.file import add_config_argument, find_config
from edgeface.config.schema import Config
from edgeface.service.lockdown import request_lockdown
from edgeface.storage.door.audit import get_command_actor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface lockdown` to `parser`."""
    parser.add_argument("--undo", action="store_true", help="end the lockdown")
    add_config_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    """Start the lockdown, or end it if `args.undo` is set."""
    config = load_active_config(args.config)
    for warning in request_lockdown(config, not args.undo, get_command_actor()):
        print_stderr(f"warning: {warning}")
    if args.undo:
        print("the lockdown has ended")
    else:
        print(f"lockdown: {_describe_lockdown_effect(config)}, until `edgeface lockdown --undo`")
    if find_config(args.config) is None:
        print_stderr("warning: no door.toml was found; run the command on the door itself")
    return 0


def _describe_lockdown_effect(config: Config) -> str:
    if config.has_panel:
        return "no card number is sent to the panel (whose other readers still work)"
    return "all access is denied"

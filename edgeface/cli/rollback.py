"""edgeface rollback: roll back to the previous bundle."""

import argparse

from edgeface.cli.common.door_results import print_response
from edgeface.config.file import add_config_argument, load_config
from edgeface.provision.updates import roll_back_bundle
from edgeface.storage.door.audit import get_command_actor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface rollback` to `parser`."""
    add_config_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    """Activate the previous bundle at the door of `args.config` and print the result."""
    print_response(roll_back_bundle(load_config(args.config), get_command_actor()))
    return 0

"""edgeface backup: write a passphrase-encrypted backup of the door's state."""

import argparse
import functools
from pathlib import Path

from edgeface.cli.common.door_results import print_response
from edgeface.cli.common.prompts import read_passphrase
from edgeface.config.file import add_config_argument, find_config, load_config
from edgeface.provision.backup import create_backup
from edgeface.storage.door.audit import get_command_actor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface backup` to `parser`."""
    parser.add_argument("file", type=Path, metavar="FILE")
    add_config_argument(parser)
    parser.epilog = "Without a terminal, the passphrase is read from EDGEFACE_PASSPHRASE."


def run_command(args: argparse.Namespace) -> int:
    """Write the backup to `args.file`."""
    config, config_path = load_config(args.config), find_config(args.config)
    get_passphrase = functools.partial(read_passphrase, confirm=True)
    print_response(
        create_backup(config, config_path, args.file, get_passphrase, get_command_actor())
    )
    return 0

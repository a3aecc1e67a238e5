"""edgeface password: set the password of the door's web page."""

import argparse

from edgeface.cli.common.active_door import load_active_config
from edgeface.cli.common.secret_input import read_secret
from edgeface.config.file import add_config_argument
from edgeface.storage.door.audit import get_command_actor
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.door.password import set_password


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface password` to `parser`."""
    parser.add_argument(
        "--clear", action="store_true", help="remove the password, which disables login"
    )
    add_config_argument(parser)
    parser.epilog = "Without a terminal the password is read from standard input."


def run_command(args: argparse.Namespace) -> int:
    """Set the password, or remove it if `args.clear` is set."""
    config = load_active_config(args.config)
    with DoorDatabase(config.state_dir) as database:
        set_password(database, None if args.clear else read_secret("password"), get_command_actor())
    print(f"the password is {'removed' if args.clear else 'set'}, and all sessions are logged out")
    if config.web is None and not args.clear:
        print(
            "the web page is disabled; to enable it, add a [web] section to door.toml and restart"
        )
    return 0

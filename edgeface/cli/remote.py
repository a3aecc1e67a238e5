"""edgeface remote: serve the requests of `deploy`, `erase` and `key replace` on the door."""

import argparse
import sys

from edgeface.cli.common.prompts import is_interactive
from edgeface.common.errors import UsageError
from edgeface.config.file import add_config_argument, load_config
from edgeface.protocol.server.session import serve_session
from edgeface.storage.door.audit import get_command_actor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface remote` to `parser`."""
    add_config_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    """Serve one protocol session on stdin and stdout for the door of `args.config`."""
    if is_interactive():
        raise UsageError(
            "`edgeface remote` is run by `edgeface deploy`, not from a terminal; "
            "to install a bundle manually, use `edgeface install`"
        )
    serve_session(
        load_config(args.config), get_command_actor(), sys.stdin.buffer, sys.stdout.buffer
    )
    return 0

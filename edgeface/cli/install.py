"""edgeface install: install a bundle on this door."""

import argparse
from pathlib import Path

from edgeface.bundle.archive import read_bundle_bytes
from edgeface.cli.common.door_results import print_response
from edgeface.config.file import add_config_argument, load_config
from edgeface.provision.updates import install_bundle
from edgeface.storage.door.audit import get_command_actor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface install` to `parser`."""
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument(
        "--no-wait",
        action="store_true",
        help="do not wait for the running service to confirm the bundle",
    )
    parser.add_argument(
        "--replace",
        action="store_true",
        help="install even if the bundle is older, belongs to another site, or was trained from "
        "another copy of the photo directory",
    )
    add_config_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    """Install `args.bundle` and print the result."""
    config, bundle_bytes = load_config(args.config), read_bundle_bytes(args.bundle)
    actor = get_command_actor()
    print_response(
        install_bundle(config, bundle_bytes, actor, wait=not args.no_wait, replace=args.replace)
    )
    return 0

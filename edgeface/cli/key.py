"""edgeface key: show, back up, restore or replace the signing key."""

import argparse
import logging
from pathlib import Path

from edgeface.bundle import keyring
from edgeface.bundle.signing import (
    compute_fingerprint,
    get_public_key,
    get_signing_key_path,
    load_signing_key,
)
from edgeface.cli.common import prompts
from edgeface.cli.common.door_results import print_door_results
from edgeface.protocol.client.connection import validate_address
from edgeface.protocol.client.deploy import SyncPlan, sync_doors
from edgeface.protocol.client.known_doors import load_known_doors
from edgeface.storage.door.audit import get_command_actor

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommands of `edgeface key` to `parser`."""
    parser.set_defaults(action=_show_key)
    subparsers = parser.add_subparsers(metavar="ACTION")
    subparsers.add_parser("show", help="print the public key, for a door to trust (the default)")
    for name, handler, summary in (
        ("backup", _back_up_key, "write a passphrase-encrypted backup of the key"),
        ("restore", _restore_key, "restore the key from a backup"),
    ):
        subparser = subparsers.add_parser(name, help=summary)
        subparser.add_argument("file", type=Path, metavar="FILE")
        subparser.set_defaults(action=handler)
    subparser = subparsers.add_parser(
        "replace", help="generate a new key and rotate the doors to it"
    )
    subparser.add_argument(
        "doors", nargs="*", metavar="DOOR", help="doors to update in addition to the known doors"
    )
    subparser.set_defaults(action=_replace_key)


def run_command(args: argparse.Namespace) -> int:
    """Dispatch to the subcommand selected in `args` and return its exit status."""
    exit_status: int = args.action(args)
    return exit_status


def _show_key(_: argparse.Namespace) -> int:
    if not get_signing_key_path().exists():
        log.info("generated a signing key; `edgeface key backup FILE` saves a copy")
    print(get_public_key(load_signing_key()).hex())
    return 0


def _back_up_key(args: argparse.Namespace) -> int:
    keyring.back_up_key(args.file, lambda: prompts.read_passphrase(confirm=True))
    print(
        f"saved key {_compute_current_fingerprint()} in {args.file}; "
        "store the backup off this computer"
    )
    return 0


def _restore_key(args: argparse.Namespace) -> int:
    previous_key_path = keyring.restore_key(args.file, prompts.read_passphrase)
    print(f"this computer now signs with key {_compute_current_fingerprint()}")
    if previous_key_path:
        print(f"the previous key is saved in {previous_key_path}")
    print("the site database is in the photo directory; specify it once with --photos DIR")
    return 0


def _replace_key(args: argparse.Namespace) -> int:
    from edgeface.site.site_discovery import list_known_photo_directories, open_site

    addresses = [*map(validate_address, args.doors), *load_known_doors()]
    for photo_directory in list_known_photo_directories():
        addresses += open_site(photo_directory, get_command_actor()).read_snapshot().doors
    keyring.replace_key()
    print(
        f"this computer now signs with key {_compute_current_fingerprint()}; "
        "back it up, and train again"
    )
    results = sync_doors(addresses, lambda _address, _handshake: SyncPlan())
    exit_status = print_door_results(results)
    for result in results:
        if not result.is_reachable:
            print(f"{result.address} trusts the old key until the next deploy reaches it")
        elif not result.is_key_trusted:
            print(f"{result.address} trusts neither key; run `sudo edgeface trust KEY` on it")
            exit_status = 1
    if not results:
        print(
            "this host has no known doors; "
            "each door trusts the old key until the next deploy reaches it"
        )
    return exit_status


def _compute_current_fingerprint() -> str:
    return compute_fingerprint(get_public_key(load_signing_key()))

"""edgeface trust: list or change the keys whose bundles this door installs."""

import argparse

from edgeface.bundle.signing import compute_fingerprint
from edgeface.bundle.trust import parse_public_key, read_trusted_keys
from edgeface.cli.common.output import print_stderr
from edgeface.common.errors import MissingResourceError, UsageError
from edgeface.config.file import add_config_argument, load_config
from edgeface.provision.trusted_keys import get_untrusted_signer_warnings, update_trusted_keys
from edgeface.storage.door.audit import get_command_actor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface trust` to `parser`."""
    parser.add_argument(
        "key", nargs="?", metavar="KEY", help="a public key, as printed by `edgeface key`"
    )
    action_group = parser.add_mutually_exclusive_group()
    action_group.add_argument("--only", action="store_true", help="stop trusting every other key")
    action_group.add_argument("--remove", action="store_true", help="stop trusting this key")
    add_config_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    """Update the trusted keys if `args.key` is specified, then list them."""
    state_dir = load_config(args.config).state_dir
    if args.key is not None:
        key, trusted_keys = parse_public_key(args.key), read_trusted_keys(state_dir)
        if args.remove and key not in trusted_keys:
            raise MissingResourceError(
                f"this door does not trust key {compute_fingerprint(key)}; "
                "`edgeface trust` lists the trusted keys",
                fingerprint=compute_fingerprint(key),
            )
        keys_to_add, keys_to_remove = (
            ([], [key]) if args.remove else ([key], list(trusted_keys) if args.only else [])
        )
        update_trusted_keys(state_dir, keys_to_add, keys_to_remove, get_command_actor())
    elif args.only or args.remove:
        raise UsageError(
            f"{'--only' if args.only else '--remove'} requires KEY, a public key as printed by "
            "`edgeface key`"
        )
    lines = [
        f"{key.hex()}  (key {compute_fingerprint(key)})"
        for key in sorted(read_trusted_keys(state_dir))
    ]
    print("\n".join(lines) or "this door trusts no key")
    for warning in get_untrusted_signer_warnings(state_dir):
        print_stderr(f"note: {warning}")
    return 0

"""edgeface token: create, list or revoke the console's API tokens."""

import argparse
from datetime import UTC, datetime

from edgeface.access.timestamps import format_timestamp
from edgeface.cli.common.output import print_json, print_text
from edgeface.cli.common.site import create_subcommand_adder
from edgeface.site.site_discovery import open_site, select_photo_directory
from edgeface.storage.console import tokens
from edgeface.storage.console.database import ConsoleDatabase
from edgeface.storage.door.audit import get_command_actor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommands of `edgeface token` to `parser`."""
    add_subcommand = create_subcommand_adder(parser, _list_tokens)
    parser.set_defaults(json=False)
    create_parser = add_subcommand("create", _create_token, "create a token and print it, once")
    create_parser.add_argument("name", metavar="NAME", help="a unique name, which the logs show")
    create_parser.add_argument(
        "--scopes",
        required=True,
        action="append",
        metavar="A,B",
        help=f"comma-separated, from: {', '.join(tokens.SCOPES)}",
    )
    add_subcommand("list", _list_tokens, "list the tokens, without their secrets").add_argument(
        "--json", action="store_true"
    )
    add_subcommand("revoke", _revoke_token, "revoke a token").add_argument("name", metavar="NAME")


def run_command(args: argparse.Namespace) -> int:
    """Dispatch to the subcommand selected in `args` and return its exit status."""
    exit_status: int = args.action(args)
    return exit_status


def _create_token(args: argparse.Namespace) -> int:
    scopes = " ".join(args.scopes).replace(",", " ").split()
    with _open_database(args, create=True) as database:
        print_text(tokens.create_token(database, args.name, scopes, get_command_actor()))
    return 0


def _list_tokens(args: argparse.Namespace) -> int:
    with _open_database(args) as database:
        api_tokens = tokens.list_tokens(database)
    for token in api_tokens:
        last_used_time = token.last_used_time
        if args.json:
            print_json(
                {
                    "name": token.name,
                    "scopes": list(token.scopes),
                    "owner": token.created_by,
                    "created": _format_iso_time(token.created_time),
                    "last_used": _format_iso_time(last_used_time) if last_used_time else None,
                }
            )
        else:
            last_use = format_timestamp(last_used_time, None) if last_used_time else "never"
            print_text(
                f"{token.name}: {','.join(token.scopes)} "
                f"(owner {token.created_by}, last used {last_use})"
            )
    return 0


def _revoke_token(args: argparse.Namespace) -> int:
    with _open_database(args) as database:
        token = tokens.require_token(database, args.name)
        tokens.revoke_token(database, token.id, get_command_actor())
    print_text(f"the token {token.name} is revoked")
    return 0


def _format_iso_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")


def _open_database(args: argparse.Namespace, *, create: bool = False) -> ConsoleDatabase:
    site = open_site(select_photo_directory(args.photos, create=create), get_command_actor())
    return ConsoleDatabase(site.state_dir)

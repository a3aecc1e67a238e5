"""edgeface card: block or unblock an access card."""

import argparse

from edgeface.cli.common.output import print_json, print_text
from edgeface.cli.common.site import create_subcommand_adder, open_site_from_args, push_access_list
from edgeface.site import cards, doors
from edgeface.site.people import NotFoundError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommands of `edgeface card` to `parser`."""
    add_subcommand = create_subcommand_adder(parser, _list_blocked_cards)
    parser.add_argument("--json", action="store_true", help="print one JSON object per card")
    subparser = add_subcommand("list", _list_blocked_cards, "list the blocked cards (the default)")
    subparser.add_argument("--json", action="store_true", default=argparse.SUPPRESS)
    for name, handler, summary in (
        ("block", _block_card, "deny a card at every door, whoever it is assigned to"),
        ("unblock", _unblock_card, "allow a blocked card to be used or assigned again"),
    ):
        add_subcommand(name, handler, summary).add_argument("number", metavar="NUMBER")


def run_command(args: argparse.Namespace) -> int:
    """Dispatch to the subcommand selected in `args` and return its exit status."""
    exit_status: int = args.action(args)
    return exit_status


def _list_blocked_cards(args: argparse.Namespace) -> int:
    snapshot = open_site_from_args(args).read_snapshot()
    for block in cards.list_blocked_cards(snapshot):
        name = snapshot.people[block.holder].name if block.holder else None
        if args.json:
            print_json({"card": block.number, "reason": block.reason, "name": name})
        else:
            holder_suffix = f" ({name})" if name else ""
            print_text(f"{block.number or 'unknown number'}: {block.reason}{holder_suffix}")
    return 0


def _block_card(args: argparse.Namespace) -> int:
    site = open_site_from_args(args)
    changes = cards.block_card(site, args.number)
    print_text(f"card {args.number}: blocked")
    return push_access_list(site, changes)


def _unblock_card(args: argparse.Namespace) -> int:
    site = open_site_from_args(args)
    try:
        changes = cards.unblock_card(site, args.number)
    except NotFoundError:
        doors.push_access_list(site)  # a door may have an unreported card block
        changes = cards.unblock_card(site, args.number)
    print_text(f"card {args.number}: unblocked")
    return push_access_list(site, changes)

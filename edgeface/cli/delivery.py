"""edgeface delivery: issue a temporary PIN to a courier."""

import argparse
import time

from edgeface.cli.common.output import print_json, print_stderr, print_text
from edgeface.cli.common.period_arguments import add_period_arguments, parse_period_arguments
from edgeface.cli.common.site import (
    create_subcommand_adder,
    describe_access_status,
    open_site_from_args,
    parse_names_argument,
    push_access_list,
)
from edgeface.site import deliveries

_DEFAULT_VALIDITY_SECONDS = 24 * 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommands of `edgeface delivery` to `parser`."""
    add_subcommand = create_subcommand_adder(parser, _list_deliveries)
    parser.add_argument("--json", action="store_true", help="print one JSON object per delivery")
    subparser = add_subcommand(
        "list", _list_deliveries, "list the deliveries, without their PINs (the default)"
    )
    subparser.add_argument("--json", action="store_true", default=argparse.SUPPRESS)
    subparser = add_subcommand(
        "add", _issue_delivery, "issue a PIN (default: single use, valid for one day)"
    )
    subparser.add_argument(
        "name", metavar="NAME", help="name for the audit log, such as 'Parcel 17'"
    )
    add_period_arguments(subparser, required=False)
    subparser.add_argument(
        "--reusable", action="store_true", help="allow repeated use until the PIN expires"
    )
    subparser.add_argument(
        "--doors",
        type=parse_names_argument,
        default="all",
        metavar="A,B",
        help="door names; a one-time PIN has exactly one (default: all doors)",
    )
    subparser.add_argument("--hours", help="schedule, such as 08:00-18:00")
    add_subcommand("cancel", _cancel_delivery, "cancel a PIN").add_argument("name", metavar="NAME")


def run_command(args: argparse.Namespace) -> int:
    """Dispatch to the subcommand selected in `args` and return its exit status."""
    exit_status: int = args.action(args)
    return exit_status


def _list_deliveries(args: argparse.Namespace) -> int:
    snapshot = open_site_from_args(args).read_snapshot()
    for delivery in deliveries.list_deliveries(snapshot):
        if args.json:
            field_names = ("id", "name", "since", "until", "once")
            print_json(
                {name: getattr(delivery, name) for name in field_names}
                | {"doors": delivery.access_attributes.doors, "used": delivery.is_consumed}
            )
        else:
            print_text(
                f"{delivery.name}: {', '.join(describe_access_status(snapshot, delivery)[1])}"
            )
    return 0


def _issue_delivery(args: argparse.Namespace) -> int:
    site, (start_time, end_time) = open_site_from_args(args), parse_period_arguments(args, None)
    delivery, pin = deliveries.issue_delivery(
        site,
        args.name,
        since=start_time,
        until=end_time or (start_time or time.time()) + _DEFAULT_VALIDITY_SECONDS,
        once=not args.reusable,
        doors=args.doors,
        schedule=args.hours,
    )
    print_text(
        f"{delivery.name}: "
        f"PIN {pin} ({', '.join(describe_access_status(site.read_snapshot(), delivery)[1])})"
    )
    print_stderr('the PIN is accepted at doors whose `[reader] without_face` includes "pin"')
    return push_access_list(site)


def _cancel_delivery(args: argparse.Namespace) -> int:
    site = open_site_from_args(args)
    print_text(f"{deliveries.cancel_delivery(site, args.name).name}: cancelled")
    return push_access_list(site)

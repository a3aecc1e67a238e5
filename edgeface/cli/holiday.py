"""edgeface holiday: override schedules on specific dates."""

import argparse

import msgspec

from edgeface.access.access_list import Holiday
from edgeface.cli.common.output import print_json, print_text
from edgeface.cli.common.site import (
    add_dry_run_argument,
    change_site,
    create_subcommand_adder,
    open_site_from_args,
    parse_date_argument,
    parse_names_argument,
)
from edgeface.site import groups
from edgeface.site.groups import format_name_selection
from edgeface.storage.site.database import Site


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommands of `edgeface holiday` to `parser`."""
    add_subcommand = create_subcommand_adder(parser, _list_holidays)
    parser.add_argument("--json", action="store_true", help="print one JSON object per holiday")
    subparser = add_subcommand("list", _list_holidays, "list the holidays by date (the default)")
    subparser.add_argument("--json", action="store_true", default=argparse.SUPPRESS)
    subparser = add_subcommand(
        "add", _add_holiday, "deny access or apply another schedule on specific dates"
    )
    subparser.add_argument("name", metavar="NAME")
    subparser.add_argument("first_day", type=parse_date_argument, metavar="DATE")
    subparser.add_argument("last_day", type=parse_date_argument, nargs="?", metavar="LAST_DATE")
    subparser.add_argument(
        "--hours", default="never", help="schedule, such as 10:00-14:00 (default: closed)"
    )
    subparser.add_argument(
        "--groups",
        type=parse_names_argument,
        default="all",
        metavar="A,B",
        help="replace the schedules of these groups (default: restrict all schedules)",
    )
    subparser.add_argument("--doors", type=parse_names_argument, default="all", metavar="A,B")
    add_dry_run_argument(subparser)
    subparser = add_subcommand("delete", _delete_holiday, "delete a holiday")
    subparser.add_argument("name", metavar="NAME")
    add_dry_run_argument(subparser)


def run_command(args: argparse.Namespace) -> int:
    """Dispatch to the subcommand selected in `args` and return its exit status."""
    exit_status: int = args.action(args)
    return exit_status


def _list_holidays(args: argparse.Namespace) -> int:
    for holiday in sorted(
        open_site_from_args(args).read_snapshot().holidays.values(),
        key=lambda holiday: holiday.first_day,
    ):
        if args.json:
            print_json(msgspec.to_builtins(holiday))
        else:
            _print_holiday(holiday)
    return 0


def _add_holiday(args: argparse.Namespace) -> int:
    date_range = args.first_day, args.last_day or args.first_day
    holiday = Holiday(args.name, *date_range, args.hours, args.groups, args.doors)

    def add_holiday(site: Site) -> None:
        groups.set_holiday(site, holiday, may_replace=False)
        _print_holiday(holiday)

    return change_site(args, add_holiday)


def _delete_holiday(args: argparse.Namespace) -> int:
    return change_site(args, lambda site: groups.delete_holiday(site, args.name))


def _print_holiday(holiday: Holiday) -> None:
    dates_text = " to ".join(map(str, sorted({holiday.first_day, holiday.last_day})))
    print_text(
        f"{holiday.name}: {dates_text}, {'closed' if holiday.hours == 'never' else holiday.hours} "
        f"(groups: {format_name_selection(holiday.groups)}; "
        f"doors: {format_name_selection(holiday.doors)})"
    )

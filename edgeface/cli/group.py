"""edgeface group: set a group's doors, schedule and members."""

import argparse
import functools

from msgspec.structs import asdict, replace

from edgeface.access.access_list import Group
from edgeface.cli.common.output import print_json, print_text
from edgeface.cli.common.site import (
    add_dry_run_argument,
    change_site,
    create_subcommand_adder,
    open_site_from_args,
    parse_names_argument,
)
from edgeface.common.errors import UsageError
from edgeface.common.names import normalize_name
from edgeface.site import groups, people
from edgeface.site.groups import format_name_selection
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import PersonRecord


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommands of `edgeface group` to `parser`."""
    add_subcommand = create_subcommand_adder(parser, _list_groups)
    parser.add_argument("--json", action="store_true", help="print one JSON object per group")
    subparser = add_subcommand(
        "list", _list_groups, "list the groups and their members (the default)"
    )
    subparser.add_argument("--json", action="store_true", default=argparse.SUPPRESS)
    subparser = add_subcommand("set", _set_group, "create or update a group")
    subparser.epilog = "Once a site has a group, people who are in no group are denied access."
    subparser.add_argument("name", metavar="NAME")
    subparser.add_argument(
        "--doors", type=parse_names_argument, metavar="A,B", help="door names, or 'all'"
    )
    subparser.add_argument("--hours", help="schedule, such as 'Mon-Fri 08:00-18:00', or 'always'")
    subparser.add_argument(
        "--ignores-holidays",
        action=argparse.BooleanOptionalAction,
        help="exempt the group from site-wide holidays",
    )
    membership_options = subparser.add_mutually_exclusive_group()
    membership_options.add_argument(
        "--add", nargs="+", default=[], metavar="NAME", help="add these people to the group"
    )
    membership_options.add_argument(
        "--everyone", action="store_true", help="add all current people to the group"
    )
    add_dry_run_argument(subparser)
    subparser = add_subcommand("rename", _rename_group, "rename a group, keeping its rules")
    subparser.add_argument("name", metavar="NAME")
    subparser.add_argument("new_name", metavar="NEW_NAME")
    add_dry_run_argument(subparser)
    subparser = add_subcommand("delete", _delete_group, "delete a group")
    subparser.add_argument("name", metavar="NAME")
    add_dry_run_argument(subparser)


def run_command(args: argparse.Namespace) -> int:
    """Dispatch to the subcommand selected in `args` and return its exit status."""
    exit_status: int = args.action(args)
    return exit_status


def _list_groups(args: argparse.Namespace) -> int:
    snapshot = open_site_from_args(args).read_snapshot()
    members_by_group = groups.index_group_members(snapshot)
    for group in snapshot.groups.values():
        members = members_by_group[group.name]
        if args.json:
            print_json({**asdict(group), "members": [person.name for person in members]})
        else:
            _print_group(group, members)
    return 0


def _set_group(args: argparse.Namespace) -> int:
    return change_site(args, functools.partial(_save_group, args), create=True)


def _save_group(args: argparse.Namespace, site: Site) -> None:
    snapshot, field_names = site.read_snapshot(), ("doors", "hours", "ignores_holidays")
    specified_fields = {
        name: value for name in field_names if (value := getattr(args, name)) is not None
    }
    existing_group = snapshot.groups.get(normalize_name(args.name))
    if existing_group is None and not specified_fields.keys() >= {"doors", "hours"}:
        missing_options = [f"--{key}" for key in ("doors", "hours") if key not in specified_fields]
        raise UsageError(
            f"new group {args.name[:40]!r} requires --doors and --hours, but lacks "
            f"{' and '.join(missing_options)}; use 'all' and 'always' for no restriction"
        )
    group = (
        replace(existing_group, **specified_fields)
        if existing_group
        else Group(args.name, **specified_fields)
    )
    new_member_ids = [people.resolve_person(site, name).id for name in args.add]
    if args.everyone:
        new_member_ids = [
            person.id
            for person in people.search_people(snapshot)
            if "groups" not in person.roster_field_names
        ]
    groups.set_group(site, group, new_member_ids)
    group = groups.find_group(snapshot := site.read_snapshot(), args.name)
    _print_group(group, groups.index_group_members(snapshot)[group.name])


def _rename_group(args: argparse.Namespace) -> int:
    return change_site(args, lambda site: groups.rename_group(site, args.name, args.new_name))


def _delete_group(args: argparse.Namespace) -> int:
    return change_site(args, lambda site: groups.delete_group(site, args.name))


def _print_group(group: Group, members: list[PersonRecord]) -> None:
    schedule_text = group.hours + (", holidays too" if group.ignores_holidays else "")
    member_names = ", ".join(person.name for person in members) or "nobody"
    print_text(
        f"{group.name} (doors: {format_name_selection(group.doors)}; {schedule_text}): "
        f"{member_names}"
    )

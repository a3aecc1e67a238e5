"""edgeface door: list, add, rename, move or delete the site's doors."""

import argparse
from collections.abc import Callable

from edgeface.cli.common.output import print_json, print_stderr, print_text
from edgeface.cli.common.site import (
    add_dry_run_argument,
    change_site,
    create_subcommand_adder,
    ignore_interrupts,
    open_site_from_args,
    print_changes,
    print_push_results,
)
from edgeface.site import door_names, doors
from edgeface.site.access_evaluation import record_change
from edgeface.storage.site.database import Site


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommands of `edgeface door` to `parser`."""
    add_subcommand = create_subcommand_adder(parser, _list_doors)
    parser.add_argument("--json", action="store_true", help="print one JSON object per door")
    subparser = add_subcommand("list", _list_doors, "list the doors and addresses (the default)")
    subparser.add_argument("--json", action="store_true", default=argparse.SUPPRESS)
    subparser = add_subcommand("add", _add_door, "add a door before its first deploy")
    subparser.add_argument("name", metavar="NAME", help="its `[door] name`")
    subparsers = {
        name: add_subcommand(name, handler, summary)
        for name, handler, summary in (
            ("rename", _rename_door, "rename a door, keeping its rules"),
            ("move", _move_door, "give a door's rules to the device at another address"),
            ("delete", _delete_door, "delete a door that no rule names; it then admits nobody"),
        )
    }
    for subparser in subparsers.values():
        subparser.add_argument("door", metavar="DOOR", help="its name or address")
        add_dry_run_argument(subparser)
    subparsers["rename"].add_argument("new_name", metavar="NEW_NAME")
    subparsers["move"].add_argument("address", metavar="ADDRESS")
    for name in ("move", "delete"):
        subparsers[name].add_argument(
            "--gone",
            action="store_true",
            help="the old device no longer exists: remove it even if it cannot be reached",
        )


def run_command(args: argparse.Namespace) -> int:
    """Dispatch to the subcommand selected in `args` and return its exit status."""
    exit_status: int = args.action(args)
    return exit_status


def _list_doors(args: argparse.Namespace) -> int:
    snapshot = open_site_from_args(args).read_snapshot()
    rows = [
        (door_id, name, door_names.list_addresses(snapshot, door_id))
        for door_id, name in snapshot.door_names.items()
    ]
    rows += [
        ("", door.name or address, [address])
        for address, door in snapshot.doors.items()
        if door.is_deleted
    ]
    for door_id, name, addresses in sorted(rows, key=lambda row: row[1].casefold()):
        if args.json:
            print_json(
                {"id": door_id, "name": name, "addresses": addresses, "is_deleted": not door_id}
            )
        else:
            suffix = "" if door_id else " (deleted, but may still admit people)"
            print_text(f"{name}: {', '.join(addresses) or 'not connected yet'}{suffix}")
    return 0


def _add_door(args: argparse.Namespace) -> int:
    door_names.declare_door(open_site_from_args(args, create=True), args.name)
    print_text(f"{args.name}: added; the first new door with this `[door] name` gets its rules")
    return 0


def _rename_door(args: argparse.Namespace) -> int:
    def rename_door(site: Site) -> None:
        door_id = door_names.find_door_id(snapshot := site.read_snapshot(), args.door)
        door_names.rename_door(site, door_id, args.new_name)
        if not door_names.list_addresses(snapshot, door_id):
            print_stderr("this door has not connected yet, so set its `[door] name` to match")

    return change_site(args, rename_door)


def _move_door(args: argparse.Namespace) -> int:
    return _delete_addresses(args, lambda site: door_names.move_door(site, args.door, args.address))


def _delete_door(args: argparse.Namespace) -> int:
    return _delete_addresses(args, lambda site: door_names.delete_door(site, args.door))


def _delete_addresses(args: argparse.Namespace, apply_change: Callable[[Site], list[str]]) -> int:
    """Run `apply_change`, sync the other doors, and decommission the addresses it returns."""
    if args.dry_run:
        return change_site(args, apply_change)
    addresses, changes = record_change(site := open_site_from_args(args), apply_change)
    print_changes(changes)
    other_addresses = [
        address for address in site.read_snapshot().doors if address not in addresses
    ]
    with ignore_interrupts():
        results = doors.push_access_list(site, other_addresses)
        results += doors.decommission_doors(site, addresses, is_gone=args.gone)
    return print_push_results(site, results)

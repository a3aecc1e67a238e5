"""edgeface schedule: set a person's weekly schedule."""

import argparse

from edgeface.cli.common.person_editing import (
    add_member_arguments,
    clear_local_override,
    edit_member_at_door,
    edit_member_at_site,
)
from edgeface.cli.common.scope import is_site_scope
from edgeface.common.errors import UsageError
from edgeface.storage.door import members
from edgeface.storage.door.audit import get_command_actor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface schedule` to `parser`."""
    add_member_arguments(parser)
    parser.add_argument(
        "hours",
        nargs="*",
        metavar="HOURS",
        help="such as 'Mon-Fri 08:00-18:00; Sat 22:00-02:00', or 'always'; "
        "omit to print the current schedule",
    )
    parser.add_argument(
        "--clear", action="store_true", help="remove the schedule set by this command"
    )


def run_command(args: argparse.Namespace) -> int:
    """Set, clear or print the schedule of `args.name`, site-wide or at this door."""
    if args.clear and args.hours:
        raise UsageError(
            f"HOURS and --clear are mutually exclusive, got HOURS {' '.join(args.hours)[:40]!r}"
        )
    schedule, is_change = " ".join(args.hours) if args.hours else None, args.clear or args.hours
    if is_site_scope(args):
        clear_local_override(
            args,
            lambda database, access: members.set_schedule(
                database, access, None, get_command_actor()
            ),
        )
        return (
            edit_member_at_site(args, schedule=schedule) if is_change else edit_member_at_site(args)
        )
    with edit_member_at_door(args) as (_, database, access):
        if is_change:
            members.set_schedule(database, access, schedule, get_command_actor())
    return 0

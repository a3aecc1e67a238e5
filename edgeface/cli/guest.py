"""edgeface guest: grant a person temporary access."""

import argparse

from edgeface.cli.common.period_arguments import add_period_arguments, parse_period_arguments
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
    """Add the arguments of `edgeface guest` to `parser`."""
    add_member_arguments(parser)
    end_group = add_period_arguments(parser, required=True)
    end_group.add_argument("--clear", action="store_true", help="remove the guest period")


def run_command(args: argparse.Namespace) -> int:
    """Set or clear the guest period of `args.name`, site-wide or at this door."""
    if args.clear and args.since:
        raise UsageError(
            f"--clear and --from are mutually exclusive, got --from {args.since[:40]!r}"
        )
    if is_site_scope(args):
        from edgeface.site.deliveries import get_default_start_time

        clear_local_override(
            args,
            lambda database, access: members.set_guest_period(
                database, access, None, None, get_command_actor(), None
            ),
        )
        start_time, end_time = parse_period_arguments(args, None)
        return edit_member_at_site(
            args,
            since=start_time or (get_default_start_time() if args.duration else None),
            until=end_time,
        )
    with edit_member_at_door(args) as (config, database, access):
        zone = config.door.zone_info
        members.set_guest_period(
            database, access, *parse_period_arguments(args, zone), get_command_actor(), zone
        )
    return 0

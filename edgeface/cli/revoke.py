"""edgeface revoke: revoke a person's access immediately."""

import argparse

from edgeface.cli.common.person_editing import (
    add_member_arguments,
    edit_member_at_door,
    resolve_site_member,
)
from edgeface.cli.common.scope import is_site_scope
from edgeface.common.errors import InvalidStateError
from edgeface.storage.door import revocations
from edgeface.storage.door.audit import get_command_actor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface revoke` to `parser`."""
    add_member_arguments(parser)
    action_group = parser.add_mutually_exclusive_group()
    action_group.add_argument(
        "--note", default="", metavar="TEXT", help="the reason, for the audit log"
    )
    action_group.add_argument("--undo", action="store_true", help="reinstate the person's access")


def run_command(args: argparse.Namespace) -> int:
    """Revoke or reinstate the access of `args.name`, site-wide or at this door."""
    if is_site_scope(args):
        return _run_site_command(args)
    with edit_member_at_door(args) as (_, database, access):
        if not args.undo:
            revocations.revoke_access(
                database, access.id, access.name, get_command_actor(), args.note
            )
        elif access.is_revoked_locally:
            revocations.reinstate_access(database, access.id, access.name, get_command_actor())
    return 0


def _run_site_command(args: argparse.Namespace) -> int:
    from edgeface.cli.common.site import print_person_and_push, push_reinstatement
    from edgeface.site import people
    from edgeface.site.site_discovery import describe_unknown_doors

    site, person_id = resolve_site_member(args)
    if args.undo:
        people.reinstate_person(site, person_id)
        return push_reinstatement(site, person_id)
    people.revoke_person(site, person_id, args.note)
    exit_status = print_person_and_push(site, person_id)
    if reason := describe_unknown_doors(site):
        raise InvalidStateError(
            f"NOT IN FORCE at any door: {reason}. The revocation is saved; if the site has a "
            "door, run `edgeface recover DOOR`"
        )
    return exit_status

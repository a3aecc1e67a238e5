"""edgeface pin: set a person's PIN."""

import argparse

from edgeface.access.effective_access import EffectiveAccess
from edgeface.access.passcodes import MIN_IDENTIFYING_DIGITS, PIN_ROUNDS, hash_passcode
from edgeface.cli.common.person_editing import (
    add_member_arguments,
    clear_local_override,
    edit_member_at_door,
    edit_member_at_site,
    resolve_site_member,
)
from edgeface.cli.common.scope import is_site_scope
from edgeface.cli.common.secret_input import read_secret
from edgeface.common.errors import InvalidValueError
from edgeface.storage.door import access_lists, members
from edgeface.storage.door.audit import get_command_actor
from edgeface.storage.door.database import DoorDatabase


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface pin` to `parser`."""
    add_member_arguments(parser)
    parser.add_argument("--clear", action="store_true", help="remove the person's PIN")
    parser.epilog = f"{parser.epilog} Without a terminal the PIN is read from standard input."


def run_command(args: argparse.Namespace) -> int:
    """Set or clear the PIN of `args.name`, site-wide or at this door."""
    if is_site_scope(args):
        resolve_site_member(args)  # reject an unknown name before prompting for the PIN
        clear_local_override(
            args,
            lambda database, access: members.set_pin(database, access, None, get_command_actor()),
        )
        return edit_member_at_site(args, pin=None if args.clear else read_secret("PIN"))
    with edit_member_at_door(args) as (_, database, access):
        pin = None if args.clear else read_secret("PIN")
        if pin and "pin" in access.member.mode:
            _validate_identifying_pin(database, access, pin)
        members.set_pin(database, access, pin, get_command_actor())
    return 0


def _validate_identifying_pin(database: DoorDatabase, access: EffectiveAccess, pin: str) -> None:
    """Require `pin` to be unique and to have at least `MIN_IDENTIFYING_DIGITS` digits."""
    if len(pin) < MIN_IDENTIFYING_DIGITS:
        raise InvalidValueError(
            f"a PIN used without a face must have at least {MIN_IDENTIFYING_DIGITS} digits, got "
            f"{len(pin)}",
            min_digits=MIN_IDENTIFYING_DIGITS,
        )
    pin_hash = hash_passcode(
        pin, bytes.fromhex(access_lists.get_site_id(database) or ""), PIN_ROUNDS
    )
    if any(
        holder.id != access.id for holder in access_lists.find_holders_by_pin(database, pin_hash)
    ):
        raise InvalidValueError(
            "the PIN is in use; a PIN used without a face must be unique, so choose another "
            f"for {access.name!r}"
        )

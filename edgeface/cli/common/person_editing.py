"""Helpers for the commands that edit one person, either site-wide or at one door."""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from edgeface.access.effective_access import EffectiveAccess
from edgeface.cli.common.active_door import load_active_config
from edgeface.cli.common.output import print_stderr, print_text
from edgeface.cli.common.scope import add_photos_argument
from edgeface.common.errors import EdgefaceError
from edgeface.config.file import add_config_argument, find_config, load_config
from edgeface.config.schema import Config
from edgeface.service.door_conditions import get_door_conditions
from edgeface.service.formatting import format_access_summary
from edgeface.storage.door import access_lists
from edgeface.storage.door.database import DoorDatabase

if TYPE_CHECKING:
    from edgeface.storage.site.database import Site


def add_member_arguments(parser: argparse.ArgumentParser) -> None:
    """Add NAME and the scope options --photos and --config to `parser`."""
    parser.add_argument("name", metavar="NAME")
    add_photos_argument(parser)
    add_config_argument(parser)
    parser.epilog = (
        "On the admin host, this updates the site and pushes the change to all its doors. "
        "On a door, it updates only that door."
    )


@contextlib.contextmanager
def edit_member_at_door(
    args: argparse.Namespace,
) -> Iterator[tuple[Config, DoorDatabase, EffectiveAccess]]:
    """Yield the door's config, database and the access of `args.name`; then print its status."""
    config = load_active_config(args.config)
    with DoorDatabase(config.state_dir, create=False) as database:
        access = access_lists.resolve_person(database, args.name)
        yield config, database, access
        access, conditions = (
            access_lists.resolve_person(database, access.id),
            get_door_conditions(config, database),
        )
        print_text(
            format_access_summary(access, config.build_rules(), conditions, config.door.zone_info)
        )
    if find_config(args.config) is None:
        print_stderr(
            "warning: no door.toml was found, so this applies only to `edgeface run` on this "
            "computer; for a real door, run the command on that door, or pass --photos for its site"
        )


def clear_local_override(
    args: argparse.Namespace, clear_override: Callable[[DoorDatabase, EffectiveAccess], None]
) -> None:
    """Apply `args.clear` to the local door's override too, by calling `clear_override`.

    Applies only on a host that is both admin host and door.
    """
    if args.clear and not args.photos and find_config():
        with (
            contextlib.suppress(EdgefaceError),
            DoorDatabase(load_config().state_dir, create=False) as database,
        ):
            clear_override(database, access_lists.resolve_person(database, args.name))


def resolve_site_member(args: argparse.Namespace) -> tuple[Site, str]:
    """Return the site and the id of the person named by `args.name`."""
    from edgeface.cli.common.site import open_site_from_args
    from edgeface.site.people import resolve_person

    site = open_site_from_args(args)
    return site, resolve_person(site, args.name).id


def edit_member_at_site(args: argparse.Namespace, **fields: Any) -> int:
    """Apply `PersonEdit` `fields` to `args.name`, push the access list; return the exit status.

    With no `fields`, only print the person's access status.
    """
    from edgeface.cli.common.site import print_person_and_push
    from edgeface.site.people import PersonEdit, update_person

    site, person_id = resolve_site_member(args)
    update_person(site, person_id, PersonEdit(**fields))
    return print_person_and_push(site, person_id, push=bool(fields))

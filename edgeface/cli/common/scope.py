"""Selection of a command's scope: the site database, or the door on this host."""

import argparse
import contextlib
from pathlib import Path

from edgeface.common.errors import EdgefaceError, UsageError
from edgeface.common.files import get_data_dir
from edgeface.config.file import find_config
from edgeface.protocol.client.connection import LOCAL_ADDRESS


def add_photos_argument(parser: argparse.ArgumentParser, default: object = None) -> None:
    """Add --photos, which selects a site by its photo directory, to `parser` with `default`."""
    parser.add_argument(
        "--photos",
        type=Path,
        default=default,
        metavar="DIR",
        help="the site's photo directory (default: the one used for training)",
    )


def is_site_scope(args: argparse.Namespace) -> bool:
    """Return whether `args` selects the site scope rather than the local door.

    Without --photos or --config, a host that is both admin host and door uses the site scope only
    if the site deploys to the local door.
    """
    if args.photos and args.config:
        raise UsageError(
            "--photos (whole site) and --config (one door) are mutually exclusive, got --photos "
            f"{args.photos} and --config {args.config}"
        )
    if args.photos or args.config:
        return bool(args.photos)
    is_door = find_config() is not None
    if is_door and not any((get_data_dir() / name).is_dir() for name in ("sites", "trained")):
        return False
    # Imported lazily, so that commands on a door do not load the site's dependencies.
    from edgeface.bundle.keyring import is_key_restored
    from edgeface.site.site_discovery import (
        list_known_photo_directories,
        open_site,
        require_no_site_missing,
    )
    from edgeface.storage.door.audit import get_command_actor

    photo_directories = list_known_photo_directories()
    if not is_door:
        if not photo_directories:
            require_no_site_missing()
        return bool(photo_directories) or is_key_restored()
    for photo_directory in photo_directories:
        # An unreadable site database must not block a revocation at the local door.
        with contextlib.suppress(EdgefaceError):
            if (
                LOCAL_ADDRESS
                in open_site(photo_directory, get_command_actor()).read_snapshot().doors
            ):
                return True
    return False

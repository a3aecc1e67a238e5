"""edgeface recover: merge a door's newer access list into a stale or lost site database."""

import argparse
from pathlib import Path

from edgeface.cli.common.output import print_stderr, print_text
from edgeface.cli.common.scope import add_photos_argument
from edgeface.cli.common.site import push_access_list
from edgeface.site.directory_import import drop_faces_without_photos
from edgeface.site.publishing import finish_pending_erasures
from edgeface.site.recovery import merge_database_copy, recover_site
from edgeface.site.site_discovery import select_photo_directory
from edgeface.storage.door.audit import get_command_actor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface recover` to `parser`."""
    parser.add_argument(
        "door",
        metavar="DOOR",
        help="a door of the site, such as pi@door, or a conflicted copy of the file register.db",
    )
    parser.add_argument(
        "--drop-missing-faces",
        action="store_true",
        help="end face access for recovered people whose photos are lost, so that training works",
    )
    add_photos_argument(parser)
    parser.epilog = (
        "Use this after restoring the photo directory from a backup. Every revocation, blocked "
        "card and erasure in either copy is kept, and the result is sent to all the site's doors."
    )


def run_command(args: argparse.Namespace) -> int:
    """Merge the access list of `args.door` and push it. Return 1 if a door is not updated."""
    photo_directory, actor = select_photo_directory(args.photos), get_command_actor()
    if args.door.endswith(".db") and Path(args.door).is_file():
        result = merge_database_copy(photo_directory, Path(args.door).resolve(), actor)
    else:
        result = recover_site(photo_directory, args.door, actor)
    if args.drop_missing_faces:
        drop_faces_without_photos(result.site)
    if result.changes is None:
        print_text(f"the site already has every change that {args.door} has")
    exit_status = push_access_list(result.site, result.changes)
    for warning in (*result.warnings, *finish_pending_erasures(result.site)):
        print_stderr(f"warning: {warning}")
    return exit_status

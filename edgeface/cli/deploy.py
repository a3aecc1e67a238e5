"""edgeface deploy: install a bundle on doors over ssh."""

import argparse
from pathlib import Path

from edgeface.bundle.archive import parse_manifest, read_bundle_bytes
from edgeface.cli.common.door_results import print_door_results
from edgeface.cli.common.output import print_stderr
from edgeface.cli.common.scope import add_photos_argument
from edgeface.cli.common.site import format_changes, open_site_from_args, print_deleted_doors
from edgeface.common.errors import InvalidValueError, OperationFailedError, UsageError
from edgeface.protocol.client.deploy import deploy_standalone_bundle
from edgeface.protocol.client.known_doors import (
    delete_known_door,
    find_doors_with_bundle,
    load_known_doors,
)
from edgeface.site import doors
from edgeface.site.people import NotFoundError
from edgeface.site.publishing import publish_site
from edgeface.site.site_discovery import (
    find_site_for_bundle,
    list_known_photo_directories,
    open_site,
)
from edgeface.storage.door.audit import get_command_actor
from edgeface.storage.site.database import Site


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface deploy` to `parser`."""
    parser.usage = "%(prog)s [options] [BUNDLE [DOOR ...]]\n       %(prog)s --forget DOOR"
    parser.add_argument(
        "bundle",
        nargs="?",
        type=Path,
        metavar="BUNDLE",
        help="default: update all the site's doors",
    )
    parser.add_argument(
        "doors",
        nargs="*",
        metavar="DOOR",
        help="user@host, ssh://user@host:port, a Host from your ssh configuration, or 'local' "
        "(default: the doors that this bundle was deployed to before)",
    )
    parser.add_argument(
        "--replace",
        action="store_true",
        help="overwrite a door's access list even if it belongs to another site, or has changes "
        "that this site database lacks",
    )
    parser.add_argument(
        "--train", action="store_true", help="train first if the photos have changed"
    )
    add_photos_argument(parser)
    parser.add_argument(
        "--forget",
        metavar="DOOR",
        help="remove a decommissioned door, as `door delete --gone` does",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per door")
    parser.epilog = (
        "EDGEFACE_SSH replaces the ssh command, as in 'ssh -i KEY'. EDGEFACE_REMOTE_COMMAND "
        "replaces the command run on the door, as in '/path/to/edgeface remote --config FILE'."
    )


def run_command(args: argparse.Namespace) -> int:
    """Deploy `args.bundle` or the site, or remove door `args.forget`. Return 1 if a door failed."""
    if args.forget is not None:
        if args.bundle:
            raise UsageError(
                f"BUNDLE and --forget are mutually exclusive, got BUNDLE {args.bundle}"
            )
        return _remove_door(args)
    if args.bundle is None:
        return _deploy_site(args)
    if args.train:
        raise UsageError(
            f"--train applies to the whole site and takes no BUNDLE, got {args.bundle}"
        )
    manifest = parse_manifest(read_bundle_bytes(args.bundle), str(args.bundle))
    access_list = manifest.access
    site = (
        open_site_from_args(args)
        if args.photos
        else find_site_for_bundle(args.bundle, access_list, get_command_actor())
    )
    if site and access_list.site and not site.has_revision(access_list.revision):
        raise InvalidValueError(
            f"bundle {args.bundle} was not trained from photo directory {site.photo_directory}",
            bundle=args.bundle,
            photo_directory=site.photo_directory,
        )
    addresses = args.doors or _list_default_addresses(site, args.bundle)
    if not addresses:
        raise UsageError(
            f"bundle {args.bundle} has not been deployed before; specify a DOOR, such as pi@door"
        )
    if site:
        results = doors.deploy_bundle(site, args.bundle, manifest, addresses, replace=args.replace)
    else:
        if access_list.site:
            print_stderr(
                "the bundle's site database is not on this host, so it is deployed with the "
                "access list that it was trained with"
            )
        results = deploy_standalone_bundle(
            args.bundle, access_list, addresses, replace=args.replace
        )
    return print_door_results(results, args.json)


def _deploy_site(args: argparse.Namespace) -> int:
    site = open_site_from_args(args)
    doors.restore_missing_doors(site)
    if not site.read_snapshot().doors:
        raise UsageError(
            f"the site at {site.photo_directory} has no doors yet; "
            "specify a BUNDLE and a DOOR, such as pi@door"
        )
    publish_result = publish_site(site, replace=args.replace, train=args.train)
    for line in format_changes(publish_result.changes) if publish_result.changes else ():
        print_stderr(line)
    for warning in publish_result.warnings:
        print_stderr(f"warning: {warning}")
    exit_status = print_door_results(publish_result.door_results, args.json)
    print_deleted_doors(site, publish_result.door_results)
    if publish_result.error_message:
        raise OperationFailedError(publish_result.error_message)
    return exit_status


def _list_default_addresses(site: Site | None, bundle_path: Path) -> list[str]:
    """Return the addresses of doors that received `bundle_path`, or have no bundle yet."""
    if site is None:
        return find_doors_with_bundle(bundle_path)
    door_records = site.read_snapshot().doors.values()
    return [
        door.address
        for door in door_records
        if door.bundle in (site.build_stored_path(bundle_path), None) and not door.is_deleted
    ]


def _remove_door(args: argparse.Namespace) -> int:
    photo_directories = [args.photos] if args.photos else list_known_photo_directories()
    sites = [
        open_site(photo_directory, get_command_actor()) for photo_directory in photo_directories
    ]
    sites_with_door = [site for site in sites if args.forget in site.read_snapshot().doors]
    for site in sites_with_door:
        doors.remove_door(site, args.forget)
        print_door_results(doors.decommission_doors(site, [args.forget], is_gone=True), args.json)
    if not delete_known_door(args.forget) and not sites_with_door:
        known_addresses = {
            *load_known_doors(),
            *(door for site in sites for door in site.read_snapshot().doors),
        }
        raise NotFoundError(
            f"unknown door {args.forget!r} for --forget; "
            f"known doors: {', '.join(sorted(known_addresses)) or 'none'}",
            address=args.forget,
        )
    return 0

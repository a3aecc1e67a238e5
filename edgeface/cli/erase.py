"""edgeface erase: erase a person's data from the site and all doors, and print a receipt."""

import argparse
import os
from datetime import datetime
from pathlib import Path

from edgeface.bundle.keyring import is_key_restored
from edgeface.bundle.manifest import derive_legacy_person_id
from edgeface.bundle.signing import get_public_key, get_signing_key_path, load_signing_key
from edgeface.bundle.trust import read_trusted_keys
from edgeface.cli.common import prompts
from edgeface.cli.common.output import print_json, print_text
from edgeface.cli.common.site import ignore_interrupts
from edgeface.common.errors import EdgefaceError, InvalidValueError, UsageError
from edgeface.config.file import ConfigError, add_config_argument, load_config
from edgeface.config.schema import Config
from edgeface.protocol.client.connection import LOCAL_ADDRESS
from edgeface.provision import erasure as door_erasure
from edgeface.service import simulation
from edgeface.site import person_erasure
from edgeface.site.file_erasure import ErasureReport
from edgeface.site.people import NotFoundError
from edgeface.site.site_discovery import (
    list_known_photo_directories,
    open_site,
    require_no_site_missing,
    select_photo_directory,
)
from edgeface.storage.door import access_lists, audit
from edgeface.storage.door.database import FILE_NAME, DoorDatabase
from edgeface.storage.site.database import Site

_UNMANAGED_COPIES_NOTE = "copies that you made yourself: original photos, bundles, exported logs"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface erase` to `parser`."""
    parser.add_argument("name", metavar="NAME")
    parser.add_argument(
        "--delete-photos", action="store_true", help="also delete the person's photo directory"
    )
    parser.add_argument(
        "--photos", type=Path, metavar="DIR", help="default: every site trained on this host"
    )
    parser.add_argument(
        "--door",
        action="append",
        default=[],
        help="also erase at this door, in addition to the known doors",
    )
    parser.add_argument(
        "--anyway", action="store_true", help="erase even if NAME is unknown on this host"
    )
    parser.add_argument("--json", action="store_true", help="print the receipt as JSON")
    add_config_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    """Erase person `args.name` and print the receipt. Return 1 if the erasure is incomplete."""
    if not args.name.strip() or args.name != args.name.encode(errors="replace").decode():
        raise UsageError(f"NAME must be non-blank, valid Unicode text, got {args.name[:40]!r}")
    door_config = _load_local_door_config(args.config)
    has_key = get_signing_key_path().exists()
    is_door_only = not has_key or not (list_known_photo_directories() or is_key_restored())
    if door_config and is_door_only and not args.photos:
        report = _erase_person_at_door(door_config, args.name, args.anyway)
    else:
        is_key_trusted = (
            door_config
            and has_key
            and get_public_key(load_signing_key()) in read_trusted_keys(door_config.state_dir)
        )
        report, person_ids = _erase_person_from_sites(
            args, [LOCAL_ADDRESS] if is_key_trusted else []
        )
        # A door that does not trust this host's key, such as an `edgeface run` simulation,
        # rejects signed requests, so its database is erased directly.
        for person_id in person_ids:
            if door_config and not is_key_trusted:
                result = door_erasure.erase_person(
                    door_config, person_id, audit.get_command_actor()
                )
                person_erasure.add_door_response(
                    report, f"the door database in {door_config.state_dir}", result
                )
    report.remaining_copies.append(_UNMANAGED_COPIES_NOTE)
    now = datetime.now().astimezone().isoformat(timespec="seconds")
    if args.json:
        fields = {
            "done": report.done,
            "outstanding": report.outstanding_items,
            "complete": report.is_complete,
        }
        print_json({"name": args.name, "time": now, **fields})
    else:
        status_label = "Erased" if report.is_complete else "NOT FINISHED: erasing"
        print_text(f"{status_label} {args.name}, {now}")
        for label, lines in (("done", report.done), ("outstanding", report.outstanding_items)):
            for line in lines:
                print_text(f"  {label}: {line}")
    return 0 if report.is_complete else 1


def _load_local_door_config(config_path: Path | None) -> Config | None:
    """Return the config at `config_path`, or None if it or a writable door database is missing."""
    try:
        config = load_config(config_path)
    except ConfigError as error:
        if config_path is None and isinstance(error.__cause__, PermissionError):
            return None
        raise
    if config_path:
        # Inherited by the subprocess that serves LOCAL_ADDRESS.
        os.environ["EDGEFACE_CONFIG"] = str(config_path)
    directories = filter(None, (config.state_dir, simulation.find_simulation_dir(config.state_dir)))
    return config if any(os.access(path / FILE_NAME, os.W_OK) for path in directories) else None


def _erase_person_from_sites(
    args: argparse.Namespace, local_addresses: list[str]
) -> tuple[ErasureReport, set[str]]:
    """Erase `args.name` from matching sites and their doors; return the report and person ids."""
    return person_erasure.erase_person(
        _find_sites_with_person(args),
        args.name,
        delete_photos=args.delete_photos,
        extra_door_addresses=[*local_addresses, *args.door],
        allow_unknown=True,
        confirm_photo_deletion=lambda directories: prompts.prompt_confirmation(
            f"Delete their photos in {list(map(str, directories))} too?"
        ),
        revocation_context=ignore_interrupts,
    )


def _find_sites_with_person(args: argparse.Namespace) -> list[Site]:
    """Return the sites that contain `args.name`; with --anyway, all sites if none matches."""
    if not args.photos:
        require_no_site_missing()
    photo_directories = [args.photos] if args.photos else list_known_photo_directories()
    sites = [
        open_site(photo_directory, audit.get_command_actor())
        for photo_directory in photo_directories or [select_photo_directory(None)]
    ]
    matching_sites, errors = [], []
    for site in sites:
        try:
            person_erasure.resolve_person_id(site, args.name)
            matching_sites.append(site)
        except NotFoundError as error:
            errors.append(error)
    if not matching_sites and not args.anyway:
        raise errors[0]
    return matching_sites or sites


def _erase_person_at_door(config: Config, name: str, allow_unknown: bool) -> ErasureReport:
    person_id = derive_legacy_person_id(name)
    # A provisioned door's id for `name` takes precedence over that of a running simulation.
    is_provisioned = simulation.is_provisioned(config.state_dir)
    lookup_config = config if is_provisioned else simulation.select_active_config(config)
    with DoorDatabase(lookup_config.state_dir) as database:
        try:
            person_id = access_lists.resolve_person(database, name).id
        except EdgefaceError as error:
            if not allow_unknown and not any(
                audit.query_entries(database, person=person_id, newest_count=1)
            ):
                raise InvalidValueError(
                    f"{error} (use --anyway to erase an unknown name)", name=name
                ) from None
    report = ErasureReport()
    person_erasure.add_door_response(
        report, "this door", door_erasure.erase_person(config, person_id, audit.get_command_actor())
    )
    report.remaining_copies.append("the admin host and other doors: run `erase` there")
    return report

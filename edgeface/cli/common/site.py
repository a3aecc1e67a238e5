"""Opens the site for a command, prints access changes, and pushes them to the doors."""

import argparse
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from datetime import date, datetime

from edgeface.access.access_diff import AccessListDiff
from edgeface.access.decisions import DecisionReason
from edgeface.cli.common.door_results import print_door_results
from edgeface.cli.common.output import print_stderr, print_text
from edgeface.cli.common.scope import add_photos_argument
from edgeface.common.errors import EdgefaceError
from edgeface.config.file import find_config
from edgeface.config.schema import Config
from edgeface.protocol.client.deploy import DoorSyncResult
from edgeface.service import simulation
from edgeface.site import doors
from edgeface.site.access_evaluation import (
    SiteAccess,
    build_effective_access,
    evaluate_site_access,
    preview_change,
    record_change,
)
from edgeface.site.dates import parse_date
from edgeface.site.membership_entry import RejectedRow, format_rejected_rows
from edgeface.site.roster_columns import parse_name_selection
from edgeface.site.site_discovery import open_preview_site, open_site, select_photo_directory
from edgeface.site.source_import import refresh_site
from edgeface.site.unused_credentials import describe_unused_credentials
from edgeface.storage.door import access_lists
from edgeface.storage.door.audit import get_command_actor
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import NameSelection, PersonRecord, SiteSnapshot

_MAX_DETAIL_LINES = 20
SubcommandHandler = Callable[[argparse.Namespace], int]
SubcommandAdder = Callable[[str, SubcommandHandler, str], argparse.ArgumentParser]


def open_site_from_args(args: argparse.Namespace, *, create: bool = False) -> Site:
    """Open the site at `args.photos`. A new site imports its directories and roster first."""
    site = open_site(select_photo_directory(args.photos, create=create), get_command_actor())
    if site.read_revision_number() == 1 and not site.read_snapshot().people:
        try:
            print_rejected_rows(refresh_site(site).rejected_rows)
        except EdgefaceError as error:  # e.g. the roster refers to groups that do not exist yet
            print_stderr(f"warning: {error}")
    return site


def add_dry_run_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--dry-run`, which `change_site` reads, to `parser`."""
    parser.add_argument(
        "--dry-run",
        action="store_true",
        default=False,
        help="print the changes without applying them",
    )


def change_site(
    args: argparse.Namespace, apply_change: Callable[[Site], object], *, create: bool = False
) -> int:
    """Run `apply_change`, print its diff, and push it to the doors. Return the exit status.

    With `args.dry_run`, only print the diff. If `apply_change` returns a PersonRecord, also print
    that person's status. `create` creates the site if there is none.
    """
    if args.dry_run:
        with open_preview_site(args.photos) as site:
            print_changes(
                preview_change(site, apply_change), is_complete=True, reports_no_change=True
            )
        return 0
    site = open_site_from_args(args, create=create)
    result, changes = record_change(site, apply_change)
    if not isinstance(result, PersonRecord):
        return push_access_list(site, changes)
    print_changes(changes)
    return print_person_and_push(site, result.id)


def print_changes(
    changes: AccessListDiff, *, is_complete: bool = False, reports_no_change: bool = False
) -> None:
    """Print `format_changes(changes)`. `reports_no_change` adds a line if `changes` is empty."""
    lines = format_changes(changes, is_complete=is_complete)
    for line in lines if changes or not reports_no_change else ["no access changes", *lines]:
        print_text(line)


def format_changes(changes: AccessListDiff, *, is_complete: bool = False) -> list[str]:
    """Return a summary of `changes`, then their details, truncated unless `is_complete`."""
    details = changes.format_details(None if is_complete else _MAX_DETAIL_LINES)
    return [*changes.format_lines(), *(f"  {line}" for line in details)]


def print_rejected_rows(rejected_rows: list[RejectedRow]) -> None:
    """Print a member list's `rejected_rows`, if any, to stderr."""
    for line in format_rejected_rows(rejected_rows).splitlines() if rejected_rows else ():
        print_stderr(line)


def describe_access_status(
    snapshot: SiteSnapshot, person: PersonRecord, site_access: SiteAccess | None = None
) -> tuple[str, list[str]]:
    """Return the current access status of `person`, and labels for their restrictions.

    The status is a denial reason unless the rules of at least one door grant access now. The labels
    also name the person's credentials. `site_access` is evaluated if None.
    """
    access = build_effective_access(snapshot, person)
    site_access = site_access or evaluate_site_access(snapshot, person, datetime.now().astimezone())
    labels = [restriction.text for restriction in access.iter_restrictions(None, None)] or [
        "any hour"
    ]
    labels += [
        name for name, credential in (("card", access.card), ("PIN", access.pin)) if credential
    ]
    if len(snapshot.list_active_cards(person)) < len(person.cards):
        labels.append("blocked card")
    if person.mode != "face":
        labels.append("face or card" if person.mode == "face-or-card" else "no face needed")
    if person.is_consumed:
        labels.append("used")
    revoking_addresses = [
        door.address for door in snapshot.doors.values() if person.id in door.revoked
    ]
    if revoking_addresses and not snapshot.get_denial_reason(person):
        return f"{'used' if person.once else 'revoked'} at {', '.join(revoking_addresses)}", labels
    labels += [
        f"denied at {door_name}: {reason}"
        for door_name, reason in site_access.reason_by_door.items()
        if reason not in (None, site_access.reason, DecisionReason.WRONG_DOOR)
    ]
    return site_access.message or "may enter now", labels


def print_person(
    snapshot: SiteSnapshot, person: PersonRecord, site_access: SiteAccess | None = None
) -> None:
    """Print the name, access status and restrictions of `person` on one line."""
    access_status, labels = describe_access_status(snapshot, person, site_access)
    print_text(f"{person.name}: {access_status} ({', '.join(labels)})")


def parse_names_argument(text: str) -> NameSelection:
    """Parse `text` as comma-separated names, 'all' or 'none'. Used as an argparse `type`."""
    try:
        return parse_name_selection(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def parse_date_argument(text: str) -> date:
    """Parse `text` as a date. Used as an argparse `type`."""
    try:
        return parse_date(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def create_subcommand_adder(
    parser: argparse.ArgumentParser, default_handler: SubcommandHandler
) -> SubcommandAdder:
    """Return a function that adds a subcommand to `parser`.

    `default_handler` runs if no subcommand is named. `--photos` may precede or follow the name.
    """
    add_photos_argument(parser)
    parser.set_defaults(action=default_handler)
    subparsers = parser.add_subparsers(metavar="ACTION")

    def add_subcommand(
        name: str, handler: SubcommandHandler, summary: str
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(action=handler)
        add_photos_argument(subparser, default=argparse.SUPPRESS)
        return subparser

    return add_subcommand


def print_person_and_push(site: Site, person_id: str, *, push: bool = True) -> int:
    """Push the access list if `push`, print the status of `person_id`; return the exit status."""
    results = _sync_doors(site) if push else None
    # Read the snapshot after the sync, because the status depends on the doors' reported state.
    snapshot = site.read_snapshot()
    print_person(snapshot, snapshot.people[person_id])
    for warning in describe_unused_credentials(snapshot, snapshot.people[person_id]):
        print_stderr(f"warning: {warning}")
    return 0 if results is None else print_push_results(site, results, person_id)


def push_reinstatement(site: Site, person_id: str) -> int:
    """Push the access list, clear local revocations of `person_id`; return the exit status."""
    results = _sync_doors(site, reinstate=person_id)
    print_person_and_push(site, person_id, push=False)
    return print_push_results(site, results, person_id)


def push_access_list(
    site: Site, changes: AccessListDiff | None = None, person_id: str | None = None
) -> int:
    """Print `changes`, send the access list to all the site's doors, and return the exit status.

    Warn about each door that has a local revocation or override for `person_id`.
    """
    if changes is not None:
        print_changes(changes)
    return print_push_results(site, _sync_doors(site), person_id)


def _sync_doors(site: Site, *, reinstate: str | None = None) -> list[DoorSyncResult]:
    with ignore_interrupts():
        results = doors.push_access_list(site, reinstate=reinstate)
    _update_simulated_door(site)
    return results


def print_push_results(
    site: Site, results: list[DoorSyncResult], person_id: str | None = None
) -> int:
    """Print `results` and the doors that lack the change to `person_id`; return the exit status."""
    for result in results:
        if (
            result.handshake
            and person_id in result.handshake.revoked_ids
            and not result.reinstatements.get(person_id or "")
        ):
            print_stderr(
                f"{result.address} has a local revocation for this person; "
                "`revoke --undo` removes it"
            )
        if result.handshake and person_id in result.handshake.overridden_ids:
            print_stderr(
                f"{result.address} has a local schedule, guest period or PIN for this person; "
                "`status --people` on that door shows the effective access"
            )
    if not results:
        print_stderr("this site has no doors yet; train and deploy to apply the change to one")
    exit_status = print_door_results(results)
    if outdated_addresses := [
        result.address for result in results if result.revision_number is None and not result.ok
    ]:
        print_stderr(
            f"NOT IN FORCE at {', '.join(outdated_addresses)}: "
            "the change is saved, and will be sent with the "
            "next change or by `edgeface deploy`"
        )
    print_deleted_doors(site, results)
    return exit_status


def print_deleted_doors(site: Site, results: list[DoorSyncResult]) -> None:
    """Print a warning for each deleted door in `results` that is not decommissioned yet."""
    for result in results:
        if not result.ok and site.is_door_deleted(result.address):
            print_stderr(
                f"{result.address} is deleted, but admits people until it is reached. If the "
                f"device no longer exists, run `edgeface door delete {result.address} --gone`"
            )


def _update_simulated_door(site: Site) -> None:
    """Update the database of a local `edgeface run` simulation that uses a bundle of `site`."""
    if find_config() is None and (state_dir := simulation.find_simulation_dir(Config().state_dir)):
        with DoorDatabase(state_dir, create=False) as database:
            header = access_lists.read_access_list_header(database)
            if header and site.has_revision(header.revision):
                simulation.store_access_list(database, site.read_access_list())


@contextlib.contextmanager
def ignore_interrupts() -> Iterator[None]:
    """Ignore SIGINT and SIGHUP, also in ssh subprocesses, so they cannot abort a revocation."""
    signal_names = (
        ("SIGINT", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    )
    signal_numbers = [getattr(signal, name) for name in signal_names if hasattr(signal, name)]
    previous_handlers = [
        signal.signal(signal_number, signal.SIG_IGN) for signal_number in signal_numbers
    ]
    try:
        yield
    finally:
        for signal_number, handler in zip(signal_numbers, previous_handlers, strict=True):
            signal.signal(signal_number, handler)

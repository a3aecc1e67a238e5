"""edgeface people: list and edit the site's people."""

import argparse
import contextlib
import sys
from collections.abc import Callable
from datetime import date, datetime
from pathlib import Path

import msgspec

from edgeface.access.timestamps import format_timestamp
from edgeface.cli.common.list_format import add_list_format_arguments, build_list_format
from edgeface.cli.common.output import print_json, print_stderr, print_text
from edgeface.cli.common.site import (
    add_dry_run_argument,
    change_site,
    create_subcommand_adder,
    describe_access_status,
    open_site_from_args,
    parse_date_argument,
    parse_names_argument,
    print_changes,
    print_person,
    print_rejected_rows,
    push_access_list,
)
from edgeface.common.errors import InvalidStateError, UsageError
from edgeface.common.files import write_private_file
from edgeface.site import cards, membership, people
from edgeface.site.access_evaluation import SiteAccessEvaluator
from edgeface.site.door_status import has_newest_bundle
from edgeface.site.doors import refresh_door_states
from edgeface.site.people import PersonEdit
from edgeface.site.roster import read_roster_bytes
from edgeface.site.roster_columns import ENTRY_MODES
from edgeface.site.site_discovery import open_preview_site
from edgeface.site.source_import import TABLE_SUFFIXES
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import ACCESS_ATTRIBUTE_NAMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommands of `edgeface people` to `parser`."""
    add_subcommand = create_subcommand_adder(parser, _list_people)
    parser.add_argument("--json", action="store_true", help="print one JSON object per person")
    parser.set_defaults(query=[])
    subparser = add_subcommand(
        "list", _list_people, "list people and their current access status (the default)"
    )
    subparser.add_argument(
        "query", nargs="*", metavar="WORD", help="part of a name, or a card number"
    )
    subparser.add_argument("--json", action="store_true", default=argparse.SUPPRESS)
    for name, handler, summary in (
        ("add", _add_person, "add a person who has no photos, with a --mode of card or pin"),
        ("set", _update_person, "change a person's card, groups or access restrictions"),
    ):
        subparser = add_subcommand(name, handler, summary)
        subparser.add_argument("name", metavar="NAME")
        add_dry_run_argument(subparser)
        _add_access_attribute_arguments(subparser)
    subparser = add_subcommand(
        "rename", _rename_person, "rename a person, keeping their id and access rights"
    )
    subparser.add_argument("name", metavar="NAME")
    subparser.add_argument("new_name", metavar="NEW_NAME")
    add_dry_run_argument(subparser)
    subparser = add_subcommand(
        "card", _assign_card, "assign a card to a person, and block their earlier cards"
    )
    subparser.add_argument("--add", action="store_true", help="keep their earlier cards")
    add_dry_run_argument(subparser)
    subparser.add_argument("name", metavar="NAME")
    subparser.add_argument(
        "card", type=_parse_card_argument, metavar="NUMBER", help="a card number, or 'none'"
    )
    subparser = add_subcommand("groups", _update_person, "set a person's groups")
    add_dry_run_argument(subparser)
    subparser.add_argument("name", metavar="NAME")
    subparser.add_argument(
        "groups", type=parse_names_argument, metavar="A,B", help="group names, 'all' or 'none'"
    )
    subparser = add_subcommand(
        "admit", _authorize_people, "grant access to people who are 'not admitted'"
    )
    subparser.add_argument("names", nargs="+", metavar="NAME")
    add_dry_run_argument(subparser)
    subparser = add_subcommand(
        "import", _import_roster, "import people and access restrictions from a spreadsheet, once"
    )
    subparser.add_argument("file", type=Path, metavar="FILE")
    subparser.add_argument(
        "--whole", action="store_true", help="deny access to people who are not in FILE"
    )
    subparser.add_argument(
        "--force", action="store_true", help="import even if many people would lose access"
    )
    add_dry_run_argument(subparser)
    add_list_format_arguments(subparser)
    subparser = add_subcommand("export", _export_roster, "export all people as CSV")
    subparser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="default: stdout")
    subparser = add_subcommand(
        "journal", _print_journal, "list the site's changes and their actors, newest first"
    )
    subparser.add_argument("name", nargs="?", metavar="NAME")
    subparser.add_argument("--last", type=int, default=50, metavar="N")
    add_subcommand("doors", _list_doors, "list the site's doors and whether each is up to date")


def run_command(args: argparse.Namespace) -> int:
    """Dispatch to the subcommand selected in `args` and return its exit status."""
    exit_status: int = args.action(args)
    return exit_status


def _add_access_attribute_arguments(parser: argparse.ArgumentParser) -> None:
    parser.argument_default = argparse.SUPPRESS  # omitted options leave attributes unchanged
    parser.add_argument("--mode", choices=ENTRY_MODES, help="the credentials required at the door")
    parser.add_argument(
        "--card", type=_parse_card_argument, metavar="NUMBER", help="a card number, or 'none'"
    )
    parser.add_argument(
        "--groups", type=parse_names_argument, metavar="A,B", help="group names, 'all' or 'none'"
    )
    parser.add_argument(
        "--doors", type=parse_names_argument, metavar="A,B", help="door names, or 'all'"
    )
    parser.add_argument("--hours", dest="schedule", metavar="HOURS", help="a schedule, or 'always'")
    parser.add_argument(
        "--starts",
        dest="first_day",
        type=_parse_optional_date_argument,
        metavar="DATE",
        help="the first valid day, or 'none'",
    )
    parser.add_argument(
        "--expires",
        dest="last_day",
        type=_parse_optional_date_argument,
        metavar="DATE",
        help="the last valid day, or 'never'",
    )


def _parse_card_argument(text: str) -> str | None:
    return None if text == "none" else text


def _parse_optional_date_argument(text: str) -> date | None:
    return None if text in ("never", "none") else parse_date_argument(text)


def _build_person_edit(args: argparse.Namespace) -> PersonEdit:
    return PersonEdit(
        **{name: getattr(args, name) for name in ACCESS_ATTRIBUTE_NAMES if hasattr(args, name)}
    )


def _list_people(args: argparse.Namespace) -> int:
    snapshot = open_site_from_args(args).read_snapshot()
    evaluator = SiteAccessEvaluator(snapshot, datetime.now().astimezone())
    for person in people.search_people(snapshot, " ".join(args.query), match_cards=True):
        site_access = evaluator.evaluate_person(person)
        if not args.json:
            print_person(snapshot, person, site_access)
            continue
        print_json(
            {
                "id": person.id,
                "name": person.name,
                "status": snapshot.get_person_status(person),
                "standing": describe_access_status(snapshot, person, site_access)[0],
                "code": site_access.code,
                "access": site_access.code_by_door,
                **msgspec.to_builtins(msgspec.structs.asdict(person.access_attributes)),
                "groups": snapshot.get_effective_groups(person),
                "mode": person.mode,
                "cards": snapshot.list_active_cards(person),
                "has_pin": person.pin is not None,
                "since": person.since,
                "until": person.until,
                "photos": person.photo_count if person.directory_name else 0,
                "from_roster": person.roster_field_names,
            }
        )
    return 0


def _add_person(args: argparse.Namespace) -> int:
    edit = _build_person_edit(args)
    return change_site(args, lambda site: people.add_person(site, args.name, edit), create=True)


def _update_person(args: argparse.Namespace) -> int:
    if (edit := _build_person_edit(args)) == PersonEdit():
        raise UsageError(
            "specify at least one attribute to change, as in --groups Members; "
            f"got none for NAME {args.name[:40]!r}"
        )
    return _change_person(args, people.update_person, edit)


def _assign_card(args: argparse.Namespace) -> int:
    if args.add and args.card is None:
        raise UsageError("--add requires a card number, got 'none'")
    return _change_person(args, cards.add_card if args.add else cards.replace_cards, args.card)


def _rename_person(args: argparse.Namespace) -> int:
    return _change_person(args, people.update_person, PersonEdit(name=args.new_name))


def _change_person[Value](
    args: argparse.Namespace, apply_change: Callable[[Site, str, Value], object], value: Value
) -> int:
    """Call `apply_change` with the site, the id of the person `args.name`, and `value`."""
    return change_site(
        args, lambda site: apply_change(site, people.resolve_person(site, args.name).id, value)
    )


def _authorize_people(args: argparse.Namespace) -> int:
    return change_site(args, lambda site: people.authorize_people(site, args.names))


def _import_roster(args: argparse.Namespace) -> int:
    roster_bytes = read_roster_bytes(args.file)
    with (
        open_preview_site(args.photos)
        if args.dry_run
        else contextlib.nullcontext(open_site_from_args(args, create=True))
    ) as site:
        result = membership.import_roster(
            site,
            roster_bytes,
            format_overrides=build_list_format(args),
            is_complete=args.whole,
            force=args.force,
            dry_run=args.dry_run,
        )
    if result.added_names:
        print_text(f"added: {', '.join(result.added_names)}")
    if result.erased_names:
        print_stderr(f"skipped, because they were erased: {', '.join(result.erased_names)}")
    print_changes(result.changes, is_complete=args.dry_run, reports_no_change=True)
    exit_status = 0 if args.dry_run else push_access_list(site)
    print_rejected_rows(result.rejected_rows)
    return 1 if result.rejected_rows else exit_status


def _export_roster(args: argparse.Namespace) -> int:
    site = open_site_from_args(args)
    roster_bytes = membership.export_roster(site.read_snapshot())
    if args.file is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(roster_bytes)
    elif args.file.suffix.lower() in TABLE_SUFFIXES - {".csv", ".txt"}:
        raise UsageError(f"the export format is CSV, so FILE must end in .csv, got {args.file}")
    else:
        try:
            write_private_file(args.file, roster_bytes, overwrite=False)
        except FileExistsError:
            raise InvalidStateError(
                f"output file {args.file} already exists; specify a new path for FILE",
                path=args.file,
            ) from None
    return 0


def _print_journal(args: argparse.Namespace) -> int:
    snapshot = (site := open_site_from_args(args)).read_snapshot()
    for entry in site.read_journal(
        args.name and people.find_person(snapshot, args.name).id, limit=args.last
    ):
        person = snapshot.people.get(entry.person or "")
        name = person.name if person else entry.person and "(removed)"
        columns = (
            format_timestamp(entry.time, None),
            entry.actor,
            entry.action,
            name,
            entry.detail,
        )
        print_text("  ".join(filter(None, columns)))
    return 0


def _list_doors(args: argparse.Namespace) -> int:
    refresh_door_states(site := open_site_from_args(args))
    snapshot = site.read_snapshot()
    for door in snapshot.doors.values():
        missing_updates = ["the latest revision"] * (
            door.revision_number < snapshot.revision_number
        )
        missing_updates += ["the newest bundle"] * (not has_newest_bundle(snapshot, door))
        missing_updates += ["a `revoke --undo`"] * bool(door.reinstatements)
        # An offline door may have been restored from a backup since its last sync session.
        sync_status = "lacked nothing when last reached" if door.is_offline else "up to date"
        if missing_updates:
            sync_status = f"lacks {' and '.join(missing_updates)}"
        if door.is_deleted:
            sync_status = "deleted, but may still admit people"
        problem_suffix = f"; {'offline' if door.is_offline else 'last error'}: {door.problem}"
        print_text(
            f"{door.address} ({door.name or '?'}): "
            f"{sync_status}{problem_suffix if door.problem else ''}"
        )
    return 0

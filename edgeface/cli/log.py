"""edgeface log: read, verify or export the audit log."""

import argparse
import os
import sys
import time
from collections.abc import Iterable
from datetime import tzinfo
from pathlib import Path

from edgeface.access.audit_entry import AuditEntry
from edgeface.access.timestamps import format_timestamp, parse_timestamp
from edgeface.cli.common.active_door import load_active_config
from edgeface.cli.common.output import print_json, print_text
from edgeface.common.errors import (
    EdgefaceError,
    InvalidStateError,
    MissingResourceError,
    UsageError,
)
from edgeface.common.files import write_private_file
from edgeface.common.names import normalize_name
from edgeface.config.file import add_config_argument
from edgeface.storage.door import access_lists, audit, export, restore_lockout
from edgeface.storage.door.database import DoorDatabase

_DEFAULT_ENTRY_COUNT = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface log` to `parser`."""
    parser.add_argument("--person", metavar="NAME")
    parser.add_argument(
        "--action", action="append", default=[], help="unlock, deny, alarm, revoke...; repeatable"
    )
    parser.add_argument(
        "--since", metavar="WHEN", help="a date, 'DATE 18:00', or an age such as 12h or 3d"
    )
    parser.add_argument(
        "--until", metavar="WHEN", help="same formats as --since; a date is inclusive"
    )
    parser.add_argument(
        "--last",
        type=int,
        metavar="N",
        help=f"only the newest N entries "
        f"(default: all, or {_DEFAULT_ENTRY_COUNT} for the unfiltered listing)",
    )
    output_group = parser.add_mutually_exclusive_group()
    output_group.add_argument("--json", action="store_true", help="print one JSON object per entry")
    output_group.add_argument(
        "--csv", nargs="?", const="-", metavar="FILE", help="export to a new FILE, or to stdout"
    )
    output_group.add_argument("--verify", action="store_true", help="verify the entire hash chain")
    output_group.add_argument(
        "--picture", type=int, metavar="NUMBER", help="save that entry's snapshot as NUMBER.jpg"
    )
    add_config_argument(parser)


def run_command(args: argparse.Namespace) -> int:
    """List, export or verify the audit log, or save one entry's snapshot, as `args` selects."""
    if args.last is not None and not 0 < args.last < 2**63:
        raise UsageError(f"--last must be between 1 and 2**63 - 1, got {args.last}", last=args.last)
    config = load_active_config(args.config)
    zone = config.door.zone_info
    with DoorDatabase(config.state_dir, create=False) as database:
        if args.verify:
            _verify_log(database)
        elif args.picture is not None:
            _save_snapshot(database, args.picture)
        elif args.csv is not None:
            _export_csv(_query_entries(database, args, zone), zone, args.csv)
        else:
            for entry in _query_entries(database, args, zone):
                if args.json:
                    print_json(export.convert_entry_to_dict(entry, zone))
                else:
                    print_text(_format_entry(entry, zone))
    return 0


def _query_entries(
    database: DoorDatabase, args: argparse.Namespace, zone: tzinfo | None
) -> Iterable[AuditEntry]:
    """Return the entries that match the filter options in `args`."""
    now = time.time()
    is_default_listing = not any(
        (args.person, args.action, args.since, args.until, args.json, args.csv)
    )
    return audit.query_entries(
        database,
        person=args.person and _resolve_person_id(database, args.person),
        actions=[action.lower() for action in args.action],
        since=args.since and parse_timestamp(args.since, now, zone, is_past=True),
        until=args.until and parse_timestamp(args.until, now, zone, is_past=True, is_end=True),
        newest_count=args.last or (_DEFAULT_ENTRY_COUNT if is_default_listing else None),
    )


def _resolve_person_id(database: DoorDatabase, name: str) -> str:
    """Return the id for `name`. Removed people and previous names resolve via the audit log."""
    try:
        return access_lists.resolve_person(database, name).id
    except EdgefaceError:
        query = "SELECT DISTINCT person, name FROM entries WHERE person IS NOT NULL"
        for person_id, logged_name in database.iter_rows(query):
            if name == person_id or normalize_name(name) == normalize_name(logged_name or ""):
                return str(person_id)
        raise


def _format_entry(entry: AuditEntry, zone: tzinfo | None) -> str:
    time_text = format_timestamp(entry.time_ms / 1000, zone, seconds=True)
    person_prefix = f"{entry.name or entry.person}: " if entry.person else ""
    if person_prefix and entry.guess:
        person_prefix = f"perhaps {person_prefix}"
    details = ", ".join(filter(None, (entry.actor, entry.detail)))
    return (
        f"{entry.number:6}  {time_text}  {entry.action:9} {person_prefix}{entry.reason} ({details})"
    )


def _verify_log(database: DoorDatabase) -> None:
    if database.has_data_loss():
        raise InvalidStateError(str(restore_lockout.get_lockout_reason(database)))
    chain = audit.verify_chain(database)
    print(
        f"the audit log is intact: {chain.entry_count} entries, {chain.erased_count} of them erased"
    )
    print(f"the chain ends at entry {chain.last_number}, hash {chain.last_hash.hex()}")


def _save_snapshot(database: DoorDatabase, entry_number: int) -> None:
    jpeg = audit.read_snapshot(database, entry_number) if 0 < entry_number < 2**63 else None
    if jpeg is None:
        raise MissingResourceError(
            f"audit log entry {entry_number} has no snapshot; see `pictures` in [log]",
            entry_number=entry_number,
        )
    write_private_file(Path(f"{entry_number}.jpg"), jpeg, overwrite=False)
    print(f"saved {entry_number}.jpg")


def _export_csv(entries: Iterable[AuditEntry], zone: tzinfo | None, output_path: str) -> None:
    """Write `entries` as CSV to the new file `output_path`, or to stdout if it is "-"."""
    if output_path == "-":
        export.write_csv(entries, zone, sys.stdout)
        return
    descriptor = os.open(output_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    # Excel decodes the file as UTF-8 only if it starts with a byte-order mark.
    with os.fdopen(descriptor, "w", encoding="utf-8-sig", newline="") as stream:
        if (sudo_uid := os.environ.get("SUDO_UID", "")).isdecimal() and os.geteuid() == 0:
            os.fchown(descriptor, int(sudo_uid), -1)
        entry_count = export.write_csv(entries, zone, stream)
    print_text(f"wrote {entry_count} entries to {output_path}")

"""Export of audit entries as JSON objects and CSV."""

import csv
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from typing import TextIO

from edgeface.access.audit_entry import AuditEntry

COLUMNS = (
    *("number", "time", "action", "person", "person_id", "reason", "actor", "detail", "hash"),
    *("code", "guess", "guess_id"),
)
_FORMULA_PREFIXES = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def convert_entry_to_dict(entry: AuditEntry, zone: tzinfo | None) -> dict[str, object]:
    """Return the `COLUMNS` of `entry` as a dictionary, with the time in `zone`."""
    return dict(zip(COLUMNS, _build_row(entry, zone), strict=True))


def write_csv(entries: Iterable[AuditEntry], zone: tzinfo | None, stream: TextIO) -> int:
    """Write a header and `entries` to `stream`, and return the number of entries."""
    # Quote every string, so that a spreadsheet with `;` as its delimiter does not split a field.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(COLUMNS)
    entry_count = 0
    for entry in entries:
        writer.writerow(map(escape_formula, _build_row(entry, zone)))
        entry_count += 1
    return entry_count


def _build_row(entry: AuditEntry, zone: tzinfo | None) -> tuple[object, ...]:
    local_time = datetime.fromtimestamp(entry.time_ms / 1000, UTC).astimezone(zone)
    identity_cells, empty_cells = (entry.name, entry.person), (None, None)
    person_cells, candidate_cells = (
        (empty_cells, identity_cells) if entry.guess else (identity_cells, empty_cells)
    )
    return (
        *(entry.number, local_time.isoformat(timespec="milliseconds"), entry.action),
        *(
            *person_cells,
            entry.reason,
            entry.actor,
            entry.detail,
            entry.hash.hex(),
            entry.code,
            *candidate_cells,
        ),
    )


def escape_formula(cell: object) -> object:
    """Prefix `cell` with an apostrophe if it is a formula, to prevent CSV injection."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell

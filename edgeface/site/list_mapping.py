"""Builds a member list's `ListFormat`, and reports a file's unmapped headings and statuses.

To preview a list under a mapping, call `membership.import_roster` with `dry_run`.
"""

import codecs
from dataclasses import dataclass, field

from edgeface.common.errors import InvalidValueError
from edgeface.common.names import normalize_name
from edgeface.site import roster_columns
from edgeface.site.dates import is_ambiguous_date, select_date_order
from edgeface.site.roster import find_header, find_widest_row
from edgeface.site.roster_columns import COLUMN_NAMES, IGNORED_COLUMN
from edgeface.storage.site.records import ListFormat

STATUS_MEANINGS = ("active", "inactive")


@dataclass(frozen=True)
class ListMappingReport:
    """The column and status mapping of a file under a `ListFormat`. None means unmapped."""

    column_by_heading: dict[str, str | None]  # values are members of `COLUMN_NAMES`
    is_active_by_status: dict[str, bool | None]  # for each distinct cell of the status column
    needs_date_order: bool
    # The first non-empty cell of each column. It may be a card number.
    sample_by_heading: dict[str, str] = field(default_factory=dict, compare=False)


def inspect_list(content: bytes, list_format: ListFormat) -> ListMappingReport:
    """Return the mapping of the file `content` under `list_format`, without validating its rows.

    Raise RosterError if `content` cannot be decoded, or has no header.
    """
    header, table = find_header(content, list_format)
    columns = [_get_column(heading, list_format) for heading in header.cells]
    rows = table.read_rows_after(header)
    cells = [
        (column, cell)
        for row in rows
        for column, cell in zip(columns, row.cells, strict=False)
        if cell
    ]
    dates = [cell for column, cell in cells if column in ("starts", "expires")]
    date_order = select_date_order(dates, list_format.date_order)
    return ListMappingReport(
        {heading: column for heading, column in zip(header.cells, columns, strict=True) if heading},
        {
            cell: roster_columns.get_status_meaning(cell, list_format.status_values)
            for column, cell in cells
            if column == "status"
        },
        any(is_ambiguous_date(text, date_order) for text in dates),
        {
            heading: cell
            for row in reversed(rows)
            for heading, cell in zip(header.cells, row.cells, strict=False)
            if cell
        },
    )


def inspect_headings(content: bytes, list_format: ListFormat) -> ListMappingReport:
    """Return the probable headings of `content`, in which `inspect_list` finds no name column.

    Raise RosterError if `content` cannot be decoded.
    """
    headings = filter(None, find_widest_row(content, list_format.encoding))
    columns = {heading: _get_column(heading, list_format) for heading in headings}
    return ListMappingReport(columns, {}, needs_date_order=False)


def _get_column(heading: str, list_format: ListFormat) -> str | None:
    return roster_columns.get_column_for_heading(heading, list_format.columns) or (
        IGNORED_COLUMN if roster_columns.is_ignored_heading(heading) else None
    )


def validate_encoding(name: str) -> str:
    """Return the canonical `ListFormat.encoding` for `name`, or raise InvalidValueError."""
    try:
        "a".encode(name)  # unlike `codecs.lookup`, this rejects non-text codecs such as base64
    except LookupError, ValueError:
        raise InvalidValueError(
            f"unknown encoding {name!r}; expected a name such as windows-1252", encoding=name
        ) from None
    return codecs.lookup(name).name


def build_column_item(heading: str, field_name: str) -> tuple[str, str]:
    """Return the `ListFormat.columns` item for `heading`, or raise InvalidValueError.

    `field_name` is a member of `COLUMN_NAMES`, or a built-in heading of one.
    """
    column = (
        field_name.lower()
        if field_name.lower() in COLUMN_NAMES
        else roster_columns.get_column_for_heading(field_name)
    )
    if not (heading.strip() and column):
        raise InvalidValueError(
            f"expected HEADING=FIELD with a FIELD among {', '.join(COLUMN_NAMES)}, "
            f"got heading {heading!r} and field {field_name!r}",
            heading=heading,
            field=field_name,
        )
    return roster_columns.build_override_key(heading), column


def build_status_item(status: str, meaning: str) -> tuple[str, bool]:
    """Return the `ListFormat.status_values` item for `status`, or raise InvalidValueError.

    `meaning` is a member of `STATUS_MEANINGS`. An empty `status` cannot be mapped, because access
    would then be granted by omission.
    """
    if not (normalize_name(status) and normalize_name(meaning) in STATUS_MEANINGS):
        raise InvalidValueError(
            "expected STATUS=active or STATUS=inactive with a non-empty STATUS, "
            f"got status {status!r} and meaning {meaning!r}",
            status=status,
            meaning=meaning,
        )
    return normalize_name(status), normalize_name(meaning) == "active"

"""Parses a roster: a spreadsheet with one row for each member."""

import contextlib
import dataclasses
import functools
import itertools
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from edgeface.access.access_list import MAX_NAME_LENGTH
from edgeface.common.errors import EdgefaceError
from edgeface.common.names import normalize_name, normalize_punctuation
from edgeface.site import roster_columns
from edgeface.site.dates import AmbiguousDateError, select_date_order
from edgeface.site.membership_entry import MembershipEntry
from edgeface.site.people import PersonEdit
from edgeface.site.spreadsheet import (
    MAX_COLUMNS,
    MAX_SPREADSHEET_BYTES,
    RosterError,
    SpreadsheetRow,
    SpreadsheetTable,
    open_csv_tables,
    quote_cell,
)
from edgeface.storage.site.records import DateOrder, ListFormat

MAX_TITLE_ROWS = 20
DEFAULT_LIST_FORMAT = ListFormat()
_XLSX_MAGIC, _XLS_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_NAME_COLUMNS = frozenset({"name", "first-name", "last-name"})
_IDENTITY_COLUMNS = _NAME_COLUMNS | {"id"}


@dataclass(frozen=True)
class Roster:
    """A parsed roster. An invalid row is an entry with an `error_message`."""

    entries: list[MembershipEntry]
    columns: frozenset[str]
    nonempty_columns: frozenset[str]  # columns with a value; required in later imports
    sheet_name: str = ""  # empty for CSV


class _CellFormat(NamedTuple):
    """The properties of a whole file that determine how a cell is parsed."""

    date_order: DateOrder | None
    status_values: Mapping[str, bool]
    has_hex_cards: bool


def read_roster_bytes(path: Path) -> bytes:
    """Return the content of `path`, truncated to `MAX_SPREADSHEET_BYTES` + 1 bytes."""
    try:
        with path.open("rb") as stream:
            return stream.read(MAX_SPREADSHEET_BYTES + 1)
    except OSError as error:
        raise RosterError(
            f"the roster {path} cannot be read: {error.strerror}", path=path
        ) from error


def parse_roster(
    content: bytes, label: str = "the roster", list_format: ListFormat = DEFAULT_LIST_FORMAT
) -> Roster:
    """Parse CSV or .xlsx `content`. Raise RosterError, prefixed by `label`, if no row is usable."""
    try:
        header, table = find_header(content, list_format)
        columns = roster_columns.find_columns(header.cells, list_format.columns)
        roster = _build_roster(header, columns, table.read_rows_after(header), list_format)
        return dataclasses.replace(roster, sheet_name=table.sheet_name)
    except RosterError as error:
        raise RosterError(f"{label}: {error}", **error.values) from None


def is_roster(path: Path, list_format: ListFormat) -> bool:
    """Return whether the file at `path` has a roster header. The rows are not validated."""
    # Fall back to Latin-1, which decodes the ASCII headings of a file in an unknown encoding.
    for encoding in ("utf-8", "latin-1"):
        with contextlib.suppress(RosterError):
            probe_format = ListFormat(encoding, columns=list_format.columns)
            header, _ = find_header(read_roster_bytes(path), probe_format)
            return bool(_get_header_columns(header, list_format) - _IDENTITY_COLUMNS)
    return False


def is_workbook(content: bytes) -> bool:
    """Return whether `content` starts with the magic bytes of an .xlsx or .xls file."""
    return content.startswith((_XLSX_MAGIC, _XLS_MAGIC))


def _open_tables(content: bytes, encoding: str | None) -> list[SpreadsheetTable]:
    if len(content) > MAX_SPREADSHEET_BYTES:
        raise RosterError(
            f"the roster file is too large; the limit is {MAX_SPREADSHEET_BYTES >> 20} MB, "
            f"got at least {len(content)} bytes",
            limit=MAX_SPREADSHEET_BYTES,
        )
    if not is_workbook(content):
        return open_csv_tables(content, encoding)
    from edgeface.site.workbook import open_workbook_tables  # openpyxl is slow to import

    return open_workbook_tables(content)


def find_header(content: bytes, list_format: ListFormat) -> tuple[SpreadsheetRow, SpreadsheetTable]:
    """Return the header row of `content` and its table, selected by `compute_rank`.

    Each workbook sheet, or each supported CSV delimiter, gives one candidate table.
    """

    def compute_rank(header: SpreadsheetRow) -> tuple[bool, int, int]:
        # A lone 'name' cell ranks last, because it may be a title.
        column_count = len(_get_header_columns(header, list_format))
        return column_count == 1, header.line_numbers.start, -len(header.cells)

    candidates = []
    for table in _open_tables(content, list_format.encoding):
        rows = table.read_leading_rows(MAX_TITLE_ROWS)
        if headers := [row for row in rows if _get_header_columns(row, list_format)]:
            candidates.append((min(headers, key=compute_rank), table))
    if not candidates:
        raise RosterError(
            f"line 1: no header found in the first {MAX_TITLE_ROWS} rows; "
            "a column 'name', or 'first name' and 'last name', is "
            "required. Map another heading with `--column HEADING=name`"
            + ("; hidden sheets are not read" if is_workbook(content) else ", or check --encoding")
        )
    if len(candidates) > 1 and is_workbook(content):
        sheet_names = ", ".join(repr(table.sheet_name[:40]) for _, table in candidates[:10])
        raise RosterError(
            f"{len(candidates)} sheets have a 'name' column ({sheet_names}); "
            "hide or delete all but the roster",
            sheet_count=len(candidates),
        )
    return min(candidates, key=lambda candidate: compute_rank(candidate[0]))


def find_widest_row(content: bytes, encoding: str | None) -> list[str]:
    """Return the cells of the leading row with the most non-empty cells: the probable header."""
    rows = (
        row.cells
        for table in _open_tables(content, encoding)
        for row in table.read_leading_rows(MAX_TITLE_ROWS)
        if len(row.cells) <= MAX_COLUMNS
    )
    return max(rows, key=lambda cells: sum(map(bool, cells)), default=[])


def _get_header_columns(row: SpreadsheetRow, list_format: ListFormat) -> set[str | None]:
    """Return the columns that `row` defines as a header; empty unless they include a name."""
    if len(row.cells) > MAX_COLUMNS:
        return set()
    columns = {
        roster_columns.get_column_for_heading(cell, list_format.columns) for cell in row.cells
    } - {None, roster_columns.IGNORED_COLUMN}
    return columns if "name" in columns or {"first-name", "last-name"} <= columns else set()


def _build_roster(
    header: SpreadsheetRow,
    columns: dict[str, int],
    rows: list[SpreadsheetRow],
    list_format: ListFormat,
) -> Roster:
    # The missing cells of a truncated row are omitted, because an empty cell would clear a value.
    cells_by_row = [
        {column: row.cells[index] for column, index in columns.items() if index < len(row.cells)}
        for row in rows
    ]
    statuses = {status: None for cells in cells_by_row if (status := cells.get("status"))}
    # Reject a status column with no known value, such as the "State" of a postal address.
    if statuses and all(
        roster_columns.get_status_meaning(status, list_format.status_values) is None
        for status in statuses
    ):
        raise RosterError(
            f"the column {header.cells[columns['status']]!r} has no known status: "
            f"{roster_columns.describe_unknown_status(next(iter(statuses)))}. If it is not the "
            "membership status, skip it with `--column HEADING=ignore`",
            column="status",
        )
    date_order = select_date_order(
        (cells.get(column, "") for cells in cells_by_row for column in ("starts", "expires")),
        list_format.date_order,
    )
    cell_format = _CellFormat(
        date_order,
        list_format.status_values,
        any(roster_columns.is_unprefixed_hex(cells.get("card", "")) for cells in cells_by_row),
    )
    entries = [
        _parse_entry(row, cells, columns, cell_format, _find_layout_error(header, row))
        for row, cells in zip(rows, cells_by_row, strict=True)
    ]
    nonempty_columns = {column for cells in cells_by_row for column in cells if cells[column]}
    return Roster(
        entries,
        frozenset(columns) | {"name"},
        frozenset(nonempty_columns - _IDENTITY_COLUMNS | {"name"}),
    )


def _find_layout_error(header: SpreadsheetRow, row: SpreadsheetRow) -> str | None:
    if any(header.cells[len(row.cells) :]):
        return (
            f"the row has {len(row.cells)} of {len(header.cells)} cells, so it may be truncated; "
            "add a delimiter for each empty cell"
        )
    for index, (heading, cell) in enumerate(
        itertools.zip_longest(header.cells, row.cells, fillvalue="")
    ):
        is_row_number = index == 0 and cell.isdecimal()
        if cell and not heading and not is_row_number:
            return (
                f"{quote_cell(cell)} has no heading in column {index + 1}; "
                "quote a cell that contains a delimiter"
            )
    return None


def _parse_entry(
    row: SpreadsheetRow,
    cells: dict[str, str],
    columns: dict[str, int],
    cell_format: _CellFormat,
    layout_error: str | None,
) -> MembershipEntry:
    """Parse `cells` independently, so that an invalid cell cannot mask another's restriction."""
    error_messages = [layout_error] if layout_error else []
    name, partial_name = _join_name(cells)
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        error_messages.append(f"name must have 1 to {MAX_NAME_LENGTH} characters, got {len(name)}")
    if (
        len(external_id := roster_columns.remove_integer_notation(cells.get("id", "")))
        > MAX_NAME_LENGTH
    ):
        error_messages.append(
            f"member id must have at most {MAX_NAME_LENGTH} characters, got {len(external_id)}"
        )
    values: dict[str, Any] = {"is_authorized": False} if "status" in cells else {}
    date_order, status_values, has_hex_cards = cell_format
    parse_card = functools.partial(
        roster_columns.parse_card_number,
        facility_code=cells.get("facility"),
        has_hex_cards=has_hex_cards,
    )
    parsers: dict[str, tuple[str, Callable[[str], object]]] = {
        "status": (
            "is_authorized",
            lambda cell: roster_columns.is_active_status(cell, status_values),
        ),
        "card": ("card", parse_card),
        "extra-cards": (
            "extra_cards",
            lambda cell: roster_columns.parse_card_numbers(cell, parse_card),
        ),
        "starts": ("first_day", lambda cell: roster_columns.parse_first_day(cell, date_order)),
        "expires": ("last_day", lambda cell: roster_columns.parse_last_day(cell, date_order)),
        "groups": ("groups", roster_columns.parse_name_selection),
        "doors": ("doors", roster_columns.parse_name_selection),
        "mode": ("mode", roster_columns.parse_entry_mode),
    }
    for column, (field_name, parse_cell) in parsers.items():
        try:
            if cells.get(column):
                values[field_name] = parse_cell(cells[column])
            elif column in cells:
                values.setdefault(field_name, () if column == "extra-cards" else None)
        except AmbiguousDateError as error:
            error_messages.append(f"{error}, or set the order of all dates with --date-order")
        except ValueError as error:
            error_messages.append(str(error))
    if cells.keys() & {"days", "schedule"}:
        try:
            values["schedule"] = roster_columns.combine_schedule(
                cells.get("days"), cells.get("schedule") or None
            )
        except (ValueError, EdgefaceError) as error:
            error_messages.append(str(error))
    if values.get("is_authorized") is not False:
        if row.is_hidden:
            error_messages.append(f"the row of {name[:100]!r} is hidden; unhide or delete it")
        error_messages += [
            f"the {column} cell of {name[:100]!r} is struck through, wholly or in part; "
            "remove the strikethrough, or delete that text or the row"
            for column, index in columns.items()
            if index in row.struck_indices
        ]
    return MembershipEntry(
        name[:MAX_NAME_LENGTH],
        PersonEdit(**values),
        external_id or None,
        row.line_numbers,
        next(iter(error_messages), None),
        partial_name,
        has_revoked_status=normalize_name(cells.get("status", "")) == "revoked",
        sets_days_only="days" in cells and "schedule" not in cells,
    )


def _join_name(cells: dict[str, str]) -> tuple[str, str | None]:
    """Return the full name in `cells`, and the `name` cell if that is only a part of it."""
    first_name, name, last_name = (
        unicodedata.normalize("NFC", " ".join(cells.get(column, "").split()))
        for column in ("first-name", "name", "last-name")
    )
    name_words, other_words = (
        set(normalize_punctuation(text).replace(",", " ").split())
        for text in (name, f"{first_name} {last_name}")
    )
    # In "Name, Surname" the first column is either the first name or already the full name.
    is_full_name = other_words <= name_words and (len(name_words) > 1 or not other_words)
    if name and (is_full_name or cells.keys() >= _NAME_COLUMNS):
        return name, None
    return " ".join(filter(None, (first_name, name, last_name))), name or None

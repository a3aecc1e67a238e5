"""Reads the visible sheets of an .xlsx file as rows of text, each lazily and in one pass.

openpyxl reads the workbook's structure and styles, and ElementTree streams the rows. openpyxl's
read-only mode omits merged cells and hidden rows, and its normal mode loads every sheet completely.
python-calamine omits hidden rows, and reads error values and unevaluated formulas as empty.
"""

import bisect
import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import IO, Any, override
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.stylesheet import Stylesheet
from openpyxl.utils import coordinate_to_tuple, range_boundaries
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import ARC_STYLE, SHARED_STRINGS

from edgeface.site.spreadsheet import (
    MAX_COLUMNS,
    MAX_LINES,
    RosterError,
    SpreadsheetRow,
    SpreadsheetTable,
)
from edgeface.site.workbook_cells import TAG_PREFIX, CellDecoder, read_shared_strings

MAX_UNPACKED_BYTES = 64 * 2**20
_ROW_TAG, _CELL_TAG, _MERGE_TAG, _FILTER_TAG, _FILTER_COLUMN_TAG = (
    TAG_PREFIX + name for name in ("row", "c", "mergeCell", "autoFilter", "filterColumn")
)


class _SheetTable(SpreadsheetTable):
    """One worksheet. Merged ranges and the autofilter are applied after all rows are parsed."""

    def __init__(self, stream: IO[bytes], decoder: CellDecoder, sheet_name: str) -> None:
        self._decoder = decoder
        self._merged_ranges: list[CellRange] = []
        self._filtered_row_numbers = range(0)
        super().__init__(self._iter_rows(stream), sheet_name)

    @override
    def read_leading_rows(self, row_count: int) -> list[SpreadsheetRow]:
        with translate_errors():
            return super().read_leading_rows(row_count)

    @override
    def read_rows_after(self, header: SpreadsheetRow) -> list[SpreadsheetRow]:
        with translate_errors():
            rows = super().read_rows_after(header)
            for row in rows:  # a workbook does not store empty cells
                row.cells.extend([""] * (len(header.cells) - len(row.cells)))
            for merged_range in self._merged_ranges:
                _fill_merged_range(header, rows, merged_range)
            # Rows hidden by an autofilter are still members, because a filter is temporary.
            return [
                row._replace(is_hidden=False)
                if row.line_numbers.start in self._filtered_row_numbers
                else row
                for row in rows
            ]

    def _iter_rows(self, stream: IO[bytes]) -> Iterator[SpreadsheetRow]:
        row_number = 0
        elements = iterparse(stream)
        for _, element in elements:
            if element.tag == _ROW_TAG:
                row_number = int(float(element.get("r") or row_number + 1))
                if (row := self._decode_row(element, row_number)).cells:
                    yield row
                element.clear()
            elif element.tag == _MERGE_TAG:
                self._merged_ranges.append(CellRange(element.attrib["ref"]))
        # The filters of saved views are not children of the root, and hide no rows.
        auto_filter = elements.root.find(_FILTER_TAG)  # type: ignore[attr-defined]
        if auto_filter is not None and auto_filter.find(_FILTER_COLUMN_TAG) is not None:
            _, first_number, _, last_number = range_boundaries(auto_filter.attrib["ref"])
            self._filtered_row_numbers = range(first_number or 1, (last_number or MAX_LINES) + 1)

    def _decode_row(self, row: Element, row_number: int) -> SpreadsheetRow:
        """Decode the element `row`, up to its last non-empty cell."""
        text_by_column, struck_indices, column = {}, [], 0
        for cell in row.findall(_CELL_TAG):
            column = coordinate_to_tuple(address)[1] if (address := cell.get("r")) else column + 1
            if text := self._decoder.decode_cell(cell):
                text_by_column[column] = text
                if self._decoder.is_struck_through(cell):
                    struck_indices.append(column - 1)
        column_count = max(text_by_column, default=0)
        if row_number > MAX_LINES or column_count > MAX_COLUMNS:
            raise RosterError(
                f"row {row_number} exceeds the limit of "
                + (
                    f"{MAX_LINES} rows"
                    if row_number > MAX_LINES
                    else f"{MAX_COLUMNS} columns, got {column_count} columns"
                ),
                line_number=row_number,
            )
        return SpreadsheetRow(
            range(row_number, row_number + 1),
            [text_by_column.get(column, "") for column in range(1, column_count + 1)],
            row.get("hidden") in ("1", "true") or float(row.get("ht", 1)) == 0,
            tuple(struck_indices),
        )


def open_workbook_tables(content: bytes) -> list[SpreadsheetTable]:
    """Return a table for each visible sheet of the workbook `content`, without reading rows."""
    with translate_errors():
        reader: Any = ExcelReader(io.BytesIO(content), read_only=True, keep_links=False)
        unpacked_bytes = sum(entry.file_size for entry in reader.archive.infolist())
        if unpacked_bytes > MAX_UNPACKED_BYTES:
            raise RosterError(
                f"the workbook is too large; the limit is {MAX_UNPACKED_BYTES >> 20} MB unpacked, "
                f"got {unpacked_bytes} bytes",
                limit=MAX_UNPACKED_BYTES,
            )
        reader.read_manifest()
        reader.read_workbook()
        shared_strings: tuple[list[str], set[int]] = [], set()
        if strings_part := reader.package.find(SHARED_STRINGS):
            shared_strings = read_shared_strings(reader.archive.open(strings_part.PartName[1:]))
        decoder = CellDecoder(*shared_strings, *_read_style_ids(reader.archive), reader.wb.epoch)
        return [
            _SheetTable(reader.archive.open(relationship.target), decoder, sheet.name)
            for sheet, relationship in reader.parser.find_sheets()
            if sheet.state in (None, "visible") and relationship.Type.endswith("/worksheet")
        ]


def _read_style_ids(archive: ZipFile) -> tuple[set[int], set[int]]:
    """Return the ids of the date styles and of the strikethrough styles in `archive`."""
    if ARC_STYLE not in archive.namelist():
        return set(), set()
    root: Any = fromstring(archive.read(ARC_STYLE))
    stylesheet: Any = Stylesheet.from_tree(root)
    struck_font_ids = {index for index, font in enumerate(stylesheet.fonts) if font.strike}
    return set(stylesheet.date_formats), {
        style_id
        for style_id, style in enumerate(stylesheet.cell_styles)
        if style.fontId in struck_font_ids
    }


@contextlib.contextmanager
def translate_errors() -> Iterator[None]:
    """Convert any error from reading a workbook to RosterError."""
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about skipped styles
            yield
    except RosterError:
        raise
    except Exception as error:  # openpyxl propagates any exception from its zip and XML parsers
        raise RosterError(
            f"the workbook cannot be read ({type(error).__name__}); "
            'save it as .xlsx without a password, or "CSV UTF-8"'
        ) from error


def _fill_merged_range(
    header: SpreadsheetRow, rows: list[SpreadsheetRow], bounds: CellRange
) -> None:
    """Copy the first cell of the merged range `bounds` to its other cells in `rows`."""
    start_index, stop_index = (
        bisect.bisect_left(rows, row_number, key=lambda row: row.line_numbers.start)
        for row_number in (bounds.min_row, bounds.max_row + 1)
    )
    merged_rows = rows[start_index:stop_index]
    # If `bounds` includes the header, copy the heading, so the cell is invalid rather than empty.
    first_row = (
        header if bounds.min_row <= header.line_numbers.start else next(iter(merged_rows), None)
    )
    if first_row is None or first_row.line_numbers.start > max(
        bounds.min_row, header.line_numbers.start
    ):
        return
    text = "".join(first_row.cells[bounds.min_col - 1 : bounds.min_col])
    for row in merged_rows:
        for index in range(bounds.min_col - 1, min(bounds.max_col, len(header.cells))):
            if header.cells[index]:
                row.cells[index] = text

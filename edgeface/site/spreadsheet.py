"""Reads CSV files as rows of text, and writes them."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from edgeface.access.access_list import MAX_MEMBERS
from edgeface.common.errors import EdgefaceError

MAX_SPREADSHEET_BYTES = 8 * 2**20
MAX_LINE_LENGTH = 64 * 1024
MAX_LINES = 2**20  # spreadsheet programs may export every row, including empty ones
MAX_COLUMNS = 1024
# These codecs decode the byte-order mark as U+FEFF, so a decode/encode round trip is lossless.
_ENCODING_BY_BYTE_ORDER_MARK = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class RosterError(EdgefaceError):
    """The roster is unreadable, invalid or ambiguous."""

    code = "invalid_roster"


class SpreadsheetRow(NamedTuple):
    """A row's cells, as text."""

    line_numbers: range  # 1-based
    cells: list[str]
    is_hidden: bool = False
    struck_indices: tuple[int, ...] = ()  # of the non-empty `cells` in a strikethrough font


class SpreadsheetTable:
    """A lazy stream of non-empty rows: one sheet, or a CSV file parsed with one delimiter."""

    def __init__(self, rows: Iterator[SpreadsheetRow], sheet_name: str = "") -> None:
        self.sheet_name = sheet_name
        self._rows = rows
        self._leading_rows: list[SpreadsheetRow] = []
        self._deferred_error: RosterError | None = None

    def read_leading_rows(self, row_count: int) -> list[SpreadsheetRow]:
        """Return up to `row_count` rows. A RosterError is deferred to `read_rows_after`."""
        try:
            for row in itertools.islice(self._rows, row_count):
                self._leading_rows.append(row)
        except RosterError as error:
            self._deferred_error = error
        return self._leading_rows

    def read_rows_after(self, header: SpreadsheetRow) -> list[SpreadsheetRow]:
        """Return the rows after `header`. Raise RosterError if there are over `MAX_MEMBERS`."""
        if self._deferred_error:
            raise self._deferred_error
        rows = self._leading_rows[self._leading_rows.index(header) + 1 :]
        member_rows = (
            row for row in itertools.chain(rows, self._rows) if row.cells != header.cells
        )
        rows = list(itertools.islice(member_rows, MAX_MEMBERS + 1))
        if len(rows) > MAX_MEMBERS:
            raise RosterError(
                f"a roster has at most {MAX_MEMBERS} people, got at least {len(rows)}",
                limit=MAX_MEMBERS,
            )
        return rows


def open_csv_tables(content: bytes, encoding: str | None) -> list[SpreadsheetTable]:
    """Return a table for each supported delimiter. `encoding` defaults to UTF-8."""
    lines = _split_lines(_decode_text(content, encoding).removeprefix("\ufeff"))
    return [SpreadsheetTable(_iter_csv_rows(lines, delimiter)) for delimiter in ",;\t|"]


def remove_lines(content: bytes, line_numbers: range, encoding: str | None = None) -> bytes:
    """Return `content` without `line_numbers` (1-based), preserving all other bytes."""
    lines = _split_lines(_decode_text(content, encoding))
    return "".join(
        line for line_number, line in enumerate(lines, 1) if line_number not in line_numbers
    ).encode(_select_encoding(content, encoding))


def encode_csv(rows: Iterable[Iterable[str]]) -> bytes:
    """Encode `rows` as UTF-8 CSV, with the byte-order mark that Excel needs to detect UTF-8."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [f"'{cell}" if _needs_escape(cell) else cell for cell in row] for row in rows
    )
    return buffer.getvalue().encode("utf-8-sig")


def quote_cell(cell: str) -> str:
    """Return the start of `cell`, quoted for an error message.

    Five or more consecutive digits are masked, because they may be a card number in another column.
    """
    return repr(re.sub("[0-9]{5,}", lambda match: "#" * len(match[0]), cell)[:40])


def _unescape_cell(cell: str) -> str:
    """Return `cell` without surrounding whitespace and the apostrophe that `encode_csv` adds."""
    cell = cell.strip()
    return cell.removeprefix("'") if _needs_escape(cell) else cell


def _needs_escape(cell: str) -> bool:
    """Return whether a spreadsheet would evaluate `cell` as a formula or drop digits."""
    text = cell.lstrip("'")
    loses_digits = text.isdecimal() and (text.startswith("0") or len(text) > 11)
    return loses_digits or text.startswith(tuple("=+-@"))


def _select_encoding(content: bytes, encoding: str | None) -> str:
    for byte_order_mark, marked_encoding in _ENCODING_BY_BYTE_ORDER_MARK.items():
        if content.startswith(byte_order_mark):
            return marked_encoding
    return encoding or "utf-8"


def _decode_text(content: bytes, encoding: str | None) -> str:
    encoding = _select_encoding(content, encoding)
    # A saved legacy encoding would silently corrupt the names in a later UTF-8 file.
    is_utf8 = not content.isascii() and content.decode(errors="ignore").encode() == content
    if is_utf8 and not encoding.startswith("utf-8"):
        raise RosterError(
            f"the file is UTF-8 text, but the site's encoding is {encoding}; "
            "change it with `--encoding utf-8`",
            encoding=encoding,
        )
    try:
        return content.decode(encoding)
    except UnicodeError, LookupError:
        raise RosterError(
            f"the file is not {encoding} text; name its encoding with --encoding, as in "
            '`--encoding windows-1252`, or save it as "CSV UTF-8" or .xlsx',
            encoding=encoding,
        ) from None


def _split_lines(text: str) -> list[str]:
    lines = list(itertools.islice(io.StringIO(text, newline=""), MAX_LINES + 1))
    if len(lines) > MAX_LINES:
        raise RosterError(
            f"the file exceeds the limit of {MAX_LINES} lines, got at least {len(lines)}",
            limit=MAX_LINES,
        )
    if max(map(len, lines), default=0) > MAX_LINE_LENGTH:
        raise RosterError(
            f"line {lines.index(max(lines, key=len)) + 1}: a line exceeds the length limit of "
            f"{MAX_LINE_LENGTH >> 10} KB, "
            f"got {max(map(len, lines))} characters",
            limit=MAX_LINE_LENGTH,
        )
    return lines


def _iter_csv_rows(lines: list[str], delimiter: str) -> Iterator[SpreadsheetRow]:
    # Without `strict`, an unbalanced quote would parse all subsequent rows as a single cell.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    first_line_number = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield SpreadsheetRow(
                    range(first_line_number, reader.line_num + 1), list(map(_unescape_cell, cells))
                )
            first_line_number = reader.line_num + 1
    except csv.Error as error:
        raise RosterError(
            f"line {first_line_number}: check the quotation marks; "
            f"the row is not valid CSV: {error}",
            line_number=first_line_number,
        ) from None

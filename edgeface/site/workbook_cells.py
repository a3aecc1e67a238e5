"""Converts the cell elements of an .xlsx worksheet (ECMA-376 part 1, 18.3.1.4) to text."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, time
from typing import IO
from xml.etree.ElementTree import Element, iterparse

from openpyxl.utils.datetime import from_excel, from_ISO8601
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHEET_MAIN_NS

from edgeface.site.spreadsheet import RosterError

TAG_PREFIX = f"{{{SHEET_MAIN_NS}}}"
_VALUE_TAG, _FORMULA_TAG, _INLINE_STRING_TAG, _SHARED_STRING_TAG, _TEXT_TAG, _RUN_TAG = (
    TAG_PREFIX + name for name in ("v", "f", "is", "si", "t", "r")
)


@dataclass(frozen=True)
class CellDecoder:
    """Decodes cells with workbook-wide data. `epoch` selects the 1900 or 1904 date system."""

    shared_strings: list[str]
    struck_string_indices: Collection[int]  # of the `shared_strings` with a struck-through run
    date_style_ids: Collection[int]
    strikethrough_style_ids: Collection[int]
    epoch: datetime

    def is_struck_through(self, cell: Element) -> bool:
        """Return whether `cell`, or any part of its text, has a strikethrough font."""
        if int(cell.get("s") or 0) in self.strikethrough_style_ids:
            return True
        if (inline_string := cell.find(_INLINE_STRING_TAG)) is not None:
            return _has_struck_run(inline_string)
        return (
            cell.get("t") == "s"
            and int(cell.findtext(_VALUE_TAG, "")) in self.struck_string_indices
        )

    def decode_cell(self, cell: Element) -> str:
        """Return the value of `cell` as text. An error value is its text, such as "#N/A".

        Raise RosterError for a formula without a stored result, because reading it as empty could
        remove a restriction.
        """
        cell_type, value = cell.get("t", "n"), cell.findtext(_VALUE_TAG)
        if (inline_string := cell.find(_INLINE_STRING_TAG)) is not None:
            return _join_text_runs(inline_string)
        if not value:
            has_empty_result = cell_type == "str" and value is not None
            if cell.find(_FORMULA_TAG) is not None and not has_empty_result:
                raise RosterError(
                    f"cell {cell.get('r')} is a formula with no result; "
                    "open the workbook and save it",
                    cell=cell.get("r"),
                )
            return ""
        match cell_type:
            case "s":
                return self.shared_strings[int(value)]
            case "b":
                return str(value.strip() in ("1", "true"))
            case "d":
                return _format_date(from_ISO8601(value))
            case "n":
                return self._format_number(float(value), int(cell.get("s") or 0))
        return unescape(value).strip()

    def _format_number(self, number: float, style_id: int) -> str:
        if style_id in self.date_style_ids:
            try:
                return _format_date(from_excel(number, self.epoch))
            except OverflowError, ValueError:
                return "#VALUE!"
        if abs(number) >= 1e15:
            return f"{number:E}"  # spreadsheets round numbers to 15 significant digits
        return str(int(number) if number.is_integer() else number)


def read_shared_strings(stream: IO[bytes]) -> tuple[list[str], set[int]]:
    """Return the shared string table in `stream`, and the indices of its struck-through strings.

    `stream` is parsed incrementally to limit memory use.
    """
    strings: list[str] = []
    struck_indices = set()
    for _, element in iterparse(stream):
        if element.tag == _SHARED_STRING_TAG:
            if _has_struck_run(element):
                struck_indices.add(len(strings))
            strings.append(_join_text_runs(element))
            element.clear()
    return strings, struck_indices


def _has_struck_run(string: Element) -> bool:
    return any(
        strike.get("val") not in ("0", "false") and run.findtext(_TEXT_TAG, "").strip()
        for run in string.findall(_RUN_TAG)
        for strike in run.iter(f"{TAG_PREFIX}strike")
    )


def _join_text_runs(string: Element) -> str:
    """Return the text of the rich `string`, without its phonetic runs."""
    parents = (string, *string.findall(_RUN_TAG))
    return unescape("".join(parent.findtext(_TEXT_TAG, "") for parent in parents)).strip()


def _format_date(value: object) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)

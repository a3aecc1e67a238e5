"""Clears rows of an .xlsx file by editing its XML in place.

Saving through openpyxl would drop the features that it does not support, such as charts. No row
moves, so formulas and tables stay valid.
"""

import html
import io
import itertools
import posixpath
import re
from collections.abc import Collection
from typing import Any
from zipfile import ZipFile

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import coordinate_to_tuple, get_column_letter, range_boundaries
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import SHARED_STRINGS

from edgeface.site.workbook import translate_errors


def _compile_element(name: str) -> re.Pattern[str]:
    """Return a pattern for the elements `name`, which cannot be nested, with any prefix."""
    return re.compile(
        rf"<(?P<prefix>\w+:|){name}(?P<attributes>\s[^>]*?|)"
        rf"(?:/>|>(?P<body>.*?)</(?P=prefix){name}>)",
        re.DOTALL,
    )


_ROW, _CELL, _VALUE, _FORMULA, _STRING = map(_compile_element, ("row", "c", "v", "f", "si"))
_MERGED_RANGE, _MERGED_RANGE_LIST = map(_compile_element, ("mergeCell", "mergeCells"))
_LINK, _LINK_LIST, _RELATIONSHIP = map(
    _compile_element, ("hyperlink", "hyperlinks", "Relationship")
)


def clear_rows(content: bytes, sheet_name: str, row_numbers: Collection[int]) -> bytes:
    """Return the workbook `content` without the values and links in `row_numbers` of `sheet_name`.

    Shared strings that no other cell uses are emptied. Raise RosterError if `content` is invalid.
    """
    with translate_errors():
        reader: Any = ExcelReader(io.BytesIO(content), read_only=True, keep_links=False)
        reader.read_manifest()
        reader.read_workbook()
        paths = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        parts = {path: reader.archive.read(path).decode() for path in paths.values()}
        path = paths[sheet_name]
        old_indices = _find_string_indices(parts[path])
        sheet = _clear_cells(_shrink_merged_ranges(parts[path], row_numbers), row_numbers)
        parts[path], link_ids = _remove_links(sheet, row_numbers)
        unused_indices = old_indices.difference(*map(_find_string_indices, parts.values()))
        if link_ids:
            links_path = f"{posixpath.dirname(path)}/_rels/{posixpath.basename(path)}.rels"
            parts[links_path] = _RELATIONSHIP.sub(
                lambda link: "" if _get_attribute(link, "Id") in link_ids else link[0],
                reader.archive.read(links_path).decode(),
            )
        if unused_indices:
            strings_path = reader.package.find(SHARED_STRINGS).PartName[1:]
            strings = reader.archive.read(strings_path).decode()
            parts[strings_path] = _clear_strings(strings, unused_indices)
        with ZipFile(buffer := io.BytesIO(), "w") as archive:
            for entry in reader.archive.infolist():
                archive.writestr(entry, parts.get(entry.filename) or reader.archive.read(entry))
        return buffer.getvalue()


def contains_text(content: bytes, text: str) -> bool:
    """Return whether any part of the workbook `content`, such as a comment, has the word `text`."""
    pattern = re.compile(rf"(?<!\w){re.escape(text)}(?!\w)", re.IGNORECASE)
    with translate_errors(), ZipFile(io.BytesIO(content)) as archive:
        return any(
            pattern.search(_extract_text(part)) for part in map(archive.read, archive.namelist())
        )


def _extract_text(part: bytes) -> str:
    """Return the text nodes of `part`, and the `v` attributes that hold a pivot cache's values."""
    text = re.sub(r'<[^>]*?\sv="([^"]*)"[^>]*>', r"\n\1\n", part.decode(errors="replace"))
    return html.unescape(re.sub("<[^>]*>", "\n", text))


def _get_attribute(element: re.Match[str], name: str) -> str:
    match = re.search(rf"""\s{name}\s*=\s*["']([^"']*)""", element["attributes"])
    return match[1] if match else ""


def _find_string_indices(sheet: str) -> set[int]:
    return {
        int(value["body"])
        for cell in _CELL.finditer(sheet)
        if _get_attribute(cell, "t") == "s" and (value := _VALUE.search(cell[0])) and value["body"]
    }


def _shrink_merged_ranges(sheet: str, row_numbers: Collection[int]) -> str:
    """Move the start of each merged range in `sheet` below `row_numbers`, if it extends there.

    Its first cell has the value, perhaps a restriction, of the other rows.
    """
    for merged_range in list(_MERGED_RANGE.finditer(sheet)):
        bounds = CellRange(_get_attribute(merged_range, "ref"))
        kept_numbers = (
            number
            for number in range(bounds.min_row, bounds.max_row + 1)
            if number not in row_numbers
        )
        if (new_number := next(kept_numbers, bounds.min_row)) == bounds.min_row:
            continue
        sheet = _copy_cell(sheet, bounds.min_col, bounds.min_row, new_number)
        bounds.shrink(top=new_number - bounds.min_row)
        old_reference = _get_attribute(merged_range, "ref")
        new_range = merged_range[0].replace(old_reference, bounds.coord)
        sheet = sheet.replace(merged_range[0], new_range if ":" in bounds.coord else "")
    sheet = re.sub(r'(mergeCells) count="\d+"', r"\1", sheet)  # the count is optional
    return _remove_empty_list(sheet, _MERGED_RANGE_LIST, _MERGED_RANGE)


def _copy_cell(sheet: str, column: int, old_number: int, new_number: int) -> str:
    """Return `sheet` with the cell of `column` in row `old_number` copied to row `new_number`."""
    letter = get_column_letter(column)
    old_address, new_address = f"{letter}{old_number}", f"{letter}{new_number}"
    copies = [
        cell[0].replace(old_address, new_address, 1)
        for cell in _CELL.finditer(sheet)
        if _get_attribute(cell, "r") == old_address
    ]

    def insert_copy(row: re.Match[str]) -> str:
        if not copies or _get_attribute(row, "r") != str(new_number):
            return row[0]
        cells = {
            coordinate_to_tuple(_get_attribute(cell, "r"))[1]: cell[0]
            for cell in _CELL.finditer(row[0])
        }
        body = "".join(text for _, text in sorted((cells | {column: copies[0]}).items()))
        return f"<{row['prefix']}row{row['attributes']}>{body}</{row['prefix']}row>"

    return _ROW.sub(insert_copy, sheet)


def _remove_empty_list(sheet: str, container: re.Pattern[str], item: re.Pattern[str]) -> str:
    """Return `sheet` without a `container` that has no `item`, which the schema forbids."""
    return container.sub(lambda match: match[0] if item.search(match["body"] or "") else "", sheet)


def _clear_cells(sheet: str, row_numbers: Collection[int]) -> str:
    def clear_cell(cell: re.Match[str]) -> str:
        prefix = cell["prefix"]
        attributes = re.sub(r"""\st\s*=\s*["'][^"']*["']""", "", cell["attributes"])
        # Other cells may share a formula, so only its result is cleared.
        if formula := _FORMULA.search(cell[0]):
            return f'<{prefix}c{attributes} t="str">{formula[0]}<{prefix}v/></{prefix}c>'
        return f"<{prefix}c{attributes}/>"

    row_number = 0

    def clear_row(row: re.Match[str]) -> str:
        nonlocal row_number
        row_number = int(float(_get_attribute(row, "r") or row_number + 1))
        return _CELL.sub(clear_cell, row[0]) if row_number in row_numbers else row[0]

    return _ROW.sub(clear_row, sheet)


def _remove_links(sheet: str, row_numbers: Collection[int]) -> tuple[str, set[str]]:
    """Return `sheet` without the hyperlinks in `row_numbers`, and their unused relationship ids."""

    def remove_link(link: re.Match[str]) -> str:
        _, first_number, _, last_number = range_boundaries(_get_attribute(link, "ref"))
        return "" if first_number == last_number and first_number in row_numbers else link[0]

    def find_link_ids(text: str) -> set[str]:
        return {_get_attribute(link, r"\w+:id") for link in _LINK.finditer(text)} - {""}

    new_sheet = _remove_empty_list(_LINK.sub(remove_link, sheet), _LINK_LIST, _LINK)
    return new_sheet, find_link_ids(sheet) - find_link_ids(new_sheet)


def _clear_strings(strings: str, indices: Collection[int]) -> str:
    counter = itertools.count()
    return _STRING.sub(
        lambda item: (
            "<{0}si><{0}t/></{0}si>".format(item["prefix"]) if next(counter) in indices else item[0]
        ),
        strings,
    )

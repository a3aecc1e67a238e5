"""Builds .xlsx files for tests."""

import io
import re
from zipfile import ZipFile

import openpyxl
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

_SHEET_PATH = "xl/worksheets/sheet1.xml"


def build_workbook(rows, customize_sheet):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    customize_sheet(book.active)
    book.save(content)
    return content.getvalue()


def read_parts(content):
    with ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def share_strings(content):
    """Move the first sheet's inline strings to a shared string table, as Excel stores them."""
    parts, indices = read_parts(content), {}
    parts[_SHEET_PATH] = re.sub(
        't="inlineStr"><is>(.*?)</is>',
        lambda match: f't="s"><v>{indices.setdefault(match[1], len(indices))}</v>',
        parts[_SHEET_PATH],
    )
    assert indices
    items = "".join(f"<si>{item}</si>" for item in indices)
    parts["xl/sharedStrings.xml"] = f'<sst xmlns="{SHEET_MAIN_NS}">{items}</sst>'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace(
        "</Types>",
        f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/></Types>',
    )
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return buffer.getvalue()

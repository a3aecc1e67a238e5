"""Tests that `erase` clears the person's row in a workbook roster, and nothing else."""

import io
import json
from zipfile import ZipFile

import openpyxl
import pytest
from openpyxl.comments import Comment

from edgeface.site.workbook_editing import clear_rows
from tests.site.door_queries import parse_records
from tests.site.workbooks import build_workbook, read_parts, share_strings

ROWS = [
    ("name", "mode", "card", "expires", "email"),
    ("Uma Das", "card", 987654, "2999-01-01", "uma@example.org"),
    ("Li", "card", 15, None, "li@example.org"),
]


def add_links_and_merged_cell(sheet):
    sheet.merge_cells("D2:D3")
    for address in ("E2", "E3"):
        sheet[address].hyperlink = f"mailto:{sheet[address].value}"


def erase_from_roster(edgeface, tmp_path, content):
    """Return the receipt for erasing Uma from a new site whose roster is `content`."""
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/roster.xlsx").write_bytes(content)
    edgeface("people", "--photos", tmp_path / "photos")
    return json.loads(edgeface("erase", "Uma Das", "--json").splitlines()[0])


@pytest.mark.parametrize("convert", [bytes, share_strings])
def test_erase_clears_row_and_keeps_other_rows(edgeface, tmp_path, convert):
    content = convert(build_workbook(ROWS, add_links_and_merged_cell))
    assert erase_from_roster(edgeface, tmp_path, content)["complete"]
    text = "".join(read_parts((path := tmp_path / "photos/roster.xlsx").read_bytes()).values())
    assert not [value for value in ("Uma Das", "987654", "uma@") if value in text]
    sheet = openpyxl.load_workbook(path).active
    assert not any(cell.value for cell in sheet[2])
    assert [cell.value for cell in sheet[3]] == ["Li", "card", 15, "2999-01-01", "li@example.org"]
    assert sheet["E3"].hyperlink.target == "mailto:li@example.org"
    assert parse_records(edgeface("people", "--json")).keys() == {"Li"}


def test_receipt_lists_name_that_remains_in_comment(edgeface, tmp_path):
    def add_comment(sheet):
        sheet["A3"].comment = Comment("introduced by Uma Das", "admin")

    receipt = erase_from_roster(edgeface, tmp_path, build_workbook(ROWS, add_comment))
    assert any("their name in a comment" in item for item in receipt["outstanding"])


def test_receipt_lists_name_that_remains_in_pivot_cache(edgeface, tmp_path):
    with ZipFile(buffer := io.BytesIO(build_workbook(ROWS, lambda _: None)), "a") as archive:
        archive.writestr(
            "xl/pivotCache/pivotCacheDefinition1.xml",
            '<sharedItems count="2"><s v="Uma Das"/><s v="Li"/></sharedItems>',
        )
    receipt = erase_from_roster(edgeface, tmp_path, buffer.getvalue())
    assert any("their name in a comment or other cell" in item for item in receipt["outstanding"])


def test_cleared_row_keeps_its_formula_and_leaves_no_empty_link_list():
    def add_formula_and_link(sheet):
        sheet["F2"], sheet["E2"].hyperlink = "=C2+1", "mailto:uma@example.org"

    parts = read_parts(clear_rows(build_workbook(ROWS, add_formula_and_link), "Sheet", {2}))
    assert "<f>C2+1</f>" in parts["xl/worksheets/sheet1.xml"]
    assert "hyperlink" not in "".join(parts.values())

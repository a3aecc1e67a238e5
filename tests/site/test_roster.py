import contextlib
import csv
import io
from datetime import date
from unicodedata import normalize

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeface.bundle.manifest import derive_legacy_person_id
from edgeface.site import spreadsheet
from edgeface.site.dates import parse_date
from edgeface.site.membership_entry import format_rejected_rows
from edgeface.site.roster import parse_roster
from edgeface.site.site_discovery import open_site
from edgeface.site.source_import import refresh_site
from edgeface.site.spreadsheet import RosterError
from edgeface.storage.site.records import ListFormat

VALID_ROSTER = "name,card,schedule,expires\nAda,0042,Mon-Fri 08:00-18:00,2030-12-31\nJosé,7,,\n"
EXPECTED_MEMBERS = [("Ada", "0042", "Mon-Fri 08:00-18:00", "2030-12-31"), ("José", "7", None, None)]


def import_roster_file(directory, text, name="roster.csv", encoding=None):
    """Return the active members. Raise RosterError for an invalid file or row."""
    for person in ("Ada", "José"):
        (directory / person).mkdir(exist_ok=True)
    (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    site = open_site(directory, "test")
    if rejected_rows := refresh_site(site, None, ListFormat(encoding)).rejected_rows:
        raise RosterError(format_rejected_rows(rejected_rows))
    members = sorted(site.read_access_list().members, key=lambda member: member.name)
    return [
        (member.name, member.card, member.schedule, member.last_day and member.last_day.isoformat())
        for member in members
        if member.status == "active"
    ]


def build_workbook(*sheets):
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(content)
    return content.getvalue()


WORKBOOK_ROWS = [
    ("Members",),
    ("Name", "Card", "Hours", "Expires"),
    ("Ada", "0042", "Mon-Fri 08:00-18:00", date(2030, 12, 31)),
    ("José", 7),
]


@pytest.mark.parametrize(
    "text",
    [
        VALID_ROSTER,
        "\ufeff" + VALID_ROSTER.replace(",", ";").replace("\n", "\r\n"),
        VALID_ROSTER.replace(",", "\t"),
        VALID_ROSTER.replace("\n", "\r"),
        "Members, spring term\n\n" + VALID_ROSTER + ",,,\n",
        "sep=;\n" + VALID_ROSTER.replace(",", ";"),
        VALID_ROSTER.replace("name,card,schedule,expires", "Full Name,CARD NO.,Hours,Valid until"),
        VALID_ROSTER.replace("Ada", " ADA ").replace("José", "Jose\u0301"),
        VALID_ROSTER.replace("0042", '"=""0042"""').replace(",7,", ",7.0,"),
        VALID_ROSTER.replace("0042", "'0042"),
        VALID_ROSTER.replace("2030-12-31", "31.12.2030"),
        VALID_ROSTER.replace("2030-12-31", "12/31/2030 12:00:00 AM"),
        VALID_ROSTER.replace("2030-12-31", '"December 31st, 2030"'),
        VALID_ROSTER.replace("7,,", "7,,never"),
    ],
)
def test_spreadsheet_dialects_parse_identically(tmp_path, text):
    assert import_roster_file(tmp_path, text) == EXPECTED_MEMBERS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            VALID_ROSTER.replace("2030-12-31", "03/04/2031"),
            "line 2.*ambiguous.*2031-03-04 or 2031-04-03",
        ),
        (VALID_ROSTER.replace("2030-12-31", "47848"), "line 2.*not a date"),
        (VALID_ROSTER.replace("2030-12-31", "2030-02-30"), "not a date"),
        (VALID_ROSTER.replace("Ada", "Adda"), "line 2.*matches nobody.*did you mean 'Ada'"),
        (VALID_ROSTER.replace("José", "ada"), "line 3.*also on line 2"),
        (VALID_ROSTER.replace(",7,", ",42,"), "line 3.*cannot belong to both 'Ada'"),
        (VALID_ROSTER.replace("0042", "1.23457E+11"), "format the column as text"),
        (VALID_ROSTER.replace("Mon-Fri", "Mon-Fry"), "line 2.*schedule"),
        (VALID_ROSTER.replace("expires", "exipres"), "--column exipres=expires"),
        (VALID_ROSTER.replace("expires", "end date"), "unknown columns.*'end date'"),
        (VALID_ROSTER.replace("Ada", '"Ada'), "quotation marks"),
        (VALID_ROSTER.replace("7,,", "7,,,2020-01-01"), "has no heading"),
        (VALID_ROSTER.replace("expires", "Gültig bis"), "--column 'Gültig bis=FIELD'"),
        ("name,paid\nAda,no\n", "--column paid=FIELD"),
        ("name,Contact expiry\nAda,2020-01-01\n", "unknown columns"),
        ("name,State\nAda,Ohio\n", "'State' has no known status"),
        ("name,status\nAda,away\n", "neither 'active' nor 'inactive'"),
        ("name,days,hours\nAda,Mon,Sat 10:00-12:00\n", "must be hours only"),
        ("name,mode\nCy,badge\n", "mode must be one of .*got 'badge'"),
        (build_workbook([*WORKBOOK_ROWS, ("Bo", None, None, "=TODAY()")]), "D5 is a formula"),
        (
            build_workbook([*WORKBOOK_ROWS, ("Bo", 1234567890123456789)]),
            "format the column as text",
        ),
        (build_workbook(WORKBOOK_ROWS, WORKBOOK_ROWS), "2 sheets have a 'name' column"),
        (build_workbook(WORKBOOK_ROWS)[:300], "workbook cannot be read"),
        (VALID_ROSTER + " " * spreadsheet.MAX_SPREADSHEET_BYTES, "too large"),
        (VALID_ROSTER + "\n" * spreadsheet.MAX_LINES, r"exceeds the limit of \d+ lines"),
        (VALID_ROSTER + "," * 2 * spreadsheet.MAX_LINE_LENGTH, "a line exceeds the length limit"),
        (VALID_ROSTER.replace(",", ";") + "name,card\n", "line 4: the row has 1 of 4 cells"),
        ("", "no header"),
    ],
    ids=lambda value: repr(value)[-30:] if isinstance(value, str) else "",
)
def test_invalid_or_ambiguous_roster_raises_roster_error(tmp_path, text, message):
    with pytest.raises(RosterError, match=message):
        import_roster_file(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("roster.csv", VALID_ROSTER.encode("cp1252"), "cp1252"),
        ("Roster.csv", VALID_ROSTER.replace("\n", "\r").encode("mac_roman"), "mac_roman"),
        ("roster.txt", VALID_ROSTER.replace(",", "\t").encode("utf-16"), None),
        ("roster.xlsx", build_workbook([("Opening times",)], WORKBOOK_ROWS), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_excel_export_format_is_parsed(tmp_path, name, content, encoding):
    assert import_roster_file(tmp_path, content, name, encoding) == EXPECTED_MEMBERS


@pytest.mark.parametrize(
    ("days", "hours", "schedule"),
    [
        ("Mon/Wed", "9am-5pm", "Mon, Wed 9am-5pm"),
        ("Sat", "always", "Sat"),
        ("all", "08:00-12:00", "08:00-12:00"),
        ("Sat", "never", "never"),
    ],
)
def test_days_column_restricts_hours_column(tmp_path, days, hours, schedule):
    text = f"name,days,hours,E-mail,notes: paid\nAda,{days},{hours},a@example.org,no\n"
    assert import_roster_file(tmp_path, text) == [("Ada", None, schedule, None)]


def test_only_active_row_grants_access(tmp_path):
    assert [name for name, *_ in import_roster_file(tmp_path, "name\nAda\n")] == ["Ada"]
    text = "name,active\nAda,\nJosé,yes\nLong Gone,no\n"
    assert [name for name, *_ in import_roster_file(tmp_path, text)] == ["José"]


def test_credential_only_row_needs_no_directory(tmp_path):
    assert import_roster_file(tmp_path, "name,mode,card\nCy,Card,9\n") == [("Cy", "9", None, None)]
    assert import_roster_file(tmp_path, "name,mode,card\n") == []


def test_typographic_punctuation_matches_directory_name(tmp_path):
    (tmp_path / "O'Brien-Li").mkdir()
    assert import_roster_file(tmp_path, "name,card\nO\u2019Brien\u2013Li,5\n") == [
        ("O'Brien-Li", "5", None, None)
    ]


def test_row_applies_after_directory_rename(tmp_path):
    import_roster_file(tmp_path, VALID_ROSTER)
    (tmp_path / "Ada").rename(tmp_path / "Ada King")
    refresh_site(site := open_site(tmp_path, "test"))
    assert site.read_snapshot().find_person_by_name("Ada King").access_attributes.card == "0042"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_removing_row_preserves_all_other_bytes(encoding):
    head, row, tail = "Title\r\nname;card;notes\r\n", 'Ada;1;"two\nlines"\r\n', "José;02;x"
    content = (head + row + tail).encode(encoding)
    lines = parse_roster(content, list_format=ListFormat("cp1252")).entries[0].line_numbers
    assert spreadsheet.remove_lines(content, lines, "cp1252") == (head + tail).encode(encoding)


METACHARACTER_NAMES = st.sampled_from(
    ["<script>", "=1+1", "../x", "a/#", "O'Neil; DROP", '"', "a,b\nc"]
)
NAMES = METACHARACTER_NAMES | st.text(
    st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=20
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    rows=st.lists(
        st.tuples(NAMES, st.dates(date(2000, 1, 1))),
        unique_by=lambda row: derive_legacy_person_id(row[0]),
    ),
    delimiter=st.sampled_from(",;\t"),
)
def test_csv_writer_output_round_trips(tmp_path_factory, rows, delimiter):
    text = io.StringIO()
    lines = [(name, f"00{index}", day) for index, (name, day) in enumerate(rows)]
    csv.writer(text, delimiter=delimiter).writerows([("name", "card", "expires"), *lines])
    (path := tmp_path_factory.getbasetemp() / "written.csv").write_bytes(text.getvalue().encode())
    parsed_rows = [
        (entry.name, entry.edit.card, entry.edit.last_day)
        for entry in parse_roster(path.read_bytes()).entries
    ]
    assert parsed_rows == [
        (normalize("NFC", " ".join(name.split())), *other_cells) for name, *other_cells in lines
    ]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    offset=st.integers(0, len(VALID_ROSTER)),
    deleted_byte_count=st.integers(0, 9),
    inserted_bytes=st.binary(max_size=9),
)
@pytest.mark.slow
def test_corrupt_roster_yields_valid_values_or_roster_error(
    tmp_path_factory, offset, deleted_byte_count, inserted_bytes
):
    valid_content = VALID_ROSTER.encode()
    path = tmp_path_factory.getbasetemp() / "corrupt.csv"
    path.write_bytes(
        valid_content[:offset] + inserted_bytes + valid_content[offset + deleted_byte_count :]
    )
    with contextlib.suppress(RosterError):
        for entry in parse_roster(path.read_bytes()).entries:
            assert entry.error_message or (entry.name and (entry.edit.card or "0").isdecimal())


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    day=st.dates(date(2000, 1, 1), date(2068, 12, 31)),
    date_format=st.sampled_from(
        ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%y-%m-%d", "%d %b %Y", "%Y/%m/%d"]
    ),
)
def test_date_is_parsed_correctly_or_reported_as_ambiguous(day, date_format):
    try:
        assert parse_date(day.strftime(date_format)) == day
    except ValueError as error:
        assert "ambiguous" in str(error)
        assert str(day) in str(error)

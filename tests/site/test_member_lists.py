"""Member lists through the commands: `people import`, and the roster with `train` and `deploy`."""

import hashlib
import io
import json
import sqlite3
import threading
from contextlib import closing
from datetime import date
from zipfile import ZipFile

import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from edgeface.access.access_list import MAX_MEMBERS
from edgeface.site import list_mapping, membership, people, source_import
from edgeface.site.membership_entry import MembershipEntry
from edgeface.site.site_discovery import list_known_photo_directories, open_site
from edgeface.site.workbook_cells import CellDecoder
from edgeface.storage.site.records import ListFormat
from tests.site.workbooks import build_workbook, share_strings

INITIAL_LIST = "name,mode,card\nIda Brandt,card,11\nKofi Mensah,card,12\nRenée Roy,card,13\n"
ALL_NAMES = {"Ida Brandt", "Kofi Mensah", "Renée Roy"}


class MemberListHarness:
    """A site of card holders without doors, and the commands that read and change it."""

    def __init__(self, edgeface, directory):
        self.run_command, self.directory = edgeface, directory
        self.photo_directory = directory / "photos"

    def import_list(self, content, *options, status=0):
        path = self.directory / "list.dat"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        argv = "people", "import", path, "--photos", self.photo_directory, *options
        return self.run_command(*argv, status=status)

    def read_people(self):
        lines = self.run_command("people", "list", "--json").splitlines()
        return {person["name"]: person for person in map(json.loads, lines)}

    def read_allowed_names(self):
        today = date.today().isoformat()
        return {
            name
            for name, person in self.read_people().items()
            if person["status"] == "active" and (person["last_day"] or today) >= today
        }

    def read_cards(self):
        return {name: person["card"] for name, person in self.read_people().items()}


@pytest.fixture
def list_harness(edgeface, tmp_path):
    harness = MemberListHarness(edgeface, tmp_path)
    harness.import_list(INITIAL_LIST)
    return harness


def is_write_locked(site):
    with closing(sqlite3.connect(site.state_dir / "register.db", timeout=0)) as connection:
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
    return False


@pytest.mark.parametrize(
    "content",
    [
        "mail,given_name,family_name,state\ni@x.org,Ida,Brandt,active\nk@x.org,Kofi,Mensah,no\n",
        "Name;Surname;Active\nIda;Brandt;yes\nKofi;Mensah;no\n",
        "Name;Surname;Active\nIda Brandt;Brandt;yes\nKofi Mensah;Mensah;no\n",
        "Name,Member no,Contact status\nIda Brandt,7,Active\nKofi Mensah,8,Lapsed\n",
        "name,valid until\nKofi Mensah,02/01/2019\nIda Brandt,11/30/2088\n",
        "name,valid until\nKofi Mensah,2019-02-01 23:59:59\n",
    ],
)
def test_lapsed_member_loses_access_in_each_list_layout(list_harness, content):
    list_harness.import_list(content)
    assert list_harness.read_people().keys() == ALL_NAMES
    assert list_harness.read_allowed_names() == ALL_NAMES - {"Kofi Mensah"}


def test_unknown_headings_are_mapped_once(list_harness):
    content = (
        "User ID,First name,Last name,Tier,Membership status,Paid up to\n"
        "1,Ida,Brandt,Gold,Active,30 Nov 2088\n2,Kofi,Mensah,Gold,Lapsed,1 Feb 2019\n"
    )
    assert "--column Tier=FIELD --column 'Paid up to=FIELD'" in list_harness.import_list(
        content, status=1
    )
    list_harness.import_list(content, "--column", "tier=ignore", "--column", "Paid up to=expires")
    assert list_harness.read_allowed_names() == ALL_NAMES - {"Kofi Mensah"}
    list_harness.import_list(content.replace("2088", "2089"))
    assert list_harness.read_people()["Ida Brandt"]["last_day"] == "2089-11-30"


@pytest.mark.parametrize(
    "option",
    [
        "--column=tier",
        "--column=tier=gold",
        "--encoding=base64",
        "--date-order=ymd",
        "--status-value=Paused",
        "--status-value==active",
    ],
)
def test_invalid_format_option_is_usage_error(list_harness, option):
    with pytest.raises(SystemExit, match="2"):
        list_harness.import_list(INITIAL_LIST, option)


def test_encoding_is_never_guessed_and_is_saved(list_harness):
    content = "name,status\nRenée Roy,inactive\n"
    assert "--encoding" in list_harness.import_list(content.encode("cp1252"), status=1)
    list_harness.import_list(content.encode("cp1252"), "--encoding", "windows-1252")
    assert list_harness.read_allowed_names() == ALL_NAMES - {"Renée Roy"}
    list_harness.import_list(content.replace("inactive", "active").encode("cp1252"))
    assert list_harness.read_allowed_names() == ALL_NAMES
    assert "--encoding utf-8" in list_harness.import_list(content, status=1)
    list_harness.import_list(content.encode("utf-8-sig"))
    assert list_harness.read_allowed_names() == ALL_NAMES - {"Renée Roy"}


def test_date_order_is_saved_but_not_applied_to_contradicting_list(list_harness):
    content = "name,expires\nIda Brandt,05/06/2088\n"
    assert "--date-order" in list_harness.import_list(content, status=1)
    list_harness.import_list(content, "--date-order", "dmy")
    list_harness.import_list(content.replace("2088", "2089"))
    assert list_harness.read_people()["Ida Brandt"]["last_day"] == "2089-06-05"
    assert "ambiguous" in list_harness.import_list(content + "Kofi Mensah,11/30/2088\n", status=1)


@pytest.mark.parametrize(
    ("columns", "cells", "expected_card"),
    [
        ("site code,card no", "3,70", "196678"),
        ("site code,card no", "3.0,70.0", "196678"),
        ("site code,card no", ",70", None),
        ("site code,card no", ",196678", "196678"),
        ("card", "3:70", "196678"),
        ("card", "00123456\nKofi Mensah,00ab12cd", None),
        ("card", "00ab12cd", "11211469"),
        ("card", "0xFF", "255"),
        ("card", str(2**35 - 1), str(2**35 - 1)),
        ("card", str(2**35), None),
        ("card", "256:70", None),
        ("card", "12a", None),
        ("card", "0", None),
    ],
)
def test_card_notation_is_converted_or_rejected(list_harness, columns, cells, expected_card):
    list_harness.import_list(
        f"name,{columns}\nIda Brandt,{cells}\n", status=0 if expected_card else 1
    )
    assert list_harness.read_cards()["Ida Brandt"] == (expected_card or "11")


@pytest.mark.parametrize("name", ["Kofi  Mensah Sr", '"Mensah, Kofi"', "Kofi Mensha", "Kofi"])
def test_near_match_is_rejected_unless_both_people_are_listed(list_harness, name):
    output = list_harness.import_list(
        f"name,status\nIda Brandt,inactive\n{name},inactive\n", status=1
    )
    assert "line 3" in output and "did you mean 'Kofi Mensah'" in output
    assert list_harness.read_people().keys() == ALL_NAMES
    assert "Ida Brandt" not in list_harness.read_allowed_names()
    assert "added" in list_harness.import_list(f"name\nKofi Mensah\n{name}\n")


def test_duplicate_names_are_distinguished_by_member_id(list_harness):
    header, rows = (
        "member id,name,status,card,mode\n",
        ["8,Jo Kim,no,21,card", "9,Jo Kim,x,22,card"],
    )
    list_harness.import_list(header + "\n".join(rows))
    assert list_harness.read_allowed_names() - ALL_NAMES == {"Jo Kim (9)"}
    assert "no access changes" in list_harness.import_list(header + "\n".join(reversed(rows)))
    assert list_harness.read_people().keys() - ALL_NAMES == {"Jo Kim", "Jo Kim (9)"}


def test_member_id_takes_precedence_over_card_and_name(list_harness):
    list_harness.import_list("member id,name\n1,Ida Brandt\n2,Kofi Mensah\n")
    person_id = list_harness.read_people()["Ida Brandt"]["id"]
    list_harness.import_list("member id,name,card\n1.0,Adi Vogel,12\n2.0,Kofi Mensah,11\n")
    assert list_harness.read_people()["Adi Vogel"]["id"] == person_id
    assert list_harness.read_cards() == {"Adi Vogel": "12", "Kofi Mensah": "11", "Renée Roy": "13"}
    assert "another person" in list_harness.import_list("member id,name\n1,Renée Roy\n", status=1)


def test_reissued_card_does_not_reauthorize_former_member_with_same_first_name(list_harness):
    leaver_id = list_harness.read_people()["Kofi Mensah"]["id"]
    list_harness.import_list("name,status\nKofi Mensah,inactive\n")
    list_harness.import_list("name,mode,card,status\nKofi Adu,card,12,active\n")
    assert list_harness.read_people()["Kofi Adu"]["id"] != leaver_id
    assert list_harness.read_allowed_names() == {"Ida Brandt", "Renée Roy", "Kofi Adu"}


@pytest.mark.parametrize("name", ["Ida Brant", "Brandt Ida", "Ida Maria Brandt"])
def test_card_matches_holder_with_corrected_name(list_harness, name):
    person_id = list_harness.read_people()["Ida Brandt"]["id"]
    list_harness.import_list(f"name,card\n{name},011\n")
    assert list_harness.read_people()[name]["id"] == person_id


@pytest.mark.parametrize("options", [[], ["--whole"]])
@pytest.mark.parametrize("name", ["Ida Vogel", "Ida"])
def test_card_and_first_name_do_not_identify_omitted_member(list_harness, name, options):
    content = INITIAL_LIST.replace("Ida Brandt", name)
    assert "card and first name of 'Ida Brandt'" in list_harness.import_list(
        content, *options, status=1
    )
    assert list_harness.read_people().keys() == ALL_NAMES
    assert ("Ida Brandt" in list_harness.read_allowed_names()) == (not options)


def test_roster_row_with_card_and_first_name_is_rejected_until_rename(
    site_without_photos, edgeface
):
    site = site_without_photos
    ada_id = people.find_person(site.read_snapshot(), "Ada").id

    def apply_roster(name):
        (site.photo_directory / "roster.csv").write_text(f"name,mode,card\n{name},face-or-card,7\n")
        source_import.refresh_site(site)
        members = site.read_access_list().members
        return [member.id for member in members if member.status == "active"]

    assert apply_roster("Ada") == [ada_id]
    assert apply_roster("Ada Vogel") == apply_roster("Ada Vogel") == []
    edgeface("people", "rename", "Ada", "Ada Vogel")
    assert apply_roster("Ada Vogel") == [ada_id]


@pytest.mark.parametrize(
    "row", ["Ida Brandt", "Ida Brandt,card,1", "Ida Brandt,card,11,", "Uma Das,card,14"]
)
def test_truncated_row_is_rejected_and_clears_nothing(list_harness, row):
    list_harness.import_list("name,expires\nIda Brandt,2019-02-01\n")
    ida = list_harness.read_people()["Ida Brandt"]
    content = f"name,mode,card,expires,notes\nKofi Mensah,card,12,2019-02-01,\n{row}"
    assert "line 3: the row has" in list_harness.import_list(content, status=1)
    assert list_harness.read_people()["Ida Brandt"] == ida
    assert list_harness.read_allowed_names() == {"Renée Roy"}


def test_extra_cards_round_trip_and_empty_cell_clears_them(list_harness, tmp_path):
    for number in ("021", "22"):
        list_harness.run_command("people", "card", "Ida Brandt", number, "--add")
    list_harness.import_list(INITIAL_LIST)
    list_harness.run_command("people", "export", export_path := tmp_path / "export.csv")
    assert "no access changes" in list_harness.import_list(export_path.read_bytes())
    list_harness.import_list("name,card\nIda Brandt,\n")
    assert list_harness.read_people()["Ida Brandt"]["cards"] == []
    list_harness.import_list(export_path.read_bytes())
    assert list_harness.read_people()["Ida Brandt"]["cards"] == ["11", "021", "22"]
    list_harness.import_list(export_path.read_bytes().replace(b"021; 22", b"22"))
    assert list_harness.read_people()["Ida Brandt"]["cards"] == ["11", "22"]
    list_harness.run_command("card", "block", "30")
    for cell in ("12", "30", '"1,234"', str(2**35)):
        list_harness.import_list(f"name,extra cards\nIda Brandt,{cell}\n", status=1)
    assert list_harness.read_people()["Ida Brandt"]["cards"] == ["11", "22"]


def test_roster_replaces_only_its_own_extra_cards(list_harness):
    site = open_site(list_harness.photo_directory, "test")
    list_harness.run_command("people", "card", "Ida Brandt", "21", "--add")
    for cell, expected_cards in (("31;32", ["11", "31", "32", "21"]), ("", ["11", "21"])):
        roster_text = f"name,card,extra cards\nIda Brandt,11,{cell}\n"
        (list_harness.photo_directory / "roster.csv").write_text(roster_text)
        assert not source_import.refresh_site(site).rejected_rows
        assert list_harness.read_people()["Ida Brandt"]["cards"] == expected_cards


def test_status_values_are_mapped_once_and_unknown_status_never_grants(list_harness):
    content = "name,status\nIda Brandt,active\nKofi Mensah,Paused\nRenée Roy,Paid up\n"
    for options in ([], ["--force"]):
        assert "--status-value" in list_harness.import_list(content, *options, status=1)
    assert list_harness.read_allowed_names() == {"Ida Brandt"}
    list_harness.import_list(
        content, "--status-value=paused=inactive", "--status-value=PAID UP=active"
    )
    assert list_harness.read_allowed_names() == {"Ida Brandt", "Renée Roy"}
    list_harness.import_list("name,status\nKofi Mensah,paid up\nRenée Roy,paused\n")
    assert list_harness.read_allowed_names() == {"Ida Brandt", "Kofi Mensah"}


def test_inspection_reports_unmapped_values():
    content = b"Name,Tier,E-mail,Status,Expires\nIda,Gold,,Paused,05/06/2088\nKofi,,,Active,\n"
    assert list_mapping.inspect_list(content, ListFormat()) == list_mapping.ListMappingReport(
        {
            "Name": "name",
            "Tier": None,
            "E-mail": "ignore",
            "Status": "status",
            "Expires": "expires",
        },
        {"Paused": None, "Active": True},
        needs_date_order=True,
    )
    list_format = ListFormat(
        date_order="dmy",
        columns=dict([list_mapping.build_column_item("Tier", "groups")]),
        status_values=dict([list_mapping.build_status_item("Paused", "inactive")]),
    )
    report = list_mapping.inspect_list(content, list_format)
    assert (report.column_by_heading["Tier"], report.is_active_by_status["Paused"]) == (
        "groups",
        False,
    )
    assert not report.needs_date_order


@pytest.mark.parametrize(
    "cells", ["765432x,", "1:765432,", "76543210987654,", ",7654321", ",,7654321"]
)
def test_rejected_row_omits_card_number(list_harness, cells):
    assert "765432" not in list_harness.import_list(
        f"name,card,expires\nIda Brandt,{cells}\n", status=1
    )


@pytest.mark.parametrize(
    ("former_member_row", "options"), [("Kofi Mensah,card,12,no\n", []), ("", ["--whole"])]
)
def test_former_members_card_is_reissued_to_new_person(list_harness, former_member_row, options):
    rows = (
        "Uma Das,card,12,yes\nIda Brandt,card,11,yes\nRenée Roy,card,13,yes\n" + former_member_row
    )
    for _ in range(2):
        list_harness.import_list("name,mode,card,active\n" + rows, *options)
        assert list_harness.read_allowed_names() == {"Ida Brandt", "Renée Roy", "Uma Das"}
        assert (list_harness.read_cards()["Uma Das"], list_harness.read_cards()["Kofi Mensah"]) == (
            "12",
            None,
        )


def test_expired_members_card_is_reissued_to_new_person(list_harness):
    rows = "name,mode,card,expires\nKofi Mensah,card,12,2020-01-01\nUma Das,card,12,\n"
    list_harness.import_list(rows)
    for content in (rows, rows.replace("2020", "2999")):
        assert "line 2: a card cannot belong to both" in list_harness.import_list(content, status=1)
        assert (list_harness.read_cards()["Uma Das"], list_harness.read_cards()["Kofi Mensah"]) == (
            "12",
            None,
        )
    assert list_harness.read_allowed_names() == {"Ida Brandt", "Renée Roy", "Uma Das"}


@pytest.mark.parametrize(
    "invalid_row",
    [
        "Uma Das,card,11,yes,,",
        "Uma Das,card,14,yes,Nonexistent,",
        "Uma Das,card,14,yes,,2030-02-30",
        "Uma Das,card,14,perhaps,,",
        "Uma/Das,card,14,yes,,",
        ",card,14,yes,,",
        "Total:,,36,,,",
        "-----,,,,,",
    ],
)
def test_invalid_row_grants_nothing_and_other_rows_apply(list_harness, invalid_row):
    content = f"name,mode,card,active,groups,expires\n{invalid_row}\nKofi Mensah,card,12,no,,\n"
    assert "line 2" in list_harness.import_list(content, status=1)
    assert list_harness.read_people().keys() == ALL_NAMES
    assert list_harness.read_allowed_names() == ALL_NAMES - {"Kofi Mensah"}


@pytest.mark.parametrize(
    "rows",
    [
        "Kofi Mensah,?,no,",
        "Kofi Mensah,?,yes,2019-02-01",
        "Kofi Mensah,11,yes,2019-02-01",
        "Kofi Mensah,12,yes,\nKofi Mensah,12,no,",
        "Kofi Mensah,12,gone,\nIda Brandt,11,yes,",
    ],
)
def test_lapse_in_invalid_row_still_applies(list_harness, rows):
    list_harness.import_list(f"name,card,active,expires\n{rows}\n", status=1)
    assert list_harness.read_allowed_names() == ALL_NAMES - {"Kofi Mensah"}


def test_extra_card_that_list_adopts_is_blocked_when_replaced(list_harness):
    list_harness.run_command("people", "card", "Ida Brandt", "21", "--add")
    list_harness.import_list("name,card\nIda Brandt,21\n")
    list_harness.import_list("name,card\nIda Brandt,22\n")
    snapshot = open_site(list_harness.photo_directory, "test").read_snapshot()
    assert people.find_person(snapshot, "Ida Brandt").cards == ("22",)
    assert [block.number for block in snapshot.blocked_cards.values()] == ["21"]


def test_card_of_rejected_row_is_not_assigned_to_other_rows(list_harness):
    content = "name,card,groups\nIda Brandt,14,Nonexistent\nKofi Mensah,11,\nRenée Roy,12,\n"
    assert "grant no access: 3" in list_harness.import_list(content, status=1)
    assert list_harness.read_cards() == {"Ida Brandt": "11", "Kofi Mensah": "12", "Renée Roy": "13"}


def test_pin_of_rejected_entry_is_not_assigned_to_other_entries(list_harness):
    site = open_site(list_harness.photo_directory, "test")
    people.update_person(site, "Ida Brandt", people.PersonEdit(pin="246810"))
    entries = [
        MembershipEntry("Ida Brandt", people.PersonEdit(pin="135790", card="13")),
        MembershipEntry("Uma Das", people.PersonEdit(pin="246810", mode="pin")),
    ]
    assert len(membership.sync_membership(site, entries, is_complete=False).rejected_rows) == 2


@pytest.mark.parametrize("options", [[], ["--whole"]])
def test_list_without_status_column_does_not_reauthorize_lapsed_member(list_harness, options):
    list_harness.import_list("name,status\nKofi Mensah,lapsed\n")
    list_harness.import_list(INITIAL_LIST + "Uma Das,card,14\n", *options)
    assert list_harness.read_allowed_names() == {"Ida Brandt", "Renée Roy", "Uma Das"}


def test_empty_roster_cell_does_not_restore_card_of_reinstated_person(tmp_path):
    (photo_directory := tmp_path / "photos").mkdir()
    site = open_site(photo_directory, "test", should_register=False)

    def apply_roster(rows):
        (photo_directory / "roster.csv").write_text("name,mode,card\nKofi,card,12\n" + rows)
        return source_import.refresh_site(site).rejected_rows

    apply_roster("Ida,card,11\n")
    people.revoke_person(site, "Ida")
    for _ in range(2):
        assert [row.name for row in apply_roster("Uma,card,11\n")] == ["Uma"]
    people.reinstate_person(site, "Ida")
    assert apply_roster("Ida,card,\n") == []
    assert people.find_person(site.read_snapshot(), "Ida").cards == ()


@pytest.mark.parametrize("action", ["revoke", "replace"])
def test_card_of_rejected_roster_row_is_blocked_when_revoked_or_replaced(tmp_path, action):
    (photo_directory := tmp_path / "photos").mkdir()
    site = open_site(photo_directory, "test", should_register=False)

    def apply_roster(rows):
        header = "name,mode,card,expires\nKofi,card,12,2999-01-01\n"
        (photo_directory / "roster.csv").write_text(header + rows)
        return [row.name for row in source_import.refresh_site(site).rejected_rows]

    assert apply_roster("Ida,card,11,\n") == []
    assert apply_roster("Ida,card,11,soon\n") == ["Ida"]
    assert apply_roster("Ida,card,11,\n") == []  # a corrected row blocks nothing
    assert not site.read_snapshot().blocked_cards
    assert apply_roster("Ida,card,11,soon\n") == ["Ida"]
    if action == "revoke":
        people.revoke_person(site, "Ida")
    assert apply_roster("Ida,card,14,\n") == []
    assert apply_roster("Ida,card,14,\nUma,card,11,\n") == ["Uma"]


def test_merged_expiry_applies_to_every_row(list_harness):
    rows = [("name", "expires"), ("Ida Brandt", date(2019, 2, 1)), ("Kofi Mensah",), ("Renée Roy",)]
    list_harness.import_list(build_workbook(rows, lambda sheet: sheet.merge_cells("B2:B3")))
    assert list_harness.read_allowed_names() == {"Renée Roy"}


@pytest.mark.parametrize("epoch", [CALENDAR_WINDOWS_1900, CALENDAR_MAC_1904])
def test_workbook_dates_and_numbers_are_read_in_both_date_systems(list_harness, epoch):
    rows = [("name", "card", "active", "expires"), ("Ida Brandt", 1.25e10, True, date(2088, 6, 5))]
    list_harness.import_list(
        build_workbook(rows, lambda sheet: setattr(sheet.parent, "epoch", epoch))
    )
    ida = list_harness.read_people()["Ida Brandt"]
    assert (ida["card"], ida["status"], ida["last_day"]) == ("12500000000", "active", "2088-06-05")


@pytest.mark.parametrize("cell", ["#N/A", "=TODAY()", 47848])
def test_workbook_cell_without_date_does_not_clear_expiry(list_harness, cell):
    list_harness.import_list("name,expires\nIda Brandt,2019-02-01\n")
    rows = [("name", "expires"), ("Ida Brandt", cell)]
    list_harness.import_list(build_workbook(rows, lambda _: None), status=1)
    assert "Ida Brandt" not in list_harness.read_allowed_names()


def test_shared_strings_and_formula_results_are_read(list_harness):
    """Excel stores text in a shared table, and a result with each formula; openpyxl does not."""
    cells = '<c t="s"><v>0</v></c><c t="str"><f>Z1</f><v>no</v></c><c t="str"><f>Z2</f><v/></c>'
    shared_string = "<r><t>Kofi </t></r><r><t>Mensah_x000D_</t></r><rPh><t>phonetic</t></rPh>"
    content_type = f'<Override PartName="/xl/strings.xml" ContentType="{SHARED_STRINGS}"/>'
    source = io.BytesIO(build_workbook([("name", "active", "expires")], lambda _: None))
    with ZipFile(source) as source_archive, ZipFile(content := io.BytesIO(), "w") as archive:
        for name in source_archive.namelist():
            text = source_archive.read(name).decode()
            text = text.replace("</sheetData>", f"<row>{cells}</row></sheetData>")
            archive.writestr(name, text.replace("</Types>", f"{content_type}</Types>"))
        archive.writestr(
            "xl/strings.xml", f'<sst xmlns="{SHEET_MAIN_NS}"><si>{shared_string}</si></sst>'
        )
    list_harness.import_list(content.getvalue())
    assert list_harness.read_allowed_names() == ALL_NAMES - {"Kofi Mensah"}


def test_heading_merged_into_row_does_not_clear_expiry(list_harness):
    rows = [("name", "expires"), ("Ida Brandt", date(2019, 2, 1))]
    content = build_workbook(rows, lambda sheet: sheet.merge_cells("B1:B2"))
    assert "line 2: the text 'expires' is not a date" in list_harness.import_list(content, status=1)


def test_hidden_sheet_is_never_read(list_harness):
    def add_visible_sheet(sheet, heading):
        sheet.sheet_state = "hidden"
        sheet.parent.active = visible_sheet = sheet.parent.create_sheet()
        visible_sheet.append((heading, "status"))
        visible_sheet.append(("Kofi Mensah", "inactive"))

    rows = [("name", "status"), ("Kofi Mensah", "active")]
    content = build_workbook(rows, lambda sheet: add_visible_sheet(sheet, "who"))
    assert "hidden sheets are not read" in list_harness.import_list(content, status=1)
    list_harness.import_list(build_workbook(rows, lambda sheet: add_visible_sheet(sheet, "name")))
    assert list_harness.read_allowed_names() == ALL_NAMES - {"Kofi Mensah"}


@pytest.mark.parametrize("is_filtered", [False, True])
def test_hidden_row_grants_nothing_unless_filtered(list_harness, is_filtered):
    def hide_rows(sheet):
        sheet.row_dimensions[2].hidden = sheet.row_dimensions[3].hidden = True
        if is_filtered:
            sheet.auto_filter.ref = "A1:D3"
            sheet.auto_filter.add_filter_column(0, ["Ida Brandt"])

    rows = [("name", "active", "mode", "card"), ("Uma Das", "yes", "card", 14), ("Renée Roy", "no")]
    output = list_harness.import_list(
        build_workbook(rows, hide_rows), status=0 if is_filtered else 1
    )
    assert ("is hidden" in output) != is_filtered
    assert list_harness.read_allowed_names() & {"Uma Das", "Renée Roy"} == (
        {"Uma Das"} if is_filtered else set()
    )


@pytest.mark.parametrize(("address", "is_rejected"), [("A2", True), ("C2", True), ("D2", False)])
def test_struck_through_cell_grants_nothing_unless_unmapped(list_harness, address, is_rejected):
    def strike_cell(sheet):
        sheet[address].font = Font(strike=True)
        sheet["A3"].font = Font(strike=False, bold=True)

    rows = [("name", "mode", "card", "notes"), ("Uma Das", "card", 14, "new"), ("Li", "card", 15)]
    output = list_harness.import_list(build_workbook(rows, strike_cell), status=int(is_rejected))
    assert ("is struck through" in output) == is_rejected
    assert list_harness.read_allowed_names() & {"Uma Das", "Li"} == (
        {"Li"} if is_rejected else {"Uma Das", "Li"}
    )


@pytest.mark.parametrize("convert", [bytes, share_strings])
def test_partly_struck_through_cell_grants_nothing(list_harness, convert):
    def strike_text(sheet):
        for address, is_struck in (("D2", True), ("D3", False)):
            text_block = TextBlock(InlineFont(strike=is_struck, b=True), ", Sat 08:00-18:00")
            sheet[address] = CellRichText("Mon 08:00-18:00", text_block)

    rows = [("name", "mode", "card", "hours"), ("Uma Das", "card", 14), ("Li", "card", 15)]
    output = list_harness.import_list(convert(build_workbook(rows, strike_text)), status=1)
    assert "the schedule cell of 'Uma Das' is struck through, wholly or in part" in output
    assert list_harness.read_people().keys() & {"Uma Das", "Li"} == {"Li"}


@pytest.mark.slow
def test_workbook_is_read_once_and_only_up_to_row_limit(list_harness, monkeypatch):
    def add_large_sheet(sheet):
        other_sheet = sheet.parent.create_sheet()
        for number in range(5000):
            other_sheet.append((number,))

    decoded_cells, decode_cell = [], CellDecoder.decode_cell
    monkeypatch.setattr(
        CellDecoder,
        "decode_cell",
        lambda decoder, cell: decoded_cells.append(None) or decode_cell(decoder, cell),
    )
    rows = [("name",), *((f"P{number}",) for number in range(MAX_MEMBERS + 5000))]
    output = list_harness.import_list(build_workbook(rows, add_large_sheet), status=1)
    assert f"at most {MAX_MEMBERS} people" in output
    assert len(decoded_cells) < MAX_MEMBERS + 100


def test_export_round_trip_keeps_door_name_and_one_step_reinstatement(
    list_harness, edgeface, tmp_path
):
    list_harness.import_list("name,doors\nIda Brandt,01\n")
    edgeface("revoke", "Kofi Mensah")
    people_before = list_harness.read_people()
    edgeface("people", "export", export_path := tmp_path / "export.csv")
    list_harness.import_list(export_path.read_bytes(), "--whole")
    assert list_harness.read_people() == people_before
    edgeface("revoke", "Kofi Mensah", "--undo")
    assert list_harness.read_allowed_names() == ALL_NAMES


def test_dry_run_saves_no_site_or_setting(list_harness, edgeface, tmp_path):
    content = "name,tier\nUma Das,gold\n"
    assert "added: Uma Das" in list_harness.import_list(
        content, "--dry-run", "--column", "tier=ignore"
    )
    assert "unknown columns" in list_harness.import_list(content, status=1)
    other_club = MemberListHarness(edgeface, tmp_path)
    other_club.photo_directory = tmp_path / "other"
    assert "added: Ida Brandt" in other_club.import_list(INITIAL_LIST, "--dry-run")
    assert not other_club.photo_directory.exists()
    (other_club.photo_directory / "Ida Brandt").mkdir(parents=True)
    assert "added: Kofi Mensah" in other_club.import_list(INITIAL_LIST, "--dry-run")
    assert [path.name for path in other_club.photo_directory.rglob("*")] == ["Ida Brandt"]
    assert list_known_photo_directories() == [list_harness.photo_directory]


def test_files_are_parsed_without_write_lock(list_harness, monkeypatch):
    site, lock_states = open_site(list_harness.photo_directory, "test"), []
    parse_roster = membership.parse_roster

    def record_lock_state(*arguments):
        lock_states.append(is_write_locked(site))
        return parse_roster(*arguments)

    for module in (membership, source_import):
        monkeypatch.setattr(module, "parse_roster", record_lock_state)
    list_harness.import_list(INITIAL_LIST)
    (list_harness.photo_directory / "roster.csv").write_text(INITIAL_LIST, "utf-8")
    source_import.refresh_site(site)
    assert lock_states == [False, False]


def test_revocation_does_not_wait_for_workbook(list_harness, monkeypatch):
    decode_cell, outputs = CellDecoder.decode_cell, []

    def revoke_then_decode(decoder, cell):
        if not outputs:
            outputs.append(list_harness.run_command("revoke", "Ida Brandt"))
        return decode_cell(decoder, cell)

    monkeypatch.setattr(CellDecoder, "decode_cell", revoke_then_decode)
    list_harness.import_list(
        build_workbook([("name", "active"), ("Ida Brandt", "yes")], lambda _: None)
    )
    assert list_harness.read_allowed_names() == ALL_NAMES - {"Ida Brandt"}


def test_first_day_after_last_day_rejects_row(list_harness):
    content = "name,starts,expires\nIda Brandt,2088-02-01,2088-01-01\n"
    assert "is before the first day" in list_harness.import_list(content, status=1)


def test_cards_are_hashed_without_write_lock(list_harness, monkeypatch):
    list_harness.run_command("revoke", "Ida Brandt")
    list_harness.run_command("erase", "Ida Brandt")
    site, lock_states, pbkdf2_hmac = (
        open_site(list_harness.photo_directory, "test"),
        [],
        hashlib.pbkdf2_hmac,
    )
    monkeypatch.setattr(
        hashlib,
        "pbkdf2_hmac",
        lambda *arguments: lock_states.append(is_write_locked(site)) or pbkdf2_hmac(*arguments),
    )
    list_harness.import_list("name,mode,card\nUma Das,card,14\nKofi Mensah,card,12\n")
    (list_harness.photo_directory / "roster.csv").write_text(
        "name,mode,card\nUma Das,card,14\nJo Kim,card,15\n"
    )
    source_import.refresh_site(site)
    assert lock_states == [False, False]


@pytest.mark.slow
def test_revocation_and_lapse_do_not_wait_for_pin_hashing(list_harness, edgeface, monkeypatch):
    site, hash_pin, allowed_names = (
        open_site(list_harness.photo_directory, "test"),
        people.hash_pin,
        [],
    )

    mutex = threading.Lock()  # PINs are hashed on several threads

    def revoke_then_hash(snapshot, pin):
        with mutex:
            assert not is_write_locked(site)
            if not allowed_names:
                edgeface("revoke", "Ida Brandt")
                allowed_names.append(list_harness.read_allowed_names())
        return hash_pin(snapshot, pin)

    monkeypatch.setattr(people, "hash_pin", revoke_then_hash)
    entries = [MembershipEntry("Ida Brandt"), MembershipEntry("Renée Roy")] + [
        MembershipEntry(f"P{number}", people.PersonEdit(mode="pin", pin=f"{number:08}"))
        for number in range(150)
    ]
    assert len(membership.sync_membership(site, entries).added_names) == 150
    assert allowed_names == [{"Renée Roy"}]
    assert list_harness.read_allowed_names() & ALL_NAMES == {"Renée Roy"}


@pytest.mark.slow
def test_roster_lapse_is_synced_despite_new_member_without_photos(
    site, local_door, edgeface, get_authorized_names
):
    edgeface("deploy", site.bundle, "local")
    site.write_roster("name,status\nGrace,active\nLinus,inactive\nUma Das,active\n")
    assert "line 4: 'Uma Das' matches no directory" in edgeface("deploy", status=1)
    assert get_authorized_names(local_door) == {"Grace"}
    assert "line 4" in site.train(expected_exit_code=1)
    assert site.read_active_names() == {"Grace"}


@pytest.mark.slow
def test_roster_rename_does_not_give_revoked_card_to_new_person(
    site, local_door, edgeface, get_authorized_names
):
    roster = "name,mode,card\nGrace,,\n{},card,11\n"
    site.write_roster(roster.format("Ida Brant"))
    site.train()
    edgeface("deploy", site.bundle, "local")
    edgeface("revoke", "Ida Brant")
    for name, status in (("Ida Vogel", 0), ("Uma Das", 1), ("Uma Das", 1)):
        site.write_roster(roster.format(name))
        edgeface("deploy", status=status)
        assert get_authorized_names(local_door) == {"Grace"}
    assert "Ida Vogel: revoked" in edgeface("people")


@pytest.mark.slow
def test_train_saves_format_options_for_deploy_and_erase(
    untrained_site, local_door, edgeface, get_authorized_names
):
    site, header = untrained_site, "Mitglied;Member no;Gültig bis;mode;card\n"
    rows = "Grace;1;05/06/2088;;\nLinus;2;05/06/2019;;\nJo Kim;3;;card;21\n"
    roster_path = site.photo_directory / "roster.csv"
    roster_path.write_text(header + rows + "Jo Kim;4;;card;22\n", "cp1252")
    columns = "--column", "Mitglied=name", "--column", "Gültig bis=expires"
    site.train("--encoding", "cp1252", "--date-order", "dmy", *columns)
    assert site.read_access_entries()["Grace"].last_day == date(2088, 6, 5)
    edgeface("deploy", site.bundle, "local")
    edgeface("deploy")
    assert get_authorized_names(local_door) == {"Grace", "Jo Kim", "Jo Kim (4)"}
    edgeface("erase", "Jo Kim (4)")
    assert roster_path.read_text("cp1252") == header + rows
    assert get_authorized_names(local_door) == {"Grace", "Jo Kim"}


def test_roster_keeps_matching_directory_named_by_first_name_and_stored_long_card(
    site_without_photos,
):
    site, card = site_without_photos, "9" * 20
    people.update_person(site, "Ada", people.PersonEdit(card=card))
    (site.photo_directory / "roster.csv").write_text(f"name,surname,card\nAda,King,{card}\n")
    assert not source_import.refresh_site(site).rejected_rows
    members = site.read_access_list().members
    assert [member.name for member in members if member.status == "active"] == ["Ada"]

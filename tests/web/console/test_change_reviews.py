"""Tests of the group, holiday and import forms, without JavaScript."""

import io
import re

import pytest
from werkzeug.datastructures import FileStorage

from edgeface.access.access_list import Group
from edgeface.site import groups, membership, people
from edgeface.storage.site.records import ListFormat
from edgeface.web.console.pages import preview_store


def add_card_holders(console, count):
    rows = "".join(f"P{index:03},{index + 1},card\n" for index in range(count))
    membership.import_roster(console.site, f"name,card,mode\n{rows}".encode())


def add_group(console, name, member_names=()):
    """Add a group for every door and hour, and return the path of its page."""
    groups.set_group(console.site, Group(name, "all", "always"), member_names)
    ids_by_name = {name: key for key, name in console.site.read_snapshot().group_names.items()}
    return f"/groups/{ids_by_name[name]}"


def upload_roster(client, content, **fields):
    upload = FileStorage(io.BytesIO(content), "members.csv")
    form = {"token": client.token["token"][0], "roster": upload, **fields}
    return client.open("/roster/preview", form)


def submit_preview(client, page, action="import", **fields):
    return client.submit(page, page.path, action=action, **fields)


def list_names(console):
    return [person.name for person in people.search_people(console.site.read_snapshot())]


def test_invalid_group_and_holiday_forms_keep_their_input(console):
    ada = console.log_in()
    add_group(console, "A/B")
    for path, fields, expected_text in (
        ("/groups", {"hours": "always"}, "Select at least one door"),
        ("/groups", {"doors": "all", "hours": "Mon 9-5"}, "is ambiguous"),
        ("/groups", {"name": "a/b", "doors": "all", "hours": "never"}, "already exists"),
        ("/holidays", {"first_day": "2030-02-02", "last_day": "2030-02-01"}, "before the first"),
        ("/holidays", {"first_day": "2030-02-02", "doors": []}, "at least one door."),
    ):
        fields = {"name": "Typed"} | fields
        page = ada.submit(f"{path}/new", path, **fields)
        assert expected_text in page.visible_text and f'value="{fields["name"]}"' in page.text


def test_diff_and_member_lists_reach_every_person(console):
    ada = console.log_in()
    add_card_holders(console, 60)
    path = add_group(console, "Makers")
    assert "P059" in ada.open(f"{path}/members?page=2").visible_text
    page = ada.submit(f"{path}/members", "/add", matching="")
    assert "Gain access 60 people" in page.visible_text
    diff_text = "".join(ada.open(f"{page.path}?page={number}").text for number in (1, 2, 3))
    assert re.findall(r"P\d{3}", diff_text) == list_names(console)
    assert "Members (60)" in ada.submit(page, "/confirm").visible_text
    viewer_page = console.log_in("Vic").open(f"{path}?page=2")
    assert "P059" in viewer_page.visible_text and "checkbox" not in viewer_page.text
    assert "Nobody matches" in console.log_in("Vic").open(f"{path}?q=60").visible_text
    page = ada.submit(
        path, "/remove", person=console.site.read_snapshot().find_person_by_name("P000").id
    )
    assert "Lose access 1 person" in page.visible_text
    assert "Members (59)" in ada.submit(page, "/confirm").visible_text
    assert ada.submit(page, "/confirm").status == 404


def test_review_never_overwrites_concurrent_edit_or_changes_another_group(console):
    ada = console.log_in()
    path = add_group(console, "Makers")
    page = ada.submit(f"{path}/edit", "/edit", ignores_holidays="yes")
    groups.set_group(console.site, Group("Makers", "all", "Sat"))
    page = ada.submit(page, "/confirm")
    assert "nothing was saved" in page.visible_text
    ada.submit(ada.submit(page, "/edit"), "/confirm")
    assert console.site.read_snapshot().groups["makers"] == Group("Makers", "all", "Sat", True)

    page = ada.submit(path, "/delete")
    groups.rename_group(console.site, "Makers", "Crafters")
    add_group(console, "Makers")
    assert "nothing was saved" in ada.submit(page, "/confirm").visible_text
    assert len(console.site.read_snapshot().groups) == 2


def test_holiday_is_changed_and_blocks_the_deletion_of_its_group(console):
    ada = console.log_in()
    add_card_holders(console, 1)
    path = add_group(console, "Makers", ["P000"])
    fields = {"name": "../Fair", "first_day": "2090-05-01", "groups": "Makers"}
    page = ada.submit(ada.submit("/holidays/new", "/holidays", **fields), "/confirm")
    assert "its holidays: ../Fair" in ada.submit(path, "/delete").visible_text
    page = ada.submit(re.search("/holidays/[0-9a-f]{16}", page.text)[0], "/save", hours="10-14")
    assert "2090-05-01 closed" in page.visible_text and "2090-05-01 10-14" in page.visible_text
    ada.submit(page, "/confirm")
    assert console.site.read_snapshot().holidays["../fair"].hours == "10-14"


def test_diff_lists_losses_first_and_filters_by_kind(console):
    ada = console.log_in()
    add_card_holders(console, 3)
    content = b"name,card,mode,status\nAnn,7,card,no\nBo,8,card,yes\nP002,3,card,no\n"
    page = upload_roster(ada, content)
    assert "Lose access 1 person Gain access 1 person Still no access 1 person" in page.visible_text
    for query, expected_names in (("", ["P002", "Bo", "Ann"]), ("?kind=gained", ["Bo"])):
        page_html = ada.open(page.path + query).text
        assert re.findall('"rowgroup".*?<bdi>(.*?)<', page_html) == expected_names


def test_each_session_imports_only_its_own_preview(console):
    first_client, second_client = console.log_in(), console.log_in()
    first_page = upload_roster(first_client, b"name,card,mode\nFirst,1,card\n")
    for _ in range(preview_store.MAX_PREVIEWS + 1):
        second_page = upload_roster(second_client, b"name,card,mode\nSecond,2,card\n")
    assert second_client.open(first_page.path).status == 404
    submit_preview(first_client, first_page)
    for _ in range(2):  # the outdated page stays unusable after it has been previewed again
        page = submit_preview(second_client, second_page)
        assert "site changed meanwhile" in page.visible_text and list_names(console) == ["First"]
    submit_preview(second_client, page)
    assert list_names(console) == ["First", "Second"]


def test_changed_settings_and_short_list_need_another_confirmation(console):
    ada = console.log_in()
    add_card_holders(console, 4)
    page = upload_roster(ada, b"name,card,Level\nP000,1,Gold\n")
    page = submit_preview(ada, page, "preview", **{"column-2": "ignore"})
    page = submit_preview(ada, page, whole="yes", force="yes")
    assert "You changed the settings" in page.visible_text
    assert "Lose access 3 people" in page.visible_text
    assert "Confirm that these members" in submit_preview(ada, page).visible_text
    assert console.site.read_snapshot().settings.list_format == ListFormat()
    submit_preview(ada, page, force="yes")
    assert console.site.read_snapshot().settings.list_format == ListFormat(
        columns={"level": "ignore"}
    )
    assert ada.open("/roster/export.csv").text.count("inactive") == 3


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (b"", "The file is empty"),
        (b"name,card,badge\nBo,1,2\n", "Only one column can be “Card number”"),
        (b"name,status\nBo,active\nCy,Paused\n", "Some statuses are unknown"),
        (b'name,card\n"Bo,1\n', "check the quotation marks"),
        (b"PK\x03\x04 truncated", "workbook"),
        (b"name\n" + b"".join(b"a/%d\n" % index for index in range(30)), "20 of 30 Next"),
    ],
    ids=["empty", "duplicate", "status", "quote", "workbook", "rejected"],
)
def test_unusable_file_is_explained_without_options(console, content, expected_text):
    text = upload_roster(console.log_in(), content).visible_text
    assert expected_text in text and "--" not in text and "`" not in text


def test_change_without_review_shows_its_diff_after_saving(console):
    ada = console.log_in()
    page = ada.open("/people/new", ada.token | {"name": "Cy", "mode": "card", "card": "7"})
    assert "Gain access 1 person" in page.visible_text
    person_path, person_id = page.path, page.path.rpartition("/")[2]
    for path, fields, expected_text in (
        (f"{person_path}/revoke", {}, "Lose access 1 person"),
        (f"{person_path}/reinstate", {}, "Gain access 1 person"),
        ("/cards/block", {"card": "7", "person": person_id}, "Lose access 1 person"),
        (f"{person_path}/cards/add", {"card": "8"}, "Gain access 1 person"),
        (f"{person_path}/cards/replace", {"card": "9"}, "Access changes 1 person"),
        ("/cards/block", {"card": "9"}, "Lose access 1 person"),
    ):
        assert expected_text in ada.open(path, ada.token | fields).visible_text, path
    assert "What changed" not in ada.open(person_path).visible_text

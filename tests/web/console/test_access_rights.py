"""Tests of the pages for people and deliveries, and for a site with a roster file."""

from datetime import date

from edgeface.access.access_list import Group
from edgeface.site import groups, people
from edgeface.web.common.pagination import PAGE_SIZE
from tests.service.harness import wait_until
from tests.web.harness import extract_secret


def test_form_saves_only_edited_fields_and_rejects_stale_form(console):
    ada = console.log_in()
    page = ada.submit("/people/new", "/new", name="José <b>", card="00 123", until="2040-07-01")
    assert "José &lt;b&gt;" in page.text and "may enter now" in page.visible_text
    edit_page = ada.open(f"{page.path}/edit")
    error_page = ada.submit(edit_page, "/edit", hours="Mon 9-5", pin="654321")
    assert 'value="Mon 9-5"' in error_page.text and "654321" not in error_page.text
    review_page = ada.submit(error_page, "/edit", name="José Müller", hours="Sat 10:00-14:00")
    ada.submit(review_page, "/confirm")
    assert "changed elsewhere" in ada.submit(edit_page, "/edit", card="9").visible_text
    (person,) = people.search_people(console.site.read_snapshot(), "muller")
    assert (person.access_attributes.card, person.access_attributes.last_day) == (
        "00123",
        date(2040, 7, 1),
    )
    assert person.access_attributes.schedule == "Sat 10:00-14:00" and person.pin
    review_page = ada.submit(f"{page.path}/edit", "/edit", until_time="18:00", no_pin="yes")
    ada.submit(review_page, "/confirm")
    person = console.site.read_snapshot().people[person.id]
    assert person.until and person.access_attributes.last_day is None and person.pin is None


def test_delivery_pin_is_shown_once_and_reload_does_not_reissue_it(console):
    ada = console.log_in()
    pin = extract_secret(ada.submit("/deliveries", "/deliveries", name="Parcel"))
    assert extract_secret(ada.open("/deliveries")) == pin
    snapshot = console.site.read_snapshot()
    assert snapshot.find_person_by_name("Parcel").pin == people.hash_pin(snapshot, pin)
    assert snapshot.find_person_by_name("Parcel").once
    ada.open("/more")
    assert (
        pin not in ada.submit("/deliveries", "/cancel").text
        and not console.site.read_snapshot().people
    )


def test_roster_file_is_polled_and_its_fields_are_read_only(console):
    roster_path, ada = console.site.photo_directory / "roster.csv", console.log_in()
    roster_path.write_text("name,card,mode\nBea,5,card\n")
    bea = wait_until(lambda: console.site.read_snapshot().find_person_by_name("Bea"))
    assert "Set by the roster" in ada.open(f"/people/{bea.id}/edit").visible_text
    review_page = ada.submit(f"/people/{bea.id}/edit", "/edit", pin="1234")
    assert "Saved" in ada.submit(review_page, "/confirm").visible_text
    roster_path.unlink()
    wait_until(lambda: "is missing" in ada.open("/").visible_text, poll_interval_seconds=0.2)


def test_bulk_actions_change_groups_and_last_day_of_every_page(console):
    groups.set_group(console.site, Group("Members", "all", "always"))
    with console.site.open_transaction() as transaction:
        for index in range(PAGE_SIZE + 1):
            people.add_person_in_transaction(transaction, f"Person {index:03}")
    ada = console.log_in()
    assert f"Person {PAGE_SIZE:03}" in ada.open("/people?status=inactive&page=2").visible_text

    def apply_action(**fields):
        ada.submit(ada.submit("/people", "/bulk", person="all", **fields), "/confirm")
        attributes = (
            person.access_attributes for person in console.site.read_snapshot().people.values()
        )
        return {(attribute.groups, attribute.last_day) for attribute in attributes}

    assert apply_action(action="join") == {(("Members",), None)}
    assert apply_action(action="expire", last_day="2040-01-20") == {
        (("Members",), date(2040, 1, 20))
    }
    assert apply_action(action="unexpire") == {(("Members",), None)}
    assert apply_action(action="leave") == {((), None)}
    for fields, expected_text in (
        ({"action": "revoke"}, "Select at least one person"),
        ({"person": "all"}, "Choose an action"),
        ({"person": "all", "action": "expire"}, "Choose the last day"),
    ):
        assert expected_text in ada.submit("/people", "/bulk", **fields).visible_text

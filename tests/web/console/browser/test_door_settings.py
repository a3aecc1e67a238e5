"""Tests of the pages that add, rename and delete a door, list its people, and recover a site."""

import sqlite3
from contextlib import closing

import pytest

from edgeface.bundle.signing import get_public_key, load_signing_key
from edgeface.bundle.trust import write_trusted_keys
from edgeface.site import people
from edgeface.storage.door import access_lists
from edgeface.storage.site.database import SITE_DATABASE_FILE_NAME
from tests.web.console.live_site import READER_SETTINGS

pytestmark = pytest.mark.slow


def submit_address(browser, address):
    browser.fill_fields(address=address)
    browser.click_element("#door button")


def test_mistyped_or_duplicate_address_is_rejected(live_site, browser):
    live_site.log_in(browser, "Ada", "/doors/new")
    live_site.network.disconnect_door(live_site.create_door("frnot"))
    submit_address(browser, "frnot")
    browser.wait_for_text("The door does not answer. Check its power and network. The door at")
    assert browser.find_by_selector("[name=address]").get_attribute("value") == "frnot"
    submit_address(browser, "back")
    browser.wait_for_text("already been added, as Back")
    submit_address(browser, "ssh://front")
    browser.wait_for_text("already been added, as Front")
    assert live_site.site.read_snapshot().doors.keys() == {"front", "back"}


def test_door_added_before_setup_gets_its_name_and_can_be_renamed_and_deleted(live_site, browser):
    door = live_site.create_door("shed", is_trusting=False, door={"state_dir": "unused"})
    live_site.log_in(browser, "Ada", "/doors/new")
    submit_address(browser, "shed")
    browser.wait_for_text("Not set up")
    door.configure(door={"name": "Tool shed"}, camera={"fps": 2}, reader=READER_SETTINGS)
    write_trusted_keys(door.state_dir, [get_public_key(load_signing_key())])
    door.start()
    browser.wait_for_text("Tool shed\nLocked\nOnline")

    member = live_site.add_member("Gardener", card="7001", doors=("Tool shed",))
    browser.click_element("#rename summary")
    browser.fill_fields(name="Barn")
    browser.click_element("#rename button")
    browser.wait_for_text("Barn\nLocked")
    browser.confirm_action("#remove")
    browser.wait_for_text("Cannot delete door 'Barn', which these rules name: person 'Gardener'")
    door.stop()
    browser.wait_for_text("Barn\nNot in service")
    assert "not in service" in live_site.create_client().open(f"/people/{member.id}").text
    people.update_person(live_site.site, member.id, people.PersonEdit(doors=("Front",)))
    browser.click_element("#remove button")
    browser.wait_for_text("The door is deleted")
    with door.open_database() as database:
        assert access_lists.list_people(database) == []
    assert live_site.site.read_snapshot().doors.keys() == {"front", "back"}


def test_door_people_page_matches_door_decisions(live_site, browser):
    live_site.add_member("Quinn Front", card="8001", doors=("Front",))
    live_site.add_member("Quinn Back", card="8002", doors=("Back",))
    live_site.wait_for_sync()
    live_site.log_in(browser, "Vic", live_site.front.path)
    browser.follow_link("Who can open this door")
    browser.find_by_selector("[name=q]").send_keys("quinn\n")
    browser.wait_for_text("Quinn Front\nmay enter now")
    assert "Quinn Back" not in browser.get_main_text()
    browser.follow_link("No access")
    browser.wait_for_text("Quinn Back\nno access to this door")
    codes = [live_site.present_credential(card=card).code for card in ("8001", "8002")]
    assert codes == ["card", "wrong_door"]


def test_restored_site_is_recovered_from_a_door(live_site, browser):
    database_path = live_site.site.state_dir / SITE_DATABASE_FILE_NAME
    member = live_site.add_member("Leaver", card="8003")
    live_site.wait_for_sync()
    with closing(sqlite3.connect(database_path)) as db, closing(sqlite3.connect("")) as backup:
        db.backup(backup)
        people.revoke_person(live_site.site, member.id)
        live_site.wait_for_sync()
        backup.backup(db)
    live_site.log_in(browser, "Ada", live_site.front.path)
    browser.wait_for_text("has a newer access list than the console")
    browser.follow_link("Resolve this")
    browser.click_element("#recover button")
    browser.wait_for_text("The lists are merged. Loses access: Leaver.")
    assert live_site.site.read_snapshot().people[member.id].revoked
    assert live_site.present_credential(card="8003").code == "revoked"
    browser.wait_for_removal("newer access list")

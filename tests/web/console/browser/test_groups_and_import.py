"""Tests that group, holiday and import changes are previewed, then applied at the doors."""

import pytest
from msgspec.structs import replace
from selenium.webdriver.common.by import By

from edgeface.access.access_list import Group
from edgeface.site import groups
from edgeface.site.group_members import add_group_members
from tests.web.console.harness import read_effective_access

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def restore_site(live_site):
    """Undo the groups and list mappings of a test, since the shared site must have none."""
    old_snapshot = live_site.site.read_snapshot()
    yield
    live_site.reset_state()
    with live_site.site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        snapshot.settings = old_snapshot.settings
        for person in list(snapshot.people.values()):
            old_person = old_snapshot.people.get(person.id)
            group_names = old_person.admin_attributes.groups if old_person else "all"
            attributes = replace(person.admin_attributes, groups=group_names)
            transaction.update_person(person, admin_attributes=attributes)
        snapshot.groups.clear()


def get_diff_text(browser, name):
    """Wait for the before-and-after table, and return its rows for the person `name`."""
    browser.wait_for_text("Who gains and loses access")
    return " ".join(browser.find_element(By.XPATH, f"//tbody[tr/th='{name}']").text.split())


def confirm_review(browser, notice="Saved."):
    browser.wait_for_text("Who gains and loses access")
    browser.click_element("#confirm button")
    browser.wait_for_text(notice)


def upload_roster(browser, path, content):
    path.write_bytes(content)
    browser.find_by_selector("[name=roster]").send_keys(str(path))
    browser.click_element("#import button")
    browser.wait_for_text(f"Import {path.name}")


def test_first_group_keeps_access_by_default_and_previews_any_loss(live_site, browser):
    live_site.add_member("Gil First", card="23001", groups=None)
    live_site.log_in(browser, "Ada", "/groups/new")
    browser.fill_fields(name="Cleaners", hours="Sun 03:00-04:00")
    browser.click_element("[value=Back]")
    browser.click_element("[value=add]")
    browser.click_element("#group > button")
    assert "Loses Front" in get_diff_text(browser, "Gil First")
    browser.click_element("#cancel button")
    browser.wait_for_text("This is the first group")
    assert browser.find_by_selector("[name=hours]").get_property("value") == "Sun 03:00-04:00"
    assert not live_site.site.read_snapshot().groups

    browser.refresh()
    browser.fill_fields(name="Cleaners", hours="Sun 03:00-04:00")
    browser.click_element("[value=Back]")
    browser.click_element("#group > button")
    browser.wait_for_text("Nobody's access changes")
    confirm_review(browser)
    assert groups.index_group_members(live_site.site.read_snapshot())["Cleaners"] == []
    assert live_site.present_credential(card="23001").action == "unlock"


def test_group_is_filled_changed_renamed_and_deleted_from_its_page(live_site, browser):
    groups.set_group(live_site.site, Group("Makers", ("Back",), "always"))
    live_site.add_member("Gil Maker", card="23002", groups=())
    (group_id,) = live_site.site.read_snapshot().group_names
    live_site.log_in(browser, "Ada", f"/groups/{group_id}/members?q=Gil+Maker")
    browser.click_element("#add-members label")
    browser.click_element("#add-members button")
    assert "Gains Back" in get_diff_text(browser, "Gil Maker")
    confirm_review(browser)
    browser.wait_for_text("Gil Maker")

    browser.follow_link("Edit")
    browser.click_element("[value=Back]")
    browser.click_element("[value=Front]")
    browser.click_element("#group > button")
    diff_text = get_diff_text(browser, "Gil Maker")
    assert "Loses Back" in diff_text and "Gains Front" in diff_text
    live_site.add_member("Gil Late", card="23003", groups=())
    add_group_members(live_site.site, "Makers", ["Gil Late"])
    confirm_review(browser, "The site changed meanwhile")
    assert "Gains Front" in get_diff_text(browser, "Gil Late")
    assert live_site.site.read_snapshot().groups["makers"].doors == ("Back",)
    confirm_review(browser)

    browser.click_element("#rename summary")
    browser.fill_fields(name="Wood/Metal <b>")
    browser.click_element("#rename button")
    browser.wait_for_text("Wood/Metal <b>", selector="h1")
    assert live_site.present_credential(card="23002").action == "unlock"

    browser.confirm_action("#delete")
    assert "Loses Front" in get_diff_text(browser, "Gil Late")
    confirm_review(browser, "Deleted.")
    assert live_site.present_credential(card="23003").action == "deny"


def test_holiday_is_previewed_and_names_the_offline_door(live_site, browser):
    live_site.add_member("Aaa Holiday", card="23004")
    live_site.disconnect_door(live_site.back)
    live_site.log_in(browser, "Ada", "/holidays/new")
    browser.fill_fields(name="Works", first_day="2001-01-01", last_day="2999-01-01")
    browser.click_element("#holiday button")
    assert "Denied now Outside holiday schedule" in get_diff_text(browser, "Aaa Holiday")
    confirm_review(browser, "not in force yet at Back (offline)")
    assert live_site.present_credential(card="23004").code == "holiday"
    browser.follow_link("Works")
    browser.confirm_action("#delete")
    confirm_review(browser, "No holidays")


def test_import_applies_the_file_of_its_own_tab(live_site, browser, tmp_path):
    live_site.log_in(browser, "Ada", "/roster")
    first_tab = browser.current_window_handle
    upload_roster(browser, tmp_path / "first.csv", b"name,card,mode\nGil Tab,23005,card\n")
    browser.switch_to.new_window("tab")
    try:
        browser.get(live_site.url + "/roster")
        upload_roster(browser, tmp_path / "second.csv", b"name,card,mode\nGil Other,23006,card\n")
    finally:
        browser.close()
        browser.switch_to.window(first_tab)
    browser.click_element("[value=import]")
    browser.wait_for_text("Imported.")
    assert live_site.present_credential(card="23005").action == "unlock"
    assert read_effective_access(live_site.front, "Gil Other") is None


def test_import_mapping_is_chosen_on_the_page(live_site, browser, tmp_path):
    live_site.add_member("Gil Zoë", card="23007")
    live_site.log_in(browser, "Ada", "/roster")
    text = "Nom;Fin;Status;card;mode\nGil Zoë;03/04/2090;Gelé;23007;card\n"
    text += "Gil Payé;03/04/2090;Payé;23008;card\nGil Bad;03/04/2090;Payé;?;card\n"
    upload_roster(browser, tmp_path / "liste.csv", text.encode("cp1252"))
    for expected_text, values in (
        ("Choose its encoding", {"encoding": "cp1252"}),
        ("Choose the column with the name", {"column-0": "name", "column-1": "expires"}),
        ("No status is known", {"status-0": "inactive", "status-1": "active"}),
        ("Choose the date order", {"date_order": "dmy"}),
    ):
        browser.wait_for_text(expected_text)
        assert "--" not in browser.get_main_text()
        browser.fill_fields(**values)
        browser.click_element("[value=preview]")
    browser.wait_for_text("Last day: 2090-04-03", selector="#added")
    assert "Loses Front" in get_diff_text(browser, "Gil Zoë")
    assert "Line 4" in browser.find_by_selector("#rejected").text
    browser.click_element("[value=import]")
    browser.wait_for_text("Imported.")
    assert "Gil Bad" in browser.find_by_selector("#rejected").text
    assert live_site.present_credential(card="23007").action == "deny"
    assert read_effective_access(live_site.front, "Gil Payé")

"""Tests that the status of a delivery PIN on its page matches the door's decision."""

import re
from datetime import date, timedelta

import pytest

from edgeface.access.access_list import Holiday
from edgeface.site import groups

pytestmark = pytest.mark.slow


def issue_pin(live_site, browser, name, door_name):
    """Issue a one-time PIN that is valid until the end of tomorrow, and return it."""
    live_site.log_in(browser, "Ada", "/deliveries")
    browser.click_element("#add summary")
    browser.fill_fields(name=name, until=str(date.today() + timedelta(1)))
    browser.click_element(f"#add [value={door_name}]")
    browser.click_element("#add button")
    return browser.find_by_selector("#secret").text


def test_used_pin_is_hidden_and_shows_its_door_period_and_time_of_use(live_site, browser):
    pin = issue_pin(live_site, browser, "Parcel", "Front")
    browser.wait_for_text("Front, once")
    browser.wait_for_text(f"end of {date.today() + timedelta(1)}")
    browser.wait_for_text("Active")
    assert live_site.present_credential(pin=pin).action == "unlock"
    browser.wait_for_text("at Front")
    browser.wait_for_removal(pin)
    assert re.search(r"From\n\S+ \d\d:\d\d\n.*\n.*\nUsed\n\S+ \d\d:\d\d", browser.get_main_text())


def test_cancellation_warns_until_offline_door_is_synchronised(live_site, browser):
    live_site.create_client().submit("/deliveries", "/deliveries", name="Courier", doors="Front")
    pin = issue_pin(live_site, browser, "Parcel", "Front")
    live_site.disconnect_door(live_site.front)
    page = live_site.create_client("Bea").submit(
        "/deliveries", "/deliveries", name="Courier", doors="Back"
    )
    assert "earlier PIN of this name still works at Front (offline)" in page.visible_text
    browser.wait_for_text("Back has no keypad")  # the list has been refreshed
    browser.click_element("form[action$=cancel] button")
    browser.wait_for_text("has not reached Front (offline). The PIN still works")
    assert pin not in browser.get_main_text()
    assert "It still accepts" in live_site.create_client("Bea").open("/deliveries").visible_text

    live_site.reconnect_door(live_site.front)
    browser.wait_for_removal("still")
    assert live_site.present_credential(pin=pin).action == "deny"


def test_pin_for_closed_holiday_or_door_without_keypad_has_a_warning(live_site, browser):
    days = date.today(), date.today() + timedelta(1)
    groups.set_holiday(live_site.site, Holiday("Stocktaking", *days, "never", "all", ("Front",)))
    pin = issue_pin(live_site, browser, "Parcel", "Front")
    browser.wait_for_text("Front is closed for Stocktaking", selector="section.centred")
    denial = live_site.present_credential(pin=pin)
    assert (denial.code, denial.schedule) == ("holiday", "Stocktaking (closed)")

    issue_pin(live_site, browser, "Plumber", "Back")
    browser.wait_for_text("Back has no keypad", selector="section.centred")
    assert "Stocktaking" not in browser.find_by_selector("section.centred").text
    page = live_site.create_client().submit("/deliveries", "/deliveries", name="X", doors="all")
    assert "opens exactly one door, but 2 are selected" in page.visible_text

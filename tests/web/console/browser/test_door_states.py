"""Each page shows a door's last reported state, also after the door goes offline."""

import json
import re

import pytest

from edgeface.storage.console import door_cache, tokens
from edgeface.web.console.door_supervisor import compute_door_id
from tests.service.harness import wait_until

pytestmark = pytest.mark.slow


def get_api_door(live_site, door):
    name = f"reader {len(tokens.list_tokens(live_site.db))}"
    secret = tokens.create_token(live_site.db, name, ["doors:read"], "test")
    response = live_site.create_client().send(
        f"/api/v1{door.path}", Authorization=f"Bearer {secret}"
    )
    return json.loads(response.text)


def test_offline_door_in_lockdown_still_denies_access(live_site, browser):
    member = live_site.add_member("Lockdown Lee", card="9001")
    live_site.log_in(browser, "Bea", "/people")
    browser.click_element("#lockdown-link")
    browser.click_element("#start-lockdown button")
    browser.wait_for_text("In lockdown: every door", selector="#banner")
    live_site.disconnect_door(live_site.front)
    browser.wait_for_text("Offline, in lockdown when last seen")

    browser.confirm_action("#resume")
    browser.wait_for_text("Front: The door is offline, so the request was not sent.")
    browser.wait_for_text("In lockdown: Front", selector="#banner")
    browser.click_element("#start-lockdown button")
    browser.wait_for_text("In lockdown: every door", selector="#banner")
    browser.get(live_site.url)
    browser.wait_for_text("Offline, in lockdown when last seen\nLast seen today")
    assert "lockdown yet" not in browser.find_by_selector("body").text
    person_text = live_site.create_client("Vic").open(f"/people/{member.id}").visible_text
    assert "In lockdown: every door" in person_text and "may enter now" not in person_text
    assert live_site.present_credential(card="9001").code == "lockdown"
    api_door = get_api_door(live_site, live_site.front)
    assert (api_door["is_away"], api_door["lockdown"], api_door["state"]) == (
        True,
        True,
        "lockdown",
    )
    stored_state = door_cache.read_door_state(live_site.db, compute_door_id("front"))
    assert stored_state.last_state == "lockdown" and stored_state.report_time

    live_site.reconnect_door(live_site.front)
    browser.refresh()  # a poll would otherwise move the button during the click
    browser.confirm_action("#all-doors #resume")
    browser.wait_for_text("Lockdown ended by Bea")
    assert browser.find_by_selector("#banner").text == ""


def test_held_open_door_counts_down_and_keeps_its_state_offline(live_site, browser):
    live_site.log_in(browser, "Bea", live_site.back.path)
    browser.confirm_action("#hold")
    browser.wait_for_text("left, until")

    def read_countdown():
        return browser.execute_script("return document.querySelector('[data-countdown]').innerText")

    initial_countdown = read_countdown()
    assert re.fullmatch(r"(5\d|1h 0)m \d\ds", initial_countdown)
    wait_until(lambda: read_countdown() != initial_countdown, poll_interval_seconds=0.2)
    live_site.disconnect_door(live_site.back)
    browser.wait_for_text("Offline, held open when last seen")
    browser.wait_for_text("It may still be open")
    assert live_site.back.read_lock_pin().active
    assert not browser.find_by_selector(".lock").is_displayed()

    live_site.reconnect_door(live_site.back)
    browser.get(live_site.url)
    browser.click_element(f"form[action='{live_site.back.path}/lock'] button")
    browser.wait_for_text("Locked by Bea")
    assert not live_site.back.read_lock_pin().active


def test_home_page_shows_expiry_of_timed_unlock(live_site, browser):
    live_site.log_in(browser)
    live_site.back.send_request("unlock", actor="console:Ada", seconds=0.2)
    browser.wait_for_text("Locked\nThe hold ended")


def test_lockdown_of_locked_offline_door_is_pending_until_it_reconnects(live_site, browser):
    live_site.disconnect_door(live_site.back)
    live_site.log_in(browser)
    browser.wait_for_text("Offline, locked when last seen")
    browser.confirm_action("#all-doors #lockdown")
    browser.wait_for_text("Back: The door is offline; the lockdown will be sent")
    browser.wait_for_text("not in lockdown yet: Back", selector="#banner")
    assert not live_site.back.send_request()["lockdown"]

    live_site.reconnect_door(live_site.back)
    browser.wait_for_text("In lockdown: every door", selector="#banner")
    browser.wait_for_removal("the lockdown will be sent")
    assert live_site.back.send_request()["lockdown"]

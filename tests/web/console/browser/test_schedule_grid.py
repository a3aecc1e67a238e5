"""Tests that the weekly grid and the schedule text field match, for each input device."""

import pytest
from selenium.webdriver import ActionChains, Keys

from tests.service.harness import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def text_field(live_site, browser):
    live_site.log_in(browser, "Ada", "/groups/new")
    browser.find_by_selector("[data-state=deny]")
    yield browser.find_by_selector("[name=hours]")
    browser.set_viewport(360, 740)


def find_cell(browser, label):
    return browser.find_by_selector(f"[role=gridcell][title^='{label}']")


def drag_over_cells(browser, device, first_label, last_label):
    """Drag `device` ("mouse" or "touch") between two cells, with real input events."""
    browser.execute_script("document.querySelector('[role=grid]').scrollIntoView({block:'center'})")
    script = """const box = arguments[0].getBoundingClientRect();
        return {x: box.x + box.width / 2, y: box.y + box.height / 2}"""
    first, last = (
        browser.execute_script(script, find_cell(browser, label))
        for label in (first_label, last_label)
    )
    if device == "touch":
        for event_type, points in (("Start", [first]), ("Move", [last]), ("End", [])):
            event = {"type": f"touch{event_type}", "touchPoints": points}
            browser.execute_cdp_cmd("Input.dispatchTouchEvent", event)
        return
    browser.execute_cdp_cmd("Emulation.setEmitTouchEventsForMouse", {"enabled": False})
    for event_type, point in (("Pressed", first), ("Moved", last), ("Released", last)):
        event = {"type": f"mouse{event_type}", "button": "left", "clickCount": 1} | point
        browser.execute_cdp_cmd("Input.dispatchMouseEvent", event)


def wait_for_value(text_field, expected_text):
    wait_until(lambda: text_field.get_property("value") == expected_text, 10)


@pytest.mark.parametrize(("device", "width"), [("touch", 360), ("mouse", 1280)])
def test_dragging_sets_and_clears_overnight_interval(browser, text_field, device, width):
    browser.set_viewport(width, 740)
    drag_over_cells(browser, device, "Monday 22", "Friday 23")
    drag_over_cells(browser, device, "Saturday 05", "Tuesday 00")
    wait_for_value(text_field, "Mon-Fri 22:00-06:00")
    drag_over_cells(browser, device, "Saturday 04", "Saturday 07")
    wait_for_value(text_field, "Mon-Thu 22:00-06:00; Fri 22:00-04:00")


def test_keyboard_edit_keeps_typed_minutes_and_is_submitted(browser, text_field):
    text_field.send_keys("Mon 9-5")
    browser.wait_for_text("is ambiguous")
    text_field.clear()
    text_field.send_keys("Sun 22:15-00:30")
    wait_until(lambda: find_cell(browser, "Monday 00").accessible_name.endswith("30 minutes"), 10)
    assert "is ambiguous" not in browser.get_main_text()
    browser.fill_fields(name="Night")
    browser.click_element("[value=Front]")
    # The response is delayed, so the form is submitted while strokes are pending.
    browser.execute_script(
        """const send = fetch;
        fetch = (url) => sleep(300).then(() => send(url))"""
    )
    text_field.click()
    keys = (*[Keys.TAB] * 4, Keys.RIGHT, Keys.DOWN, Keys.SPACE)
    actions = ActionChains(browser).send_keys(*keys).key_down(Keys.SHIFT).send_keys(Keys.DOWN)
    actions.key_up(Keys.SHIFT).send_keys(Keys.TAB, Keys.ENTER).perform()
    browser.wait_for_text("Tue 01:00-03:00; Sun 22:15-00:30")

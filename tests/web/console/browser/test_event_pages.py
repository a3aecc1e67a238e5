"""The event list, its filters and export, and the page of one event."""

import csv
import io
from datetime import datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest

from edgeface.site import people
from edgeface.storage.console import events
from tests.service.harness import wait_until

pytestmark = pytest.mark.slow


def test_denial_shows_applied_schedule_and_navigation_preserves_filters(live_site, browser):
    schedule = f"{datetime.now() + timedelta(3):%a} 08:00-09:00"
    member = live_site.add_member("=Dora", card="5001", schedule=schedule)
    live_site.wait_for_sync()
    assert live_site.present_credential(card="5001").code == "outside_hours"
    people.update_person(live_site.site, member.id, people.PersonEdit(schedule="always"))
    live_site.wait_for_sync()
    assert live_site.present_credential(card="5001").action == "unlock"
    wait_until(lambda: events.search_events(live_site.db, person=member.id, kind="unlocks"))

    live_site.log_in(browser, "Vic", "/events?q=dora")
    browser.wait_for_text("Access granted\n=Dora")
    for label in ("Denied", "Yesterday"):
        browser.follow_link(label)
    browser.wait_for_text("No events")
    browser.follow_link("Any time")
    browser.click_element("#filters summary")
    now = datetime.now()
    browser.fill_fields(since=f"{now - timedelta(hours=1):%FT%R}", until=f"{now:%FT%R}")
    browser.click_element("#filters button")
    browser.wait_for_text(f"Access denied\n=Dora\nOutside schedule · {schedule}")
    list_url = browser.current_url
    export_url = browser.find_by_selector("#export").get_attribute("href")
    browser.follow_link("Access denied")
    browser.wait_for_text(f"Schedule\n{schedule}")
    browser.click_element(".back-link")
    browser.wait_for_text("Only the events of =Dora")
    assert parse_qs(urlsplit(browser.current_url).query) == parse_qs(urlsplit(list_url).query)

    content = live_site.create_client("Vic").open(export_url).content.decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(content))
    assert list(row.values())[1:6] == [
        *("Front", "Access denied", "'=Dora", "Outside schedule", schedule)
    ]


def test_error_on_event_page_keeps_search_page_choice_and_filters(live_site, browser):
    members = [live_site.add_member(f"Kim {index:02}", card=f"60{index:02}") for index in range(12)]
    live_site.present_credential(card="4711")
    wait_until(lambda: "Unknown card" in live_site.create_client().open("/recent").text)
    live_site.log_in(browser, "Ada", "/events?kind=refusals")
    browser.follow_link("Unknown card")
    browser.find_by_selector("[name=q]").send_keys("kim\n")
    browser.wait_for_text("10 of 12")
    browser.follow_link("Next")
    browser.click_element(choice := f"[value='{members[-1].id}']")
    browser.click_element("#assign-card button")
    browser.wait_for_text("already has a card")
    assert browser.find_by_selector("[name=q]").get_attribute("value") == "kim"
    assert browser.find_by_selector(choice).is_selected()
    assert browser.find_by_selector(".back-link").get_attribute("href").endswith("?kind=refusals")

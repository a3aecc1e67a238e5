"""Tests that the people pages match the access decisions of running doors."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, time, timedelta

import pytest

from edgeface.storage.console import events
from edgeface.storage.door import revocations
from edgeface.web.console.training_process import TrainingProcess
from tests.service.harness import wait_until
from tests.web.console.harness import read_effective_access, read_stored_bytes

pytestmark = pytest.mark.slow


def confirm_review(browser, expected_text):
    browser.wait_for_text(expected_text)
    browser.click_element("#confirm button")


def test_card_for_face_member_offers_missing_step_and_then_opens_door(live_site, browser):
    live_site.add_member("Fay Face", mode="face")
    assert live_site.present_credential(card="21001").code == "unknown_card"
    (event,) = wait_until(
        lambda: [event for event in events.search_events(live_site.db) if event.card == "21001"]
    )
    live_site.log_in(browser, "Ada", f"/events/{event.id}?q=Fay+Face")
    browser.click_element("#assign-card [name=person]")
    browser.click_element("#assign-card button")
    browser.wait_for_text("The card is assigned, but one step is missing")
    browser.wait_for_text("Their card opens no door on its own")
    browser.click_element("#allow-card button")
    confirm_review(browser, "Front")
    browser.wait_for_text("Granted By card", selector="#doors")
    assert "opens no door" not in browser.get_main_text()
    assert live_site.present_credential(card="21001").action == "unlock"


def test_cards_are_added_blocked_unblocked_and_replaced(live_site, browser):
    person = live_site.add_member("Cara Cards", card="21010")
    live_site.log_in(browser, "Ada", f"/people/{person.id}")

    def submit_card(form_selector, number, expected_text):
        browser.click_element(f"{form_selector} summary")
        browser.find_by_selector(f"{form_selector} [name=card]").send_keys(number)
        browser.click_element(f"{form_selector} button")
        browser.wait_for_text(expected_text)

    def get_actions(*numbers):
        return [live_site.present_credential(card=number).action for number in numbers]

    submit_card("#add-card", "21 011", "The card is added")
    browser.click_element("[data-action=block]")
    browser.wait_for_text("The card is blocked")
    assert get_actions("21010", "21011") == ["deny", "unlock"]
    browser.click_element("[data-action=unblock]")
    confirm_review(browser, "Unblock the card")
    browser.wait_for_text("The card is unblocked")
    assert get_actions("21010") == ["unlock"]
    submit_card("#replace-card", "21012", "The card is replaced")
    assert get_actions("21011", "21012") == ["deny", "unlock"]
    submit_card("#add-card", "21010", "The card is blocked (reason: replaced)")
    browser.get(f"{live_site.url}/cards")
    browser.wait_for_text("21011\nReplaced · Cara Cards")


def test_new_pin_is_preserved_after_invalid_schedule(live_site, browser):
    person = live_site.add_member("Pia Pin", mode="pin", pin="310001")
    live_site.log_in(browser, "Ada", f"/people/{person.id}/edit")
    browser.fill_fields(pin="310002", hours="Mon 9-5")
    browser.click_element("#person > button")
    browser.wait_for_text("Use the PIN that you just entered")
    assert "310002" not in browser.page_source
    browser.fill_fields(hours="always")
    browser.click_element("#person > button")
    confirm_review(browser, "Change Pia Pin")
    browser.wait_for_text("Saved.")
    assert live_site.present_credential(pin="310002").name == "Pia Pin"
    assert live_site.present_credential(pin="310001").action == "deny"


def test_door_table_shows_reasons_and_last_state_of_offline_door(live_site, browser):
    midnight = datetime.combine(date(2040, 1, 21), time()).timestamp()
    person = live_site.add_member("Vera Verdict", card="21020", until=midnight)
    live_site.wait_for_sync()
    live_site.log_in(browser, "Ada", f"/people/{person.id}")
    browser.wait_for_text("the end of 2040-01-20")
    browser.wait_for_text("Denied This door does not allow access by card or PIN alone")
    browser.wait_for_text("Granted By card")
    live_site.create_client().submit(live_site.front.path, "/lockdown")
    browser.wait_for_text("Denied The door is in lockdown")
    live_site.disconnect_door(live_site.front)
    browser.wait_for_text("Offline, in lockdown when last seen", selector="#doors")
    assert "may enter now" not in browser.get_main_text()
    browser.click_element("[data-action=block]")
    browser.wait_for_text("The card still works at Front (offline)")
    browser.wait_for_text("Denied once updated")
    browser.click_element("#revoke button")
    browser.wait_for_text("Revoked, but they can still open Front (offline)")


def test_filters_and_bulk_actions_show_diff_before_saving(live_site, browser):
    first, second = (live_site.add_member(f"Bulk {index}", card=f"2103{index}") for index in (1, 2))
    live_site.add_member("Bulk 3", card="21033", last_day=date.today() - timedelta(2))
    live_site.log_in(browser, "Ada", "/people?q=Bulk")
    browser.wait_for_text("Expired 1")
    browser.follow_link("Active 2")
    browser.wait_for_text("2 people")
    browser.click_element("[name=person][value=all]")
    browser.fill_fields(action="revoke")
    browser.click_element(".bulk-actions button")
    browser.wait_for_text("Revoke 2 people")
    assert all(text in browser.get_main_text() for text in ("Bulk 1", "Bulk 2", "Front"))
    assert not any(
        live_site.site.read_snapshot().people[key].revoked for key in (first.id, second.id)
    )
    browser.click_element("#confirm button")
    browser.wait_for_text("Revoked 2")
    assert live_site.present_credential(card="21031").action == "deny"

    with live_site.front.open_database() as db:
        revocations.revoke_access(db, first.id, first.name, "test")
    wait_until(lambda: first.id in live_site.site.read_snapshot().doors["front"].revoked)
    browser.follow_link("Revoked 2")
    browser.click_element(f"[name=person][value='{first.id}']")
    browser.fill_fields(action="reinstate")
    browser.click_element(".bulk-actions button")
    confirm_review(browser, "Reinstate 1 person")
    browser.wait_for_text("Active 1")
    wait_until(lambda: not read_effective_access(live_site.front, first.name).is_revoked)
    assert live_site.present_credential(card="21031").action == "unlock"
    assert live_site.site.read_snapshot().people[second.id].revoked


def test_reload_during_erasure_shows_receipt_without_personal_data(live_site, browser, monkeypatch):
    person = live_site.add_member("Erasmus Quill", card="21040")
    live_site.wait_for_sync()
    (live_site.site.photo_directory / "Erasmus Quill.txt").write_text("a note")
    may_finish, finish_erasure = threading.Event(), TrainingProcess.finish_erasure
    monkeypatch.setattr(
        TrainingProcess,
        "finish_erasure",
        lambda process, person_id: may_finish.wait(60) and finish_erasure(process, person_id),
    )
    live_site.disconnect_door(live_site.back)
    live_site.log_in(browser, "Ada", person_path := f"/people/{person.id}")
    client = live_site.create_client()
    erase_form = client.token | {"sure": "yes"}
    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(client.open, f"{person_path}/erase", erase_form)
        try:
            wait_until(lambda: person.id in live_site.site.read_snapshot().erasures)
            browser.refresh()
            browser.wait_for_text("The erasure is in progress")
            assert "in progress" in client.open(f"{person_path}/erase", erase_form).visible_text
        finally:
            may_finish.set()
        assert "It may still grant access" in response.result().visible_text
    browser.wait_for_text("The erasure is not complete yet")
    live_site.reconnect_door(live_site.back)
    browser.wait_for_text("The erasure is complete")
    assert read_effective_access(live_site.back, person.name) is None

    live_site.log_in(browser, "Bea", "/erasures")
    browser.follow_link("By Ada")
    browser.wait_for_text("Their id, name or card in … ….txt")
    (live_site.site.photo_directory / "Erasmus Quill.txt").unlink()
    assert b"Quill" not in read_stored_bytes(live_site.console)
    assert "Quill" not in browser.page_source and "/tmp" not in browser.get_main_text()


def test_invitation_link_disappears_once_used_and_slash_is_rejected_at_once(live_site, browser):
    live_site.log_in(browser, "Ada", "/invitations")
    browser.fill_fields(name="AC/DC")
    browser.click_element("#invite button")
    browser.wait_for_text("without slashes")
    browser.fill_fields(name="")
    browser.click_element("#invite button")
    browser.wait_for_text("It works once")
    link, invitee = browser.find_by_selector("#secret").text, live_site.create_client("Vic")
    assert "without slashes" in invitee.submit(link, "/agree", name="A/B", agreed="yes").text
    assert "Your photos" in invitee.submit(link, "/agree", name="Ina", agreed="yes").text
    browser.wait_for_removal("It works once")

import subprocess
import sys
import threading
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from selenium.webdriver.common.actions.action_builder import ActionBuilder

from edgeface.service.messages import Status
from edgeface.service.recognition_thread import RecognitionThread
from edgeface.service.request_dispatcher import RequestDispatcher
from edgeface.storage.door import access_lists, audit
from tests.service.harness import wait_until

BERLIN = ZoneInfo("Europe/Berlin")


def log_in(browser, door):
    browser.get(f"http://127.0.0.1:{door.port}/")
    browser.find_by_selector("[name=password]").send_keys(door.password + "\n")
    browser.wait_for_text("Recent events")


def read_ada_access(door):
    with door.open_database() as db:
        return access_lists.find_effective_access_by_id(db, door.ada_id)


@pytest.mark.slow
def test_admin_controls_door_and_revokes_person_in_mobile_browser(page_door, browser):
    door = page_door()
    log_in(browser, door)
    browser.click_element(".unlock")
    browser.wait_for_text("Unlocked for")
    assert door.read_lock_pin().activation_count == 1
    browser.confirm_action("#hold")
    browser.wait_for_text("left, until")
    browser.click_element(".lock")
    browser.wait_for_text("Locked.")
    browser.confirm_action("#lockdown")
    browser.wait_for_text("all access is denied")
    assert (
        door.send_request()["lockdown"] and not browser.find_by_selector(".unlock").is_displayed()
    )
    browser.confirm_action("#resume")
    browser.wait_for_text("Lockdown ended")

    browser.follow_link("People")
    for name in door.person_names:
        browser.wait_for_text(name)
    browser.follow_link("<script>")
    browser.click_element("#revoke button")
    browser.wait_for_text("Lift the revocation")
    browser.confirm_action("#reinstate")
    browser.wait_for_text("The revocation is lifted")
    browser.follow_link("Events")
    browser.wait_for_text(f"Access revoked\n{door.person_names[1]}")
    browser.click_element("header button")
    browser.wait_for_text("Log in")
    actions = [
        entry.action for entry in door.list_audit_entries() if entry.actor == "web:127.0.0.1"
    ]
    assert [actions[0], *actions[-5:]] == [
        "login",
        "lockdown",
        "resume",
        "revoke",
        "reinstate",
        "logout",
    ]


@pytest.mark.slow
def test_double_tap_on_revoke_does_not_reinstate(page_door, browser):
    door = page_door()
    log_in(browser, door)
    browser.get(f"http://127.0.0.1:{door.port}/people/{door.ada_id}")
    browser.click_element("#limits button")
    browser.wait_for_text("Nothing was changed")
    actions = ActionBuilder(browser, duration=0)
    actions.pointer_action.move_to(browser.find_by_selector("#revoke button")).click().pause(
        0.5
    ).click()
    actions.perform()
    browser.wait_for_text("Lift the revocation")
    assert read_ada_access(door).is_revoked and door.list_audit_entries("reinstate") == []


def test_form_saves_schedule_and_period_with_inclusive_last_day(page_door):
    door = page_door()
    field_values = {"hours": "Sat 10:00-14:00", "since": "2040-07-01", "until": "2040-07-01"}
    page = door.log_in().submit(f"/people/{door.ada_id}", "/limits", **field_values)
    overrides = read_ada_access(door).overrides
    assert overrides.schedule == "Sat 10:00-14:00"
    assert [overrides.since, overrides.until] == [
        datetime(2040, 7, day, tzinfo=BERLIN).timestamp() for day in (1, 2)
    ]
    assert 'name="until" value="2040-07-01"' in page.text
    assert "2040-07-01 00:00" in door.list_audit_entries("guest")[0].detail


def test_post_after_session_expiry_is_reported_on_original_page(page_door):
    door = page_door()
    client = door.log_in()
    original_page = client.open(f"/people/{door.ada_id}")
    client.cookies.clear()
    login_page = client.submit(original_page, "/revoke")
    redirected_page = client.submit(login_page, "", password=door.password)
    assert redirected_page.path == original_page.path
    assert "not saved" in login_page.visible_text and "not saved" in redirected_page.visible_text
    assert not read_ada_access(door).is_revoked


def test_stale_form_is_rejected_and_overwrites_nothing(page_door):
    door = page_door()
    client = door.log_in()
    stale_page = client.open(f"/people/{door.ada_id}")
    client.submit(stale_page, "/limits", until="2040-07-01")
    warning_page = client.submit(stale_page, "/limits", since="2040-06-01")
    assert "changed elsewhere" in warning_page.visible_text and read_ada_access(door).since is None
    client.submit(warning_page, "/limits")
    assert read_ada_access(door).since and read_ada_access(door).until


def test_saving_does_not_turn_site_schedule_into_override(page_door):
    door = page_door()
    client, path = door.log_in(), f"/people/{door.ada_id}"
    assert "08:00-18:00 From the site" in client.submit(path, "/limits").visible_text
    assert read_ada_access(door).overrides.schedule is None
    assert "always Set at this door" in client.submit(path, "/limits", hours="always").visible_text
    assert "08:00-18:00 From the site" in client.submit(path, "/clear/hours").visible_text
    assert read_ada_access(door).overrides.schedule is None


def test_rejected_form_keeps_input_and_saves_no_field(page_door):
    door = page_door()
    client, path = door.log_in(), f"/people/{door.ada_id}"
    page = client.submit(path, "/limits", hours="Mon 9-5", until="2040-07-01")
    assert "is ambiguous" in page.visible_text
    assert 'value="Mon 9-5"' in page.text and 'value="2040-07-01"' in page.text
    client.submit(path, "/limits", hours="always", since="2040-07-02", until="2040-07-01")
    assert read_ada_access(door).overrides.schedule is None


def test_event_filter_finds_denial_beyond_first_page(page_door):
    door = page_door()
    with door.open_database() as db:
        audit.record_entry(db, "deny", "outside schedule", "camera", person=door.ada_id, name="Ada")
        for _ in range(60):
            audit.record_entry(
                db, "unlock", "card", "reader", person=door.ada_id, name="Ada", durable=False
            )
    client, link = door.log_in(), f"/events?person={door.ada_id}&amp;kind=refusals"
    assert link in client.open(f"/people/{door.ada_id}").text
    assert (
        "Access denied · Ada Outside schedule"
        in client.open(link.replace("&amp;", "&")).visible_text
    )
    assert "Older" in client.open(f"/events?person={door.ada_id}").visible_text


def test_alarm_suppresses_no_problems_notice(page_door, monkeypatch):
    client = page_door().log_in()
    alarm_status = Status("door", "0", "face", "locked", "open", "door forced open", None, 1, 1, {})
    monkeypatch.setattr(RequestDispatcher, "get_status", lambda *_: alarm_status)
    visible_text = client.open("/").visible_text
    assert "Alarm: door forced open" in visible_text and "No problems reported" not in visible_text


def test_name_search_ignores_case_accents_and_apostrophe_style(page_door):
    client = page_door().log_in()
    for query, name in (("jose", "José"), ("muller", "José"), ("O%E2%80%99Brien", "Pat O'Brien")):
        visible_text = client.open(f"/people?q={query}").visible_text
        assert name in visible_text and "Ada" not in visible_text


@pytest.mark.slow
def test_stalled_live_view_shows_warning(page_door, browser, monkeypatch):
    frames_enabled, original_get_snapshot = threading.Event(), RecognitionThread.get_snapshot
    frames_enabled.set()
    monkeypatch.setattr(
        RecognitionThread,
        "get_snapshot",
        lambda *args, **kwargs: frames_enabled.wait(60) and original_get_snapshot(*args, **kwargs),
    )
    log_in(browser, page_door())
    browser.follow_link("Camera")
    wait_until(browser.find_by_selector("#live").is_displayed, poll_interval_seconds=0.1)
    frames_enabled.clear()
    try:
        browser.wait_for_text("No live view")
        assert not browser.find_by_selector("#live").is_displayed()
    finally:
        frames_enabled.set()
    wait_until(browser.find_by_selector("#live").is_displayed, poll_interval_seconds=0.1)


@pytest.mark.slow
def test_events_refresh_automatically_and_live_view_draws_face_box(page_door, browser, scene):
    door = page_door(scene.bundle)
    log_in(browser, door)
    door.set_camera_frames(scene.member_frames)
    browser.wait_for_text(f"Access granted\n{scene.member}")
    browser.follow_link("Camera")
    green_pixel_count_script = """
        const canvas = new OffscreenCanvas(640, 480).getContext("2d");
        canvas.drawImage(arguments[0], 0, 0);
        const pixels = canvas.getImageData(0, 0, 640, 480).data;
        return pixels.filter((red, i) => i % 4 == 0 && pixels[i + 1] > red + 50).length;
    """
    wait_until(
        lambda: (
            browser.execute_script(green_pixel_count_script, browser.find_by_selector("#live"))
            > 300
        ),
        poll_interval_seconds=0.2,
    )
    fetched_urls = browser.execute_script(
        "return performance.getEntriesByType('resource').map(r => r.name)"
    )
    assert {url.split("/")[2] for url in fetched_urls} == {f"127.0.0.1:{door.port}"}


def test_door_page_imports_no_admin_host_module():
    script = "import sys, edgeface.web.door.listener; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    forbidden_prefixes = (
        "edgeface.site",
        "edgeface.storage.console",
        "edgeface.storage.site",
        "edgeface.train",
        "edgeface.web.console",
        "scipy",
        "sklearn",
        "segno",
    )
    assert [name for name in module_names if name.startswith(forbidden_prefixes)] == []


def test_error_pages_have_title_and_no_framework_text(page_door):
    client = page_door().log_in()
    for path, form, expected_text in (
        ("/missing", None, "Not found This page does not exist."),
        ("/people/missing", None, "Not found This person is not on this door's access list."),
        ("/unlock", {"token": "stale"}, "Not allowed This form is out of date"),
    ):
        assert expected_text in client.open(path, form).visible_text


def test_synchronisation_events_are_not_attributed_to_ssh_login(page_door):
    door = page_door()
    with door.open_database() as db:
        for action in ("install", "erase", "access"):
            audit.record_entry(db, action, action, "command:pi")
    visible_text = door.log_in().open("/events").visible_text
    assert "Face data updated" in visible_text and "command line" not in visible_text

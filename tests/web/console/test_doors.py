"""Tests of a console with running doors."""

import signal
import subprocess

import pytest

from edgeface.bundle.trust import write_trusted_keys
from edgeface.site import doors, people
from edgeface.site.people import PersonEdit
from edgeface.storage.console import events
from edgeface.storage.door import audit, members, revocations
from edgeface.web.console.door_supervisor import compute_door_id
from tests.ports import reserve_port
from tests.service.harness import EDGEFACE_COMMAND, wait_until
from tests.web.console.harness import (
    PASSWORD,
    read_effective_access,
    read_stored_bytes,
    submit_invitation_photos,
)
from tests.web.harness import HttpFormClient, extract_secret, get_url_path

pytestmark = pytest.mark.slow

FRONT_DOOR_PATH = f"/doors/{compute_door_id('local')}"


def wait_for_page_text(client, path, expected_text):
    wait_until(
        lambda: expected_text in client.open(path).visible_text, 90, poll_interval_seconds=0.2
    )


def wait_for_newest_event(console, **filters):
    return wait_until(lambda: events.search_events(console.db, **filters))[0]


def test_invitation_approval_and_revocation_reach_door_in_mobile_browser(
    start_console, start_local_door, browser, scene, warm_home, make_photo, tmp_path
):
    door, console = start_local_door(), start_console()
    browser.get(console.address.get_public_url())
    browser.fill_fields(name="Ada", password=PASSWORD)
    browser.click_element("main button")
    browser.follow_link("Add a door")
    browser.find_by_selector("[name=address]").send_keys("local\n")
    browser.wait_for_text("Locked")
    browser.follow_link("More")
    browser.follow_link("Groups")
    browser.follow_link("Add a group")
    browser.fill_fields(name="Members", hours="always")
    browser.click_element("#group [value=Front]")
    browser.click_element("#group > button")
    browser.click_element("#confirm button")
    browser.wait_for_text("Saved")
    browser.follow_link("Invite")
    browser.click_element("#invite button")
    browser.wait_for_text("It works once")

    browser.get(browser.find_by_selector("#secret").text)
    browser.wait_for_text("What is stored")
    browser.fill_fields(name="Bea")
    browser.click_element("[name=agreed]")
    browser.click_element("#agree button")
    files = [tmp_path / f"{number}.jpg" for number in range(1, 5)]
    for number, path in enumerate(files[:3], 1):
        make_photo(scene.member, number).save(path)
    files[3].write_text("no photo")
    browser.find_by_selector("#pick").send_keys("\n".join(map(str, files)))
    browser.wait_for_text("4.jpg: Not an image", 90)
    browser.wait_for_text("Send 3 photos")
    browser.click_element("#send button")
    browser.wait_for_text("Thank you")
    assert read_effective_access(door, "Bea") is None

    browser.get(console.address.get_public_url())
    browser.follow_link("1 person is waiting")
    browser.follow_link("Bea")
    browser.click_element("[value=Members]")
    browser.click_element("#approve button")
    browser.wait_for_text("up to date", 120)
    assert door.present_face(scene.member_frames, "unlock").name == "Bea"
    browser.follow_link("Doors")
    browser.wait_for_text("Access granted\nBea")
    fetched_urls = browser.execute_script(
        "return performance.getEntries().map(entry => entry.name)"
    )
    assert {url.split("/")[2] for url in fetched_urls if "//" in url} == {
        f"127.0.0.1:{console.address.port}"
    }

    browser.follow_link("People")
    browser.follow_link("Bea")
    browser.click_element("#revoke button")
    browser.wait_for_text("Access is revoked")
    browser.wait_for_text("up to date")
    door.present_face(scene.member_frames, "deny", "revoked")


def test_door_enrolment_snapshot_enrolment_and_erasure_succeed(
    console, start_connected_door, scene, warm_home
):
    door, ada = start_connected_door(log={"pictures": True}), console.log_in()
    assert (
        "requires the person's consent"
        in ada.submit("/invitations", "/at-door", name="Beatrix").visible_text
    )
    review_page = ada.submit("/invitations", "/at-door", name="Beatrix", agreed="yes")
    assert "No face found" in ada.submit(review_page, "/take").visible_text
    door.set_camera_frames(scene.member_frames)
    wait_until(
        lambda: "Photo accepted" in ada.submit(review_page, "/take").visible_text,
        poll_interval_seconds=0.3,
    )
    door.set_camera_frames(None)
    person_path = ada.submit(review_page.path, "/approve").path
    wait_for_page_text(ada, person_path, "up to date")
    person_id = person_path.rpartition("/")[2]

    def trigger_denial(frames, reason):
        number = door.present_face(frames, "deny", reason).number
        matches = wait_until(
            lambda: [event for event in events.search_events(console.db) if event.number == number]
        )
        return f"/events/{matches[0].id}"

    impostor_event_path = trigger_denial(scene.impostor_frames, "unknown")
    assert ada.open(f"{impostor_event_path}.jpg").content.startswith(b"\xff\xd8")
    assert (
        "is added" not in ada.submit(impostor_event_path, "/picture", person=person_id).visible_text
    )
    ada.submit(person_path, "/revoke")
    wait_until(lambda: read_effective_access(door, "Beatrix").is_revoked)
    member_event_path = trigger_denial(scene.member_frames, "revoked")
    assert "is added" in ada.submit(member_event_path, "/picture", person=person_id).visible_text

    assert "Select the confirmation checkbox" in ada.submit(person_path, "/erase").visible_text
    report_page = ada.submit(person_path, "/erase", sure="yes")
    assert "The erasure is complete" in report_page.visible_text
    assert (
        read_effective_access(door, "Beatrix") is None
        and ada.open(f"{member_event_path}.jpg").status == 404
    )
    assert b"Beatrix" not in read_stored_bytes(console)


def test_commands_card_assignment_and_door_erasure_are_synchronised(console, start_connected_door):
    door, ada = start_connected_door(), console.log_in()
    assert (
        "Unlocked for a few seconds: Front" in ada.submit(FRONT_DOOR_PATH, "/unlock").visible_text
    )
    assert "console:Ada" in door.list_audit_entries("unlock")[0].actor
    assert "left, until" in ada.submit(FRONT_DOOR_PATH, "/hold").visible_text
    ada.submit(FRONT_DOOR_PATH, "/lock")
    assert door.send_request()["lock"] == "locked"

    bea = people.add_person(console.site, "Beatrix", PersonEdit(mode="card", card="1"))
    with door.open_database() as db:
        audit.record_entry(
            db, "deny", "unknown card", "reader", detail="card 4711", code="unknown_card"
        )
    event_path = f"/events/{wait_for_newest_event(console, kind='refusals').id}"
    assert "already has a card" in ada.submit(event_path, "/card", person=bea.id).visible_text
    ada.submit(event_path, "/card", person=bea.id, replace="yes")
    wait_until(lambda: (access := read_effective_access(door, "Beatrix")) and access.card == "4711")

    with door.open_database() as db:
        audit.record_entry(db, "unlock", "card", "reader", person=bea.id, name=bea.name)
        wait_for_newest_event(console, person=bea.id)
        assert (
            "Access granted · Beatrix Card"
            in ada.open("/events?q=bea&kind=unlocks&day=today").visible_text
        )
        members.erase_person(db, bea.id, "test")
    wait_until(lambda: not events.search_events(console.db, person=bea.id))


def test_offline_door_blocks_no_other_and_syncs_on_reconnect(console, new_door, network):
    front, back = (new_door(name, door={"name": name}).start() for name in ("front", "back"))
    network.connect_door(front)
    network.disconnect_door(back)
    for name in ("front", "back"):
        doors.add_door(console.site, name)
    ada = console.log_in()
    person_path = ada.submit("/people/new", "/new", name="Bea", card="1").path
    wait_for_page_text(ada, person_path, "front up to date")
    wait_for_page_text(ada, person_path, "back Offline")
    visible_text = ada.submit("/", "/all/lockdown").visible_text
    assert (
        "In lockdown: front." in visible_text
        and "lockdown will be sent when it reconnects" in visible_text
    )
    assert front.send_request()["lockdown"] and not back.send_request()["lockdown"]
    network.connect_door(back)
    wait_for_page_text(ada, person_path, "back up to date")
    wait_until(lambda: back.send_request()["lockdown"])
    ada.submit("/", "/all/resume")
    assert not front.send_request()["lockdown"] and not back.send_request()["lockdown"]


def test_killed_console_resumes_without_data_loss(
    start_local_door, scene, warm_home, make_photo, tmp_path
):
    door, port, processes = start_local_door(), reserve_port(), []

    def start_process():
        command = [
            *EDGEFACE_COMMAND,
            "serve",
            tmp_path / "new",
            "--port",
            str(port),
            "--door",
            "local",
        ]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        assert processes[-1].stdout.readline() == f"the console: http://127.0.0.1:{port}\n"
        return processes[-1]

    def kill_and_restart():
        processes[-1].kill()
        processes[-1].communicate()
        start_process()
        return HttpFormClient(port).log_in(PASSWORD, "Ada")

    try:
        link, ada = (
            get_url_path(start_process().stdout.readline().split()[-1]),
            HttpFormClient(port),
        )
        ada.submit(link, "", name="Ada", password=PASSWORD, again=PASSWORD)
        _, review_path = submit_invitation_photos(
            ada,
            HttpFormClient(port),
            "Bea",
            [make_photo(scene.member, number) for number in (1, 2, 3)],
        )
        ada = kill_and_restart()
        person_path = ada.submit(review_path, "/approve").path
        ada = kill_and_restart()  # during training
        wait_for_page_text(ada, person_path, "up to date")
        door.present_face(scene.member_frames, "unlock")
        ada.submit(person_path, "/revoke")
        ada = kill_and_restart()
        wait_until(lambda: read_effective_access(door, "Bea").is_revoked)
        wait_for_page_text(ada, "/events?kind=unlocks", "Access granted · Bea")
        assert ada.open("/events?kind=unlocks").visible_text.count("· Bea") == len(
            door.list_audit_entries("unlock")
        )
        processes[-1].send_signal(signal.SIGTERM)
        assert processes[-1].wait(60) == 0
    finally:
        processes[-1].kill()
        processes[-1].communicate()


def test_untrusted_console_shows_rejection_and_syncs_once_trusted(console, start_local_door):
    door, ada = start_local_door(trusting=False), console.log_in()
    ada.submit("/doors/new", "/new", address="local")
    wait_for_page_text(ada, FRONT_DOOR_PATH, "does not trust the console's key")
    assert "the request was not sent" in ada.submit(FRONT_DOOR_PATH, "/unlock").visible_text
    public_key = bytes.fromhex(extract_secret(ada.open("/doors/new")).split()[-1])
    write_trusted_keys(door.state_dir, [public_key])
    person_path = ada.submit("/people/new", "/new", name="Bea", card="1").path
    wait_for_page_text(ada, person_path, "Front up to date")
    wait_for_page_text(ada, person_path, "does not allow access by card or PIN alone")

    with door.open_database() as db:
        revocations.revoke_access(db, person_path.rpartition("/")[2], "Bea", "test")
    wait_for_page_text(ada, person_path, "revoked at this door")
    ada.submit(person_path, "/reinstate")
    assert not read_effective_access(door, "Bea").is_revoked

"""End-to-end tests of each access rule, on two doors that share a bundle and an access list."""

import json
import re
import shutil
import signal
import time
from datetime import date, timedelta

import pytest
from msgspec.structs import replace

from edgeface.access.access_list import AccessListEntry, Group, Holiday
from edgeface.access.card_formats import encode_card_frame
from edgeface.access.passcodes import PIN_ROUNDS, hash_passcode
from edgeface.bundle.archive import read_bundle
from edgeface.bundle.signing import get_public_key
from edgeface.bundle.trust import endorse_door_key
from edgeface.drivers.fake import FakeChip
from edgeface.service import hardware
from edgeface.storage.door import access_lists, identity
from tests.service.harness import encode_pin_frames, send_wiegand_frames, wait_until

pytestmark = pytest.mark.slow

READER = {"d0": 23, "d1": 24, "max_failures": 2, "without_face": ["card", "pin"]}
GPIO = {"exit_button": 27, "contact": 22, "held_open_seconds": 0.2}
SITE_ID = "5" * 16


class TwoDoorSite:
    """The doors Front and Shop. Their access list is set directly, without a site database."""

    def __init__(self, scene, make_door, run_command, chips):
        self._scene, self._make_door, self._run_command, self._chips = (
            scene,
            make_door,
            run_command,
            chips,
        )
        self._access_list = read_bundle(scene.bundle).manifest.access
        self.member = next(
            member for member in self._access_list.members if member.name == scene.member
        )
        self.doors = []

    def start_doors(self, front=None, shop=None, bundle=None, **shared_sections):
        for name, door_sections in (("Front", front or {}), ("Shop", shop or {})):
            sections = {"reader": READER, "gpio": GPIO} | shared_sections | door_sections
            sections["door"] = {"name": name} | sections.get("door", {})
            door = self._make_door(
                name,
                **{section: values for section, values in sections.items() if values is not None},
            )
            door.chip = self._chips[name] = FakeChip()
            door.chip.drive_input(22, low=True)
            door.install_bundle((bundle or self._scene.bundle).read_bytes())
            with door.open_database() as database:
                signing_key = self._scene.key
                endorsement = endorse_door_key(
                    signing_key, get_public_key(identity.load_door_key(database))
                )
                identity.save_endorsement(database, endorsement, [get_public_key(signing_key)])
            self.doors.append(door.start())
        return self.doors

    def set_access_list(self, *members, **fields):
        access_list = replace(self._access_list, site=SITE_ID, members=members, **fields)
        for door in self.doors:
            with door.open_database() as database:
                access_lists.replace_access_list(database, access_list, "test")

    def make_entry(self, name, mode, pin=None, **fields):
        pin_hash = pin and hash_passcode(pin, bytes.fromhex(SITE_ID), PIN_ROUNDS)
        person_id = name.encode().hex().ljust(16, "0")
        return AccessListEntry(person_id, name, "active", "all", mode, pin=pin_hash, **fields)

    def present_member_face(self, door):
        """Restart `door`, present the member's face, and return the decision's reason code."""
        door.stop()
        after = door.start().list_audit_entries()[-1].number
        door.set_camera_frames(self._scene.member_frames)
        try:
            return wait_for_decision(door, after).code
        finally:
            door.stop()
            door.set_camera_frames(None)
            door.start()

    def get_denial_code(self, door, name):
        lines = self._run_command(door, "status", "--people", "--json").splitlines()
        return next(person["code"] for person in map(json.loads, lines) if person["name"] == name)


def wait_for_decision(door, after):
    return wait_until(
        lambda: next(
            (entry for entry in door.list_audit_entries("unlock", "deny") if entry.number > after),
            None,
        )
    )


def present_credential(door, *frames):
    after = door.list_audit_entries()[-1].number
    send_wiegand_frames(door.chip, frames)
    return wait_for_decision(door, after)


def enter_pin(door, pin):
    return present_credential(door, *encode_pin_frames(pin)).code


def present_card(door, card, bit_count=26):
    return present_credential(door, encode_card_frame(card, bit_count)).code


@pytest.fixture
def site(scene, make_door, run_command, monkeypatch):
    chips = {}
    monkeypatch.setattr(hardware, "open_chip", lambda config: chips[config.door.name])
    return TwoDoorSite(scene, make_door, run_command, chips)


def test_groups_and_holidays_restrict_doors_and_schedules(site):
    front, shop = site.start_doors()
    ada = replace(site.member, groups=("Members",))
    cy = replace(site.make_entry("Cy", "card", card="7"), groups=("Makers",))
    groups = Group("Members", ("front",), "always"), Group("Makers", "all", "never")
    site.set_access_list(ada, cy, groups=groups)
    assert [site.present_member_face(front), site.present_member_face(shop)] == [
        "bypassed",
        "wrong_door",
    ]
    assert [site.get_denial_code(door, ada.name) for door in site.doors] == [None, "wrong_door"]
    assert [present_card(front, "7"), present_card(shop, "7")] == ["outside_hours"] * 2

    days = date.today() - timedelta(1), date.today() + timedelta(1)
    closed_holiday = Holiday("Feast", *days, "never", "all", ("Front",))
    open_holiday = Holiday("Fair", *days, "always", ("Makers",), ("Shop",))
    site.set_access_list(ada, cy, groups=groups, holidays=(closed_holiday, open_holiday))
    assert site.present_member_face(front) == site.get_denial_code(front, ada.name) == "holiday"
    assert [present_card(front, "7"), present_card(shop, "7")] == ["outside_hours", "card"]


def test_card_only_access_requires_door_and_person_settings(site):
    front, shop = site.start_doors(shop={"reader": READER | {"without_face": None}})
    site.set_access_list(
        site.make_entry("Cy", "card", card="0012345"), replace(site.member, card="99")
    )
    for bit_count in (26, 32, 34, 35, 37):
        assert present_card(front, "12345", bit_count) == "card"
    assert front.read_lock_pin().activation_count
    assert present_card(shop, "12345") == site.get_denial_code(shop, "Cy") == "needs_face"
    assert present_card(front, "99") == "no_face"
    for door in site.doors:
        entry = present_credential(door, encode_card_frame("4242", 37))
        assert (entry.code, entry.detail) == ("unknown_card", "card 4242")
    assert shop.read_lock_pin().activation_count == 0


def test_one_time_pin_is_consumed_at_both_doors_and_timed_pin_expires(site, broker):
    front, shop = site.start_doors(mqtt={"host": "127.0.0.1", "port": broker.port})
    site.set_access_list(
        site.make_entry("Parcel", "pin", "11112222", once=True),
        site.make_entry("Late", "pin", "33334444", until=time.time() - 1),
        site.make_entry("Plumber", "pin", "55556666", until=time.time() + 3600),
    )
    assert site.get_denial_code(shop, "Parcel") is None
    assert enter_pin(front, "11112222") == "pin"
    wait_until(lambda: site.get_denial_code(shop, "Parcel") == "used_up", poll_interval_seconds=0.2)
    front.stop()
    front.start()
    for door in site.doors:
        assert enter_pin(door, "11112222") == "used_up"
        assert enter_pin(door, "33334444") == "expired"
        assert enter_pin(door, "55556666") == "pin"


def test_pin_rate_limit_is_per_door_persistent_and_excludes_faces(site):
    front, shop = site.start_doors()
    site.set_access_list(site.member, site.make_entry("Cy", "pin", "13579024"))
    assert [enter_pin(front, pin) for pin in ("13579025", "13579026")] == ["wrong_pin"] * 2
    front.wait_for_entry("alarm", "suspended")
    assert site.present_member_face(front) == "bypassed"
    assert enter_pin(front, "13579024") == site.get_denial_code(front, "Cy") == "too_many_guesses"
    assert "by PIN alone" in front.get_problems()["reader"]
    assert enter_pin(shop, "13579024") == "pin"
    stored = b"".join(path.read_bytes() for path in front.state_dir.glob("door.db*"))
    assert b"1357902" not in stored


def test_lockdown_denies_all_but_exit_button_until_ended(site, run_command):
    front, shop = site.start_doors()
    site.set_access_list(site.member, site.make_entry("Cy", "card-or-pin", "13579024", card="7"))
    run_command(front, "unlock", "--for", "3h")
    run_command(front, "lockdown")
    assert not front.read_lock_pin().active
    assert (front.send_request()["lockdown"], front.send_request()["hold_until"]) == (True, None)
    assert present_card(shop, "7") == "card"
    shop.stop()
    run_command(shop, "lockdown")
    shop.start()
    for door in site.doors:
        initial_count = door.read_lock_pin().activation_count
        assert {
            site.present_member_face(door),
            present_card(door, "7"),
            enter_pin(door, "13579024"),
        } == {"lockdown"}
        assert site.get_denial_code(door, "Cy") == "lockdown"
        assert "lockdown" in run_command(door, "unlock", expected_status=1)
        assert "lockdown" in run_command(door, "unlock", "--for", "1h", expected_status=1)
        assert door.read_lock_pin().activation_count == initial_count
        door.chip.drive_input(27, low=True)
        wait_until(
            lambda door=door, initial_count=initial_count: (
                door.read_lock_pin().activation_count > initial_count
            )
        )
        run_command(door, "lockdown", "--undo")
        assert present_card(door, "7") == "card"
        assert [entry.action for entry in door.list_audit_entries("lockdown", "resume")] == [
            "lockdown",
            "resume",
        ]


def test_timed_unlock_suppresses_alarm_and_ends_on_lock_or_expiry(site, run_command):
    front, shop = site.start_doors()
    assert "between 1s and 24h" in run_command(front, "unlock", "--for", "2d", expected_status=2)
    assert "unlocked until" in run_command(front, "unlock", "--for", "3h")
    front.chip.drive_input(22, low=False)
    front.chip.drive_input(27, low=True)
    front.wait_for_entry("unlock", "exit button")
    # Shop's 1-second timed unlock exceeds both `unlock_seconds` and `held_open_seconds`.
    shop.send_request("unlock", seconds=1)
    assert shop.wait_for_entry("lock").code == "hold_ended"
    assert (shop.read_lock_pin()[:2], front.read_lock_pin()[:2]) == ((False, 1), (True, 1))
    assert (front.send_request()["door"], front.list_audit_entries("alarm")) == ("open", [])
    run_command(front, "lock")
    assert not front.read_lock_pin().active
    assert front.wait_for_entry("alarm").code == "held_open"
    run_command(front, "status", "--check", expected_status=1)
    run_command(shop, "status")


def test_restart_after_crash_ends_timed_unlock(make_door):
    door = make_door().spawn().wait_until_ready()
    door.send_request("unlock", seconds=3600)
    door.stop(signal.SIGKILL)
    assert door.read_lock_pin().active
    assert door.start().send_request()["hold_until"] is None
    assert not door.read_lock_pin().active


def test_reported_access_status_matches_door_decision(site, scene, run_command):
    front, shop = site.start_doors(
        front={"door": {"mode": "face+card"}, "reader": READER | {"wait_seconds": 60}}
    )
    unenrolled_member = site.make_entry("New", "face", card="5")
    site.set_access_list(site.member, unenrolled_member)
    assert (
        site.present_member_face(front)
        == site.get_denial_code(front, site.member.name)
        == "none_on_record"
    )
    assert site.get_denial_code(shop, "New") == "not_enrolled"
    assert f"{site.member.name}: may enter now" in run_command(shop, "status", "--people")

    site.set_access_list(replace(site.member, card="99"))
    assert site.get_denial_code(front, site.member.name) is None
    send_wiegand_frames(front.chip, [encode_card_frame("1", 26)])
    front.present_face(scene.member_frames, "deny", "wrong card")
    assert present_card(front, "2") == "wrong_second_factor"
    front.stop()
    assert site.get_denial_code(front.start(), site.member.name) == "locked_out"


def test_phone_arrival_applies_only_to_notified_door(site, broker, scene):
    from paho.mqtt.publish import single

    def make_phone_sections(name):
        mqtt = {"host": "127.0.0.1", "port": broker.port, "id": name, "arrivals": True}
        return {"door": {"mode": "face+phone"}, "reader": None, "mqtt": mqtt}

    front, shop = site.start_doors(make_phone_sections("front"), make_phone_sections("shop"))
    assert site.present_member_face(front) == "no_phone"
    wait_until(lambda: "mqtt" not in front.get_problems())

    def publish_and_list_arrivals():
        message = {"action": "ARRIVE", "person": scene.member.upper(), "time": time.time()}
        single("edgeface/front/command", json.dumps(message), port=broker.port)
        return front.list_audit_entries("arrive")

    assert wait_until(publish_and_list_arrivals, poll_interval_seconds=0.3)[0].name == scene.member
    assert front.read_lock_pin().activation_count == 0
    assert front.present_face(scene.member_frames, "unlock").code == "face_and_phone"
    assert site.present_member_face(shop) == "no_phone"


@pytest.mark.usefixtures("warm_home")
def test_roster_and_site_commands_determine_access_at_both_readers(
    site, scene, run_command, tmp_path
):
    photos, bundle = tmp_path / "photos", tmp_path / "site.edgeface"
    shutil.copytree(
        scene.photos / scene.member, photos / "Ada", ignore=shutil.ignore_patterns(".*")
    )
    run_command(None, "train", photos, "-o", bundle)
    site_options = "--photos", photos
    run_command(
        None, "group", *site_options, "set", "Makers", "--doors", "Shop", "--hours", "always"
    )
    (photos / "roster.csv").write_text("name,card,groups,mode\nAda,,Makers,\nCy,0042,Makers,card\n")
    output = run_command(None, "delivery", *site_options, "add", "Parcel", "--doors", "Front")
    pin = re.search(r"\b[0-9]{8}\b", output)[0]
    run_command(None, "train", photos, "-o", bundle)

    front, shop = site.start_doors(bundle=bundle)
    assert [present_card(front, "42"), present_card(shop, "42")] == ["wrong_door", "card"]
    assert [site.present_member_face(front), site.present_member_face(shop)] == [
        "wrong_door",
        "bypassed",
    ]
    assert [enter_pin(door, pin) for door in (shop, front, front)] == [
        "wrong_door",
        "pin",
        "used_up",
    ]
    assert "Ada: no access to this door (in no group" in run_command(front, "status", "--people")

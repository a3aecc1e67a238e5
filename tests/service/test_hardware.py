"""End-to-end tests from camera to lock outputs, with liveness detection as real locks require."""

import os
from contextlib import closing

import osdp
import pytest

from edgeface.access.card_formats import encode_card_frame
from edgeface.storage.door import access_lists, revocations
from tests.bundle.helpers import repack_bundle
from tests.drivers.osdp_bus import PtyChannel
from tests.service.harness import encode_pin_frames, send_wiegand_frames, wait_until

RELAY_SETTINGS = {"driver": "relay", "pin": 17, "active_low": True}
OSDP_KEY = os.urandom(16)
CARD = "0065539"


@pytest.mark.slow
def test_live_face_activates_relay_and_print_attack_does_not(live_scene, make_door, chip):
    door = make_door(lock=RELAY_SETTINGS, gpio={"green_led": 12, "red_led": 13})
    door.install_bundle(live_scene.bundle.read_bytes())
    door.start(liveness=True).present_face(live_scene.print_attack_frames, "deny", "photo")
    wait_until(lambda: any(edge.pin == 13 and not edge.low for edge in chip.transitions))
    assert [edge.low for edge in chip.transitions if edge.pin == 17] == [False]
    door.stop()  # reset the replay detection that the looping clip triggered
    door.start(liveness=True).present_face(live_scene.member_frames, "unlock", "live")
    wait_until(
        lambda: (
            [edge.low for edge in chip.transitions if edge.pin == 17][:3] == [False, True, False]
        )
    )
    assert any(edge.pin == 12 and not edge.low for edge in chip.transitions)


@pytest.mark.parametrize(
    ("settings", "expected_codes"),
    [({}, ["held_open"]), ({"forced_alarm": True}, ["forced", "held_open"])],
)
def test_exit_by_handle_raises_forced_alarm_only_if_enabled(
    make_door, chip, settings, expected_codes
):
    chip.drive_input(22, low=True)
    gpio = {"contact": 22, "held_open_seconds": 0.2, **settings}
    door = make_door(lock=RELAY_SETTINGS, gpio=gpio).start(liveness=True)
    chip.drive_input(22, low=False)
    door.wait_for_entry("alarm", "held open")
    assert sorted(entry.code for entry in door.list_audit_entries("alarm")) == expected_codes


def test_position_switch_raises_alarms_and_exit_button_unlocks(make_door, chip):
    chip.drive_input(22, low=True)
    gpio = {"exit_button": 27, "contact": 22, "buzzer": 16, "held_open_seconds": 0.2}
    door = make_door(lock=RELAY_SETTINGS, gpio=gpio).start(liveness=True)
    assert door.send_request()["door"] == "closed"
    chip.drive_input(22, low=False)
    door.wait_for_entry("alarm", "forced")
    door.wait_for_entry("alarm", "held open")
    wait_until(lambda: any(edge.pin == 16 and not edge.low for edge in chip.transitions))
    chip.drive_input(22, low=True)
    wait_until(lambda: door.send_request()["alarm"] is None)
    chip.drive_input(27, low=True)
    door.wait_for_entry("unlock", "exit button")
    wait_until(lambda: any(edge.pin == 17 and edge.low for edge in chip.transitions))


@pytest.mark.slow
def test_no_face_decision_before_scan_button_press(scene, make_door, chip):
    door = make_door(gpio={"scan_button": 26}, camera={"fps": 30})
    door.install_bundle(scene.bundle.read_bytes())
    door.set_camera_frames(scene.member_frames)
    door.start()
    wait_until(lambda: door.send_request()["frames"] > 20)
    assert door.list_audit_entries("unlock", "deny") == []
    chip.drive_input(26, low=True)
    door.wait_for_entry("unlock")


@pytest.mark.slow
def test_second_factor_lockout_persists_across_restart(scene, make_door, chip, run_command):
    reader = {"d0": 23, "d1": 24, "max_failures": 2, "wait_seconds": 60}
    door = make_door(door={"mode": "face+pin"}, lock=RELAY_SETTINGS, reader=reader)
    door.install_bundle(scene.bundle.read_bytes())
    door.start(liveness=True)
    wait_until(lambda: door.send_request()["bundle"])
    run_command(door, "pin", scene.member, stdin_text="2468\n")

    def enter_pin(*digits):
        send_wiegand_frames(chip, encode_pin_frames(digits))

    enter_pin(1, 1, 1, 1)
    door.present_face(scene.member_frames, "deny", "wrong card or PIN")
    enter_pin(2, 2, 2, 2)
    door.wait_for_entry("alarm", "locked out")
    door.stop()
    door.start(liveness=True).present_face(scene.member_frames, "deny", "locked out")
    assert not any(edge.pin == 17 and edge.low for edge in chip.transitions)
    run_command(door, "pin", scene.member, stdin_text="1357\n")
    door.stop()
    door.start(liveness=True)
    enter_pin(1, 3, 5, 7)
    door.present_face(scene.member_frames, "unlock", "face and PIN")


@pytest.mark.slow
def test_wiegand_card_is_sent_only_when_access_is_granted(live_scene, make_door, chip, signing_key):
    door = make_door(lock={"driver": "panel"}, wiegand={"d0": 5, "d1": 6, "bits": 34})
    door.install_bundle(repack_bundle(live_scene.bundle, signing_key, card=CARD))

    def get_sent_bits():
        return "".join(str(edge.pin - 5) for edge in chip.transitions if not edge.low)

    door.start(liveness=True).present_face(live_scene.member_frames, "unlock")
    door.stop()
    assert get_sent_bits() == encode_card_frame(CARD, 34)
    with door.open_database() as database:
        revocations.revoke_access(
            database, access_lists.resolve_person(database, live_scene.member).id, None, "test"
        )
    door.start(liveness=True).present_face(live_scene.member_frames, "deny", "revoked")
    assert len(get_sent_bits()) == 34


@pytest.fixture
def bus():
    with closing(PtyChannel()) as pty:
        yield pty


@pytest.mark.slow
def test_osdp_card_is_sent_to_online_panel_and_never_queued(
    live_scene, make_door, bus, signing_key
):
    settings = {"port": os.ttyname(bus.slave), "key": OSDP_KEY.hex(), "address": 7}
    door = make_door(lock={"driver": "panel"}, osdp=settings)
    door.install_bundle(repack_bundle(live_scene.bundle, signing_key, card=CARD))
    door.start(liveness=True).present_face(live_scene.member_frames, "deny", "no secure channel")
    door.stop()
    door.start(liveness=True)
    peripheral_info = osdp.PDInfo(7, bus, OSDP_KEY, "panel", [osdp.LibFlag.EnforceSecure])
    panel = osdp.ControlPanel([peripheral_info], osdp.LogLevel.Critical)
    panel.start()
    try:
        wait_until(lambda: "lock" not in door.get_problems())
        assert panel.get_event(7, timeout=0.2) is None
        door.present_face(live_scene.member_frames, "unlock")
        event = panel.get_event(7, timeout=20)
    finally:
        panel.teardown()
    assert f"{int.from_bytes(event.data):032b}"[: event.bits] == encode_card_frame(CARD, 26)


def test_commands_do_not_shorten_exit_button_pulse(make_door, chip, run_command):
    door = make_door(door={"unlock_seconds": 60}, gpio={"exit_button": 27}).start()
    run_command(door, "unlock", "--for", "3h")
    chip.drive_input(27, low=True)
    door.wait_for_entry("unlock", "exit button")
    assert "locks within 60 s" in run_command(door, "lock")
    run_command(door, "lockdown")
    assert (door.read_lock_pin().active, door.send_request()["hold_until"]) == (True, None)
    assert len(door.list_audit_entries("lock")) == 1


def test_short_timed_unlock_does_not_end_the_exit_button_pulse(make_door, chip):
    door = make_door(door={"unlock_seconds": 60}, gpio={"exit_button": 27}).start()
    chip.drive_input(27, low=True)
    door.wait_for_entry("unlock", "exit button")
    door.send_request("unlock", seconds=0.01)
    frame_count = door.send_request()["frames"]
    wait_until(lambda: door.send_request()["frames"] > frame_count + 3)
    assert (door.read_lock_pin().active, door.list_audit_entries("lock")) == (True, [])

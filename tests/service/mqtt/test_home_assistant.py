"""End-to-end tests with Home Assistant, Mosquitto and the door service."""

import contextlib
import json
import signal
import time
from datetime import datetime

import pytest

from tests.ports import reserve_port
from tests.service.harness import FAKE_USB_COMMAND, build_rtsp_url, run_rtsp_camera, wait_until
from tests.service.mqtt.harness import (
    COMMAND_TOPIC,
    STATE_TOPIC,
    RecordingMqttClient,
    make_mqtt_settings,
)
from tests.support import require_program

pytestmark = pytest.mark.slow

LOCK, ACCESS, SNAPSHOT = "lock.front", "event.front_access", "image.front_last_visitor"
HOLD, LOCKDOWN = "switch.front_hold_open", "switch.front_lockdown"
HELD_UNTIL, PROBLEM = "sensor.front_held_open_until", "binary_sensor.front_problem"
SCAN, CONFIRM = "button.front_scan", "notify.front_confirm"
SECRET = "0123456789" * 4  # all digits, which Home Assistant must not convert to a number
DRIVE_LOCK_INPUTS = {"access": ACCESS, "lock": "lock.gate", "secret": SECRET, "relock_seconds": 0.2}
CONTROL_DOMAINS = ("lock", "switch", "notify", "button", "number", "select", "text")
# Retained discovery messages for a tracked phone, a smart lock and two kinds of doorbell.
THIRD_PARTY_DISCOVERY = {
    "homeassistant/device_tracker/pixel/config": {
        "name": None,
        "unique_id": "pixel",
        "device": {"identifiers": ["pixel"], "name": "Pixel"},
        "state_topic": "pixel/state",
    },
    "homeassistant/lock/gate/config": {"name": "Gate", "command_topic": "gate/set"},
    "homeassistant/binary_sensor/chime/config": {"name": "Chime", "state_topic": "chime/state"},
    "homeassistant/event/doorbell/config": {
        "name": "Doorbell",
        "state_topic": "doorbell/event",
        "event_types": ["ring"],
    },
}


def assert_no_logged_errors(home_assistant):
    keywords = ("edgeface", "front", "template", "automation", "blueprint")
    assert [
        line
        for line in home_assistant.read_error_log().lower().splitlines()
        if any(keyword in line for keyword in keywords)
    ] == []


def test_discovered_entities_report_state_and_control_door(
    live_scene, make_door, broker, home_assistant, chip
):
    chip.drive_input(22, low=True)
    settings = {"door": {"name": "Front"}, "gpio": {"contact": 22}, "log": {"pictures": True}}
    door = make_door(
        mqtt=make_mqtt_settings(broker, remote_unlock=True, hold_minutes=90),
        use_fake_usb=True,
        **settings,
    )
    door.install_bundle(live_scene.bundle.read_bytes())
    door.start(liveness=True)
    home_assistant.wait_for_state(LOCK, "locked")
    home_assistant.wait_for_state("binary_sensor.front_door", "off")
    home_assistant.wait_for_state(SNAPSHOT, "unknown")

    entry = door.present_face(live_scene.member_frames, "unlock")
    wait_until(lambda: home_assistant.get_state_history(LOCK)[-2:] == ["unlocked", "locked"])
    states = [event["new_state"] for event in home_assistant.list_events("state_changed")]
    unlock = next(
        state["attributes"]
        for state in states
        if state and state["attributes"].get("event_type") == "unlock"
    )
    assert (unlock["person"], unlock["number"]) == (live_scene.member, entry.number)
    assert bytes.fromhex(home_assistant.send_request("image", SNAPSHOT)).startswith(b"\xff\xd8\xff")
    with contextlib.closing(RecordingMqttClient(broker.port)) as new_subscriber:
        new_subscriber.client.publish("sentinel", "end")
        wait_until(lambda: new_subscriber.get_payloads("sentinel"))
        assert "edgeface/front/picture" not in {
            message.topic for message in new_subscriber.received_messages
        }

    home_assistant.call_action("lock.unlock", LOCK)
    assert door.wait_for_entry("unlock", "on request").actor == "mqtt"
    home_assistant.call_action("switch.turn_on", HOLD)
    home_assistant.wait_for_state(HOLD, "on")
    wait_until(lambda: home_assistant.get_states()[HELD_UNTIL] != "unknown")
    unlock_deadline = datetime.fromisoformat(home_assistant.get_states()[HELD_UNTIL])
    assert abs(unlock_deadline.timestamp() - time.time() - 90 * 60) < 120
    home_assistant.call_action("switch.turn_off", HOLD)
    home_assistant.wait_for_state(HELD_UNTIL, "unknown")
    home_assistant.wait_for_state(LOCK, "locked")

    home_assistant.call_action("switch.turn_on", HOLD)
    wait_until(lambda: door.read_lock_pin().active)
    home_assistant.call_action("switch.turn_on", LOCKDOWN)
    home_assistant.wait_for_state(LOCKDOWN, "on")
    home_assistant.wait_for_state(HOLD, "off")
    activation_count = door.read_lock_pin().activation_count
    home_assistant.call_action("switch.turn_on", HOLD)
    wait_until(lambda: home_assistant.get_attributes(ACCESS)["event_type"] == "deny")
    assert (home_assistant.get_attributes(ACCESS)["code"], door.read_lock_pin()[:2]) == (
        "lockdown",
        (False, activation_count),
    )
    home_assistant.call_action("switch.turn_off", LOCKDOWN)
    home_assistant.wait_for_state(LOCKDOWN, "off")

    chip.drive_input(22, low=False)
    home_assistant.wait_for_state("binary_sensor.front_door", "on")

    # Without `remote_unlock` and `pictures`, only read-only entities remain.
    door.stop()
    door.configure(door={"name": "Front"}, mqtt=make_mqtt_settings(broker))
    door.start()
    home_assistant.wait_for_state("binary_sensor.front_lock", "off")
    home_assistant.wait_for_state("binary_sensor.front_lockdown", "off")
    wait_until(
        lambda: (
            not {entity.partition(".")[0] for entity in home_assistant.get_states()}
            & {*CONTROL_DOMAINS, "image"}
        )
    )
    door.send_request("unlock")
    wait_until(
        lambda: home_assistant.get_state_history("binary_sensor.front_lock")[-2:] == ["on", "off"]
    )
    assert_no_logged_errors(home_assistant)


def publish_third_party_entities(mqtt_client, phone_state):
    for topic, entity in THIRD_PARTY_DISCOVERY.items():
        mqtt_client.client.publish(topic, json.dumps(entity), retain=True)
    mqtt_client.client.publish("pixel/state", phone_state, retain=True)


def ring_doorbell(mqtt_client):
    mqtt_client.client.publish("doorbell/event", json.dumps({"event_type": "ring"}))


def build_confirmation_inputs(home_assistant):
    phone = home_assistant.send_request("device", "Pixel")
    return {"access": ACCESS, "picture": SNAPSHOT, "confirm": CONFIRM, "phone": phone}


def load_blueprint_automations(home_assistant, member):
    inputs = {
        "phone_arrival": {
            "tracker": "device_tracker.pixel",
            "member": member,
            "doors": ["notify.front_phone_arrived"],
        },
        "stranger_picture": {
            "access": ACCESS,
            "picture": SNAPSHOT,
            "phone": home_assistant.send_request("device", "Pixel"),
            "quiet_seconds": 0,
        },
        "drive_lock": DRIVE_LOCK_INPUTS,
        "confirm_visitor": build_confirmation_inputs(home_assistant),
        "doorbell_scan": {"doorbell": "event.doorbell", "scan": SCAN},
    }
    unguarded_automation = {
        "alias": "unguarded",
        "triggers": [{"trigger": "state", "entity_id": ACCESS}],
        "conditions": ["{{ trigger.to_state.attributes.event_type is defined }}"],
        "actions": [],
    }
    home_assistant.load_blueprints(inputs, unguarded_automation)


def test_blueprints_trigger_on_events_but_not_on_restarts(
    live_scene, make_door, broker, mqtt_client, home_assistant
):
    door = make_door(
        door={"name": "Front", "mode": "face+phone"},
        mqtt=make_mqtt_settings(broker, arrivals=True, remote_unlock=True, secret=SECRET),
        log={"pictures": True},
        use_fake_usb=True,
    )
    door.command = FAKE_USB_COMMAND
    door.install_bundle(live_scene.bundle.read_bytes())
    door.spawn().wait_until_ready()
    publish_third_party_entities(mqtt_client, "not_home")
    home_assistant.wait_for_state("device_tracker.pixel", "not_home")
    home_assistant.wait_for_state("notify.front_phone_arrived", "unknown")
    home_assistant.wait_for_state("event.doorbell", "unknown")
    load_blueprint_automations(home_assistant, live_scene.member)
    ring_doorbell(mqtt_client)
    wait_until(lambda: home_assistant.list_action_calls("button.press"))

    def count_automation_runs():
        names = [event["name"] for event in home_assistant.list_events("automation_triggered")]
        return {name: names.count(name) for name in names}

    def restart_door_broker_and_home_assistant():
        def wait_for_steady_state():
            home_assistant.wait_for_state(LOCK, "locked")
            home_assistant.wait_for_state("device_tracker.pixel", "home")

        counts_before = count_automation_runs()
        door.stop(signal.SIGKILL)
        home_assistant.wait_for_state(LOCK, "unavailable")
        door.spawn()
        wait_for_steady_state()
        broker.stop()
        home_assistant.wait_for_state(LOCK, "unavailable")
        broker.start()
        with contextlib.closing(RecordingMqttClient(broker.port)) as publisher:
            publish_third_party_entities(publisher, "home")
            wait_for_steady_state()
        home_assistant.stop()
        with contextlib.closing(RecordingMqttClient(broker.port)) as subscriber:
            home_assistant.start()
            wait_for_steady_state()
            # A restart cancels a pending relock, so `drive_lock` locks at the start.
            assert wait_until(lambda: subscriber.get_payloads("gate/set")) == ["LOCK"]
        counts_after = count_automation_runs()
        assert counts_after.pop("drive_lock") == counts_before.pop("drive_lock") + 1
        # The restarts trigger the unguarded automation, but none of the other blueprints.
        assert counts_after.pop("unguarded") > counts_before.pop("unguarded")
        assert counts_after == counts_before

    mqtt_client.client.publish("pixel/state", "home", retain=True)
    assert door.wait_for_entry("arrive").name == live_scene.member
    assert door.read_lock_pin().activation_count == 0
    door.present_face(live_scene.member_frames, "unlock", "face and phone")
    wait_until(lambda: mqtt_client.get_payloads("gate/set")[:2] == ["UNLOCK", "LOCK"])
    assert home_assistant.list_action_calls("notify.mobile_app_pixel") == []
    # Make the last event an unlock, so that the service is killed while unlocked.
    home_assistant.call_action("switch.turn_on", HOLD)
    home_assistant.wait_for_state(LOCK, "unlocked")
    wait_until(lambda: home_assistant.get_attributes(ACCESS)["code"] == "hold")
    wait_until(
        lambda: count_automation_runs()["drive_lock"] == len(door.list_audit_entries("unlock"))
    )
    history_length = len(home_assistant.get_state_history(LOCK))
    restart_door_broker_and_home_assistant()
    assert "unlocked" not in home_assistant.get_state_history(LOCK)[history_length:]

    door.present_face(live_scene.impostor_frames, "deny", "unknown face")
    assert wait_until(lambda: home_assistant.list_action_calls("notify.mobile_app_pixel"))[0] == {
        "message": "A stranger is at Front",
        "data": {"image": f"/api/image_proxy/{SNAPSHOT}"},
    }
    door.stop()
    home_assistant.wait_for_state(LOCK, "unavailable")
    door.spawn()
    home_assistant.wait_for_state(LOCK, "locked")
    restart_door_broker_and_home_assistant()
    assert len(door.list_audit_entries("arrive")) == 1
    assert_no_logged_errors(home_assistant)


@pytest.fixture
def night_camera_url(live_scene, tmp_path):
    """An RTSP stream of the member's live clip in greyscale, with sensor noise in each frame."""
    programs, port = (require_program("mediamtx"), require_program("ffmpeg")), reserve_port()
    source = ["-re", "-loop", "1", "-framerate", "10", "-pattern_type", "glob"]
    source += ["-i", live_scene.member_frames / "*.jpg", "-vf", "noise=alls=2:allf=t,hue=s=0"]
    with run_rtsp_camera(*programs, tmp_path, port, source):
        yield build_rtsp_url(port)


def test_doorbell_press_and_confirmation_open_smart_lock_at_night(
    live_scene, make_door, broker, mqtt_client, home_assistant, night_camera_url
):
    door = make_door(
        door={"name": "Front"},
        camera={"source": night_camera_url},
        lock={"driver": "hub"},
        mqtt=make_mqtt_settings(broker, remote_unlock=True, scan=True, secret=SECRET),
        gpio={"scan_seconds": 120},
        log={"pictures": True},
    )
    door.install_bundle(live_scene.bundle.read_bytes())
    door.spawn().wait_until_ready()
    publish_third_party_entities(mqtt_client, "not_home")
    mqtt_client.client.publish("chime/state", "OFF", retain=True)
    home_assistant.wait_for_state("binary_sensor.chime", "off")
    for entity in ("event.doorbell", SCAN, CONFIRM):
        home_assistant.wait_for_state(entity, "unknown")
    home_assistant.load_blueprints(
        {
            "doorbell_scan event": {"doorbell": "event.doorbell", "scan": SCAN},
            "doorbell_scan sensor": {"doorbell": "binary_sensor.chime", "scan": SCAN},
            "confirm_visitor": build_confirmation_inputs(home_assistant),
            "drive_lock": DRIVE_LOCK_INPUTS,
        }
    )

    def wait_for_frames(frame_count):
        expected_count = door.send_request()["frames"] + frame_count
        wait_until(
            lambda: door.send_request()["frames"] >= expected_count, poll_interval_seconds=0.1
        )

    def wait_for_notification(prefix):
        def list_notifications():
            calls = home_assistant.list_action_calls("notify.mobile_app_pixel")
            return [call for call in calls if call["message"].startswith(prefix)]

        return wait_until(list_notifications)[-1]

    def press_button(notification):
        (button,) = notification["data"]["actions"]
        assert button["title"] == "Unlock"
        home_assistant.send_request(
            "fire", "mobile_app_notification_action", {"action": button["action"]}
        )

    def wait_for_lock_commands(*expected_commands):
        wait_until(lambda: len(mqtt_client.get_payloads("gate/set")) >= len(expected_commands))
        assert mqtt_client.get_payloads("gate/set") == list(expected_commands)

    wait_for_frames(25)
    assert mqtt_client.list_events() == []
    ring_doorbell(mqtt_client)
    notification = wait_for_notification(f"Is this {live_scene.member} at Front?")
    assert notification["data"]["image"] == f"/api/image_proxy/{SNAPSHOT}"
    assert bytes.fromhex(home_assistant.send_request("image", SNAPSHOT)).startswith(b"\xff\xd8\xff")
    assert mqtt_client.get_payloads("gate/set") == []
    press_button(notification)
    wait_for_lock_commands("UNLOCK", "LOCK")
    assert home_assistant.get_state_history("lock.gate")[-2] == "unlocked"
    (entry,) = door.list_audit_entries("unlock")
    assert (entry.name, entry.code) == (live_scene.member, "face_and_confirmation")
    assert "liveness not judged: appearance" in entry.reason
    press_button(notification)
    wait_for_notification("Not unlocked: the confirmation has expired, was used")

    # A name is not evaluated as a template or as HTML, and an id is not converted to a number.
    for event_id in ("1234567890123456", "0000000000001e10"):
        fields = {"id": event_id, "person": event_id + "{{ 1 + 1 }} <b>"}
        fields["time"] = datetime.now().astimezone().isoformat()
        event = mqtt_client.wait_for_event(confirmable=True) | fields
        mqtt_client.client.publish("edgeface/front/event", json.dumps(event))
        press_button(wait_for_notification(f"Is this {event_id}{{{{ 1 + 1 }}}} \u2039b> at Front?"))
        expected_field = f'"id": "{event_id}"'
        wait_until(lambda text=expected_field: text in mqtt_client.get_payloads(COMMAND_TOPIC)[-1])

    # An unlock during a hold must not start the relock timer of the smart lock.
    home_assistant.call_action("switch.turn_on", HOLD)
    home_assistant.wait_for_state(HOLD, "on")
    mqtt_client.send_command("ARRIVE", person=live_scene.member)
    door.wait_for_entry("arrive")
    mqtt_client.client.publish("chime/state", "ON")
    mqtt_client.wait_for_event(code="face_and_phone")
    wait_for_frames(15)
    wait_for_lock_commands("UNLOCK", "LOCK", "UNLOCK", "UNLOCK")
    home_assistant.call_action("switch.turn_off", HOLD)
    wait_for_lock_commands("UNLOCK", "LOCK", "UNLOCK", "UNLOCK", "LOCK")

    home_assistant.call_action("switch.turn_on", HOLD)
    home_assistant.wait_for_state(HOLD, "on")
    home_assistant.wait_for_state("lock.gate", "unlocked")
    door.stop(signal.SIGKILL)
    home_assistant.wait_for_state("lock.gate", "locked")
    assert_no_logged_errors(home_assistant)

    # An error from `lock.unlock` must not skip the relock.
    door.spawn().wait_until_ready()
    home_assistant.wait_for_state(HOLD, "off")
    home_assistant.send_request("fail_action", "lock.unlock")
    previous_commands = mqtt_client.get_payloads("gate/set")
    door.send_request("unlock")
    wait_for_lock_commands(*previous_commands, "LOCK")
    assert "simulated failure of lock.unlock" in home_assistant.read_error_log()


def test_other_broker_client_cannot_open_smart_lock_or_keep_it_open(
    make_door, broker, mqtt_client, home_assistant
):
    mqtt_settings = make_mqtt_settings(broker, confirmations=True, scan=True, secret=SECRET)
    door = make_door(door={"name": "Front"}, lock={"driver": "hub"}, mqtt=mqtt_settings)
    door.start(liveness=True)
    publish_third_party_entities(mqtt_client, "not_home")
    for entity in (ACCESS, CONFIRM, HELD_UNTIL, "event.doorbell"):
        home_assistant.wait_for_state(entity, "unknown")
    home_assistant.load_blueprints({"drive_lock": DRIVE_LOCK_INPUTS})

    def publish_event(event, **options):
        mqtt_client.client.publish("edgeface/front/event", json.dumps(event), **options)

    # A forged hold does not prevent the relock.
    wait_until(lambda: "mqtt" not in door.get_problems())
    door.send_request("unlock")
    wait_until(lambda: mqtt_client.get_payloads("gate/set") == ["UNLOCK", "LOCK"])
    signed_event = mqtt_client.wait_for_event(event_type="unlock")
    door.send_request("unlock")

    def forge_hold_until_locked():
        forged_state = mqtt_client.get_state() | {"hold_until": int(time.time()) + 3600}
        mqtt_client.client.publish(STATE_TOPIC, json.dumps(forged_state))
        return mqtt_client.get_payloads("gate/set") == ["UNLOCK", "LOCK"] * 2

    wait_until(forge_hold_until_locked, poll_interval_seconds=0.05)

    fresh_fields = {"id": "forged", "time": datetime.now().astimezone().isoformat()}
    unsigned_event = {key: value for key, value in signed_event.items() if key != "signature"}
    publish_event(signed_event)
    publish_event(unsigned_event | fresh_fields)
    publish_event(signed_event, retain=True)
    publish_event(signed_event | fresh_fields)
    mqtt_client.send_command("LOCK")  # the door signs the resulting event
    publish_event(
        mqtt_client.wait_for_event(event_type="lock") | fresh_fields | {"event_type": "unlock"}
    )
    mqtt_client.send_command("UNLOCK")
    door.wait_for_entry("ignore", "remote_unlock is false")
    publish_event(signed_event | {"id": "sentinel", "event_type": "late_unlock"})
    wait_until(lambda: home_assistant.get_attributes(ACCESS)["id"] == "sentinel")
    assert len(home_assistant.list_action_calls("lock.unlock")) == 2
    assert_no_logged_errors(home_assistant)

import contextlib
import json
import signal
import socket
import subprocess
import time

import pytest

from tests.ports import reserve_port
from tests.service.harness import MosquittoBroker, make_certificate, run_receiver, wait_until
from tests.service.mqtt.harness import (
    COMMAND_TOPIC,
    STATE_TOPIC,
    RecordingMqttClient,
    encode_command,
    make_mqtt_settings,
)
from tests.support import require_program

AVAILABILITY_TOPIC = "edgeface/front/availability"


def test_events_are_published_and_door_name_is_not_interpreted(
    live_scene, make_door, broker, mqtt_client
):
    door = make_door(
        door={"name": "a/# {{ 1 }}"}, lock={"driver": "hub"}, mqtt=make_mqtt_settings(broker)
    )
    door.install_bundle(live_scene.bundle.read_bytes())
    door.start(liveness=True)
    discovery_payload = wait_until(
        lambda: mqtt_client.get_payloads("homeassistant/event/edgeface_front/access/config")
    )[0]
    assert json.loads(discovery_payload)["device"]["name"] == "a/# {{ 1 }}"
    door.present_face(live_scene.member_frames, "unlock")
    mqtt_client.wait_for_event(event_type="unlock")
    assert [(event["event_type"], event["person"]) for event in mqtt_client.list_events()[-2:]] == [
        ("seen", live_scene.member),
        ("unlock", live_scene.member),
    ]
    door.stop()
    wait_until(lambda: mqtt_client.get_payloads(AVAILABILITY_TOPIC) == ["online", "offline"])
    assert "edgeface/front/picture" not in {
        message.topic for message in mqtt_client.received_messages
    }


@pytest.mark.parametrize("simulated_input", ["recording", "bundle", "liveness"])
@pytest.mark.slow
def test_simulation_publishes_only_requested_unlocks(
    live_scene, make_door, broker, mqtt_client, simulated_input
):
    port = reserve_port()
    door = make_door(
        mqtt=make_mqtt_settings(broker, remote_unlock=True),
        webhook={"url": f"http://127.0.0.1:{port}/", "secret": "s" * 16, "events": ["unlock"]},
        use_fake_usb=simulated_input != "recording",
    )
    bundle_path = live_scene.bundle if simulated_input == "bundle" else None
    if not bundle_path:
        door.install_bundle(live_scene.bundle.read_bytes())
    with run_receiver(port) as posts:
        door.start(liveness=simulated_input != "liveness", bundle_path=bundle_path)
        mqtt_client.get_state()
        door.present_face(live_scene.member_frames, "unlock")
        wait_until(lambda: door.read_lock_pin()[:2] == (False, 1))
        mqtt_client.send_command("HOLD", seconds=60)
        wait_until(lambda: posts and mqtt_client.get_state()["lock"] == "unlocked")
    assert [json.loads(body)["code"] for _, _, body in posts] == ["hold"]
    assert [event["code"] for event in mqtt_client.list_events(event_type="unlock")] == ["hold"]
    states = map(json.loads, mqtt_client.get_payloads(STATE_TOPIC))
    assert all(state["lock"] == "locked" or state["hold_until"] for state in states)


def test_retained_or_stale_command_is_rejected_and_reported(make_door, broker, mqtt_client):
    future_command = encode_command("UNLOCK", time.time() + 3)
    mqtt_client.client.publish(COMMAND_TOPIC, future_command, qos=1, retain=True).wait_for_publish()
    door = make_door(mqtt=make_mqtt_settings(broker, remote_unlock=True)).start()
    door.wait_for_entry("ignore", "retained")
    mqtt_client.client.publish(COMMAND_TOPIC, encode_command("UNLOCK", time.time()), retain=True)
    mqtt_client.client.publish(COMMAND_TOPIC, "UNLOCK")
    mqtt_client.client.publish(COMMAND_TOPIC, encode_command("HOLD", time.time() - 30))
    door.wait_for_entry("ignore", "time is missing")
    door.wait_for_entry("ignore", "stale")
    wait_until(lambda: "clock" in mqtt_client.get_state()["problems"].get("command", ""))
    assert door.read_lock_pin().activation_count == 0


def fetch_retained_messages(broker):
    """Return the retained payloads that a new subscriber receives, by topic."""
    with contextlib.closing(RecordingMqttClient(broker.port)) as new_subscriber:
        new_subscriber.client.publish("sentinel", "end")
        wait_until(lambda: new_subscriber.get_payloads("sentinel"))
        return {
            message.topic: message.payload.decode() for message in new_subscriber.received_messages
        }


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_unlocked_state_is_not_retained_after_service_exits(
    make_door, broker, mqtt_client, signal_number
):
    door = make_door(mqtt=make_mqtt_settings(broker, remote_unlock=True)).spawn()
    wait_until(lambda: mqtt_client.get_payloads(AVAILABILITY_TOPIC))
    mqtt_client.send_command("HOLD", seconds=600)
    wait_until(lambda: mqtt_client.get_state()["lock"] == "unlocked")
    door.stop(signal_number)
    wait_until(lambda: mqtt_client.get_payloads(AVAILABILITY_TOPIC)[-1] == "offline")
    wait_until(
        lambda: "unlocked" not in fetch_retained_messages(broker).get(STATE_TOPIC, ""),
        poll_interval_seconds=0.5,
    )


@pytest.mark.slow
def test_will_of_stale_connection_precedes_new_online_message(make_door, broker, mqtt_client):
    suspended_door = make_door("before", mqtt=make_mqtt_settings(broker)).spawn()
    wait_until(lambda: mqtt_client.get_payloads(AVAILABILITY_TOPIC))
    suspended_door.process.send_signal(signal.SIGSTOP)  # unresponsive, with its connection open
    try:
        make_door("after", mqtt=make_mqtt_settings(broker)).start()
        wait_until(lambda: mqtt_client.get_payloads(AVAILABILITY_TOPIC).count("online") == 2)
        assert mqtt_client.get_payloads(AVAILABILITY_TOPIC) == ["online", "offline", "online"]
    finally:
        suspended_door.stop(signal.SIGKILL)


def test_plain_mqtt_requires_tls_false_and_errors_name_it(make_door, broker):
    closed_port_door = make_door(
        "closed", mqtt=make_mqtt_settings(broker, tls=True, port=reserve_port())
    ).start()
    wait_until(lambda: "`tls = false`" in closed_port_door.get_problems()["mqtt"])
    plain_port_door = make_door("plain-port", mqtt=make_mqtt_settings(broker, tls=True)).start()
    wait_until(lambda: "`tls = false`" in plain_port_door.get_problems()["mqtt"])
    # An alternative loopback notation, which `is_loopback` treats as a remote host.
    host = "127.1"
    assert socket.gethostbyname(host) == "127.0.0.1"
    default_tls_door = make_door("default-tls", mqtt=make_mqtt_settings(broker, host=host)).start()
    wait_until(lambda: "`tls = false`" in default_tls_door.get_problems()["mqtt"])
    plaintext_door = make_door(
        "plaintext", mqtt=make_mqtt_settings(broker, host=host, tls=False)
    ).start()
    wait_until(lambda: "mqtt" not in plaintext_door.get_problems())


def test_connection_requires_valid_certificate_and_password(make_door, tmp_path):
    cert, key_path = make_certificate(require_program("openssl"), tmp_path)
    password_path = tmp_path / "users"
    subprocess.run(
        [require_program("mosquitto_passwd"), "-c", "-b", password_path, "door", "pass wörd"],
        check=True,
    )
    settings = f"certfile {cert}\nkeyfile {key_path}\npassword_file {password_path}"
    broker = MosquittoBroker(require_program("mosquitto"), tmp_path, settings)
    valid_settings = make_mqtt_settings(broker, ca_file=cert, username="door", password="pass wörd")
    other_cert, _ = make_certificate(require_program("openssl"), tmp_path, "other")
    try:
        valid_door = make_door("valid", mqtt=valid_settings).start()
        wait_until(lambda: "mqtt" not in valid_door.get_problems())
        wrong_password_door = make_door(
            "wrong-password", mqtt=valid_settings | {"password": "wrong"}
        ).start()
        wait_until(lambda: "Not authorized" in wrong_password_door.get_problems()["mqtt"])
        wrong_ca_door = make_door("wrong-ca", mqtt=valid_settings | {"ca_file": other_cert}).start()
        wait_until(lambda: "certificate verify failed" in wrong_ca_door.get_problems()["mqtt"])
    finally:
        broker.stop()


@pytest.mark.slow
def test_service_runs_during_broker_outage_and_reconnects(make_door, broker):
    door = make_door(mqtt=make_mqtt_settings(broker)).start()
    wait_until(lambda: "mqtt" not in door.get_problems())
    broker.stop()
    wait_until(lambda: "mqtt" in door.get_problems())
    door.send_request("unlock")
    wait_until(lambda: door.read_lock_pin()[:2] == (False, 1))
    broker.start()
    with contextlib.closing(RecordingMqttClient(broker.port)) as mqtt_client:
        wait_until(
            lambda: mqtt_client.get_payloads("homeassistant/event/edgeface_front/access/config")
        )
        wait_until(lambda: mqtt_client.get_payloads("edgeface/front/state"))
        # The late event may precede the subscription, but must never arrive as an `unlock`.
        events = map(json.loads, mqtt_client.get_payloads("edgeface/front/event"))
        assert {event["event_type"] for event in events} <= {"late_unlock"}


def test_hub_lock_is_denied_while_broker_is_unreachable(make_door, broker, run_command):
    door = make_door(lock={"driver": "hub"}, mqtt=make_mqtt_settings(broker))
    door.start(liveness=True)
    wait_until(lambda: "mqtt" not in door.get_problems())
    run_command(door, "unlock")
    broker.stop()
    wait_until(lambda: "mqtt" in door.get_problems())
    assert "no connection to the broker" in run_command(door, "unlock", expected_status=1)
    assert [entry.code for entry in door.list_audit_entries("unlock", "deny")] == [
        "requested",
        "lock_fault",
    ]


@pytest.mark.slow
def test_service_exits_cleanly_during_broker_shutdown(make_door, broker, mqtt_client):
    door = make_door(mqtt=make_mqtt_settings(broker)).spawn()
    process = door.process
    wait_until(lambda: mqtt_client.get_payloads(AVAILABILITY_TOPIC) == ["online"])
    process.terminate()
    broker.stop()
    assert process.wait() == 0


@pytest.mark.slow
def test_explicit_lock_reaches_hub_after_pulse_has_ended(
    make_door, broker, mqtt_client, run_command
):
    door = make_door(lock={"driver": "hub"}, mqtt=make_mqtt_settings(broker))
    door.start(liveness=True)
    wait_until(lambda: "mqtt" not in door.get_problems())
    run_command(door, "unlock")
    wait_until(lambda: door.send_request()["lock"] == "locked")
    run_command(door, "lock")
    assert mqtt_client.wait_for_event(event_type="lock")["code"] == "requested"

"""MQTT topics and payloads, Home Assistant discovery, webhooks and metrics."""

import contextlib
import hmac
import json
import re
import threading
import time
import urllib.error
import urllib.request
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from unittest import mock

import pytest
from paho.mqtt import client as paho
from prometheus_client.parser import text_string_to_metric_families

from edgeface.config.file import load_config
from edgeface.service import health, integrations
from edgeface.service.main_loop import DoorEventLoop
from edgeface.service.messages import PublishedEvent
from edgeface.service.mqtt import commands
from edgeface.service.mqtt.discovery import build_discovery_messages
from edgeface.service.mqtt.integration import MqttIntegration
from edgeface.service.recognition_thread import RecognitionThread
from tests.contracts.golden_files import assert_matches_golden, describe_json
from tests.contracts.sample_site import MEMBER, requires_linux
from tests.contracts.source_literals import collect_dictionary_keys
from tests.contracts.type_schemas import describe_type
from tests.ports import reserve_port
from tests.service.harness import DoorHarness, is_listening, wait_until

pytestmark = requires_linux
WEBHOOK_SECRET = "a secret of the site"
DISCOVERY_CONFIGS = {
    "read-only": '[mqtt]\nhost = "127.0.0.1"',
    "all features": """
        door.mode = "face+phone"
        gpio.contact = 5
        log.pictures = true
        mqtt = {host = "127.0.0.1", remote_unlock = true}
    """,
}


@pytest.fixture
def make_door(tmp_path):
    with contextlib.ExitStack() as stack:

        def make_harness(**sections):
            door = DoorHarness(tmp_path / "door", **sections)
            stack.callback(door.stop)
            return door

        yield make_harness


@pytest.fixture
def mqtt_client(monkeypatch):
    """A mock of paho's client that connects at once and records each call."""
    client = mock.create_autospec(paho.Client, instance=True)
    success = SimpleNamespace(is_failure=False)
    client.loop_start.side_effect = lambda: client.on_connect(client, None, None, success, None)
    monkeypatch.setattr(paho, "Client", lambda *_, **__: client)
    return client


@pytest.fixture
def webhook_receiver():
    """An HTTP server whose `posts` holds the headers and the body of each request."""

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(204)
            self.end_headers()
            self.server.posts.append((self.headers, body))

    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def list_payloads(client, topic):
    return [call.args[1] for call in list(client.publish.call_args_list) if call.args[0] == topic]


def send_command(client, action, **fields):
    payload = json.dumps({"action": action, "time": time.time(), **fields}).encode()
    message = SimpleNamespace(topic="edgeface/front/command", payload=payload, retain=False)
    # The callback throttles by its thread's CPU time, which is high in the test's thread.
    thread = threading.Thread(target=client.on_message, args=(client, None, message))
    thread.start()
    thread.join()


def fetch_page(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = opener.open(f"http://127.0.0.1:{port}{path}", timeout=30)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.read().decode()


def test_mqtt_topics_and_payloads_are_unchanged(make_door, mqtt_client, sample_site):
    mqtt = {"host": "127.0.0.1", "id": "front", "remote_unlock": True}
    door = make_door(door={"mode": "face+phone"}, mqtt=mqtt, log={"pictures": True})
    door.install_bundle(sample_site.bundle.read_bytes())
    door.start()

    def list_documents(topic):
        return [
            json.loads(payload) for payload in list_payloads(mqtt_client, f"edgeface/front/{topic}")
        ]

    def wait_for_event(code):
        return wait_until(
            lambda: [event for event in list_documents("event") if event["code"] == code]
        )[0]

    send_command(mqtt_client, "ARRIVE", person=MEMBER)
    events = [wait_for_event("phone_arrived")]
    send_command(mqtt_client, "HOLD", seconds=60)
    events.append(wait_for_event("hold"))
    wait_until(lambda: any(state["hold_until"] for state in list_documents("state")))
    send_command(mqtt_client, "LOCK")
    send_command(mqtt_client, "LOCKDOWN")
    events.append(wait_for_event("lockdown"))
    send_command(mqtt_client, "RESUME")
    events.append(wait_for_event("lockdown_ended"))
    door.present_face(sample_site.impostor_clip, "deny")
    wait_until(lambda: list_payloads(mqtt_client, "edgeface/front/picture"))
    send_command(mqtt_client, "INVALID")
    wait_until(lambda: any("command" in state["problems"] for state in list_documents("state")))
    door.stop()

    retention_by_topic = {
        re.sub("[0-9a-f]{64}", "DOOR_KEY", call.args[0]): call.kwargs["retain"]
        for call in mqtt_client.publish.call_args_list
    }
    assert_matches_golden(
        "mqtt",
        {
            "retained, by published topic": retention_by_topic,
            "subscribed topics": {
                topic for topic, _ in mqtt_client.subscribe.call_args_list[0].args[0]
            },
            "last will": mqtt_client.will_set.call_args.args,
            "availability": set(list_payloads(mqtt_client, "edgeface/front/availability")),
            "state": describe_json(
                list_documents("state"), enumerated=["lock"], mappings=["problems"]
            ),
            "event": describe_json(events, enumerated=["actor", "code", "event_type"]),
            "command": describe_type(commands._CommandPayload),
            "command actions": set(commands._ACTIONS),
        },
    )


def test_home_assistant_discovery_is_unchanged(tmp_path):
    """Entity names are included, because Home Assistant derives entity ids from them."""
    payloads = {}
    for name, text in DISCOVERY_CONFIGS.items():
        (tmp_path / "door.toml").write_text(text)
        config = load_config(tmp_path / "door.toml")
        messages = build_discovery_messages(config, config.mqtt, "front", "edgeface/front")
        payloads[name] = {
            topic: json.loads(payload) for topic, payload in messages.items() if payload
        }
        for entity in payloads[name].values():
            entity["device"]["sw_version"] = type(entity["device"]["sw_version"]).__name__
    assert_matches_golden("home_assistant", payloads)


def test_webhook_request_is_unchanged(make_door, webhook_receiver):
    url = f"http://127.0.0.1:{webhook_receiver.server_port}/"
    make_door(webhook={"url": url, "secret": WEBHOOK_SECRET}).start().send_request("unlock")
    headers, body = wait_until(lambda: webhook_receiver.posts)[0]
    signature = "sha256=" + hmac.digest(WEBHOOK_SECRET.encode(), body, "sha256").hex()
    assert headers["X-Edgeface-Signature"] == signature
    assert headers["Content-Type"] == "application/json"
    description = {
        "declared": describe_type(PublishedEvent),
        "posted": describe_json([json.loads(body)], enumerated=["code", "event_type"]),
    }
    assert_matches_golden("webhook", description)


def test_metrics_and_health_are_unchanged(make_door):
    port = reserve_port()
    door = make_door(monitor={"port": port}).start()  # without a bundle, so that it has a problem
    wait_until(lambda: is_listening(port))
    door.send_request("lockdown")
    wait_until(lambda: "code=" in fetch_page(port, "/metrics"))
    wait_until(lambda: "bundle" in fetch_page(port, "/health"))
    metrics = defaultdict(lambda: {"labels": set()})
    for family in text_string_to_metric_families(fetch_page(port, "/metrics")):
        # The parser removes `_total` from a counter's family name.
        name = family.name + ("_total" if family.type == "counter" else "")
        metrics[name]["type"] = family.type
        for sample in family.samples:
            metrics[sample.name]["labels"].update(sample.labels)
    assert_matches_golden("metrics", metrics)
    assert_matches_golden("health", describe_json([json.loads(fetch_page(port, "/health"))]))


def test_problem_component_names_are_unchanged():
    """They are the keys of `problems`, a problem event's `code` and the metric label `part`."""
    functions = (
        DoorEventLoop._build_status,
        MqttIntegration._build_state,
        RecognitionThread.problems_by_component.fget,
        integrations.open_integrations,
        health.get_condition_problems,
    )
    keys = {key for function in functions for key in collect_dictionary_keys(function)}
    assert_matches_golden("problem_components", keys - {"problems"})

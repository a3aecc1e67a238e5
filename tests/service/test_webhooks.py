import hmac
import json
import socket
import ssl
from contextlib import closing

import pytest

from edgeface.common.errors import EdgefaceError
from edgeface.config.file import ConfigError, load_config
from edgeface.config.integrations import WebhookConfig
from edgeface.drivers import webhook
from edgeface.service.messages import PublishedEvent
from edgeface.service.webhooks import WebhookIntegration
from edgeface.storage.door import members
from edgeface.storage.door.database import DoorDatabase
from tests.ports import reserve_port
from tests.service.harness import make_certificate, run_receiver, wait_until
from tests.support import require_program

SECRET = "a secret of the site"


@pytest.mark.slow
def test_unlock_event_is_signed_and_retried(live_scene, make_door, tmp_path):
    cert, key = make_certificate(require_program("openssl"), tmp_path)
    context, port = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), reserve_port()
    context.load_cert_chain(cert, key)
    url = f"https://127.0.0.1:{port}/hook?id=1"
    door = make_door(
        lock={"driver": "hub"},
        webhook={"url": url, "secret": SECRET, "ca_file": cert, "events": ["unlock"]},
    )
    door.install_bundle(live_scene.bundle.read_bytes())
    with run_receiver(port, [500], context) as posts:
        entry = door.start(liveness=True).present_face(live_scene.member_frames, "unlock")
        wait_until(lambda: len(posts) >= 2)
    (_, _, first_body), (path, headers, body) = posts[:2]
    assert (path, body) == ("/hook?id=1", first_body)
    signature = "sha256=" + hmac.digest(SECRET.encode(), body, "sha256").hex()
    assert headers["X-Edgeface-Signature"] == signature
    event = json.loads(body)
    assert (event["event_type"], event["person"]) == ("unlock", live_scene.member)
    assert event["number"] == entry.number


def test_problem_and_recovery_are_delivered_after_receiver_outage(make_door, tmp_path, monkeypatch):
    monkeypatch.setattr(webhook, "EVENT_TTL_SECONDS", 0.0)
    monkeypatch.setattr(webhook, "RETRY_INTERVAL_SECONDS", 0.1)
    port = reserve_port()
    door = make_door(
        webhook={"url": f"http://127.0.0.1:{port}/", "secret": SECRET, "events": ["problem"]}
    )
    door.set_camera_frames(tmp_path / "unplugged")
    door.start().wait_for_entry("problem", "camera")
    wait_until(lambda: "webhook 1" in door.get_problems())
    with run_receiver(port) as posts:

        def list_camera_event_types():
            events = (json.loads(body) for _, _, body in posts)
            return [event["event_type"] for event in events if event["code"] == "camera"]

        wait_until(lambda: list_camera_event_types() == ["problem"])
        door.set_camera_frames(None)
        wait_until(lambda: list_camera_event_types() == ["problem", "mended"])


@pytest.mark.parametrize(
    ("settings", "statuses", "expected_types"),
    [
        ({}, [], ["late_unlock", "deny"]),
        ({}, [503], ["late_unlock", "late_unlock", "deny"]),
        ({}, [400], ["late_unlock", "deny"]),
        ({"events": ["unlock", "deny"]}, [], ["deny"]),
    ],
)
def test_events_of_outage_are_delivered_late_and_never_as_unlock(
    make_door, monkeypatch, settings, statuses, expected_types
):
    monkeypatch.setattr(webhook, "EVENT_TTL_SECONDS", 0.0)
    monkeypatch.setattr(webhook, "RETRY_INTERVAL_SECONDS", 0.1)
    port = reserve_port()
    door = make_door(webhook={"url": f"http://127.0.0.1:{port}/", "secret": SECRET, **settings})
    door.start().send_request("unlock")
    door.send_request("lockdown")
    with pytest.raises(EdgefaceError, match="unlock denied"):
        door.send_request("unlock")
    wait_until(lambda: "webhook 1" in door.get_problems())
    with run_receiver(port, statuses) as posts:
        wait_until(lambda: len(posts) >= len(expected_types))
        wait_until(lambda: "webhook 1" not in door.get_problems())
    events = [json.loads(body) for _, _, body in posts]
    assert [event["event_type"] for event in events] == expected_types
    assert all(event["late"] for event in events)


def test_late_event_omits_person_who_was_erased_during_outage(tmp_path, monkeypatch):
    monkeypatch.setattr(webhook, "EVENT_TTL_SECONDS", 0.0)
    monkeypatch.setattr(webhook, "RETRY_INTERVAL_SECONDS", 0.1)
    port, people = reserve_port(), [("Ada", "a" * 16), ("Bo", "b" * 16)]
    config = WebhookConfig(f"http://127.0.0.1:{port}/", SECRET)
    with (
        DoorDatabase(tmp_path) as database,
        closing(WebhookIntegration(config, tmp_path)) as client,
    ):
        for person in people:
            client.handle_event(PublishedEvent("id", "", "Front", "unlock", *person, "", "", ""))
        wait_until(lambda: client.error_message)
        members.erase_person(database, people[1][1], "test")
        with run_receiver(port) as posts:
            wait_until(lambda: len(posts) == len(people))
    events = [json.loads(body) for _, _, body in posts]
    assert [(event["person"], event["person_id"]) for event in events] == [people[0], (None, None)]


def test_plain_http_requires_tls_false_and_errors_name_it(make_door):
    port = reserve_port()
    # An alternative loopback notation, which `is_loopback` treats as a remote host.
    webhook_settings = {"url": f"http://127.1:{port}/", "secret": SECRET}
    door = make_door(webhook=webhook_settings)
    with pytest.raises(ConfigError, match="`tls = false`"):
        load_config(door.config_path)
    with run_receiver(port) as posts:
        door.configure(webhook=webhook_settings | {"tls": False})
        door.start().send_request("unlock")
        wait_until(lambda: posts)
        tls_door = make_door(
            "tls", webhook=webhook_settings | {"url": f"https://127.0.0.1:{port}/"}
        )
        tls_door.start().send_request("unlock")
        wait_until(lambda: "`tls = false`" in tls_door.get_problems().get("webhook 1", ""))


def test_unresponsive_receiver_does_not_block_unlocks(make_door):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        url = f"http://127.0.0.1:{unresponsive_server.getsockname()[1]}/private-path"
        door = make_door(webhook={"url": url, "secret": SECRET}).start()
        for count in (1, 2):
            door.send_request("unlock")
            wait_until(lambda count=count: door.read_lock_pin()[:2] == (False, count))
    assert "private-path" not in wait_until(lambda: door.get_problems().get("webhook 1"))

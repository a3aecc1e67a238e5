import contextlib
import http.client
import json
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from edgeface.config.integrations import MonitorConfig
from edgeface.service import metrics_exporter
from edgeface.service.messages import Status
from tests.ports import reserve_port
from tests.service.harness import wait_until


def fetch_path(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as client:
        client.request("GET", path)
        response = client.getresponse()
        return response.status, response.read().decode()


def fetch_metrics(port):
    families = text_string_to_metric_families(fetch_path(port, "/metrics")[1])
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


@pytest.mark.slow
def test_metrics_track_service_without_personal_data(live_scene, make_door, tmp_path):
    port = reserve_port()
    door = make_door(door={"name": "Grace's flat"}, monitor={"port": port})
    door.install_bundle(live_scene.bundle.read_bytes())
    door.start(liveness=True)
    wait_until(lambda: fetch_path(port, "/health") == (200, '{"healthy":true,"problems":[]}\n'))
    assert fetch_metrics(port)["edgeface_events_total", "unlock"] == 0
    entry = door.present_face(live_scene.member_frames, "unlock")
    wait_until(lambda: fetch_metrics(port)["edgeface_events_total", "unlock"] >= 1)
    door.send_request("lockdown")
    wait_until(lambda: fetch_metrics(port)["edgeface_lockdown",] == 1)
    assert fetch_metrics(port)["edgeface_people",] == 2

    door.set_camera_frames(tmp_path / "unplugged")
    wait_until(lambda: fetch_metrics(port).get(("edgeface_problem", "camera")) == 1)
    status, health = fetch_path(port, "/health")
    assert (status, json.loads(health)["problems"]) == (503, ["camera"])
    response_text = health + fetch_path(port, "/metrics")[1]
    assert not any(
        secret in response_text for secret in (entry.name, entry.person, "Grace", str(tmp_path))
    )
    assert fetch_path(port, "/")[0] == 404


@pytest.fixture
def standalone_exporter():
    """Yield an exporter that runs without a service, its port, and a healthy status."""
    config = MonitorConfig(port=reserve_port())
    status = Status("Door", "1", "face", "locked", None, None, None, 0, 0, {})
    with contextlib.closing(metrics_exporter.MetricsExporter(config)) as exporter:
        yield exporter, config.port, status


def test_stalled_event_loop_fails_health_check(standalone_exporter, monkeypatch):
    exporter, port, status = standalone_exporter
    exporter.update_status(status)
    assert fetch_path(port, "/health")[0] == 200
    monkeypatch.setattr(metrics_exporter, "STALL_TIMEOUT_SECONDS", -1)
    assert fetch_path(port, "/health") == (503, '{"healthy":false,"problems":["loop"]}\n')


def test_port_in_use_is_reported_until_bind_succeeds(standalone_exporter, monkeypatch):
    exporter, port, status = standalone_exporter
    monkeypatch.setattr(metrics_exporter, "BIND_RETRY_SECONDS", 0)
    with socket.create_server(("127.0.0.1", port)):
        exporter.update_status(status)
        assert "cannot listen on 127.0.0.1" in exporter.error_message
    exporter.update_status(status)
    assert (exporter.error_message, fetch_path(port, "/health")[0]) == (None, 200)


def test_idle_connection_does_not_block_other_clients(standalone_exporter):
    exporter, port, status = standalone_exporter
    exporter.update_status(status)
    with socket.create_connection(("127.0.0.1", port)):
        assert fetch_path(port, "/health")[0] == 200


@pytest.mark.slow
def test_unlocked_gauge_omits_simulated_unlocks(live_scene, make_door):
    port = reserve_port()
    door = make_door(door={"unlock_seconds": 20}, monitor={"port": port})
    door.install_bundle(live_scene.bundle.read_bytes())
    door.start(liveness=False)
    door.present_face(live_scene.member_frames, "unlock")
    wait_until(lambda: fetch_metrics(port)["edgeface_events_total", "unlock"] >= 1)
    uptime_seconds = fetch_metrics(port)["edgeface_uptime_seconds",]
    wait_until(lambda: fetch_metrics(port)["edgeface_uptime_seconds",] > uptime_seconds)
    assert (door.send_request()["lock"], fetch_metrics(port)["edgeface_unlocked",]) == (
        "unlocked",
        0,
    )
    door.send_request("unlock")
    wait_until(lambda: fetch_metrics(port)["edgeface_unlocked",] == 1)

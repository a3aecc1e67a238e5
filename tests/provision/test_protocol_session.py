"""Tests of a console's requests over one connection to a local door."""

import io
import sys

import msgspec
import pytest

from edgeface.bundle.signing import load_signing_key
from edgeface.common.errors import EdgefaceError
from edgeface.config.file import load_config
from edgeface.protocol import messages
from edgeface.protocol.client import connection as connection_module
from edgeface.protocol.client.connection import DoorConnectionError, open_connection
from edgeface.protocol.client.door_client import DoorClient
from edgeface.protocol.server import session
from edgeface.storage.door import audit

ACTOR = "console:Ada"


@pytest.fixture
def door(edgeface, new_door, make_bundle, monkeypatch):
    door = new_door(door={"timezone": "Asia/Tokyo"})
    edgeface("install", make_bundle(), at=door)
    monkeypatch.setenv("EDGEFACE_CONFIG", str(door.config_path))
    return door


@pytest.fixture
def connection(door):
    with open_connection("local", interactive=False) as connection:
        yield connection


@pytest.fixture
def client(connection):
    return DoorClient(connection, load_signing_key())


@pytest.mark.slow
def test_client_reads_status_and_sends_commands(edgeface, door, connection, client, scene):
    stopped_report = client.get_status()
    assert (stopped_report.status, str(stopped_report.zone_info)) == (None, "Asia/Tokyo")
    with pytest.raises(EdgefaceError, match="not running"):
        client.send_command("unlock", ACTOR)
    client.send_command("lockdown", ACTOR)
    door.start()
    with pytest.raises(EdgefaceError, match="lockdown"):
        client.send_command("unlock", ACTOR)
    client.send_command("resume", ACTOR)
    client.send_command("unlock", ACTOR, seconds=3600)
    assert client.get_status().status.hold_until
    client.send_command("lock", ACTOR)
    assert client.get_status().status.lock == "locked"

    edgeface("revoke", scene.member, at=door)
    (revoked_person,) = (
        person
        for person in client.get_status(include_people=True).people
        if person.is_revoked_locally
    )
    assert (revoked_person.name, revoked_person.code) == (scene.member, "revoked")
    assert connection.refresh_handshake().revoked_ids == [revoked_person.id]
    client.reinstate_person(revoked_person.id, ACTOR)
    assert connection.refresh_handshake().revoked_ids == []

    assert client.capture_snapshot(ACTOR)[:2] == client.capture_snapshot(ACTOR)[:2] == b"\xff\xd8"
    actor_actions = [entry.action for entry in door.list_audit_entries() if entry.actor == ACTOR]
    assert actor_actions == ["lockdown", "deny", "resume", "unlock", "lock", "reinstate", "view"]


def test_read_log_paginates_and_detects_divergence(door, client):
    with door.open_database() as database:
        snapshot_entry = audit.record_entry(
            database, "deny", "unknown face", "camera", snapshot=b"a face"
        )
    first_batch = client.read_log(limit=2)
    second_batch = client.read_log(first_batch.entries[-1].number, first_batch.entries[-1].hash)
    assert [entry.hash for entry in first_batch.entries + second_batch.entries] == [
        entry.hash for entry in door.list_audit_entries()
    ]
    assert (second_batch.has_diverged, second_batch.entries[-1].has_snapshot) == (False, True)
    assert (client.read_snapshot(snapshot_entry.number, ACTOR), client.read_snapshot(1, ACTOR)) == (
        b"a face",
        None,
    )

    (door.state_dir / "door.db").unlink()
    assert client.read_log(snapshot_entry.number, snapshot_entry.hash).has_diverged
    with door.open_database() as database:
        for _ in range(snapshot_entry.number):
            audit.record_entry(database, "start", "", "service")
    diverged_batch = client.read_log(snapshot_entry.number, snapshot_entry.hash)
    assert (diverged_batch.has_diverged, diverged_batch.entries[0].number) == (True, 1)


def test_replayed_signed_request_is_rejected(connection):
    request = messages.DoorCommandRequest("lockdown", ACTOR)
    signed_request = messages.sign_request(
        request, load_signing_key(), connection.handshake.challenge, 0
    )
    assert [connection.send_request(signed_request).ok for _ in range(2)] == [True, False]


def test_unlock_after_deadline_is_rejected(door, monkeypatch):
    monkeypatch.setattr(session, "_UNLOCK_DEADLINE_SECONDS", -1)
    output_stream = io.BytesIO()

    class FakeClientStream:
        def readline(self, _):
            handshake_line, *responses = output_stream.getvalue().split(messages.RESPONSE_PREFIX)[
                1:
            ]
            challenge = msgspec.json.decode(handshake_line, type=messages.DoorHandshake).challenge
            signed_request = messages.sign_request(
                messages.DoorCommandRequest("unlock", ACTOR), load_signing_key(), challenge, 0
            )
            return b"" if responses else msgspec.json.encode(signed_request) + b"\n"

    session.serve_session(load_config(door.config_path), "test", FakeClientStream(), output_stream)
    assert b"s deadline" in output_stream.getvalue()


def stub_unresponsive_door(monkeypatch, handshake_line):
    """Replace the door with a process that prints `handshake_line` and never responds."""
    program = f"print({handshake_line!r}, flush=True); import sys; sys.stdin.read()"
    monkeypatch.setattr(
        connection_module, "_build_command", lambda *_: [sys.executable, "-c", program]
    )


def build_handshake_line(version):
    return (
        f'edgeface> {{"version":{version},"challenge":"","door_key":"{"A" * 43}=",'
        '"trusted":[],"release":null,"erased":[]}'
    )


def test_protocol_version_1_door_is_rejected_with_upgrade_hint(edgeface, make_bundle, monkeypatch):
    stub_unresponsive_door(monkeypatch, build_handshake_line(1))
    assert "upgrade it there" in edgeface("deploy", make_bundle(), "local", status=1)


def test_response_timeout_marks_connection_broken(monkeypatch):
    stub_unresponsive_door(monkeypatch, build_handshake_line(messages.PROTOCOL_VERSION))
    with open_connection("local", timeout_seconds=0.1) as connection:
        for expected_cause in ("did not respond", "broken"):
            with pytest.raises(DoorConnectionError, match=expected_cause):
                connection.refresh_handshake()

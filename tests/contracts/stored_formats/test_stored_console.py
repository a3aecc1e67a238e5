"""The console database, read through `edgeface serve` while both doors are offline."""

import json
import os
import subprocess
import sys

import pytest

from edgeface.cli.main import main
from tests.contracts.stored_formats.support import (
    FAILING_SSH_COMMAND,
    FIXTURE_DIRECTORY,
    assert_matches_snapshot,
    copy_fixtures,
)
from tests.ports import reserve_port
from tests.service.harness import is_listening, wait_until
from tests.web.harness import HtmlFormParser, HttpFormClient

FULL_TOKEN, READ_ONLY_TOKEN, REVOKED_TOKEN = (f"edgeface_{digit * 40}" for digit in "123")


@pytest.fixture(scope="module")
def console_port(tmp_path_factory):
    root, port = copy_fixtures(tmp_path_factory.mktemp("console") / "copy"), reserve_port()
    environment = os.environ | {
        "EDGEFACE_HOME": str(root / "home"),
        "EDGEFACE_SSH": FAILING_SSH_COMMAND,
        "EDGEFACE_STATISTICS": str(root / "statistics"),
    }
    command = [sys.executable, "-m", "edgeface", "serve", root / "site/photos", "--port", str(port)]
    with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None
            yield port
        finally:
            process.terminate()


def send_api_request(port, path, token=FULL_TOKEN):
    return HttpFormClient(port).send(f"/api/v1{path}", Authorization=f"Bearer {token}")


def get_json(port, path):
    response = send_api_request(port, path)
    assert response.status == 200
    return json.loads(response.text)


@pytest.mark.parametrize("resource", ["people", "groups", "holidays", "deliveries", "invitations"])
def test_api_reports_stored_records(console_port, resource):
    assert_matches_snapshot(get_json(console_port, f"/{resource}"), f"api-{resource}")


def test_api_reports_stored_events(console_port):
    # `since` excludes what the other tests log at the present time.
    page = get_json(console_port, "/events?limit=1000&since=2097-06-03T00:00:00Z")
    assert_matches_snapshot(page, "api-events")


def test_pending_lockdown_is_kept_for_offline_door(console_port):
    doors = {door["name"]: door for door in get_json(console_port, "/doors")}
    assert {name: door["id"] for name, door in doors.items()} == {
        "Front": "2d8d693177ac",
        "Workshop": "ee510d1a07ac",
    }
    assert doors["Front"]["lockdown"] is True


def test_tokens_keep_their_scopes(console_port):
    assert send_api_request(console_port, "/people", READ_ONLY_TOKEN).status == 200
    assert send_api_request(console_port, "/events", READ_ONLY_TOKEN).status == 403
    assert send_api_request(console_port, "/people", REVOKED_TOKEN).status == 401


@pytest.mark.parametrize(("name", "expected_status"), [("Ada", 200), ("Vic", 403)])
def test_admins_keep_password_and_role(console_port, name, expected_status):
    client = HttpFormClient(console_port).log_in(f"{name} console password", name)
    assert "Maker Shed" in client.open("/").text
    assert client.send("/tokens").status == expected_status


def test_unused_password_link_is_valid(console_port):
    valid_page, unknown_page = (
        HttpFormClient(console_port).send(f"/welcome/{digit * 40}") for digit in "af"
    )
    assert (valid_page.status, unknown_page.status) == (200, 404)


def test_open_invitation_link_is_valid(console_port):
    page = HttpFormClient(console_port).send(f"/join/{'4' * 40}")
    assert f"/join/{'4' * 40}/agree" in HtmlFormParser(page.text).fields


def test_invitation_photo_is_kept(console_port):
    (invitation,) = [
        record for record in get_json(console_port, "/invitations") if record["photos"]
    ]
    path = f"/invitations/{invitation['id']}/photos/{invitation['photos'][0]}"
    expected = (FIXTURE_DIRECTORY / "probes/snapshot.jpg").read_bytes()
    assert send_api_request(console_port, path).content == expected


def test_admin_link_uses_stored_url(fixture_root, capsys):
    assert main(["admin", "link", "Wen"]) == 0
    assert "https://doors.example.org/welcome/" in capsys.readouterr().out

import csv
import json
import time

import pytest

from edgeface.access.access_list import AccessList, AccessListEntry
from edgeface.bundle.manifest import derive_legacy_person_id
from edgeface.cli.main import main
from edgeface.storage.door import access_lists
from edgeface.storage.door.database import DoorDatabase
from tests.service.harness import wait_until

MALICIOUS_NAMES = [
    "<script>alert(1)</script>",
    "=1+1",
    "../x",
    "a/#",
    "x'; DROP TABLE members;--",
    "a\x1b[2J\nb",
]


def set_access_list(database, *names):
    members = tuple(
        AccessListEntry(derive_legacy_person_id(name), name, "active", "all") for name in names
    )
    access_lists.replace_access_list(database, AccessList(None, 1, "1" * 16, (), members), "test")


@pytest.fixture
def door(make_door):
    door = make_door(door={"timezone": "Asia/Tokyo"})
    with door.open_database() as database:
        set_access_list(database, "Zoë Ode", *MALICIOUS_NAMES)
    return door


@pytest.mark.slow
def test_access_changes_apply_to_running_service(scene, make_door, run_command):
    door = make_door(log={"pictures": True})
    door.install_bundle(scene.bundle.read_bytes())
    door.start()
    name, frames = scene.member, scene.member_frames
    wait_until(lambda: door.send_request()["bundle"])
    run_command(door, "revoke", name)
    door.present_face(frames, "deny", "revoked")
    run_command(door, "revoke", name, "--undo")
    run_command(door, "schedule", name, "never")
    door.stop()
    door.start().present_face(frames, "deny", "outside schedule")
    assert door.read_lock_pin().activation_count == 0
    run_command(door, "schedule", name, "--clear")
    run_command(door, "guest", name, "--for", "1h")
    door.stop()
    entry = door.start().present_face(frames, "unlock")
    assert (entry.name, entry.actor) == (name, "camera")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(door.directory)
        run_command(door, "log", "--picture", entry.number)
    assert (door.directory / f"{entry.number}.jpg").read_bytes().startswith(b"\xff\xd8")


def test_unlock_lock_and_status_commands_control_running_service(make_door, run_command):
    door = make_door(door={"unlock_seconds": 60})
    assert "not running" in run_command(door, "unlock", expected_status=1)
    assert "not running" in run_command(door, "status", expected_status=1)
    door.start()
    run_command(door, "unlock")
    assert door.read_lock_pin().active
    assert json.loads(run_command(door, "status", "--json"))["lock"] == "unlocked"
    run_command(door, "lock")
    assert not door.read_lock_pin().active
    assert "no bundle is installed" in run_command(door, "status")
    assert [entry.actor[:7] for entry in door.list_audit_entries("unlock", "lock")] == [
        "command"
    ] * 2


def test_admin_unlock_is_denied_without_access_mode(make_door, run_command):
    door = make_door(door={"mode": None}).start()
    assert "no access mode" in run_command(door, "unlock", expected_status=1)
    assert door.read_lock_pin().activation_count == 0


def test_name_lookup_normalizes_but_does_not_fuzzy_match(door, run_command):
    assert run_command(door, "revoke", "zoe\u0308  ODE").startswith("Zoë Ode: access revoked")
    assert "did you mean 'Zoë Ode'" in run_command(door, "revoke", "Zoe Ode", expected_status=1)


def test_change_on_admin_host_warns_that_no_door_is_affected(home, capsys, monkeypatch):
    monkeypatch.setattr("edgeface.config.file.SYSTEM_CONFIG", home / "none.toml")
    with DoorDatabase(home / "door") as database:
        set_access_list(database, "Ada")
    assert main(["revoke", "Ada"]) == 0
    assert "for a real door" in capsys.readouterr().err


def test_guest_period_uses_configured_time_zone(door, run_command):
    output = run_command(
        door, "guest", "Zoë Ode", "--from", "2999-01-01 09:00", "--until", "2999-01-02"
    )
    assert (
        "not started (any hour, from 2999-01-01 09:00 [set here], "
        "until the end of 2999-01-02 [set here])" in output
    )
    assert door.list_audit_entries("guest")[0].detail.startswith("from 2999-01-01 09:00")
    assert "expired" in run_command(door, "guest", "Zoë Ode", "--until", "yesterday")
    assert "may enter now" in run_command(door, "guest", "Zoë Ode", "--clear")


def test_secrets_are_validated_and_stored_hashed(door, run_command):
    assert "4 to 12 digits" in run_command(
        door, "pin", "Zoë Ode", stdin_text="12\n", expected_status=1
    )
    assert "PIN" in run_command(door, "pin", "Zoë Ode", stdin_text="90817263\r\n")
    assert "10 to 256" in run_command(door, "password", stdin_text="", expected_status=1)
    run_command(door, "password", stdin_text="a long enough one\n")
    stored = b"".join(path.read_bytes() for path in door.state_dir.iterdir())
    assert b"90817263" not in stored
    assert b"long enough" not in stored


def test_malicious_names_are_escaped_in_output(door, run_command, tmp_path):
    for name in MALICIOUS_NAMES:
        run_command(door, "revoke", name, "--note", "@SUM(A1)")
    for output in (run_command(door, "log"), run_command(door, "status", "--people")):
        assert "\x1b" not in output
        assert sum("access revoked" in line for line in output.splitlines()) == len(MALICIOUS_NAMES)
    assert [json.loads(line)["person"] for line in run_command(door, "log", "--json").splitlines()][
        1:
    ] == MALICIOUS_NAMES
    run_command(door, "log", "--csv", tmp_path / "log.csv")
    with (tmp_path / "log.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))[1:]
    assert [row["person"] for row in rows] == [name.replace("=", "'=") for name in MALICIOUS_NAMES]
    assert {row["detail"] for row in rows} == {"'@SUM(A1)"}
    assert (tmp_path / "log.csv").stat().st_mode & 0o077 == 0
    assert "exists" in run_command(door, "log", "--csv", tmp_path / "log.csv", expected_status=1)


def test_log_command_filters_entries_and_verifies_hash_chain(door, run_command):
    run_command(door, "revoke", "a/#")
    run_command(door, "schedule", "a/#", "Mon", "08:00-12:00")
    run_command(door, "revoke", "Zoë Ode")
    with door.open_database() as database:
        set_access_list(database)

    def list_entry_numbers(*options):
        return [
            json.loads(line)["number"]
            for line in run_command(door, "log", "--json", *options).splitlines()
        ]

    assert list_entry_numbers("--person", "a/#") == [2, 3]
    assert list_entry_numbers("--action", "revoke", "--last", "1") == [4]
    assert list_entry_numbers("--since", "1h", "--until", "today") == [1, 2, 3, 4, 5]
    assert (
        list_entry_numbers("--until", time.strftime("%Y-%m-%d", time.gmtime(time.time() - 3e5)))
        == []
    )
    assert "5 entries" in run_command(door, "log", "--verify")
    with door.open_database() as database:
        database.query("DELETE FROM entries WHERE number = 2")
    assert "entry 2 is missing" in run_command(door, "log", "--verify", expected_status=1)

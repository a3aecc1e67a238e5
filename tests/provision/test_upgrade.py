"""format-1/ was made by release 0.1.0 from tests/bundle/format-1-lean.edgeface, with a revocation,
a guest period, hours, a PIN and two wrong PINs. It holds no private key. Never make it again."""

import json
import shutil
from pathlib import Path

import pytest

from edgeface.access.passcodes import verify_passcode
from edgeface.bundle.signing import get_public_key, load_signing_key
from edgeface.storage.door import access_lists
from tests.bundle.helpers import (
    FORMAT_1_BUNDLES,
    build_signed_archive,
    read_zip_entries,
    repack_bundle,
)

FORMAT_1 = Path(__file__).with_name("format-1")
LEAN = FORMAT_1_BUNDLES[-1]
YEAR_MS = 365 * 86_400_000


@pytest.fixture
def old_door(new_door):
    door = new_door(trusting=False)
    shutil.copytree(FORMAT_1 / "state", door.state_dir)
    return door


def assert_whole(edgeface, door):
    with door.open_database() as store:
        first, second, third = access_lists.list_people(store)
        assert access_lists.find_by_id(store, first.id).failure_count == 2
    assert first.card == "00123"
    assert verify_passcode("2468", first.pin)
    assert (second.is_revoked, str(second.last_day)) == (True, "2030-01-31")
    assert (third.schedules, third.is_revoked) == (("Sat 10:00-12:00",), False)
    assert third.until > 4e9
    actions = [entry.action for entry in door.list_audit_entries()]
    assert actions[:8] == ["trust", "install", "revoke", "guest", "schedule", "pin", "deny", "deny"]
    assert "the log is whole" in edgeface("log", "--verify", at=door)


def test_an_upgraded_door_runs_on_with_all_that_it_knew(edgeface, old_door):
    assert_whole(edgeface, old_door)
    old_door.start()
    assert old_door.send_request()["bundle"]["people"] == 3
    assert_whole(edgeface, old_door)
    edgeface("unlock", at=old_door)


def test_a_backup_of_format_1_restores(edgeface, new_door):
    door = new_door(trusting=False)
    assert "installed the bundle" in edgeface("restore", FORMAT_1 / "door.backup", at=door)
    edgeface("restore", "--confirm", at=door)
    assert_whole(edgeface, door)


def test_the_first_bundle_of_a_site_keeps_what_was_set_at_the_door(edgeface, old_door, tmp_path):
    key = load_signing_key()
    edgeface("trust", get_public_key(key).hex(), at=old_door)
    (tmp_path / "new").write_bytes(repack_bundle(LEAN, key, revision_offset=1))
    said = edgeface("install", tmp_path / "new", at=old_door)
    assert "still revoked" in said
    assert "gains access" not in said
    assert_whole(edgeface, old_door)
    assert "--replace" in edgeface("install", old_format(tmp_path, 1), at=old_door, status=1)
    edgeface("rollback", at=old_door)
    assert_whole(edgeface, old_door)


def old_format(folder, later):
    entries = read_zip_entries(LEAN.read_bytes())
    manifest = json.loads(entries["manifest.json"])
    manifest["release"] += later
    content = build_signed_archive(
        entries | {"manifest.json": json.dumps(manifest)}, key=load_signing_key()
    )
    (folder / f"old{later}").write_bytes(content)
    return folder / f"old{later}"


def test_a_format_1_bundle_from_next_year_leaves_nothing_behind(edgeface, old_door, tmp_path):
    key = load_signing_key()
    edgeface("trust", get_public_key(key).hex(), at=old_door)
    edgeface("install", old_format(tmp_path, 50 * YEAR_MS), at=old_door)
    assert "older than" in edgeface("install", old_format(tmp_path, 1), at=old_door, status=1)
    (tmp_path / "new").write_bytes(repack_bundle(LEAN, key, revision_offset=1))
    edgeface("install", tmp_path / "new", at=old_door)


def test_records_deleted_before_the_upgrade_are_missed(edgeface, old_door):
    (old_door.state_dir / "door.db").unlink()
    assert "were lost" in edgeface("log", "--verify", at=old_door, status=1)

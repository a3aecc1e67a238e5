import os
import shutil
import stat
import subprocess
import tracemalloc

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.bundle.signing import get_public_key
from edgeface.bundle.slots import SlotManager
from edgeface.bundle.trust import read_trusted_keys, write_trusted_keys
from edgeface.config.file import load_config
from edgeface.provision import erasure
from edgeface.storage.door import access_lists, audit, dump, lockdown
from tests.service.harness import EDGEFACE_COMMAND, wait_until


@pytest.mark.slow
def test_restored_door_grants_access_only_after_confirmation(
    edgeface, new_door, make_bundle, scene, tmp_path
):
    source_door, older_bundle, backup_path = (
        new_door("old").start(),
        make_bundle(),
        tmp_path / "door.backup",
    )
    edgeface("install", make_bundle(), at=source_door)
    with source_door.open_database() as database:
        revoked_name = next(
            member.name
            for member in access_lists.list_people(database)
            if member.name != scene.member
        )
    edgeface("revoke", revoked_name, at=source_door)
    edgeface("guest", scene.member, "--for", "3d", at=source_door)
    edgeface("backup", backup_path, at=source_door)
    assert stat.S_IMODE(backup_path.stat().st_mode) == 0o600
    assert b"revoke" not in backup_path.read_bytes()

    target_door = new_door("new", trusting=False, door={"name": "Other"}).start()
    assert "stays locked" in edgeface("restore", backup_path, at=target_door)

    with (
        source_door.open_database() as original_database,
        target_door.open_database() as restored_database,
    ):
        assert access_lists.list_people(restored_database) == access_lists.list_people(
            original_database
        )
    assert (
        target_door.directory / "door.toml.restored"
    ).read_bytes() == source_door.config_path.read_bytes()
    assert "Other" in target_door.config_path.read_text()
    target_door.present_face(scene.member_frames, "deny", "restore")
    assert target_door.read_lock_pin().activation_count == 0
    assert "restore --confirm" in edgeface("doctor", at=target_door, status=1)
    assert "older than" in edgeface("install", older_bundle, at=target_door, status=1)
    assert "deploy" in edgeface("restore", "--confirm", at=target_door, status=1)
    edgeface("restore", "--confirm", "--anyway", at=target_door)
    target_door.present_face(scene.member_frames, "unlock")
    edgeface("log", "--verify", at=target_door)


@pytest.mark.slow
def test_restore_retains_later_revocation_key_and_bundle(
    edgeface, new_door, make_bundle, scene, tmp_path
):
    door, backup_path, key = new_door(), tmp_path / "door.backup", Ed25519PrivateKey.generate()
    edgeface("install", make_bundle(), at=door)
    edgeface("backup", backup_path, at=door)
    edgeface("revoke", scene.member, at=door)
    write_trusted_keys(door.state_dir, [get_public_key(key)])
    edgeface("install", make_bundle(key), at=door)
    expected_slot = SlotManager(door.state_dir).read_index().current

    assert "--replace" in edgeface("restore", backup_path, at=door, status=1)
    assert "keeps its current bundle" in edgeface("restore", backup_path, "--replace", at=door)

    assert read_trusted_keys(door.state_dir) == {get_public_key(key)}
    assert SlotManager(door.state_dir).read_index().current == expected_slot
    with door.open_database() as database:
        assert access_lists.resolve_person(database, scene.member).is_revoked


@pytest.mark.slow
def test_restore_installs_bundle_that_was_current_after_rollback(
    edgeface, new_door, make_bundle, tmp_path
):
    source_door, target_door, good_bundle, intermediate_bundle, bad_bundle = (
        new_door("old"),
        new_door("new"),
        make_bundle(),
        make_bundle(),
        make_bundle(),
    )
    edgeface("install", good_bundle, at=source_door)
    edgeface("install", bad_bundle, at=source_door)
    edgeface("rollback", at=source_door)
    edgeface("backup", tmp_path / "backup", at=source_door)
    edgeface("restore", tmp_path / "backup", at=target_door)
    assert (
        SlotManager(target_door.state_dir).read_index().current
        == SlotManager(source_door.state_dir).read_index().current
    )
    assert "older than" in edgeface("install", intermediate_bundle, at=target_door, status=1)


@pytest.mark.slow
def test_backup_saves_database_when_bundle_file_is_missing(
    edgeface, new_door, make_bundle, scene, tmp_path
):
    source_door, target_door = new_door("old"), new_door("new")
    edgeface("install", make_bundle(), at=source_door)
    edgeface("revoke", scene.member, at=source_door)
    next(source_door.state_dir.rglob("*.bundle")).unlink()
    assert "contains no bundle" in edgeface("backup", tmp_path / "backup", at=source_door)
    assert "needs a bundle" in edgeface("restore", tmp_path / "backup", at=target_door)
    assert f"reinstates access): {scene.member}" in edgeface(
        "install", make_bundle(), at=target_door
    )


def test_restore_replaces_corrupt_database(edgeface, new_door, tmp_path):
    door = new_door()
    door.open_database().close()
    edgeface("backup", tmp_path / "backup", at=door)
    (door.state_dir / "door.db").write_bytes(b"bad data" * 999)
    edgeface("restore", tmp_path / "backup", at=door)
    assert [entry.action for entry in door.list_audit_entries()][:1] == ["restore"]


@pytest.mark.slow
def test_invalid_backup_or_passphrase_is_rejected_without_changes(
    edgeface, new_door, tmp_path, monkeypatch
):
    door, backup_path, invalid_backup_path = new_door(), tmp_path / "backup", tmp_path / "bad"
    assert "no door database" in edgeface("backup", backup_path, at=door, status=1)
    door.open_database().close()
    assert "not a writable directory" in edgeface(
        "backup", tmp_path / "unmounted" / "b", at=door, status=1
    )
    edgeface("backup", backup_path, at=door)
    edgeface("key", "backup", tmp_path / "key")
    shutil.rmtree(door.state_dir)
    for content, expected_cause in (
        (backup_path.read_bytes()[:-1], "corrupt"),
        (backup_path.read_bytes()[:25], "corrupt"),
        (b"", "not the backup of a door"),
        ((tmp_path / "key").read_bytes(), "not the backup of a door"),
    ):
        invalid_backup_path.write_bytes(content)
        assert expected_cause in edgeface("restore", invalid_backup_path, at=door, status=1)
    monkeypatch.setenv("EDGEFACE_PASSPHRASE", "wrong")
    assert "passphrase is wrong" in edgeface("restore", backup_path, at=door, status=1)
    assert "10 characters" in edgeface("key", "backup", tmp_path / "weak", status=1)
    monkeypatch.delenv("EDGEFACE_PASSPHRASE")
    assert "EDGEFACE_PASSPHRASE" in edgeface("restore", backup_path, at=door, status=2)
    assert not list(door.state_dir.rglob("door.db"))


@pytest.mark.slow
def test_restore_retains_audit_entries_and_erasures(
    edgeface, new_door, make_bundle, scene, tmp_path
):
    door, backup_path = new_door(), tmp_path / "backup"
    edgeface("install", make_bundle(), at=door)
    with door.open_database() as database:
        erased_person, guest = access_lists.list_people(database)[:2]
        audit.record_entry(
            database, "unlock", "", "camera", person=erased_person.id, name="Quentin Erased"
        )
    edgeface("guest", guest.id, "--for", "30d", at=door)
    edgeface("backup", backup_path, at=door)
    door.start()
    edgeface("unlock", at=door)
    assert "--replace" in edgeface("restore", backup_path, at=door, status=1)
    door.stop()
    erasure.erase_person(load_config(door.config_path), erased_person.id, "test")
    edgeface("guest", guest.id, "--for", "1h", at=door)
    edgeface("lockdown", at=door)
    expected_entries, expected_people = (
        door.list_audit_entries(),
        edgeface("status", "--people", "--json", at=door),
    )

    edgeface("restore", backup_path, "--replace", at=door)

    assert door.list_audit_entries()[: len(expected_entries)] == expected_entries
    assert not any(b"Quentin" in path.read_bytes() for path in door.state_dir.rglob("*.db*"))
    with door.open_database() as database:
        assert lockdown.is_lockdown_active(database)
        assert access_lists.find_effective_access_by_id(database, erased_person.id) is None
    edgeface("restore", "--confirm", at=door)
    assert edgeface("status", "--people", "--json", at=door) == expected_people
    edgeface("log", "--verify", at=door)


def test_restore_retains_target_audit_entries_and_newer_access_list(
    edgeface, new_door, make_bundle, tmp_path
):
    source_door, target_door = new_door("old"), new_door("new")
    edgeface("install", make_bundle(), at=source_door)
    edgeface("backup", tmp_path / "backup", at=source_door)
    edgeface("install", make_bundle(schedule="Sat 10:00-12:00"), at=target_door)
    existing_entries = [(entry.time_ms, entry.reason) for entry in target_door.list_audit_entries()]
    edgeface("restore", tmp_path / "backup", at=target_door)
    assert set(existing_entries) < {
        (entry.time_ms, entry.reason) for entry in target_door.list_audit_entries()
    }
    with target_door.open_database() as database:
        assert {access.schedules for access in access_lists.list_people(database)} == {
            ("Sat 10:00-12:00",)
        }
    edgeface("log", "--verify", at=target_door)


def append_audit_entries(door, entry_count):
    with door.open_database() as database, database.open_transaction(durable=False):
        for _ in range(entry_count):
            audit.record_entry(
                database, "deny", "unknown face", "camera", detail=os.urandom(500).hex()
            )


def test_killed_backup_leaves_no_plaintext_and_no_success_record(edgeface, new_door, tmp_path):
    door, backup_directory = new_door(), tmp_path / "usb-drive"
    backup_directory.mkdir()
    append_audit_entries(door, 12_000)
    command = [
        *EDGEFACE_COMMAND,
        "backup",
        backup_directory / "backup",
        "--config",
        door.config_path,
    ]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        wait_until(
            lambda: any(partial_file.stat().st_size for partial_file in backup_directory.iterdir()),
            poll_interval_seconds=0.001,
        )
        process.kill()
    assert not (backup_directory / "backup").exists()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"unknown face" in path.read_bytes()] == ["door.db"]
    assert door.list_audit_entries("backup") == []
    with door.open_database() as database:
        assert dump.read_backup_history(database) == {}


@pytest.mark.slow
def test_backup_and_restore_peak_memory_is_below_half_of_database_size(
    edgeface, new_door, tmp_path, monkeypatch
):
    source_door, target_door = new_door("old"), new_door("new")
    append_audit_entries(source_door, 12_000)
    monkeypatch.setattr(dump, "_ROWS_PER_CHUNK", 200)
    tracemalloc.start()
    try:
        edgeface("backup", tmp_path / "backup", at=source_door)
        edgeface("restore", tmp_path / "backup", at=target_door)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < (source_door.state_dir / "door.db").stat().st_size / 2
    assert target_door.list_audit_entries()[:12_000] == source_door.list_audit_entries()[:12_000]

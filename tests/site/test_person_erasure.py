import json
import os
import shutil
import subprocess
import sys

import pytest

from edgeface.bundle.archive import read_bundle
from edgeface.bundle.manifest import derive_legacy_person_id
from edgeface.bundle.slots import SlotManager
from edgeface.common.photo_directory import CONSENT_FILE
from edgeface.protocol.client.known_doors import load_known_doors
from edgeface.storage.door import access_lists, audit, revocations
from edgeface.train.dataset.cache import get_person_cache_directory

pytestmark = pytest.mark.slow

NAME = "Augusta Lovelace"


def find_residual_data_paths(*directories):
    """Return the files that contain `NAME`, and the bundles in which that person is enrolled."""
    # Use grep: closing the database file in this process would release the running door's POSIX
    # locks on it.
    grep_result = subprocess.run(
        ["grep", "-rlF", NAME, *directories], capture_output=True, text=True
    )
    return grep_result.stdout.splitlines() + [
        path
        for directory in directories
        for path in (*directory.rglob("*.edgeface"), *directory.rglob("*.bundle"))
        if NAME in [person.name for person in read_bundle(path).manifest.people]
    ]


def run_erase(edgeface, *argv, expected_status=0, door=None):
    """Run `edgeface erase --json` and return the parsed report."""
    output = edgeface("erase", *argv, "--json", status=expected_status, at=door)
    return json.loads(output.splitlines()[0])


def test_erasure_removes_person_from_every_file_and_door(
    edgeface, site, network, new_door, scene, home, tmp_path
):
    door, old_bundle = (
        network.connect_door(new_door(log={"pictures": True}).start()),
        tmp_path / "old.edgeface",
    )
    site.add_person_photos(NAME, 0)
    (site.photo_directory / "roster.csv").write_text(f"name;card\n{NAME};0042\nGrace;007\n")
    edgeface("train", site.photo_directory, "-o", old_bundle)
    edgeface("deploy", old_bundle, "front")
    edgeface("train", site.photo_directory, "-o", site.bundle)
    edgeface("deploy", site.bundle, "front")
    door.present_face(scene.member_frames, "unlock")
    edgeface("guest", NAME, "--for", "1d", at=door)
    edgeface("backup", tmp_path / "door.backup", at=door)
    assert len(find_residual_data_paths(tmp_path)) >= 6  # four bundles, the roster and the database

    report = run_erase(edgeface, NAME.upper(), "--delete-photos")

    assert report["complete"]
    assert any("door.backup" in line for line in report["outstanding"])
    assert find_residual_data_paths(tmp_path, home) == []
    assert not (old_bundle.exists() or (site.photo_directory / NAME).exists())
    assert not get_person_cache_directory(derive_legacy_person_id(NAME)).exists()
    assert site.read_access_entries()["Grace"].card == "007"
    assert door.present_face(scene.member_frames, "deny").name is None
    edgeface("log", "--verify", at=door)
    assert "no earlier bundle" in edgeface("rollback", at=door, status=1)

    edgeface("restore", tmp_path / "door.backup", "--replace", at=door)
    assert find_residual_data_paths(door.state_dir) == []

    door.stop()
    shutil.rmtree(door.state_dir)  # simulates a new SD card, which has no erasure record
    edgeface("restore", tmp_path / "door.backup", at=door)
    assert find_residual_data_paths(door.state_dir)
    assert "pending erasure" in edgeface("deploy", site.bundle)
    assert find_residual_data_paths(door.state_dir) == []
    assert "pending erasure" not in edgeface("deploy", site.bundle)


def test_retained_photos_are_excluded_from_training_until_reenrolment(edgeface, site):
    image_paths = set((site.photo_directory / "Grace").iterdir())
    assert "--delete-photos" in run_erase(edgeface, "Grace")["outstanding"][0]
    assert image_paths < set((site.photo_directory / "Grace").iterdir())
    edgeface("train", site.photo_directory, "-o", site.bundle)
    assert list(site.read_enrolled_people()) == ["Linus"]
    assert "consent" in edgeface("enrol", "Grace", *site.list_sample_images(1), status=2)
    edgeface("enrol", "Grace", *site.list_sample_images(1), "--consent")
    assert list(site.read_enrolled_people()) == ["Grace", "Linus"]


def test_offline_door_receives_erasure_after_reconnecting(edgeface, site, network, new_door):
    door = network.connect_door(new_door())
    site.add_person_photos(NAME, 0)
    edgeface("train", site.photo_directory, "-o", site.bundle)
    edgeface("deploy", site.bundle, "front")
    network.disconnect_door(door)
    report = run_erase(edgeface, NAME, "--delete-photos", expected_status=1)
    assert "front MAY STILL GRANT ACCESS" in report["outstanding"][0]
    assert find_residual_data_paths(door.state_dir)
    network.connect_door(door)
    assert run_erase(edgeface, NAME)["complete"]
    assert find_residual_data_paths(door.state_dir) == []


def test_erased_person_is_revoked_even_if_retraining_fails(edgeface, site, network, new_door):
    door = network.connect_door(new_door())
    edgeface("deploy", site.bundle, "front")
    (site.photo_directory / "Nobody").mkdir()
    assert "Nobody" in "".join(run_erase(edgeface, "Grace", expected_status=1)["outstanding"])
    with door.open_database() as database:
        assert revocations.is_revoked(database, derive_legacy_person_id("Grace"))
    (site.photo_directory / "Nobody").rmdir()
    assert run_erase(edgeface, "Grace")["complete"]
    slots = SlotManager(door.state_dir)
    assert [
        person.name for person in slots.read_bundle(slots.read_index().current).manifest.people
    ] == ["Linus"]


def test_undeletable_photos_do_not_restore_erased_person(edgeface, site, new_door, monkeypatch):
    def fail_rmtree(directory, ignore_errors=False):
        if ignore_errors:
            return
        (directory / CONSENT_FILE).unlink()
        raise PermissionError(13, "Permission denied", str(directory))

    door = new_door()
    monkeypatch.setenv("EDGEFACE_CONFIG", str(door.config_path))
    edgeface("install", site.bundle)
    monkeypatch.setattr("edgeface.site.file_erasure.rmtree", fail_rmtree)
    report = run_erase(edgeface, "Grace", "--delete-photos", expected_status=1)
    assert "Permission denied" in report["outstanding"][0]
    assert list(site.read_enrolled_people()) == ["Linus"]
    with door.open_database() as database:
        assert revocations.is_revoked(database, derive_legacy_person_id("Grace"))


def test_erasing_last_person_removes_bundles_from_local_door(edgeface, site, new_door, monkeypatch):
    door = new_door()
    monkeypatch.setenv("EDGEFACE_CONFIG", str(door.config_path))
    edgeface("install", site.bundle)
    assert run_erase(edgeface, "Grace")["complete"]
    with door.open_database() as database:
        assert [member.name for member in access_lists.list_people(database)] == ["Linus"]
    assert run_erase(edgeface, "Linus")["complete"]
    assert not site.bundle.exists()
    assert not list(door.state_dir.rglob("*.bundle"))


def test_erasure_covers_simulation_on_admin_host(edgeface, site, scene, home):
    site.add_person_photos(NAME, 0)
    edgeface("train", site.photo_directory, "-o", site.bundle)
    simulation_argv = ["run", site.bundle, "--camera", scene.member_frames, "--no-liveness"]
    subprocess.run(
        [sys.executable, "-m", "edgeface", *simulation_argv], check=True, capture_output=True
    )
    assert find_residual_data_paths(home / "door")
    assert run_erase(edgeface, NAME, "--delete-photos")["complete"]
    assert find_residual_data_paths(home) == []
    assert load_known_doors() == {}


def test_erasure_at_door_without_site_database(edgeface, site, new_door, home, monkeypatch):
    door = new_door()
    monkeypatch.setenv("EDGEFACE_CONFIG", str(door.config_path))
    edgeface("install", site.bundle)
    edgeface("revoke", "Grace")
    shutil.rmtree(home)
    assert "did you mean 'Grace'" in edgeface("erase", "Grase", status=1)
    assert run_erase(edgeface, "Grace")["complete"]
    assert all(entry.name is None for entry in door.list_audit_entries())
    (path,) = door.state_dir.rglob("*.bundle")
    manifest, old_gallery = read_bundle(path).manifest, read_bundle(site.bundle).manifest.gallery
    assert [person.name for person in (*manifest.people, *manifest.access.members)] == ["Linus"] * 2
    templates, _ = manifest.gallery.get_all_templates()
    assert templates.tolist() == old_gallery.get_person_templates(1).tolist()
    output = edgeface("identify", path, *site.list_sample_images(2, [5]), "--json")
    assert json.loads(output.splitlines()[0])["faces"][0]["person"] == "Linus"
    edgeface("backup", backup_path := door.directory / "door.backup")
    spare = new_door("spare", trusting=False)
    assert "with 1 person" in edgeface("restore", backup_path, at=spare)
    spare_slots = SlotManager(spare.state_dir)
    assert spare_slots.read_index().current == SlotManager(door.state_dir).read_index().current
    other_door = new_door("other")  # trusts a new key, and not the bundle's original signer
    assert "needs a bundle" in edgeface("restore", backup_path, at=other_door)


def test_mistyped_or_path_like_name_erases_nothing(edgeface, site):
    original_contents = site.read_file_contents()
    assert "did you mean 'Grace'" in edgeface("erase", "Grase", "--delete-photos", status=1)
    for name in ("..", "../photos", "Grace/..", "*"):
        edgeface("erase", name, "--delete-photos", "--anyway")
    assert site.read_file_contents() == original_contents


def test_symlinked_directory_is_unlinked_and_reported(edgeface, site, tmp_path):
    link_target = (site.photo_directory / "Grace").rename(tmp_path / "family album")
    (site.photo_directory / "Grace").symlink_to(link_target)
    assert "family album" in run_erase(edgeface, "Grace", "--delete-photos")["outstanding"][0]
    assert len(list(link_target.glob("*.pgm"))) == 3
    assert list(site.read_enrolled_people()) == ["Linus"]


def test_card_only_member_is_removed_from_previous_bundle(edgeface, site, front_door, tmp_path):
    edgeface("people", "add", NAME, "--card", "7654321", "--mode", "card")
    for _ in range(2):
        site.train()
        edgeface("deploy", site.bundle, "front")

    report = run_erase(edgeface, NAME)

    assert find_residual_data_paths(tmp_path) == []
    assert not any("name or card" in line for line in report["outstanding"])
    (bundle_path,) = front_door.state_dir.rglob("*.bundle")
    assert NAME not in {member.name for member in read_bundle(bundle_path).manifest.access.members}


def test_newer_conflicted_roster_is_redacted_and_still_detected(edgeface, site, tmp_path):
    site.add_person_photos(NAME, 0)
    roster_path = site.write_roster(f"name\n{NAME}\nGrace\nLinus\n")
    site.train()
    conflict_path = site.write_roster(f"name\n{NAME}\nGrace\n", "roster (conflicted copy).csv")
    os.utime(roster_path, (1e9, 1e9))

    report = run_erase(edgeface, NAME, "--delete-photos", expected_status=1)

    assert any("is newer than the roster" in line for line in report["outstanding"])
    assert find_residual_data_paths(tmp_path) == []
    conflict_path.replace(roster_path)
    assert run_erase(edgeface, NAME)["complete"]
    assert site.read_active_names() == {"Grace"}


def test_receipt_lists_residual_data(edgeface, site, front_door):
    edgeface("people", "add", "Bo", "--card", "7654321", "--mode", "card")
    edgeface("people", "add", "Bo Smith", "--card", "17654321", "--mode", "card")
    site.train()
    edgeface("deploy", site.bundle, "front")
    shutil.copy(site.bundle, site.bundle.with_name("copy.edgeface"))
    site.add_person_photos("#recycle/Bo", 0)
    (site.photo_directory / "fobs.md").write_text("fob 007654321 was returned")
    (site.photo_directory / "others.md").write_text("Bo Smith, Bob, 17654321")
    edgeface("revoke", "Linus", "--note", "lent his key to BO")
    edgeface("revoke", "Grace", "--note", "used card 7654321", at=front_door)
    with front_door.open_database() as database:
        audit.record_entry(database, "deny", "unknown face", "face", snapshot=b"jpeg")

    receipt = "\n".join(run_erase(edgeface, "Bo")["outstanding"])

    for expected_text in (
        "copy.edgeface",
        "#recycle/Bo",
        "fobs.md",
        "register.db (journal.detail)",
        "front: their name or card in its database (entries.detail)",
        "snapshots of unidentified people in its audit log (1)",
    ):
        assert expected_text in receipt
    assert "others.md" not in receipt

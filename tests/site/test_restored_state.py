"""A site or a door that was restored from a backup, and changes that a door missed."""

import json
import shutil

import pytest

from edgeface.protocol.client import deploy
from edgeface.storage.door import access_lists, revocations
from tests.site.in_process_doors import OFFLINE_MARKER_FILE

pytestmark = pytest.mark.slow


def test_revocation_that_the_door_has_superseded_fails(
    edgeface, site, front_door, get_authorized_names
):
    edgeface("deploy", site.bundle, "front")
    edgeface("revoke", "Linus")
    restore_site = site.back_up()
    edgeface("revoke", "Linus", "--undo")
    restore_site()

    output = edgeface("revoke", "Linus", status=1)

    assert "NOT IN FORCE at front" in output and "edgeface recover front" in output
    assert "up to date" not in edgeface("people", "doors")
    assert get_authorized_names(front_door) == {"Grace", "Linus"}


@pytest.mark.parametrize("has_site_field", [True, False])
def test_revocation_reaches_door_that_the_backup_lacks(
    edgeface, site, front_door, get_authorized_names, home, has_site_field
):
    restore_site = site.back_up()
    edgeface("deploy", site.bundle, "front")
    restore_site()
    if not has_site_field:  # as release 0.2.0 wrote it
        doors_file = {"version": 1, "doors": {"front": {"bundle": str(site.bundle)}}}
        (home / "doors.json").write_text(json.dumps(doors_file))

    edgeface("revoke", "Linus")

    assert get_authorized_names(front_door) == {"Grace"}
    edgeface("deploy", "--forget", "front")
    assert "no doors yet" in edgeface("revoke", "Grace")


def test_revocation_fails_without_hidden_files(edgeface, site, front_door, tmp_path):
    edgeface("deploy", site.bundle, "front")
    site.delete_hidden_files()

    assert "is missing" in edgeface("revoke", "Linus", status=1)
    moved_directory = site.photo_directory.rename(tmp_path / "moved")
    assert "NOT IN FORCE" in edgeface("revoke", "Linus", "--photos", moved_directory, status=1)


def test_restored_door_requires_deploy_before_confirmation(
    edgeface, site, front_door, get_authorized_names, tmp_path
):
    edgeface("deploy", site.bundle, "front")
    edgeface("backup", tmp_path / "door.backup", at=front_door)
    edgeface("revoke", "Linus")
    shutil.rmtree(front_door.state_dir)

    for _ in range(2):  # the list from the first restore is no more recent than the backup's
        edgeface("restore", tmp_path / "door.backup", "--replace", at=front_door)
        assert "edgeface deploy" in edgeface("restore", "--confirm", at=front_door, status=1)
    edgeface("install", site.bundle, at=front_door)  # trained before the revocation
    assert "edgeface deploy" in edgeface("restore", "--confirm", at=front_door, status=1)
    assert "lacks the latest revision" in edgeface("people", "doors")
    edgeface("deploy")
    edgeface("restore", "--confirm", at=front_door)

    assert get_authorized_names(front_door) == {"Grace"}
    assert "up to date" in edgeface("people", "doors")


def test_reinstatement_is_retried_unless_revoked_again(
    edgeface, site, front_door, get_authorized_names
):
    edgeface("deploy", site.bundle, "front")
    (front_door.directory / OFFLINE_MARKER_FILE).touch()
    for name in ("Grace", "Linus"):
        edgeface("revoke", name, at=front_door)
        edgeface("revoke", name, "--undo", status=1)
    edgeface("revoke", "Grace", at=front_door)
    assert "revoke --undo" in edgeface("people", "doors")
    (front_door.directory / OFFLINE_MARKER_FILE).unlink()

    assert "Grace was revoked at this door after" in edgeface("deploy")

    assert get_authorized_names(front_door) == {"Linus"}
    assert "up to date" in edgeface("people", "doors")


def test_failed_second_push_fails_the_sync(edgeface, add_door, monkeypatch):
    """One door's handshake changes the access list after another door synced and disconnected."""
    back, front = add_door("back"), add_door("front")
    edgeface("delivery", "add", "Parcel", "--doors", "front")
    with front.open_database() as database:
        revocations.consume_one_time_access(
            database, access_lists.resolve_person(database, "Parcel").id
        )
    sync_door = deploy.sync_door

    def sync_and_disconnect_back(*arguments):
        result = sync_door(*arguments)
        (back.directory / OFFLINE_MARKER_FILE).touch()
        return result

    monkeypatch.setattr(deploy, "MAX_PARALLEL_DOORS", 1)
    monkeypatch.setattr(deploy, "sync_door", sync_and_disconnect_back)

    output = edgeface("people", "card", "Ada", "7", status=1)

    assert "back: now has revision" in output and "back: FAILED" in output
    assert "back (back): lacks the latest revision" in edgeface("people", "doors")

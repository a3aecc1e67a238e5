"""Tests that the device of a deleted or replaced door admits nobody."""

import copy
import shutil
import threading

import pytest

from edgeface.bundle.slot_index import read_index
from edgeface.protocol.client.known_doors import load_known_doors
from edgeface.site import doors
from edgeface.site.site_discovery import open_site
from edgeface.storage.door import identity
from tests.site.door_queries import parse_records, present_credential, read_codes
from tests.site.in_process_doors import CARD_READER, OFFLINE_MARKER_FILE


@pytest.fixture
def front(edgeface, add_door):
    """Return a door that admits Ada with card 7."""
    door = add_door("front")
    edgeface("people", "set", "Ada", "--mode", "card", "--card", "7")
    assert present_credential(door, "7") == "Ada"
    return door


@pytest.mark.parametrize(
    "command", [("door", "delete"), ("door", "delete", "--gone"), ("deploy", "--forget")]
)
def test_deleted_door_admits_nobody_until_it_is_added_again(
    edgeface, front, site_without_photos, command
):
    edgeface("revoke", "Bo")
    output = edgeface(*command, "front")
    assert present_credential(front, "7") is None
    assert "front: admits nobody" in output
    assert read_codes(edgeface, front) == {}
    assert (edgeface("door"), load_known_doors()) == ("", {})
    assert "has no site's access list" in edgeface("recover", "front", status=1)
    assert doors.push_access_list(site_without_photos, ["front"])[0].ok
    assert present_credential(front, "7") == "Ada"


def test_offline_door_is_reported_until_it_is_decommissioned(edgeface, front):
    (marker_path := front.directory / OFFLINE_MARKER_FILE).touch()
    assert "door delete front --gone" in edgeface("door", "delete", "front", status=1)
    assert parse_records(edgeface("door", "--json"))["front"]["is_deleted"]
    assert "may still admit people" in edgeface("people", "doors")
    assert "NOT IN FORCE at front" in edgeface("revoke", "Bo", status=1)
    marker_path.unlink()
    edgeface("revoke", "José")
    assert present_credential(front, "7") is None
    assert edgeface("door") == ""


@pytest.mark.parametrize("is_pending", [False, True])
def test_gone_option_removes_offline_door(edgeface, front, is_pending):
    (front.directory / OFFLINE_MARKER_FILE).touch()
    if is_pending:
        edgeface("door", "delete", "front", status=1)
    assert "removed without an empty access list" in edgeface("door", "delete", "front", "--gone")
    assert "no doors yet" in edgeface("revoke", "Ada")


def test_dry_run_leaves_door_in_service(edgeface, front):
    edgeface("door", "delete", "front", "--dry-run")
    assert present_credential(front, "7") == "Ada"
    assert edgeface("door") == "front: front\n"


@pytest.mark.parametrize("is_restored", [False, True])
def test_move_decommissions_old_device_and_keeps_its_revocations(
    edgeface, front, new_door, tmp_path, is_restored
):
    spare = new_door("spare", door={"name": "front"}, reader=CARD_READER)
    if is_restored:  # `spare` then has the key of `front`
        edgeface("backup", tmp_path / "door.backup", at=front)
        edgeface("restore", tmp_path / "door.backup", at=spare)
    edgeface("revoke", "Bo", at=front)
    edgeface("deploy")
    edgeface("door", "move", "front", "spare")
    edgeface("restore", "--confirm", at=spare)
    assert [present_credential(door, "7") for door in (front, spare)] == [None, "Ada"]
    assert read_codes(edgeface, spare)["Bo"] == "revoked"
    assert edgeface("door") == "front: spare\n"


@pytest.mark.parametrize("keeps_old_address", [False, True])
def test_move_to_new_address_of_same_device_keeps_it_in_service(
    edgeface, front, tmp_path, keeps_old_address
):
    shutil.move(front.directory, tmp_path / "device")
    (tmp_path / "alias").symlink_to(tmp_path / "device")
    front.directory.symlink_to(tmp_path / "device")
    if not keeps_old_address:
        front.directory.unlink()
        (front.directory / OFFLINE_MARKER_FILE).mkdir(parents=True)
        (front.directory / "state").symlink_to(tmp_path / "device/state")
        front.config_path = tmp_path / "device/door.toml"
    edgeface("door", "move", "front", "alias")
    assert present_credential(front, "7") == "Ada"
    assert edgeface("door") == "front: alias\n"


def test_move_to_sd_card_clone_decommissions_original(edgeface, front, tmp_path, monkeypatch):
    compute_device_id, serial_lock = identity.compute_device_id, threading.Lock()
    monkeypatch.setattr(identity, "SERIAL_NUMBER_PATH", tmp_path / "serial-number")

    def compute_id_on_own_board(database):
        with serial_lock:
            identity.SERIAL_NUMBER_PATH.write_text(str(database.path))
            return compute_device_id(database)

    monkeypatch.setattr(identity, "compute_device_id", compute_id_on_own_board)
    edgeface("revoke", "Bo")
    clone = copy.copy(front)
    clone.directory = shutil.copytree(front.directory, tmp_path / "clone")
    clone.config_path, clone.state_dir = clone.directory / "door.toml", clone.directory / "state"
    edgeface("door", "move", "front", "clone")
    assert present_credential(front, "7") is None
    assert present_credential(clone, "7") == "Ada"


def test_move_to_mistyped_address_leaves_device_in_service(edgeface, front, tmp_path):
    (tmp_path / "frnot" / OFFLINE_MARKER_FILE).mkdir(parents=True)
    assert "stays in service" in edgeface("door", "move", "front", "frnot", status=1)
    edgeface("revoke", "Bo", status=1)
    assert read_codes(edgeface, front) == {"Ada": None, "Bo": "revoked", "José": None}
    edgeface("door", "move", "front", "front")
    assert edgeface("door") == "front: front\n"
    assert present_credential(front, "7") == "Ada"


def test_rename_after_move_to_mistyped_address_leaves_device_in_service(edgeface, front, tmp_path):
    (tmp_path / "frnot" / OFFLINE_MARKER_FILE).mkdir(parents=True)
    edgeface("door", "move", "front", "frnot", status=1)
    assert "stays in service" in edgeface("door", "rename", "front", "main", status=1)
    assert present_credential(front, "7") == "Ada"


def test_move_to_device_that_rejects_access_list_leaves_old_device_in_service(
    edgeface, front, new_door, tmp_path
):
    new_door("spare", door={"name": "front"}, reader=CARD_READER)
    (tmp_path / "other").mkdir()
    assert doors.update_doors(open_site(tmp_path / "other", "test"), ["spare"])[0].ok
    edgeface("door", "move", "front", "spare", "--photos", tmp_path / "photos", status=1)
    assert present_credential(front, "7") == "Ada"


def test_removing_second_address_of_renamed_device_leaves_it_in_service(
    edgeface, front, site_without_photos, tmp_path
):
    (tmp_path / "alias").symlink_to(front.directory)
    assert doors.push_access_list(site_without_photos, ["alias"])[0].ok
    config_text = front.config_path.read_text()
    front.config_path.write_text(config_text.replace('name = "front"', 'name = "main"'))
    assert "stays in service" in edgeface("deploy", "--forget", "alias")
    assert present_credential(front, "7") == "Ada"


@pytest.mark.parametrize("is_renamed", [False, True])
def test_other_door_at_deleted_address_stays_in_service_and_deletion_stays_pending(
    edgeface, front, add_door, tmp_path, is_renamed
):
    back = add_door("back")
    (back.directory / OFFLINE_MARKER_FILE).touch()
    edgeface("door", "delete", "back", status=1)
    # The device of `front` now answers only at the address `back`.
    shutil.rmtree(back.state_dir)
    back.state_dir.symlink_to(front.state_dir)
    config_text = front.config_path.read_text()
    back.config_path.write_text(
        config_text.replace('name = "front"', 'name = "main"') if is_renamed else config_text
    )
    (back.directory / OFFLINE_MARKER_FILE).rename(front.directory / OFFLINE_MARKER_FILE)
    output = edgeface("revoke", "Bo", status=1)
    assert present_credential(front, "7") == "Ada"
    assert "back is deleted, but admits people" in output


def test_old_site_database_does_not_repeat_cancelled_deletion(edgeface, front, site_without_photos):
    (marker_path := front.directory / OFFLINE_MARKER_FILE).touch()
    edgeface("door", "delete", "front", status=1)
    marker_path.unlink()
    old_content = (database_path := site_without_photos.state_dir / "register.db").read_bytes()
    doors.add_door(site_without_photos, "front")
    edgeface("revoke", "Bo")
    database_path.write_bytes(old_content)
    assert "edgeface recover front" in edgeface("revoke", "José", status=1)
    assert present_credential(front, "7") == "Ada"
    edgeface("recover", "front")
    assert read_codes(edgeface, front) == {"Ada": None, "Bo": "revoked", "José": "revoked"}


def test_device_that_joined_another_site_is_left_unchanged(edgeface, front, tmp_path):
    photos_option = "--photos", tmp_path / "photos"
    (marker_path := front.directory / OFFLINE_MARKER_FILE).touch()
    edgeface("door", "delete", "front", status=1)
    marker_path.unlink()
    (tmp_path / "other").mkdir()
    other_site = open_site(tmp_path / "other", "test")
    edgeface("people", "add", "Cy", "--mode", "card", "--card", "8", "--photos", tmp_path / "other")
    assert doors.update_doors(other_site, ["front"], replace=True)[0].ok
    assert "another site" in edgeface("revoke", "Bo", *photos_option)
    assert present_credential(front, "8") == "Cy"
    assert edgeface("door", *photos_option) == ""
    assert "front" in load_known_doors()


@pytest.mark.slow
def test_deleted_door_has_no_faces_and_old_bundle_grants_nothing(
    edgeface, site, front_door, get_authorized_names
):
    edgeface("deploy", site.bundle, "front")
    edgeface("door", "delete", "front")
    assert read_index(front_door.state_dir).current is None
    edgeface("install", site.bundle, at=front_door)
    assert get_authorized_names(front_door) == set()
    marker_path = front_door.directory / OFFLINE_MARKER_FILE
    edgeface("deploy", site.bundle, "front")
    marker_path.touch()
    edgeface("door", "delete", "front", status=1)
    marker_path.unlink()
    edgeface("deploy", site.bundle, "front")  # cancels the deletion
    assert get_authorized_names(front_door) == {"Grace", "Linus"}

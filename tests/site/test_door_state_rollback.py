"""Tests that the next sync detects and repairs an old image of a door's state directory."""

import re
import shutil

import pytest

from tests.site.door_queries import present_credential, read_codes


@pytest.fixture
def front(add_door):
    return add_door("front")


def save_image(door):
    """Copy the state directory of `door`, and return a function that restores the copy."""
    image_directory = shutil.copytree(door.state_dir, door.directory / "image")

    def restore_image():
        shutil.rmtree(door.state_dir)
        shutil.copytree(image_directory, door.state_dir)

    return restore_image


@pytest.mark.parametrize("command", [("deploy",), ("people", "doors")])
def test_reported_revocation_survives_old_image(edgeface, front, command):
    restore_image = save_image(front)
    edgeface("revoke", "Bo", at=front)
    edgeface(*command)
    restore_image()
    edgeface("revoke", "José", at=front)  # the door's change count is now as before
    assert "old image" in edgeface("deploy", status=1)
    assert read_codes(edgeface, front)["Ada"] is not None
    edgeface("restore", "--confirm", at=front)
    edgeface("deploy")
    assert read_codes(edgeface, front) == {"Ada": None, "Bo": "revoked", "José": "revoked"}


def test_unreported_use_of_one_time_pin_is_not_repeated(edgeface, front):
    restore_image = save_image(front)
    pin = re.search(r"PIN (\d{8})", edgeface("delivery", "add", "Parcel"))[1]
    assert present_credential(front, pin, "pin") == "Parcel"
    restore_image()
    edgeface("deploy", status=1)
    assert present_credential(front, pin, "pin") is None
    assert "'Parcel' is cancelled" in edgeface("restore", "--confirm", at=front)
    assert present_credential(front, pin, "pin") is None


def test_reinstatement_at_door_is_not_taken_for_data_loss(edgeface, front):
    edgeface("revoke", "Bo", at=front)
    edgeface("deploy")
    edgeface("revoke", "Bo", "--undo", at=front)
    edgeface("deploy")
    assert read_codes(edgeface, front)["Bo"] is None


@pytest.mark.parametrize("is_database_lost", [False, True])
def test_restored_backup_gets_revocations_without_second_lockout(
    edgeface, front, tmp_path, is_database_lost
):
    edgeface("backup", tmp_path / "door.backup", at=front)
    edgeface("revoke", "Bo", at=front)
    edgeface("deploy")
    for path in front.state_dir.glob("door.db*") if is_database_lost else ():
        path.unlink()
    edgeface("restore", tmp_path / "door.backup", "--replace", at=front)
    edgeface("restore", "--confirm", "--anyway", at=front)
    edgeface("deploy")
    assert read_codes(edgeface, front) == {"Ada": None, "Bo": "revoked", "José": None}

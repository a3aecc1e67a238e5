"""`edgeface recover`: merges a door's access list into a stale or lost site database."""

import shutil

import pytest

from edgeface.access.card_blocks import find_block_hashes
from edgeface.common.photo_directory import is_consent_withdrawn
from edgeface.storage.door import access_lists
from tests.site.in_process_doors import OFFLINE_MARKER_FILE

pytestmark = pytest.mark.slow
CARDS = ("1001", "1002", "1003", "1004")


def add_card_holder(edgeface, name, card, status=0):
    edgeface("people", "add", name, "--card", card, "--mode", "card", status=status)


def read_door_list(door):
    with door.open_database() as database:
        return access_lists.export_access_list(database)


def read_rights(door):
    door_list = read_door_list(door)
    return (
        {entry.id: entry for entry in door_list.members},
        door_list.groups,
        door_list.holidays,
        door_list.erased,
        [bool(find_block_hashes(card, door_list.blocked_cards)) for card in CARDS],
    )


@pytest.mark.parametrize("loss", ["old backup", "no hidden files"])
def test_recovery_changes_no_rights(edgeface, site, front_door, loss):
    edgeface("deploy", site.bundle, "front")
    site.add_person_photos("Erin", 3)
    edgeface("deploy", "--train")
    add_card_holder(edgeface, "Cy", "1001")
    restore_site = site.back_up()
    edgeface("people", "card", "Cy", "1002")
    edgeface("people", "card", "Cy", "1003", "--add")
    edgeface("erase", "Erin", "--delete-photos")
    edgeface("people", "rename", "Linus", "Linus T")
    edgeface("revoke", "Linus T")
    add_card_holder(edgeface, "Di", "1004")
    edgeface("delivery", "add", "Parcel", "--for", "1d")
    edgeface("group", "set", "members", "--doors", "all", "--hours", "always", "--everyone")
    edgeface("people", "set", "Grace", "--expires", "2999-01-01")
    expected_rights = read_rights(front_door)
    restore_site()
    if loss == "no hidden files":
        site.delete_hidden_files()

    edgeface("recover", "front")

    assert read_rights(front_door) == expected_rights
    assert is_consent_withdrawn(site.photo_directory / "Erin")
    edgeface("deploy")
    site.train()
    edgeface("deploy")
    assert read_rights(front_door) == expected_rights
    assert set(site.read_enrolled_people()) == {"Grace", "Linus T"}
    assert [
        delivery.name
        for delivery in site.open_site().read_snapshot().people.values()
        if delivery.is_delivery
    ] == ["Parcel"]
    assert "already has every change" in edgeface("recover", "front")


def test_recovery_keeps_restrictions_from_both_copies(
    edgeface, site, front_door, new_door, get_authorized_names
):
    back_door = new_door("back", door={"name": "Back"})
    edgeface("deploy", site.bundle, "front", "back")
    add_card_holder(edgeface, "Cy", "1001")
    restore_site = site.back_up()
    edgeface("enrol", "Ada", *site.list_sample_images(0), "--consent", "--deploy")
    (front_door.directory / OFFLINE_MARKER_FILE).touch()
    edgeface("revoke", "Linus", status=1)
    (front_door.directory / OFFLINE_MARKER_FILE).unlink()
    restore_site()
    assert "recover" in edgeface("revoke", "Grace", status=1)
    edgeface("people", "set", "Cy", "--expires", "2020-01-01", status=1)
    add_card_holder(edgeface, "Di", "1002", status=1)

    output = edgeface("recover", "front", status=1)
    assert "NOT IN FORCE at back" in output and "the photos of Ada are not in" in output
    edgeface("recover", "back")

    assert get_authorized_names(front_door) == get_authorized_names(back_door) == {"Ada", "Di"}


def test_stale_roster_does_not_undo_recovery(edgeface, site, front_door, get_authorized_names):
    site.write_roster("name,expires\nGrace,2999-01-01\nLinus,2999-01-01\n")
    site.train()
    edgeface("deploy", site.bundle, "front")
    restore_site = site.back_up()
    site.write_roster(current_roster := "name,expires\nGrace,2998-01-01\n")
    edgeface("deploy")
    restore_site()

    edgeface("recover", "front")

    assert "may be older" in edgeface("deploy", status=1)
    assert get_authorized_names(front_door) == {"Grace"}
    site.write_roster(current_roster)
    edgeface("deploy")
    site.write_roster("name,expires\nGrace,\nLinus,\n")
    edgeface("deploy")
    assert get_authorized_names(front_door) == {"Grace", "Linus"}


def test_door_of_another_site_is_rejected(edgeface, site, front_door, tmp_path):
    assert "has no site's access list" in edgeface("recover", "front", status=1)
    edgeface("deploy", site.bundle, "front")
    other_directory = tmp_path / "other/photos"
    shutil.copytree(
        site.photo_directory / "Grace", other_directory / "Zed", ignore=shutil.ignore_patterns(".*")
    )
    expected_output = edgeface("people", "--photos", other_directory)

    assert "another site" in edgeface("recover", "front", "--photos", other_directory, status=1)

    assert edgeface("people", "--photos", other_directory) == expected_output


def test_face_without_photos_keeps_access_and_blocks_training(
    edgeface, site, front_door, get_authorized_names
):
    edgeface("deploy", site.bundle, "front")
    restore_site = site.back_up()
    site.add_person_photos("Erin", 3)
    site.add_person_photos("Finn", 4)
    edgeface("deploy", "--train")
    restore_site()
    edgeface("recover", "front")

    assert "only the doors have the faces of Erin, Finn" in edgeface("deploy", "--train", status=1)
    assert get_authorized_names(front_door) == {"Grace", "Linus", "Erin", "Finn"}
    site.add_person_photos("Erin", 3)
    assert "faces of Finn," in site.train(expected_exit_code=1)
    edgeface("recover", "front", "--drop-missing-faces")
    edgeface("deploy", "--train")
    assert get_authorized_names(front_door) == {"Grace", "Linus", "Erin"}

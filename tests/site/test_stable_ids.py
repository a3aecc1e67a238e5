"""Tests that rules persist across door and group renames, and do not apply to a reused name."""

import re
import shutil

import pytest
from msgspec.structs import replace

from edgeface.protocol.client.connection import open_connection
from edgeface.site import doors, people
from edgeface.storage.door import access_lists
from tests.site.door_queries import (
    parse_records,
    present_credential,
    read_codes,
    set_configured_name,
)
from tests.site.in_process_doors import CARD_READER, OFFLINE_MARKER_FILE

FRONT_CODES = {"Ada": None, "Bo": "holiday", "José": "wrong_door", "Parcel": None}
NEW_DOOR_CODES = {"Ada": "wrong_door", "Bo": None, "José": "wrong_door", "Parcel": "wrong_door"}


@pytest.fixture
def front(edgeface, add_door):
    """Return a door used by a group, a holiday and a delivery. Its codes are `FRONT_CODES`."""
    door = add_door("front")
    edgeface("group", "set", "Makers", "--doors", "front", "--hours", "always", "--add", "Ada")
    edgeface("group", "set", "Guests", "--doors", "all", "--hours", "always", "--add", "Bo")
    period = "2001-01-01", "2999-01-01"
    edgeface("holiday", "add", "Works", *period, "--doors", "front", "--groups", "Guests")
    door.pin = re.search(r"PIN (\d{8})", edgeface("delivery", "add", "Parcel"))[1]
    assert read_codes(edgeface, door) == FRONT_CODES
    return door


@pytest.mark.parametrize("location", ["door.toml", "site"])
def test_renamed_door_keeps_rules_and_reused_name_inherits_none(
    edgeface, front, add_door, location
):
    if location == "site":
        assert "access" not in edgeface("door", "rename", "front", "Main").replace(
            "access list", ""
        )
    else:
        set_configured_name(front, "Main")
        assert read_codes(edgeface, front) == FRONT_CODES  # before the rename is synced
        edgeface("deploy")
    namesake = add_door("annex", name="front")
    assert read_codes(edgeface, front) == FRONT_CODES
    assert read_codes(edgeface, namesake) == NEW_DOOR_CODES
    assert [present_credential(door, front.pin, "pin") for door in (namesake, front)] == [
        None,
        "Parcel",
    ]
    assert parse_records(edgeface("group", "--json"))["Makers"]["doors"] == ["Main"]
    ada = parse_records(edgeface("people", "--json"))["Ada"]
    assert ada["access"] == {"Main": None, "front": "wrong_door"}


def test_door_renamed_to_name_in_use_keeps_its_own_rules(edgeface, front, add_door):
    back = add_door("back")
    set_configured_name(back, "front")
    assert "keeps its rules and the name 'back'" in edgeface("deploy")
    assert read_codes(edgeface, back) == NEW_DOOR_CODES
    assert "already exists" in edgeface("door", "rename", "back", "FRONT", status=1)


def test_rule_cannot_name_unknown_door(edgeface, front, add_door, tmp_path):
    (sheet := tmp_path / "members.csv").write_text("name,doors\nAda,shop\n")
    for command in (
        ("group", "set", "Makers", "--doors", "shop"),
        ("holiday", "add", "Closed", "2030-01-01", "--doors", "shop"),
        ("people", "set", "Ada", "--doors", "shop"),
        ("delivery", "add", "Post", "--reusable", "--doors", "shop"),
        ("people", "import", sheet),
    ):
        assert "unknown door name 'shop'" in edgeface(*command, status=1)
    edgeface("door", "add", "Shop")
    edgeface("group", "set", "Makers", "--doors", "shop")
    assert edgeface("door") == "front: front\nShop: not connected yet\n"
    shop = add_door("shop", name="Door")
    assert read_codes(edgeface, shop)["Ada"] == "wrong_door"
    set_configured_name(shop, "shop")
    edgeface("deploy")
    assert read_codes(edgeface, shop)["Ada"] is None
    assert edgeface("door") == "front: front\nshop: shop\n"


def test_door_with_two_addresses_has_one_id(edgeface, add_door, site_without_photos, monkeypatch):
    monkeypatch.setattr("edgeface.protocol.client.deploy.MAX_PARALLEL_DOORS", 1)
    edgeface("group", "set", "Makers", "--doors", "front", "--hours", "always", "--everyone")
    door = add_door("pi", name="Door")
    door.directory.with_name("pi.local").symlink_to(door.directory)
    doors.push_access_list(site_without_photos, ["pi.local"])
    set_configured_name(door, "front")
    edgeface("deploy")
    assert edgeface("door") == "front: pi, pi.local\n"
    assert read_codes(edgeface, door)["Ada"] is None
    edgeface("deploy", "--forget", "pi.local")


def test_sync_over_open_connection_does_not_add_deleted_door(site_without_photos, add_door):
    add_door("back")
    with open_connection("back") as connection:
        doors.remove_door(site_without_photos, "back")
        doors.decommission_doors(site_without_photos, ["back"])
        result = doors.sync_connected_door(
            site_without_photos, connection, "back", with_bundle=False
        )
    assert not result.ok
    assert site_without_photos.read_snapshot().doors == {}


def test_deletion_is_rejected_until_rules_are_reassigned(edgeface, front, add_door):
    for command in (("door", "delete", "front"), ("deploy", "--forget", "front")):
        output = edgeface(*command, status=1)
        assert "group 'Makers', holiday 'Works', delivery 'Parcel'" in output
    assert "holiday 'Works'" in edgeface("group", "delete", "Guests", status=1)
    edgeface("holiday", "delete", "Works")
    edgeface("delivery", "cancel", "Parcel")
    edgeface("group", "set", "Makers", "--doors", "none")
    edgeface("door", "delete", "front")
    assert "loses access: Bo" in edgeface("group", "delete", "Guests")
    assert edgeface("door") == ""
    edgeface("group", "set", "Guests", "--doors", "all", "--hours", "always")
    assert read_codes(edgeface, add_door("annex", name="front"))["Bo"] == "wrong_door"


def test_replacement_gets_rules_only_through_move(edgeface, front, new_door, site_without_photos):
    (front.directory / OFFLINE_MARKER_FILE).touch()
    spare = new_door("spare", door={"name": "front"}, reader=CARD_READER)
    (result,) = doors.push_access_list(site_without_photos, ["spare"])
    assert "edgeface door move" in result.results[-1].summary
    edgeface("door", "move", "front", "spare", "--gone")
    assert read_codes(edgeface, spare) == FRONT_CODES | {"Parcel": "used_up"}
    assert edgeface("door") == "front: spare\n"


def test_unmatched_device_at_known_address_is_rejected(edgeface, front):
    for path in front.state_dir.glob("door.db*"):
        path.unlink()
    set_configured_name(front, "Main")
    assert "edgeface door move" in edgeface("deploy", status=1)
    edgeface("door", "move", "front", "front")
    edgeface("restore", "--confirm", at=front)
    assert read_codes(edgeface, front) == FRONT_CODES | {"Parcel": "used_up"}


@pytest.mark.slow
def test_training_reports_no_change_after_renames(edgeface, untrained_site):
    options = "--doors", "front", "--hours", "always", "--everyone"
    edgeface("group", "set", "Makers", *options, "--photos", untrained_site.photo_directory)
    edgeface("people", "set", "Grace", "--doors", "front")
    assert "gains access: Grace, Linus" in untrained_site.train()
    edgeface("group", "rename", "Makers", "Crafts")
    edgeface("door", "rename", "front", "Main")
    assert not re.search("gains access|restrictions change", untrained_site.train())


def test_copy_of_door_under_another_name_is_a_new_door(
    edgeface, front, new_door, site_without_photos
):
    clone = new_door("clone", door={"name": "shop"}, reader=CARD_READER)
    shutil.copytree(front.state_dir, clone.state_dir, dirs_exist_ok=True)
    assert not doors.push_access_list(site_without_photos, ["clone"])[0].ok
    edgeface("door", "add", "shop")
    assert doors.push_access_list(site_without_photos, ["clone"])[0].ok
    assert read_codes(edgeface, clone) == NEW_DOOR_CODES
    assert read_codes(edgeface, front) == FRONT_CODES


def test_door_without_connection_keeps_id_from_bundle(edgeface, site_without_photos, new_door):
    edgeface("group", "set", "Makers", "--doors", "front", "--hours", "always", "--add", "Ada")
    door = new_door(door={"name": "Front"})
    for name in ("Front", "Main"):
        set_configured_name(door, name)
        with door.open_database() as database:
            access_list = site_without_photos.read_access_list()
            access_lists.replace_access_list(database, access_list, "test", name)
        assert read_codes(edgeface, door)["Ada"] is None


def test_unchanged_roster_follows_renames(edgeface, front, add_door, site_without_photos):
    roster = site_without_photos.photo_directory / "roster.csv"
    roster.write_text("name,groups,doors\nAda,makers,front\nBo,Guests,\n")
    edgeface("deploy")
    assert "the roster row of 'Ada'" in edgeface("group", "delete", "Makers", status=1)
    edgeface("group", "rename", "Makers", "Crafts")
    edgeface("group", "rename", "Guests", "Makers")
    edgeface("door", "rename", "front", "Main")
    namesake = add_door("annex", name="front")
    revision_number = site_without_photos.read_revision_number()
    edgeface("deploy")
    assert site_without_photos.read_revision_number() == revision_number
    for door, expected_codes in ((front, FRONT_CODES), (namesake, NEW_DOOR_CODES)):
        assert read_codes(edgeface, door) == expected_codes | {"José": "unlisted"}
    for row in ("Ada,Crafts,Main", "Ada,Makers,front"):
        roster.write_text(f"name,groups,doors\n{row}\n")
        edgeface("deploy")
    assert [read_codes(edgeface, door)["Ada"] for door in (front, namesake)] == ["wrong_door", None]


def test_recovery_matches_doors_and_groups_by_id(edgeface, front, site_without_photos, tmp_path):
    photo_directory = site_without_photos.photo_directory
    shutil.copytree(photo_directory, tmp_path / "backup")
    edgeface("door", "rename", "front", "Main")
    edgeface("group", "rename", "Makers", "Crafts")
    edgeface("group", "set", "Makers", "--doors", "all", "--hours", "always", "--add", "José")
    shutil.rmtree(photo_directory)
    (tmp_path / "backup").rename(photo_directory)
    edgeface("people", "add", "Cy", "--mode", "card", "--card", "7", "--groups", "Makers", status=1)
    edgeface("recover", "front")
    assert parse_records(edgeface("people", "--json"))["Cy"]["groups"] == ["Crafts"]
    assert edgeface("door") == "Main: front\n"
    assert read_codes(edgeface, front) == FRONT_CODES | {"Cy": None, "José": None}


def test_door_is_out_of_date_until_it_has_its_new_id(edgeface, add_door):
    door = add_door("annex")
    edgeface("door", "add", "Lab")
    edgeface("holiday", "add", "Works", "2001-01-01", "2999-01-01", "--doors", "Lab")
    (marker_path := door.directory / OFFLINE_MARKER_FILE).touch()
    edgeface("door", "move", "Lab", "annex", status=1)
    marker_path.unlink()
    assert "up to date" not in edgeface("people", "doors")
    edgeface("deploy")
    assert read_codes(edgeface, door)["Ada"] == "holiday"


def test_door_renamed_to_declared_name_is_out_of_date(edgeface, add_door):
    door = add_door("annex")
    edgeface("door", "add", "Lab")
    edgeface("holiday", "add", "Works", "2001-01-01", "2999-01-01", "--doors", "Lab")
    set_configured_name(door, "Lab")
    assert "up to date" not in edgeface("people", "doors")


def share_door_id(site):
    """Give all doors of `site` one id, as the migration does if a rule uses their common name."""
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        door_id, name = next(iter(snapshot.door_names.items()))
        snapshot.door_names = {door_id: name}
        snapshot.doors = {key: replace(door, id=door_id) for key, door in snapshot.doors.items()}


@pytest.mark.parametrize("has_shared_id", [False, True])
def test_stored_pin_for_doors_of_one_name_is_cancelled(
    edgeface, site_without_photos, add_door, has_shared_id
):
    namesakes = [add_door(address, name="Door") for address in ("front", "back")]
    if has_shared_id:
        share_door_id(site_without_photos)
    with site_without_photos.open_transaction() as transaction:  # as release 0.2.0 stored it
        parcel = people.add_person_in_transaction(transaction, "Parcel")
        parcel = transaction.update_person(parcel, is_delivery=True, once=True)
        people.apply_edit(transaction, parcel, people.PersonEdit(mode="pin", pin="12345678"))
    assert "cancelled, because several doors are named Door" in edgeface("revoke", "Bo")
    for door in namesakes:
        assert read_codes(edgeface, door)["Bo"] == "revoked"
        assert present_credential(door, "12345678", "pin") is None


def test_doors_with_one_id_are_not_renamed_together(edgeface, site_without_photos, add_door):
    front, back = (add_door(address, name="Door") for address in ("front", "back"))
    share_door_id(site_without_photos)
    assert "another `[door] name`" in edgeface("door", "rename", "back", "Lab", status=1)
    set_configured_name(back, "Lab")
    edgeface("deploy")
    edgeface("people", "set", "Ada", "--doors", "Lab")
    assert [read_codes(edgeface, door)["Ada"] for door in (front, back)] == ["wrong_door", None]


def test_move_to_second_address_of_another_door_is_refused(edgeface, front, tmp_path):
    (tmp_path / "alias").symlink_to(front.directory)
    edgeface("door", "add", "Lab")
    assert "is the door 'front'" in edgeface("door", "move", "Lab", "alias", status=1)
    assert read_codes(edgeface, front) == FRONT_CODES

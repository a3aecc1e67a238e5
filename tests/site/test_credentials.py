"""Tests of card and one-time PIN states, from the commands to a door's decision."""

import dataclasses
import json
import re
import shutil
from contextlib import closing

import pytest
from msgspec import structs

from edgeface.access.card_blocks import hash_card, hash_erased_card
from edgeface.access.credentials import Credential
from edgeface.access.policy import AccessPolicy
from edgeface.access.recognition_events import RecognitionEvent, RecognitionResult
from edgeface.config.file import load_config
from edgeface.service.clock import WallClock
from edgeface.service.repository import DoorRepository
from edgeface.site import doors, people
from edgeface.site.site_discovery import open_site
from edgeface.storage.door import access_lists, revocations
from edgeface.storage.site import card_states
from tests.site.door_queries import present_credential
from tests.site.in_process_doors import CARD_READER, use_in_process_doors


@pytest.fixture
def front(edgeface, add_door):
    """Return a door that grants access to Cy with card 42."""
    door = add_door("front")
    edgeface("people", "add", "Cy", "--mode", "card", "--card", "0042")
    return door


def list_card_holders(door, *numbers):
    return [present_credential(door, number) for number in numbers]


def issue_pin(edgeface, *options, name="Parcel"):
    return re.search(r"PIN (\d{8})", edgeface("delivery", "add", name, *options))[1]


def consume_delivery(door):
    with door.open_database() as database:
        revocations.consume_one_time_access(
            database, access_lists.resolve_person(database, "Parcel").id
        )


def test_cards_are_added_blocked_and_replaced(edgeface, front):
    edgeface("people", "card", "Cy", "43", "--add")
    assert list_card_holders(front, "42", "43") == ["Cy", "Cy"]
    edgeface("card", "block", "42")
    assert list_card_holders(front, "42", "43") == [None, "Cy"]
    assert json.loads(edgeface("people", "list", "43", "--json"))["cards"] == ["43"]
    edgeface("card", "unblock", "042")
    assert list_card_holders(front, "42", "43") == ["Cy", "Cy"]
    edgeface("people", "card", "Cy", "44")
    assert list_card_holders(front, "42", "43", "44") == [None, None, "Cy"]
    assert edgeface("card") == "0042: replaced (Cy)\n43: replaced (Cy)\n"
    assert "card unblock NUMBER" in edgeface("people", "card", "Bo", "43", status=1)
    assert "not blocked" in edgeface("card", "unblock", "44", status=1)
    assert "1 to 20 digits" in edgeface("card", "block", "4x", status=1)


def test_unchanged_spreadsheet_does_not_reactivate_replaced_card(edgeface, front, tmp_path):
    (sheet := tmp_path / "members.csv").write_text("name,mode,card\nCy,card,42\nDee,card,50\n")
    edgeface("people", "set", "Cy", "--card", "43")
    assert "line 2: the card is blocked" in edgeface("people", "import", sheet, status=1)
    assert list_card_holders(front, "42", "43", "50") == [None, "Cy", "Dee"]


def test_row_that_claims_additional_card_is_rejected_alone(edgeface, front, tmp_path):
    edgeface("people", "card", "Cy", "43", "--add")
    (sheet := tmp_path / "members.csv").write_text("name,mode,card\nDee,card,43\nEve,card,50\n")
    assert "cannot belong to both" in edgeface("people", "import", sheet, status=1)
    assert list_card_holders(front, "43", "50") == ["Cy", "Eve"]


def test_revoked_card_stays_blocked_until_reinstatement(edgeface, front):
    edgeface("people", "card", "Cy", "43", "--add")
    edgeface("revoke", "Cy")
    edgeface("card", "block", "43")
    assert "is blocked" in edgeface("people", "add", "Di", "--mode", "card", "--card", 42, status=1)
    edgeface("revoke", "Cy", "--undo")
    assert list_card_holders(front, "42", "43") == ["Cy", None]


def test_unblocked_card_of_revoked_person_can_be_reissued(edgeface, front):
    edgeface("revoke", "Cy")
    edgeface("card", "unblock", "42")
    edgeface("people", "add", "Dee", "--mode", "card", "--card", "42")
    assert present_credential(front, "42") == "Dee"


def test_only_card_of_former_member_can_be_reissued(edgeface, front):
    command = ("people", "add", "Dee", "--mode", "card", "--card", "42")
    assert "cannot belong to both" in edgeface(*command, status=1)
    edgeface("people", "set", "Cy", "--expires", "2020-01-01")
    edgeface(*command)
    assert "belongs to another member" in edgeface("people", "card", "Cy", "42", status=1)
    edgeface("people", "set", "Cy", "--expires", "never")
    assert present_credential(front, "42") == "Dee"


def test_card_revoked_at_door_stays_blocked_under_another_name(edgeface, front):
    edgeface("revoke", "Cy", at=front)
    edgeface("people", "set", "Cy", "--card", "none")
    output = edgeface("people", "add", "Dee", "--mode", "card", "--card", "42")
    assert "Dee: card is blocked" in output
    assert present_credential(front, "42") is None
    edgeface("card", "unblock", "42")
    assert present_credential(front, "42") == "Dee"


def test_erasure_keeps_block_without_card_number(edgeface, site_without_photos):
    edgeface("people", "add", "Cy", "--mode", "card", "--card", "987654321")
    edgeface("revoke", "Cy")
    edgeface("erase", "Cy")
    assert b"987654321" not in (site_without_photos.state_dir / "register.db").read_bytes()
    assert "is blocked" in edgeface("people", "card", "Bo", "987654321", status=1)


@pytest.mark.parametrize("action", ["revoke", "revoke at door", "replace", "block"])
def test_erasure_leaves_only_salted_hash_of_blocked_card(
    edgeface, site_without_photos, front, action
):
    argv = {"replace": ("people", "card", "Cy", 43), "block": ("card", "block", 42)}
    edgeface(*argv.get(action, ("revoke", "Cy")), at=front if action == "revoke at door" else None)
    edgeface("erase", "Cy")
    assert "is blocked" in edgeface("people", "card", "Bo", "042", status=1)
    for state_dir in (site_without_photos.state_dir, front.state_dir):
        content = b"".join(path.read_bytes() for path in state_dir.glob("*.db*"))
        assert hash_card("42").encode() not in content
    edgeface("card", "unblock", "42")
    edgeface("people", "add", "Dee", "--mode", "card", "--card", "42")
    assert present_credential(front, "42") == "Dee"


@pytest.mark.parametrize("is_checked_by_site", [True, False])
def test_erased_card_stays_blocked_at_new_site(
    edgeface, front, tmp_path, monkeypatch, is_checked_by_site
):
    edgeface("revoke", "Cy")
    edgeface("erase", "Cy")
    if not is_checked_by_site:
        monkeypatch.setattr(card_states, "_MAX_CARDS_CHECKED_ON_IMPORT", 0)
    (sheet := tmp_path / "members.csv").write_text("name,mode,card\nDee,card,42\nEve,card,50\n")
    edgeface("people", "import", sheet, "--photos", tmp_path / "new")
    new_site = open_site(tmp_path / "new", "test")
    doors.update_doors(new_site, ["front"], replace=True)
    assert list_card_holders(front, "42", "50") == [None, "Eve"]
    output = edgeface("people", "--photos", tmp_path / "new")
    assert ("Dee: card is blocked" in output) == is_checked_by_site


@pytest.mark.parametrize(
    "argv",
    [
        ("people", "card", "Bo", "7654321"),
        ("people", "card", "Bo", "7654322"),
        ("people", "card", "Bo", "7654321x"),
        ("card", "unblock", "7654321"),
    ],
)
def test_errors_omit_card_number(edgeface, site_without_photos, argv):
    edgeface("people", "card", "Ada", "7654321")
    edgeface("card", "block", "7654322")
    assert "765432" not in edgeface(*argv, status=1)


def test_clearing_card_unassigns_extra_cards(edgeface, front):
    edgeface("people", "card", "Cy", "43", "--add")
    edgeface("people", "set", "Cy", "--card", "none")
    assert list_card_holders(front, "42", "43") == [None, None]


@pytest.mark.slow
def test_revoked_card_stays_blocked_after_new_name_and_new_site(edgeface, site, new_door, tmp_path):
    door = new_door(reader=CARD_READER)
    roster_text = "name,mode,card\nGrace,face-or-card,7\nLinus,,\nCy {},card,42\n"
    site.write_roster(roster_text.format("Smith"))
    site.train()
    with use_in_process_doors(tmp_path):
        edgeface("deploy", site.bundle, "front")
        assert list_card_holders(door, "7", "42") == ["Grace", "Cy Smith"]
        edgeface("revoke", "Cy Smith")
        site.write_roster(roster_text.format("Jones"))
        edgeface("deploy")
        assert list_card_holders(door, "7", "42") == ["Grace", None]

        shutil.rmtree(site.photo_directory / ".edgeface-site")
        site.train("--new-site")
        edgeface("deploy", site.bundle, "front", "--replace")
        assert list_card_holders(door, "7", "42") == ["Grace", None]
        edgeface("card", "unblock", "42")
        assert present_credential(door, "42") == "Cy Jones"


def test_one_time_pin_opens_exactly_one_door(edgeface, add_door):
    pin = issue_pin(edgeface)
    front, back = add_door("front"), add_door("back")
    assert [present_credential(door, pin, "pin") for door in (front, back)] == ["Parcel", None]
    for options in ((), ("--doors", "front,back"), ("--doors", "side")):
        assert "exactly one door" in edgeface("delivery", "add", "Post", *options, status=1)
    pin = issue_pin(edgeface, "--reusable")
    assert [present_credential(door, pin, "pin") for door in (front, back)] == ["Parcel"] * 2


def test_reported_pin_stays_consumed_in_stale_door_database(edgeface, add_door, front, tmp_path):
    add_door("back")
    pin = issue_pin(edgeface, "--doors", "front")
    shutil.copytree(front.state_dir, tmp_path / "copy")
    consume_delivery(front)
    edgeface("people", "card", "Bo", "9")
    assert json.loads(edgeface("delivery", "--json"))["used"]
    assert edgeface("people", "doors").count("up to date") == 2
    shutil.rmtree(front.state_dir)
    (tmp_path / "copy").rename(front.state_dir)
    assert "old image" in edgeface("people", "card", "Bo", "10", status=1)
    edgeface("restore", "--confirm", at=front)
    assert list_card_holders(front, "42") == ["Cy"]
    assert present_credential(front, pin, "pin") is None


@pytest.mark.slow
def test_pin_stays_consumed_after_restore(edgeface, front, tmp_path):
    pin = issue_pin(edgeface)
    edgeface("backup", tmp_path / "front.backup", at=front)
    consume_delivery(front)
    edgeface("people", "card", "Bo", "9")
    shutil.rmtree(front.state_dir)
    edgeface("restore", tmp_path / "front.backup", at=front)
    edgeface("people", "card", "Bo", "10")
    edgeface("restore", "--confirm", at=front)
    assert present_credential(front, "42") == "Cy"
    assert present_credential(front, pin, "pin") is None


@pytest.mark.parametrize("recovery", ["restore", "restore anyway", "delete database", "new setup"])
def test_unreported_pin_use_survives_loss_of_door_database(edgeface, add_door, tmp_path, recovery):
    front, back = add_door("front"), add_door("back")
    if recovery == "restore anyway":  # a backup that lacks the PIN
        edgeface("backup", tmp_path / "front.backup", at=front)
    pin = issue_pin(edgeface, "--doors", "front")
    other_pin = issue_pin(edgeface, "--doors", "back", name="Post")
    if recovery == "restore":
        edgeface("backup", tmp_path / "front.backup", at=front)
    consume_delivery(front)
    for path in front.state_dir.glob("door.db*"):
        path.unlink()
    if recovery == "new setup":
        (front.state_dir / "records-version").unlink()
    elif recovery.startswith("restore"):
        edgeface("restore", tmp_path / "front.backup", at=front)
    output = ""
    if recovery == "restore anyway":
        output += edgeface("restore", "--confirm", "--anyway", at=front)
    output += edgeface("people", "card", "Bo", "9")
    output += edgeface("restore", "--confirm", at=front)

    assert "the one-time PIN of 'Parcel' is cancelled" in output
    assert present_credential(front, pin, "pin") is None
    assert present_credential(front, issue_pin(edgeface, "--doors", "front"), "pin") == "Parcel"
    assert present_credential(back, other_pin, "pin") == "Post"


def test_restore_over_intact_database_keeps_unused_pin(edgeface, front, tmp_path):
    pin = issue_pin(edgeface)
    edgeface("backup", tmp_path / "front.backup", at=front)
    edgeface("restore", tmp_path / "front.backup", at=front)
    edgeface("restore", "--confirm", at=front)
    assert present_credential(front, pin, "pin") == "Parcel"


@pytest.mark.parametrize(
    ("stored_doors", "expected_names"),
    [("all", [None, "Parcel"]), (("front", "back"), ["Parcel", None])],
)
def test_stored_pin_for_several_doors_is_restricted_to_one(
    edgeface, site_without_photos, add_door, stored_doors, expected_names
):
    all_doors = add_door("front"), add_door("back")
    pin = issue_pin(edgeface, "--doors", "front")
    # Release 0.2.0 stored any selection of doors.
    people.update_person(site_without_photos, "Parcel", people.PersonEdit(doors=stored_doors))
    assert "is restricted to the door" in edgeface("people", "card", "Bo", "9")
    assert [present_credential(door, pin, "pin") for door in all_doors] == expected_names


def test_one_time_pin_needs_one_of_several_unconnected_doors(edgeface, site_without_photos):
    for name in ("Lab", "Shop"):
        edgeface("door", "add", name)
    assert "exactly one door" in edgeface("delivery", "add", "Parcel", status=1)
    assert "only at Lab" in edgeface("delivery", "add", "Parcel", "--doors", "Lab")


def test_swapping_door_addresses_keeps_unused_one_time_pins(
    edgeface, add_door, site_without_photos, tmp_path
):
    front, back = add_door("front"), add_door("back")
    front_pin = issue_pin(edgeface, "--doors", "front")
    back_pin = issue_pin(edgeface, "--doors", "back", name="Post")
    for source, target in (("front", "spare"), ("back", "front"), ("spare", "back")):
        (tmp_path / source).rename(tmp_path / target)
    front, back = back, front
    doors.push_access_list(site_without_photos, ["front", "back"])
    assert not any(
        person.is_consumed for person in site_without_photos.read_snapshot().people.values()
    )
    assert present_credential(front, front_pin, "pin") == "Parcel"
    assert present_credential(back, back_pin, "pin") == "Post"


@pytest.mark.parametrize("is_blocked", [False, True])
def test_erased_holders_blocked_card_is_rejected_as_second_factor(
    edgeface, add_door, monkeypatch, is_blocked
):
    door = add_door("front", reader={"d0": 5, "d1": 6}, mode="face+card")
    edgeface("people", "add", "Cy", "--card", "42", "--mode", "face-or-card")
    config = load_config(door.config_path)
    with closing(DoorRepository(door.state_dir, WallClock(config.door))) as repository:
        database = repository.database
        person_id = access_lists.resolve_person(database, "Cy").id
        if is_blocked:
            block_hash = hash_erased_card("42", access_lists.get_site_id(database))
            database.query("INSERT INTO blocked_cards VALUES (?, 1)", block_hash)
        # The site has no photos, so enable face access in the door's copy of the entry.
        access = repository.get_effective_access(person_id)
        access = dataclasses.replace(access, member=structs.replace(access.member, mode="face"))
        monkeypatch.setattr(repository, "get_effective_access", lambda _: access)
        policy = AccessPolicy(config.build_rules(), repository)
        policy.handle_recognition(RecognitionEvent(1.0, 0, RecognitionResult.LIVE, person_id))
        actions = [
            decision.action for decision in policy.handle_credential(Credential(2.0, "card", "42"))
        ]
    assert ("unlock" in actions) != is_blocked


def test_erasure_salts_block_that_door_reported_without_holder(
    edgeface, add_door, site_without_photos
):
    door = add_door("front")
    edgeface("people", "set", "Ada", "--mode", "card", "--card", "42")
    edgeface("revoke", "Ada", at=door)
    edgeface("people", "set", "Ada", "--card", "none")  # the door blocks and reports card 42
    edgeface("deploy")
    assert hash_card("42") in site_without_photos.read_snapshot().blocked_cards
    edgeface("erase", "Ada")
    for path in (site_without_photos.state_dir / "register.db", door.state_dir / "door.db"):
        assert hash_card("42").encode() not in path.read_bytes()
    assert "blocked" in edgeface("people", "set", "Bo", "--mode", "card", "--card", "42", status=1)
    edgeface("card", "unblock", "42")
    edgeface("people", "set", "Bo", "--mode", "card", "--card", "42")
    assert present_credential(door, "42") == "Bo"


def test_erasure_is_logged_once_at_door(edgeface, add_door):
    door = add_door("front")
    edgeface("erase", "Ada")
    assert edgeface("log", at=door).count("a person was erased") == 1

"""Tests of admin errors that confuse one person, directory, roster or door with another."""

import json
import shutil

import pytest

from edgeface.bundle.slots import SlotManager
from edgeface.site import deliveries, membership, people, person_erasure
from edgeface.site.membership_entry import MembershipEntry
from edgeface.site.people import PersonEdit
from edgeface.storage.door import access_lists

pytestmark = pytest.mark.slow


def test_directory_moved_into_another_does_not_inherit_its_access(site, edgeface):
    site.add_person_photos("Bob", 3, (1, 2, 3, 4, 5, 6))
    site.train()
    edgeface("people", "set", "Bob", "--expires", "2020-01-01")
    (site.photo_directory / "Bob").rename(site.photo_directory / "Grace/Bob")
    for _ in range(2):
        assert "a different person" in site.train() and site.read_active_names() == {"Linus"}
    shutil.rmtree(site.photo_directory / "Grace/Bob")
    site.train()
    assert site.read_active_names() == {"Grace", "Linus"}


def test_changed_face_is_quarantined_until_admin_accepts_it(site, edgeface):
    for subject, expected_names in ((1, {"Grace", "Linus"}), (3, {"Linus"})):
        shutil.rmtree(site.photo_directory / "Grace")
        site.add_person_photos("Grace", subject, (7, 8, 9))
        site.train()
        assert site.read_active_names() == expected_names
    edgeface("people", "admit", "Grace")
    site.train()
    assert site.read_active_names() == {"Grace", "Linus"}


def test_archive_directory_or_second_name_does_not_bypass_restrictions(site, edgeface):
    edgeface("people", "set", "Linus", "--expires", "2020-01-01")
    (site.photo_directory / "former").mkdir()
    (site.photo_directory / "Grace").rename(site.photo_directory / "former/Grace")
    site.add_person_photos("Linus T", 2, (4, 5, 6))
    site.train()
    assert site.read_active_names() == {"Linus"}


def test_changing_recipe_does_not_reinstate_revoked_face(site, edgeface):
    edgeface("revoke", "Grace")
    shutil.rmtree(site.photo_directory / "Grace")
    site.add_person_photos("Gray", 1, (4, 5, 6))
    for recipe in ("deep", "lean"):
        site.train("--recipe", recipe)
        assert site.read_active_names() == {"Linus"}


def test_commands_do_not_fall_back_to_another_site_after_directory_move(
    site, local_door, edgeface, get_authorized_names, tmp_path
):
    edgeface("deploy", site.bundle, "local")
    shutil.copytree(site.photo_directory, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    edgeface("train", tmp_path / "copy", "-o", tmp_path / "copy.edgeface")
    site.photo_directory.rename(tmp_path / "members")
    for argv in (("people", "set", "Grace", "--hours", "never"), ("erase", "Grace")):
        assert "--photos" in edgeface(*argv, status=2)
    edgeface("revoke", "Grace", "--photos", tmp_path / "members")
    assert get_authorized_names(local_door) == {"Linus"}


def test_erasing_reused_name_preserves_renamed_persons_photos(site, edgeface):
    (site.photo_directory / "Grace").rename(site.photo_directory / "Grace H")
    site.add_person_photos("Grace", 3)
    edgeface("erase", "Grace", "--delete-photos")
    site.train()
    assert (
        site.read_active_names() == {"Grace H", "Linus"}
        and not (site.photo_directory / "Grace").exists()
    )


def test_separate_roster_per_bundle_is_rejected(site, edgeface, tmp_path):
    for name, hours in (("lab", "Mon 03:00-04:00"), ("hall", "always")):
        (tmp_path / f"{name}.csv").write_text(f"name,hours\nGrace,{hours}\n")
    site.train("--roster", tmp_path / "lab.csv")
    argv = "-o", tmp_path / "hall.edgeface", "--roster", tmp_path / "hall.csv"
    assert "one roster" in edgeface("train", site.photo_directory, *argv, status=1)
    assert (
        people.find_person(site.open_site().read_snapshot(), "Grace").access_attributes.schedule
        == "Mon 03:00-04:00"
    )


def test_roster_errors_are_rejected_and_rows_follow_renames(
    site, local_door, edgeface, get_authorized_names
):
    for heading in ("Not eligible", "\u26d4"):
        site.write_roster(f"name,{heading}\nGrace,x\n")
        assert "unknown columns" in site.train(expected_exit_code=1)
    site.write_roster("name,starts,Notes: paid\nGrace,0001-01-01,yes\nLinus,,\n")
    site.train()
    edgeface("deploy", site.bundle, "local")
    assert "move" in site.train("--no-roster", expected_exit_code=1)
    edgeface("people", "rename", "Grace", "Grace H")
    assert "roster" in edgeface("people", "add", "Grace", "--mode", "card", status=1)
    site.add_person_photos("Grace", 3)
    assert "row was for" in site.train(expected_exit_code=1)
    shutil.rmtree(site.photo_directory / "Grace")
    site.write_roster("name,starts\nGrace H,\n")
    edgeface("deploy")
    assert get_authorized_names(local_door) == {"Grace H"}


def test_holiday_rejects_unknown_door_and_follows_door_rename(
    site, local_door, edgeface, get_authorized_names
):
    edgeface("deploy", site.bundle, "local")
    holiday_argv = "holiday", "add", "Works", "2030-01-01", "--doors"
    assert "unknown door name" in edgeface(*holiday_argv, "Dor", status=1)
    edgeface(*holiday_argv, "door")
    local_door.configure(door={"name": "Front"})
    edgeface("deploy")
    assert not get_authorized_names(local_door, "2030-01-01T12:00", "Front")


def test_site_commands_clear_door_local_overrides(site, local_door, edgeface, get_authorized_names):
    edgeface("people", "set", "Linus", "--expires", "2020-01-01")
    edgeface("people", "add", "Pat", "--mode", "pin")
    edgeface("deploy", site.bundle, "local")
    edgeface("revoke", "Grace", at=local_door)
    edgeface("guest", "Linus", "--until", "2099-01-01", at=local_door)
    assert "has a local schedule" in edgeface("schedule", "Linus", "always")
    edgeface("revoke", "Grace", "--undo")
    edgeface("guest", "Linus", "--clear")
    assert get_authorized_names(local_door) == {"Grace", "Pat"}


def test_door_local_pin_for_pin_only_mode_must_be_long_and_unique(
    site, local_door, edgeface, monkeypatch
):
    edgeface("people", "add", "Pat", "--mode", "pin")
    edgeface("deploy", site.bundle, "local")
    for name, pin, expected_status in (
        ("Pat", "1234", 1),
        ("Grace", "123456", 0),
        ("Pat", "123456", 1),
        ("Pat", "654321", 0),
    ):
        monkeypatch.setattr("edgeface.cli.pin.read_secret", lambda _, pin=pin: pin)
        edgeface("pin", name, at=local_door, status=expected_status)
    with local_door.open_database() as database:
        assert access_lists.resolve_person(database, "Pat").pin


def test_rollback_persists_until_bundle_is_deployed_explicitly(site, local_door, edgeface):
    for _ in range(2):
        site.train()
        edgeface("deploy", site.bundle, "local")
    edgeface("rollback", at=local_door)
    previous_slot = SlotManager(local_door.state_dir).read_index().current
    assert "not sent again" in edgeface("deploy")
    assert SlotManager(local_door.state_dir).read_index().current == previous_slot
    edgeface("deploy", site.bundle, "local")
    assert SlotManager(local_door.state_dir).read_index().current != previous_slot


def test_erasure_reports_backups_and_covers_withdrawn_deliveries(
    site, local_door, edgeface, tmp_path
):
    edgeface("deploy", site.bundle, "local")
    edgeface("delivery", "add", "Jane Cleaner", "--reusable")
    edgeface("revoke", "Jane Cleaner", at=local_door)
    edgeface("delivery", "add", "Jane Cleaner")
    edgeface("delivery", "cancel", "Jane Cleaner")
    edgeface("backup", tmp_path / "door.backup", at=local_door)
    assert "door.backup" in edgeface("erase", "Jane Cleaner")
    assert "Jane" not in edgeface("log", at=local_door)
    assert not deliveries.list_deliveries(site.open_site().read_snapshot())


def test_membership_sync_does_not_restore_erased_person_under_another_name(site_without_photos):
    card_edit = PersonEdit(mode="card")
    membership.sync_membership(
        site_without_photos,
        [MembershipEntry("Ed O'Neil", card_edit), MembershipEntry("Dan", card_edit, "3")],
        is_complete=False,
    )
    people.update_person(site_without_photos, "Ada", PersonEdit(name="Ada K"))
    for name in ("Ed O'Neil", "Dan", "Ada K"):
        person_erasure.begin_erasure(site_without_photos, name)
    resubmitted_entries = [
        MembershipEntry("Ed O\u2019Neil", card_edit),
        MembershipEntry("Dan Jones", card_edit, "3"),
        MembershipEntry("Ada"),
    ]
    assert not membership.sync_membership(
        site_without_photos, resubmitted_entries, is_complete=False
    ).added_names


def test_membership_sync_can_reassign_name_but_import_cannot_drop_hours(site_without_photos):
    membership.sync_membership(
        site_without_photos,
        [MembershipEntry("Al", PersonEdit(schedule="Mon 03:00-04:00"), "1")],
        is_complete=False,
    )
    entries = [MembershipEntry("Al", external_id="9"), MembershipEntry("Al B", external_id="1")]
    assert membership.sync_membership(
        site_without_photos, entries, is_complete=False
    ).added_names == ["Al"]
    result = membership.import_roster(site_without_photos, b"name,days\nAl B,Mon\n")
    assert "hours" in result.rejected_rows[0].message and not result.changes


def test_face_in_two_directories_is_reported_until_one_is_removed(site, edgeface):
    def read_reason_codes():
        rows = map(json.loads, edgeface("people", "--json").splitlines())
        return {row["name"]: row["code"] for row in rows}

    site.add_person_photos("Gray", 1, (4, 5, 6))
    site.train()
    assert read_reason_codes() == dict.fromkeys(("Grace", "Gray"), "duplicate_face") | {
        "Linus": None
    }
    assert "face is also enrolled as Gray" in edgeface("people", "list", "Grace")
    edgeface("people", "set", "Gray", "--mode", "face-or-card", "--card", "7")
    assert read_reason_codes()["Gray"] is None
    shutil.rmtree(site.photo_directory / "Gray")
    site.train()
    assert read_reason_codes()["Grace"] is None

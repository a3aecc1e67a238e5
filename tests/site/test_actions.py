"""Tests of the admin actions, called as the console and the API call them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from edgeface.access.access_list import Group, Holiday
from edgeface.common.errors import EdgefaceError
from edgeface.site import deliveries, groups, membership, people, person_erasure
from edgeface.site.member_list import ListTooShortError
from edgeface.site.membership_entry import MembershipEntry
from edgeface.site.people import ConflictError, PersonEdit
from edgeface.site.source_import import refresh_site


def get_active_names(site):
    return {
        member.name
        for member in site.read_access_list().members
        if member.status == "active" and member.groups
    }


def test_actions_do_not_import_trainer():
    modules = "people, groups, deliveries, membership, enrolment, person_erasure, doors"
    modules += ", publishing, site_discovery"
    script = f"from edgeface.site import {modules}; import sys; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not [
        name for name in loaded_modules if name.startswith(("edgeface.train", "scipy", "onnx"))
    ]


def test_each_change_creates_revision_and_journal_entry(site_without_photos):
    before = site_without_photos.read_access_list()
    people.update_person(
        site_without_photos.copy_with_actor("console:kim"),
        "ada",
        PersonEdit(card="0042", pin="1234"),
    )
    after, (entry, *_) = site_without_photos.read_access_list(), site_without_photos.read_journal()
    assert (after.number, after.history[0]) == (before.number + 1, before.revision)
    assert (entry.actor, entry.detail) == ("console:kim", "card: set; pin: set")
    people.update_person(site_without_photos, "ada", PersonEdit(card="0042"))
    refresh_site(site_without_photos)
    assert site_without_photos.read_revision_number() == after.number


@pytest.mark.parametrize(
    ("edit", "expected_message"),
    [
        (PersonEdit(card="42"), "cannot belong to both"),
        (PersonEdit(card="4 2"), "card must be 1 to 20 digits"),
        (PersonEdit(name="ADA"), "already exists"),
        (PersonEdit(name="../x"), "invalid name"),
        (PersonEdit(groups=("Staff",)), "does not exist"),
        (PersonEdit(schedule="9-5"), "ambiguous"),
        (PersonEdit(since=2e9, until=1e9), "must end after it starts"),
        (PersonEdit(until=float("nan")), "between the years"),
        (PersonEdit(pin="12a4"), "4 to 12 digits"),
        (PersonEdit(pin="1234", mode="pin"), "6 digits"),
        (PersonEdit(pin="123456"), "PIN is in use"),
    ],
)
def test_rejected_edit_changes_nothing(site_without_photos, edit, expected_message):
    people.update_person(
        site_without_photos, "Ada", PersonEdit(card="0042", pin="123456", mode="card-or-pin")
    )
    before = site_without_photos.read_snapshot(), site_without_photos.read_journal()
    with pytest.raises(EdgefaceError, match=expected_message):
        people.update_person(site_without_photos, "Bo", edit)
    assert (site_without_photos.read_snapshot(), site_without_photos.read_journal()) == before
    assert (site_without_photos.photo_directory / "Bo").is_dir()


def test_edit_based_on_stale_revision_is_rejected(site_without_photos):
    stale_person = people.find_person(site_without_photos.read_snapshot(), "Bo")
    people.update_person(site_without_photos, "Bo", PersonEdit(last_day=date(2030, 1, 1)))
    with pytest.raises(ConflictError, match="changed concurrently"):
        people.update_person(
            site_without_photos,
            "Bo",
            PersonEdit(last_day=None),
            expected_revision_number=stale_person.revision_number,
        )


def test_concurrent_writers_lose_no_update(site_without_photos):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda index: people.add_person(
                    site_without_photos, f"P{index}", PersonEdit(card=str(index))
                ),
                range(12),
            )
        )
    assert len(site_without_photos.read_snapshot().people) == 15


def test_killed_transaction_is_rolled_back(site_without_photos):
    script = (
        "import os, pathlib, sys; from edgeface.site import site_discovery, people\n"
        "site = site_discovery.open_site(pathlib.Path(sys.argv[1]), 'test')\n"
        "with site.open_transaction() as transaction:\n"
        "    [people.create_person_record(transaction, f'{index:250}x')\n"
        "     for index in range(9000)]\n"
        "    transaction.save_snapshot(); os._exit(9)"
    )
    before = site_without_photos.read_snapshot()
    assert (
        subprocess.run(
            [sys.executable, "-c", script, site_without_photos.photo_directory]
        ).returncode
        == 9
    )
    assert site_without_photos.read_snapshot() == before


def test_person_id_survives_renames_and_copied_directory_is_new_person(site_without_photos):
    ada, bo = (
        people.find_person(site_without_photos.read_snapshot(), name).id for name in ("Ada", "Bo")
    )
    people.revoke_person(site_without_photos, "Bo")
    people.update_person(site_without_photos, "Ada", PersonEdit(name="Ada King"))
    (site_without_photos.photo_directory / "Bo").rename(site_without_photos.photo_directory / "Ada")
    subprocess.run(
        [
            "cp",
            "-r",
            site_without_photos.photo_directory / "Ada",
            site_without_photos.photo_directory / "Copy",
        ],
        check=True,
    )
    with pytest.raises(EdgefaceError, match="both copies"):
        refresh_site(site_without_photos)
    (site_without_photos.photo_directory / "Copy").rename(
        site_without_photos.photo_directory / "Bo"
    )
    refresh_site(site_without_photos)
    snapshot = site_without_photos.read_snapshot()
    assert (snapshot.people[ada].directory_name, snapshot.people[bo].directory_name) == (
        "Ada King",
        "Bo",
    )
    assert get_active_names(site_without_photos) == {"Ada King", "José"}


def test_roster_managed_fields_cannot_be_edited(site_without_photos):
    (site_without_photos.photo_directory / "roster.csv").write_text("name,card,hours\nAda,1,\n")
    refresh_site(site_without_photos)
    assert people.update_person(
        site_without_photos, "Ada", PersonEdit(schedule="Sat")
    ).roster_field_names == ("card",)
    for edit, name in ((PersonEdit(card="2"), "Ada"), (PersonEdit(is_authorized=True), "Bo")):
        with pytest.raises(ConflictError, match="the roster"):
            people.update_person(site_without_photos, name, edit)
    with pytest.raises(ConflictError, match="--no-roster"):
        membership.sync_membership(site_without_photos, [MembershipEntry("Bo")])


def test_person_without_group_has_no_access_once_site_had_groups(site_without_photos):
    diff = groups.set_group(site_without_photos, Group("Staff", "all", "always"), ["Ada"])
    assert diff.format_lines() == ["loses access: Bo, José"]
    day = date(2030, 12, 25)
    groups.set_holiday(site_without_photos, Holiday("Closed", day, day, "never", ("staff",), "all"))
    with pytest.raises(people.ConflictError, match="holiday 'Closed'"):
        groups.delete_group(site_without_photos, "STAFF")
    groups.delete_holiday(site_without_photos, "Closed")
    groups.delete_group(site_without_photos, "STAFF")
    people.add_person(site_without_photos, "Cy", PersonEdit(mode="card", card="1"))
    assert get_active_names(site_without_photos) == set()


def test_delivery_needs_no_roster_row_and_gets_new_id_when_reissued(site_without_photos):
    (site_without_photos.photo_directory / "roster.csv").write_text("name\nAda\n")
    refresh_site(site_without_photos)
    first_delivery, pin = deliveries.issue_delivery(site_without_photos, "Parcel", until=4e9)
    assert (
        first_delivery.pin == people.hash_pin(site_without_photos.read_snapshot(), pin)
        and first_delivery.once
    )
    refresh_site(site_without_photos)
    assert get_active_names(site_without_photos) == {"Ada", "Parcel"}
    assert (
        deliveries.issue_delivery(site_without_photos, "parcel", until=4e9)[0].id
        != first_delivery.id
    )
    deliveries.cancel_delivery(site_without_photos, "Parcel")
    assert get_active_names(site_without_photos) == {"Ada"}


def test_membership_sync_is_idempotent_and_rejects_truncated_list(site_without_photos):
    people.update_person(site_without_photos, "Ada", PersonEdit(schedule="Sat"))
    people.revoke_person(site_without_photos, "José")
    entries = [
        MembershipEntry("Ada", external_id="1"),
        MembershipEntry("José"),
        MembershipEntry("Cy", PersonEdit(mode="card", card="9")),
    ]
    assert membership.sync_membership(site_without_photos, entries).changes.format_lines() == [
        "gains access: Cy",
        "loses access: Bo",
    ]
    revision_number = site_without_photos.read_revision_number()
    assert not membership.sync_membership(site_without_photos, entries).changes
    for truncated_entries in ([], entries[:1]):
        with pytest.raises(ListTooShortError):
            membership.sync_membership(site_without_photos, truncated_entries)
    (rejected_row,) = membership.sync_membership(
        site_without_photos, [MembershipEntry("Ada", external_id="2")], is_complete=False
    ).rejected_rows
    assert "another member id" in rejected_row.message
    assert site_without_photos.read_revision_number() == revision_number

    person_erasure.begin_erasure(site_without_photos, "Cy")
    result = membership.sync_membership(
        site_without_photos, [MembershipEntry("Ada King", external_id="1"), entries[2]], force=True
    )
    assert result.erased_names == ["Cy"] and get_active_names(site_without_photos) == {"Ada King"}
    assert (
        site_without_photos.read_snapshot()
        .find_person_by_name("Ada King")
        .access_attributes.schedule
        == "Sat"
    )
    assert (site_without_photos.photo_directory / "Ada King").is_dir()


def test_exported_roster_round_trips_and_escapes_formulas(site_without_photos):
    groups.set_group(site_without_photos, Group("Key holders", "all", "always"), ["Ada"])
    people.add_person(
        site_without_photos, "=1+1", PersonEdit(mode="card", card="007", groups="all", doors=())
    )
    people.update_person(
        site_without_photos, "Bo", PersonEdit(is_authorized=False, first_day=date(2030, 1, 1))
    )
    content, revision_number = (
        membership.export_roster(site_without_photos.read_snapshot()),
        site_without_photos.read_revision_number(),
    )
    assert b"\n'=1+1,active,'007," in content
    membership.import_roster(site_without_photos, content, is_complete=True)
    assert site_without_photos.read_revision_number() == revision_number


def test_erased_name_is_absent_from_database_file(site_without_photos):
    people.update_person(site_without_photos, "Bo", PersonEdit(name="Augusta Lovelace"))
    people.update_person(site_without_photos, "Augusta Lovelace", PersonEdit(name="Augusta King"))
    people.revoke_person(site_without_photos, "Augusta King", "Augusta has left")
    person = person_erasure.begin_erasure(site_without_photos, "Augusta King", delete_photos=True)
    person_erasure.finish_erasure(site_without_photos, person)
    assert b"Augusta" not in (site_without_photos.state_dir / "register.db").read_bytes()
    assert people.add_person(site_without_photos, "Bo").id != person

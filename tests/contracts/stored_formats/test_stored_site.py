"""The site database, the photo directory's hidden files and the admin host's files."""

import shutil
from datetime import datetime

import pytest

import edgeface
from edgeface.cli.main import main
from tests.contracts.stored_formats.support import assert_matches_snapshot
from tests.support import run_json_command

SITES = ("site", "roster-site")


def get_statuses(capsys, photo_directory):
    people = run_json_command(capsys, "people", "--photos", photo_directory)
    return {person["name"]: person["status"] for person in people}


def replace_photos(person_directory, new_photo_path):
    for photo_path in list(person_directory.glob("*.png")):
        photo_path.unlink()
    shutil.copy(new_photo_path, person_directory)


def retrain_site(site_directory):
    return edgeface.train_bundle(
        site_directory / "photos", site_directory / "door.edgeface", recipe="lean", cropped=True
    )


@pytest.mark.parametrize("site_name", SITES)
@pytest.mark.parametrize("command", ["people", "group", "holiday", "delivery"])
def test_listing_reports_stored_records(fixture_root, capsys, site_name, command):
    records = run_json_command(capsys, command, "--photos", fixture_root / site_name / "photos")
    assert_matches_snapshot(
        sorted(records, key=lambda record: record["name"]), f"{site_name}-{command}"
    )


def test_journal_keeps_every_entry(fixture_root, capsys):
    assert main(["people", "journal", "--last", "1000"]) == 0
    # The columns are time, actor, action, name and detail, separated by two spaces.
    rows = [line.split("  ") for line in capsys.readouterr().out.splitlines()]
    assert_matches_snapshot([{"actor": row[1], "action": row[2]} for row in rows], "site-journal")


def test_site_pointer_selects_site_without_photos_option(fixture_root, capsys):
    assert_matches_snapshot(run_json_command(capsys, "people"), "site-people")


def test_deploy_targets_doors_of_site_database(fixture_root, capsys):
    (fixture_root / "home/doors.json").unlink()
    results = run_json_command(capsys, "deploy", expected_status=1)
    assert {result["door"]: result["ok"] for result in results} == {
        "front": False,
        "workshop": False,
    }


def test_deploy_targets_doors_of_doors_json_without_site_database(fixture_root, capsys):
    shutil.rmtree(fixture_root / "site/photos")
    results = run_json_command(
        capsys, "deploy", fixture_root / "site/door.edgeface", expected_status=1
    )
    assert {result["door"]: result["ok"] for result in results} == {
        "front": False,
        "workshop": False,
    }


@pytest.mark.parametrize(
    ("site_name", "person_name", "first_day"),
    [("site", "Lou", "2098-01-06"), ("roster-site", "Bea", "2097-01-01")],
)
def test_retraining_keeps_access_list_and_consent(
    fixture_root, capsys, site_name, person_name, first_day
):
    bundle_path = fixture_root / site_name / "door.edgeface"
    previous_access = edgeface.load(bundle_path).manifest.access
    access = retrain_site(fixture_root / site_name).manifest.access
    assert previous_access.revision in access.history
    (report,) = run_json_command(capsys, "inspect", bundle_path)
    # A first day begins at midnight in this host's time zone, so the snapshot cannot hold it.
    (person,) = [record for record in report["people"] if record["name"] == person_name]
    assert person.pop("since") == datetime.fromisoformat(first_day).timestamp()
    fields = ("site", "false_accept", "people", "groups", "holidays")
    assert_matches_snapshot({field: report[field] for field in fields}, f"{site_name}-retrained")


def test_stored_template_detects_replaced_photos(fixture_root, capsys):
    photo_directory = fixture_root / "site/photos"
    replace_photos(photo_directory / "Cy", fixture_root / "probes/stranger.png")
    expected = get_statuses(capsys, photo_directory) | {"Cy": "unlisted"}
    retrain_site(fixture_root / "site")
    assert get_statuses(capsys, photo_directory) == expected


def test_stored_template_detects_revoked_face_under_new_name(fixture_root, capsys):
    photo_directory = fixture_root / "site/photos"
    (photo_directory / "Zed").mkdir()
    shutil.copy(fixture_root / "probes/Dan.png", photo_directory / "Zed")
    retrain_site(fixture_root / "site")
    assert get_statuses(capsys, photo_directory)["Zed"] == "revoked"


def test_marker_keeps_identity_of_renamed_directory(fixture_root, capsys):
    """The pattern changes too, so only .person.json links the directory to Bea's record."""
    photo_directory = fixture_root / "site/photos"
    renamed_directory = (photo_directory / "Bea").rename(photo_directory / "Beatrix")
    replace_photos(renamed_directory, fixture_root / "probes/stranger.png")
    retrain_site(fixture_root / "site")
    (person,) = run_json_command(capsys, "people", "list", "Bea")
    assert (person["id"], person["name"], person["card"]) == ("b6e1557a1ed3900d", "Beatrix", "2002")


def test_import_does_not_restore_erased_person(fixture_root, tmp_path, capsys):
    roster_path = tmp_path / "members.csv"
    roster_path.write_text("name,mode,card\nEve,card,5005\nZed,card,5006\n")
    assert main(["people", "import", str(roster_path)]) == 1  # both doors are offline
    assert {"Eve", "Zed"} & get_statuses(capsys, fixture_root / "site/photos").keys() == {"Zed"}

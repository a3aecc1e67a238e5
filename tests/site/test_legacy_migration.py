"""Tests of the migration from release 0.1.0.

format-1/ contains the files of 0.1.0 after it trained with --roster and --false-accept, deployed to
`local`, enrolled Cy (who has no roster row), and erased Dee while the door `back` was offline.
"""

import shutil
from pathlib import Path

import pytest

from edgeface.bundle.archive import read_bundle
from edgeface.bundle.manifest import derive_legacy_person_id
from edgeface.bundle.trust import read_trusted_keys, write_trusted_keys
from edgeface.site.site_discovery import open_site


@pytest.fixture
def legacy_site(untrained_site, home, tmp_path):
    shutil.rmtree(untrained_site.photo_directory)
    for subject, name in enumerate(("Ada", "Bob", "Cy", "Dee", "Eve")):
        untrained_site.add_person_photos(name, subject)
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path, dirs_exist_ok=True)
    for path in (tmp_path / "home").rglob("*.json"):
        path.write_text(path.read_text().replace("ROOT", tmp_path.as_posix()))
    shutil.copytree(tmp_path / "home", home, dirs_exist_ok=True)
    return untrained_site


def test_first_training_preserves_ids_restrictions_options_doors_and_erasures(
    edgeface, legacy_site
):
    output = edgeface("train", legacy_site.photo_directory)

    manifest, members, snapshot = (
        read_bundle(legacy_site.bundle).manifest,
        legacy_site.read_access_entries(),
        legacy_site.open_site().read_snapshot(),
    )
    assert "loses access: Cy" in output and "gains access" not in output
    assert (manifest.recipe, manifest.false_accept) == ("lean", 0.0005)
    assert all(member.id == derive_legacy_person_id(name) for name, member in members.items())
    assert (members["Ada"].card, members["Ada"].schedule) == ("0042", "Mon-Fri 08:00-18:00")
    assert str(members["Bob"].last_day) == "2020-01-31"
    assert legacy_site.read_enrolled_people()["Cy"].consent == "2027-01-04"
    assert manifest.access.erased == (derive_legacy_person_id("Dee"),) and "Dee" not in members
    assert snapshot.doors["back"].erasures == {derive_legacy_person_id("Dee"): "eadceac5cf9c57f6"}
    assert snapshot.doors["local"].bundle in snapshot.outputs


def test_migrated_access_list_equals_legacy_bundle_list(legacy_site):
    expected_members = read_bundle(legacy_site.bundle).manifest.access.members
    assert set(open_site(legacy_site.photo_directory, "test").read_access_list().members) == set(
        expected_members
    )


def test_legacy_bundle_implies_roster_when_training_history_is_missing(legacy_site, home):
    shutil.rmtree(home / "trained")
    assert "roster.csv is missing" in legacy_site.train(expected_exit_code=1)


@pytest.mark.slow
def test_door_with_legacy_bundle_accepts_revocation_before_retraining(
    edgeface, legacy_site, local_door, get_authorized_names
):
    signer = read_bundle(legacy_site.bundle).signer
    write_trusted_keys(local_door.state_dir, [signer, *read_trusted_keys(local_door.state_dir)])
    edgeface("install", legacy_site.bundle, at=local_door)
    edgeface("deploy", "--forget", "back")
    edgeface("deploy", legacy_site.bundle)
    edgeface("revoke", "Eve")
    assert get_authorized_names(local_door, "2030-01-07 09:00") == {"Ada", "Cy"}

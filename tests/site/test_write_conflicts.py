"""Two computers change one site, and a sync tool keeps only the second's database."""

import shutil

import pytest

from edgeface.storage.site.database import Site
from tests.site.door_queries import parse_records

ADD_CY = "people", "add", "Cy", "--mode", "card", "--card", "7"


@pytest.fixture
def replace_database(edgeface, site_without_photos, tmp_path, monkeypatch):
    """Return a function that revokes Ada here, then installs a copy in which Bo is revoked."""

    def run_on_both_computers(conflict_name=None):
        directory = shutil.copytree(site_without_photos.photo_directory, tmp_path / "other/photos")
        edgeface("revoke", "Ada")
        with monkeypatch.context() as patch:
            patch.setenv("EDGEFACE_HOME", str(tmp_path / "other/home"))
            with Site(
                directory, directory / ".edgeface-site", "other"
            ).open_transaction() as transaction:
                transaction.update_person(
                    transaction.snapshot.find_person_by_name("Bo"), revoked=True
                )
        path = site_without_photos.state_dir / "register.db"
        if conflict_name:
            path.rename(path.with_name(conflict_name))
        shutil.copy(directory / ".edgeface-site/register.db", path)
        return conflict_name and path.with_name(conflict_name)

    return run_on_both_computers


def read_revoked_names(edgeface):
    people = parse_records(edgeface("people", "--json"))
    return {name for name, person in people.items() if person["code"] == "revoked"}


@pytest.mark.parametrize(
    "name", ["register (conflicted copy 2030-01-01).db", "register.sync-conflict-20300101-A.db"]
)
def test_conflicted_copy_blocks_grants_until_merged(edgeface, replace_database, name):
    copy_path = replace_database(name)
    assert f"nothing was changed, because the conflicted copy {copy_path}" in edgeface(
        *ADD_CY, status=1
    )
    assert "conflicted copy" in edgeface("revoke", "José")
    edgeface("card", "block", "8")
    edgeface("recover", copy_path)
    assert "conflicted copy" not in edgeface(*ADD_CY)
    assert read_revoked_names(edgeface) == {"Ada", "Bo", "José"}
    assert str(copy_path) in edgeface("erase", "Cy")


def test_overwritten_change_blocks_grants_until_recovered(edgeface, add_door, replace_database):
    add_door("front")
    replace_database()
    assert "nothing was changed, because another computer's" in edgeface(*ADD_CY, status=1)
    edgeface("recover", "front")
    edgeface(*ADD_CY)
    assert read_revoked_names(edgeface) == {"Ada", "Bo"}


def test_overwritten_change_can_be_discarded(edgeface, replace_database, home):
    replace_database()
    (history_path,) = home.glob("sites/*.history")
    assert str(history_path) in edgeface(*ADD_CY, status=1)
    history_path.unlink()
    edgeface(*ADD_CY)


def test_old_copy_is_reported_and_backup_file_is_no_conflict(edgeface, site_without_photos):
    path = site_without_photos.state_dir / "register.db"
    backup_path = shutil.copy(path, path.with_name("register-backup.db"))
    assert "warning" not in edgeface("revoke", "Ada")
    shutil.copy(backup_path, path)
    assert "is an old copy" in edgeface(*ADD_CY)
    assert "is an old copy" not in edgeface("people")

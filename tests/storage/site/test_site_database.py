"""Opening and migrating register.db."""

import sqlite3
from contextlib import closing

import pytest

from edgeface.site.site_discovery import open_site
from edgeface.storage.site.database import SiteDatabase, SiteDatabaseError
from edgeface.storage.site.records import PersonRecord


@pytest.fixture
def empty_site(tmp_path):
    (tmp_path / "photos").mkdir()
    return open_site(tmp_path / "photos", "test")


@pytest.fixture
def database_path(empty_site):
    return empty_site.state_dir / "register.db"


@pytest.fixture
def pending_migration(empty_site, monkeypatch):
    migration = "INSERT INTO journal VALUES (NULL, 0, 'test', 'migrated', NULL, NULL)"
    monkeypatch.setattr(SiteDatabase, "migrations", (*SiteDatabase.migrations, migration))


def list_journal_actions(site):
    return [entry.action for entry in site.read_journal()]


def test_missing_database_is_not_created(empty_site, database_path):
    database_path.unlink()
    with pytest.raises(SiteDatabaseError, match="cannot use the site database"):
        empty_site.read_snapshot()
    assert not database_path.exists()


@pytest.mark.parametrize("content", [b"", b"not a database" * 100], ids=["empty", "text"])
def test_corrupt_database_is_reported_and_unchanged(empty_site, database_path, content):
    database_path.write_bytes(content)
    with pytest.raises(SiteDatabaseError, match="is corrupt"):
        empty_site.read_snapshot()
    assert database_path.read_bytes() == content


@pytest.mark.parametrize(
    ("sql", "expected_message"),
    [
        ("PRAGMA user_version = 999", "newer release"),
        ("DROP TABLE records", "is corrupt"),
        ("DELETE FROM records", "is corrupt"),
    ],
)
def test_unusable_content_is_reported(empty_site, database_path, sql, expected_message):
    with closing(sqlite3.connect(database_path, isolation_level=None)) as connection:
        connection.execute(sql)
    with pytest.raises(SiteDatabaseError, match=expected_message):
        empty_site.read_snapshot()


def test_dry_run_is_rolled_back(empty_site):
    with empty_site.open_transaction(dry_run=True) as transaction:
        transaction.append_journal_entry("door")
    assert list_journal_actions(empty_site) == []


def test_pending_migration_runs_once(empty_site, pending_migration):
    empty_site.read_snapshot()
    assert list_journal_actions(empty_site) == ["migrated"]


def test_read_only_database_is_migrated_in_memory(empty_site, database_path, pending_migration):
    original_content = database_path.read_bytes()
    empty_site.state_dir.chmod(0o500)
    try:
        assert list_journal_actions(empty_site) == ["migrated"]
        with (
            pytest.raises(SiteDatabaseError, match="readonly"),
            empty_site.open_transaction() as transaction,
        ):
            transaction.append_journal_entry("door")
    finally:
        empty_site.state_dir.chmod(0o700)
    assert database_path.read_bytes() == original_content


def test_snapshots_are_independent_and_reflect_edits_without_a_revision(empty_site, database_path):
    with empty_site.open_transaction() as transaction:
        person_id = transaction.snapshot.allocate_person_id("Ada")
        transaction.update_person(PersonRecord(person_id, "Ada"))
    empty_site.read_snapshot().people.clear()
    assert list(empty_site.read_snapshot().people) == [person_id]
    with closing(sqlite3.connect(database_path)) as connection, connection:
        connection.execute("DELETE FROM records WHERE kind = 'people'")
    assert not empty_site.read_snapshot().people

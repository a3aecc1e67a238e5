import shutil
import sqlite3
from pathlib import Path

import pytest

from edgeface.access.access_list import AccessList, AccessListEntry
from edgeface.access.passcodes import verify_passcode
from edgeface.bundle.signing import compute_fingerprint, get_public_key
from edgeface.storage.door import (
    access_lists,
    audit,
    identity,
    members,
    restore_lockout,
    revocations,
)
from edgeface.storage.door.database import DoorDatabase, StorageError
from edgeface.storage.door.password import get_password_hash

ADA = "a" * 16


@pytest.fixture
def db(tmp_path):
    with DoorDatabase(tmp_path / "state") as db:
        for number in range(1, 11):
            personal_fields = {"person": ADA, "name": "Ada Lovelace", "snapshot": b"Ada's face"}
            optional_fields = personal_fields if number % 2 else {}
            audit.record_entry(
                db,
                "deny",
                "too dark",
                "camera",
                code="dark",
                timestamp=number,
                durable=False,
                **optional_fields,
            )
        yield db


@pytest.mark.parametrize(
    ("tampering_sql", "expected_message"),
    [
        ("UPDATE entries SET action = 'unlock' WHERE number = 4", "entry 4 was altered"),
        ("UPDATE entries SET name = 'Eve' WHERE number = 3", "entry 3 was altered"),
        ("UPDATE entries SET code = 'live' WHERE number = 4", "entry 4 was altered"),
        ("UPDATE entries SET code = NULL WHERE number = 4", "entry 4 was altered"),
        ("UPDATE entries SET guess = 1 WHERE number = 3", "entry 3 was altered"),
        ("DELETE FROM entries WHERE number = 1", "entry 1 is missing"),
        ("DELETE FROM entries WHERE number > 8", "after 8 are missing"),
        (
            "UPDATE entries SET salt = NULL, person = NULL, name = NULL WHERE number = 5",
            "was redacted",
        ),
    ],
)
def test_tampered_log_fails_verification(db, tampering_sql, expected_message):
    assert audit.verify_chain(db).entry_count == 10
    db.query(tampering_sql)
    with pytest.raises(audit.BrokenChainError, match=expected_message):
        audit.verify_chain(db)


def test_erasure_removes_name_from_disk_and_keeps_chain_valid(db):
    assert members.erase_person(db, ADA, "test") == 6
    assert audit.verify_chain(db).erased_count == 6
    assert revocations.is_revoked(db, ADA)
    # Not b"Ada" alone: a random hash that ends in "A" precedes the code "dark" in its row.
    content = b"".join(path.read_bytes() for path in db.path.parent.iterdir())
    assert not any(text in content for text in (b"Ada L", b"Lovelace", b"Ada's"))


def test_erasure_redacts_card_number_logged_before_assignment(db):
    for number in ("0042", "43"):
        audit.record_entry(db, "deny", "", "reader", code="unknown_card", detail=f"card {number}")
    ada = AccessListEntry(ADA, "Ada", "active", "all", card="042")
    access_lists.replace_access_list(db, AccessList("5" * 16, 1, "1" * 16, (), (ada,)), "test")
    members.erase_person(db, ADA, "test")
    assert [entry.detail for entry in audit.query_entries(db, codes=["unknown_card"])] == [
        None,
        "card 43",
    ]
    audit.verify_chain(db)


def test_pruning_deletes_oldest_entries_and_keeps_chain_valid(db):
    audit.prune_entries(db, now=10.5, retention_seconds=6)
    assert [entry.number for entry in audit.query_entries(db)] == [5, 6, 7, 8, 9, 10]
    assert (audit.read_snapshot(db, 3), audit.read_snapshot(db, 5)) == (None, b"Ada's face")
    audit.prune_entries(db, now=200, retention_seconds=100)
    audit.record_entry(db, "start", "", "service")
    assert audit.verify_chain(db)[:3] == (1, 0, 11)


def test_future_timestamp_does_not_block_pruning(db):
    for timestamp in (9e9, 11, 9e9, 199):
        audit.record_entry(db, "deny", "unknown face", "camera", timestamp=timestamp)
    audit.prune_entries(db, now=200, retention_seconds=100)
    assert [entry.number for entry in audit.query_entries(db)] == [13, 14]
    assert audit.verify_chain(db).entry_count == 2


def test_entry_limit_applies_without_trusted_clock(db, monkeypatch):
    monkeypatch.setattr(audit, "MAX_ENTRIES", 3)
    audit.prune_entries(db, now=None, retention_seconds=0)
    assert audit.verify_chain(db).entry_count == 3


def test_database_files_are_accessible_only_to_owner(db):
    state_dir = db.path.parent
    assert {path.stat().st_mode & 0o077 for path in (state_dir, *state_dir.iterdir())} == {0}


def test_newer_or_foreign_database_is_rejected(db, tmp_path):
    db.query("PRAGMA user_version = 999")
    with pytest.raises(StorageError, match="upgrade edgeface"):
        DoorDatabase(db.path.parent)
    connection = sqlite3.connect(tmp_path / "door.db")
    connection.execute("CREATE TABLE recipes (name)")
    connection.close()
    with pytest.raises(StorageError, match="not an edgeface door database"):
        DoorDatabase(tmp_path)


def test_format_1_database_is_migrated(tmp_path):
    """The fixture has fictional people and no key. Never regenerate it: doors use this format."""
    shutil.copy(Path(__file__).with_name("door-format-1.db"), tmp_path / "door.db")
    with DoorDatabase(tmp_path, create=False) as db:
        ada, bo, chen = access_lists.list_people(db)
        assert (ada.name, ada.card, ada.schedules) == ("Ada", "00123", ("Mon-Fri 08:00-18:00",))
        assert verify_passcode("2468", ada.pin)
        assert access_lists.find_holders_by_card(db, "123") == [ada]
        assert (bo.is_revoked, str(bo.last_day)) == (True, "2030-12-31")
        assert (chen.name, chen.is_revoked, chen.since, chen.until) == ("陈", False, 1.9e9, 2e9)
        assert restore_lockout.get_lockout_reason(db) is None
        assert verify_passcode("made-up password", get_password_hash(db))
        assert audit.read_snapshot(db, 3) == b"no picture"
        assert audit.verify_chain(db)[:3] == (11, 2, 12)
        assert len(compute_fingerprint(get_public_key(identity.load_door_key(db)))) == 16
        audit.record_entry(db, "start", "", "service", code="started")
        assert audit.verify_chain(db).last_number == 13

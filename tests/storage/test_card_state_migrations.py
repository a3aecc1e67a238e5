"""Tests that the migrations block the cards of people whom release 0.2.0 had revoked."""

import shutil
import sqlite3
from contextlib import closing

from edgeface.access.card_blocks import hash_card
from edgeface.storage.door import blocked_cards
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import CardBlock
from tests.support import REPOSITORY_ROOT

FIXTURES = REPOSITORY_ROOT / "tests/contracts/stored_formats/release-0.2"
BEA_ID, BEA_CARD = "b6e1557a1ed3900d", "2002"


def execute_sql(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(sql, (BEA_ID,))


def test_site_migration_blocks_card_of_revoked_person(tmp_path):
    state_dir = shutil.copytree(FIXTURES / "site/photos/.edgeface-site", tmp_path / "state")
    execute_sql(
        state_dir / "register.db",
        "UPDATE records SET value = CAST(json_set(CAST(value AS TEXT), '$.revoked', json('true')) "
        "AS BLOB) WHERE key = ?",
    )
    snapshot = Site(tmp_path, state_dir, "test").read_snapshot()
    assert snapshot.blocked_cards[hash_card(BEA_CARD)] == CardBlock("revoked", BEA_CARD, BEA_ID)
    assert all(snapshot.people[block.holder].revoked for block in snapshot.blocked_cards.values())


def test_door_migration_blocks_card_of_revoked_person(tmp_path):
    state_dir = shutil.copytree(FIXTURES / "doors/front/state", tmp_path / "state")
    execute_sql(state_dir / "door.db", "UPDATE members SET is_revoked = 1 WHERE id = ?")
    with DoorDatabase(state_dir) as database:
        assert hash_card(BEA_CARD) in blocked_cards.list_blocked_card_hashes(
            database, retained=False
        )

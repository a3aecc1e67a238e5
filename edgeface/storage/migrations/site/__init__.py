"""The migrations of register.db, the site database."""

from edgeface.storage.database import Database
from edgeface.storage.migrations.site import v001_initial_schema, v002_card_states, v002_stable_ids


def _migrate_to_format_2(db: Database) -> None:
    v002_card_states.migrate_database(db)
    v002_stable_ids.migrate_database(db)


MIGRATIONS = (v001_initial_schema.SQL, _migrate_to_format_2)

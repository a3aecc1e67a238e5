"""The migrations of door.db, the door database."""

from edgeface.storage.migrations.door import v001_initial, v002_access_list, v003_card_states

APPLICATION_ID = 0x45444745
MIGRATIONS = (
    v001_initial.SCHEMA,
    v002_access_list.migrate_database,
    v003_card_states.migrate_database,
)

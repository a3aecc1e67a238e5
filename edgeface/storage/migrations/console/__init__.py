"""The migrations of console.db, the console database."""

from edgeface.storage.migrations.console import v001_initial_schema, v002_owners

MIGRATIONS = (v001_initial_schema.SQL, v002_owners.SQL)

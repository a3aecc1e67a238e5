"""The console's SQLite file, in the same directory as the site database."""

from pathlib import Path

from edgeface.storage.database import Database
from edgeface.storage.migrations.console import MIGRATIONS

CONSOLE_DATABASE_FILE_NAME = "console.db"
NAME_SETTING = "name"  # the site name that the pages display
URL_SETTING = "url"  # the console's last base URL, for links that commands create


class ConsoleDatabase(Database):
    """One connection to console.db. Each thread opens its own."""

    kind = "console database"
    application_id = 0x45444743
    migrations = MIGRATIONS

    def __init__(self, directory: Path) -> None:
        super().__init__(directory / CONSOLE_DATABASE_FILE_NAME)
        self.query("PRAGMA foreign_keys = ON")

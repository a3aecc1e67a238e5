"""Base class for a private SQLite file with migrations, transactions and a settings table."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from edgeface.common.errors import EdgefaceError
from edgeface.common.files import make_private_dir
from edgeface.storage.ownership import impersonate_owner

SETTINGS_TABLE = "CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID"


class StorageError(EdgefaceError):
    """A database cannot be read or written."""

    code = "storage"


class CorruptDatabaseError(StorageError):
    """The file is corrupt, or belongs to another application."""

    code = "corrupt_database"


class Database:
    """One SQLite connection. A subclass defines `kind`, `application_id` and `migrations`."""

    kind: ClassVar[str]  # the database type in error messages, such as "door database"
    application_id: ClassVar[int]
    # Migration N upgrades format N - 1 to N: SQL statements, or a function taking the database.
    migrations: ClassVar[Sequence[str | Callable[[Any], None]]]
    journal_mode: ClassVar[str] = "WAL"
    cache_size_kib: ClassVar[int] = 256
    repair_hint: ClassVar[str] = ""

    def __init__(self, path: Path, *, busy_timeout_seconds: float = 10.0) -> None:
        """Open the database at `path`. A write waits up to `busy_timeout_seconds` for the lock."""
        self.path = path
        self._busy_timeout_seconds = busy_timeout_seconds
        self._open_database()

    def _open_database(self) -> None:
        with self._translate_errors():
            self.connection = self._create_connection()
        try:
            self._initialize_schema()
        except BaseException:
            self.close()
            raise

    def _create_connection(self) -> sqlite3.Connection:
        """Connect to the database at `self.path`, creating the file if it is missing."""
        try:
            make_private_dir(self.path.parent)
            # The -wal and -shm files inherit this file's owner and mode. Do not open an existing
            # file: closing it would release the POSIX locks of this process's other connections.
            with impersonate_owner(self.path.parent), contextlib.suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except PermissionError as error:
            raise StorageError(
                f"cannot create the database file: permission denied for {self.path}; "
                "run this with sudo",
                path=self.path,
            ) from error
        return sqlite3.connect(self.path, timeout=self._busy_timeout_seconds, isolation_level=None)

    def _initialize_schema(self) -> None:
        with self.open_read_transaction():
            stored_version = self.query_scalar("PRAGMA user_version")
            self._validate_format(stored_version)
        self.query(f"PRAGMA journal_mode = {self.journal_mode}")
        self.query("PRAGMA secure_delete = ON")  # overwrite erased data on disk
        self.query(f"PRAGMA cache_size = -{self.cache_size_kib}")
        if stored_version < len(self.migrations):
            self._run_migrations()

    def _validate_format(self, stored_version: int) -> None:
        """Raise an error if `application_id` differs or `stored_version` is unsupported."""
        has_expected_id = self.query_scalar("PRAGMA application_id") == self.application_id
        if not has_expected_id and self.query("SELECT 1 FROM sqlite_master LIMIT 1"):
            raise CorruptDatabaseError(
                f"file {self.path} is not an edgeface {self.kind}{self.repair_hint}", path=self.path
            )
        if stored_version > (latest_version := len(self.migrations)):
            raise StorageError(
                f"database {self.path} has a newer format ({stored_version}, supported: "
                f"{latest_version}); upgrade edgeface",
                path=self.path,
                version=stored_version,
                supported_version=latest_version,
            )

    def _run_migrations(self) -> None:
        with self.open_transaction():
            # Reread user_version: another process may have migrated before BEGIN IMMEDIATE.
            for migration in self.migrations[self.query_scalar("PRAGMA user_version") :]:
                if isinstance(migration, str):
                    self.execute_script(migration)
                else:
                    migration(self)
            self.query(f"PRAGMA application_id = {self.application_id}")
            self.query(f"PRAGMA user_version = {len(self.migrations)}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection."""
        self.connection.close()

    def execute_script(self, statements: str) -> None:
        """Execute `;`-separated `statements`. Unlike `executescript`, do not commit first."""
        for statement in statements.split(";"):
            self.query(statement)

    def query(self, sql: str, *values: object) -> list[Any]:
        """Execute `sql` with the bound `values`, and return all rows."""
        with self._translate_errors():
            return self.connection.execute(sql, values).fetchall()

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        """Execute `sql` once for each row of bound values."""
        with self._translate_errors():
            self.connection.executemany(sql, rows)

    def iter_rows(self, sql: str, *values: object) -> Iterator[Any]:
        """Execute `sql` with the bound `values`, and yield the rows one at a time."""
        with self._translate_errors():
            # `yield from` would close the cursor, which fails if the connection is closed.
            for row in self.connection.execute(sql, values):  # noqa: UP028
                yield row

    def query_scalar(self, sql: str, *values: object) -> Any:
        """Return the first column of the first row of `sql`, or None if there are no rows."""
        rows = self.query(sql, *values)
        return rows[0][0] if rows else None

    @contextlib.contextmanager
    def open_transaction(self, *, durable: bool = True) -> Iterator[None]:
        """Open a write transaction, or join the one that is already open.

        `durable=False` skips fsync to reduce SD card wear: a power loss, but not a process crash,
        can then lose the change.
        """
        with self._translate_errors():
            is_nested = self.connection.in_transaction
        if is_nested:
            yield
            return
        self.query(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        with self._translate_errors(), self.connection:
            self.query("BEGIN IMMEDIATE")
            yield
        self._on_commit()

    def _on_commit(self) -> None:
        """Hook for subclasses, called after a write transaction commits."""

    @contextlib.contextmanager
    def open_read_transaction(self) -> Iterator[None]:
        """Open a read transaction: a consistent snapshot that does not block writers."""
        with self._translate_errors():
            if self.connection.in_transaction:
                yield
                return
            with self.connection:
                self.query("BEGIN")
                yield

    def get_setting(self, key: str) -> str | None:
        """Return the value of `key` in the settings table, or None."""
        value: str | None = self.query_scalar("SELECT value FROM settings WHERE key = ?", key)
        return value

    def set_setting(self, key: str, value: str | None) -> None:
        """Store `value` under `key` in the settings table. None deletes the key."""
        with self.open_transaction():
            if value is None:
                self.query("DELETE FROM settings WHERE key = ?", key)
            else:
                self.query("REPLACE INTO settings VALUES (?, ?)", key, value)

    def truncate_wal(self) -> bool:
        """Purge deleted rows from the write-ahead log. Return False if a reader blocks it."""
        return not self.query_scalar("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            raise self._build_error(error, primary_code) from error

    def _build_error(self, error: sqlite3.Error, primary_code: int) -> EdgefaceError:
        """Return the error to raise for `error`, whose SQLite result code is `primary_code`."""
        if primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return CorruptDatabaseError(f"{self.path}: {error}{self.repair_hint}", path=self.path)
        return StorageError(f"{self.path}: {error}", path=self.path)

"""The site database: one SQLite file with the site's access rights. Every change is atomic."""

import contextlib
import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import msgspec

from edgeface.access.access_diff import AccessListDiff, diff_access_lists
from edgeface.access.access_list import AccessList
from edgeface.access.door_state import ReportedDoor
from edgeface.common.errors import EdgefaceError, InvalidFileError
from edgeface.common.files import create_file_lock, make_private_dir, sync_dir
from edgeface.common.photo_directory import is_read_only
from edgeface.storage.database import Database
from edgeface.storage.migrations.site import MIGRATIONS
from edgeface.storage.site import (
    access_list_builder,
    card_states,
    references,
    tables,
    write_conflicts,
)
from edgeface.storage.site.markers import build_marker, write_marker
from edgeface.storage.site.records import DoorRecord, PersonRecord, SiteSettings, SiteSnapshot

SITE_DATABASE_FILE_NAME = "register.db"
_BUSY_TIMEOUT_SECONDS = 30.0
_DOOR_REMOVAL_DETAIL = "{}: removed"
_NARROWING_ACTIONS = {"revoke", "erase", "card blocked", "delivery used"}
log = logging.getLogger(__name__)


class SiteDatabaseError(EdgefaceError):
    """The site database is missing, corrupt or cannot be written."""

    code = "site_database"


class WriteConflictError(EdgefaceError):
    """Two computers changed the site database, and one's changes are not merged yet."""

    code = "write_conflict"


class LostSiteDatabaseError(SiteDatabaseError):
    """The site database is missing or corrupt, as opposed to busy, unreadable or too new."""


class SiteDatabase(Database):
    """One connection to register.db. It raises SiteDatabaseError, and never creates the file."""

    kind = "site database"
    application_id = 0  # format 1 sets no application id
    migrations = MIGRATIONS
    # No WAL: the database must be a single copyable file, readable in a read-only directory.
    journal_mode = "DELETE"
    cache_size_kib = 2000  # a transaction that overflows the cache blocks readers until it ends

    def __init__(
        self, path: Path, photo_directory: Path, *, is_new: bool = False, uri: str | None = None
    ) -> None:
        """Open the existing `path`, or `uri` if set. An empty file is corrupt unless `is_new`."""
        self._photo_directory, self._is_new, self._uri = photo_directory, is_new, uri
        super().__init__(path, busy_timeout_seconds=_BUSY_TIMEOUT_SECONDS)

    def build_corruption_error(self, cause: str) -> SiteDatabaseError:
        """Return the error for a database that is corrupt because of `cause`."""
        return build_lost_database_error(self._photo_directory, f"is corrupt ({cause})")

    def _create_connection(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self._uri or build_database_uri(self.path),
            timeout=self._busy_timeout_seconds,
            isolation_level=None,
            uri=True,
        )

    def _validate_format(self, stored_version: int) -> None:
        if stored_version > len(self.migrations):
            raise SiteDatabaseError(
                f"site database {self.path} is from a newer release; upgrade edgeface "
                f"(format {stored_version}, maximum supported {len(self.migrations)})",
                path=self.path,
            )
        # Migrating a truncated file would replace the revocations with empty tables.
        if stored_version < 1 and not self._is_new:
            raise self.build_corruption_error(f"user_version is {stored_version}")

    def _run_migrations(self) -> None:
        if self._is_new or not is_read_only(self.path.parent):
            super()._run_migrations()
            return
        # The file cannot be upgraded, so read from a migrated copy in memory.
        with self._translate_errors(), contextlib.closing(self.connection) as file_connection:
            self.connection = sqlite3.connect(":memory:", isolation_level=None)
            file_connection.backup(self.connection)
        super()._run_migrations()
        self.query("PRAGMA query_only = ON")

    def _build_error(self, error: sqlite3.Error, primary_code: int) -> SiteDatabaseError:
        # SQLITE_ERROR is the result code for a missing table.
        if primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            return self.build_corruption_error(str(error))
        return SiteDatabaseError(
            f"cannot use the site database {self.path}: {error}", path=self.path
        )


class JournalEntry(NamedTuple):
    """One change to the site database by an admin or a training run."""

    number: int
    time: float
    actor: str
    action: str
    person: str | None  # person id
    detail: str | None


class SiteTransaction:
    """A write transaction. Changes to `snapshot` are validated and saved when it ends."""

    def __init__(self, database: SiteDatabase, actor: str) -> None:
        self._database, self._actor = database, actor
        self._saved_snapshot = self._initial_snapshot = tables.load_snapshot(database)
        self.snapshot = tables.copy_snapshot(self._saved_snapshot)
        self.stale_marker_ids: set[str] = set()  # people whose marker is missing or out of date
        self._actions: set[str] = set()  # of the appended journal entries

    def append_journal_entry(
        self, action: str, person: str | None = None, detail: str | None = None
    ) -> None:
        """Append a journal entry. `detail` is erased with `person`; it must not name others."""
        self._actions.add(action)
        self._database.query(
            "INSERT INTO journal VALUES (NULL, ?, ?, ?, ?, ?)",
            time.time(),
            self._actor,
            action,
            person,
            detail,
        )

    def record_door_removal(self, address: str) -> None:
        """Delete the door at `address`; journal the removal to distinguish it from data loss."""
        del self.snapshot.doors[address]
        self.append_journal_entry("door", detail=_DOOR_REMOVAL_DETAIL.format(address))

    def find_revision_number(self, revision: str | None) -> int | None:
        """Return the number of the id `revision`, or None if it is not in the history."""
        number: int | None = self._database.query_scalar(
            "SELECT number FROM revisions WHERE id = ?", revision
        )
        return number

    def append_revisions(self, access_list: AccessList) -> None:
        """Add the revisions of a door's `access_list` as ancestors of the next revision."""
        snapshot = self.snapshot
        revisions = [
            revision
            for revision in (access_list.revision, *access_list.history)
            if self.find_revision_number(revision) is None
        ]
        # A door compares bundles by revision number, so new numbers must not be below the door's.
        newest_number = max(snapshot.revision_number + len(revisions), access_list.number)
        self._database.execute_many(
            "INSERT INTO revisions VALUES (?, ?)",
            [(newest_number - index, revision) for index, revision in enumerate(revisions)],
        )
        snapshot.revision_number, snapshot.history = newest_number, (*revisions, *snapshot.history)

    def update_person(self, person: PersonRecord, **fields: Any) -> PersonRecord:
        """Store and return a copy of `person` with `fields` replaced."""
        self.snapshot.people[person.id] = updated_person = msgspec.structs.replace(person, **fields)
        return updated_person

    def compute_access_diff(self) -> AccessListDiff:
        """Save the transaction, and return the changes to access rights since it began."""
        self.save_snapshot()
        return diff_snapshots(self._initial_snapshot, self.snapshot)

    def apply_names(self, kind: references.ReferenceKind, new_names: dict[str, str]) -> None:
        """Apply `new_names` (id to name) to `kind`, keeping each person's `revision_number`."""
        self.save_snapshot()
        references.apply_names(self.snapshot, kind, new_names)
        self._save_revision(has_changed_people=False)

    def delete_person(self, person_id: str) -> None:
        """Delete the record, journal details and training record of `person_id`."""
        self.snapshot.people.pop(person_id, None)
        self._database.query("UPDATE journal SET detail = NULL WHERE person = ?", person_id)
        self.delete_training_record(person_id)

    def delete_training_record(self, person_id: str) -> None:
        """Delete the training record of `person_id`."""
        self._database.query("DELETE FROM trained WHERE person = ?", person_id)

    def read_training_records(self) -> dict[str, bytes]:
        """Return the encoded records from the last training run, by person id."""
        return dict(self._database.query("SELECT person, value FROM trained"))

    def write_training_records(self, training_records: dict[str, bytes]) -> None:
        """Insert or replace the encoded `training_records`, keyed by person id."""
        self._database.execute_many("REPLACE INTO trained VALUES (?, ?)", training_records.items())

    def save_snapshot(self, *, force_revision: bool = False) -> None:
        """Save `snapshot`, as a new revision if access rights changed or `force_revision`."""
        self._save_revision(force_revision=force_revision)

    def _save_revision(
        self, *, force_revision: bool = False, has_changed_people: bool = True
    ) -> None:
        snapshot, saved_snapshot = self.snapshot, self._saved_snapshot
        references.assign_ids(snapshot, saved_snapshot)
        if force_revision or _get_access_rights(snapshot) != _get_access_rights(saved_snapshot):
            card_states.update_card_states(saved_snapshot, snapshot)
            access_list_builder.validate_snapshot(snapshot)
            snapshot.revision_number += 1
            snapshot.history = (os.urandom(8).hex(), *snapshot.history)
            row = (snapshot.revision_number, snapshot.history[0])
            self._database.query("INSERT INTO revisions VALUES (?, ?)", *row)
            for person in list(snapshot.people.values()) if has_changed_people else ():
                if saved_snapshot.people.get(person.id) != person:
                    self.update_person(person, revision_number=snapshot.revision_number)
        tables.save_snapshot(self._database, saved_snapshot, snapshot)
        self._saved_snapshot = tables.copy_snapshot(snapshot)

    def check_write_conflict(self, state_dir: Path) -> bool:
        """Return whether the saved transaction has a new revision, and no unmerged write conflict.

        During a conflict, raise WriteConflictError if it grants or changes access rights, unless it
        is a recovery.
        """
        if self.snapshot.revision_number == self._initial_snapshot.revision_number:
            return False
        conflict = write_conflicts.describe_write_conflict(
            state_dir,
            self._initial_snapshot,
            lambda revision: self.find_revision_number(revision) is not None,
        )
        is_narrowing = self._actions and self._actions <= _NARROWING_ACTIONS
        if conflict and not (is_narrowing or "recover" in self._actions):
            changes = diff_snapshots(self._initial_snapshot, self.snapshot)
            if changes.gained or changes.modified:
                raise WriteConflictError(f"nothing was changed, because {conflict}")
        return conflict is None

    def write_markers(self, photo_directory: Path) -> None:
        """Update the markers in `photo_directory` that changed or are missing.

        A new marker is created only for a person with `photo_count` or `roster_attributes`, because
        any other subdirectory may be unrelated to a person.
        """
        snapshot, initial_snapshot = self.snapshot, self._initial_snapshot
        for person in snapshot.people.values():
            previous_person, marker = (
                initial_snapshot.people.get(person.id, person),
                build_marker(snapshot, person),
            )
            has_changed = (
                person.id in initial_snapshot.people
                and build_marker(initial_snapshot, previous_person) != marker
            )
            is_person, was_person = (
                record.photo_count or record.roster_attributes
                for record in (person, previous_person)
            )
            is_missing = is_person and (person.id in self.stale_marker_ids or not was_person)
            if person.directory_name and (has_changed or is_missing):
                write_marker(photo_directory / person.directory_name, marker)


@dataclass(frozen=True)
class Site:
    """A photo directory and its site database. Thread-safe: it keeps no connection open."""

    photo_directory: Path
    state_dir: Path
    actor: str  # recorded in journal entries
    preview_uri: str | None = None  # the in-memory database of `open_preview`

    @contextlib.contextmanager
    def open_preview(self) -> Iterator[Self]:
        """Yield a copy of the site with an in-memory database; it writes no files."""
        uri = f"file:/{os.urandom(8).hex()}?vfs=memdb"
        # The in-memory database exists as long as `connection` is open.
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
            with self._open_database() as database:
                database.connection.backup(connection)
            yield replace(self, preview_uri=uri)

    def copy_with_actor(self, actor: str) -> Self:
        """Return a copy whose changes are attributed to `actor`."""
        return replace(self, actor=actor)

    def read_snapshot(self) -> SiteSnapshot:
        """Return a consistent snapshot of all records."""
        with self._open_database() as database:
            return tables.load_snapshot(database)

    def read_copy_snapshot(self, path: Path) -> SiteSnapshot:
        """Return the snapshot of another copy of the site database, at the absolute `path`."""
        try:
            with SiteDatabase(path, self.photo_directory) as database:
                return tables.load_snapshot(database)
        except (LostSiteDatabaseError, tables.CorruptRecordError) as error:
            raise InvalidFileError(f"{path} is not an intact site database", path=path) from error

    def describe_write_conflict(self) -> str | None:
        """Return a message if changes by this or another computer are missing, or None."""
        with self._open_database() as database:
            header = tables.load_header(database)
        return write_conflicts.describe_write_conflict(self.state_dir, header, self.has_revision)

    def count_reverted_revisions(self) -> int:
        """Return by how many revisions the database is older than this host's last write."""
        with self._open_database() as database:
            header = tables.load_header(database)
        return write_conflicts.count_reverted_revisions(self.state_dir, header)

    def read_access_list(self) -> AccessList:
        """Return the access list for the current revision."""
        return access_list_builder.build_access_list(self.read_snapshot())

    def read_revision_number(self) -> int:
        """Return the current revision number without loading a snapshot, for polling."""
        with self._open_database() as database:
            return int(database.query_scalar("SELECT max(number) FROM revisions"))

    def read_doors(self) -> dict[str, DoorRecord]:
        """Return the doors by address without loading a snapshot, for polling."""
        with self._open_database() as database:
            return tables.load_doors(database)

    def has_revision(self, revision: str) -> bool:
        """Return whether the id `revision` is in the `revisions` table."""
        with self._open_database() as database:
            return bool(database.query("SELECT 1 FROM revisions WHERE id = ?", revision))

    def is_door_deleted(self, address: str) -> bool:
        """Return `DoorRecord.is_deleted` for `address`, without loading a snapshot."""
        with self._open_database() as database:
            value = database.query_scalar(
                "SELECT value FROM records WHERE kind = 'doors' AND key = ?", address
            )
        return bool(value) and msgspec.json.decode(value, type=DoorRecord).is_deleted

    def was_door_removed(self, address: str) -> bool:
        """Return whether an admin has ever removed the door at `address` from this site."""
        sql = "SELECT 1 FROM journal WHERE action = 'door' AND detail = ?"
        with self._open_database() as database:
            return bool(database.query(sql, _DOOR_REMOVAL_DETAIL.format(address)))

    def read_journal(
        self, person: str | None = None, *, before: int = 2**62, limit: int = 100
    ) -> list[JournalEntry]:
        """Return up to `limit` entries for `person` with `number` < `before`, newest first."""
        sql = (
            f"SELECT * FROM journal WHERE number < ? AND {'person = ?' if person else '? IS NULL'} "
            "ORDER BY number DESC LIMIT ?"
        )
        with self._open_database() as database:
            return [JournalEntry(*row) for row in database.query(sql, before, person, limit)]

    def read_journal_by_action(self, action: str) -> list[JournalEntry]:
        """Return all entries with `action`, oldest first."""
        sql = "SELECT * FROM journal WHERE action = ? ORDER BY number"
        with self._open_database() as database:
            return [JournalEntry(*row) for row in database.query(sql, action)]

    @contextlib.contextmanager
    def open_transaction(self, *, dry_run: bool = False) -> Iterator[SiteTransaction]:
        """Yield a write transaction that commits on success, or rolls back with `dry_run`."""
        with self._open_database(write=True) as database:
            yield (transaction := SiteTransaction(database, self.actor))
            transaction.save_snapshot()
            is_committed = not (dry_run or self.preview_uri)
            saves_history = is_committed and transaction.check_write_conflict(self.state_dir)
            if dry_run:
                database.query("ROLLBACK")
            # `state_dir` is outside the photo directory only if that directory is read-only.
            elif self.state_dir.parent == self.photo_directory and not self.preview_uri:
                transaction.write_markers(self.photo_directory)
        if saves_history:
            write_conflicts.save_written_history(self.state_dir, transaction.snapshot)

    @contextlib.contextmanager
    def acquire_work_lock(self) -> Iterator[None]:
        """Acquire `work.lock`, which serialises photo and bundle operations but not edits."""
        lock = create_file_lock(self.state_dir / "work.lock")
        try:
            try:
                lock.acquire(timeout=0.2)
            except TimeoutError:
                log.info("waiting for another command on %s to finish", self.photo_directory)
                lock.acquire()
        except OSError as error:
            raise SiteDatabaseError(
                f"cannot lock file {lock.lock_file}: {error}", path=lock.lock_file
            ) from error
        try:
            yield
        finally:
            lock.release()

    def build_stored_path(self, path: Path) -> str:
        """Return `path` for storage: relative if it is under the photo directory's parent.

        A relative path remains valid when the photo directory is moved together with the file.
        """
        path = path.resolve()
        if path.is_relative_to(self.photo_directory.parent):
            return Path(os.path.relpath(path, self.photo_directory)).as_posix()
        return str(path)

    def resolve_stored_path(self, stored_path: str) -> Path:
        """Return the absolute path for `stored_path`, a result of `build_stored_path`."""
        return Path(os.path.normpath(self.photo_directory / stored_path))

    def create_database(self, snapshot: SiteSnapshot, training_records: dict[str, bytes]) -> None:
        """Atomically create the file from `snapshot` and `training_records`, unless it exists."""
        temporary_path = make_private_dir(self.state_dir) / f"{os.urandom(8).hex()}.part"
        temporary_path.touch(0o600)
        try:
            with (
                SiteDatabase(temporary_path, self.photo_directory, is_new=True) as database,
                database.open_transaction(),
            ):
                database.query("INSERT INTO revisions VALUES (1, ?)", os.urandom(8).hex())
                database.execute_many("INSERT INTO trained VALUES (?, ?)", training_records.items())
                tables.save_snapshot(database, SiteSnapshot(SiteSettings("")), snapshot)
            with self.acquire_work_lock():
                if not (self.state_dir / SITE_DATABASE_FILE_NAME).exists():
                    temporary_path.rename(self.state_dir / SITE_DATABASE_FILE_NAME)
        finally:
            temporary_path.unlink(missing_ok=True)
        sync_dir(self.state_dir)

    @contextlib.contextmanager
    def _open_database(self, *, write: bool = False) -> Iterator[SiteDatabase]:
        """Yield a new connection, inside a read or `write` transaction."""
        with (
            SiteDatabase(
                self.state_dir / SITE_DATABASE_FILE_NAME, self.photo_directory, uri=self.preview_uri
            ) as database,
            database.open_transaction() if write else database.open_read_transaction(),
        ):
            try:
                yield database
            except tables.CorruptRecordError as error:
                raise database.build_corruption_error(str(error)) from error


def diff_snapshots(old_snapshot: SiteSnapshot, snapshot: SiteSnapshot) -> AccessListDiff:
    """Return the changes from `old_snapshot` to `snapshot`, at each of the site's doors."""
    doors = snapshot.list_reported_doors()
    connected_ids = {door.id for door in doors}
    doors += [
        ReportedDoor(door_id, name)
        for door_id, name in snapshot.door_names.items()
        if door_id not in connected_ids
    ]
    if not connected_ids:
        doors.append(ReportedDoor(None, None))
    return diff_access_lists(
        access_list_builder.build_access_list(old_snapshot),
        access_list_builder.build_access_list(snapshot),
        doors,
    )


def build_database_uri(path: PurePath) -> str:
    """Return the SQLite URI that opens the absolute `path` without creating it.

    `Path.as_uri` puts the host of a Windows share in the URI's authority, which SQLite rejects.
    """
    posix_path = path.as_posix()
    prefix = "file://" if posix_path.startswith("/") else "file:///"
    return f"{prefix}{quote(os.fsencode(posix_path), safe='/:')}?mode=rw"


def build_lost_database_error(photo_directory: Path, problem: str) -> LostSiteDatabaseError:
    """Return the error for an unusable site database. `problem` is a phrase like "is missing"."""
    return LostSiteDatabaseError(
        f"the site database of {photo_directory}, in its hidden directory .edgeface-site, "
        f"{problem}. It contains the revocations and access restrictions, so restore it "
        "from a backup, rebuild it with `edgeface recover DOOR`, "
        "or create a new site with `edgeface train --new-site`",
        photo_directory=photo_directory,
    )


def _get_access_rights(snapshot: SiteSnapshot) -> object:
    return (
        snapshot.settings,
        snapshot.people,
        snapshot.groups,
        snapshot.group_names,
        snapshot.holidays,
        set(snapshot.erasures),
        snapshot.blocked_cards,
    )

"""Removes an erased person's files from the admin host. Idempotent, so it can be retried."""

import contextlib
import html
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from shutil import rmtree

from msgspec.structs import replace

from edgeface.bundle.archive import try_read_manifest
from edgeface.common.errors import EdgefaceError
from edgeface.common.files import write_private_file
from edgeface.common.photo_directory import (
    list_subdirectories,
    list_top_level_files,
    strip_conflict_suffix,
    withdraw_consent,
)
from edgeface.site import spreadsheet
from edgeface.site.bundles import get_evaluation_path, get_report_path
from edgeface.site.member_matching import match_entries
from edgeface.site.roster import Roster, is_workbook, parse_roster, read_roster_bytes
from edgeface.storage.site.database import Site
from edgeface.storage.site.markers import hash_directory_name, read_marker
from edgeface.storage.site.records import ErasureRecord, ListFormat, SiteSnapshot
from edgeface.storage.site.write_conflicts import list_database_copies

STAGING_DIRECTORY_NAME = "staging"


@dataclass
class ErasureReport:
    """The completed and failed steps of an erasure, and the copies that remain."""

    done: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # steps that failed and must be retried
    # Copies that edgeface cannot delete, or that the admin chose to keep.
    remaining_copies: list[str] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        """Whether `failures` is empty."""
        return not self.failures

    @property
    def outstanding_items(self) -> list[str]:
        """The concatenation of `failures` and `remaining_copies`."""
        return self.failures + self.remaining_copies

    def merge_report(self, other: ErasureReport) -> None:
        """Append the entries of `other` to this report."""
        self.done += other.done
        self.failures += other.failures
        self.remaining_copies += other.remaining_copies


def remove_person_files(site: Site, person_id: str) -> ErasureReport:
    """Remove the photos, roster rows, cache, bundles, reports and exports of `person_id`.

    The caller must hold `site.acquire_work_lock()`.
    """
    from edgeface.train.dataset.cache import delete_person_cache

    snapshot, report = site.read_snapshot(), ErasureReport()
    erasure = snapshot.erasures[person_id]
    for directory in find_person_directories(site, snapshot, erasure):
        try:
            _clear_person_directory(directory, erasure.delete_photos, report)
        except OSError as error:
            report.failures.append(f"their photos in {directory}: {error.strerror}")
    rmtree(site.state_dir / STAGING_DIRECTORY_NAME, ignore_errors=True)
    if snapshot.settings.roster:
        roster_path = site.resolve_stored_path(snapshot.settings.roster)
        for path in (roster_path, *_list_roster_conflicts(roster_path)):
            _remove_roster_rows(path, snapshot, erasure, report)
    # An interrupted enrolment leaves its cache under the name hash instead of the id.
    cache_ids = {person_id, *erasure.name_hashes} - snapshot.people.keys()
    report.done.append(f"cached faces deleted: {sum(map(delete_person_cache, cache_ids))}")
    deployed_paths = {door.bundle for door in snapshot.doors.values() if door.bundle}
    for stored_path in sorted(snapshot.outputs.keys() | deployed_paths):
        _delete_bundle_and_reports(site.resolve_stored_path(stored_path), erasure, report)
    _delete_exports(person_id, report)
    for corrupt_database in sorted(site.state_dir.glob("damaged.db*")):
        report.remaining_copies.append(f"{corrupt_database}, a quarantined corrupt site database")
    report.remaining_copies += [
        f"{path}, a copy of the site database" for path in list_database_copies(site.state_dir)
    ]
    if report.is_complete:
        with site.open_transaction() as transaction:
            erasures = transaction.snapshot.erasures
            erasures[person_id] = replace(erasures[person_id], pending_name=None, pending_cards=())
    return report


def find_person_directories(
    site: Site, snapshot: SiteSnapshot, erasure: ErasureRecord
) -> list[Path]:
    """Return the directories that belong to `erasure`, matched by marker id or by name hash."""
    used_directory_names = {person.directory_name for person in snapshot.people.values()}

    def belongs_to_person(directory: Path) -> bool:
        marker = read_marker(directory)
        if marker and (marker.id == erasure.id or marker.id in snapshot.people):
            return marker.id == erasure.id and directory.name not in used_directory_names
        original = directory.with_name(strip_conflict_suffix(directory.name))
        return any(
            hash_directory_name(path) in erasure.name_hashes for path in (directory, original)
        )

    return list(filter(belongs_to_person, list_subdirectories(site.photo_directory)))


def _list_roster_conflicts(roster_path: Path) -> list[Path]:
    """Return the conflicted copies of `roster_path` that a file sync tool created beside it."""
    with contextlib.suppress(OSError):
        return [
            path
            for path in list_top_level_files(roster_path.parent)
            if path != roster_path
            and path.suffix == roster_path.suffix
            and strip_conflict_suffix(path.stem) == roster_path.stem
        ]
    return []


def _remove_roster_rows(
    path: Path, snapshot: SiteSnapshot, erasure: ErasureRecord, report: ErasureReport
) -> None:
    list_format = snapshot.settings.list_format
    try:
        content = read_roster_bytes(path)
        roster = parse_roster(content, str(path), list_format)
        # Keep a row that matches a remaining person with the same name.
        row_line_numbers = [
            match.entry.line_numbers
            for match in match_entries(snapshot, roster.entries)
            if match.person is None
            and match.entry.line_numbers
            and match.entry.compute_erasure_hashes() & set(erasure.name_hashes)
        ]
        if row_line_numbers:
            if is_workbook(content):
                content = _clear_workbook_rows(content, roster, row_line_numbers, list_format)
            else:
                for line_numbers in reversed(row_line_numbers):
                    content = spreadsheet.remove_lines(content, line_numbers, list_format.encoding)
            file_stat = path.stat()
            write_private_file(path.resolve(), content)
            path.chmod(file_stat.st_mode)
            # The import compares modification times to detect a newer copy of the roster.
            os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
            report.done.append(f"removed their row from {path}")
        if erasure.pending_name and is_workbook(content):
            from edgeface.site.workbook_editing import contains_text

            if contains_text(content, erasure.pending_name):
                report.remaining_copies.append(f"their name in a comment or other cell of {path}")
    except (EdgefaceError, OSError) as error:
        report.failures.append(f"their row, if any, in the roster {path.name}: {error}")


def _clear_workbook_rows(
    content: bytes, roster: Roster, row_line_numbers: list[range], list_format: ListFormat
) -> bytes:
    """Return the workbook `content` of `roster` without the rows at `row_line_numbers`.

    Raise RosterError unless every other entry is unchanged.
    """
    from edgeface.site.workbook_editing import clear_rows  # lazy import: loads openpyxl

    row_numbers = {line_numbers.start for line_numbers in row_line_numbers}
    new_content = clear_rows(content, roster.sheet_name, row_numbers)
    old_entries, new_entries = (
        [entry for entry in entries if entry.line_numbers not in excluded_lines]
        for entries, excluded_lines in (
            (roster.entries, row_line_numbers),
            (parse_roster(new_content, "roster", list_format).entries, []),
        )
    )
    if new_entries != old_entries:
        raise spreadsheet.RosterError(
            f"row {min(row_numbers)} affects another row; delete it manually"
        )
    return new_content


def _delete_bundle_and_reports(
    bundle_path: Path, erasure: ErasureRecord, report: ErasureReport
) -> None:
    contains_person = (
        manifest := try_read_manifest(bundle_path)
    ) is not None and erasure.id in manifest.get_person_ids()
    # A report can also name a person who is not in its bundle, as a non-enrolled subject.
    for report_path in (get_report_path(bundle_path), get_evaluation_path(bundle_path)):
        if contains_person or (
            erasure.pending_name and _contains_name(report_path, erasure.pending_name)
        ):
            _delete_file(report_path, report)
    if contains_person:
        _delete_file(bundle_path, report)


def _delete_exports(person_id: str, report: ErasureReport) -> None:
    """Delete the unmodified exports that contain `person_id`; add possible copies to `report`."""
    from edgeface.train.export.export_records import find_exports

    try:
        for export in find_exports(person_id):
            if export.is_unchanged():
                _delete_file(export.path, report)
            if not export.is_unchanged():
                report.remaining_copies.append(
                    f"any moved, edited or installed copy of the export {export.path}"
                )
                export.record_path.unlink()
    except (EdgefaceError, OSError) as error:
        report.failures.append(f"their exports: {error}")


def _contains_name(report_path: Path, name: str) -> bool:
    if not report_path.is_file():
        return False
    text = html.unescape(re.sub(r"base64,[\w+/=]*", "", report_path.read_text("utf-8", "replace")))
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None


def _clear_person_directory(directory: Path, delete_photos: bool, report: ErasureReport) -> None:
    if delete_photos and directory.is_symlink():
        report.remaining_copies.append(
            f"their photos in {directory.resolve()}, the target of a symlink"
        )
        _delete_file(directory, report)
        return
    withdraw_consent(directory)
    if not delete_photos:
        report.remaining_copies.append(
            f"their photos in {directory}; excluded from training (--delete-photos deletes them)"
        )
        return
    linked_directories = {
        path.resolve().parent for path in directory.rglob("*") if path.is_symlink()
    }
    rmtree(directory)
    report.done.append(f"deleted {directory}")
    report.remaining_copies += [
        f"the files in {linked_directory} that their directory linked to"
        for linked_directory in sorted(linked_directories)
    ]


def _delete_file(path: Path, report: ErasureReport) -> None:
    try:
        path.unlink()
        report.done.append(f"deleted {path}")
    except FileNotFoundError:
        pass
    except OSError as error:
        report.failures.append(f"{path}: {error.strerror}")

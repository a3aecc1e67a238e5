"""Imports the person directories and the roster into the site database, in one transaction."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from edgeface.access.access_diff import diff_access_lists
from edgeface.common.photo_directory import list_top_level_files
from edgeface.site.directory_import import import_person_directories
from edgeface.site.member_list import (
    MembershipSyncResult,
    apply_member_list,
    list_card_hash_arguments,
    precompute_card_hashes,
)
from edgeface.site.roster import (
    DEFAULT_LIST_FORMAT,
    Roster,
    is_roster,
    parse_roster,
    read_roster_bytes,
)
from edgeface.site.roster_columns import get_column_for_heading
from edgeface.site.spreadsheet import RosterError
from edgeface.storage.site.access_list_builder import build_access_list
from edgeface.storage.site.database import Site, SiteTransaction
from edgeface.storage.site.records import ListFormat, SiteSettings

TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".numbers"}
# A path selects a new roster, None keeps the current one, and False stops using a roster.
RosterChoice = Path | Literal[False] | None


@dataclass(frozen=True)
class RosterFile:
    """A roster, and the path and bytes from which it was parsed."""

    path: Path
    content: bytes
    roster: Roster


def refresh_site(
    site: Site, roster: RosterChoice = None, format_overrides: ListFormat = DEFAULT_LIST_FORMAT
) -> MembershipSyncResult:
    """Import the person directories, then the roster. Save `format_overrides` in the settings."""
    while True:
        settings = (snapshot := site.read_snapshot()).settings
        if roster_file := load_roster_file(site, settings, roster, format_overrides):
            precompute_card_hashes(list_card_hash_arguments(snapshot, roster_file.roster.entries))
        with site.open_transaction() as transaction:
            snapshot = transaction.snapshot
            # `roster_file` was parsed without the write lock, so retry if it or `settings` changed.
            if snapshot.settings != settings or (
                roster_file and read_roster_bytes(roster_file.path) != roster_file.content
            ):
                continue
            snapshot.settings = replace(
                settings, list_format=settings.list_format.merge_overrides(format_overrides)
            )
            import_person_directories(transaction, site.photo_directory)
            if roster_file:
                return _apply_roster(site, transaction, roster_file, is_selected=bool(roster))
            _detach_roster(transaction)
            return MembershipSyncResult(transaction.compute_access_diff(), [], [], [])


def load_roster_file(
    site: Site,
    settings: SiteSettings,
    roster: RosterChoice = None,
    format_overrides: ListFormat = DEFAULT_LIST_FORMAT,
) -> RosterFile | None:
    """Find and parse the roster. Return None if there is none, or `roster` is False.

    Raise RosterError if the file as a whole is unusable.
    """
    list_format = settings.list_format.merge_overrides(format_overrides)
    current_roster = None if roster is False else settings.roster
    path = roster or _find_roster(site, current_roster, list_format)
    if path is None:
        return None
    if roster is False:
        raise RosterError(
            f"to stop using a roster (--no-roster), first move {path} out of the photo directory",
            path=path,
        )
    content = read_roster_bytes(path)
    parsed_roster = parse_roster(content, str(path), list_format)
    remapped_columns = {
        get_column_for_heading(heading, settings.list_format.columns)
        for heading in format_overrides.columns
    }
    if missing_columns := sorted(
        column
        for column in settings.roster_columns
        if column not in parsed_roster.columns | remapped_columns
    ):
        raise RosterError(
            f"the roster {path} no longer has the column {missing_columns[0]!r}; "
            "restore it, with empty "
            "cells if it applies to nobody",
            path=path,
            column=missing_columns[0],
        )
    return RosterFile(path, content, parsed_roster)


def _find_roster(site: Site, current_roster: str | None, list_format: ListFormat) -> Path | None:
    """Return the roster path of `site` given `current_roster`, or None if it has no roster.

    Raise RosterError if it is missing, or if another file may be the intended roster.
    """
    table_paths = [
        path
        for path in list_top_level_files(site.photo_directory)
        if path.suffix.lower() in TABLE_SUFFIXES
        and not path.name.startswith("~$")  # Excel lock file
    ]
    roster_paths = [path for path in table_paths if "roster" in path.stem.lower()]
    if current_roster is None:
        if [path.stem.lower() for path in roster_paths] == ["roster"]:
            return roster_paths[0]
        if candidate_paths := roster_paths or [
            path for path in table_paths if is_roster(path, list_format)
        ]:
            raise RosterError(
                f"possible roster files: {', '.join(map(str, candidate_paths))}. Select one with "
                "`train --roster FILE`, or move the other files out of the photo directory",
                paths=candidate_paths,
            )
        return None
    path = site.resolve_stored_path(current_roster)
    if not path.exists():
        raise RosterError(
            f"the roster {path} is missing, so access restrictions are unknown. Restore it, "
            "select another with `train --roster FILE`, or keep its last values with `--no-roster`",
            path=path,
        )
    for other_path in roster_paths:
        is_newer = other_path.exists() and other_path.stat().st_mtime > path.stat().st_mtime
        if is_newer and other_path.read_bytes() != path.read_bytes():
            raise RosterError(
                f"file {other_path} is newer than the roster {path}; "
                "replace the roster with it, select "
                "it with `train --roster FILE`, or move it out of the photo directory",
                path=other_path,
            )
    return path


def _detach_roster(transaction: SiteTransaction) -> None:
    """Detach the roster in `transaction`, and copy its last values into the admin attributes."""
    snapshot = transaction.snapshot
    snapshot.settings = replace(snapshot.settings, is_roster_unverified=False)
    if snapshot.settings.roster:
        for person in [person for person in snapshot.people.values() if not person.is_delivery]:
            is_listed = person.roster_attributes is not None
            transaction.update_person(
                person,
                admin_attributes=person.access_attributes,
                is_authorized=is_listed,
                roster_attributes=None,
                roster_name=None,
                roster_extra_cards=(),
            )
        snapshot.settings = replace(snapshot.settings, roster=None, roster_columns=())
        transaction.append_journal_entry("roster", detail="no longer used")


def _apply_roster(
    site: Site, transaction: SiteTransaction, roster_file: RosterFile, *, is_selected: bool
) -> MembershipSyncResult:
    snapshot, roster = transaction.snapshot, roster_file.roster
    if snapshot.settings.roster != (stored_path := site.build_stored_path(roster_file.path)):
        transaction.append_journal_entry("roster", detail=f"now {roster_file.path.name}")
    snapshot.settings = replace(
        snapshot.settings, roster=stored_path, roster_columns=tuple(sorted(roster.nonempty_columns))
    )
    recovered_list = (
        build_access_list(snapshot)
        if snapshot.settings.is_roster_unverified and not is_selected
        else None
    )
    snapshot.settings = replace(snapshot.settings, is_roster_unverified=False)
    result = apply_member_list(site, transaction, roster.entries, is_complete=True, force=True)
    if recovered_list and (
        lines := diff_access_lists(recovered_list, build_access_list(snapshot)).format_lines()
    ):
        raise RosterError(
            f"the roster {roster_file.path} may be older than the access list "
            "that `recover` merged, so it "
            f"was not applied ({'; '.join(lines)}). Bring it up to date, or confirm it with "
            "`train --roster FILE`",
            path=roster_file.path,
        )
    return result

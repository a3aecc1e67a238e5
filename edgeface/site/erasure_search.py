"""Searches the admin host after an erasure, to list the residual data in the erasure receipt."""

import contextlib
import html
import re
import sqlite3
import zipfile
from collections.abc import Iterator
from pathlib import Path

from edgeface.bundle.archive import try_read_manifest
from edgeface.common.photo_directory import is_reserved_name
from edgeface.site.file_erasure import find_person_directories
from edgeface.storage.site.database import SITE_DATABASE_FILE_NAME, Site, build_database_uri
from edgeface.storage.site.records import ErasureRecord, SiteSnapshot
from edgeface.storage.trace_search import PersonalDataMatcher

_TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".html", ".md", ".log", ".bak"}
_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".ods"}
_MAX_READ_BYTES = 32 * 2**20


def find_residual_data(site: Site, erasure: ErasureRecord) -> list[str]:
    """Return a receipt line for each file that contains the erased id, name or a card number.

    `erasure` is the tombstone from before its pending name and cards were cleared.
    """
    snapshot = site.read_snapshot()
    matcher = PersonalDataMatcher(
        erasure.pending_name or erasure.id,
        erasure.pending_cards,
        (person.name for person in snapshot.people.values()),
    )
    lines = [
        f"their id and a hash of their name in {site.state_dir / SITE_DATABASE_FILE_NAME}, and "
        "the id at each door, which stop a backup from restoring their access"
    ]
    if not (has_name := erasure.pending_name not in (None, erasure.id)):
        lines.append("only their id was searched for; `erase NAME` searches for the name too")
    for path in dict.fromkeys(_iter_site_paths(site, snapshot, erasure)):
        try:
            if path.suffix == ".db" and path.is_file():
                # A database retains the person id by design, so do not search it for the id.
                if has_name and (columns := _search_database(path, matcher)):
                    lines.append(f"their name or card in {path} ({', '.join(columns)})")
            elif _contains_personal_data(path, matcher, erasure.id):
                lines.append(f"their id, name or card in {path}")
        except (OSError, sqlite3.Error, zipfile.BadZipFile) as error:
            lines.append(f"{path}, which could not be searched: {error}")
    lines += [
        f"any unnamed photos of them in {path}, which belongs to another program"
        for path in sorted(site.photo_directory.iterdir())
        if path.is_dir() and is_reserved_name(path.name) and not path.name.startswith(".")
    ]
    return lines


def _iter_site_paths(site: Site, snapshot: SiteSnapshot, erasure: ErasureRecord) -> Iterator[Path]:
    """Yield the paths of `site` to search for `erasure`.

    The paths include sibling files that may be copies of the bundles or the roster.
    """
    reported_directories = find_person_directories(site, snapshot, erasure)
    for root in dict.fromkeys([site.photo_directory, site.state_dir]):
        for parent, directory_names, file_names in root.walk():
            directory_names[:] = sorted(
                name for name in directory_names if parent / name not in reported_directories
            )
            yield from (parent / name for name in (*directory_names, *sorted(file_names)))
    for stored_path in filter(None, (*snapshot.outputs, snapshot.settings.roster)):
        path = site.resolve_stored_path(stored_path)
        with contextlib.suppress(OSError):
            yield from (
                sibling
                for sibling in sorted(path.parent.iterdir())
                if sibling.is_file()
                and (path.stem in sibling.name or sibling.suffix == ".edgeface")
            )


def _search_database(path: Path, matcher: PersonalDataMatcher) -> list[str]:
    # Use SQLite, not `open`: closing the file would release this process's POSIX locks on it.
    with contextlib.closing(sqlite3.connect(build_database_uri(path), uri=True)) as connection:
        return matcher.list_matching_columns(connection)


def _contains_personal_data(path: Path, matcher: PersonalDataMatcher, person_id: str) -> bool:
    if matcher.matches_text(path.stem if path.is_file() else path.name):
        return True
    if path.suffix == ".edgeface":
        manifest = try_read_manifest(path)
        return manifest is not None and person_id in manifest.get_person_ids()
    return any(person_id in text or matcher.matches_text(text) for text in _iter_texts(path))


def _iter_texts(path: Path) -> Iterator[str]:
    """Yield the content of the text file at `path`, or each XML part if it is a workbook."""
    suffix = path.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES and path.is_file():
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if name.endswith(".xml"):
                    with archive.open(name) as stream:
                        xml = stream.read(_MAX_READ_BYTES).decode(errors="replace")
                    yield html.unescape(re.sub("<[^>]*>", ";", xml))
    elif suffix in _TEXT_SUFFIXES and path.is_file():
        with path.open("rb") as stream:
            content = stream.read(_MAX_READ_BYTES)
        is_utf_16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = content.decode("utf-16" if is_utf_16 else "utf-8", "replace")
        if suffix == ".html":
            text = html.unescape(re.sub("<[^>]*>", ";", text))
        yield text

"""The bundle files that a site has trained, and the paths of their reports."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from edgeface.access.access_list import MAX_HISTORY_LENGTH
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import BundleOutput, SiteSnapshot

_MAX_DIRECTORY_DEPTH = 4  # bounds the recursion if a symlink forms a cycle


def get_report_path(bundle_path: Path) -> Path:
    """Return the path of the training report for `bundle_path`."""
    return bundle_path.with_suffix(".html")


def get_evaluation_path(bundle_path: Path) -> Path:
    """Return the path of the evaluation report for `bundle_path`."""
    return bundle_path.with_suffix(".evaluation.html")


def list_outputs_to_train(site: Site, snapshot: SiteSnapshot) -> list[BundleOutput]:
    """Return the active outputs in `snapshot`, or a default output if `site` is new.

    The default is in the parent of the photo directory.
    """
    default_path = site.photo_directory.with_name(f"{site.photo_directory.name}.edgeface")
    return snapshot.list_active_outputs() or [BundleOutput(site.build_stored_path(default_path))]


def compute_photo_digest(site: Site, snapshot: SiteSnapshot) -> str:
    """Return a digest of the erasures and people in `snapshot` and the photo metadata of `site`."""
    digest = hashlib.sha256(" ".join(sorted(snapshot.erasures)).encode())
    for _, person in sorted(snapshot.people.items()):
        if person.directory_name:
            digest.update(f"\0{person.id} {person.name}".encode())
            for fingerprint in _iter_file_fingerprints(
                site.photo_directory / person.directory_name
            ):
                digest.update(fingerprint)
    return digest.hexdigest()[:32]


def list_stale_outputs(site: Site) -> list[BundleOutput]:
    """Return the active outputs of `site` to retrain.

    An output is stale if its file is missing, its `photo_digest` differs, or it is at least
    `MAX_HISTORY_LENGTH` revisions old.
    """
    snapshot = site.read_snapshot()
    if not any(person.directory_name for person in snapshot.people.values()):
        return []
    photo_digest, outputs = (
        compute_photo_digest(site, snapshot),
        list_outputs_to_train(site, snapshot),
    )
    return [
        output
        for output in outputs
        if output.photo_digest != photo_digest
        or not site.resolve_stored_path(output.path).exists()
        # Beyond `MAX_HISTORY_LENGTH`, a door cannot verify that the bundle's access list is an
        # ancestor of the current one.
        or snapshot.revision_number - output.revision_number >= MAX_HISTORY_LENGTH
    ]


def _iter_file_fingerprints(
    directory: Path | str, remaining_depth: int = _MAX_DIRECTORY_DEPTH
) -> Iterator[bytes]:
    """Yield the name, size and mtime of each file in `directory`, to `remaining_depth` levels.

    Uses `os.scandir` for speed, because every change to the site scans all its photos.
    """
    with contextlib.suppress(OSError), os.scandir(directory) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.name.startswith("."):
                continue
            if entry.is_file():
                file_stat = entry.stat()
                yield os.fsencode(f"{entry.name} {file_stat.st_size} {file_stat.st_mtime_ns}\0")
            elif remaining_depth:
                yield from _iter_file_fingerprints(entry.path, remaining_depth - 1)

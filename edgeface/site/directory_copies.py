"""Finds copies of a person's directory, which would retain their face data after an erasure."""

import contextlib
import filecmp
from collections import defaultdict
from pathlib import Path

from edgeface.common.names import normalize_name
from edgeface.common.photo_directory import list_person_directories, strip_conflict_suffix
from edgeface.storage.site.records import PersonRecord, SiteSnapshot


def find_conflict_records(snapshot: SiteSnapshot, name: str) -> list[PersonRecord]:
    """Return the people whom an earlier release enrolled from a sync-conflict copy of `name`."""
    return [
        person
        for person in snapshot.people.values()
        if (original_name := strip_conflict_suffix(person.name)) != person.name
        and normalize_name(original_name) == normalize_name(name)
    ]


def find_copied_directories(directory: Path) -> list[Path]:
    """Return the siblings of `directory` that contain its name and share over 50% of files.

    The test is not symmetric: erasing the duplicate "Bob (1)" must not affect "Bob".
    """
    with contextlib.suppress(OSError):
        return [
            sibling
            for sibling in list_person_directories(directory.parent)
            if sibling != directory
            and normalize_name(directory.name) in normalize_name(sibling.name)
            and _has_mostly_identical_files(directory, sibling)
        ]
    return []


def _has_mostly_identical_files(original: Path, candidate: Path) -> bool:
    """Return whether `original` and `candidate` share over 50% of the smaller one's files."""
    from edgeface.vision.image import walk_files  # loads OpenCV

    original_paths, candidate_paths = list(walk_files(original)), list(walk_files(candidate))
    paths_by_size = defaultdict(list)
    for path in original_paths:
        paths_by_size[path.stat().st_size].append(path)
    identical_count = sum(
        any(filecmp.cmp(path, other, shallow=False) for other in paths_by_size[path.stat().st_size])
        for path in candidate_paths
    )
    return 2 * identical_count > min(len(original_paths), len(candidate_paths))

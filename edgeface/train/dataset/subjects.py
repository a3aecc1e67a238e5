"""Cached face extraction from people's directories: only new or changed files are processed."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgeface.bundle.manifest import MAX_PEOPLE, derive_legacy_person_id
from edgeface.common.errors import LimitExceededError, MissingResourceError
from edgeface.common.parallel import map_items_in_parallel
from edgeface.common.photo_directory import (
    index_directories_by_name,
    is_consent_withdrawn,
    list_person_directories,
)
from edgeface.common.progress import show_progress
from edgeface.train.dataset.cache import (
    get_people_cache_directory,
    get_person_cache_directory,
    load_cache_entry,
    save_cache_entry,
)
from edgeface.train.dataset.faces import ExtractionResult, FaceExtractor
from edgeface.vision.image import walk_files
from edgeface.vision.recordings import VIDEO_SUFFIXES

MAX_FILES_PER_PERSON = 5000


@dataclass(frozen=True, eq=False)
class SubjectSamples:
    """The extraction result of each of one person's files."""

    name: str
    directory: Path
    extraction_results: dict[Path, ExtractionResult]


class _ExtractionCacheEntry(msgspec.Struct):
    digests: dict[str, str]  # keyed by fingerprint, to avoid rehashing a file
    results: dict[str, ExtractionResult] = msgspec.field(name="readings")  # keyed by content digest


def find_person_directories(photo_directory: Path) -> dict[str, Path]:
    """Map names to subdirectories of `photo_directory`, omitting people who withdrew consent."""
    directories_by_name = index_directories_by_name(
        [
            directory
            for directory in list_person_directories(photo_directory)
            if not is_consent_withdrawn(directory)
        ]
    )
    validate_person_count(photo_directory, len(directories_by_name))
    return directories_by_name


def validate_person_count(photo_directory: Path, person_count: int) -> None:
    """Raise an EdgefaceError unless `person_count` is between 1 and MAX_PEOPLE."""
    if not person_count:
        raise MissingResourceError(
            f"photo directory {photo_directory} must contain one subdirectory of photos "
            "per person, found none",
            directory=photo_directory,
        )
    if person_count > MAX_PEOPLE:
        raise LimitExceededError(
            f"photo directory {photo_directory} contains {person_count} people; "
            f"the limit is {MAX_PEOPLE}",
            limit=MAX_PEOPLE,
            person_count=person_count,
        )


def extract_all_subjects(
    person_directories: Mapping[str, Path],
    extractor: FaceExtractor,
    person_ids: Mapping[str, str] | None = None,
) -> list[SubjectSamples]:
    """Extract every person's faces. `person_directories` and `person_ids` are keyed by name.

    Results are cached by person ID, so that erasing a person deletes them. Without `person_ids`,
    the IDs are derived from the names.
    """
    cache_directory = get_people_cache_directory()
    person_ids = person_ids or {name: derive_legacy_person_id(name) for name in person_directories}
    subject_caches = [
        _SubjectCache(
            name, [directory], cache_directory.joinpath(person_ids[name], extractor.fingerprint)
        )
        for name, directory in person_directories.items()
    ]
    return _extract_uncached_files(subject_caches, extractor)


def extract_subject_samples(
    name: str, person_id: str, directories: Sequence[Path], extractor: FaceExtractor
) -> SubjectSamples:
    """Extract one person's faces from all of `directories`, using the cache."""
    return _extract_uncached_files(
        [
            _SubjectCache(
                name, directories, get_person_cache_directory(person_id) / extractor.fingerprint
            )
        ],
        extractor,
    )[0]


def _extract_uncached_files(
    subject_caches: Sequence[_SubjectCache], extractor: FaceExtractor
) -> list[SubjectSamples]:
    uncached_paths = [
        path for subject_cache in subject_caches for path in subject_cache.uncached_paths.values()
    ]
    results = iter(extract_from_files(uncached_paths, extractor))
    return [subject_cache.merge_results(results) for subject_cache in subject_caches]


def extract_from_files(
    paths: Sequence[Path], extractor: FaceExtractor
) -> Iterator[ExtractionResult]:
    """Yield the result of each of `paths` in order, extracted in parallel without the cache."""
    yield from show_progress(
        map_items_in_parallel(extractor.extract_from_file, paths), "reading photos", len(paths)
    )


def compute_file_fingerprint(path: Path) -> str:
    """Return a hash of the metadata of `path`, which changes when the file is modified.

    The path is included because some file systems have coarse timestamps.
    """
    file_stat = path.stat()
    metadata = (
        f" {file_stat.st_ino} {file_stat.st_size} {file_stat.st_mtime_ns} {file_stat.st_ctime_ns}"
    )
    return hashlib.sha256(os.fsencode(path) + metadata.encode()).hexdigest()[:24]


class _SubjectCache:
    """One person's files and their cached extraction results."""

    def __init__(self, name: str, directories: Sequence[Path], cache_path: Path) -> None:
        self._name, self._directory = name, directories[0]
        self._cache_path = cache_path
        self._entry = load_cache_entry(
            self._cache_path, _ExtractionCacheEntry
        ) or _ExtractionCacheEntry({}, {})
        self._digests_by_fingerprint: dict[str, str] = {}
        self._digests_by_path: dict[Path, str] = {}
        for path in (path for directory in directories for path in walk_files(directory)):
            if len(self._digests_by_path) == MAX_FILES_PER_PERSON:
                raise LimitExceededError(
                    f"person {name} exceeds the limit of {MAX_FILES_PER_PERSON} files per person, "
                    f"got at least {len(self._digests_by_path) + 1}",
                    name=name,
                    limit=MAX_FILES_PER_PERSON,
                )
            self._digests_by_path[path] = self._compute_digest(path)
        self.uncached_paths = {
            digest: path
            for path, digest in self._digests_by_path.items()
            if digest not in self._entry.results
        }

    def merge_results(self, results: Iterator[ExtractionResult]) -> SubjectSamples:
        """Consume one of `results` per uncached file, update the cache and return the samples."""
        results_by_digest = self._entry.results | dict(
            zip(self.uncached_paths, results, strict=False)
        )
        # Errors are not cached: they can be transient, e.g. until the HEIC extra is installed.
        cacheable_results = {
            digest: results_by_digest[digest]
            for digest in self._digests_by_path.values()
            if not results_by_digest[digest].error
        }
        if (
            cacheable_results.keys() != self._entry.results.keys()
            or self._digests_by_fingerprint != self._entry.digests
        ):
            save_cache_entry(
                self._cache_path,
                _ExtractionCacheEntry(self._digests_by_fingerprint, cacheable_results),
            )
        results_by_path = {
            path: results_by_digest[digest] for path, digest in self._digests_by_path.items()
        }
        return SubjectSamples(self._name, self._directory, results_by_path)

    def _compute_digest(self, path: Path) -> str:
        if not (path.is_file() and os.access(path, os.R_OK)):
            return str(path)  # placeholder digest; `extract_from_file` reports the read error
        fingerprint = compute_file_fingerprint(path)
        if (digest := self._entry.digests.get(fingerprint)) is None:
            with path.open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
        self._digests_by_fingerprint[fingerprint] = digest
        # The suffix selects the video or photo decoder, so it is part of the cache key.
        return f"{digest} video" if path.suffix.lower() in VIDEO_SUFFIXES else digest

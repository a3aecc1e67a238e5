"""Embeddings of the public face data sets, computed once per embedder and cached."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from edgeface.common.files import get_cache_dir, write_private_file
from edgeface.common.parallel import map_items_in_parallel
from edgeface.common.progress import show_progress
from edgeface.train.dataset.cache import load_cache_entry, save_cache_entry
from edgeface.train.dataset.faces import EnrolmentCandidate
from edgeface.vision.image import PHOTO_SUFFIXES, read_photo, walk_files
from tools.protocols.occlusions import OCCLUSIONS

SITES = ("caltech", "orl", "yale", "nuaa/live")
_OCCLUDED_PHOTO_COUNT = 300
# The code that determines a cached face. `FaceExtractor.fingerprint` covers only the model's bytes.
_SOURCE_PATTERNS = (
    "edgeface/vision/*.py",
    "edgeface/model/*.py",
    "edgeface/recognition/face_pipeline.py",
    "edgeface/train/dataset/faces.py",
    "tools/protocols/corpus.py",
    "tools/protocols/distant_probes.py",
    "tools/protocols/occlusions.py",
)


@dataclass(frozen=True)
class FaceSets:
    """The input to the population statistics. Every face passes the quality checks."""

    people: list[list[EnrolmentCandidate]]  # several photos each
    impostors: list[EnrolmentCandidate]  # other people, from the same source
    cohort_faces: list[EnrolmentCandidate]  # all ages and origins, and occluded faces
    sites: list[list[list[EnrolmentCandidate]]]  # faces by camera, then by person


class Corpus:
    """Maps each photo to its subject's `EnrolmentCandidate`, or None if no face is detected."""

    def __init__(self, data_directory, extractor):
        self.data_directory, self.extractor = Path(data_directory), extractor
        cache_key = _compute_cache_key(self.data_directory, extractor)
        self._cache_directory = get_cache_dir() / "protocols" / cache_key
        self._datasets, self._faces = {}, {}

    def load_photos(self, dataset_name):
        """Return the data set's faces by path relative to the data directory, sorted by name."""
        files = walk_files(self.data_directory / dataset_name)
        return self._load_dataset(
            dataset_name, (path for path in files if path.suffix in PHOTO_SUFFIXES)
        )

    def get_face(self, path):
        """Return the face at `path`, whose data set must already be loaded."""
        return self._faces[path]

    def list_paths_by_person(self, dataset_name):
        """Return the data set's photo paths, grouped by person."""
        people = {}
        for path in self.load_photos(dataset_name):
            people.setdefault(path.removeprefix(f"{dataset_name}/").split("/")[0], []).append(path)
        return people

    def load_occluded_photos(self, occlusion):
        """Return a sample of the adults in `groups`, with `occlusion` (a key of OCCLUSIONS)."""
        adults = [
            self.data_directory / path
            for path in self.load_photos("groups")
            if parse_demographics(path)[0] >= 20
        ]
        selected_paths = adults[:: len(adults) // _OCCLUDED_PHOTO_COUNT][:_OCCLUDED_PHOTO_COUNT]
        return self._load_dataset(occlusion, selected_paths, OCCLUSIONS[occlusion])

    def write_copies(self, name, paths, degrade):
        """Write `degrade(file)` for each of `paths`, and return the copies' absolute paths."""
        copy_paths = [self._cache_directory / f"{name}-copies" / path for path in paths]
        for path, copy_path in zip(paths, copy_paths, strict=True):
            if not copy_path.exists():
                write_private_file(copy_path, degrade(self.data_directory / path), durable=False)
        return copy_paths

    def load_copies(self, name, copy_paths):
        """Load the results of `write_copies`, and return their paths for `get_face`."""
        return list(self._load_dataset(name, copy_paths))

    def load_face_sets(
        self, excluded_site=None, people=slice(None), impostors=slice(None), half=None
    ):
        """Return the face sets, restricted by the arguments.

        `people` and `impostors` index the LFW sets. `half` selects half 0 or 1 of `groups`.
        """
        datasets = [self.load_photos("groups"), *map(self.load_occluded_photos, OCCLUSIONS)]
        cohort_faces = [
            face
            for dataset in datasets
            for name, face in dataset.items()
            if half in (None, self.half_by_path[name])
        ]
        members = list(self.list_paths_by_person("lfw/members").values())
        members = [members[index] for index in np.arange(len(members))[people]]
        sites = [
            self.list_paths_by_person(site).values() for site in SITES if site != excluded_site
        ]
        return FaceSets(
            self._filter_people(members),
            filter_by_quality(list(self.load_photos("lfw/strangers").values())[impostors]),
            filter_by_quality(cohort_faces),
            list(map(self._filter_people, sites)),
        )

    @cached_property
    def half_by_path(self):
        """The half (0 or 1) of `groups` that contains each path."""
        return {name: index % 2 for index, name in enumerate(self.load_photos("groups"))}

    def _filter_people(self, people):
        return [
            person_faces
            for paths in people
            if (person_faces := filter_by_quality(map(self.get_face, paths)))
        ]

    def _load_dataset(self, name, paths, occlude=None):
        if name in self._datasets:
            return self._datasets[name]
        cache_path = self._cache_directory / name.replace("/", "-")
        faces = load_cache_entry(cache_path, dict[str, EnrolmentCandidate | None])
        if faces is None:
            paths = list(paths)
            candidates = map_items_in_parallel(
                lambda path: self._extract_subject(path, occlude), paths
            )
            # A copy is outside the data directory, so its name is an absolute path.
            prefix = f"{self.data_directory.as_posix()}/"
            names = [path.as_posix().removeprefix(prefix) for path in paths]
            faces = dict(zip(names, show_progress(candidates, name, len(paths)), strict=True))
            save_cache_entry(cache_path, faces)
        self._datasets[name] = faces
        self._faces |= {} if occlude else faces
        return faces

    def _extract_subject(self, path, occlude):
        pixels = read_photo(path).pixels
        image_centre = np.array(pixels.shape[1::-1]) / 2

        def find_subject(pixels):
            return min(
                self.extractor.face_pipeline.extract_samples(pixels),
                key=lambda sample: (
                    np.hypot(*(sample.face.centre - image_centre))
                    if is_subject_central(path)
                    else -sample.face.size
                ),
                default=None,
            )

        sample = find_subject(pixels)
        if sample and occlude:
            sample = find_subject(
                occlude(pixels, sample.face, np.random.default_rng(list(path.name.encode())))
            )
        return sample and self.extractor.create_candidate(sample)


def _compute_cache_key(data_directory, extractor):
    digest = hashlib.sha256(f"{data_directory.resolve()} {extractor.fingerprint}".encode())
    for pattern in _SOURCE_PATTERNS:
        for path in sorted(Path(__file__).parents[2].glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def is_subject_central(path):
    """Return whether the labelled subject at `path` is the central face, not the largest one."""
    return "lfw" in Path(path).parts


def filter_by_quality(faces):
    """Return the faces that were detected and have no quality defect."""
    return [face for face in faces if face and face.quality_defect is None]


def parse_demographics(path):
    """Return the age, sex and origin encoded in a file name of `groups`."""
    return tuple(map(int, Path(path).name.split("_")[:3]))

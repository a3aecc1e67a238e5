"""The face datasets that experiments run on."""

import io
import logging
import re
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from edgeface.common.arrays import Array
from edgeface.common.errors import InvalidFileError, LimitExceededError, MissingResourceError
from edgeface.common.files import get_cache_dir, is_system_file, write_private_file
from edgeface.common.progress import show_progress
from edgeface.recognition.face_pipeline import FacePipeline
from edgeface.train.download import DownloadError, download_bytes
from edgeface.train.fitting.embedder import load_texture_model
from edgeface.vision.alignment import make_full_image_face
from edgeface.vision.image import PHOTO_SUFFIXES, ImageError, read_photo, walk_files
from edgeface.vision.recordings import make_natural_sort_key

ORL_URL = "https://www.cl.cam.ac.uk/research/dtg/attarchive/pub/data/att_faces.zip"
ORL_SHA256 = "509d763bd2276aa054d260d7f1000e8be212738134f2f83d8ff13bc2adf1c8ec"
HEIGHT_PIXELS, WIDTH_PIXELS = 112, 92
MAX_PEOPLE, MAX_FACES_PER_PERSON = 200, 100  # one-vs-one training is quadratic in both counts
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FaceDataset:
    """Greyscale faces with their labels, which index `people`."""

    name: str
    people: list[str]
    faces: Array  # sorted by person, then in natural order of file name
    labels: Array

    @property
    def has_orl_layout(self) -> bool:
        """Whether the dataset has 40 people with 10 images each, as ORL does."""
        return np.array_equal(np.bincount(self.labels), [10] * 40)

    def align_faces_by_eyes(self) -> FaceDataset:
        """Return a copy with every face aligned on its detected eye positions."""
        face_pipeline = _create_face_pipeline()
        images = (cv2.cvtColor(face, cv2.COLOR_GRAY2BGR) for face in self.faces)
        aligned = [
            _align_largest_face(image, face_pipeline)
            for image in show_progress(images, "aligning faces")
        ]
        return replace(self, faces=np.stack(aligned))


def read_faces(directory: Path) -> FaceDataset:
    """Read a dataset from `directory`, which has one subdirectory per person.

    An image that is not of ORL's size is cropped to its largest face. Duplicate images are skipped,
    because they could occur in both the training and the test set. Raises an EdgefaceError if an
    image is unreadable, or the number of people or images is out of range.
    """
    person_directories = [
        path for path in directory.iterdir() if path.is_dir() and not is_system_file(path)
    ]
    paths_by_person = {
        person.name: sorted(
            (path for path in walk_files(person) if path.suffix.lower() in PHOTO_SUFFIXES),
            key=make_natural_sort_key,
        )
        for person in sorted(person_directories, key=make_natural_sort_key)
    }
    paths_by_person = {person: paths for person, paths in paths_by_person.items() if paths}
    if len(paths_by_person) < 2:
        raise MissingResourceError(
            f"dataset directory {directory} must contain one subdirectory of images "
            f"for each of 2 or more people, found {len(paths_by_person)}",
            directory=directory,
            person_count=len(paths_by_person),
        )
    max_image_count = max(map(len, paths_by_person.values()))
    if len(paths_by_person) > MAX_PEOPLE or max_image_count > MAX_FACES_PER_PERSON:
        exceeded_field = "person_count" if len(paths_by_person) > MAX_PEOPLE else "image_count"
        raise LimitExceededError(
            f"dataset directory {directory} exceeds the limit of {MAX_PEOPLE} people with "
            f"{MAX_FACES_PER_PERSON} images each: found {len(paths_by_person)} people with up to "
            f"{max_image_count} images ({exceeded_field} is too high)",
            directory=directory,
            person_count=len(paths_by_person),
            image_count=max_image_count,
        )
    face_pipeline = _create_face_pipeline()
    faces: list[Array] = []
    labels: list[int] = []
    for label, paths in enumerate(show_progress(paths_by_person.values(), "reading")):
        unique_faces = {
            face.tobytes(): face for face in (_read_face(path, face_pipeline) for path in paths)
        }
        faces += unique_faces.values()
        labels += [label] * len(unique_faces)
    if duplicate_count := sum(map(len, paths_by_person.values())) - len(faces):
        log.warning("%s: skipped %d duplicate images", directory, duplicate_count)
    return FaceDataset(
        directory.resolve().name, list(paths_by_person), np.stack(faces), np.array(labels)
    )


def fetch_orl() -> Path:
    """Return the cached ORL directory, downloading it from its publisher on first use."""
    directory = get_cache_dir() / "orl"
    completion_marker = directory / ".complete"
    if completion_marker.exists():
        return directory
    try:
        archive = zipfile.ZipFile(io.BytesIO(download_bytes(ORL_URL, ORL_SHA256)))
    except DownloadError as error:
        raise DownloadError(
            f"{error}. Download the ORL (AT&T) Database of Faces manually, extract it, "
            "and pass the directory that contains s1 to s40 as --data DIR",
            url=ORL_URL,
        ) from error
    for name in archive.namelist():
        if image_match := re.search(r"(?:^|/)(s\d+/\d+\.pgm)$", name):
            write_private_file(directory / image_match[1], archive.read(name))
    write_private_file(completion_marker, b"")
    return directory


def _create_face_pipeline() -> FacePipeline:
    return FacePipeline({}, load_texture_model())


def _read_face(path: Path, face_pipeline: FacePipeline) -> Array:
    try:
        pixels = read_photo(path).pixels
    except ImageError as error:
        raise InvalidFileError(f"dataset image {path}: {error}", path=path) from error
    if pixels.shape[:2] == (HEIGHT_PIXELS, WIDTH_PIXELS):
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    return cv2.resize(_align_largest_face(pixels, face_pipeline), (WIDTH_PIXELS, HEIGHT_PIXELS))


def _align_largest_face(pixels: Array, face_pipeline: FacePipeline) -> Array:
    detections = face_pipeline.detector.detect_faces(pixels) or [make_full_image_face(pixels)]
    return face_pipeline.extract_sample(
        pixels, max(detections, key=lambda face: face.size)
    ).grey_crop

"""Loads enrolment images from files, videos and cameras, and evaluates them as the trainer does."""

import logging
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from edgeface.access.recognition_events import RecognitionResult
from edgeface.bundle.manifest import NETWORK_EMBEDDER_ID
from edgeface.common.arrays import Array
from edgeface.common.errors import (
    EdgefaceError,
    InvalidFileError,
    InvalidStateError,
    LimitExceededError,
    MissingResourceError,
)
from edgeface.site import guided_capture
from edgeface.site.duplicate_faces import DuplicateFaceDetector
from edgeface.site.enrolment import EnrolmentImage
from edgeface.site.photo_defects import PhotoDefect
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import PersonRecord, TrainingOptions
from edgeface.train.dataset.faces import EnrolmentCandidate
from edgeface.train.dataset.selection import select_subject_faces
from edgeface.train.dataset.subjects import extract_subject_samples
from edgeface.train.embedder_validation import create_face_extractor
from edgeface.train.population_statistics import load_population_statistics
from edgeface.vision.image import PHOTO_SUFFIXES, walk_files
from edgeface.vision.recordings import VIDEO_SUFFIXES, sample_video

MAX_PHOTO_BYTES = 200 * 2**20
_VIDEO_SAMPLE_FRAME_COUNT = 60
log = logging.getLogger(__name__)


class EnrolmentImageEvaluator:
    """Evaluates enrolment images. It loads a recipe's networks, so reuse one instance."""

    def __init__(self, options: TrainingOptions) -> None:
        self._extractor = create_face_extractor(options.recipe, options.cropped)
        self._population = load_population_statistics(options.recipe == "deep")
        self._embedder_id = NETWORK_EMBEDDER_ID if options.recipe == "deep" else None

    def find_quality_defect(
        self, content: bytes, reference_content: bytes | None = None
    ) -> RecognitionResult | PhotoDefect | None:
        """Return the quality defect of the photo `content`, or None if it is usable for enrolment.

        If `reference_content` is given, both photos must show the same person. Raise
        InvalidFileError if either cannot be decoded.
        """
        if not isinstance(face := self._extract_single_face(content), EnrolmentCandidate):
            return face
        if reference_content is None or not isinstance(
            reference_face := self._extract_single_face(reference_content), EnrolmentCandidate
        ):
            return None
        is_other_person = (
            face.mirror_averaged_embedding @ reference_face.mirror_averaged_embedding
            < self._population.different_people_threshold
        )
        return PhotoDefect.OTHER_PERSON if is_other_person else None

    def filter_images(
        self,
        name: str,
        person_id: str,
        directories: Sequence[Path],
        excluded_path: Path | None = None,
    ) -> tuple[set[Path], dict[Path, str]]:
        """See `ImageFilter.filter_images`."""
        samples = extract_subject_samples(name, person_id, directories, self._extractor)
        if excluded_path:
            samples.extraction_results.pop(excluded_path, None)
        selection = select_subject_faces(samples, self._population)
        return {path for path, _ in selection.faces}, {
            skipped.file: skipped.reason for skipped in selection.skipped_files
        }

    def find_matching_member(
        self, site: Site, person: PersonRecord, directories: Sequence[Path]
    ) -> PersonRecord | None:
        """See `ImageFilter.find_matching_member`."""
        detector = DuplicateFaceDetector(self._extractor, self._population, self._embedder_id)
        return detector.find_matching_member(site, person, directories)

    def load_images(self, sources: Iterable[Path]) -> list[EnrolmentImage]:
        """Return the photos in `sources` unchanged, and the best frames of each video."""
        images = []
        for source in sources:
            if not source.exists():
                raise MissingResourceError(
                    f"image source {source}: no such file or directory", path=source
                )
            for path in walk_files(source) if source.is_dir() else [source]:
                try:
                    images += self._load_file_images(path)
                except EdgefaceError as error:
                    log.warning("skipped %r: %s", str(path), error)
        return images

    def capture_images(self, frames: Iterator[Array]) -> list[EnrolmentImage]:
        """Run a guided capture on the live `frames` and return the best images."""
        jpegs = guided_capture.run_guided_capture(self.create_frame_selector(), frames)
        return [EnrolmentImage("the camera", ".jpg", jpeg) for jpeg in jpegs]

    def create_frame_selector(self) -> guided_capture.EnrolmentFrameSelector:
        """Return a new frame selector. Raise InvalidStateError if the site uses `--cropped`."""
        if self._extractor.cropped:
            raise InvalidStateError(
                "this site was trained with --cropped, so it does not accept full frames; enrol "
                "cropped face images instead of a video or a camera"
            )
        return guided_capture.EnrolmentFrameSelector(
            self._extractor, self._population.same_face_threshold
        )

    def _extract_single_face(
        self, content: bytes
    ) -> EnrolmentCandidate | RecognitionResult | PhotoDefect:
        with tempfile.TemporaryDirectory() as directory:
            (path := Path(directory) / "photo.jpg").write_bytes(content)
            extraction = self._extractor.extract_from_file(path)
        faces = [face for faces in extraction.faces_by_image[:1] for face in faces]
        if usable_faces := [face for face in faces if face.quality_defect is None]:
            return usable_faces[0] if len(usable_faces) == 1 else PhotoDefect.MULTIPLE_FACES
        if extraction.error:
            raise InvalidFileError(extraction.error)
        return next(
            (face.quality_defect for face in faces if face.quality_defect), PhotoDefect.NO_FACE
        )

    def _load_file_images(self, path: Path) -> list[EnrolmentImage]:
        suffix = path.suffix.lower()
        if suffix in VIDEO_SUFFIXES or (suffix == ".gif" and _is_animated(path)):
            frames = (frame.get_pixels() for frame in sample_video(path, _VIDEO_SAMPLE_FRAME_COUNT))
            jpegs = guided_capture.capture_from_frames(self.create_frame_selector(), frames)
            return [EnrolmentImage(str(path), ".jpg", jpeg) for jpeg in jpegs]
        if suffix not in PHOTO_SUFFIXES or not path.is_file():
            raise InvalidFileError(
                f"path is not a photo or video file: {path.name[:100]!r}", path=path
            )
        if path.stat().st_size > MAX_PHOTO_BYTES:
            raise LimitExceededError(
                f"image file {path.name[:100]!r} exceeds the limit of "
                f"{MAX_PHOTO_BYTES >> 20} MB, got {path.stat().st_size} bytes",
                limit=MAX_PHOTO_BYTES,
                path=path,
            )
        return [EnrolmentImage(str(path), suffix, path)]


def _is_animated(path: Path) -> bool:
    try:
        with Image.open(path, formats=["GIF"]) as image:
            return bool(getattr(image, "is_animated", False))
    except OSError, ValueError, IndexError, Image.DecompressionBombError:
        return False  # decoding it as a photo reports the error

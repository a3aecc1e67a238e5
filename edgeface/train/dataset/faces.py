"""Extraction of enrolment candidates from photos and videos."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from edgeface.access.recognition_events import RecognitionResult
from edgeface.bundle import codec
from edgeface.bundle.manifest import DETECTOR_FILE, EMBEDDER_FILE
from edgeface.common.arrays import Array
from edgeface.common.version import __version__
from edgeface.model.texture import TextureModel
from edgeface.recognition.face_pipeline import AlignedSample, FacePipeline
from edgeface.recognition.recognizer import Recognizer
from edgeface.vision.detection import BACKGROUND_SIZE_RATIO, is_dominant_face
from edgeface.vision.image import PHOTO_SUFFIXES, ImageError, read_photo
from edgeface.vision.orientation import MIN_ORIENTATION_CONFIDENCE, rotate_image
from edgeface.vision.recordings import VIDEO_SUFFIXES, sample_video

_VIDEO_FRAME_COUNT = 24


class EnrolmentCandidate(msgspec.Struct, frozen=True, eq=False):
    """A detected face that may be enrolled, with its quality measures and embeddings."""

    box: tuple[int, int, int, int]
    quality_defect: RecognitionResult | None
    sharpness: float
    yaw: float
    embedding: Array  # identical to the embedding that a door computes
    mirror_averaged_embedding: Array  # normalised mean with the mirrored crop's embedding
    grey_crop: Array | None  # None unless the recipe's ranker requires pixel input
    is_dominant: bool = False  # the result of `find_dominant_face` in an image with several faces


class ExtractionResult(msgspec.Struct, frozen=True, eq=False):
    """The faces in each image of one file, or the error from reading it."""

    faces_by_image: list[list[EnrolmentCandidate]]
    error: str | None = None


class FaceExtractor:
    """Corrects the image orientation, then runs the door's face detector and embedder."""

    def __init__(
        self, networks: Mapping[str, bytes], texture: TextureModel | None, cropped: bool = False
    ) -> None:
        self.face_pipeline = FacePipeline(networks, texture)
        self.cropped = cropped
        self._retains_grey_crop = bool(texture)
        digest = hashlib.sha256(
            repr((__version__, cropped, EnrolmentCandidate.__struct_fields__)).encode()
        )
        for model_bytes in (
            codec.encode_value(texture)
            if texture
            else (networks[DETECTOR_FILE], networks[EMBEDDER_FILE])
        ):
            digest.update(model_bytes)
        self.fingerprint = digest.hexdigest()[:16]  # cache key: identifies the extractor's output

    def extract_from_file(self, path: Path) -> ExtractionResult:
        """Extract the faces of the photo or video at `path`. A read error sets `error`."""
        try:
            return ExtractionResult(
                [self.extract_from_image(pixels) for pixels in read_images(path)]
            )
        except ImageError as error:
            is_supported = path.suffix.lower() in PHOTO_SUFFIXES | VIDEO_SUFFIXES
            return ExtractionResult([], str(error) if is_supported else "not a photo or a video")

    def extract_from_image(self, pixels: Array) -> list[EnrolmentCandidate]:
        """Return a candidate for each face in the BGR image `pixels`."""
        samples = self.detect_upright_faces(pixels)
        dominant_sample = find_dominant_face(samples)
        return [self.create_candidate(sample, sample is dominant_sample) for sample in samples]

    def detect_upright_faces(self, pixels: Array) -> list[AlignedSample]:
        """Return the faces in `pixels` at the first 90-degree rotation in which they are upright.

        Falls back to the faces of the unrotated image.
        """
        samples = self.face_pipeline.extract_samples(pixels, self.cropped)
        if _get_upright_confidence(samples) >= MIN_ORIENTATION_CONFIDENCE:
            return samples
        rotation_hint = (
            max(samples, key=lambda sample: sample.face.size).face.rotation_degrees
            if samples
            else 0
        )
        for degrees in sorted((90, 180, 270), key=lambda degrees: degrees != rotation_hint):
            rotated_samples = self.face_pipeline.extract_samples(
                rotate_image(pixels, degrees), self.cropped
            )
            if _get_upright_confidence(rotated_samples) >= MIN_ORIENTATION_CONFIDENCE:
                return rotated_samples
        return samples

    def create_candidate(
        self, sample: AlignedSample, is_dominant: bool = False
    ) -> EnrolmentCandidate:
        """Embed `sample` and its mirror image, and return the enrolment candidate."""
        embedding = self.face_pipeline.compute_embedding(self.face_pipeline.crop_face(sample))
        return EnrolmentCandidate(
            sample.face.get_integer_box(),
            find_enrolment_defect(sample),
            sample.quality.sharpness,
            sample.quality.yaw,
            embedding,
            self.face_pipeline.average_with_mirror_image(sample, embedding),
            sample.grey_crop if self._retains_grey_crop else None,
            is_dominant,
        )


def find_enrolment_defect(sample: AlignedSample) -> RecognitionResult | None:
    """Return the quality defect that prevents enrolling `sample`, or None."""
    return Recognizer.get_rejection_reason(sample) or (
        RecognitionResult.DARK if sample.quality.is_underexposed else None
    )


def find_dominant_face(samples: Sequence[AlignedSample]) -> AlignedSample | None:
    """Return the sample that passes `is_dominant_face` against all other `samples`, or None.

    The result is also None if there are fewer than two `samples`.
    """
    if len(samples) < 2:
        return None
    largest, *others = sorted(samples, key=lambda sample: -sample.face.size)
    shape = largest.pixels.shape
    return (
        largest
        if all(is_dominant_face(largest.face.box, other.face.box, shape) for other in others)
        else None
    )


def _get_upright_confidence(samples: Sequence[AlignedSample]) -> float:
    """Return the highest confidence among foreground `samples`, or 0 if that face is rotated."""
    max_size = max((sample.face.size for sample in samples), default=0)
    foreground_faces = [
        sample.face for sample in samples if sample.face.size >= BACKGROUND_SIZE_RATIO * max_size
    ]
    best_face = max(foreground_faces, key=lambda face: face.confidence, default=None)
    return best_face.confidence if best_face and best_face.rotation_degrees == 0 else 0.0


def read_images(path: Path) -> Iterator[Array]:
    """Yield the pixels of the photo at `path`, or of up to `_VIDEO_FRAME_COUNT` video frames."""
    if path.suffix.lower() in VIDEO_SUFFIXES:
        yield from (frame.get_pixels() for frame in sample_video(path, _VIDEO_FRAME_COUNT))
    else:
        yield read_photo(path).pixels


def select_diverse_candidates(
    candidates: Sequence[EnrolmentCandidate], count: int
) -> list[EnrolmentCandidate]:
    """Select up to `count` defect-free `candidates` by farthest-point sampling, sharpest first."""
    usable = sorted(
        (candidate for candidate in candidates if candidate.quality_defect is None),
        key=lambda candidate: -candidate.sharpness,
    )
    usable = usable[: max(count, 2 * len(usable) // 3)]
    if len(usable) <= count:
        return usable
    embeddings = np.array([candidate.embedding for candidate in usable])
    selected_indices = [0]
    while len(selected_indices) < count:
        similarities = (embeddings @ embeddings[selected_indices].T).max(axis=1)
        similarities[selected_indices] = np.inf
        selected_indices.append(int(similarities.argmin()))
    return [usable[index] for index in selected_indices]

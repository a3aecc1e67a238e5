"""Face identification in still images with a loaded bundle."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from edgeface.access.recognition_events import RecognitionResult
from edgeface.bundle.archive import Bundle, BundleError
from edgeface.bundle.manifest import LIVENESS_FILES
from edgeface.common.arrays import Array
from edgeface.common.errors import UsageError
from edgeface.model.gallery import GalleryMatch, GalleryMatcher
from edgeface.recognition.face_pipeline import AlignedSample, FacePipeline
from edgeface.vision.alignment import make_full_image_face
from edgeface.vision.detection import BACKGROUND_SIZE_RATIO
from edgeface.vision.image import DecodedPhoto, read_photo
from edgeface.vision.liveness import LivenessNetworks
from edgeface.vision.network import InferenceError
from edgeface.vision.orientation import estimate_corrective_rotation


@dataclass(frozen=True)
class Identification:
    """A detected face and its identification result."""

    box: tuple[int, int, int, int]  # x, y, width, height in pixels of the upright image
    person: str | None  # None if the face is not matched or fails the quality checks
    nearest: str  # the name of the best candidate, whether or not it is accepted
    score: float
    reason: str | None  # the rejection reason if `person` is None

    @property
    def centre(self) -> tuple[float, float]:
        """The (x, y) centre of `box`, in pixels."""
        x, y, width, height = self.box
        return x + width / 2, y + height / 2


class Recognizer:
    """Detects faces and matches them against a bundle's gallery. Thread-safe."""

    def __init__(self, bundle: Bundle) -> None:
        self.manifest = bundle.manifest
        self.face_pipeline = FacePipeline(bundle.networks, self.manifest.texture)
        self.matcher = GalleryMatcher(self.manifest.gallery)
        self.checks_liveness = bundle.checks_liveness
        self._liveness_graphs = [
            bundle.networks[name] for name in LIVENESS_FILES if self.checks_liveness
        ]

    @cached_property
    def liveness_networks(self) -> LivenessNetworks | None:
        """The PAD networks, or None if the bundle has none. Loaded on first use, for video."""
        networks = LivenessNetworks(*self._liveness_graphs) if self.checks_liveness else None
        self._liveness_graphs.clear()
        return networks

    def identify(self, picture: Array | str | os.PathLike[str]) -> list[Identification]:
        """Identify the faces in `picture`: an image path, or a uint8 BGR, BGRA or greyscale array.

        Raises ImageError for an unreadable file, and UsageError for an array of another format.
        """
        if isinstance(picture, np.ndarray):
            return self.identify_photo(DecodedPhoto(_convert_to_bgr(picture), 1.0))
        return self.identify_photo(self.read_probe(Path(picture)))

    def read_probe(self, path: Path) -> DecodedPhoto:
        """Decode `path` for `identify_photo`, without colour if it is unused. Raises ImageError."""
        return read_photo(path, allow_greyscale=self.manifest.texture is not None)

    def identify_photo(self, photo: DecodedPhoto) -> list[Identification]:
        """Identify the faces in `photo`, omitting background faces that have a quality defect."""
        return self.identify_photos([photo])[0]

    def identify_photos(self, photos: Sequence[DecodedPhoto]) -> list[list[Identification]]:
        """Return the `identify_photo` result for each of `photos`.

        Each stage runs on all photos in turn, so that its code and weights stay in the CPU caches.
        """
        pipeline, images = self.face_pipeline, [photo.pixels for photo in photos]
        indexed_samples = [
            (photo_index, sample)
            for photo_index, samples in enumerate(
                pipeline.extract_probe_samples(images, self.manifest.cropped)
            )
            for sample in _omit_defective_background(samples)
        ]
        crops = [pipeline.crop_face(sample) for _, sample in indexed_samples]
        embeddings = list(map(pipeline.compute_embedding, crops))
        identifications: list[list[Identification]] = [[] for _ in photos]
        for (photo_index, sample), embedding in zip(indexed_samples, embeddings, strict=True):
            identifications[photo_index].append(
                self._identify_sample(sample, embedding, photos[photo_index].scale)
            )
        return identifications

    def _identify_sample(
        self, sample: AlignedSample, embedding: Array, photo_scale: float
    ) -> Identification:
        _, match = self._match_with_recheck(sample, embedding)
        nearest_name = self.manifest.people[match.nearest_index].name
        rejection = self.get_rejection_reason(sample, match)
        return Identification(
            sample.face.get_integer_box(photo_scale),
            None if rejection else nearest_name,
            nearest_name,
            match.score,
            rejection and rejection.value,
        )

    def match_sample(self, sample: AlignedSample) -> tuple[Array, GalleryMatch]:
        """Return the embedding of `sample` and its best match in the gallery.

        With the embedder network, a borderline embedding is averaged with that of the mirrored
        crop, which reduces the error from noise and misalignment.
        """
        embedding = self.face_pipeline.compute_embedding(self.face_pipeline.crop_face(sample))
        return self._match_with_recheck(sample, embedding)

    def _match_with_recheck(
        self, sample: AlignedSample, embedding: Array
    ) -> tuple[Array, GalleryMatch]:
        match = self._match_embedding(sample, embedding)
        if self.manifest.texture is None and is_borderline_match(self.matcher, match):
            embedding = self.face_pipeline.average_with_mirror_image(sample, embedding)
            match = self._match_embedding(sample, embedding)
        return embedding, match

    def _match_embedding(self, sample: AlignedSample, embedding: Array) -> GalleryMatch:
        ranker, nearest_index = self.manifest.ranker, None
        if ranker is not None:
            features = sample.grey_crop if self.manifest.texture and ranker.stages else embedding
            nearest_index = int(ranker.compute_scores(features[None]).argmax())
        return self.matcher(embedding, nearest_index)

    @staticmethod
    def get_rejection_reason(
        sample: AlignedSample, match: GalleryMatch | None = None
    ) -> RecognitionResult | None:
        """Return the rejection reason of `sample`, or None. Without `match`, check only quality."""
        if sample.quality.defect:
            return RecognitionResult[sample.quality.defect.name]
        if match is None or match.is_accepted:
            return None
        if match.is_recognized:
            return RecognitionResult.INDISTINCT
        return RecognitionResult.AMBIGUOUS if match.meets_threshold else RecognitionResult.UNKNOWN

    def estimate_corrective_rotation(self, pixels: Array) -> int:
        """Return the clockwise rotation in degrees that makes faces in `pixels` upright, or 0."""
        return estimate_corrective_rotation(self.face_pipeline.detector, pixels)

    def run_self_test(self, liveness: bool = True) -> None:
        """Run each component on a noise image. Raise BundleError on failure or a gallery match."""
        noise = (np.arange(160 * 160 * 3) ** 2 % 251).astype(np.uint8)
        pixels = noise.reshape(160, 160, 3)
        ranker = self.manifest.ranker
        try:
            if ranker is not None and ranker.head.person_count != len(self.manifest.people):
                raise ValueError(
                    f"the ranker scores {ranker.head.person_count} people, "
                    f"but the manifest lists {len(self.manifest.people)}"
                )
            self.face_pipeline.detector.detect_coarse_faces(pixels)
            sample = self.face_pipeline.extract_sample(pixels, make_full_image_face(pixels))
            embedding, match = self.match_sample(sample)
            liveness_score = (
                self.liveness_networks(pixels, sample.face)
                if liveness and self.liveness_networks
                else 0.0
            )
            if not np.isfinite([*embedding, match.score, liveness_score]).all():
                raise ValueError(
                    f"the embedding, match score ({match.score}) or "
                    f"liveness score ({liveness_score}) is not finite; the embedding has "
                    f"{np.count_nonzero(~np.isfinite(embedding))} non-finite values"
                )
            if match.is_high_confidence:
                raise ValueError(
                    f"noise input matched gallery index {match.nearest_index} "
                    f"with score {match.score:.3f}; expected no match"
                )
        except (ValueError, IndexError, InferenceError, cv2.error) as error:
            raise BundleError(f"the bundle failed its self-test: {error}") from error


def is_borderline_match(matcher: GalleryMatcher, match: GalleryMatch) -> bool:
    """Return whether `match.score` is within half of `gallery.margin` of its threshold.

    The interval is symmetric, because rechecking only rejections would raise the false accept rate.
    """
    threshold_gap = match.score - matcher.admission_thresholds[match.nearest_index]
    return bool(abs(threshold_gap) < matcher.gallery.margin / 2)


def _omit_defective_background(samples: Sequence[AlignedSample]) -> list[AlignedSample]:
    min_size = BACKGROUND_SIZE_RATIO * max((sample.face.size for sample in samples), default=0)
    return [
        sample for sample in samples if not sample.quality.defect or sample.face.size >= min_size
    ]


def _convert_to_bgr(pixels: Array) -> Array:
    channel_count = pixels.shape[2] if pixels.ndim == 3 else 1
    has_valid_shape = pixels.ndim in (2, 3) and channel_count in (1, 3, 4) and pixels.size
    if pixels.dtype != np.uint8 or not has_valid_shape:
        raise UsageError(
            "pixels must be uint8, height x width or height x width x 3 (BGR), "
            f"got dtype {pixels.dtype} and shape {pixels.shape}",
            dtype=str(pixels.dtype),
            shape=pixels.shape,
        )
    if channel_count == 3:
        return np.ascontiguousarray(pixels)
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR if channel_count == 1 else cv2.COLOR_BGRA2BGR)

"""Training and evaluation samples for the lean embedder, labelled by YuNet and SFace."""

from dataclasses import dataclass

import cv2
import numpy as np
from joblib import Memory

from edgeface.common.files import get_cache_dir
from edgeface.common.parallel import map_items_in_parallel
from edgeface.model.pipeline import extract_features
from edgeface.train.embedder_validation import create_face_extractor
from edgeface.vision.alignment import (
    GREY_CROP_SIZE_PIXELS,
    GREY_EYE_LANDMARKS,
    REFERENCE_LANDMARKS,
    estimate_similarity_transform,
    transform_points,
    warp_affine,
)
from edgeface.vision.cascade import HaarCascadeDetector
from edgeface.vision.detection import compute_iou
from edgeface.vision.image import read_photo, walk_files

# A context crop has 1.5 times the scale of the grey crop, and a margin for misaligned crops.
CONTEXT_SIZE_PIXELS = (144, 168)
CONTEXT_EYE_LANDMARKS = 1.5 * GREY_EYE_LANDMARKS + 24
# Eye positions from the least-squares fit to all five landmarks, which is more stable under yaw.
_FITTED_EYE_LANDMARKS = np.stack(
    [REFERENCE_LANDMARKS[:2, 0], [REFERENCE_LANDMARKS[:2, 1].mean()] * 2], axis=1
)


@dataclass(frozen=True)
class TextureSamples:
    """Parallel arrays with one row per face."""

    context_crops: np.ndarray  # grey, with the eyes at CONTEXT_EYE_LANDMARKS
    embeddings: np.ndarray  # computed by SFace
    detected_eyes: np.ndarray  # from the Haar cascade; NaN if it detects no face
    labels: np.ndarray  # one integer per person

    def crop_faces(self, eyes):
        """Return the grey crops aligned to `eyes`, which has one landmark pair per face."""
        matrices = (
            estimate_similarity_transform(eye_pair, GREY_EYE_LANDMARKS) for eye_pair in eyes
        )
        pairs = zip(self.context_crops, matrices, strict=True)
        return np.array(
            [warp_affine(*pair, GREY_CROP_SIZE_PIXELS, cv2.BORDER_REPLICATE) for pair in pairs]
        )

    def select_rows(self, rows):
        """Return the samples at `rows`, an index array or a mask."""
        return TextureSamples(*(values[rows] for values in vars(self).values()))

    def select_detected(self):
        """Return the samples whose face the Haar cascade detects."""
        return self.select_rows(~np.isnan(self.detected_eyes).any(axis=(1, 2)))

    def refine_eyes(self, eyes, stages):
        """Return `eyes` after the regression step `stages`."""
        predicted_eyes = GREY_EYE_LANDMARKS + extract_features(
            stages, self.crop_faces(eyes)
        ).reshape(-1, 2, 2)
        return np.array(
            list(
                map(
                    transform_points,
                    predicted_eyes,
                    (
                        estimate_similarity_transform(GREY_EYE_LANDMARKS, eye_pair)
                        for eye_pair in eyes
                    ),
                    strict=False,
                )
            )
        )

    def align_faces(self, eye_steps):
        """Return crops aligned as at a door, from YuNet's landmarks if the cascade fails."""
        eyes = np.where(np.isnan(self.detected_eyes), CONTEXT_EYE_LANDMARKS, self.detected_eyes)
        for stages in eye_steps:
            eyes = self.refine_eyes(eyes, stages)
        return self.crop_faces(eyes)


def load_training_samples(data_directory):
    """Load the training set. Half of `groups` is held out for evaluation."""
    paths = [
        *walk_files(data_directory / "lfw/strangers"),
        *list(walk_files(data_directory / "groups"))[::2],
    ]
    return _load_samples(paths, range(len(paths)))


def load_labelled_samples(directory):
    """Load the samples in `directory`, labelled by subdirectory."""
    person_directories = sorted(path for path in directory.iterdir() if path.is_dir())
    photos = [
        (path, label)
        for label, person_directory in enumerate(person_directories)
        for path in walk_files(person_directory)
    ]
    return _load_samples(*zip(*photos, strict=True))


def _load_samples(paths, labels):
    rows = Memory(get_cache_dir() / "texture-samples", verbose=0).cache(_extract_rows)(list(paths))
    valid_rows = [(*row, label) for row, label in zip(rows, labels, strict=True) if row]
    return TextureSamples(*map(np.array, zip(*valid_rows, strict=True)))


def _extract_rows(paths):
    pipeline, cascade = create_face_extractor("deep").face_pipeline, HaarCascadeDetector()

    def extract_central_face(path):
        pixels = read_photo(path).pixels
        image_centre = np.array(pixels.shape[1::-1]) / 2
        samples = [
            sample for sample in pipeline.extract_samples(pixels) if sample.quality.defect is None
        ]
        if not samples:
            return None
        sample = min(samples, key=lambda sample: np.hypot(*(sample.face.centre - image_centre)))
        eyes = transform_points(
            _FITTED_EYE_LANDMARKS,
            estimate_similarity_transform(REFERENCE_LANDMARKS, sample.face.landmarks),
        )
        matrix = estimate_similarity_transform(eyes, CONTEXT_EYE_LANDMARKS)
        context_crop = warp_affine(pixels, matrix, CONTEXT_SIZE_PIXELS, cv2.BORDER_REPLICATE)
        overlapping_landmarks = (
            face.landmarks
            for face in cascade.detect_faces(pixels)
            if compute_iou(face.box, sample.face.box) > 0.3
        )
        return (
            cv2.cvtColor(context_crop, cv2.COLOR_BGR2GRAY),
            pipeline.compute_embedding(pipeline.crop_face(sample)),
            transform_points(next(overlapping_landmarks, np.full((2, 2), np.nan)), matrix),
        )

    return list(map_items_in_parallel(extract_central_face, paths))

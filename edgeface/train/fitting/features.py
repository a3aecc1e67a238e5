"""Extraction of DCT or wavelet coefficients from greyscale faces and their augmented copies."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from edgeface.common.arrays import Array
from edgeface.common.progress import show_progress
from edgeface.model.pipeline import Stage, extract_features
from edgeface.model.stages import (
    DctTransform,
    IlluminationNormalization,
    MedianFilter,
    ResizeStage,
    WaveletTransform,
)
from edgeface.train.fitting.augmentation import augment_faces

type TransformName = Literal["DCT", "wavelet"]
# 10 x 8 coefficients from each of IlluminationNormalization's nine planes, for either transform.
COEFFICIENT_COUNT = 720
_TRANSFORMS: dict[TransformName, Stage] = {
    "DCT": DctTransform(10, 8),
    "wavelet": WaveletTransform("rbio3.1", 2),
}
_TARGET_COPY_COUNT = 4500  # total over all faces; larger training sets need less augmentation


def build_feature_stages(transform: TransformName, use_median_filter: bool) -> tuple[Stage, ...]:
    """Return the stages that `transform` a greyscale face to COEFFICIENT_COUNT coefficients."""
    denoising_stages = (MedianFilter(),) if use_median_filter else ()
    return (
        *denoising_stages,
        ResizeStage(80, 64),
        IlluminationNormalization(blur_sigma=0.3),
        _TRANSFORMS[transform],
    )


def compute_augmentation_factor(face_count: int) -> int:
    """Return the copies per face for `face_count` faces: an even number from 4 to 16."""
    return min(max(_TARGET_COPY_COUNT // face_count // 2 * 2, 4), 16)


def extract_augmented_features(
    stages: Sequence[Stage], faces: Array, copy_count: int, seed: int
) -> Iterator[Array]:
    """Yield augmented features of `faces` in batches of (faces, `copy_count`, coefficients)."""
    rng = np.random.default_rng(seed)
    for batch in show_progress(np.array_split(faces, len(faces) // 64 + 1), "features"):
        copies = np.concatenate(augment_faces(batch, copy_count, rng))
        yield extract_features(stages, copies).reshape(len(batch), copy_count, -1)

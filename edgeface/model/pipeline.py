"""Scoring models: a sequence of feature stages, followed by a head."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.heads import Head
from edgeface.model.stages import (
    AffineProjection,
    DctTransform,
    FeatureSelection,
    HistogramEqualization,
    IlluminationNormalization,
    L2Normalization,
    MedianFilter,
    ResizeStage,
    WaveletTransform,
    flatten_batch,
)
from edgeface.model.textons import TextonHistogram

Stage = (
    ResizeStage
    | HistogramEqualization
    | MedianFilter
    | IlluminationNormalization
    | TextonHistogram
    | DctTransform
    | WaveletTransform
    | FeatureSelection
    | AffineProjection
    | L2Normalization
)
_CHUNK_SIZE = 64  # inputs per chunk, so that peak memory does not grow with the batch


class ScoringModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True, eq=False):
    """Feature stages and the head that scores their output."""

    stages: Annotated[tuple[Stage, ...], msgspec.Meta(max_length=8)]
    head: Head

    def compute_scores(self, batch: Array) -> Array:
        """Return similarity scores for `batch`, with one row per input and one column per person.

        Raises ValueError if the stages, the head and the input have incompatible shapes.
        """
        if not len(batch):
            return np.empty((0, self.head.person_count), np.float32)
        return np.concatenate(
            [self.head(extract_features(self.stages, chunk)) for chunk in _split_batch(batch)]
        )


def extract_features(stages: Sequence[Stage], batch: Array) -> Array:
    """Apply `stages` in order, and return one row of features per input."""
    features = []
    for chunk in _split_batch(batch):
        for stage in stages:
            chunk = stage(chunk)
        features.append(flatten_batch(chunk))
    return np.concatenate(features)


def _split_batch(batch: Array) -> list[Array]:
    return [batch[start : start + _CHUNK_SIZE] for start in range(0, len(batch), _CHUNK_SIZE)]

"""Smaller texture embedders, which predict the shipped embedder from a subset of its coefficients.

The selection depends on shipped statistics and the search settings, never on a site's faces. It
therefore cannot overfit those faces, and retraining yields the same embedder, for which a door's
revoked templates remain valid.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import msgspec
import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.pipeline import extract_features
from edgeface.model.stages import AffineProjection, FeatureSelection, L2Normalization
from edgeface.model.textons import TextonHistogram
from edgeface.model.texture import TextureModel
from edgeface.train.dataset.faces import EnrolmentCandidate
from edgeface.train.fitting.blas_threads import limit_blas_threads
from edgeface.train.fitting.coefficient_selection import (
    DEFAULT_EVALUATION_COUNT,
    CoefficientRegression,
    quantize_coarsely,
)
from edgeface.train.fitting.embedder import load_texture_model
from edgeface.train.fitting.projections import compute_matrix_power
from edgeface.train.fitting.tuning import SearchSettings, SearchStrategy
from edgeface.train.population_statistics import PopulationStatistics
from edgeface.train.statistics import load_statistics

STATISTICS_NAME = "lean_coefficients"
# The embedding's dimensions by coefficient count. Each size has its own population statistics.
DIMENSIONS_BY_COEFFICIENT_COUNT = {128: 80, 256: 96, 384: 96, 512: 96}
_QUANTIZATION_LEVELS = 3  # weights are integers from -3 to 3, which compress well
_RIDGE_FRACTION = 0.01


class CoefficientStatistics(msgspec.Struct, frozen=True, eq=False):
    """The moments of the shipped embedder's coefficients over a population."""

    mean: Array
    packed_covariance: Array  # the upper triangle, row by row, in arbitrary units

    def unpack_covariance(self) -> Array:
        """Return the full covariance matrix."""
        upper = np.zeros((len(self.mean), len(self.mean)), np.float32)
        upper[np.triu_indices(len(upper))] = self.packed_covariance
        return np.asarray(upper + np.triu(upper, 1).T)


@dataclass(frozen=True, eq=False)
class ReducedEmbedder:
    """A texture model with fewer coefficients, and the search that selected them."""

    texture: TextureModel
    mask: Array  # selection mask over the shipped embedder's coefficients
    history: list[float]
    strategy: SearchStrategy  # "random" for a swarm with less than the default budget

    def adapt_statistics(self, population: PopulationStatistics) -> PopulationStatistics:
        """Return `population` with `mean` raised by its `mean_increases` entry for `strategy`."""
        increase = population.mean_increases[self.strategy]
        return msgspec.structs.replace(population, mean=population.mean + increase)

    def embed_faces(
        self, faces: Sequence[EnrolmentCandidate], coefficients: Array
    ) -> list[EnrolmentCandidate]:
        """Return `faces` with this embedder's embeddings, from their shipped `coefficients`."""
        embeddings = L2Normalization()(self.texture.embedder[-1](coefficients[:, self.mask]))
        # Texton histograms are invariant to mirroring, so the two embeddings are equal.
        return [
            msgspec.structs.replace(face, embedding=embedding, mirror_averaged_embedding=embedding)
            for face, embedding in zip(faces, embeddings, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class EmbedderReducer:
    """Derives reduced embedders from the shipped `texture` model."""

    texture: TextureModel
    statistics: CoefficientStatistics

    @limit_blas_threads
    def reduce_embedder(self, coefficient_count: int, settings: SearchSettings) -> ReducedEmbedder:
        """Return an embedder for `coefficient_count`, a key of DIMENSIONS_BY_COEFFICIENT_COUNT."""
        textons, selection, projection = cast(
            "tuple[TextonHistogram, FeatureSelection, AffineProjection]", self.texture.embedder
        )
        covariance = self._covariance
        # The shipped projection's columns are in ascending order of variance.
        target = (projection.scale[:, None].astype(np.float32) * projection.matrix)[
            :, -DIMENSIONS_BY_COEFFICIENT_COUNT[coefficient_count] :
        ]
        ridge = np.diag(_RIDGE_FRACTION * covariance.diagonal())
        regression = CoefficientRegression(covariance + ridge, covariance @ target)
        history: list[float] = []
        max_evaluations = settings.max_evaluations or DEFAULT_EVALUATION_COUNT
        is_truncated = settings.strategy == "native" and max_evaluations < DEFAULT_EVALUATION_COUNT
        if settings.strategy == "none":
            # Later planes belong to coarser scales, which contain the lowest frequencies.
            mask = np.arange(len(covariance)) >= len(covariance) - coefficient_count
        else:
            result = regression.select_coefficients(
                coefficient_count,
                "random" if settings.strategy == "random" else "guided swarm",
                settings.seed,
                max_evaluations,
            )
            total_variance = float(np.vdot(target, regression.cross_covariance))
            mask, history = result.best, [value / total_variance for value in result.history]
        weights = regression.solve_weights(mask)
        # Whiten and recolour to the covariance of `target`, so that impostor scores have the
        # variance that the population statistics for `coefficient_count` assume, for any `mask`.
        weights = (
            weights
            @ compute_matrix_power(weights.T @ covariance[mask][:, mask] @ weights, -0.5)
            @ compute_matrix_power(target.T @ regression.cross_covariance, 0.5)
        )
        stages = (
            textons,
            FeatureSelection(selection.indices[mask]),
            quantize_coarsely(
                weights,
                self.statistics.mean[mask],
                _QUANTIZATION_LEVELS,
                regression.gram[mask][:, mask],
            ),
        )
        return ReducedEmbedder(
            msgspec.structs.replace(self.texture, embedder=stages),
            mask,
            history,
            "random" if is_truncated else settings.strategy,
        )

    @cached_property
    def _covariance(self) -> Array:
        return self.statistics.unpack_covariance()


def load_embedder_reducer() -> EmbedderReducer:
    """Load the reducer of the shipped texture model."""
    return EmbedderReducer(
        load_texture_model(), load_statistics(STATISTICS_NAME, CoefficientStatistics)
    )


def extract_coefficients(texture: TextureModel, faces: Sequence[EnrolmentCandidate]) -> Array:
    """Return the input of the projection of `texture`, with one row per face."""
    return extract_features(texture.embedder[:-1], np.array([face.grey_crop for face in faces]))

"""Selects the coefficients from which a linear regression best predicts an embedding.

The regression uses Gram matrices, so the cost of evaluating a selection is independent of the
number of faces.
"""

from dataclasses import dataclass

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.stages import AffineProjection
from edgeface.search.bpso import BinaryParticleSwarm
from edgeface.search.random_search import RandomSearch
from edgeface.search.runner import SearchResult, run_search

_PARTICLE_COUNT = 8
DEFAULT_EVALUATION_COUNT = 400


@dataclass(frozen=True, eq=False)
class CoefficientRegression:
    """A regression from coefficients to an embedding. A mask marks the selected coefficients."""

    gram: Array  # (coefficients, coefficients), including any ridge
    cross_covariance: Array  # (coefficients, dimensions)

    def solve_weights(self, mask: Array) -> Array:
        """Return the regression matrix, with one row per coefficient selected by `mask`."""
        return np.linalg.solve(self.gram[mask][:, mask], self.cross_covariance[mask])

    def compute_explained_variance(self, masks: Array) -> Array:
        """Return the variance of the embedding that each of `masks` explains."""
        return np.array(
            [np.vdot(self.solve_weights(mask), self.cross_covariance[mask]) for mask in masks]
        )

    def compute_marginal_gains(self, mask: Array) -> Array:
        """Return the variance gained by adding each coefficient to `mask`, or lost by removal."""
        inverse, rows = np.linalg.inv(self.gram[mask][:, mask]), self.gram[mask]
        weights = inverse @ self.cross_covariance[mask]
        residual_variances = self.gram.diagonal() - (rows * (inverse @ rows)).sum(axis=0)
        gains: Array = np.square(self.cross_covariance - rows.T @ weights).sum(axis=1)
        gains /= np.maximum(residual_variances, 1e-9)
        gains[mask] = np.square(weights).sum(axis=1) / inverse.diagonal()
        return gains

    def select_coefficients(
        self,
        selected_count: int,
        search_name: str = "guided swarm",
        seed: int = 0,
        max_evaluations: int = DEFAULT_EVALUATION_COUNT,
    ) -> SearchResult:
        """Search for the best mask of `selected_count` coefficients.

        `search_name` is "guided swarm", "swarm" (without the marginal gains) or "random".
        """

        def compute_heuristic(best_mask: Array) -> Array:
            log_gains = np.log(self.compute_marginal_gains(best_mask) + 1e-12)
            return np.asarray(np.tanh(3 * (log_gains - np.quantile(log_gains[best_mask], 0.15))))

        swarm = BinaryParticleSwarm(
            len(self.gram),
            _PARTICLE_COUNT,
            inertia=0.9,
            max_velocity=12,
            set_bit_count=selected_count,
            heuristic_coefficient=3,
            heuristic=compute_heuristic if search_name == "guided swarm" else None,
        )
        return run_search(
            RandomSearch(swarm.sample_population, _PARTICLE_COUNT)
            if search_name == "random"
            else swarm,
            self.compute_explained_variance,
            seed=seed,
            max_evaluations=max_evaluations,
            cache=False,
            progress_label=f"selecting {selected_count} coefficients",
        )


def quantize_coarsely(
    matrix: Array, mean: Array, levels: int, covariance: Array | None = None
) -> AffineProjection:
    """Return the stage (features - mean) @ matrix, with weights from -`levels` to `levels`.

    A small `levels` improves the compression ratio of the weights. With the features' `covariance`,
    later rows compensate for each row's rounding error (GPTQ: Frantar et al., arXiv:2210.17323).
    """
    matrix = matrix.astype(np.float32)
    scale, weights = np.empty(len(matrix), np.float16), np.empty(matrix.shape, np.int8)
    feedback = None if covariance is None else np.linalg.cholesky(np.linalg.inv(covariance))
    for index, row in enumerate(matrix):
        scale[index] = max(np.abs(row).max(), 1e-3) / levels
        weights[index] = np.round(row / scale[index])
        if feedback is not None:
            error = (row - weights[index] * np.float32(scale[index])) / feedback[index, index]
            matrix[index + 1 :] -= np.outer(feedback[index + 1 :, index], error)
    return AffineProjection(scale, weights, (-(mean * scale) @ weights).astype(np.float32))

"""Maps the similarities of a nearest-neighbour or GA matcher head to the cosine scale."""

import math
from statistics import NormalDist

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.heads import GeneticMatcherHead, NeighborHead
from edgeface.model.machines import CalibratedMachines, compute_similarities, select_head_people

_TAIL_Z_SCORE = 5.0  # near the thresholds of the default false accept rate
_LOG_TAIL_PROBABILITY = math.log(NormalDist().cdf(-_TAIL_Z_SCORE))
CENTRAL_SAMPLE_COUNT, TAIL_SAMPLE_COUNT = 16, 64


class NeighborScale:
    """A per-person linear map from similarity to the cosine with the same false match rate.

    Impostors are normal, with `mean` and `covariance`; `deviations` are samples around 0, numbering
    CENTRAL_SAMPLE_COUNT + TAIL_SAMPLE_COUNT. The map is fitted at the median and at
    `_TAIL_Z_SCORE`. The head has no gradient, so that quantile is estimated by importance sampling.
    """

    def __init__(
        self,
        head: NeighborHead,
        templates: Array,
        mean: Array,
        covariance: Array,
        deviations: Array,
    ) -> None:
        self._head = head
        vectors = head.vectors.dequantize_vectors().reshape(len(templates), -1, len(mean))
        medians, quantiles = np.array(
            [
                _estimate_quantiles(
                    select_head_people(head, [index]), rows, mean, covariance, deviations
                )
                for index, rows in enumerate(vectors)
            ]
        ).T
        template_stds = np.sqrt(np.vecdot(templates @ covariance, templates))
        self._gain = _TAIL_Z_SCORE * template_stds / (quantiles - medians)
        self._bias = templates @ mean - self._gain * medians

    def compute_cosines(self, embeddings: Array) -> Array:
        """Return the equivalent cosines of unit `embeddings`, with one column per person."""
        return np.asarray(compute_similarities(self._head, embeddings) * self._gain + self._bias)

    def build_machines(
        self, low: float, high: float, offsets: Array, penalties: Array
    ) -> CalibratedMachines:
        """Return machines with thresholds `low` and `high` that score cosines minus `penalties`.

        `offsets` is unused, because the map is linear; `CosineScale.build_machines` requires it.
        """
        return CalibratedMachines(
            "evolving" if isinstance(self._head, GeneticMatcherHead) else "nearest",
            self._head,
            low,
            high,
            np.array([self._gain, self._bias - penalties], np.float32),
        )


def _estimate_quantiles(
    head: NeighborHead, vectors: Array, mean: Array, covariance: Array, deviations: Array
) -> tuple[float, float]:
    """Return the impostors' median and tail similarity to the one person in `head`."""
    directions = vectors / np.sqrt(np.vecdot(vectors @ covariance, vectors))[:, None]
    # The proposal distribution is a mixture, with one component shifted toward each of `vectors`.
    shifts = _TAIL_Z_SCORE * directions @ covariance
    central, tail = np.split(deviations, [CENTRAL_SAMPLE_COUNT])
    tail = tail + shifts[np.arange(len(tail)) % len(shifts)]
    density_ratios = np.exp(_TAIL_Z_SCORE * tail @ directions.T - _TAIL_Z_SCORE**2 / 2)
    weights = 1 / density_ratios.mean(axis=1) / len(tail)
    samples = (mean + np.concatenate([central, -central, tail])).astype(np.float32)
    central_scores, tail_scores = np.split(compute_similarities(head, samples)[:, 0], [-len(tail)])
    order = np.argsort(-tail_scores)
    log_probabilities = np.log(weights[order].cumsum() - weights[order] / 2)
    quantile = np.interp(_LOG_TAIL_PROBABILITY, log_probabilities, tail_scores[order])
    return float(np.median(central_scores)), float(quantile)

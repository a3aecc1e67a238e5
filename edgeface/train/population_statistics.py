"""The population's impostor score distribution, and its variation between sites."""

import math
from functools import cached_property

import msgspec
import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.cohorts import CohortModel
from edgeface.train.statistics import load_statistics

_NORMAL_QUANTILES = np.linspace(-8, 14, 441)
_LOG_TAIL_PROBABILITIES = np.log(
    [math.erfc(quantile / math.sqrt(2)) / 2 for quantile in _NORMAL_QUANTILES]
)


class PopulationStatistics(msgspec.Struct, frozen=True, eq=False, dict=True):
    """The score distribution of one embedder.

    Impostor scores are modelled after cohort offset subtraction and the Fisher transform, which
    makes them approximately normal.
    """

    cohorts: CohortModel
    mean: float
    std: float = msgspec.field(name="spread")
    # (a, b): the standard normal quantile g maps to a*g + b*g*g standard deviations.
    tail_coefficients: tuple[float, float] = msgspec.field(name="tail")
    # The mean and standard deviation, across sites, of the shift in `mean`.
    site_mean_prior: tuple[float, float] = msgspec.field(name="site_shift")
    # The mean and standard deviation, across sites, of the shift in log(`std`).
    site_log_std_prior: tuple[float, float] = msgspec.field(name="site_widening")
    # The mean cosine between two photos of one person.
    mean_mated_score: float = msgspec.field(name="own_pairs")
    # Cosine similarity below which two photos are treated as different people.
    different_people_threshold: float
    # Cosine similarity above which two templates are treated as the same person.
    same_person_threshold: float
    max_pooling_gain: float
    # The covariance of embeddings around their cohort's mean; required to fit kernel machines.
    within_cohort_covariance: Array | None = None
    # The `tail_coefficients` within one small site, or None if they equal the population's. The
    # population mixes cohorts with different score distributions, so its tail can be heavier.
    site_tail_coefficients: tuple[float, float] | None = None
    # The lowest `mean_mated_score` of any site whose photos are all from one camera.
    site_mated_score: float | None = None
    # For a reduced embedder: a safety margin added to `mean`, keyed by the `SearchStrategy` that
    # selected the coefficients. Like `site_mean_prior`, a site's non-mated scores override it.
    mean_increases: dict[str, float] = {}
    # The statistics of each reduced embedder, by its coefficient count.
    reduced: dict[int, PopulationStatistics] = {}

    def compute_tail_probability(self, z_scores: Array) -> Array:
        """Return the fraction of non-mated scores over `z_scores` deviations above the mean."""
        return np.asarray(
            np.exp(np.interp(z_scores, self._compute_tail_quantiles(), _LOG_TAIL_PROBABILITIES))
        )

    def compute_threshold(self, false_match_rate: float) -> float:
        """Return the cosine threshold at which the population has `false_match_rate`."""
        z_score = np.interp(
            -math.log(false_match_rate), -_LOG_TAIL_PROBABILITIES, self._compute_tail_quantiles()
        )
        return math.tanh(self.mean + self.std * float(z_score))

    @cached_property
    def same_face_threshold(self) -> float:
        """The threshold at a false match rate of 1%."""
        return self.compute_threshold(0.01)

    @property
    def high_similarity_threshold(self) -> float:
        """The threshold at a false match rate of 0.01%, for detecting highly similar subjects."""
        return self.compute_threshold(1e-4)

    @property
    def strict_same_person_threshold(self) -> float:
        """A same-person threshold that remains valid at a site with high non-mated scores."""
        return (self.high_similarity_threshold + self.same_person_threshold) / 2

    def _compute_tail_quantiles(self) -> Array:
        return np.asarray(
            self.tail_coefficients[0] * _NORMAL_QUANTILES
            + self.tail_coefficients[1] * np.maximum(_NORMAL_QUANTILES, 0) ** 2
        )


def apply_fisher_transform(cosines: Array | float) -> Array:
    """Return the Fisher z-transform (arctanh) of `cosines`, clipped to stay finite."""
    return np.asarray(np.arctanh(np.clip(cosines, -0.999, 0.999)))


def load_population_statistics(deep: bool) -> PopulationStatistics:
    """Load the statistics of the SFace embedder if `deep`, otherwise of the texture embedder."""
    return load_statistics("deep" if deep else "lean", PopulationStatistics)

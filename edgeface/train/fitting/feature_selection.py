"""Feature selection by binary particle swarm optimisation (BPSO) over feature masks."""

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.stages import AffineProjection, L2Normalization
from edgeface.search.bpso import BinaryParticleSwarm
from edgeface.search.random_search import RandomSearch
from edgeface.search.runner import FitnessFunction, SearchAlgorithm, SearchResult, run_search
from edgeface.train.fitting.projections import compute_class_means
from edgeface.train.fitting.tuning import SearchStrategy
from edgeface.train.fitting.validation import compute_soft_error

SWARM_MAX_EVALUATIONS = 3000
SIZE_PENALTY = 0.02  # the penalty for selecting all features, as an error rate
_NEGATIVE_COUNT = 4


def make_scatter_fitness(features: Array, labels: Array) -> FitnessFunction:
    """Return a monotonic fitness: sqrt(between-class scatter) of `features` by `labels`."""
    between_class_scatter = np.square(
        compute_class_means(features, labels) - features.mean(axis=0)
    ).sum(axis=0)
    return lambda masks: np.sqrt(masks @ between_class_scatter)


def compute_margin_contributions(
    class_means: Array, probes: Array, true_labels: Array, projection: AffineProjection
) -> Array:
    """Return each feature's contribution to the margins, with shape (negatives, probes, features).

    A margin is the cosine, after `projection`, of a probe to its true person minus that to one of
    the nearest other people.
    """
    templates, projected = L2Normalization()(projection(class_means)), projection(probes)
    similarities = projected @ templates.T
    similarities[np.arange(len(true_labels)), true_labels] = -np.inf
    nearest_labels = np.argsort(-similarities, axis=1)[
        :, : min(_NEGATIVE_COUNT, len(class_means) - 1)
    ]
    weights = templates @ projection.matrix.T * projection.scale
    norms = np.maximum(np.linalg.norm(projected, axis=1, keepdims=True), 1e-12)
    centred = (probes - class_means.mean(axis=0)) / norms
    return np.asarray(centred * (weights[true_labels] - weights[nearest_labels.T]), np.float32)


def make_recognition_fitness(contributions: Array, penalty_weight: float = 1.0) -> FitnessFunction:
    """Return a fitness of minus the held-out soft error and a penalty on the feature count.

    A margin is a sum of `contributions`, so one matrix product evaluates all margins for all masks.
    """
    rows = contributions.reshape(-1, contributions.shape[-1])

    def compute_fitness(masks: Array) -> Array:
        margins = (masks.astype(np.float32) @ rows.T).reshape(len(masks), len(contributions), -1)
        errors = np.where(masks.any(axis=1), compute_soft_error(margins.min(axis=1)), 2)
        return np.asarray(-errors - penalty_weight * SIZE_PENALTY * masks.mean(axis=1))

    return compute_fitness


def compute_initial_velocities(contributions: Array, penalty_weight: float = 1.0) -> Array:
    """Return each feature's initial log-odds of selection, from its rank in `contributions`.

    The log-odds are zero at the quantile `penalty_weight / 3`. A uniformly random initial swarm
    overfits the few held-out faces.
    """
    ranks = np.square(contributions).mean(axis=(0, 1)).argsort().argsort()
    return np.asarray(16 * (ranks / len(ranks) - penalty_weight / 3), np.float32)


def select_features(
    contributions: Array, seed: int, search: SearchStrategy = "native", penalty_weight: float = 1.0
) -> SearchResult:
    """Search for the best feature mask. A lower `penalty_weight` retains more features."""
    swarm = BinaryParticleSwarm(
        contributions.shape[-1],
        initial_velocities=compute_initial_velocities(contributions, penalty_weight),
    )
    algorithm: SearchAlgorithm = (
        RandomSearch(swarm.sample_population) if search == "random" else swarm
    )
    compute_fitness = make_recognition_fitness(contributions, penalty_weight)
    return run_search(
        algorithm,
        compute_fitness,
        seed=seed,
        max_evaluations=SWARM_MAX_EVALUATIONS,
        cache=False,
        progress_label="selecting",
    )

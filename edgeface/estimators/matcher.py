"""A scikit-learn classifier that evolves each class's samples toward the probe by a GA."""

from numbers import Integral
from typing import ClassVar, Literal

import numpy as np

from edgeface.common.arrays import Array
from edgeface.estimators.classifier import HeadClassifier
from edgeface.estimators.parameters import (
    PROBABILITY,
    Constraints,
    Interval,
    RandomStateLike,
    StrOptions,
)
from edgeface.estimators.training_data import compute_prototypes, sample_search_set
from edgeface.model.heads import MAX_POPULATION_SIZE, GeneticMatcherHead, QuantizedVectors

_MAX_HISTORY_CLASSES = 20


class GAMatcherClassifier(HeadClassifier):
    """Classifies a sample by evolving each class toward it with a genetic algorithm (GA).

    `fit` only stores each class's samples as a population, with 8 bits per feature. The GA runs in
    `predict`, and selects the class with the minimum distance. A score is minus that distance, over
    the mean over the classes.

    Parameters
    ----------
    generations : int, default=4
        The number of generations per sample, from 0 to 32. 0 is nearest neighbour.
    crossover : {"genes", "bits"}, default="genes"
        Whether parents swap whole features, as in `edgeface train`, or the low bits of features,
        as in the paper.
    crossover_rate : float, default=0.5
        The probability that crossover is applied to a feature.
    mutation_rate : float, default=0.005
        The probability that one bit of a feature is flipped.
    max_vectors_per_class : int, default=16
        The population size, from 1 to 16. If a class has more samples, all classes are reduced in
        proportion, to k-means centroids.
    random_state : int, RandomState instance or None, default=None
        Seeds the GA and k-means. An int makes the result reproducible.

    Attributes
    ----------
    vectors_ : ndarray of shape (n_vectors, n_features)
        The initial populations, after quantisation.
    vector_classes_ : ndarray of shape (n_vectors,)
        The class of each of `vectors_`.
    best_params_ : dict
        The `generations`, `crossover_rate` and `mutation_rate` in use.
    history_ : list of float
        The best fitness after each generation, as `predict` evolves it: minus the distance that a
        class reaches to a held-out training sample, as a mean over up to 20 classes. It is empty
        if fewer than two classes have two samples.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> GAMatcherClassifier(random_state=0).fit(X, y).predict(X[[0, -1]]).tolist()
    [0, 2]
    """

    _parameter_constraints: ClassVar[Constraints] = {
        "generations": [Interval(Integral, 0, 32, closed="both")],
        "crossover": [StrOptions({"genes", "bits"})],
        "crossover_rate": [PROBABILITY],
        "mutation_rate": [PROBABILITY],
        "max_vectors_per_class": [Interval(Integral, 1, MAX_POPULATION_SIZE, closed="both")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        generations: int = 4,
        crossover: Literal["genes", "bits"] = "genes",
        crossover_rate: float = 0.5,
        mutation_rate: float = 0.005,
        max_vectors_per_class: int = MAX_POPULATION_SIZE,
        random_state: RandomStateLike = None,
    ) -> None:
        self.generations = generations
        self.crossover = crossover
        self.crossover_rate = crossover_rate
        self.mutation_rate = mutation_rate
        self.max_vectors_per_class = max_vectors_per_class
        self.random_state = random_state

    def _fit_head(self, features: Array, labels: Array, seed: int) -> GeneticMatcherHead:
        head = self._build_head(features, labels, seed)
        self.vectors_ = self._denormalize_features(head.vectors.dequantize_vectors())
        self.vector_classes_ = np.repeat(self.classes_, head.counts)
        self.best_params_ = {
            name: getattr(self, name) for name in ("generations", "crossover_rate", "mutation_rate")
        }
        self.history_ = self._measure_history(features, labels, seed)
        return head

    def _build_head(self, features: Array, labels: Array, seed: int) -> GeneticMatcherHead:
        vectors, vector_labels = compute_prototypes(
            features, labels, self.max_vectors_per_class, seed
        )
        return GeneticMatcherHead(
            QuantizedVectors.quantize_vectors(vectors),
            np.bincount(vector_labels).astype(np.uint16),
            generations=self.generations,
            crossover_rate=self.crossover_rate,
            mutation_rate=self.mutation_rate,
            seed=seed,
            swap_whole_genes=self.crossover == "genes",
        )

    def _measure_history(self, features: Array, labels: Array, seed: int) -> list[float]:
        features, labels, validation_masks = sample_search_set(features, labels, seed)
        if not validation_masks:
            return []
        held_out = validation_masks[0]
        head = self._build_head(features[~held_out], labels[~held_out], seed)
        probe_labels, rows = np.unique(labels[held_out], return_index=True)
        probes = features[held_out][rows[:_MAX_HISTORY_CLASSES]]
        mated_indices = np.arange(len(probes)), probe_labels[: len(probes)]
        return [
            -self._scale * float(head.compute_distances(probes, count)[mated_indices].mean())
            for count in range(1, self.generations + 1)
        ]

    def _compute_scores(self, features: Array) -> Array:
        # Normalise by the mean class distance: `_head` divides by the sample's norm, which is
        # arbitrary for centred features.
        scores = super()._compute_scores(features)
        return np.asarray(scores / np.maximum(-scores.mean(axis=1, keepdims=True), 1e-30))

"""Feature selection by binary particle swarm optimisation, as a scikit-learn selector."""

from numbers import Real
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from edgeface.common.arrays import Array
from edgeface.estimators.parameters import (
    POSITIVE_INTEGER,
    POSITIVE_NUMBER,
    Constraints,
    Interval,
    RandomStateLike,
    draw_seed,
)
from edgeface.estimators.training_data import sample_search_set, validate_training_data
from edgeface.search.bpso import BinaryParticleSwarm
from edgeface.search.runner import run_search
from edgeface.train.fitting.blas_threads import limit_blas_threads
from edgeface.train.fitting.feature_selection import (
    SIZE_PENALTY,
    compute_initial_velocities,
    make_recognition_fitness,
)
from edgeface.train.fitting.projections import MAX_DIMENSIONS, ShrinkageLda, compute_class_means

_NEGATIVE_CLASS_COUNT = 4


class BPSOFeatureSelector(SelectorMixin, BaseEstimator):
    """Selects features by binary particle swarm optimisation (BPSO).

    A particle is a feature mask. Its fitness is minus the cross-validated soft error of a linear
    discriminant on the selected features, minus a penalty on their number. The method is that of
    Cheng, Shi and Zhu, with the fitness of `edgeface train`. Features are standardised first.

    Parameters
    ----------
    n_features_to_select : int or None, default=None
        The exact number of features to select. With None, the search selects the number.
    size_penalty : float, default=0.02
        The penalty for selecting every feature, as an error rate. A higher value selects fewer
        features. It is ignored if `n_features_to_select` is set.
    shrinkage : float, default=1.0
        The multiple of the mean variance that is added to the within-class covariance's diagonal.
    population_size : int, default=30
        The number of particles.
    max_evaluations : int, default=3000
        The number of masks that the swarm evaluates.
    random_state : int, RandomState instance or None, default=None
        Seeds the swarm and its folds. An int makes the result reproducible.

    Attributes
    ----------
    support_ : ndarray of shape (n_features,)
        The mask of the selected features, which `get_support` returns.
    best_params_ : dict
        `n_features_to_select`: the feature count of the best mask.
    history_ : list of float
        The best fitness after each step of the swarm, which is 0 at most.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> selector = BPSOFeatureSelector(n_features_to_select=2, random_state=0).fit(X, y)
    >>> selector.get_support(indices=True).tolist()
    [2, 3]
    """

    _parameter_constraints: ClassVar[Constraints] = {
        "n_features_to_select": [POSITIVE_INTEGER, None],
        "size_penalty": [Interval(Real, 0, 1, closed="both")],
        "shrinkage": [POSITIVE_NUMBER],
        "population_size": [POSITIVE_INTEGER],
        "max_evaluations": [POSITIVE_INTEGER],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_features_to_select: int | None = None,
        *,
        size_penalty: float = 0.02,
        shrinkage: float = 1.0,
        population_size: int = 30,
        max_evaluations: int = 3000,
        random_state: RandomStateLike = None,
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.size_penalty = size_penalty
        self.shrinkage = shrinkage
        self.population_size = population_size
        self.max_evaluations = max_evaluations
        self.random_state = random_state

    @limit_blas_threads
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Search for the best feature mask for the samples `X` and labels `y`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples.
        y : array-like of shape (n_samples,)
            Their class labels. Two or more classes must have two or more samples.

        Returns
        -------
        self : object
            The fitted selector.
        """
        self._validate_params()
        features, _, labels = validate_training_data(self, X, y)
        if (self.n_features_to_select or 0) > features.shape[1]:
            raise ValueError(
                f"n_features_to_select must be at most n_features={features.shape[1]}, "
                f"got {self.n_features_to_select}"
            )
        seed = draw_seed(self.random_state)
        features, labels, validation_masks = sample_search_set(features, labels, seed)
        if not validation_masks:
            raise ValueError(
                "y must have 2 or more classes with 2 or more samples each, got class sizes "
                f"{np.unique(np.asarray(y), return_counts=True)[1][:20].tolist()}"
            )
        features = np.asarray(StandardScaler().fit_transform(features))
        contributions = np.concatenate(
            [
                _compute_fold_contributions(features, labels, held_out, self.shrinkage)
                for held_out in validation_masks
            ],
            axis=1,
        )
        self.support_, self.history_ = self._search_mask(contributions, seed)
        self.best_params_ = {"n_features_to_select": int(self.support_.sum())}
        return self

    def _search_mask(self, contributions: Array, seed: int) -> tuple[Array, list[float]]:
        feature_count = contributions.shape[-1]
        penalty_weight = self.size_penalty / SIZE_PENALTY
        if self.n_features_to_select:
            penalty_weight = 0.0
            dropped_fraction = 1 - self.n_features_to_select / feature_count
        else:
            dropped_fraction = min(penalty_weight / 3, 1 - 1 / feature_count)
        velocities = compute_initial_velocities(contributions, 3 * dropped_fraction)
        swarm = BinaryParticleSwarm(
            feature_count,
            self.population_size,
            initial_velocities=velocities,
            set_bit_count=self.n_features_to_select,
        )
        result = run_search(
            swarm,
            make_recognition_fitness(contributions, penalty_weight),
            seed=seed,
            max_evaluations=self.max_evaluations,
            cache=False,
        )
        # With a small `max_evaluations`, every evaluated mask may be empty.
        return result.best if result.best.any() else velocities == velocities.max(), result.history

    def _get_support_mask(self) -> Array:
        check_is_fitted(self, "support_")
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _compute_fold_contributions(
    features: Array, labels: Array, held_out: Array, shrinkage: float
) -> Array:
    """Return each feature's contribution to the margins of the `held_out` samples.

    The result has shape (negative classes, samples, features). A margin is the linear discriminant
    between a sample's class and one of its nearest other classes. The trainer's cosine margin is
    not used: with few classes, a class mean may be at the origin.
    """
    training_features, training_labels = features[~held_out], labels[~held_out]
    samples, true_labels = features[held_out], labels[held_out]
    class_means = compute_class_means(training_features, training_labels)
    # Fit in the span of the training samples, to avoid an (n_features, n_features) covariance
    # matrix.
    basis = np.linalg.qr(training_features.T).Q
    projection = ShrinkageLda(
        [(training_features @ basis)[:, None]], training_labels
    ).compute_projection(shrinkage, min(len(class_means) - 1, MAX_DIMENSIONS))
    directions = basis @ (projection.matrix * projection.scale[:, None])
    projected_means = class_means @ directions
    weights = projected_means @ directions.T
    scores = samples @ weights.T - np.square(projected_means).sum(axis=1) / 2
    scores[np.arange(len(samples)), true_labels] = -np.inf
    negative_count = min(_NEGATIVE_CLASS_COUNT, len(class_means) - 1)
    return np.stack(
        [
            (samples - (class_means[true_labels] + class_means[negative_labels]) / 2)
            * (weights[true_labels] - weights[negative_labels])
            for negative_labels in np.argsort(-scores, axis=1).T[:negative_count]
        ],
        dtype=np.float32,
    )

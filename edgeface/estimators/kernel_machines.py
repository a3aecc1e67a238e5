"""Support and relevance vector machines with an RBF kernel, one machine per class."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from edgeface.common.arrays import Array
from edgeface.estimators.classifier import HeadClassifier
from edgeface.estimators.parameters import (
    POSITIVE_INTEGER,
    POSITIVE_NUMBER,
    Constraints,
    RandomStateLike,
    StrOptions,
)
from edgeface.estimators.rvm_fitting import fit_rvm_head
from edgeface.estimators.svm_fitting import compute_svm_losses, fit_svm_head
from edgeface.estimators.training_data import compute_prototypes, sample_rows, sample_search_set
from edgeface.model.heads import KernelMachineHead
from edgeface.train.fitting.binary_problems import (
    MAX_VECTORS,
    BinaryProblemBatch,
    add_mined_negatives,
    build_one_vs_nearest,
    build_one_vs_rest,
)
from edgeface.train.fitting.sfla_solver import (
    PAPER_SHUFFLE_COUNT,
    SEARCH_NAME,
    SflaSolver,
    SflaVariant,
)
from edgeface.train.fitting.tuning import Hyperparameters, cross_validate, tune_hyperparameters
from edgeface.train.fitting.validation import ValidationFold

_COSTS = tuple(2.0**exponent for exponent in range(-1, 7))
_WIDTHS = tuple(2.0 ** (step / 2) for step in range(-8, 8))  # kernel width / total variance
_MIN_NEGATIVE_COUNT = 48
_NEGATIVES_PER_POSITIVE = 3
_MAX_RVM_SAMPLES_PER_CLASS = _MIN_RVM_NEGATIVE_SAMPLES = 1000


class KernelMachineClassifier(HeadClassifier):
    """The base class of kernel classifiers that fit one binary problem per class."""

    max_vectors_per_class: int | None
    # Up to this many vectors, each machine uses all of them, so they share one kernel matrix.
    _max_one_vs_rest_vectors: ClassVar[int] = 0
    _parameter_constraints: ClassVar[Constraints] = {
        "max_vectors_per_class": [POSITIVE_INTEGER, None],
        "random_state": ["random_state"],
    }

    def _convert_kernel_parameter(self, value: float) -> float:
        """Convert `value` from `gamma` to the width on normalised features, or the inverse."""
        return 1 / (value * self._scale**2)

    def _build_problems(
        self, features: Array, labels: Array, seed: int
    ) -> tuple[BinaryProblemBatch, Array]:
        """Return one binary problem per class, and the labels of the problems' vectors."""
        max_count = self.max_vectors_per_class
        if max_count is not None:
            max_count = min(max_count, max(1, MAX_VECTORS // (int(labels.max()) + 1)))
        vectors, vector_labels = compute_prototypes(features, labels, max_count, seed)
        if len(vectors) <= self._max_one_vs_rest_vectors:
            return build_one_vs_rest(vectors, vector_labels), vector_labels
        return _build_nearest_problems(vectors, vector_labels, _MIN_NEGATIVE_COUNT), vector_labels

    def _fit_machines(
        self,
        features: Array,
        labels: Array,
        seed: int,
        fit_head: Callable[[BinaryProblemBatch], KernelMachineHead],
    ) -> KernelMachineHead:
        """Apply `fit_head` to the problems, and again with mined negatives if they omit any."""
        problems, vector_labels = self._build_problems(features, labels, seed)
        head = fit_head(problems)
        if np.count_nonzero(problems.signs, axis=-1).min() < len(vector_labels):
            head = fit_head(add_mined_negatives(problems, vector_labels, head))
        return self._require_valid_size(head)

    def _require_valid_size(self, head: KernelMachineHead) -> KernelMachineHead:
        if len(head.vectors.codes) > MAX_VECTORS:
            raise ValueError(
                f"the model must have at most {MAX_VECTORS} vectors, got "
                f"{len(head.vectors.codes)}: lower "
                f"max_vectors_per_class={self.max_vectors_per_class}"
            )
        return head

    def _search_hyperparameters(
        self,
        features: Array,
        labels: Array,
        seed: int,
        defaults: Hyperparameters,
        compute_losses: Callable[[list[ValidationFold], list[Hyperparameters]], list[float]],
        *,
        cost: float | None,
        gamma: float | None,
        max_evaluations: int,
    ) -> tuple[Hyperparameters, list[float]]:
        """Return the hyperparameters and GA history. `cost` and `gamma` are tuned if None."""
        search_space = {}
        if cost is None:
            search_space["cost"] = _COSTS
        else:
            defaults = replace(defaults, cost=cost)
        if gamma is None:
            search_space["width"] = _WIDTHS
        else:
            defaults = replace(defaults, width=self._convert_kernel_parameter(gamma))
        features, labels, validation_masks = sample_search_set(features, labels, seed)
        if not search_space or not validation_masks:
            return defaults, []
        folds = [
            ValidationFold(
                self._build_problems(features[~held_out], labels[~held_out], seed)[0],
                features[held_out].astype(np.float32),
                labels[held_out],
            )
            for held_out in validation_masks
        ]
        return tune_hyperparameters(
            defaults,
            search_space,
            partial(compute_losses, folds),
            seed=seed,
            max_evaluations=max_evaluations,
        )


class GASVMClassifier(KernelMachineClassifier):
    """An RBF support vector classifier whose `C` and `gamma` a genetic algorithm (GA) tunes.

    The GA's fitness is cross-validated on the training samples. The method is that of Wang, Tao
    and Wang (2009).

    Parameters
    ----------
    C : float or None, default=None
        The cost of a margin violation. None searches from 0.5 to 64.
    gamma : float or None, default=None
        The coefficient of the kernel `exp(-gamma * |x - y|^2)`. None searches from 0.09 to 16,
        divided by the sum of the features' variances.
    max_evaluations : int, default=60
        The number of candidates that the GA proposes, 12 per generation.
    max_vectors_per_class : int or None, default=1000
        If a class has more samples, all classes are reduced in proportion, to k-means centroids.
        None keeps every sample; time and memory then grow with the square of a class's size.
    random_state : int, RandomState instance or None, default=None
        Seeds the GA, its folds and k-means. An int makes the result reproducible.

    Attributes
    ----------
    support_vectors_ : ndarray of shape (n_vectors, n_features)
        The vectors that any machine uses: training samples, or k-means centroids.
    best_params_ : dict
        The `C` and `gamma` in use.
    history_ : list of float
        The best fitness after each generation, which is 0 at most. It is empty if no search ran:
        both parameters were given, or fewer than two classes have two samples.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> GASVMClassifier(random_state=0).fit(X, y).predict(X[[0, -1]]).tolist()
    [0, 2]
    """

    _max_one_vs_rest_vectors = 2000
    _parameter_constraints: ClassVar[Constraints] = {
        **KernelMachineClassifier._parameter_constraints,
        "C": [POSITIVE_NUMBER, None],
        "gamma": [POSITIVE_NUMBER, None],
        "max_evaluations": [POSITIVE_INTEGER],
    }

    def __init__(
        self,
        *,
        C: float | None = None,
        gamma: float | None = None,
        max_evaluations: int = 60,
        max_vectors_per_class: int | None = 1000,
        random_state: RandomStateLike = None,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.max_evaluations = max_evaluations
        self.max_vectors_per_class = max_vectors_per_class
        self.random_state = random_state

    def _fit_head(self, features: Array, labels: Array, seed: int) -> KernelMachineHead:
        best, self.history_ = self._search_hyperparameters(
            features,
            labels,
            seed,
            Hyperparameters("SVM"),
            compute_svm_losses,
            cost=self.C,
            gamma=self.gamma,
            max_evaluations=self.max_evaluations,
        )
        head = self._fit_machines(
            features, labels, seed, partial(fit_svm_head, cost=best.cost, width=best.width)
        )
        self.best_params_ = {
            "C": best.cost,
            "gamma": self.gamma or self._convert_kernel_parameter(best.width),
        }
        self.support_vectors_ = self._denormalize_features(head.vectors.dequantize_vectors())
        return head


class FrogLeapingSVMClassifier(KernelMachineClassifier):
    """An RBF support vector classifier whose dual problem is solved by shuffled frog leaping.

    Each frog is a feasible vector of Lagrange multipliers. The method is that of Liu and Zhang
    (2015). It does not tune `C` or `gamma`.

    Parameters
    ----------
    C : float, default=10.0
        The cost of a margin violation.
    gamma : float or "scale", default="scale"
        The coefficient of the kernel `exp(-gamma * |x - y|^2)`. "scale" is 1 divided by the sum of
        the features' variances.
    variant : {"improved", "cmsfla", "sfla", "asfla", "ksfla"}, default="improved"
        The solver: that of `edgeface train`, the paper's, or one of the paper's three baselines.
    max_shuffles : int, default=400
        The iteration limit. "improved" also stops after 12,000 evaluations, or 23 shuffles.
    max_vectors_per_class : int or None, default=20
        If a class has more samples, all classes are reduced in proportion, to k-means centroids.
        None keeps every sample; time then grows with the cube of a class's size.
    random_state : int, RandomState instance or None, default=None
        Seeds the initial population and k-means. An int makes the result reproducible.

    Attributes
    ----------
    support_vectors_ : ndarray of shape (n_vectors, n_features)
        The vectors that any machine uses: training samples, or k-means centroids.
    best_params_ : dict
        The `C` and `gamma` in use.
    history_ : list of float
        The best dual objective after each step, as a mean over the machines.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> FrogLeapingSVMClassifier(random_state=0).fit(X, y).predict(X[[0, -1]]).tolist()
    [0, 2]
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelMachineClassifier._parameter_constraints,
        "C": [POSITIVE_NUMBER],
        "gamma": [POSITIVE_NUMBER, StrOptions({"scale"})],
        "variant": [StrOptions({"improved", "cmsfla", "sfla", "asfla", "ksfla"})],
        "max_shuffles": [POSITIVE_INTEGER],
    }

    def __init__(
        self,
        *,
        C: float = 10.0,
        gamma: float | Literal["scale"] = "scale",
        variant: SflaVariant = "improved",
        max_shuffles: int = PAPER_SHUFFLE_COUNT,
        max_vectors_per_class: int | None = 20,
        random_state: RandomStateLike = None,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.variant = variant
        self.max_shuffles = max_shuffles
        self.max_vectors_per_class = max_vectors_per_class
        self.random_state = random_state

    def _fit_head(self, features: Array, labels: Array, seed: int) -> KernelMachineHead:
        gamma = self._convert_kernel_parameter(1.0) if self.gamma == "scale" else self.gamma
        width = self._convert_kernel_parameter(gamma)
        solver = SflaSolver(self.variant, seed, self.max_shuffles)
        head = self._fit_machines(
            features,
            labels,
            seed,
            lambda problems: problems.fit_head(solver, self.C, width, exact=True),
        )
        self.best_params_ = {"C": self.C, "gamma": gamma}
        self.history_ = solver.search_histories[SEARCH_NAME]
        self.support_vectors_ = self._denormalize_features(head.vectors.dequantize_vectors())
        return head


class RVMClassifier(KernelMachineClassifier):
    """A relevance vector classifier (Tipping, 2001), whose `gamma` a genetic algorithm (GA) tunes.

    It is sparser than a support vector classifier, and retains at least one vector per class.

    Parameters
    ----------
    gamma : float or None, default=None
        The coefficient of the kernel `exp(-gamma * |x - y|^2)`. None searches from 0.09 to 16,
        divided by the sum of the features' variances.
    max_evaluations : int, default=24
        The number of candidates that the GA proposes, 12 per generation.
    max_vectors_per_class : int or None, default=30
        The number of candidate vectors. If a class has more samples, the candidates are k-means
        centroids, in proportion to the classes. None makes every sample a candidate; time then
        grows with the cube of a class's size. The weights are fitted to at most 1,000 samples of
        each class.
    random_state : int, RandomState instance or None, default=None
        Seeds the GA, its folds and k-means. An int makes the result reproducible.

    Attributes
    ----------
    relevance_vectors_ : ndarray of shape (n_vectors, n_features)
        The vectors that any machine uses: training samples, or k-means centroids.
    best_params_ : dict
        The `gamma` in use.
    history_ : list of float
        The best fitness after each generation, which is 0 at most. It is empty if no search ran:
        `gamma` was given, or fewer than two classes have two samples.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> RVMClassifier(random_state=0).fit(X, y).predict(X[[0, -1]]).tolist()
    [0, 2]
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelMachineClassifier._parameter_constraints,
        "gamma": [POSITIVE_NUMBER, None],
        "max_evaluations": [POSITIVE_INTEGER],
    }

    def __init__(
        self,
        *,
        gamma: float | None = None,
        max_evaluations: int = 24,
        max_vectors_per_class: int | None = 30,
        random_state: RandomStateLike = None,
    ) -> None:
        self.gamma = gamma
        self.max_evaluations = max_evaluations
        self.max_vectors_per_class = max_vectors_per_class
        self.random_state = random_state

    def _fit_head(self, features: Array, labels: Array, seed: int) -> KernelMachineHead:
        defaults = Hyperparameters("RVM")
        best, self.history_ = self._search_hyperparameters(
            features,
            labels,
            seed,
            defaults,
            _compute_rvm_losses,
            cost=defaults.cost,  # an RVM has no cost parameter
            gamma=self.gamma,
            max_evaluations=self.max_evaluations,
        )
        rows = sample_rows(labels, _MAX_RVM_SAMPLES_PER_CLASS, np.random.default_rng(seed))
        samples = _build_nearest_problems(
            features[rows].astype(np.float32), labels[rows], _MIN_RVM_NEGATIVE_SAMPLES
        )
        candidates, _ = self._build_problems(features, labels, seed)
        head = self._require_valid_size(fit_rvm_head(candidates, samples, best.width))
        self.best_params_ = {"gamma": self.gamma or self._convert_kernel_parameter(best.width)}
        self.relevance_vectors_ = self._denormalize_features(head.vectors.dequantize_vectors())
        return head


def _build_nearest_problems(
    vectors: Array, labels: Array, min_negative_count: int
) -> BinaryProblemBatch:
    """Build one problem per class, with negatives in proportion to the largest class."""
    negative_count = _NEGATIVES_PER_POSITIVE * int(np.bincount(labels).max())
    return build_one_vs_nearest(vectors, labels, max(min_negative_count, negative_count))


def _compute_rvm_losses(
    folds: list[ValidationFold], candidates: Sequence[Hyperparameters]
) -> list[float]:
    # Evaluate `candidates` sequentially, to bound the memory of the kernel matrices.
    return [
        cross_validate([candidate], lambda _: folds)[0].compute_loss() for candidate in candidates
    ]

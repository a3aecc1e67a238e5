"""The base class that adapts a scoring head to a scikit-learn classifier."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from edgeface.common.arrays import Array
from edgeface.estimators.parameters import RandomStateLike, draw_seed
from edgeface.estimators.training_data import validate_training_data
from edgeface.model.heads import GeneticMatcherHead, KernelMachineHead
from edgeface.train.fitting.blas_threads import limit_blas_threads

_BATCH_SIZE = 128  # samples per scoring batch; bounds peak memory


class HeadClassifier(ClassifierMixin, BaseEstimator, ABC):
    """The base class of classifiers that fit a scoring head on centred, uniformly scaled features.

    The scaled features have a total variance of 1, which the heads' float32 arithmetic and kernel
    width range assume. Uniform scaling preserves the ratios between distances.
    """

    random_state: RandomStateLike

    @abstractmethod
    def _fit_head(
        self, features: Array, labels: Array, seed: int
    ) -> KernelMachineHead | GeneticMatcherHead:
        """Return the head for normalised `features`, and set the fitted attributes."""

    @limit_blas_threads
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the classifier to the samples `X` and labels `y`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples.
        y : array-like of shape (n_samples,)
            Their class labels, of any sortable type. There must be two or more classes.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        self._validate_params()
        features, self.classes_, labels = validate_training_data(self, X, y)
        self._mean = features.mean(axis=0)
        self._scale = float(np.sqrt(features.var(axis=0).sum())) or 1.0
        self._head = self._fit_head(
            self._normalize_features(features), labels, draw_seed(self.random_state)
        )
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """Return each class's similarity score for the samples in `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to score.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            With two classes, a positive score predicts `classes_[1]`.
        """
        check_is_fitted(self)
        features = validate_data(self, X, dtype=(np.float64, np.float32), reset=False)
        scores = np.concatenate(
            [
                self._compute_scores(self._normalize_features(features[batch]))
                for batch in gen_batches(len(features), _BATCH_SIZE)
            ]
        )
        return (scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> Array:
        """Return the highest-scoring class for each sample in `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to classify.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            One of `classes_` for each sample.
        """
        scores = self.decision_function(X)
        class_indices = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_head")

    def _compute_scores(self, features: Array) -> Array:
        return self._head(features)

    def _normalize_features(self, features: Array) -> Array:
        return np.asarray((features - self._mean) / self._scale)

    def _denormalize_features(self, vectors: Array) -> Array:
        return np.asarray(vectors.astype(np.float64) * self._scale + self._mean)

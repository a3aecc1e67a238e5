"""Validation of labelled samples, and subsampling to bound the cost of fitting."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from edgeface.common.arrays import Array
from edgeface.train.fitting.validation import (
    compute_within_class_indices,
    make_validation_masks,
    subsample_gallery,
)

_FOLD_COUNT = 3
_MAX_SEARCH_CLASSES, _MAX_SEARCH_SAMPLES = 60, 900
_MIN_CLASS_SIZE = 5  # minimum vector count of a minority class after downsampling
_MAX_KMEANS_ITERATIONS = 30
_MAX_KMEANS_PLUS_PLUS_CENTROIDS = 100  # k-means++ makes one pass over the samples per centroid


def validate_training_data(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike
) -> tuple[Array, Array, Array]:
    """Return `X` as float64, the sorted classes of `y`, and each sample's class index."""
    features, targets = validate_data(estimator, X, y, dtype=np.float64)
    check_classification_targets(targets)
    classes, labels = np.unique(targets, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y must have 2 or more classes, got 1 class: {classes.tolist()}")
    return features, classes, labels


def sample_search_set(
    features: Array, labels: Array, seed: int
) -> tuple[Array, Array, list[Array]]:
    """Return the rows of `features` to cross-validate on, their `labels`, and each fold's mask.

    There are no folds unless two classes have two or more samples.
    """
    max_class_size = _MAX_SEARCH_SAMPLES // min(int(labels.max()) + 1, _MAX_SEARCH_CLASSES)
    rng = np.random.default_rng(seed)
    # The random order matters, because folds are contiguous and `labels` may be sorted.
    order = sample_rows(labels, max_class_size, rng)
    rows, subset_labels = subsample_gallery(labels[order], _MAX_SEARCH_CLASSES, max_class_size, rng)
    return features[order[rows]], subset_labels, make_validation_masks(subset_labels, _FOLD_COUNT)


def sample_rows(labels: Array, max_class_size: int, rng: np.random.Generator) -> Array:
    """Return shuffled rows of `labels`, with classes reduced in proportion to `max_class_size`."""
    order = rng.permutation(len(labels))
    limits = _scale_class_sizes(np.bincount(labels), max_class_size)
    return np.asarray(order[compute_within_class_indices(labels[order]) < limits[labels[order]]])


def compute_prototypes(
    features: Array, labels: Array, max_count: int | None, seed: int
) -> tuple[Array, Array]:
    """Return at most `max_count` float32 vectors per class, and their labels, sorted by label.

    If a class has more samples, all classes are downsampled proportionally to k-means centroids.
    """
    class_sizes = np.bincount(labels)
    class_rows = np.split(np.argsort(labels, kind="stable"), np.cumsum(class_sizes)[:-1])
    prototypes = []
    for rows, count in zip(class_rows, _scale_class_sizes(class_sizes, max_count), strict=True):
        vectors = features[rows].astype(np.float32)
        prototypes.append(
            vectors if count >= len(rows) else _compute_centroids(vectors, count, seed)
        )
    counts = [len(vectors) for vectors in prototypes]
    return np.concatenate(prototypes), np.repeat(np.arange(len(counts)), counts)


def _scale_class_sizes(class_sizes: Array, max_size: int | None) -> Array:
    """Return `class_sizes` scaled so that the largest is `max_size`, or unchanged if None."""
    if max_size is None:
        return class_sizes
    return np.asarray(
        np.maximum(class_sizes * max_size // class_sizes.max(), min(_MIN_CLASS_SIZE, max_size))
    )


def _compute_centroids(vectors: Array, max_count: int, seed: int) -> Array:
    distinct_vectors = np.unique(vectors, axis=0)
    if len(distinct_vectors) <= max_count:
        return distinct_vectors
    kmeans = KMeans(max_count, max_iter=_MAX_KMEANS_ITERATIONS, random_state=seed)
    if max_count > _MAX_KMEANS_PLUS_PLUS_CENTROIDS:
        rng = np.random.default_rng(seed)
        kmeans.set_params(init=rng.choice(distinct_vectors, max_count, replace=False))
    return np.asarray(kmeans.fit(vectors).cluster_centers_)

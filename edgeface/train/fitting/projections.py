"""Dimensionality reduction by principal component analysis (PCA) and shrinkage LDA."""

from collections.abc import Iterable

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.stages import AffineProjection

MAX_DIMENSIONS = 64


def compute_class_means(features: Array, labels: Array) -> Array:
    """Return the mean of `features` for each of `labels`, from 0 to n-1."""
    counts = np.bincount(labels)
    order = np.argsort(labels, kind="stable")
    sums = np.add.reduceat(features[order], np.cumsum(counts) - counts)
    return np.asarray(sums / counts[:, None], np.float32)


def fit_pca(features: Array, dimensions: int) -> AffineProjection:
    """Fit PCA with `dimensions` components from the Gram matrix of `features` (dual PCA)."""
    mean = features.mean(axis=0)
    centred = (features - mean).astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(centred @ centred.T)
    order = np.flatnonzero(eigenvalues > 1e-9 * eigenvalues[-1])[::-1][:dimensions]
    return quantize_projection(
        mean, centred.T @ (eigenvectors[:, order] / np.sqrt(eigenvalues[order]))
    )


class ShrinkageLda:
    """Fisher's linear discriminant analysis (LDA) with a regularised within-class covariance.

    `batches` have shape (faces, copies, features) and are iterated once. The within-class scatter
    is decomposed once, and reused for every `shrinkage` value.
    """

    def __init__(self, batches: Iterable[Array], labels: Array) -> None:
        batch_means, scatter = [], np.float64(0)
        for copies in batches:
            batch_means.append(copies.mean(axis=1))
            copy_residuals = (copies - batch_means[-1][:, None]).reshape(-1, copies.shape[2])
            scatter = scatter + (copy_residuals.T @ copy_residuals) / copies.shape[1]
        self.sample_means: Array = np.concatenate(batch_means)  # the mean of each face's copies
        class_means = compute_class_means(self.sample_means, labels)
        class_residuals = self.sample_means - class_means[labels]
        variances, self._eigenvectors = np.linalg.eigh(
            (scatter + class_residuals.T @ class_residuals) / len(labels)
        )
        self._variances = np.maximum(variances, 1e-9)
        self._centre = class_means.mean(axis=0)
        self._class_means = (class_means - self._centre) @ self._eigenvectors

    def compute_projection(self, shrinkage: float, dimensions: int) -> AffineProjection:
        """Return the LDA projection. `shrinkage` times the mean variance is added to each axis."""
        whitening_scale = 1 / np.sqrt(self._variances + shrinkage * self._variances.mean())
        directions = np.linalg.svd(self._class_means * whitening_scale, full_matrices=False)[2][
            :dimensions
        ]
        return quantize_projection(
            self._centre, self._eigenvectors @ (directions * whitening_scale).T
        )

    def select_discriminative_features(self, shrinkage: float, count: int) -> Array:
        """Return the sorted indices of the `count` features that best separate the classes."""
        weights = self._class_means / (self._variances + shrinkage * self._variances.mean())
        contributions = np.square(weights @ self._eigenvectors.T).sum(
            axis=0
        ) * self.sample_means.var(axis=0)
        return np.sort(np.argsort(-contributions, kind="stable")[:count])


def quantize_projection(centre: Array, matrix: Array) -> AffineProjection:
    """Return the projection (features - centre) @ matrix, with `matrix` quantised to int8."""
    scale = (np.maximum(np.abs(matrix).max(axis=1), 1e-12) / 127).astype(np.float32)
    codes = np.rint(matrix / scale[:, None]).astype(np.int8)
    return AffineProjection(scale, codes, (-(centre * scale) @ codes).astype(np.float32))


def compute_matrix_power(matrix: Array, exponent: float) -> Array:
    """Return the symmetric `matrix` to the power `exponent`, with a floor on its eigenvalues."""
    values, vectors = np.linalg.eigh(matrix.astype(np.float64))
    return np.asarray(vectors * np.maximum(values, 1e-6 * values.max()) ** exponent @ vectors.T)

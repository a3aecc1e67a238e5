"""Ridge regression from texton coefficients to SFace embeddings, and coefficient selection.

All computations use Gram matrices, so the cost of a selection is independent of the face count.
"""

import cv2
import numpy as np

from edgeface.model.pipeline import extract_features
from edgeface.model.stages import FeatureSelection, L2Normalization
from edgeface.model.textons import TextonHistogram, extract_half_face_patches
from edgeface.train.fitting.coefficient_selection import CoefficientRegression, quantize_coarsely

SCALE_COUNT, PATCH_SIZE_PIXELS, TEXTON_COUNT, GRID_SHAPE = 2, 7, 16, (12, 5)
EMBEDDING_DIMENSIONS = 128
QUANTIZATION_LEVELS = 15  # per sign; few levels make the projection compress well
RIDGE_FRACTION = 0.15  # relative to the mean variance
INVARIANCE_WEIGHT = 1.0  # penalty on the difference between a face and its degraded copy
WHITENING_EXPONENT = 0.6  # 0 preserves the eigenvalue spectrum; 1 whitens fully


def fit_textons(faces, rng):
    """Fit textons by sign-invariant spherical k-means on ZCA-whitened patches."""
    filters = []
    for scale in range(SCALE_COUNT):
        patches = extract_half_face_patches(faces[::20], scale, PATCH_SIZE_PIXELS).reshape(
            -1, PATCH_SIZE_PIXELS**2
        )[::7]
        patches = patches - patches.mean(axis=1, keepdims=True)
        patches /= np.linalg.norm(patches, axis=1, keepdims=True) + 0.1
        eigenvalues, eigenvectors = np.linalg.eigh(np.cov(patches.T))
        whitening = eigenvectors / np.sqrt(eigenvalues + 0.3 * eigenvalues.mean()) @ eigenvectors.T
        whitening -= whitening.mean(axis=0)
        patches = patches @ whitening
        centres = L2Normalization()(rng.choice(patches, TEXTON_COUNT))
        for _ in range(12):
            similarities = patches @ centres.T
            is_nearest = np.abs(similarities) == np.abs(similarities).max(axis=1, keepdims=True)
            centres = L2Normalization()((similarities * is_nearest).T @ patches)
        filter_bank = whitening @ centres.T
        filters.append(
            filter_bank.reshape(PATCH_SIZE_PIXELS, PATCH_SIZE_PIXELS, -1)
            / np.linalg.norm(filter_bank, axis=0).mean()
        )
    return TextonHistogram(np.array(filters, np.float16), *GRID_SHAPE)


def degrade_faces(faces, rng):
    """Return copies of `faces` with random blur, gamma, uneven illumination and noise."""
    y, x = np.mgrid[-1 : 1 : faces.shape[1] * 1j, -1 : 1 : faces.shape[2] * 1j]

    def degrade_face(face):
        grey = cv2.GaussianBlur(face / 255, (0, 0), rng.uniform(0.1, 1.1))
        gamma, horizontal_gain, shadow_offset, vertical_gain = rng.normal(0, (0.3, 0.4, 0.5, 0.25))
        illumination = np.exp(horizontal_gain * np.tanh(2 * x + shadow_offset) + vertical_gain * y)
        grey = 255 * grey ** np.exp(gamma) * illumination * rng.uniform(0.4, 1)
        return (grey + rng.normal(0, rng.uniform(0, 3), grey.shape)).clip(0, 255)

    return np.array(list(map(degrade_face, faces)), np.uint8)


def add_ridge(matrix, fraction):
    """Return `matrix` with `fraction` of its mean diagonal value added to the diagonal."""
    return matrix + fraction * matrix.diagonal().mean() * np.eye(len(matrix), dtype=matrix.dtype)


class EmbeddingRegression:
    """Ridge regression from the output of `stages` to embeddings, penalising degradation."""

    def __init__(self, stages, faces, degraded_faces, embeddings):
        self.stages = stages
        clean, degraded = (
            extract_features(self.stages, images) for images in (faces, degraded_faces)
        )
        self._mean = (clean + degraded).mean(axis=0) / 2
        centred, difference = (clean + degraded) / 2 - self._mean, clean - degraded
        self._covariance = centred.T @ centred / len(centred)
        gram = add_ridge(
            self._covariance, RIDGE_FRACTION
        ) + INVARIANCE_WEIGHT * difference.T @ difference / len(difference)
        cross_covariance = centred.T @ (embeddings - embeddings.mean(axis=0)) / len(centred)
        self._regression = CoefficientRegression(gram, cross_covariance)

    def select_coefficients(self, selected_count, search_name="guided swarm", seed=0):
        """Return the mask that `CoefficientRegression.select_coefficients` finds."""
        return self._regression.select_coefficients(selected_count, search_name, seed).best

    def build_embedder(self, mask):
        """Return the stages that map a grey face to its embedding, using `mask`."""
        matrix = self._regression.solve_weights(mask)
        eigenvalues, eigenvectors = np.linalg.eigh(
            matrix.T @ self._covariance[mask][:, mask] @ matrix
        )
        top_components = np.s_[-min(EMBEDDING_DIMENSIONS, mask.sum() // 2) :]
        matrix = (
            matrix
            @ eigenvectors[:, top_components]
            / eigenvalues[top_components] ** (WHITENING_EXPONENT / 2)
        )
        selection = FeatureSelection(np.flatnonzero(mask).astype(np.uint16))
        return (
            *self.stages,
            selection,
            quantize_coarsely(matrix, self._mean[mask], QUANTIZATION_LEVELS),
        )

"""Feature extraction stages. Each maps a batch (first axis) to a batch."""

import functools
from typing import Annotated, Literal

import cv2
import msgspec
import numpy as np

from edgeface.common.arrays import Array

SidePixels = Annotated[int, msgspec.Meta(ge=1, le=256)]
MAX_DIMENSIONS = 1024


class ModelComponent(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag=str.lower, eq=False
):
    """The base class of stages and heads: JSON fields and arrays, serialised under a `tag`."""


def check_argument(condition: object, message: str) -> None:
    """Raise ValueError(`message`) unless `condition` is true.

    msgspec reports a ValueError from `__post_init__` as a validation error.
    """
    if not condition:
        raise ValueError(message)


def flatten_batch(batch: Array) -> Array:
    """Return `batch` as float32, with one row per input."""
    return batch.reshape(len(batch), -1).astype(np.float32, copy=False)


class ResizeStage(ModelComponent, frozen=True, tag="resize"):
    """Resizes greyscale images by area interpolation."""

    height: SidePixels
    width: SidePixels

    def __call__(self, batch: Array) -> Array:
        check_argument(
            batch.ndim == 3, f"batch must be 3-D (greyscale) to resize, got shape {batch.shape}"
        )
        size = (self.width, self.height)
        return np.stack([cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in batch])


class HistogramEqualization(ModelComponent, frozen=True, tag="equalise"):
    """Equalises the histogram of each 8-bit greyscale image."""

    def __call__(self, batch: Array) -> Array:
        check_argument(
            batch.ndim == 3 and batch.dtype == np.uint8,
            f"batch must be 3-D uint8 for histogram equalisation, got {batch.dtype} {batch.shape}",
        )
        return np.stack([cv2.equalizeHist(image) for image in batch])


class MedianFilter(ModelComponent, frozen=True, tag="despeckle"):
    """A 3 x 3 median filter, which removes impulse noise before edge extraction."""

    def __call__(self, batch: Array) -> Array:
        check_argument(
            batch.ndim == 3 and batch.dtype == np.uint8,
            f"batch must be 3-D uint8 for the median filter, got {batch.dtype} {batch.shape}",
        )
        return np.stack([cv2.medianBlur(image, 3) for image in batch])


class IlluminationNormalization(ModelComponent, frozen=True, tag="relight"):
    """Produces half-resolution, illumination-invariant planes from greyscale images.

    The first plane is the intensity at zero mean and unit variance. The other planes are the
    gradient magnitude for each orientation, normalised by the local contrast.
    """

    orientation_count: Annotated[int, msgspec.Meta(ge=2, le=16)] = msgspec.field(
        name="directions", default=8
    )
    blur_sigma: Annotated[float, msgspec.Meta(ge=0.1, le=8)] = msgspec.field(
        name="blur", default=0.7
    )
    contrast_sigma: Annotated[float, msgspec.Meta(ge=1, le=16)] = msgspec.field(
        name="neighbourhood", default=3.0
    )
    shading_weight: Annotated[float, msgspec.Meta(ge=0, le=16)] = msgspec.field(
        name="shading", default=0.3
    )

    def __call__(self, batch: Array) -> Array:
        check_argument(
            batch.ndim == 3 and batch.dtype == np.uint8,
            "batch must be 3-D uint8 for illumination normalisation, "
            f"got {batch.dtype} {batch.shape}",
        )
        check_argument(
            min(batch.shape[1:]) >= 2,
            f"images must be at least 2 x 2 for illumination normalisation, got {batch.shape[1:]}",
        )
        (downsample_y, derivative_y, local_mean_y), (downsample_x, derivative_x, local_mean_x) = (
            _build_filter_matrices(self.blur_sigma, self.contrast_sigma, side)
            for side in batch.shape[1:]
        )
        grey = downsample_y @ (np.sqrt(batch, dtype=np.float32) @ downsample_x.T)
        grey -= grey.mean(axis=(1, 2), keepdims=True)
        grey /= np.sqrt(np.square(grey).mean(axis=(1, 2), keepdims=True)) + 1e-3
        gradient_x, gradient_y = grey @ derivative_x.T, derivative_y @ grey
        magnitude = np.sqrt(gradient_x * gradient_x + gradient_y * gradient_y) + 1e-6
        weight = np.sqrt(magnitude / (local_mean_y @ magnitude @ local_mean_x.T + 0.05))
        # Soft binning: each gradient is split between the two adjacent orientations.
        angles = np.linspace(0, 2 * np.pi, self.orientation_count, endpoint=False)
        cutoff = np.full_like(angles, np.cos(angles[1]))
        orientation_weights = np.stack([np.cos(angles), np.sin(angles), -cutoff], axis=1) / (
            1 - cutoff[0]
        )
        scale = weight / magnitude
        gradients = np.stack([gradient_x * scale, gradient_y * scale, weight], axis=1).reshape(
            len(grey), 3, -1
        )
        planes = np.empty((len(grey), 1 + self.orientation_count, gradients.shape[2]), np.float32)
        np.matmul(orientation_weights.astype(np.float32), gradients, out=planes[:, 1:])
        planes[:, 0] = 0
        np.maximum(planes, 0, out=planes)
        planes[:, 0] = self.shading_weight * flatten_batch(grey)
        return planes.reshape(len(grey), -1, *grey.shape[1:])


@functools.lru_cache(maxsize=8)
def _build_filter_matrices(
    blur_sigma: float, contrast_sigma: float, length: int
) -> tuple[Array, Array, Array]:
    """Return 1-D filter matrices for `length` samples: blur and downsample, gradient, local mean.

    The matrix form filters a whole batch in one multiplication.
    """
    identity, half_identity = (
        np.eye(length, dtype=np.float32),
        np.eye(length // 2, dtype=np.float32),
    )
    blurred = cv2.GaussianBlur(identity, (0, 0), sigmaX=1e-3, sigmaY=blur_sigma)
    filters = (
        cv2.resize(blurred, (length, len(half_identity)), interpolation=cv2.INTER_AREA),
        cv2.Sobel(half_identity, cv2.CV_32F, 0, 1, ksize=1),
        cv2.GaussianBlur(half_identity, (0, 0), sigmaX=1e-3, sigmaY=contrast_sigma),
    )
    downsample, derivative, local_mean = (np.asfortranarray(matrix) for matrix in filters)
    return downsample, derivative, local_mean


class DctTransform(ModelComponent, frozen=True, tag="dct"):
    """The low-frequency block of the orthonormal 2-D DCT-II of each plane."""

    rows: SidePixels
    columns: SidePixels

    def __call__(self, batch: Array) -> Array:
        check_argument(
            batch.ndim >= 3, f"batch must be at least 3-D for the DCT, got shape {batch.shape}"
        )
        height, width = batch.shape[-2:]
        check_argument(
            self.rows <= height and self.columns <= width,
            f"the DCT block of {self.rows} x {self.columns} "
            f"exceeds the image of {height} x {width}",
        )
        return np.asarray(
            _build_dct_basis(self.rows, height) @ batch @ _build_dct_basis(self.columns, width).T
        )


@functools.lru_cache(maxsize=8)
def _build_dct_basis(term_count: int, length: int) -> Array:
    basis = np.cos(np.outer(np.arange(term_count), np.arange(length) + 0.5) * np.pi / length)
    return np.asarray(basis / np.linalg.norm(basis, axis=1, keepdims=True), np.float32)


class WaveletTransform(ModelComponent, frozen=True, tag="wavelet"):
    """The approximation (LL) band of each plane after `levels` of the discrete wavelet transform.

    `quantise` rescales it to 256 levels. `profile_length` appends the grey-level integral
    projections of the rows and of the columns, each resampled to that many values.
    """

    name: Literal["haar", "rbio3.1"]
    levels: Annotated[int, msgspec.Meta(ge=1, le=6)]
    quantise: bool = False
    profile_length: Annotated[int, msgspec.Meta(ge=0, le=256)] = msgspec.field(
        name="profiles", default=0
    )

    def __call__(self, batch: Array) -> Array:
        check_argument(
            batch.ndim >= 3,
            f"batch must be at least 3-D for the wavelet transform, got shape {batch.shape}",
        )
        filter_y, filter_x = (
            _build_low_pass_matrix(self.name, self.levels, side) for side in batch.shape[-2:]
        )
        approximation: Array = filter_y @ batch @ filter_x.T
        if self.quantise:
            approximation -= approximation.min(axis=(-2, -1), keepdims=True)
            approximation = np.rint(
                255
                * approximation
                / np.maximum(approximation.max(axis=(-2, -1), keepdims=True), 1e-6)
            )
        if not self.profile_length:
            return approximation
        row_profiles, column_profiles = (
            ResizeStage(self.profile_length, 1)(batch),
            ResizeStage(1, self.profile_length)(batch),
        )
        return np.hstack(
            [
                flatten_batch(approximation),
                flatten_batch(row_profiles),
                flatten_batch(column_profiles),
            ]
        )


@functools.lru_cache(maxsize=8)
def _build_low_pass_matrix(wavelet_name: str, levels: int, length: int) -> Array:
    """Return the low-pass filter of `wavelet_name` as a matrix, which is faster on small planes."""
    import pywt

    matrix = np.eye(length)
    for _ in range(levels):
        matrix = pywt.dwt(matrix, wavelet_name, "periodization", axis=0)[0] / np.sqrt(2)
    return np.asarray(matrix, np.float32)


class FeatureSelection(ModelComponent, frozen=True, tag="select"):
    """Selects the flattened features at `indices`."""

    indices: Array

    def __post_init__(self) -> None:
        check_argument(
            self.indices.ndim == 1 and self.indices.dtype == np.uint16,
            f"indices must be a 1-D uint16 array, got {self.indices.dtype} {self.indices.shape}",
        )
        check_argument(
            0 < len(self.indices) <= 2**16,
            f"indices must have 1 to 65,536 elements, got {len(self.indices)}",
        )

    def __call__(self, batch: Array) -> Array:
        features = flatten_batch(batch)
        check_argument(
            self.indices.max() < features.shape[1],
            f"indices must be below the feature count {features.shape[1]}, "
            f"got {self.indices.max()}",
        )
        return features[:, self.indices]


class AffineProjection(ModelComponent, frozen=True, tag="affine"):
    """Computes `(features * scale) @ matrix + offset`. `scale` allows an 8-bit `matrix`."""

    scale: Array
    matrix: Array
    offset: Array

    def __post_init__(self) -> None:
        check_argument(
            self.scale.ndim == self.offset.ndim == 1,
            "scale and offset must be 1-D, "
            f"got scale.shape={self.scale.shape} and offset.shape={self.offset.shape}",
        )
        check_argument(
            self.matrix.shape == (len(self.scale), len(self.offset)),
            f"matrix must have shape {(len(self.scale), len(self.offset))}, "
            f"got {self.matrix.shape}",
        )
        check_argument(
            0 < len(self.offset) <= MAX_DIMENSIONS,
            f"offset must have 1 to {MAX_DIMENSIONS} elements, got {len(self.offset)}",
        )

    def __call__(self, batch: Array) -> Array:
        return np.asarray(
            (flatten_batch(batch) * self.scale) @ self.matrix.astype(np.float32) + self.offset
        )


class L2Normalization(ModelComponent, frozen=True, tag="unit"):
    """Scales each flattened input to unit L2 norm."""

    def __call__(self, batch: Array) -> Array:
        features = flatten_batch(batch)
        norms = np.linalg.norm(features, axis=1, keepdims=True)
        return np.asarray(features / np.maximum(norms, 1e-12))

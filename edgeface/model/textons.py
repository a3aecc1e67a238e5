"""Texton histograms: the face features of the recipes that have no neural networks."""

import functools
from typing import Annotated

import cv2
import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeface.common.arrays import Array
from edgeface.model.stages import ModelComponent, check_argument

BRIGHTNESS_OFFSET = np.float32(8)  # limits the gain of the logarithm in dark areas
MAGNITUDE_OFFSET = np.float32(0.01)
RECTIFIER_THRESHOLD = np.float32(0.5)


class TextonHistogram(ModelComponent, frozen=True, tag="textons"):
    """Filter-bank responses, pooled over a grid of cells on each half of the face.

    `filters` has shape (scales, side, side, filter count), and each scale halves the resolution.
    Positive and negative responses have separate planes. The two halves of the face are summed, so
    the output is invariant to mirroring.
    """

    filters: Array
    rows: Annotated[int, msgspec.Meta(ge=1, le=32)]
    columns: Annotated[int, msgspec.Meta(ge=1, le=32)]

    def __post_init__(self) -> None:
        check_argument(
            self.filters.ndim == 4 and self.filters.dtype == np.float16,
            f"filters must be a 4-D float16 array, got {self.filters.dtype} {self.filters.shape}",
        )
        scale_count, filter_height, filter_width, filter_count = self.filters.shape
        check_argument(
            filter_height == filter_width and filter_height % 2 and filter_height <= 11,
            "filters must be square with an odd side of at most 11, "
            f"got {filter_height} x {filter_width}",
        )
        check_argument(
            1 <= scale_count <= 3 and 1 <= filter_count <= 64,
            "filters must have 1 to 3 scales and 1 to 64 filters per scale, "
            f"got {scale_count} scales and {filter_count} filters",
        )

    def __call__(self, batch: Array) -> Array:
        check_argument(
            batch.ndim == 3 and batch.dtype == np.uint8,
            f"batch must be 3-D uint8 for texton histograms, got {batch.dtype} {batch.shape}",
        )
        check_argument(
            min(batch.shape[1:]) >= 16,
            f"images must be at least 16 x 16 for texton histograms, got {batch.shape[1:]}",
        )
        planes = []
        for scale, filters in enumerate(self.filters.astype(np.float32)):
            patches = extract_half_face_patches(batch, scale, len(filters))
            half_face_count, height, width, patch_length = patches.shape
            responses = patches.reshape(-1, patch_length) @ filters.reshape(patch_length, -1)
            magnitude = np.abs(responses) @ np.full(responses.shape[1], 1 / responses.shape[1], "f")
            local_magnitude = (
                build_local_mean_matrix(height)
                @ magnitude.reshape(-1, height, width)
                @ build_local_mean_matrix(width).T
            )
            responses /= local_magnitude.reshape(-1, 1) + MAGNITUDE_OFFSET
            for signed_responses in (responses, -responses):
                # Rectify, discarding responses below half of the local mean magnitude.
                rectified = np.maximum(signed_responses - RECTIFIER_THRESHOLD, 0).reshape(
                    half_face_count, height, -1
                )
                row_pooled = (build_pooling_matrix(self.rows, height) @ rectified).reshape(
                    half_face_count, self.rows, width, -1
                )
                planes.append(np.sqrt(build_pooling_matrix(self.columns, width) @ row_pooled))
        left, right = np.split(np.concatenate(planes, axis=3), 2)
        return np.asarray((left + right).transpose(0, 3, 1, 2))


def get_patch_stride(scale: int) -> int:
    """Return the patch stride in pixels: 2 at `scale` 0 (faster, equally accurate), else 1."""
    return 1 if scale else 2


def extract_half_face_patches(batch: Array, scale: int, side: int) -> Array:
    """Return log-brightness patches of `batch`, shaped (2 * faces, rows, columns, side * side).

    The left halves of all faces come first, followed by the mirrored right halves.
    """
    downsample_y, downsample_x = (
        build_downsampling_matrix(scale, side // 2, length) for length in batch.shape[1:]
    )
    grey = downsample_y @ np.log(batch + BRIGHTNESS_OFFSET) @ downsample_x.T
    half_faces = np.concatenate([grey, grey[:, :, ::-1]])[:, :, : grey.shape[2] // 2 + side // 2]
    stride = get_patch_stride(scale)
    windows = sliding_window_view(half_faces, (side, side), (1, 2))[
        :, stride - 1 :: stride, stride - 1 :: stride
    ]
    return np.asarray(windows.reshape(*windows.shape[:3], -1))


@functools.lru_cache(maxsize=8)
def build_downsampling_matrix(scale: int, border_pixels: int, length: int) -> Array:
    """Return a matrix that downsamples by 2**`scale` and replicates edges by `border_pixels`."""
    matrix: Array = np.eye(length, dtype=np.float32)
    if scale:
        matrix = cv2.GaussianBlur(matrix, (0, 0), sigmaX=1e-3, sigmaY=0.35 * 2**scale)
        matrix = cv2.resize(matrix, (length, length >> scale))
    return np.pad(matrix, ((border_pixels, border_pixels), (0, 0)), "edge")


@functools.lru_cache(maxsize=8)
def build_local_mean_matrix(length: int) -> Array:
    """Return a 1-D Gaussian filter matrix for `length` samples."""
    return cv2.GaussianBlur(np.eye(length, dtype=np.float32), (0, 0), sigmaX=1e-3, sigmaY=2)


@functools.lru_cache(maxsize=8)
def build_pooling_matrix(cell_count: int, length: int) -> Array:
    """Return a matrix that pools over overlapping triangular windows, to tolerate small shifts."""
    positions = (np.arange(length) + 0.5) * cell_count / length - 0.5
    weights = np.maximum(1 - np.abs(positions - np.arange(cell_count)[:, None]), 1e-9)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)

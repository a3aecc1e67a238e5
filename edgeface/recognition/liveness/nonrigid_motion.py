"""Measurement of non-rigid facial motion between two frames, with DIS optical flow.

Tilting or bending a print causes smooth flow and changes of brightness and blur. These are fitted
and subtracted, so that the residual measures blinks, eye movement and lip movement.
"""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from edgeface.common.arrays import Array
from edgeface.vision.alignment import GREY_CROP_SIZE_PIXELS

_INNER_FACE = np.s_[18:68:2, 11:53:2]
# The crop regions of the eyes and brows, nose and mouth. The face outline is excluded, because a
# cut-out print moves against the background there.
_FEATURE_REGIONS = (np.s_[24:33, 13:52], np.s_[20:33, 14:50], np.s_[33:66, 23:41])
_EYE_REGIONS, _MOUTH_REGION = (np.s_[20:33, 13:24], np.s_[20:33, 41:52]), np.s_[48:66, 27:37]
_MOUTH_WEIGHT = 0.7  # lower than the eyes' weight, because their residual requires a change in both
# Gaussian sigma of the flow smoothing: above the scale of eyelid motion, and below that of print
# deformation.
_FLOW_SIGMA_PIXELS = 3.0
_QUANTILE_RANKS = np.linspace(10, 514, 6).astype(int)  # ranks among the 525 inner-face pixels
_RIDGE_MATRIX = np.eye(4, dtype=np.float32) / 1000  # keeps the fit of a blank crop solvable


class MotionResiduals(NamedTuple):
    """The residuals between two aligned faces after compensating for smooth motion."""

    flow_residual_pixels: float  # RMS optical flow after subtracting a quadratic motion model
    local_residual: float  # maximum residual in the feature regions, relative to local contrast
    median_residual: float  # median residual of the inner face; large for a different image
    # Median residual of the smoothed flow: large for a bent print, small for a blink.
    smooth_flow_residual_pixels: float
    # Residual of both eyes (their geometric mean) or of the whole mouth. Glare and codec artefacts
    # rarely affect both eyes at once, as a blink or a change of gaze does.
    expression_residual: float
    exposure_change: float  # absolute log ratio of the two crops' brightness


class MotionComparison(NamedTuple):
    """The result of comparing a crop with a `MotionReference`."""

    residuals: MotionResiduals
    residual_image: Array  # signed, in the reference crop's coordinates


class MotionReference:
    """A reference crop from `align_antialiased_grey_face`, to compare later crops with."""

    def __init__(self, grey_crop: Array) -> None:
        self._quantiles, self._log_brightness = _measure_exposure(grey_crop)
        self._detail = _extract_detail(grey_crop.astype(np.float32))
        self._detail_uint8 = _convert_to_uint8(self._detail)
        gradient_x, gradient_y = (cv2.Sobel(self._detail, -1, x, 1 - x) for x in (1, 0))
        # Weight the optical flow by gradient energy, because flow is unreliable without texture.
        self._weights = cv2.merge([cv2.blur(gradient_x**2 + gradient_y**2, (5, 5)) + 0.01] * 2)
        self._weight_sums = cv2.GaussianBlur(self._weights, (0, 0), _FLOW_SIGMA_PIXELS)
        self._optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._optical_flow.setFinestScale(0)
        self._optical_flow.setPatchSize(8)
        self._optical_flow.setPatchStride(4)
        self._optical_flow.setGradientDescentIterations(8)

    def compare_crop(self, grey_crop: Array) -> MotionComparison:
        """Return the residuals of `grey_crop` after compensating for exposure and smooth motion."""
        quantiles, log_brightness = _measure_exposure(grey_crop)
        detail = _extract_detail(self._match_exposure(grey_crop, quantiles))
        flow = self._optical_flow.calc(self._detail_uint8, _convert_to_uint8(detail), None)  # type: ignore[call-overload]
        smoothed_flow = self._smooth_flow(flow)
        # A single smoothing pass would attenuate the flow of a uniform zoom.
        smoothed_flow += self._smooth_flow(flow - smoothed_flow)
        map_x, map_y = cv2.split(_build_grid_and_basis()[0] + smoothed_flow)
        warped_detail = cv2.remap(detail, map_x, map_y, cv2.INTER_LINEAR)
        residual_image = _compute_residual_image(warped_detail, self._detail)
        local_residual, median_residual, expression_residual = summarize_residual_image(
            residual_image
        )
        residuals = MotionResiduals(
            math.sqrt(_compute_squared_flow_residuals(flow).mean()),
            local_residual,
            median_residual,
            math.sqrt(_compute_median(_compute_squared_flow_residuals(smoothed_flow))),
            expression_residual,
            abs(log_brightness - self._log_brightness),
        )
        return MotionComparison(residuals, residual_image)

    def _smooth_flow(self, flow: Array) -> Array:
        weighted_sums = cv2.GaussianBlur(flow * self._weights, (0, 0), _FLOW_SIGMA_PIXELS)
        return np.asarray(weighted_sums / self._weight_sums)

    def _match_exposure(self, grey_crop: Array, source_quantiles: list[float]) -> Array:
        """Map `grey_crop`, which has `source_quantiles`, to the reference's intensity quantiles."""
        reference_quantiles = self._quantiles
        extrapolation = (
            256
            * (reference_quantiles[-1] - reference_quantiles[0])
            / max(source_quantiles[-1] - source_quantiles[0], 1)
        )
        lookup_table = np.interp(
            np.arange(256),
            [source_quantiles[0] - 256, *source_quantiles, source_quantiles[-1] + 256],
            [
                reference_quantiles[0] - extrapolation,
                *reference_quantiles,
                reference_quantiles[-1] + extrapolation,
            ],
        )
        return cv2.LUT(grey_crop, lookup_table.astype(np.float32))


def summarize_residual_image(residual_image: Array) -> tuple[float, float, float]:
    """Return the local, median and expression residuals, as defined in `MotionResiduals`."""
    squared_pixel_residuals = np.square(residual_image)
    squared_residuals = cv2.blur(squared_pixel_residuals, (7, 5))
    eye_product = math.prod(float(squared_residuals[region].max()) for region in _EYE_REGIONS)
    squared_mouth_residual = cv2.blur(squared_pixel_residuals, (13, 5))[_MOUTH_REGION].max()
    return (
        math.sqrt(abs(max(squared_residuals[region].max() for region in _FEATURE_REGIONS))),
        math.sqrt(abs(_compute_median(squared_residuals[_INNER_FACE]))),
        math.sqrt(max(math.sqrt(abs(eye_product)), _MOUTH_WEIGHT**2 * squared_mouth_residual)),
    )


def _compute_squared_flow_residuals(flow: Array) -> Array:
    """Return the squared `flow` residuals after a least-squares fit of a quadratic motion model."""
    vectors, (_, quadratic_basis) = flow[_INNER_FACE].reshape(-1, 2), _build_grid_and_basis()
    squared_x, squared_y = np.square(vectors - quadratic_basis @ (quadratic_basis.T @ vectors)).T
    return np.asarray(squared_x + squared_y)


def _compute_median(values: Array) -> float:
    """Return the median of `values`, avoiding the overhead of `np.median` on small arrays."""
    return float(np.sort(values, axis=None)[values.size // 2])


def _measure_exposure(grey_crop: Array) -> tuple[list[float], float]:
    """Return the intensity quantiles and the log mean intensity of `grey_crop`'s inner face."""
    levels = np.sort(grey_crop[_INNER_FACE], axis=None, kind="stable")
    # Interpolation requires strictly increasing quantiles.
    quantiles = [
        level + index / 1000 for index, level in enumerate(levels[_QUANTILE_RANKS].tolist())
    ]
    return quantiles, math.log(max(cv2.mean(levels)[0], 1.0))


def _extract_detail(values: Array) -> Array:
    """Band-pass filter `values` to remove illumination and noise; normalise local contrast."""
    band_pass = cv2.GaussianBlur(values, (5, 5), 0.9) - cv2.blur(values, (13, 13))
    global_variance = max(cv2.meanStdDev(band_pass[_INNER_FACE])[1].item() ** 2, 1.0)
    return np.asarray(
        band_pass / np.sqrt((cv2.blur(band_pass * band_pass, (13, 13)) + global_variance) / 2)
    )


def _convert_to_uint8(detail: Array) -> Array:
    return cv2.convertScaleAbs(detail, None, 40, 128)


def _compute_residual_image(first: Array, second: Array) -> Array:
    """Return `first - second` minus a least-squares fit of the contrast and blur changes.

    Slight blur is modelled as a linear combination of second derivatives.
    """
    mean, difference = (first + second) / 2, first - second
    curvatures = (cv2.Sobel(mean, -1, x, 2 - x, ksize=1) for x in range(3))
    terms = cv2.merge([mean, *curvatures])
    inner_terms = terms[_INNER_FACE].reshape(-1, 4)
    normal_matrix = inner_terms.T @ inner_terms + _RIDGE_MATRIX
    _, coefficients = cv2.solve(
        normal_matrix, inner_terms.T @ difference[_INNER_FACE].reshape(-1, 1)
    )
    return np.asarray(difference - cv2.transform(terms, coefficients.T))


@cache
def _build_grid_and_basis() -> tuple[Array, Array]:
    """Return the pixel coordinates, and an orthonormal quadratic basis over the inner face."""
    grid = np.dstack(np.meshgrid(*map(np.arange, GREY_CROP_SIZE_PIXELS))).astype(np.float32)
    inner_points = grid[_INNER_FACE].reshape(-1, 2)
    x, y = (inner_points - inner_points.mean(axis=0)).T
    # The six quadratic `terms` are already orthogonal on a complete, centred grid.
    terms = np.stack([np.ones_like(x), x, y, x * y, x * x - x.var(), y * y - y.var()], axis=1)
    return grid, terms / np.sqrt(np.square(terms).sum(axis=0))

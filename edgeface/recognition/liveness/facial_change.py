"""Classification of the change between two aligned faces as distinct, subtle or absent."""

from dataclasses import dataclass

from edgeface.recognition.liveness.compression import SEVERE_COMPRESSION_LEVEL
from edgeface.recognition.liveness.nonrigid_motion import (
    MotionComparison,
    MotionResiduals,
    summarize_residual_image,
)


@dataclass(frozen=True)
class ChangeThresholds:
    """Thresholds on `MotionResiduals`, in the units of its fields."""

    # Minimum ratios of `expression_residual` (between successive frames) to the noise floor, for a
    # distinct change and for a subtle change.
    min_distinct_ratio: float = 1.8
    min_subtle_ratio: float = 1.4
    # `can_expression_differ` overestimates these ratios, by at least this factor near the limits.
    min_overestimation_factor: float = 1.15
    # The noise floor is `median_residual`, which rises with sensor and codec noise, plus linear
    # terms in `smooth_flow_residual_pixels` (a bent print) and `exposure_change`.
    noise_floor_intercept: float = 0.03
    noise_floor_flow_slope: float = 0.5
    noise_floor_exposure_slope: float = 0.25
    # Relative rise of the noise floor at compression level 1, where blocks are refreshed abruptly.
    noise_floor_compression_slope: float = 0.4
    # Minimum `local_residual`, measured against the reference frame, for a subtle change.
    min_subtle_residual: float = 0.33
    min_subtle_median_ratio: float = 3.0
    # A bent print also causes a `local_residual`, linear in `smooth_flow_residual_pixels`.
    subtle_flow_intercept: float = 0.1
    # Relative rise of that flow term at compression level 1, where moving blocks are distorted.
    subtle_flow_compression_slope: float = 0.3
    # A stale macroblock raises `local_residual` in one region, but rarely in both eyes or the whole
    # mouth. So `local_residual` is capped at `max_local_expression_ratio * expression_residual`.
    # The cap's weight rises linearly from 0 to 1 at the compression level `full_cap_level`.
    max_local_expression_ratio: float = 1.1
    full_cap_level: float = 0.5
    # Upper limits of `median_residual` and `exposure_change` for a subtle change. Above them,
    # lighting or the codec may explain `local_residual`.
    max_subtle_median_residual: float = 0.18
    max_subtle_exposure_change: float = 0.1
    # Above `max_flow_residual_pixels` or `max_median_residual`, two crops are not comparable.
    max_flow_residual_pixels: float = 1.2
    max_median_residual: float = 0.3
    # Maximum `median_residual` at which two crops are assumed to show the same face.
    same_face_median_residual: float = 0.16
    # A residual at this multiple of its threshold has weight 2, because a blink may last one frame.
    double_weight_ratio: float = 1.9


def are_crops_comparable(residuals: MotionResiduals, thresholds: ChangeThresholds) -> bool:
    """Return whether `residuals` are within the `thresholds` for measuring a local change."""
    return (
        residuals.flow_residual_pixels <= thresholds.max_flow_residual_pixels
        and residuals.median_residual <= thresholds.max_median_residual
    )


def can_expression_differ(
    previous: MotionComparison, current: MotionComparison, thresholds: ChangeThresholds
) -> bool:
    """Return whether a direct comparison of two crops could find a change of expression.

    `previous` and `current` compare the crops with one reference, so the difference of their
    residual images approximates the direct comparison without another optical flow.
    """
    if not all(are_crops_comparable(residuals, thresholds) for residuals, _ in (previous, current)):
        return True
    _, median_residual, expression_residual = summarize_residual_image(
        current.residual_image - previous.residual_image
    )
    min_ratio = min(thresholds.min_subtle_ratio, thresholds.min_distinct_ratio)
    noise_floor = thresholds.noise_floor_intercept + median_residual
    return expression_residual >= thresholds.min_overestimation_factor * min_ratio * noise_floor


def compute_change_weights(
    reference_residuals: MotionResiduals,
    successive_residuals: MotionResiduals | None,
    compression_level: float,
    thresholds: ChangeThresholds,
) -> tuple[int, int]:
    """Return a frame's weights, 0 to 2, as a subtle and as a distinct change.

    `reference_residuals` compare the frame with the reference, and `successive_residuals` with the
    previous frame, if there is one. A distinct change also counts as a subtle one. Neither weight
    rises with `compression_level`.
    """
    expression_ratio = 0.0
    if successive_residuals is not None and are_crops_comparable(successive_residuals, thresholds):
        expression_ratio = successive_residuals.expression_residual / _estimate_noise_floor(
            successive_residuals, compression_level, thresholds
        )
    distinct_score = expression_ratio / thresholds.min_distinct_ratio
    subtle_score = max(
        distinct_score,
        expression_ratio / thresholds.min_subtle_ratio,
        0.0
        if compression_level >= SEVERE_COMPRESSION_LEVEL
        else _compute_local_score(reference_residuals, compression_level, thresholds),
    )
    return _convert_to_weight(subtle_score, thresholds), _convert_to_weight(
        distinct_score, thresholds
    )


def _estimate_noise_floor(
    residuals: MotionResiduals, compression_level: float, thresholds: ChangeThresholds
) -> float:
    return (
        thresholds.noise_floor_intercept
        + residuals.median_residual
        + thresholds.noise_floor_flow_slope * residuals.smooth_flow_residual_pixels
        + thresholds.noise_floor_exposure_slope * residuals.exposure_change
    ) * (1 + thresholds.noise_floor_compression_slope * compression_level)


def _compute_local_score(
    residuals: MotionResiduals, compression_level: float, thresholds: ChangeThresholds
) -> float:
    """Return `residuals.local_residual` as a multiple of its threshold, or 0 if unreliable."""
    if (
        not are_crops_comparable(residuals, thresholds)
        or residuals.median_residual > thresholds.max_subtle_median_residual
        or residuals.exposure_change > thresholds.max_subtle_exposure_change
    ):
        return 0.0
    residual_cap = thresholds.max_local_expression_ratio * residuals.expression_residual
    cap_weight = min(compression_level / thresholds.full_cap_level, 1.0)
    excess_residual = max(residuals.local_residual - residual_cap, 0.0)
    flow_slope = 1 + thresholds.subtle_flow_compression_slope * compression_level
    return (residuals.local_residual - cap_weight * excess_residual) / max(
        thresholds.min_subtle_residual,
        thresholds.min_subtle_median_ratio * residuals.median_residual,
        thresholds.subtle_flow_intercept + flow_slope * residuals.smooth_flow_residual_pixels,
    )


def _convert_to_weight(score: float, thresholds: ChangeThresholds) -> int:
    return (score >= 1) + (score >= thresholds.double_weight_ratio)

import pytest

from edgeface.recognition.liveness.facial_change import ChangeThresholds, compute_change_weights
from edgeface.recognition.liveness.nonrigid_motion import MotionResiduals

# Measured on a hand-held cut-out print, in H.264 at 128 kbit/s.
STALE_MACROBLOCK_RESIDUALS = MotionResiduals(
    flow_residual_pixels=0.69,
    local_residual=0.68,
    median_residual=0.12,
    smooth_flow_residual_pixels=0.32,
    expression_residual=0.34,
    exposure_change=0.01,
)


def compute_weights(residuals, compression_level):
    """Return the (subtle, distinct) weights of the first frame after the reference frame."""
    return compute_change_weights(residuals, residuals, compression_level, ChangeThresholds())


@pytest.mark.parametrize("compression_level", [0.5, 0.7, 1.0])
def test_change_in_one_region_is_ignored_under_compression(compression_level):
    assert compute_weights(STALE_MACROBLOCK_RESIDUALS, compression_level) == (0, 0)


def test_change_in_one_region_is_subtle_without_compression():
    assert compute_weights(STALE_MACROBLOCK_RESIDUALS, 0.0) == (1, 0)


def test_change_in_both_eyes_is_subtle_under_compression():
    residuals = STALE_MACROBLOCK_RESIDUALS._replace(expression_residual=0.6)
    assert compute_weights(residuals, 0.6) == (1, 0)


def test_exposure_change_on_print_is_not_distinct():
    # Measured on a hand-held print, in grey H.264 at 256 kbit/s.
    residuals = MotionResiduals(
        flow_residual_pixels=0.64,
        local_residual=0.66,
        median_residual=0.17,
        smooth_flow_residual_pixels=0.22,
        expression_residual=0.59,
        exposure_change=0.24,
    )
    _, distinct_weight = compute_weights(residuals, 0.0)
    assert distinct_weight == 0

import cv2
import numpy as np
import pytest

from edgeface.access.recognition_events import RecognitionResult
from edgeface.recognition.liveness.active_area import ActiveImageArea
from edgeface.recognition.liveness.appearance import (
    DEFAULT_THRESHOLDS,
    MONOCHROME_REASON,
    UNDEREXPOSED_REASON,
    AppearanceCue,
)
from edgeface.recognition.liveness.compression import COMPRESSED_REASON
from edgeface.recognition.liveness.cue import PadVerdict
from tests.recognition.synthetic_scenes import (
    FixedCompression,
    add_noise,
    apply_lighting,
    draw_background,
    draw_subject,
    evaluate_sample,
)

SAMPLE = draw_subject(draw_background(0))
LIVE_LOG_ODDS, ATTACK_LOG_ODDS = 8.0, -9.0


class AppearanceHarness:
    """A stub of `LivenessNetworks` that feeds given log-odds to an `AppearanceCue`."""

    def __init__(self, compression_level=0.0):
        self.penalties, self.compression = {}, FixedCompression(compression_level)

    def create_jobs(self, pixels, face):
        return [lambda: self.log_odds]

    def run_presentation(self, log_odds_values, start_time=0.0, person_id="ada", sample=SAMPLE):
        cue, results = AppearanceCue(self, ActiveImageArea(), self.penalties, self.compression), []
        for index, log_odds in enumerate(log_odds_values):
            self.log_odds = log_odds
            results.append(evaluate_sample(cue, start_time + index / 4, sample, person_id))
        return results


def get_pass_flags(results):
    return [result.verdict is PadVerdict.PASSED for result in results]


def test_high_log_odds_pass_and_low_log_odds_fail_as_photo():
    assert all(get_pass_flags(AppearanceHarness().run_presentation([LIVE_LOG_ODDS] * 2)))
    assert AppearanceHarness().run_presentation([ATTACK_LOG_ODDS] * 2)[-1][::2] == (
        PadVerdict.FAILED,
        RecognitionResult.PHOTO,
    )


@pytest.mark.parametrize("outlier_index", range(3))
def test_single_negative_outlier_is_offset_by_later_samples(outlier_index):
    assert get_pass_flags(
        AppearanceHarness().run_presentation(
            [LIVE_LOG_ODDS] * outlier_index + [-50] + [LIVE_LOG_ODDS] * 3
        )
    )[-1]


def test_detected_attack_stays_blocked_despite_later_high_scores():
    assert not any(
        get_pass_flags(
            AppearanceHarness().run_presentation([ATTACK_LOG_ODDS] * 4 + [LIVE_LOG_ODDS] * 100)
        )
    )


def test_random_positive_outliers_remain_inconclusive():
    log_odds_values = np.random.default_rng(0).normal(0, 1.5, 400)
    assert log_odds_values.max() > DEFAULT_THRESHOLDS.live_log_odds + DEFAULT_THRESHOLDS.accept_sum
    results = AppearanceHarness().run_presentation(log_odds_values)
    assert {result.verdict for result in results[5:]} == {PadVerdict.INCONCLUSIVE}


def test_cumulative_score_is_clamped_at_maximum():
    assert not any(
        get_pass_flags(AppearanceHarness().run_presentation([LIVE_LOG_ODDS] * 50 + [0.0] * 5))[-3:]
    )


def test_compression_raises_required_log_odds():
    assert get_pass_flags(AppearanceHarness().run_presentation([2.6] * 20))[-1]
    results = AppearanceHarness(compression_level=1).run_presentation([2.6] * 20)
    assert {result[:2] for result in results} == {(PadVerdict.INCONCLUSIVE, COMPRESSED_REASON)}
    assert get_pass_flags(AppearanceHarness(1).run_presentation([LIVE_LOG_ODDS] * 2))[-1]


def test_compression_estimate_applies_to_earlier_samples():
    compression = FixedCompression(0)
    harness = AppearanceHarness()
    harness.log_odds = 3.0
    cue = AppearanceCue(harness, ActiveImageArea(), {}, compression)
    evaluate_sample(cue, 0, SAMPLE)
    assert evaluate_sample(cue, 0.1, SAMPLE).verdict is PadVerdict.PASSED
    compression.level = 0.6
    assert evaluate_sample(cue, 0.2, SAMPLE).verdict is PadVerdict.INCONCLUSIVE


def test_unmatched_samples_do_not_raise_score():
    assert not any(
        get_pass_flags(AppearanceHarness().run_presentation([LIVE_LOG_ODDS] * 5, person_id=None))
    )


def test_attack_penalty_applies_per_person_and_expires_after_one_minute():
    harness = AppearanceHarness()
    harness.run_presentation([ATTACK_LOG_ODDS] * 4)
    assert all(
        get_pass_flags(harness.run_presentation([LIVE_LOG_ODDS] * 2, start_time=5, person_id="ben"))
    )
    assert {
        result.verdict for result in harness.run_presentation([LIVE_LOG_ODDS] * 20, start_time=30)
    } == {PadVerdict.INCONCLUSIVE}
    assert all(get_pass_flags(harness.run_presentation([LIVE_LOG_ODDS] * 2, start_time=65)))


def test_unidentified_attack_samples_block_last_matched_person():
    harness = AppearanceHarness()
    harness.log_odds = ATTACK_LOG_ODDS
    cue = AppearanceCue(harness, ActiveImageArea(), harness.penalties, harness.compression)
    results = [
        evaluate_sample(cue, index / 10, SAMPLE, person_id)
        for index, person_id in enumerate(["ada", None, None])
    ]
    assert [result.is_conclusive for result in results] == [False, False, True]
    assert not any(get_pass_flags(harness.run_presentation([LIVE_LOG_ODDS] * 20, start_time=30)))


def test_negative_pad_score_carries_over_to_next_track():
    harness = AppearanceHarness()
    harness.run_presentation([0.0] * 10)
    assert not any(get_pass_flags(harness.run_presentation([3.0] * 4, start_time=10)))


def test_positive_pad_score_does_not_carry_over_to_next_track():
    harness = AppearanceHarness()
    harness.run_presentation([LIVE_LOG_ODDS] * 10)
    assert not any(get_pass_flags(harness.run_presentation([1.0] * 4, start_time=5)))


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 0.7, 0.9)])
def test_monochrome_image_is_inconclusive(tint):
    def simulate_night_mode(pixels):
        return (add_noise(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY))[..., None] * tint).astype(
            np.uint8
        )

    for log_odds in (LIVE_LOG_ODDS, ATTACK_LOG_ODDS):
        result = AppearanceHarness().run_presentation(
            [log_odds] * 5, sample=apply_lighting(SAMPLE, simulate_night_mode)
        )[-1]
        assert result[:3] == (
            PadVerdict.INCONCLUSIVE,
            MONOCHROME_REASON,
            RecognitionResult.LIVENESS_IN_DOUBT,
        )


def test_underexposed_face_can_pass_and_never_fails_as_photo():
    underexposed_sample = apply_lighting(SAMPLE, lambda pixels: add_noise(pixels, gain=0.3))
    assert get_pass_flags(
        AppearanceHarness().run_presentation([LIVE_LOG_ODDS] * 2, sample=underexposed_sample)
    )[-1]
    assert AppearanceHarness().run_presentation([ATTACK_LOG_ODDS] * 5, sample=underexposed_sample)[
        -1
    ][:2] == (
        PadVerdict.INCONCLUSIVE,
        UNDEREXPOSED_REASON,
    )

import cv2
import numpy as np
import pytest

from edgeface.access.recognition_events import RecognitionResult
from edgeface.recognition.liveness.active_area import ActiveImageArea
from edgeface.recognition.liveness.background import BackgroundCue
from edgeface.recognition.liveness.background_model import DEFAULT_PARAMETERS, BackgroundModel
from edgeface.recognition.liveness.cue import PadVerdict
from edgeface.vision.frame import Frame
from tests.recognition.synthetic_scenes import (
    add_noise,
    draw_background,
    draw_subject,
    evaluate_sample,
)

KNOWN_BACKGROUND, OTHER_BACKGROUND = draw_background(1), draw_background(2)


class BackgroundHarness:
    """A background model and active area, fed with simulated frames at 2 fps."""

    def __init__(self, *scenes):
        self.background_model, self.active_area, self.timestamp = (
            BackgroundModel(),
            ActiveImageArea(),
            0.0,
        )
        for scene in scenes:
            self.feed_frames(scene, 3)

    def feed_frames(self, pixels, seconds, has_faces=False):
        thumbnail = Frame(add_noise(pixels)).make_thumbnail()
        for _ in range(round(2 * seconds)):
            self.active_area.update_from_thumbnail(thumbnail)
            self.background_model.update_from_thumbnail(thumbnail, self.timestamp, has_faces)
            self.timestamp += 0.5
        return self

    def evaluate_samples(self, *samples):
        cue = BackgroundCue(self.background_model, self.active_area)
        return [evaluate_sample(cue, self.timestamp, sample) for sample in samples][-1].verdict


def test_known_background_passes_and_occluded_background_is_inconclusive():
    harness = BackgroundHarness(KNOWN_BACKGROUND)
    assert harness.evaluate_samples(draw_subject(KNOWN_BACKGROUND)) is PadVerdict.PASSED
    result = evaluate_sample(
        BackgroundCue(harness.background_model, harness.active_area),
        9,
        draw_subject(OTHER_BACKGROUND),
    )
    assert result[::2] == (PadVerdict.INCONCLUSIVE, RecognitionResult.WRONG_BACKGROUND)


def test_background_mismatch_near_head_is_inconclusive():
    screen_frame = KNOWN_BACKGROUND.copy()
    screen_frame[50:430, 140:500] = OTHER_BACKGROUND[50:430, 140:500]
    assert (
        BackgroundHarness(KNOWN_BACKGROUND).evaluate_samples(draw_subject(screen_frame, 100))
        is PadVerdict.INCONCLUSIVE
    )


@pytest.mark.parametrize("face_size_pixels", [200, 300, 400, 600])
def test_large_face_does_not_cause_background_mismatch(face_size_pixels):
    assert (
        BackgroundHarness(KNOWN_BACKGROUND).evaluate_samples(
            draw_subject(KNOWN_BACKGROUND, face_size_pixels)
        )
        is not PadVerdict.INCONCLUSIVE
    )


def test_close_up_sample_does_not_clear_earlier_mismatch():
    assert (
        BackgroundHarness(KNOWN_BACKGROUND).evaluate_samples(
            draw_subject(OTHER_BACKGROUND), draw_subject(OTHER_BACKGROUND, 600)
        )
        is PadVerdict.INCONCLUSIVE
    )


def test_transient_mismatch_is_cleared_by_matching_sample():
    assert (
        BackgroundHarness(KNOWN_BACKGROUND).evaluate_samples(
            draw_subject(OTHER_BACKGROUND), draw_subject(KNOWN_BACKGROUND)
        )
        is PadVerdict.PASSED
    )


def test_cue_abstains_without_usable_background():
    for harness in (
        BackgroundHarness(),
        BackgroundHarness().feed_frames(KNOWN_BACKGROUND, 10, has_faces=True),
        BackgroundHarness(KNOWN_BACKGROUND // 40),
    ):
        assert harness.evaluate_samples(draw_subject(OTHER_BACKGROUND)) is PadVerdict.ABSTAINED


@pytest.mark.parametrize(("gain_before", "gain_after"), [(0.25, 1), (1, 0.25), (0.01, 1)])
def test_lighting_change_does_not_cause_background_mismatch(gain_before, gain_after):
    lighting_gradient = np.linspace(0.5, 1, 640)[:, None]
    harness = BackgroundHarness(add_noise(KNOWN_BACKGROUND, gain=gain_before))
    sample = draw_subject(add_noise(KNOWN_BACKGROUND, 1, gain_after * lighting_gradient))
    assert harness.evaluate_samples(sample) is not PadVerdict.INCONCLUSIVE


def test_shifted_background_passes():
    matrix = np.array([[1.0, 0, 60], [0, 1, -35]])
    shifted_background = cv2.warpAffine(
        KNOWN_BACKGROUND, matrix, (640, 480), borderMode=cv2.BORDER_REFLECT
    )
    assert (
        BackgroundHarness(KNOWN_BACKGROUND).evaluate_samples(draw_subject(shifted_background))
        is PadVerdict.PASSED
    )


def test_new_background_is_stored_only_after_required_static_time():
    harness = BackgroundHarness().feed_frames(KNOWN_BACKGROUND, 600)
    assert (
        harness.feed_frames(OTHER_BACKGROUND, 10).evaluate_samples(draw_subject(OTHER_BACKGROUND))
        is PadVerdict.INCONCLUSIVE
    )
    harness.feed_frames(OTHER_BACKGROUND, DEFAULT_PARAMETERS.max_static_seconds)
    assert (
        harness.evaluate_samples(draw_subject(OTHER_BACKGROUND))
        is harness.evaluate_samples(draw_subject(KNOWN_BACKGROUND))
        is PadVerdict.PASSED
    )


def test_letterbox_is_excluded_from_background_comparison():
    def add_letterbox(pixels):
        return cv2.copyMakeBorder(pixels[80:-80], 80, 80, 0, 0, cv2.BORDER_CONSTANT)

    assert (
        BackgroundHarness(add_letterbox(KNOWN_BACKGROUND)).evaluate_samples(
            draw_subject(add_letterbox(OTHER_BACKGROUND), 90)
        )
        is PadVerdict.INCONCLUSIVE
    )


def test_background_expires_when_scene_is_never_static():
    harness, thumbnails = (
        BackgroundHarness(KNOWN_BACKGROUND),
        [Frame(draw_background(seed)).make_thumbnail() for seed in (3, 4)],
    )
    for second in range(round(DEFAULT_PARAMETERS.expiry_seconds) + 10):
        harness.background_model.update_from_thumbnail(
            thumbnails[second % 2], harness.timestamp + second, has_faces=False
        )
    assert harness.evaluate_samples(draw_subject(OTHER_BACKGROUND)) is PadVerdict.ABSTAINED

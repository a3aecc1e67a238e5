import cv2
import numpy as np
import pytest

from edgeface.access.recognition_events import RecognitionResult
from edgeface.recognition.face_pipeline import AlignedSample
from edgeface.recognition.liveness.cue import PadVerdict
from edgeface.recognition.liveness.movement import DEFAULT_THRESHOLDS, MovementCue
from edgeface.vision.detection import FaceDetection
from tests.recognition.synthetic_scenes import (
    FRAME_SIZE_PIXELS,
    FixedCompression,
    add_noise,
    apply_lighting,
    draw_background,
    draw_subject,
    evaluate_sample,
)

BACKGROUND = draw_background(0)
EYES_OPEN, EYES_CLOSED = (
    draw_subject(BACKGROUND, 200),
    draw_subject(BACKGROUND, 200, eyes_closed=True),
)


def make_cue(is_corroborated=True, compression_level=0.0):
    return MovementCue(FixedCompression(compression_level), lambda _: is_corroborated)


def run_cue(samples, impostor_indices=(), **cue_options):
    """Return a cue that has processed `samples`. Those at `impostor_indices` match nobody."""
    cue = make_cue(**cue_options)
    for index, sample in enumerate(samples):
        if cue.process_frame(index / 10, sample) or index == 0:
            evaluate_sample(cue, index / 10, sample, None if index in impostor_indices else "ada")
    return cue


def has_moved(samples, impostor_indices=(), **cue_options):
    cue = run_cue(samples, impostor_indices, **cue_options)
    return cue.get_result(len(samples) / 10).verdict is PadVerdict.PASSED


def apply_random_tilt(sample, rng):
    corners = np.array(
        [[0, 0], [FRAME_SIZE_PIXELS[0], 0], FRAME_SIZE_PIXELS, [0, FRAME_SIZE_PIXELS[1]]],
        np.float32,
    )
    matrix = cv2.getPerspectiveTransform(corners, corners + rng.normal(0, 15, (4, 2)).astype("f4"))
    points = cv2.perspectiveTransform(sample.face.landmarks[None], matrix)[0]
    pixels = cv2.warpPerspective(sample.pixels, matrix, FRAME_SIZE_PIXELS)
    return AlignedSample(pixels, FaceDetection(sample.face.box, points, 1.0), None, None)


def test_blink_passes_until_validity_expires():
    cue = run_cue([EYES_OPEN, EYES_OPEN, EYES_CLOSED, EYES_CLOSED, EYES_OPEN])
    assert cue.get_result(0.5).verdict is PadVerdict.PASSED
    assert cue.get_result(1 + DEFAULT_THRESHOLDS.validity_seconds).verdict is PadVerdict.PENDING


@pytest.mark.parametrize("cue_options", [{"is_corroborated": False}, {"compression_level": 1}])
def test_only_distinct_movement_counts_without_corroboration(cue_options):
    glare_pixels = cv2.circle(EYES_OPEN.pixels.copy(), (320, 255), 6, (255,) * 3, -1)
    glare_samples = [EYES_OPEN, *[apply_lighting(EYES_OPEN, lambda _: glare_pixels)] * 4]
    slight_turn, clear_turn = (
        [draw_subject(BACKGROUND, 200, nose_offset=offset) for offset in np.linspace(0, yaw, 4)]
        for yaw in (0.19, 0.35)
    )
    for samples in (glare_samples, slight_turn):
        assert has_moved(samples)
        assert not has_moved(samples, **cue_options)
    assert has_moved(clear_turn, **cue_options)
    assert has_moved([EYES_OPEN, EYES_OPEN, EYES_CLOSED, EYES_OPEN], **cue_options)


def test_static_face_remains_pending():
    samples = [
        apply_lighting(EYES_OPEN, lambda pixels, seed=seed: add_noise(pixels, seed))
        for seed in range(6)
    ]
    assert run_cue(samples[:2]).get_result(0.2)[::2] == (
        PadVerdict.PENDING,
        RecognitionResult.BRIEF,
    )
    assert run_cue(samples).get_result(0.6)[::2] == (PadVerdict.PENDING, RecognitionResult.FLAT)


def test_tilted_photo_does_not_count_as_movement():
    rng = np.random.default_rng(0)
    assert not has_moved([apply_random_tilt(EYES_OPEN, rng) for _ in range(40)])


@pytest.mark.parametrize(
    "transform",
    [
        lambda pixels: cv2.blur(pixels, (9, 1)),
        lambda pixels: (255 * (pixels / 255) ** 2).astype(np.uint8),
        lambda pixels: add_noise(pixels, gain=0.3),
    ],
    ids=["motion blur", "exposure", "low light"],
)
def test_camera_artefacts_do_not_count_as_movement(transform):
    assert not has_moved([EYES_OPEN, *[apply_lighting(EYES_OPEN, transform)] * 5])


def test_gradual_head_turn_passes_and_photo_swap_does_not():
    turn_samples = [
        draw_subject(BACKGROUND, 200, nose_offset=offset) for offset in (0, 0.05, 0.1, 0.15, 0.25)
    ]
    assert has_moved(turn_samples)
    assert not has_moved([turn_samples[0], turn_samples[-1]] * 5)


def test_movement_requires_match_in_start_and_end_frames():
    turn_samples = [draw_subject(BACKGROUND, 200, nose_offset=offset) for offset in (0, 0.12, 0.25)]
    assert not has_moved(turn_samples, impostor_indices={0})
    assert not has_moved(turn_samples, impostor_indices={2})
    assert not has_moved([EYES_OPEN, EYES_CLOSED, EYES_CLOSED], impostor_indices={0})


def test_movement_is_accumulated_while_first_sample_is_pending():
    cue = make_cue()
    cue.begin_sample(0, EYES_OPEN)
    assert cue.process_frame(0.1, EYES_CLOSED)
    cue.begin_sample(0.1, EYES_CLOSED)
    assert not cue.process_frame(0.2, EYES_CLOSED)
    assert cue.get_result(0.2).verdict is PadVerdict.PENDING
    for timestamp in (0, 0.1):
        cue.end_sample(timestamp, "ada", [])
    assert cue.get_result(0.3).verdict is PadVerdict.PASSED

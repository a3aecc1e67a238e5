from unittest import mock

import cv2
import numpy as np
import pytest

from edgeface.recognition.liveness.compression import (
    CompressionEstimator,
    estimate_stream_compression,
)
from edgeface.vision.alignment import make_full_image_face
from edgeface.vision.orientation import rotate_image
from edgeface.vision.recordings import read_recording
from tests.recognition.encoded_video import write_noisy_stream


def read_frames(path):
    return [frame.get_pixels() for _, frame in read_recording(path)]


def create_estimator(frames):
    estimator = CompressionEstimator()
    for index, pixels in enumerate(frames):
        estimator.add_frame(index / 10, pixels, make_full_image_face(pixels))
    return estimator


def estimate_face_compression(frames):
    return create_estimator(frames).level


@pytest.mark.parametrize("speed_pixels", [0, 1.3])
def test_level_rises_with_quantiser(tmp_path, speed_pixels):
    clean_frames, compressed_frames = (
        read_frames(write_noisy_stream(tmp_path, qp, speed_pixels)) for qp in (8, 38)
    )
    for estimate_level in (estimate_stream_compression, estimate_face_compression):
        assert estimate_level(clean_frames) < 0.1
        assert estimate_level(compressed_frames) > 0.6


@pytest.mark.parametrize("qp", [8, 26, 38])
def test_lazy_evaluation_agrees_with_measured_level(tmp_path, qp):
    frames = read_frames(write_noisy_stream(tmp_path, qp, 1.3))
    level = estimate_face_compression(frames)
    for limit in (0.1, 0.5, 0.9):
        is_above = create_estimator(frames).evaluate_at_level(limit.__lt__)
        assert is_above == (level > limit)


def test_blocks_are_matched_only_if_result_depends_on_level(tmp_path):
    estimator = create_estimator(read_frames(write_noisy_stream(tmp_path, 8, 1.3)))
    with mock.patch("cv2.calcOpticalFlowPyrLK", wraps=cv2.calcOpticalFlowPyrLK) as match_blocks:
        assert estimator.evaluate_at_level(lambda level: level < 2)
        match_blocks.assert_not_called()
        assert not estimator.is_severe
        match_blocks.assert_called()


def test_level_does_not_depend_on_rotation(tmp_path):
    frames = read_frames(write_noisy_stream(tmp_path, 38, 1.3))
    levels = [
        estimate_stream_compression(rotate_image(pixels, degrees) for pixels in frames)
        for degrees in (0, 90, 180, 270)
    ]
    assert min(levels) > 0.6


@pytest.mark.parametrize(
    "sizes", [[], [(240, 320)], [(240, 320), (480, 640)], [(60, 80), (60, 80)]], ids=str
)
def test_level_is_zero_without_measurable_pair(sizes):
    frames = [np.zeros((*size, 3), np.uint8) for size in sizes]
    assert estimate_stream_compression(frames) == estimate_face_compression(frames) == 0

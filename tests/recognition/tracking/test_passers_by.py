import numpy as np
import pytest

from edgeface.recognition.tracking.passers_by import PasserByDetector
from edgeface.vision.detection import FaceDetection

FACE_SIZE_METRES, WALKING_SPEED = 0.17, 1.2


def classify_path(start, end, frame_rate, focal_length):
    """Return the verdict for each frame of a walk between two (lateral, depth) points in metres."""
    detector, verdicts = PasserByDetector(), []
    duration = np.linalg.norm(np.subtract(end, start)) / WALKING_SPEED
    for timestamp in np.arange(0, duration, 1 / frame_rate):
        lateral, depth = start + np.subtract(end, start) * timestamp / duration
        x, size = focal_length * lateral / depth, focal_length * FACE_SIZE_METRES / depth
        face = FaceDetection((x - size / 2, 0, size, size), np.zeros((5, 2)), 1.0)
        verdicts.append(detector.record_detection(face, timestamp))
    return verdicts[1:]  # one frame has no speed, and cannot unlock


@pytest.mark.parametrize("focal_length", [300, 900])
@pytest.mark.parametrize("frame_rate", [1, 10, 30])
@pytest.mark.parametrize(
    ("start", "end", "is_walking_past"),
    [
        ((-1, 1.5), (1, 1.5), True),
        ((1, 1.5), (-1, 1.5), True),
        ((1, 2.5), (1, 1), True),
        ((0, 2.5), (0, 0.5), False),
        ((1.5, 2.5), (0.3, 0.5), False),
    ],
    ids=["to the right", "to the left", "along a corridor", "head-on", "oblique approach"],
)
def test_only_path_that_misses_camera_is_walking_past(
    start, end, is_walking_past, frame_rate, focal_length
):
    assert set(classify_path(start, end, frame_rate, focal_length)) == {is_walking_past}

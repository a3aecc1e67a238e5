import cv2
import numpy as np
import pytest

from edgeface.common.errors import UnsupportedPlatformError
from edgeface.vision.cascade import HaarCascadeDetector
from edgeface.vision.image import read_photo


def compose_frame(orl, *placements):
    """Return a 640x480 frame with one portrait for each (left, width) in `placements`."""
    frame = np.full((480, 640, 3), 90, np.uint8)
    for subject, (left, width) in zip(("s5", "s11", "s12"), placements, strict=False):
        portrait = read_photo(orl / subject / "1.pgm").pixels
        portrait = cv2.resize(portrait, (width, width * 112 // 92))
        frame[30 : 30 + len(portrait), left : left + width] = portrait
    return frame


@pytest.mark.parametrize("width", range(90, 360, 33))
def test_face_is_detected_between_pyramid_levels(orl, width):
    [face] = HaarCascadeDetector().detect_faces(compose_frame(orl, (200, width)))
    assert face.centre[0] == pytest.approx(200 + width / 2, abs=width / 4)


def test_smaller_faces_are_detected_beside_large_face(orl):
    faces = HaarCascadeDetector().detect_faces(
        compose_frame(orl, (10, 240), (270, 170), (470, 150))
    )
    assert len(faces) == 3


def test_opencv_build_without_cascade_names_the_required_package(monkeypatch):
    monkeypatch.delattr(cv2, "CascadeClassifier")
    with pytest.raises(UnsupportedPlatformError, match="opencv-contrib-python-headless"):
        HaarCascadeDetector()

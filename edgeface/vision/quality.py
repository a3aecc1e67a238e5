"""Face image quality assessment."""

from dataclasses import dataclass
from enum import Enum, auto

import cv2
import numpy as np

from edgeface.common.arrays import Array
from edgeface.vision.detection import FaceDetection

MIN_FACE_SIZE_PIXELS = 36
_MIN_HIGHLIGHT_LEVEL, _UNDEREXPOSED_HIGHLIGHT_LEVEL = 12, 24
_MIN_SHARPNESS = 0.07
_MAX_YAW = 1.0
_MIN_VISIBLE_FRACTION = 0.85
_INNER_FACE = np.s_[16:72, 8:56]


class QualityDefect(Enum):
    """A defect that prevents matching. Each has a `RecognitionResult` of the same name."""

    NOT_UPRIGHT = auto()
    TOO_SMALL = auto()
    CUT_OFF = auto()
    DARK = auto()
    BLURRED = auto()
    TURNED = auto()


@dataclass(frozen=True, slots=True)
class FaceQuality:
    """The quality measures of a face. `defect` is None if the face is usable."""

    defect: QualityDefect | None
    sharpness: float  # standard deviation of the Laplacian, relative to the contrast
    yaw: float  # lateral nose offset, in inter-eye distances
    # Usable for matching but not for enrolment: underexposed faces have high non-mated scores.
    is_underexposed: bool = False


def assess_quality(
    face: FaceDetection, grey_crop: Array, image_shape: tuple[int, ...]
) -> FaceQuality:
    """Return the quality of `face`. `grey_crop` is its crop from `align_grey_face`."""
    inner_face = grey_crop[_INNER_FACE]
    mean, contrast = (value.item() for value in cv2.meanStdDev(inner_face))
    # Smooth first, so that noise does not count as sharpness.
    smoothed = cv2.GaussianBlur(inner_face.astype(np.float32), (3, 3), 0)
    laplacian_deviation = cv2.meanStdDev(cv2.Laplacian(smoothed, cv2.CV_32F)[2:-2, 2:-2])[1].item()
    sharpness, yaw = laplacian_deviation / max(contrast, 1.0), _estimate_yaw(face.landmarks)
    checks = {
        QualityDefect.TOO_SMALL: face.size < MIN_FACE_SIZE_PIXELS,
        QualityDefect.NOT_UPRIGHT: face.rotation_degrees != 0,
        QualityDefect.CUT_OFF: _is_face_truncated(face, image_shape),
        QualityDefect.DARK: mean + contrast < _MIN_HIGHLIGHT_LEVEL,
        QualityDefect.BLURRED: sharpness < _MIN_SHARPNESS,
        QualityDefect.TURNED: abs(yaw) > _MAX_YAW,
    }
    defect = next((defect for defect, is_present in checks.items() if is_present), None)
    return FaceQuality(defect, sharpness, yaw, mean + contrast < _UNDEREXPOSED_HIGHLIGHT_LEVEL)


def _estimate_yaw(landmarks: Array) -> float:
    if len(landmarks) < 5:  # the Haar cascade detects only frontal faces
        return 0.0
    left_eye, right_eye, nose, *mouth = (complex(x, y) for x, y in landmarks.tolist())
    return ((nose - (left_eye + right_eye + sum(mouth)) / 4) / (right_eye - left_eye or 1)).real


def _is_face_truncated(face: FaceDetection, image_shape: tuple[int, ...]) -> bool:
    height, width = image_shape[:2]
    x, y, box_width, box_height = face.box
    if len(face.landmarks) < 5:  # a Haar cascade's box includes background on every side
        x, y, box_width, box_height = (
            x + box_width / 10,
            y + box_height / 10,
            0.8 * box_width,
            0.8 * box_height,
        )
    visible_area = (min(x + box_width, width) - max(x, 0)) * (
        min(y + box_height, height) - max(y, 0)
    )
    are_landmarks_visible = all(
        0 <= x < width and 0 <= y < height for x, y in face.landmarks.tolist()
    )
    return not are_landmarks_visible or visible_area < _MIN_VISIBLE_FRACTION * min(
        box_width * box_height, width * height
    )

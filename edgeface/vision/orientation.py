"""Image rotation, and estimation of the rotation that makes faces upright."""

import cv2

from edgeface.common.arrays import Array
from edgeface.vision.detection import FaceDetector

# On rotated images the detector produces low-confidence false positives.
MIN_ORIENTATION_CONFIDENCE = 0.85
_ROTATIONS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


def rotate_image(pixels: Array, degrees: int) -> Array:
    """Rotate `pixels` clockwise by `degrees`: 0, 90, 180 or 270."""
    return cv2.rotate(pixels, _ROTATIONS[degrees]) if degrees else pixels


def estimate_corrective_rotation(detector: FaceDetector, pixels: Array) -> int:
    """Return the clockwise degrees that make the most confident face in `pixels` upright, or 0."""
    best_confidence, corrective_degrees = MIN_ORIENTATION_CONFIDENCE, 0
    for degrees in (0, *_ROTATIONS):
        rotated = rotate_image(pixels, degrees)
        candidate = max(
            detector.detect_coarse_faces(rotated), key=lambda face: face.size, default=None
        )
        if (
            candidate
            and (face := detector.refine_detection(rotated, candidate))
            and face.confidence > best_confidence
        ):
            best_confidence, corrective_degrees = (
                face.confidence,
                (degrees + face.rotation_degrees) % 360,
            )
    return corrective_degrees

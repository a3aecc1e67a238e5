"""Face detections, the detector interface and bounding-box geometry."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2

from edgeface.common.arrays import Array

BoundingBox = tuple[float, float, float, float]
_NMS_IOU_THRESHOLD = 0.3
_MAX_BYSTANDER_SIZE_RATIO, _CENTRE_DISTANCE_TOLERANCE = 0.7, 0.05
# A face below this fraction of the largest face's size counts as background.
BACKGROUND_SIZE_RATIO = 0.4


@dataclass(frozen=True, slots=True, eq=False)
class FaceDetection:
    """The bounding box and landmarks of a detected face, in pixels."""

    box: BoundingBox  # x, y, width, height
    # Eyes (the left one of an upright image first), then the nose and mouth corners, if detected.
    landmarks: Array
    confidence: float
    # True once the face's rotation has been determined, in this frame or an earlier one.
    is_orientation_known: bool = False

    @property
    def centre(self) -> tuple[float, float]:
        """The (x, y) centre of `box`."""
        x, y, width, height = self.box
        return x + width / 2, y + height / 2

    @property
    def size(self) -> float:
        """The geometric mean of the box's width and height, in pixels."""
        return float((self.box[2] * self.box[3]) ** 0.5)

    @property
    def rotation_degrees(self) -> int:
        """The clockwise rotation, a multiple of 90 degrees, that makes the face most upright."""
        delta_x, delta_y = (self.landmarks[1] - self.landmarks[0]).tolist()
        return round(math.degrees(math.atan2(-delta_y, delta_x)) / 90) % 4 * 90

    def get_integer_box(self, scale: float = 1.0) -> tuple[int, int, int, int]:
        """Return `box` multiplied by `scale` and rounded to whole pixels."""
        x, y, width, height = (round(value * scale) for value in self.box)
        return x, y, width, height


class FaceDetector(Protocol):
    """A two-stage face detector for BGR images: coarse detection, then refinement."""

    def detect_faces(self, pixels: Array, refine_all: bool = True) -> list[FaceDetection]:
        """Return every face in the photo `pixels`, with refined landmarks.

        Without `refine_all`, a face that the first pass locates precisely is not refined. That is
        sufficient for a probe, but a template should have the landmarks that a door computes.
        """

    def detect_coarse_faces(
        self, pixels: Array, high_resolution: bool = False
    ) -> list[FaceDetection]:
        """Return candidates for `refine_detection`. `high_resolution` halves the minimum size."""

    def refine_detection(self, pixels: Array, face: FaceDetection) -> FaceDetection | None:
        """Re-detect `face` in a crop around its position; return None if not detected."""


def is_dominant_face(first: BoundingBox, second: BoundingBox, image_shape: tuple[int, ...]) -> bool:
    """Return whether `first` is the main subject, and `second` a background face.

    `image_shape` starts with the image's height and width.
    """

    def compute_centre_distance(box: BoundingBox) -> float:
        x, y, width, height = box
        return math.hypot(
            (x + width / 2) / image_shape[1] - 0.5, (y + height / 2) / image_shape[0] - 0.5
        )

    size_ratio = math.sqrt(second[2] * second[3] / max(first[2] * first[3], 1e-9))
    if size_ratio < BACKGROUND_SIZE_RATIO:
        return True
    return (
        size_ratio < _MAX_BYSTANDER_SIZE_RATIO
        and compute_centre_distance(first)
        < compute_centre_distance(second) + _CENTRE_DISTANCE_TOLERANCE
    )


def compute_iou(first: BoundingBox, second: BoundingBox) -> float:
    """Return the intersection over union (IoU) of `first` and `second`."""
    width = min(first[0] + first[2], second[0] + second[2]) - max(first[0], second[0])
    height = min(first[1] + first[3], second[1] + second[3]) - max(first[1], second[1])
    intersection_area = max(width, 0.0) * max(height, 0.0)
    return intersection_area / max(
        first[2] * first[3] + second[2] * second[3] - intersection_area, 1e-9
    )


def suppress_overlaps(boxes: Sequence[BoundingBox], confidences: Sequence[float]) -> list[int]:
    """Return the indices of `boxes` after non-maximum suppression, by descending `confidences`."""
    return list(cv2.dnn.NMSBoxes(boxes, confidences, 0.0, _NMS_IOU_THRESHOLD))


def deduplicate_faces(faces: list[FaceDetection]) -> list[FaceDetection]:
    """Return `faces` after non-maximum suppression."""
    if len(faces) < 2:
        return faces
    retained_indices = suppress_overlaps(
        [face.box for face in faces], [face.confidence for face in faces]
    )
    return [faces[index] for index in retained_indices]

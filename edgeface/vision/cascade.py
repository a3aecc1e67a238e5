"""Viola-Jones face detection with OpenCV's Haar cascade. Eye positions are fixed estimates."""

import math
import threading
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from cv2.typing import Rect

from edgeface.common.arrays import Array
from edgeface.common.errors import UnsupportedPlatformError
from edgeface.vision.alignment import (
    convert_to_grey,
    downscale_image,
    transform_points,
    warp_affine,
)
from edgeface.vision.detection import BACKGROUND_SIZE_RATIO, FaceDetection, deduplicate_faces

_FRAME_SIDE_PIXELS = 240
_PHOTO_SIDE_RANGE_PIXELS = (256, 800)
_WINDOW_PIXELS = 20  # side of the cascade's detection window
_MIN_FACE_PIXELS = 29  # minimum face size in the downscaled image
_PYRAMID_SCALE_FACTOR, _MAX_PYRAMID_LEVELS = 1.22, 20
_CONFIDENT_VOTE_COUNT = 6  # 3 overlapping windows, since `_scan_pyramid` counts each window twice
_CROP_SIDE_PIXELS = 72
_CROP_FACE_PIXELS = 50
_CROP_MIN_SIZE_PIXELS, _CROP_MAX_SIZE_PIXELS = (40, 40), (62, 62)
# Eye positions, as fractions of the cascade's box.
_TYPICAL_EYE_POSITIONS = np.array([[0.31, 0.385], [0.69, 0.385]])
# Gamma correction that brightens shadows, because the cascade skips low-contrast windows.
_GAMMA_LOOKUP_TABLE = (255 * (np.arange(256) / 255) ** 0.6).astype(np.uint8)


class HaarCascadeDetector(threading.local):
    """A Viola-Jones `FaceDetector` that also accepts greyscale images.

    It is thread-local, because `CascadeClassifier` is not thread-safe.
    """

    def __init__(self) -> None:
        # Every OpenCV wheel installs `cv2`, so a plain build can overwrite the contrib build.
        if not hasattr(cv2, "CascadeClassifier"):
            raise UnsupportedPlatformError(
                f"OpenCV {cv2.__version__} in this environment has no CascadeClassifier; uninstall "
                "every opencv package, then install opencv-contrib-python-headless"
            )
        data_directory = Path(cv2.__file__).parent / "data"
        self._classifier = cv2.CascadeClassifier(
            str(data_directory / "haarcascade_frontalface_alt2.xml")
        )

    def detect_faces(self, pixels: Array, refine_all: bool = True) -> list[FaceDetection]:
        longest_side = max(pixels.shape[:2])
        side_pixels = min(
            max(longest_side * 2 // 5, _PHOTO_SIDE_RANGE_PIXELS[0]),
            _PHOTO_SIDE_RANGE_PIXELS[1],
            longest_side,
        )
        return (
            self._refine_detections(
                pixels, self._run_detection_pass(pixels, side_pixels), refine_all
            )
            or self._refine_detections(
                pixels,
                self._run_detection_pass(
                    pixels, min(side_pixels, 200), margin_pixels=32, exhaustive=True
                ),
            )
            or self._refine_detections(
                pixels,
                self._run_detection_pass(
                    pixels, min(2 * side_pixels, longest_side, _PHOTO_SIDE_RANGE_PIXELS[1])
                ),
            )
        )

    def detect_coarse_faces(
        self, pixels: Array, high_resolution: bool = False
    ) -> list[FaceDetection]:
        return self._run_detection_pass(
            pixels, min(_FRAME_SIDE_PIXELS * (1 + high_resolution), max(pixels.shape[:2]))
        )

    def refine_detection(self, pixels: Array, face: FaceDetection) -> FaceDetection | None:
        scale = _CROP_FACE_PIXELS / face.size
        matrix = np.array([[scale, 0, 0], [0, scale, 0]])
        matrix[:, 2] = _CROP_SIDE_PIXELS / 2 - np.array(face.centre) * scale
        crop = warp_affine(
            pixels, matrix, (_CROP_SIDE_PIXELS, _CROP_SIDE_PIXELS), cv2.BORDER_REPLICATE
        )
        grey = cv2.equalizeHist(convert_to_grey(crop))
        boxes, votes = self._classifier.detectMultiScale2(
            grey, 1.1, 2, minSize=_CROP_MIN_SIZE_PIXELS, maxSize=_CROP_MAX_SIZE_PIXELS
        )
        if len(boxes) == 0:
            return None
        x, y, size, _ = map(float, boxes[int(np.argmax(votes))])
        inverse_matrix = cv2.invertAffineTransform(matrix)
        left, top = transform_points(np.array([x, y]), inverse_matrix).tolist()
        return _create_detection(left, top, size / scale, max(votes))

    def _refine_detections(
        self, pixels: Array, candidates: list[FaceDetection], refine_all: bool = True
    ) -> list[FaceDetection]:
        # Refining a confident face moves its regressed eyes by only about 0.25 crop pixels.
        faces = (
            self.refine_detection(pixels, face)
            if refine_all or face.confidence < _compute_confidence(_CONFIDENT_VOTE_COUNT)
            else face
            for face in candidates
        )
        return deduplicate_faces([face for face in faces if face])

    def _run_detection_pass(
        self, pixels: Array, side_pixels: int, margin_pixels: int = 0, exhaustive: bool = False
    ) -> list[FaceDetection]:
        """Run one detection pass, with the longer side scaled to `side_pixels`."""
        scale = max(pixels.shape[:2]) / side_pixels
        height, width = (max(1, round(length / scale)) for length in pixels.shape[:2])
        grey = convert_to_grey(downscale_image(pixels, (width, height)))
        grey = (
            cv2.createCLAHE(4.0, (4, 4)).apply(grey)
            if exhaustive
            else cv2.LUT(grey, _GAMMA_LOOKUP_TABLE)
        )
        grey = cv2.copyMakeBorder(
            grey, margin_pixels, margin_pixels, margin_pixels, margin_pixels, cv2.BORDER_REPLICATE
        )
        if exhaustive:
            boxes, votes = self._classifier.detectMultiScale2(grey, 1.08, 2, minSize=(26, 26))
        else:
            boxes, votes = self._scan_pyramid(grey)
        faces = []
        for (x, y, size, _), vote_count in zip(boxes, votes, strict=True):
            left, top, extent = (
                float(value * scale) for value in (x - margin_pixels, y - margin_pixels, size)
            )
            faces.append(_create_detection(left, top, extent, vote_count))
        return deduplicate_faces(faces)

    def _scan_pyramid(self, grey: Array) -> tuple[Sequence[Rect], Sequence[int]]:
        """Return boxes and vote counts from an image pyramid of `grey`, largest face size first.

        The scan stops at background-face sizes, relative to a confident detection. Given a
        single size, OpenCV tests every second row and column; given a range, it tests four times as
        many windows at the larger sizes.
        """
        sizes = _MIN_FACE_PIXELS * _PYRAMID_SCALE_FACTOR ** np.arange(_MAX_PYRAMID_LEVELS)
        raw_boxes: list[list[int]] = []
        grouped: tuple[Sequence[Rect], Sequence[int]] = ((), ())
        for size in sizes[sizes <= min(grey.shape)][::-1].tolist():
            confident_sizes = (
                box[2]
                for box, votes in zip(*grouped, strict=True)
                if votes >= _CONFIDENT_VOTE_COUNT
            )
            if size < BACKGROUND_SIZE_RATIO * max(confident_sizes, default=0):
                break
            scale, window = size / _WINDOW_PIXELS, (_WINDOW_PIXELS, _WINDOW_PIXELS)
            level_image = downscale_image(
                grey, (round(grey.shape[1] / scale), round(len(grey) / scale))
            )
            level_boxes = self._classifier.detectMultiScale(
                level_image, 2, 0, minSize=window, maxSize=window
            )
            raw_boxes += [[round(value * scale) for value in box] for box in level_boxes]
            # Duplicate each box, because grouping drops isolated ones, which `refine_detection`
            # verifies more reliably.
            grouped = cv2.groupRectangles(raw_boxes * 2, 1, 0.25)
        return grouped


def _create_detection(left: float, top: float, size: float, vote_count: int) -> FaceDetection:
    return FaceDetection(
        (left, top, size, size),
        _TYPICAL_EYE_POSITIONS * size + [left, top],
        _compute_confidence(vote_count),
    )


def _compute_confidence(vote_count: int) -> float:
    return 1 - math.exp(-vote_count / 8)

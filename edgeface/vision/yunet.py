"""Face and landmark detection with YuNet: a downscaled pass, then refinement of each face."""

import functools
import math
from dataclasses import replace

import cv2
import numpy as np

from edgeface.common.arrays import Array
from edgeface.vision.alignment import downscale_image, transform_points, warp_affine
from edgeface.vision.detection import FaceDetection, deduplicate_faces, suppress_overlaps
from edgeface.vision.network import OnnxNetwork

STRIDES = (8, 16, 32)
_FRAME_SIDE_PIXELS = 256  # YuNet detects faces from about 20 pixels wide
_PHOTO_SIDE_RANGE_PIXELS = (256, 960)
_GROUP_PHOTO_FACE_COUNT = 8
_MIN_COARSE_CONFIDENCE = 0.4
_MIN_CELL_CONFIDENCE = 0.5
_MIN_REFINED_CONFIDENCE = 0.7
_STRIP_HEIGHT_PIXELS, _STRIP_OVERLAP_PIXELS = 128, 32
_CROP_SIDE_PIXELS = 128
_CROP_FACE_PIXELS = 76
# Outside these limits, a detection pass gives systematically different landmarks than a crop.
_CROP_EQUIVALENT_SIZE_RANGE_PIXELS, _MAX_CROP_EQUIVALENT_ROLL_DEGREES = (64, 100), 5
# Maximum confidence that YuNet gives to a face that is rotated by each angle, in degrees.
_MAX_ROTATED_CONFIDENCE = {180: 0.92, 90: 0.905, 270: 0.905}
_ORIENTATION_MARGIN, _MIN_ORIENTATION_CONFIDENCE = 0.03, 0.85


class YuNetDetector:
    """A `FaceDetector` that runs the YuNet ONNX `graph`.

    The network has one output per stride, with one row per cell: two logits, a box, five landmarks.
    """

    def __init__(self, graph: bytes) -> None:
        self._network = OnnxNetwork(graph)

    def detect_faces(self, pixels: Array, refine_all: bool = True) -> list[FaceDetection]:
        longest_side = max(pixels.shape[:2])
        side_pixels = min(
            max(longest_side * 2 // 5, _PHOTO_SIDE_RANGE_PIXELS[0]),
            _PHOTO_SIDE_RANGE_PIXELS[1],
            2 * longest_side,
        )
        candidates = self._run_detection_pass(pixels, side_pixels, average_cells=not refine_all)
        # A group photo may contain smaller, distant faces, so repeat at a higher resolution.
        if len(candidates) >= _GROUP_PHOTO_FACE_COUNT and side_pixels < min(
            longest_side, _PHOTO_SIDE_RANGE_PIXELS[1]
        ):
            candidates = deduplicate_faces(
                candidates
                + self._run_detection_pass(pixels, min(longest_side, _PHOTO_SIDE_RANGE_PIXELS[1]))
            )
        # A face that fills a large photo exceeds YuNet's size range, so repeat at a lower
        # resolution.
        if side_pixels > 384:
            candidates = deduplicate_faces(
                candidates + self._run_detection_pass(pixels, _PHOTO_SIDE_RANGE_PIXELS[0])
            )
        return (
            self._refine_detections(pixels, candidates)
            # YuNet detects a tightly cropped face only with padding around it.
            or self._refine_detections(pixels, self._run_detection_pass(pixels, 96, 32))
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
            pixels, _FRAME_SIDE_PIXELS * (1 + high_resolution), in_strips=high_resolution
        )

    def refine_detection(self, pixels: Array, face: FaceDetection) -> FaceDetection | None:
        """Re-detect `face` in a crop, with correct landmarks even if it is rotated; None if absent.

        YuNet gives a rotated face upright landmarks, but a lower confidence than in the correct
        orientation. A low-confidence face is therefore also tested at other rotations.
        """
        roll_degrees = _compute_roll_degrees(face)
        best_face = self._detect_in_crop(pixels, face, roll_degrees)
        if best_face is None:
            return None
        if face.is_orientation_known:
            return replace(best_face, is_orientation_known=True)
        rotations = [
            degrees
            for degrees, max_confidence in _MAX_ROTATED_CONFIDENCE.items()
            if best_face.confidence < max_confidence
        ]
        rotated_faces = (
            self._detect_in_crop(pixels, best_face, roll_degrees + degrees) for degrees in rotations
        )
        best_face, *other_faces = sorted(
            [best_face, *filter(None, rotated_faces)], key=lambda detection: -detection.confidence
        )
        required_confidence = max(
            [
                _MIN_ORIENTATION_CONFIDENCE,
                *(detection.confidence + _ORIENTATION_MARGIN for detection in other_faces),
            ]
        )
        return replace(best_face, is_orientation_known=best_face.confidence > required_confidence)

    def _detect_in_crop(
        self, pixels: Array, face: FaceDetection, roll_degrees: float
    ) -> FaceDetection | None:
        """Detect the face in a crop that is centred on `face` and rotated by `roll_degrees`."""
        scale = _CROP_FACE_PIXELS / max(face.size, 1.0)
        matrix = cv2.getRotationMatrix2D(face.centre, roll_degrees, scale)
        matrix[:, 2] = matrix[:, 2] + _CROP_SIDE_PIXELS / 2 - face.centre
        rows = self._decode_grid_cells(
            warp_affine(pixels, matrix, (_CROP_SIDE_PIXELS, _CROP_SIDE_PIXELS)),
            _MIN_CELL_CONFIDENCE,
        )
        average = _average_cells(
            rows, (_CROP_SIDE_PIXELS / 2, _CROP_SIDE_PIXELS / 2), _CROP_FACE_PIXELS
        )
        if average is None:
            return None
        confidence, mean_points = average
        source_points = transform_points(mean_points, cv2.invertAffineTransform(matrix))
        (x, y), (width, height) = source_points[0].tolist(), (mean_points[1] / scale).tolist()
        if round(roll_degrees / 90) % 2:
            width, height = height, width
        return FaceDetection(
            (x - width / 2, y - height / 2, width, height), source_points[2:], confidence
        )

    def detect_faces_single_pass(
        self,
        pixels: Array,
        min_confidence: float = _MIN_COARSE_CONFIDENCE,
        average_cells: bool = False,
    ) -> list[FaceDetection]:
        """Run the network once on `pixels`, whose sides must be multiples of 32, and apply NMS.

        With `average_cells`, a face that needs no further refinement has `is_orientation_known`.
        """
        rows = self._decode_grid_cells(pixels, min_confidence)
        scores = rows[:, 0].tolist()
        boxes = [(x - w / 2, y - h / 2, w, h) for x, y, w, h in rows[:, 1:5].tolist()]
        faces = [
            FaceDetection(boxes[cell], rows[cell, 5:].reshape(5, 2), scores[cell])
            for cell in suppress_overlaps(boxes, scores)
        ]
        return [_refine_from_cells(face, rows) for face in faces] if average_cells else faces

    def _refine_detections(
        self, pixels: Array, candidates: list[FaceDetection]
    ) -> list[FaceDetection]:
        """Refine `candidates`, skipping rotation tests once the largest is confirmed upright."""
        faces: list[FaceDetection] = []
        for face in sorted(candidates, key=lambda face: -face.size):
            is_upright = (
                bool(faces) and faces[0].is_orientation_known and faces[0].rotation_degrees == 0
            )
            if face.is_orientation_known:  # already refined by `_refine_from_cells`
                faces.append(face)
            elif refined_face := self.refine_detection(
                pixels, replace(face, is_orientation_known=is_upright)
            ):
                faces.append(refined_face)
        return deduplicate_faces(faces)

    def _run_detection_pass(
        self,
        pixels: Array,
        side_pixels: int,
        margin_pixels: int = 0,
        in_strips: bool = False,
        average_cells: bool = False,
    ) -> list[FaceDetection]:
        """Run one detection pass, with the longer side scaled to `side_pixels`."""
        scale = max(pixels.shape[:2]) / side_pixels
        height, width = (max(1, round(length / scale)) for length in pixels.shape[:2])
        padded = cv2.copyMakeBorder(
            downscale_image(pixels, (width, height)),
            *(
                margin_pixels,
                margin_pixels + -height % 32,
                margin_pixels,
                margin_pixels + -width % 32,
            ),
            cv2.BORDER_CONSTANT,
        )
        # With `in_strips`, process horizontal strips to limit peak memory use.
        strip_height = _STRIP_HEIGHT_PIXELS if in_strips else len(padded)
        return [
            FaceDetection(
                (
                    (x - margin_pixels) * scale,
                    (y + top - margin_pixels) * scale,
                    w * scale,
                    h * scale,
                ),
                (face.landmarks - (margin_pixels, margin_pixels - top)) * scale,
                face.confidence,
                face.is_orientation_known,
            )
            for top in range(
                0,
                max(len(padded) - _STRIP_OVERLAP_PIXELS, 1),
                max(strip_height - _STRIP_OVERLAP_PIXELS, 1),
            )
            for face in self.detect_faces_single_pass(
                padded[top : top + strip_height], average_cells=average_cells
            )
            for x, y, w, h in [face.box]
        ]

    def _decode_grid_cells(self, pixels: Array, min_confidence: float) -> Array:
        """Return the score, centre, size and landmarks of each cell above `min_confidence`."""
        cells = np.concatenate(self._network(pixels[None]))
        # The score is the geometric mean of two probabilities. Filter on the first, which is low in
        # most cells.
        min_logit = math.log(min_confidence**2 / (1 - min_confidence**2))
        (cell_indices,) = (cells[:, 0] > min_logit).nonzero()
        cells, anchors = cells[cell_indices], _build_anchors(*pixels.shape[:2])[cell_indices]
        rows, strides = cells[:, 1:], anchors[:, 2:]
        rows[:, 0] = (1 + np.exp(-cells[:, :2])).prod(axis=1) ** -0.5
        sizes = np.exp(rows[:, 3:5]) * strides
        rows[:, 1::2] = (rows[:, 1::2] + anchors[:, :1]) * strides
        rows[:, 2::2] = (rows[:, 2::2] + anchors[:, 1:2]) * strides
        rows[:, 3:5] = sizes
        return np.asarray(rows[rows[:, 0] > min_confidence])


@functools.lru_cache(maxsize=8)
def _build_anchors(height: int, width: int) -> Array:
    """Return the column, row and stride of each output cell, for an input of that size."""
    grids = []
    for stride in STRIDES:
        rows, columns = np.indices((height // stride, width // stride), np.int16).reshape(2, -1)
        grids.append(np.column_stack([columns, rows, np.full_like(rows, stride)]))
    return np.concatenate(grids)


def _average_cells(
    rows: Array, centre: tuple[float, float], face_pixels: float
) -> tuple[float, Array] | None:
    """Return the best score and the mean centre, size and landmarks of a face's cells in `rows`.

    Several cells detect a face, and their weighted mean has lower variance than one cell. Returns
    None if no cell near `centre` is confident.
    """
    is_near = np.abs(rows[:, 1:3] - centre).max(axis=1) < face_pixels / 3
    rows = rows[is_near & (rows[:, 0] > _MIN_CELL_CONFIDENCE)]
    if len(rows) == 0 or (confidence := float(rows[:, 0].max())) < _MIN_REFINED_CONFIDENCE:
        return None
    weights = rows[:, 0] ** 4
    return confidence, (weights @ rows[:, 1:] / weights.sum()).reshape(7, 2)


def _refine_from_cells(face: FaceDetection, rows: Array) -> FaceDetection:
    """Return `face` averaged over its cells in `rows`, if a crop would show it nearly unchanged.

    Only such a result has `is_orientation_known`. Any other `face` is returned as it is.
    """
    min_size, max_size = _CROP_EQUIVALENT_SIZE_RANGE_PIXELS
    if (
        face.confidence > max(_MAX_ROTATED_CONFIDENCE.values())
        and min_size < face.size < max_size
        and abs(_compute_roll_degrees(face)) < _MAX_CROP_EQUIVALENT_ROLL_DEGREES
        and (average := _average_cells(rows, face.centre, face.size))
    ):
        confidence, points = average
        (x, y), (width, height) = points[:2].tolist()
        box = x - width / 2, y - height / 2, width, height
        return FaceDetection(box, points[2:], confidence, is_orientation_known=True)
    return face


def _compute_roll_degrees(face: FaceDetection) -> float:
    left_eye, right_eye, _, left_mouth_corner, right_mouth_corner = face.landmarks
    delta_x, delta_y = (right_eye + right_mouth_corner - left_eye - left_mouth_corner).tolist()
    return math.degrees(math.atan2(delta_y, delta_x))

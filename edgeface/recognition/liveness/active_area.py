"""Detection of a camera's active image area, which excludes letterbox bars and fisheye corners.

The liveness networks misclassify a black border as a screen bezel. A screen in low light also has a
black border, so a border is cropped only if it has been black in every frame, is centred, and has
the shape of a letterbox or a fisheye circle.
"""

from dataclasses import replace

import numpy as np

from edgeface.common.arrays import Array
from edgeface.vision.detection import FaceDetection
from edgeface.vision.frame import THUMBNAIL_SIZE_PIXELS

_MAX_BLACK_LEVEL = 18  # black has level 16 if limited-range video is declared as full-range
# The black threshold as a fraction of the maximum brightness, so that shadows in low light are not
# classified as a border.
_MAX_BLACK_FRACTION = 0.12
_MIN_AREA_FRACTION = 0.25  # portrait phone video fills 0.32 of a widescreen frame
_MIN_RADIUS_RATIO = 0.85  # minimum fisheye radius, relative to half the frame's shorter side
_OUTER_RADIUS_RATIO = 1.08  # all pixels beyond this multiple of the radius must be black


class ActiveImageArea:
    """Estimates the border from the per-pixel maximum of all thumbnails so far."""

    def __init__(self) -> None:
        self._max_brightness = np.zeros(THUMBNAIL_SIZE_PIXELS[::-1], np.uint8)

    def update_from_thumbnail(self, thumbnail: Array) -> None:
        """Update `_max_brightness`, the per-pixel maximum, with `thumbnail`."""
        np.maximum(self._max_brightness, thumbnail, out=self._max_brightness)

    def compute_mask(self, pixels: Array, clearance_pixels: int) -> Array:
        """Return a thumbnail-sized mask that excludes any border plus `clearance_pixels`."""
        mask = np.zeros(THUMBNAIL_SIZE_PIXELS[::-1], bool)
        rows, columns = (
            margin and margin + clearance_pixels for margin in self._compute_margins(pixels)
        )
        mask[rows : -rows or None, columns : -columns or None] = True
        return mask

    def crop_border(self, pixels: Array, face: FaceDetection) -> tuple[Array, FaceDetection]:
        """Return `pixels` without the border, and `face` translated to match. `face` is not
        clipped.
        """
        rows, columns = self._compute_margins(pixels)
        if not rows and not columns:
            return pixels, face
        height, width = pixels.shape[:2]
        # Add 1 for the thumbnail pixels that straddle the edge of the border.
        margin_x = columns and round((columns + 1) * width / THUMBNAIL_SIZE_PIXELS[0])
        margin_y = rows and round((rows + 1) * height / THUMBNAIL_SIZE_PIXELS[1])
        x, y, face_width, face_height = face.get_integer_box()
        left, top = min(margin_x, max(x, 0)), min(margin_y, max(y, 0))
        right, bottom = (
            max(width - margin_x, x + face_width),
            max(height - margin_y, y + face_height),
        )
        box = (face.box[0] - left, face.box[1] - top, *face.box[2:])
        translated_face = replace(face, box=box, landmarks=face.landmarks - (left, top))
        return pixels[top:bottom, left:right], translated_face

    def _compute_margins(self, pixels: Array) -> tuple[int, int]:
        """Return the number of thumbnail rows and columns to exclude on each side of `pixels`."""
        black_mask = self._max_brightness <= min(
            _MAX_BLACK_LEVEL, _MAX_BLACK_FRACTION * int(self._max_brightness.max())
        )
        # Require only three black corners, because one may have a clock overlay.
        if black_mask[[0, 0, -1, -1], [0, -1, 0, -1]].sum() < 3:
            return 0, 0
        margins = _compute_fisheye_margins(black_mask, pixels.shape[1] / len(pixels))
        if margins is None:
            rows, columns = _measure_bar_height(black_mask), _measure_bar_height(black_mask.T)
            # Bars on all four sides indicate a screen, not a letterbox.
            margins = (0, 0) if rows and columns else (rows, columns)
        remaining_area = np.prod(np.maximum(np.array(black_mask.shape) - 2 * np.array(margins), 0))
        return margins if remaining_area >= _MIN_AREA_FRACTION * black_mask.size else (0, 0)


def _measure_bar_height(black_mask: Array) -> int:
    """Return the row count of each letterbox bar in `black_mask`. A bar may contain a caption."""
    black_fractions = np.minimum(black_mask, black_mask[::-1]).mean(axis=1)[: len(black_mask) // 2]
    (black_row_indices,) = (
        np.logical_and.accumulate(black_fractions > 0.3) & (black_fractions == 1)
    ).nonzero()
    return int(black_row_indices[-1]) + 1 if len(black_row_indices) else 0


def _compute_fisheye_margins(black_mask: Array, aspect_ratio: float) -> tuple[int, int] | None:
    """Return the margins of a rectangle inscribed in the fisheye circle, or None if no circle."""
    rows, columns = black_mask.shape
    y, x = (2 * (np.arange(length) + 0.5) / length - 1 for length in black_mask.shape)
    distance = np.hypot(y[:, None], aspect_ratio * x)  # in units of half the frame height
    symmetric_black_mask = (
        black_mask & black_mask[::-1] & black_mask[:, ::-1] & black_mask[::-1, ::-1]
    )
    radius = float(distance[symmetric_black_mask].min(initial=np.inf))
    outer_pixels = black_mask[distance > _OUTER_RADIUS_RATIO * radius]
    if (
        radius < _MIN_RADIUS_RATIO * min(aspect_ratio, 1)
        or not outer_pixels.size
        or outer_pixels.mean() < 0.95
    ):
        return None
    short_half_side = min(radius / 2**0.5, 1, aspect_ratio)
    long_half_side = (radius**2 - short_half_side**2) ** 0.5
    half_height, half_width = (
        (short_half_side, long_half_side)
        if aspect_ratio >= 1
        else (long_half_side, short_half_side)
    )
    return (
        max(round(rows / 2 * (1 - half_height)), 0),
        max(round(columns / 2 * (1 - half_width / aspect_ratio)), 0),
    )

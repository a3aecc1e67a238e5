"""Inexpensive per-frame checks: motion detection and duplicate frame detection."""

import math
import zlib

import cv2

from edgeface.common.arrays import Array

_PIXEL_CHANGE_THRESHOLD = 10
_MIN_CHANGED_PIXELS = 6  # the smallest usable face covers about 20 thumbnail pixels
_MAX_CHECKSUM_COUNT = 4096
_LOOP_SECONDS = 5.0


class MotionDetector:
    """Frame differencing on thumbnails, used to skip face detection in a static scene."""

    def __init__(self) -> None:
        self._reference: Array | None = None

    def has_changed(self, thumbnail: Array) -> bool:
        """Return whether `thumbnail` differs from `_reference`, and if so store it as `_reference`.

        Comparing with the last changed frame, not the previous frame, detects slow motion.
        """
        if self._reference is not None:
            changed_mask = cv2.absdiff(thumbnail, self._reference) > _PIXEL_CHANGE_THRESHOLD
            if changed_mask.sum() < _MIN_CHANGED_PIXELS:
                return False
        self._reference = thumbnail
        return True


class DuplicateFrameDetector:
    """Detects a frozen or looping camera: sensor noise makes every live frame unique."""

    def __init__(self) -> None:
        self._checksums: dict[int, None] = {}
        self._last_loop_time = -math.inf

    def is_duplicate(self, pixels: Array, timestamp: float) -> bool:
        """Return whether `pixels` repeats a frame, or a loop was detected within `_LOOP_SECONDS`.

        Not every frame is checked, so all frames in that interval after a loop count as duplicates.
        """
        # Hash only the central rows: a frozen camera may still overlay a clock along an edge.
        height = len(pixels)
        checksum = zlib.crc32(pixels[height // 6 : -height // 6 : 16].tobytes())
        is_repeat = checksum in self._checksums
        # An immediate repeat is not a loop: many cameras send a frame twice.
        if is_repeat and checksum != next(reversed(self._checksums)):
            self._last_loop_time = timestamp
        self._checksums.pop(checksum, None)
        self._checksums[checksum] = None
        if len(self._checksums) > _MAX_CHECKSUM_COUNT:
            del self._checksums[next(iter(self._checksums))]
        return is_repeat or timestamp < self._last_loop_time + _LOOP_SECONDS

"""Detection of camera conditions that prevent recognition or liveness checks."""

import math

import cv2

from edgeface.access.recognition_events import RecognitionEvent, RecognitionResult
from edgeface.common.arrays import Array
from edgeface.recognition.liveness.appearance import MONOCHROME_REASON, UNDEREXPOSED_REASON
from edgeface.recognition.liveness.compression import COMPRESSED_REASON
from edgeface.recognition.liveness.cue import PadResult
from edgeface.recognition.recognizer import Recognizer
from edgeface.vision.detection import FaceDetection
from edgeface.vision.liveness import CROP_SIZE_PIXELS, is_monochrome

# Exponential backoff between rotation searches.
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 2.0, 15.0
# Number of consecutive inconclusive presentations that triggers an error message. A single one may
# be caused by a temporary occlusion.
_INCONCLUSIVE_TRACK_LIMIT = 3


class OrientationMonitor:
    """Detects a rotated camera, until a recognised face confirms that it is upright."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer
        self._is_upright = False
        self._backoff_seconds, self._next_search_time = _MIN_BACKOFF_SECONDS, -math.inf
        self.corrective_rotation_degrees = 0  # clockwise rotation that makes frames upright

    def confirm_upright_orientation(self) -> None:
        """Stop monitoring the orientation. Call after a face match, which implies an upright
        camera.
        """
        self._is_upright, self.corrective_rotation_degrees = True, 0

    def check_frame(self, pixels: Array, timestamp: float, faces: list[FaceDetection]) -> None:
        """Update `corrective_rotation_degrees` from `pixels`, a frame that contains motion.

        The detector often misses a rotated face, so if `faces` is empty, rotated copies of `pixels`
        are searched, with exponential backoff.
        """
        if self._is_upright:
            return
        if faces:
            self.corrective_rotation_degrees = max(
                faces, key=lambda face: face.size
            ).rotation_degrees
        elif timestamp >= self._next_search_time:
            self._next_search_time, self._backoff_seconds = (
                timestamp + self._backoff_seconds,
                min(2 * self._backoff_seconds, _MAX_BACKOFF_SECONDS),
            )
            self.corrective_rotation_degrees = (
                self._recognizer.estimate_corrective_rotation(pixels)
                or self.corrective_rotation_degrees
            )


class LivenessHealthMonitor:
    """Tracks camera conditions that make liveness checks inconclusive."""

    def __init__(self) -> None:
        self._is_monochrome = False
        self._inconclusive_track_ids: set[int] = set()
        self._reason: str | None = None

    @property
    def error_message(self) -> str | None:
        """The message for inconclusive liveness checks, or None if liveness can be evaluated."""
        reason = MONOCHROME_REASON if self._is_monochrome else self._reason
        return reason and f"face-only access is unavailable: {reason}"

    def check_frame(self, pixels: Array) -> None:
        """Check whether `pixels`, a frame without faces, is monochrome (camera night mode)."""
        self._is_monochrome = is_monochrome(
            cv2.resize(pixels, (CROP_SIZE_PIXELS // 2, CROP_SIZE_PIXELS // 2))
        )
        if self._reason == MONOCHROME_REASON and not self._is_monochrome:
            self._reason = None

    def record_event(self, event: RecognitionEvent, inconclusive_result: PadResult | None) -> None:
        """Record `event` and the `inconclusive_result` of its presentation, if any."""
        if event.result is RecognitionResult.LIVE:
            self._is_monochrome, self._reason = False, None
            self._inconclusive_track_ids.clear()
        elif inconclusive_result is None:
            return
        elif inconclusive_result.reason in (
            MONOCHROME_REASON,
            UNDEREXPOSED_REASON,
            COMPRESSED_REASON,
        ):
            self._reason = inconclusive_result.reason
        elif event.result is inconclusive_result.recognition_result:
            if len(self._inconclusive_track_ids) < _INCONCLUSIVE_TRACK_LIMIT:
                self._inconclusive_track_ids.add(event.track_id)
            if len(self._inconclusive_track_ids) == _INCONCLUSIVE_TRACK_LIMIT:
                self._reason = inconclusive_result.reason

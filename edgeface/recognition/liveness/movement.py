"""Motion-based PAD: detects non-rigid facial motion or a head turn, which a photo cannot show."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from edgeface.access.recognition_events import RecognitionResult
from edgeface.common.arrays import Array
from edgeface.recognition.face_pipeline import AlignedSample
from edgeface.recognition.liveness.compression import CompressionEstimator
from edgeface.recognition.liveness.cue import MeasurementJob, PadResult, PadVerdict
from edgeface.recognition.liveness.facial_change import (
    ChangeThresholds,
    are_crops_comparable,
    can_expression_differ,
    compute_change_weights,
)
from edgeface.recognition.liveness.nonrigid_motion import (
    MotionComparison,
    MotionReference,
    MotionResiduals,
)
from edgeface.vision.alignment import align_antialiased_grey_face
from edgeface.vision.detection import FaceDetection


@dataclass(frozen=True)
class MovementThresholds:
    """Thresholds of `MovementCue`."""

    change: ChangeThresholds = field(default_factory=ChangeThresholds)
    # A single change may be noise, and a moving print accumulates spurious changes over time, so
    # the required count grows with the number of frames.
    min_change_count: int = 2
    max_required_change_count: int = 6
    frames_per_extra_change: int = 50
    window_frames: int = 12
    # Minimum interval between compared frames, so that a higher frame rate adds no comparisons.
    min_frame_interval_seconds: float = 0.06
    # Change of the lateral nose offset, in inter-eye distances: about 15 and 25 degrees of yaw.
    min_subtle_yaw_change: float = 0.15
    min_distinct_yaw_change: float = 0.24
    validity_seconds: float = 5.0
    # Lifetime of the reference frame, because lighting and distance drift even for a print.
    max_reference_age_seconds: float = 5.0


DEFAULT_THRESHOLDS = MovementThresholds()
_MIN_FRAME_COUNT = 3
# Maximum frame interval for a distinct change. Over longer intervals, drift can cause one.
_MAX_SUCCESSIVE_INTERVAL_SECONDS = 1.0


class _MovementInterval(NamedTuple):
    """Movement that was detected between the frames at `start_time` and `end_time`."""

    start_time: float
    end_time: float
    frame_number: int = 0  # sequence number of the interval's end frame
    subtle_weight: int = 1  # at least `distinct_weight`
    distinct_weight: int = 0
    is_same_face: bool = False  # inferred from `median_residual`, without identifying the end frame


class MovementCue:
    """Motion PAD cue: passes after movement between two frames of the recognised person.

    *Distinct* movement is a blink, speech or a clear head turn. *Subtle* movement is any other
    local change, which glare or codec artefacts on a hand-held print can imitate. It is accepted
    only while `is_corroborated(timestamp)` is true. Under severe `compression`, a subtle change
    must be in the eyes or the mouth.
    """

    name = "movement"

    def __init__(
        self,
        compression: CompressionEstimator,
        is_corroborated: Callable[[float], bool],
        thresholds: MovementThresholds = DEFAULT_THRESHOLDS,
    ) -> None:
        self._compression, self._is_corroborated = compression, is_corroborated
        self._thresholds = thresholds
        self._last_frame_time = self._last_subtle_time = self._last_distinct_time = -math.inf
        self._frame_count = 0
        self._pass_reason = ""
        # Whether each sample was recognised, by timestamp; None while identification is pending.
        self._recognition_by_time: dict[float, bool | None] = {}
        self._reference: MotionReference | None = None
        self._reference_time = -math.inf
        self._needs_reference = True
        self._previous_crop: Array | None = None
        # The comparison of `_previous_crop` with `_reference`, if one was made.
        self._previous_comparison: MotionComparison | None = None
        self._changes: deque[_MovementInterval] = deque(maxlen=32)
        self._head_turn: _MovementInterval | None = None
        self._yaw_history: deque[tuple[float, float]] = deque(maxlen=128)  # (timestamp, yaw)

    def process_frame(self, timestamp: float, sample: AlignedSample) -> bool:
        thresholds = self._thresholds
        if (
            self._reference is None
            or timestamp < self._get_movement_time(timestamp) + thresholds.validity_seconds / 2
            or timestamp < self._last_frame_time + thresholds.min_frame_interval_seconds
        ):
            return False
        is_successive = timestamp <= self._last_frame_time + _MAX_SUCCESSIVE_INTERVAL_SECONDS
        previous_crop = self._previous_crop if is_successive else None
        self._previous_crop = crop = align_antialiased_grey_face(sample.pixels, sample.face)
        is_previous_reference = self._last_frame_time == self._reference_time
        previous_comparison, self._previous_comparison = self._previous_comparison, None
        self._last_frame_time = timestamp
        self._frame_count += 1
        self._yaw_history.append((timestamp, _estimate_yaw(sample.face)))
        is_turn_pending = (
            self._head_turn
            and self._recognition_by_time.get(self._head_turn.end_time, False) is None
        )
        if not is_turn_pending and (head_turn := self._find_head_turn()):
            self._head_turn = head_turn
            return True
        self._previous_comparison = comparison = self._reference.compare_crop(crop)
        residuals = comparison.residuals
        self._needs_reference = not are_crops_comparable(residuals, thresholds.change)
        successive_residuals: MotionResiduals | None = None
        if previous_crop is not None and is_previous_reference:
            successive_residuals = residuals
        elif previous_crop is not None and (
            previous_comparison is None
            or can_expression_differ(previous_comparison, comparison, thresholds.change)
        ):
            successive_residuals = MotionReference(previous_crop).compare_crop(crop).residuals
        subtle_weight, distinct_weight = self._compression.evaluate_at_level(
            lambda level: compute_change_weights(
                residuals, successive_residuals, level, thresholds.change
            )
        )
        if not subtle_weight:
            return self._needs_reference
        is_same_face = residuals.median_residual <= thresholds.change.same_face_median_residual
        self._changes.append(
            _MovementInterval(
                self._reference_time,
                timestamp,
                self._frame_count,
                subtle_weight,
                distinct_weight,
                is_same_face,
            )
        )
        self._evaluate_movement(timestamp)
        if self._get_movement_time(timestamp) == timestamp:
            return False
        # Request a sample at the first change, so that inference overlaps with the next frame.
        return self._needs_reference or not any(
            change.is_same_face or self._is_recognized_or_pending(change.end_time)
            for change in self._get_recent_changes(timestamp)
            if change.distinct_weight or not distinct_weight
        )

    def begin_sample(self, timestamp: float, sample: AlignedSample) -> Sequence[MeasurementJob]:
        oldest_time = min(timestamp - self._thresholds.validity_seconds, self._reference_time)
        recognition_items = self._recognition_by_time.items()
        self._recognition_by_time = {
            sample_time: is_recognized
            for sample_time, is_recognized in recognition_items
            if sample_time >= oldest_time
        } | {timestamp: None}
        if not self._yaw_history or self._yaw_history[-1][0] != timestamp:
            self._yaw_history.append((timestamp, _estimate_yaw(sample.face)))
        if (
            self._needs_reference
            or timestamp > self._reference_time + self._thresholds.max_reference_age_seconds
        ):
            self._previous_crop = align_antialiased_grey_face(sample.pixels, sample.face)
            self._reference, self._previous_comparison = MotionReference(self._previous_crop), None
            self._reference_time = self._last_frame_time = timestamp
            self._needs_reference = False
        return ()

    def end_sample(
        self, timestamp: float, person_id: str | None, measurements: Sequence[float]
    ) -> None:
        self._recognition_by_time[timestamp] = person_id is not None
        if person_id is not None:
            self._evaluate_movement(max(timestamp, self._last_frame_time))
            return
        self._changes.clear()  # the recorded changes may belong to another person
        if timestamp == self._reference_time:
            self._reference, self._needs_reference = None, True

    def get_result(self, timestamp: float) -> PadResult:
        if timestamp <= self._get_movement_time(timestamp) + self._thresholds.validity_seconds:
            return PadResult(PadVerdict.PASSED, self._pass_reason)
        if self._frame_count < _MIN_FRAME_COUNT:
            return PadResult(
                PadVerdict.PENDING, "too few frames to evaluate", RecognitionResult.BRIEF
            )
        return PadResult(
            PadVerdict.PENDING, "the face has not blinked, spoken or turned", RecognitionResult.FLAT
        )

    def _get_movement_time(self, timestamp: float) -> float:
        """Return the time of the last distinct movement, or subtle one if corroborated."""
        if self._is_corroborated(timestamp):
            return max(self._last_subtle_time, self._last_distinct_time)
        return self._last_distinct_time

    def _evaluate_movement(self, timestamp: float) -> None:
        """Record movement at `timestamp` if facial changes or a head turn meet the thresholds."""
        is_recognized, head_turn = self._recognition_by_time.get, self._head_turn
        changes = [
            change
            for change in self._get_recent_changes(timestamp)
            if is_recognized(change.start_time)
        ]
        # Sum only the subtle changes from the latest reference frame: frequent reference changes
        # indicate an unstable image.
        subtle_changes = [
            (change, change.subtle_weight)
            for change in changes
            if change.start_time == changes[-1].start_time
        ]
        if self._has_enough_changes(subtle_changes):
            self._last_subtle_time, self._pass_reason = timestamp, "the face changed slightly"
        if self._has_enough_changes([(change, change.distinct_weight) for change in changes]):
            self._last_distinct_time, self._pass_reason = timestamp, "the eyes or the mouth moved"
        if head_turn and is_recognized(head_turn.start_time) and is_recognized(head_turn.end_time):
            self._last_subtle_time, self._pass_reason = timestamp, "the head turned"
            if head_turn.distinct_weight:
                self._last_distinct_time = timestamp
            self._head_turn = None
        if self._get_movement_time(timestamp) == timestamp:
            self._head_turn, self._needs_reference = None, True
            self._yaw_history.clear()

    def _has_enough_changes(self, weighted_changes: list[tuple[_MovementInterval, int]]) -> bool:
        """Return whether `weighted_changes` reach the required count, with a recognised face."""
        thresholds = self._thresholds
        extra_count = self._frame_count // thresholds.frames_per_extra_change
        required_count = min(
            thresholds.min_change_count + extra_count, thresholds.max_required_change_count
        )
        return sum(weight for _, weight in weighted_changes) >= required_count and any(
            change.is_same_face or self._recognition_by_time.get(change.end_time)
            for change, weight in weighted_changes
            if weight
        )

    def _is_recognized_or_pending(self, timestamp: float) -> bool:
        """Return whether the frame at `timestamp` was recognised or is still being identified."""
        return self._recognition_by_time.get(timestamp, False) is not False

    def _get_recent_changes(self, timestamp: float) -> list[_MovementInterval]:
        """Return the changes unexpired at `timestamp` and within `window_frames` of the latest."""
        changes = [
            change
            for change in self._changes
            if change.end_time > timestamp - self._thresholds.validity_seconds / 2
        ]
        return [
            change
            for change in changes
            if change.frame_number > changes[-1].frame_number - self._thresholds.window_frames
        ]

    def _find_head_turn(self) -> _MovementInterval | None:
        """Return a head turn from a sampled frame to the latest frame, or None.

        An intermediate yaw is required, because swapping two photos changes the yaw in one step.
        """
        thresholds, (timestamp, yaw) = self._thresholds, self._yaw_history[-1]
        for sample_time, start_yaw in self._yaw_history:
            yaw_change = yaw - start_yaw
            if (
                not self._is_recognized_or_pending(sample_time)
                or abs(yaw_change) < thresholds.min_subtle_yaw_change
            ):
                continue
            fractions = (
                (later_yaw - start_yaw) / yaw_change
                for yaw_time, later_yaw in self._yaw_history
                if yaw_time > sample_time
            )
            is_distinct = abs(yaw_change) >= thresholds.min_distinct_yaw_change
            if any(0.25 < fraction < 0.75 for fraction in fractions) and (
                is_distinct
                or (self._is_corroborated(timestamp) and not self._compression.is_severe)
            ):
                return _MovementInterval(sample_time, timestamp, distinct_weight=is_distinct)
        return None


def _estimate_yaw(face: FaceDetection) -> float:
    """Return the lateral nose offset of `face` in inter-eye distances, invariant to photo tilt."""
    if len(face.landmarks) < 5:
        return 0.0
    left_eye, right_eye, nose, mouth_left, mouth_right = (face.landmarks @ (1, 1j)).tolist()
    eye_centre, mouth_centre = (left_eye + right_eye) / 2, (mouth_left + mouth_right) / 2
    # The mouth is about 0.8 inter-eye distances wide.
    lateral_axis = (right_eye - left_eye + mouth_right - mouth_left) / 1.8
    # The imaginary part of a product with `rotation` is the distance from the face's midline.
    rotation = (mouth_centre - eye_centre).conjugate()
    nose_offset = ((nose - eye_centre) * rotation).imag
    return float(nose_offset / ((lateral_axis * rotation).imag or math.inf))

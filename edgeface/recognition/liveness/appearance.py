"""Appearance-based PAD: accumulates the liveness networks' scores over a presentation."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from edgeface.access.recognition_events import RecognitionResult
from edgeface.recognition.face_pipeline import AlignedSample
from edgeface.recognition.liveness.active_area import ActiveImageArea
from edgeface.recognition.liveness.compression import (
    COMPRESSED_REASON,
    CompressionEstimator,
)
from edgeface.recognition.liveness.cue import MeasurementJob, PadResult, PadVerdict
from edgeface.vision.liveness import (
    LivenessNetworks,
    crop_face_context,
    is_monochrome,
    is_underexposed,
)

MONOCHROME_REASON = (
    "the camera image has no colour, which the liveness networks require; "
    "turn its night mode off and light the doorway, or use a colour camera"
)
UNDEREXPOSED_REASON = "the image is too dim for a reliable liveness check; light the doorway"


@dataclass(frozen=True)
class AppearanceThresholds:
    """Thresholds in log-odds of a live face, averaged over the two networks for each sample."""

    # Each sample adds its log-odds minus `live_log_odds` to the cumulative score.
    live_log_odds: float = 1.0
    # Added to `live_log_odds` in proportion to the compression level: compression removes the
    # noise and moiré of a screen, which raises a replay's log-odds by up to this amount.
    compression_log_odds: float = 2.5
    accept_sum: float = 3.0
    # Upper clamp of the cumulative score, so that earlier high samples cannot mask later low ones.
    max_sum: float = 5.0
    # Magnitude of the cumulative score's lower clamp, which bounds the samples needed to recover.
    max_deficit: float = 24.0
    # Symmetric clamp on each sample's log-odds, so that one outlier cannot dominate.
    max_sample_log_odds: float = 6.0
    attack_log_odds: float = -1.5
    # The face is blocked when the cumulative deficit below `attack_log_odds` reaches this value.
    attack_sum: float = 12.0
    penalty_seconds: float = 60.0


DEFAULT_THRESHOLDS = AppearanceThresholds()
_MAX_SAMPLE_COUNT = 128


@dataclass(frozen=True, slots=True)
class PadPenalty:
    """The PAD state that carries over to a person's next presentation. `score_offset` is <= 0."""

    expiry_time: float
    score_offset: float
    blocked_until: float


class AppearanceCue:
    """Sequential PAD test on the liveness networks' log-odds.

    Each sample adds `log_odds - thresholds.live_log_odds`, less a term for video compression, to a
    clamped sum, which must reach `thresholds.accept_sum`. Low scores reduce the sum, so isolated
    high outliers cannot pass the test. `penalties` is shared between presentations, and keyed by
    person id. This cue passes each frame to `compression`.
    """

    name = "appearance"

    def __init__(
        self,
        networks: LivenessNetworks,
        active_area: ActiveImageArea,
        penalties: dict[str, PadPenalty],
        compression: CompressionEstimator,
        thresholds: AppearanceThresholds = DEFAULT_THRESHOLDS,
    ) -> None:
        self._networks, self._active_area = networks, active_area
        self._penalties, self._thresholds = penalties, thresholds
        self._person_id: str | None = None  # the person of the latest matched sample
        self._is_underexposed = self._is_monochrome = self._attack_detected = False
        self._sample_count, self._latest_log_odds = 0, -math.inf
        self._log_odds_total = self._initial_score = self._attack_score = 0.0
        # Whether the cumulative score has reached `accept_sum`, and its part below zero.
        self._has_accept_sum, self._deficit = False, 0.0
        self._recent_log_odds: deque[float] = deque(maxlen=_MAX_SAMPLE_COUNT)
        self._compression = compression
        self._blocked_until = -math.inf

    def process_frame(self, timestamp: float, sample: AlignedSample) -> bool:
        self._compression.add_frame(timestamp, sample.pixels, sample.face)
        return False

    def begin_sample(self, timestamp: float, sample: AlignedSample) -> Sequence[MeasurementJob]:
        pixels, face = self._active_area.crop_border(sample.pixels, sample.face)
        context_crop = crop_face_context(pixels, face, 4.0)
        self._is_underexposed, self._is_monochrome = (
            is_underexposed(context_crop),
            is_monochrome(context_crop),
        )
        return () if self._is_monochrome else self._networks.create_jobs(pixels, face)

    def end_sample(
        self, timestamp: float, person_id: str | None, measurements: Sequence[float]
    ) -> None:
        is_first_match = self._person_id is None
        self._person_id = person_id or self._person_id
        penalty = self._penalties.get(self._person_id) if self._person_id else None
        if penalty and timestamp < penalty.expiry_time:
            self._blocked_until = max(self._blocked_until, penalty.blocked_until)
            if is_first_match:
                self._initial_score = penalty.score_offset
                self._deficit += penalty.score_offset
        self._latest_log_odds = -math.inf
        if not measurements:
            return
        # An unmatched sample may show another person, so it can lower the score but never raise it.
        log_odds = sum(measurements) / len(measurements)
        self._add_sample(
            timestamp,
            log_odds if person_id is not None else min(log_odds, self._thresholds.live_log_odds),
        )
        if self._person_id is not None:
            expiry_time = timestamp + self._thresholds.penalty_seconds
            self._penalties[self._person_id] = PadPenalty(
                expiry_time, self._deficit, self._blocked_until
            )

    def get_result(self, timestamp: float) -> PadResult:
        thresholds, mean_log_odds = (
            self._thresholds,
            self._log_odds_total / max(self._sample_count, 1),
        )
        summary = f"mean log-odds {mean_log_odds:.1f}, samples {self._sample_count}"
        is_blocked = timestamp < self._blocked_until
        if self.has_passed(timestamp):
            return PadResult(PadVerdict.PASSED, summary)
        if self._is_monochrome and not self._attack_detected:
            return PadResult(PadVerdict.INCONCLUSIVE, MONOCHROME_REASON)
        # In low light the networks misclassify some live faces as attacks.
        if self._is_underexposed:
            return PadResult(PadVerdict.INCONCLUSIVE, UNDEREXPOSED_REASON)
        is_conclusive = is_blocked and self._attack_detected
        if is_conclusive or mean_log_odds < thresholds.attack_log_odds:
            return PadResult(PadVerdict.FAILED, summary, RecognitionResult.PHOTO, is_conclusive)
        if is_blocked:
            return PadResult(
                PadVerdict.INCONCLUSIVE,
                "this face was classified as a presentation attack within the last minute",
            )
        # Only a recognised face's reason is reported, so avoid measuring compression for others.
        if self._person_id is not None:
            if self._compression.is_severe:
                return PadResult(PadVerdict.INCONCLUSIVE, COMPRESSED_REASON)
            if rounded_level := self._compression.evaluate_at_level(lambda level: round(level, 1)):
                summary += f", compression {rounded_level}"
        return PadResult(PadVerdict.INCONCLUSIVE, f"the liveness score is inconclusive ({summary})")

    def has_passed(self, timestamp: float) -> bool:
        """Return whether `get_result(timestamp)` has the verdict `PadVerdict.PASSED`."""
        return (
            timestamp >= self._blocked_until and self._has_accept_sum and self._latest_log_odds >= 0
        )

    def _evaluate_cumulative_score(self, compression_level: float) -> tuple[bool, float]:
        """Return `_has_accept_sum` and `_deficit` for `_recent_log_odds` at `compression_level`."""
        thresholds, score = self._thresholds, self._initial_score
        required_log_odds = (
            thresholds.live_log_odds + thresholds.compression_log_odds * compression_level
        )
        for log_odds in self._recent_log_odds:
            score += log_odds - required_log_odds
            score = min(max(score, -thresholds.max_deficit), thresholds.max_sum)
        return score >= thresholds.accept_sum, min(score, 0.0)

    def _add_sample(self, timestamp: float, log_odds: float) -> None:
        thresholds = self._thresholds
        self._latest_log_odds = clamped_log_odds = min(
            max(log_odds, -thresholds.max_sample_log_odds), thresholds.max_sample_log_odds
        )
        self._sample_count += 1
        self._log_odds_total += clamped_log_odds
        self._recent_log_odds.append(clamped_log_odds)
        if clamped_log_odds < thresholds.attack_log_odds:
            # This sample cannot pass, so assume compression level 1 instead of measuring it.
            required_log_odds = thresholds.live_log_odds + thresholds.compression_log_odds
            self._has_accept_sum = False
            self._deficit = max(
                self._deficit + clamped_log_odds - required_log_odds, -thresholds.max_deficit
            )
        else:
            self._has_accept_sum, self._deficit = self._compression.evaluate_at_level(
                self._evaluate_cumulative_score
            )
        self._attack_score = max(
            self._attack_score + thresholds.attack_log_odds - clamped_log_odds, 0
        )
        if (
            self._attack_score >= thresholds.attack_sum
            and clamped_log_odds < thresholds.attack_log_odds
        ):
            self._attack_detected, self._blocked_until = (
                True,
                timestamp + thresholds.penalty_seconds,
            )

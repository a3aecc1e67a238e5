"""The evidence for one face presentation, and the recognition events that it produces."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from edgeface.access.recognition_events import STEP_UP_RESULTS, RecognitionEvent, RecognitionResult
from edgeface.common.arrays import Array
from edgeface.recognition.liveness.cue import LivenessCue, PadResult, PadVerdict

MIN_MATCHED_SAMPLES = 2
REPEAT_INTERVAL_SECONDS = 10.0
# Delay before a rejection or prompt, because later frames often produce a match.
_REJECTION_DELAY_SECONDS = 1.5
# Timeout of the movement prompt, after which the face is denied until it moves.
_MOVEMENT_TIMEOUT_SECONDS = 5.0
# Maximum step-up (second factor) requests per presentation, so that a static photo of an enrolled
# person cannot flood the audit log.
_MAX_STEP_UP_COUNT = 3
_NON_MATCH_RESULTS = (RecognitionResult.UNKNOWN, RecognitionResult.AMBIGUOUS)


class Presentation:
    """Accumulates the match and PAD evidence for one face, which matches at most one person.

    If `cue_factory` returns no cues, liveness is not checked. Timestamps are in seconds.
    """

    def __init__(
        self, track_id: int, timestamp: float, cue_factory: Callable[[], Sequence[LivenessCue]]
    ) -> None:
        self.track_id = track_id
        self._cue_factory = cue_factory
        self._reported_counts: Counter[RecognitionResult] = Counter()
        self._last_report_time = timestamp
        self._accepted_time: float | None = None
        self._was_accepted = self._requires_second_factor = self._is_attack_reported = False
        self.is_walking_past = False  # while True, no result can lead to an unlock
        self.person_id: str | None = None
        self._closest_candidate_id: str | None = None
        self._score: float | None = None
        self._embedding_sum: Array | None = None
        # The rejection reason of the latest frame or sample.
        self._rejection_reason: RecognitionResult | None = None
        self._reset_evidence(timestamp)

    def record_match(
        self, person_id: str, score: float, embedding: Array, requires_second_factor: bool
    ) -> None:
        """Record a sample that matched `person_id`, with its similarity `score` and `embedding`."""
        self.person_id, self._score, self._rejection_reason = person_id, score, None
        self._requires_second_factor = requires_second_factor
        previous_sum = self._embedding_sum
        self._embedding_sum = embedding if previous_sum is None else previous_sum + embedding
        self._match_count += 1

    def record_pad_measurements(
        self,
        timestamp: float,
        person_id: str | None,
        measurements: Mapping[str, list[float]],
        is_identified: bool = True,
    ) -> None:
        """Pass a sample's `measurements` (by cue name; empty if no cue ran) to the cues.

        If not `is_identified`, the sample skipped identification, and cannot lead to an acceptance.
        """
        self._is_pad_evaluated = is_identified and (bool(measurements) or not self.cues)
        for cue in self.cues if measurements else ():
            cue.end_sample(timestamp, person_id, measurements[cue.name])

    def record_non_match(
        self, result: RecognitionResult, score: float, closest_candidate_id: str | None
    ) -> None:
        """Record a non-matching sample, with its `closest_candidate_id`, if any."""
        self._rejection_reason, self._score, self._closest_candidate_id = (
            result,
            score,
            closest_candidate_id or self._closest_candidate_id,
        )

    def record_frame_quality(self, defect: RecognitionResult | None) -> None:
        """Record the latest frame's quality `defect`, which is None if the frame is usable."""
        # A non-match on a usable frame takes precedence over a later frame's quality defect.
        if self._rejection_reason not in _NON_MATCH_RESULTS:
            self._rejection_reason = defect

    @property
    def needs_match(self) -> bool:
        """Whether acceptance requires another matching sample."""
        return self._match_count < MIN_MATCHED_SAMPLES

    @property
    def was_rejected(self) -> bool:
        """Whether any result other than a movement prompt or an acceptance has been reported."""
        return any(result is not RecognitionResult.MOVE for result in self._reported_counts)

    def is_accepted(self, timestamp: float) -> bool:
        """Return whether the face was accepted within `REPEAT_INTERVAL_SECONDS` of `timestamp`."""
        return (
            self._accepted_time is not None
            and timestamp < self._accepted_time + REPEAT_INTERVAL_SECONDS
        )

    def needs_samples(self, timestamp: float) -> bool:
        """Return whether more samples could change the result without action by the subject."""
        if self.list_failed_cues(timestamp):
            return not (self._is_attack_reported or self.is_conclusive_attack(timestamp))
        verdicts = {cue.get_result(timestamp).verdict for cue in self.cues}
        if (
            self._rejection_reason
            or not self._is_pad_evaluated
            or PadVerdict.INCONCLUSIVE in verdicts
        ):
            return True
        # Defer the last match while a cue waits for movement, which often needs a sample anyway.
        deferred_count = PadVerdict.PENDING in verdicts
        return self._match_count + deferred_count < MIN_MATCHED_SAMPLES

    def list_failed_cues(self, timestamp: float) -> list[LivenessCue]:
        """Return the cues with the verdict FAILED at `timestamp`, if the face is recognised."""
        if self.person_id is None:
            return []
        return [cue for cue in self.cues if cue.get_result(timestamp).verdict is PadVerdict.FAILED]

    def is_conclusive_attack(self, timestamp: float) -> bool:
        """Return whether a cue has failed at `timestamp`, regardless of any further samples."""
        return any(
            cue.get_result(timestamp).is_conclusive for cue in self.list_failed_cues(timestamp)
        )

    def get_inconclusive_result(self, timestamp: float) -> PadResult | None:
        """Return the first inconclusive PAD result among the cues at `timestamp`, or None."""
        return self._find_pad_result(timestamp, PadVerdict.INCONCLUSIVE)

    def evaluate_evidence(self, timestamp: float, is_final: bool = False) -> list[RecognitionEvent]:
        """Return the new event, if any. `is_final` means that the presentation has ended.

        A rejection is reported once. An acceptance expires after `REPEAT_INTERVAL_SECONDS`, and is
        reported again only on new evidence.
        """
        if self._accepted_time is not None:
            if self.is_accepted(timestamp) or is_final:
                return []
            self._accepted_time = None
            self._reset_evidence(timestamp)
        if not self.is_walking_past and self._can_accept_face(timestamp):
            self._accepted_time, self._was_accepted = timestamp, True
            return [
                self._create_event(
                    timestamp, RecognitionResult.LIVE if self.cues else RecognitionResult.UNCHECKED
                )
            ]
        # Suppress rejections after the subject has been accepted.
        if self._was_accepted or (
            not is_final and timestamp < self._start_time + _REJECTION_DELAY_SECONDS
        ):
            return []
        result = self._get_blocking_result(timestamp, is_final)
        if result is RecognitionResult.PHOTO and self._find_pad_result(
            timestamp, PadVerdict.FAILED
        ):
            self._is_attack_reported = True
        if result is None or not self._should_report_result(timestamp, result, is_final):
            return []
        self._reported_counts[result] += 1
        self._last_report_time = timestamp
        return [self._create_event(timestamp, result)]

    def _reset_evidence(self, timestamp: float) -> None:
        self._start_time, self._match_count = timestamp, 0
        self._rejection_reason = None
        self.cues = self._cue_factory()
        self._is_pad_evaluated = False  # whether the cues evaluated the latest sample

    def _can_accept_face(self, timestamp: float) -> bool:
        acceptable_verdicts = (PadVerdict.PASSED, PadVerdict.ABSTAINED)
        is_identified = (
            self._match_count >= MIN_MATCHED_SAMPLES
            and self._rejection_reason is None
            and self._is_pad_evaluated
        )
        return is_identified and all(
            cue.get_result(timestamp).verdict in acceptable_verdicts for cue in self.cues
        )

    def _find_pad_result(self, timestamp: float, verdict: PadVerdict) -> PadResult | None:
        pad_results = (cue.get_result(timestamp) for cue in self.cues)
        return next(
            (pad_result for pad_result in pad_results if pad_result.verdict is verdict), None
        )

    def _get_blocking_result(self, timestamp: float, is_final: bool) -> RecognitionResult | None:
        """Return the result that prevents acceptance at `timestamp`, or None to defer reporting."""
        if self.person_id is not None and (
            failed_result := self._find_pad_result(timestamp, PadVerdict.FAILED)
        ):
            return failed_result.recognition_result
        if self._rejection_reason is not None:
            return self._rejection_reason
        if self.is_walking_past and self.person_id is not None:
            return RecognitionResult.WALKING_PAST if is_final else None
        is_identified = self._match_count >= MIN_MATCHED_SAMPLES
        pending_result = self._find_pad_result(timestamp, PadVerdict.PENDING)
        if pending_result is None and is_identified and self._is_pad_evaluated:
            return self._get_step_up_result(timestamp)
        if pending_result is None or pending_result.recognition_result is RecognitionResult.BRIEF:
            return RecognitionResult.BRIEF if is_final and not self._reported_counts else None
        if is_final or (is_identified and timestamp > self._start_time + _MOVEMENT_TIMEOUT_SECONDS):
            return pending_result.recognition_result
        return RecognitionResult.MOVE

    def _get_step_up_result(self, timestamp: float) -> RecognitionResult | None:
        """Return the result of the inconclusive cues, given that no cue is pending or failed."""
        results = {
            pad_result.recognition_result
            for cue in self.cues
            if (pad_result := cue.get_result(timestamp)).verdict is PadVerdict.INCONCLUSIVE
        }
        # A background mismatch is attributed to a moved camera only if the appearance cue passed.
        return RecognitionResult.PHOTO if len(results) > 1 else next(iter(results), None)

    def _list_non_passing_cue_names(self, timestamp: float) -> tuple[str, ...]:
        """Return the names of the cues that did not pass, or () if none is inconclusive."""
        if self.get_inconclusive_result(timestamp) is None:
            return ()
        return tuple(
            cue.name
            for cue in self.cues
            if cue.get_result(timestamp).verdict is not PadVerdict.PASSED
        )

    def _should_report_result(
        self, timestamp: float, result: RecognitionResult, is_final: bool
    ) -> bool:
        """Return whether to report `result`, given the results that were already reported."""
        step_up_count = sum(
            self._reported_counts[step_up_result] for step_up_result in STEP_UP_RESULTS
        )
        if result not in STEP_UP_RESULTS:
            # After a step-up request, card entry may lower sample quality, so only an attack is
            # still reported.
            return result not in self._reported_counts and (
                step_up_count == 0 or result is RecognitionResult.PHOTO
            )
        if self._is_attack_reported:
            # Once an attack is reported, higher PAD scores must not trigger a step-up request.
            return False
        is_due = not is_final and timestamp >= self._last_report_time + REPEAT_INTERVAL_SECONDS
        return step_up_count == 0 or (is_due and step_up_count < _MAX_STEP_UP_COUNT)

    def _create_event(self, timestamp: float, result: RecognitionResult) -> RecognitionEvent:
        if result in _NON_MATCH_RESULTS or self._embedding_sum is None:
            closest_candidate_id = self._closest_candidate_id or self.person_id
            return RecognitionEvent(
                timestamp, self.track_id, result, None, self._score, closest_candidate_id
            )
        if self._requires_second_factor and result in (
            RecognitionResult.LIVE,
            RecognitionResult.UNCHECKED,
            *STEP_UP_RESULTS,
        ):
            result = RecognitionResult.INDISTINCT
        embedding = self._embedding_sum / np.linalg.norm(self._embedding_sum)
        unjudged_cues = (
            self._list_non_passing_cue_names(timestamp) if result in STEP_UP_RESULTS else ()
        )
        return RecognitionEvent(
            timestamp,
            self.track_id,
            result,
            self.person_id,
            self._score,
            embedding=embedding,
            unjudged_cues=unjudged_cues,
        )

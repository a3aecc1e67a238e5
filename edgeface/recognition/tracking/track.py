"""Tracking of one face across frames, and the selection of frames for inference."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from edgeface.access.recognition_events import (
    RECOGNIZED_RESULTS,
    RecognitionEvent,
    RecognitionResult,
)
from edgeface.common.arrays import Array
from edgeface.model.gallery import GalleryMatch
from edgeface.recognition.executors import JobExecutor, JobFuture
from edgeface.recognition.face_pipeline import AlignedSample
from edgeface.recognition.liveness.cue import LivenessCue
from edgeface.recognition.recognizer import Recognizer
from edgeface.recognition.tracking.passers_by import PasserByDetector
from edgeface.recognition.tracking.presentation import MIN_MATCHED_SAMPLES, Presentation
from edgeface.recognition.tracking.score_pooling import EmbeddingPool
from edgeface.vision.detection import FaceDetection

_INITIAL_SAMPLE_COUNT = 4
_SAMPLE_INTERVAL_SECONDS = 0.25  # applies after `_INITIAL_SAMPLE_COUNT` samples
_REJECTED_SAMPLE_INTERVAL_SECONDS = 0.5  # also applies to a clear non-match
_RECHECK_INTERVAL_SECONDS = 1.0  # re-identification interval of a recognised face
# Re-identification interval of a face that cannot unlock without another sample: one that is
# already accepted, or that still needs a match.
_LONG_RECHECK_INTERVAL_SECONDS = 2.0
# Minimum face size ratio at which the larger face is classified as nearer. The margin above 1
# tolerates the different head sizes of people at the same distance.
_NEARER_SIZE_RATIO = 1.1
# Time for which a nearer face is retained after its last detection, in case the subject has turned
# away.
_NEARER_FACE_TIMEOUT_SECONDS = 2.0


@dataclass(frozen=True)
class TrackingContext:
    """The dependencies that all tracks of a `RecognitionPipeline` share."""

    recognizer: Recognizer
    embedding_pool: EmbeddingPool
    executor: JobExecutor
    cue_factory: Callable[[], Sequence[LivenessCue]]
    track_ids: Iterator[int]


@dataclass(frozen=True)
class _PendingSample:
    """A sampled frame whose inference jobs have been submitted."""

    timestamp: float
    sample: AlignedSample
    match_future: JobFuture[tuple[Array, GalleryMatch]] | None  # None without identification
    measurement_futures: dict[str, list[JobFuture[float]]]  # keyed by cue name

    def has_finished_jobs(self) -> bool:
        futures = (future for futures in self.measurement_futures.values() for future in futures)
        is_match_done = self.match_future is None or self.match_future.done()
        return is_match_done and all(future.done() for future in futures)


class FaceTrack:
    """A tracked face: its latest detection, its presentation and its pending samples."""

    def __init__(self, context: TrackingContext, face: FaceDetection, timestamp: float) -> None:
        self._context = context
        self.face, self.last_seen_time = face, timestamp
        self._last_embedding: Array | None = None
        self._pending_samples: deque[_PendingSample] = deque()
        self.is_clear_non_match = False  # the latest sample was far from every person's threshold
        self._nearer_face_times: dict[FaceTrack, float] = {}  # last detection of each nearer face
        self._passer_by_detector = PasserByDetector()
        self._start_presentation(timestamp)

    def _start_presentation(self, timestamp: float) -> None:
        self.presentation = Presentation(
            next(self._context.track_ids), timestamp, self._context.cue_factory
        )
        self._sample_count = 0
        self._last_sample_time = self._last_identification_time = -math.inf
        self._pending_samples.clear()
        self._was_denied_as_not_nearest = False

    @property
    def pending_sample_count(self) -> int:
        """The number of samples whose results have not been collected."""
        return len(self._pending_samples)

    @property
    def _is_impostor(self) -> bool:
        """Whether the presentation has never matched, and its latest sample clearly did not."""
        return self.is_clear_non_match and self.presentation.person_id is None

    def update_nearer_faces(self, visible_tracks: Sequence[FaceTrack], timestamp: float) -> None:
        """Update `_nearer_face_times` with the `visible_tracks` that are nearer at `timestamp`."""
        self._nearer_face_times = {
            track: last_time
            for track, last_time in self._nearer_face_times.items()
            if track not in visible_tracks and timestamp < last_time + _NEARER_FACE_TIMEOUT_SECONDS
        } | {
            track: timestamp
            for track in visible_tracks
            if track.face.size > _NEARER_SIZE_RATIO * self.face.size
        }
        if self._was_denied_as_not_nearest and not self._nearer_face_times:
            self._start_presentation(timestamp)

    def deny_event_unless_nearest(self, event: RecognitionEvent) -> RecognitionEvent | None:
        """Return `event`, unless it is a recognition while another face is nearer.

        In that case, return a NOT_NEAREST denial once per presentation, and None for later events.
        """
        if not self._nearer_face_times or event.result not in RECOGNIZED_RESULTS:
            return event
        was_denied, self._was_denied_as_not_nearest = self._was_denied_as_not_nearest, True
        if was_denied:
            return None
        return replace(event, result=RecognitionResult.NOT_NEAREST, unjudged_cues=())

    def restart_decided_presentation(self, timestamp: float) -> None:
        """Evaluate the face again from `timestamp` if it was already accepted or rejected."""
        if self.presentation.is_accepted(timestamp) or self.presentation.was_rejected:
            self._start_presentation(timestamp)

    def process_detection(
        self, pixels: Array, timestamp: float, is_duplicate: bool, can_sample: bool
    ) -> None:
        """Process the frame in which `self.face` was just detected, and sample it if due.

        `is_duplicate` marks a frozen or looping frame. No inference starts unless `can_sample`.
        """
        presentation, recognizer = self.presentation, self._context.recognizer
        presentation.is_walking_past = self._passer_by_detector.record_detection(
            self.face, timestamp
        )
        is_accepted = presentation.is_accepted(timestamp)
        if is_accepted and timestamp < self._last_sample_time + _LONG_RECHECK_INTERVAL_SECONDS:
            return
        sample = recognizer.face_pipeline.extract_sample(pixels, self.face)
        defect = recognizer.get_rejection_reason(sample) or (
            RecognitionResult.FROZEN if is_duplicate else None
        )
        presentation.record_frame_quality(defect)
        if defect:
            return
        cues = () if is_accepted else presentation.cues
        failed_cues = () if is_accepted else presentation.list_failed_cues(timestamp)
        sample_requests = [cue.process_frame(timestamp, sample) for cue in failed_cues or cues]
        if can_sample and (any(sample_requests) or self._is_sample_due(timestamp)):
            # A match cannot unlock while a cue has failed, so identify only to detect a new face.
            should_identify = (
                not failed_cues
                or timestamp >= self._last_identification_time + _RECHECK_INTERVAL_SECONDS
            )
            self._begin_sample(
                timestamp, sample, () if self._is_impostor else cues, should_identify
            )

    def collect_events(self, timestamp: float, wait: bool = False) -> list[RecognitionEvent]:
        """Process the finished samples and return their events. With `wait`, block for all."""
        events = []
        while self._pending_samples and (wait or self._pending_samples[0].has_finished_jobs()):
            events += self._end_sample(self._pending_samples.popleft(), timestamp)
            events += self.presentation.evaluate_evidence(timestamp)
        return events

    def _is_sample_due(self, timestamp: float) -> bool:
        presentation = self.presentation
        if presentation.is_accepted(timestamp) or not presentation.needs_samples(timestamp):
            is_waiting = presentation.needs_match and not presentation.list_failed_cues(timestamp)
            interval_seconds = (
                _LONG_RECHECK_INTERVAL_SECONDS if is_waiting else _RECHECK_INTERVAL_SECONDS
            )
            return (
                not self._pending_samples and timestamp >= self._last_sample_time + interval_seconds
            )
        if self._sample_count < (
            MIN_MATCHED_SAMPLES if self._is_impostor else _INITIAL_SAMPLE_COUNT
        ):
            return not self._pending_samples or self._sample_count < MIN_MATCHED_SAMPLES
        interval_seconds = (
            _REJECTED_SAMPLE_INTERVAL_SECONDS
            if presentation.was_rejected or self._is_impostor
            else _SAMPLE_INTERVAL_SECONDS
        )
        return not self._pending_samples and timestamp >= self._last_sample_time + interval_seconds

    def _begin_sample(
        self,
        timestamp: float,
        sample: AlignedSample,
        cues: Sequence[LivenessCue],
        should_identify: bool,
    ) -> None:
        submit_job = self._context.executor.submit
        self._sample_count, self._last_sample_time = self._sample_count + 1, timestamp
        match_future = None
        if should_identify:
            self._last_identification_time = timestamp
            match_future = submit_job(partial(self._context.recognizer.match_sample, sample))
        measurement_futures = {
            cue.name: [submit_job(job) for job in cue.begin_sample(timestamp, sample)]
            for cue in cues
        }
        self._pending_samples.append(
            _PendingSample(timestamp, sample, match_future, measurement_futures)
        )

    def _end_sample(
        self, pending_sample: _PendingSample, timestamp: float
    ) -> list[RecognitionEvent]:
        """Record `pending_sample`. If the face changed, return its last presentation's events."""
        person_id: str | None = None
        final_events: list[RecognitionEvent] = []
        if pending_sample.match_future:
            person_id, final_events = self._record_match(
                pending_sample, *pending_sample.match_future.result(), timestamp
            )
        measurements = {
            cue_name: [future.result() for future in futures]
            for cue_name, futures in pending_sample.measurement_futures.items()
        }
        self.presentation.record_pad_measurements(
            pending_sample.timestamp,
            person_id,
            measurements,
            pending_sample.match_future is not None,
        )
        return final_events

    def _record_match(
        self,
        pending_sample: _PendingSample,
        embedding: Array,
        match: GalleryMatch,
        timestamp: float,
    ) -> tuple[str | None, list[RecognitionEvent]]:
        """Return the matched person's id, and the final events of a presentation that ended."""
        recognizer, final_events = self._context.recognizer, []
        people, gallery = recognizer.manifest.people, recognizer.manifest.gallery
        previous_embedding, self._last_embedding = self._last_embedding, embedding
        if (
            previous_embedding is not None
            and embedding @ previous_embedding < gallery.same_face_threshold
        ):
            final_events = self._restart_presentation(timestamp)
        match = self._context.embedding_pool.compute_pooled_match(
            pending_sample.timestamp, self.presentation.track_id, embedding, match
        )
        nearest_id = people[match.nearest_index].id
        person_id = nearest_id if match.is_recognized else None
        self.is_clear_non_match = not match.is_near_threshold
        if person_id is None:
            result = (
                recognizer.get_rejection_reason(pending_sample.sample, match)
                or RecognitionResult.UNKNOWN
            )
            self.presentation.record_non_match(
                result, match.score, nearest_id if match.is_near_threshold else None
            )
        else:
            if self.presentation.person_id not in (None, person_id):
                final_events += self._restart_presentation(timestamp)
            self.presentation.record_match(
                person_id, match.score, embedding, match.requires_second_factor
            )
        return person_id, final_events

    def _restart_presentation(self, timestamp: float) -> list[RecognitionEvent]:
        """Start a new presentation at `timestamp` and return the previous one's final events."""
        final_events = self.presentation.evaluate_evidence(timestamp, is_final=True)
        self._start_presentation(timestamp)
        return final_events

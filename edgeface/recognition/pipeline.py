"""Face detection and tracking in a frame stream, with adaptive frame skipping."""

import itertools
import math
from dataclasses import replace

from edgeface.access.recognition_events import RecognitionEvent
from edgeface.common.arrays import Array
from edgeface.recognition.camera_diagnostics import LivenessHealthMonitor, OrientationMonitor
from edgeface.recognition.executors import InlineExecutor, JobExecutor
from edgeface.recognition.frame_checks import DuplicateFrameDetector, MotionDetector
from edgeface.recognition.liveness.cue import PadResult
from edgeface.recognition.liveness.cue_factory import LivenessCueFactory
from edgeface.recognition.recognizer import Recognizer
from edgeface.recognition.tracking.detection_zone import DetectionZone
from edgeface.recognition.tracking.score_pooling import EmbeddingPool
from edgeface.recognition.tracking.track import FaceTrack, TrackingContext
from edgeface.recognition.tracking.visits import VisitTracker
from edgeface.vision.detection import BACKGROUND_SIZE_RATIO, FaceDetection, compute_iou
from edgeface.vision.frame import Frame

MAX_TRACKS = 4
_MAX_PENDING_SAMPLES = 3  # each pending sample retains its frame
_TRACK_TIMEOUT_SECONDS = 0.7
_SEARCH_INTERVAL_SECONDS = 0.5  # interval between searches for new faces while tracks exist
# Minimum number of frames processed between searches. With fewer, `_SEARCH_INTERVAL_SECONDS` is
# doubled.
_MIN_FRAMES_PER_SEARCH = 5
# Interval between searches of a static scene, in case the last search missed a face.
_IDLE_SEARCH_INTERVAL_SECONDS = 4.0
# Interval between the expensive high-resolution searches for distant faces.
_DISTANT_SEARCH_INTERVAL_SECONDS = 1.0
_PAUSED_UPDATE_INTERVAL_SECONDS = 5.0
# Interval between processed frames while every tracked face is accepted or a conclusive attack.
_DECIDED_FRAME_INTERVAL_SECONDS = 0.45


class RecognitionPipeline:
    """Converts camera frames to recognition events. All timestamps are in seconds.

    `liveness=False` disables presentation attack detection (PAD), so that a photo is accepted.
    Inference runs on `executor`, while `process_frame` continues to track faces in later frames.
    Faces outside `zone` are ignored. `visit_tracker` continues the visits of an earlier pipeline.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        liveness: bool = True,
        executor: JobExecutor | None = None,
        zone: DetectionZone | None = None,
        visit_tracker: VisitTracker | None = None,
    ) -> None:
        self._zone = zone or DetectionZone()
        self._recognizer = recognizer
        self._checks_liveness = liveness
        self._motion_detector, self._duplicate_detector = MotionDetector(), DuplicateFrameDetector()
        networks = recognizer.liveness_networks if liveness else None
        self._cue_factory = LivenessCueFactory(networks) if networks else None
        self._tracking_context = TrackingContext(
            recognizer,
            EmbeddingPool(recognizer.matcher),
            executor or InlineExecutor(),
            self._cue_factory.create_cues if self._cue_factory else tuple,
            itertools.count(1),
        )
        self.orientation_monitor, self.liveness_monitor = (
            OrientationMonitor(recognizer),
            LivenessHealthMonitor(),
        )
        self._tracks: list[FaceTrack] = []
        self._visit_tracker = visit_tracker or VisitTracker()
        self._last_paused_update_time = -math.inf
        self._frames_since_search = 0  # frames processed since the last search
        self._last_search_time = self._last_distant_search_time = self._last_motion_time = (
            self._last_processed_time
        ) = -math.inf

    def process_frame(self, frame: Frame, timestamp: float) -> list[RecognitionEvent]:
        """Detect, track and evaluate the faces in `frame`, and return any new events."""
        events = self.collect_events(timestamp)
        thumbnail = None if self._tracks else frame.make_thumbnail()
        if thumbnail is not None and self._motion_detector.has_changed(thumbnail):
            self._last_motion_time = timestamp
        should_process = self._should_process_frame(timestamp)
        if should_process:
            self._update_tracks(frame.get_pixels(), timestamp)
        self._visit_tracker.update_visits(self._tracks, timestamp)
        if (
            self._cue_factory
            and self._cue_factory.is_background_update_due(timestamp)
            and (should_process or thumbnail is not None)
        ):
            thumbnail = frame.make_thumbnail() if thumbnail is None else thumbnail
            self._cue_factory.update_background(thumbnail, timestamp, has_faces=bool(self._tracks))
        return events + (
            self._evaluate_tracks(frame.get_pixels(), timestamp) if should_process else []
        )

    def restart_visits(self, timestamp: float) -> None:
        """End all visits and restart decided tracks at `timestamp`, so faces can unlock again."""
        self._visit_tracker.end_visits()
        for track in self._tracks:
            track.restart_decided_presentation(timestamp)

    def update_background(self, frame: Frame, timestamp: float) -> None:
        """Update only the background model from `frame`. Call this while recognition is paused."""
        if (
            self._cue_factory
            and timestamp >= self._last_paused_update_time + _PAUSED_UPDATE_INTERVAL_SECONDS
        ):
            self._last_paused_update_time = timestamp
            # Detection is not running, so assume that a face may be present.
            self._cue_factory.update_background(frame.make_thumbnail(), timestamp, has_faces=True)

    def collect_events(self, timestamp: float) -> list[RecognitionEvent]:
        """Return the events at `timestamp` from inference jobs finished since the last call."""
        return [
            event
            for track in self._tracks
            for event in self._record_events(track, track.collect_events(timestamp))
        ]

    def close_tracks(self, timestamp: float) -> list[RecognitionEvent]:
        """Wait for pending inference, close every track, and return the final events."""
        tracks, self._tracks = self._tracks, []
        self._last_search_time = -math.inf
        return [event for track in tracks for event in self._close_track(track, timestamp)]

    def get_pad_results(self, timestamp: float) -> list[tuple[int, str, PadResult]]:
        """Return (track id, cue name, PAD result) per cue and recognised track at `timestamp`."""
        presentations = (
            track.presentation for track in self._tracks if track.presentation.person_id is not None
        )
        return [
            (presentation.track_id, cue.name, cue.get_result(timestamp))
            for presentation in presentations
            for cue in presentation.cues
        ]

    def has_unaccepted_tracks(self, timestamp: float) -> bool:
        """Return whether any track is not accepted at `timestamp`."""
        return not all(track.presentation.is_accepted(timestamp) for track in self._tracks)

    def has_undecided_tracks(self, timestamp: float) -> bool:
        """Return whether any track is undecided at `timestamp`; if so, no frame is skipped."""
        return not all(
            track.presentation.is_accepted(timestamp)
            or track.presentation.is_conclusive_attack(timestamp)
            for track in self._tracks
        )

    def _should_process_frame(self, timestamp: float) -> bool:
        if self._tracks:
            return (
                self.has_undecided_tracks(timestamp)
                or timestamp >= self._last_processed_time + _DECIDED_FRAME_INTERVAL_SECONDS
            )
        is_due = (
            timestamp >= self._last_search_time + _IDLE_SEARCH_INTERVAL_SECONDS
            or self._is_distant_search_due(timestamp)
        )
        return is_due or self._last_motion_time == timestamp

    def _update_tracks(self, pixels: Array, timestamp: float) -> None:
        is_first_frame, self._last_processed_time = (
            self._last_processed_time == -math.inf,
            timestamp,
        )
        self._frames_since_search += 1
        interval_seconds = _SEARCH_INTERVAL_SECONDS * (
            1 if self._frames_since_search >= _MIN_FRAMES_PER_SEARCH else 2
        )
        if (
            not self._redetect_tracked_faces(pixels, timestamp)
            or timestamp >= self._last_search_time + interval_seconds
        ):
            self._last_search_time, self._frames_since_search = timestamp, 0
            self._search_faces(pixels, timestamp)
            if not self._tracks and self._is_distant_search_due(timestamp):
                self._last_distant_search_time = timestamp
                self._search_faces(pixels, timestamp, high_resolution=True)
        if self._tracks or (self._last_motion_time == timestamp and not is_first_frame):
            self.orientation_monitor.check_frame(
                pixels, timestamp, [track.face for track in self._tracks]
            )
        elif self._cue_factory:
            self.liveness_monitor.check_frame(pixels)

    def _evaluate_tracks(self, pixels: Array, timestamp: float) -> list[RecognitionEvent]:
        is_duplicate = (
            bool(self._tracks)
            and self._checks_liveness
            and self._duplicate_detector.is_duplicate(pixels, timestamp)
        )
        events = []
        visible_tracks = [track for track in self._tracks if track.last_seen_time == timestamp]
        for track in sorted(self._tracks, key=lambda track: -track.face.size):
            if track in visible_tracks:
                track.update_nearer_faces(visible_tracks, timestamp)
                pending_count = sum(
                    other_track.pending_sample_count for other_track in self._tracks
                )
                track.process_detection(
                    pixels, timestamp, is_duplicate, can_sample=pending_count < _MAX_PENDING_SAMPLES
                )
                events += self._record_events(
                    track,
                    track.collect_events(timestamp)
                    + track.presentation.evaluate_evidence(timestamp),
                )
            elif (
                timestamp > track.last_seen_time + _TRACK_TIMEOUT_SECONDS
                and not track.pending_sample_count
            ):
                self._tracks.remove(track)
                events += self._close_track(track, timestamp)
        return events

    def _close_track(self, track: FaceTrack, timestamp: float) -> list[RecognitionEvent]:
        events = track.collect_events(timestamp, wait=True)
        return self._record_events(
            track, events + track.presentation.evaluate_evidence(timestamp, is_final=True)
        )

    def _record_events(
        self, track: FaceTrack, events: list[RecognitionEvent]
    ) -> list[RecognitionEvent]:
        """Pass `events` to the camera monitors, and apply visit times and proximity denials."""
        policy_events = []
        for event in events:
            if event.person is not None:
                self.orientation_monitor.confirm_upright_orientation()
                self.liveness_monitor.record_event(
                    event, track.presentation.get_inconclusive_result(event.time_seconds)
                )
                start_time = self._visit_tracker.get_or_start_visit(
                    event.person, track, event.time_seconds
                )
                event = replace(event, visit_start_time=start_time)
            if policy_event := track.deny_event_unless_nearest(event):
                policy_events.append(policy_event)
        return policy_events

    def get_face_boxes(self) -> list[tuple[int, int, int, int]]:
        """Return the (x, y, width, height) of each tracked face, in pixels."""
        return [track.face.get_integer_box() for track in self._tracks]

    def _redetect_tracked_faces(self, pixels: Array, timestamp: float) -> bool:
        """Re-detect each tracked face in `pixels`; return True if tracks exist and all match."""
        for track in self._tracks:
            if face := self._refine_face(pixels, track.face, timestamp):
                track.face, track.last_seen_time = face, timestamp
        return bool(self._tracks) and all(
            track.last_seen_time == timestamp for track in self._tracks
        )

    def _refine_face(
        self, pixels: Array, candidate: FaceDetection, timestamp: float
    ) -> FaceDetection | None:
        """Re-detect `candidate`; return None if undetected, outside `_zone` or already tracked."""
        face = self._recognizer.face_pipeline.detector.refine_detection(pixels, candidate)
        if face is None or self._overlaps_tracked_face(face.box, timestamp):
            return None
        return face if self._zone.contains_face(face, pixels.shape) else None

    def _is_distant_search_due(self, timestamp: float) -> bool:
        return (
            self._last_distant_search_time < self._last_motion_time
            and timestamp >= self._last_distant_search_time + _DISTANT_SEARCH_INTERVAL_SECONDS
        )

    def _search_faces(self, pixels: Array, timestamp: float, high_resolution: bool = False) -> None:
        detector = self._recognizer.face_pipeline.detector
        # Filter by `_zone` before truncating to `MAX_TRACKS`, so that faces outside the zone do not
        # count towards the limit.
        candidates = [
            candidate
            for candidate in detector.detect_coarse_faces(pixels, high_resolution)
            if self._zone.contains_position(candidate, pixels.shape)
        ]
        for candidate in sorted(candidates, key=lambda face: -face.size)[:MAX_TRACKS]:
            largest_size = max(
                (track.face.size for track in self._tracks if track.last_seen_time == timestamp),
                default=0,
            )
            if candidate.size < BACKGROUND_SIZE_RATIO * largest_size:
                break
            face = (
                None
                if self._overlaps_tracked_face(candidate.box, timestamp)
                else self._refine_face(pixels, candidate, timestamp)
            )
            if face is None:
                continue
            lost_tracks = (track for track in self._tracks if track.last_seen_time != timestamp)
            if lost_track := next(
                (track for track in lost_tracks if compute_iou(track.face.box, face.box) > 0), None
            ):
                lost_track.face, lost_track.last_seen_time = face, timestamp
                continue
            if len(self._tracks) == MAX_TRACKS:
                # Evict the smallest track, so that background faces cannot starve the subject
                # at the door.
                smallest_track = min(self._tracks, key=lambda track: track.face.size)
                if face.size < 1.2 * smallest_track.face.size:
                    continue
                self._tracks.remove(smallest_track)
            self._tracks.append(FaceTrack(self._tracking_context, face, timestamp))

    def _overlaps_tracked_face(
        self, box: tuple[float, float, float, float], timestamp: float
    ) -> bool:
        """Return whether `box` overlaps a face that is already tracked in this frame."""
        return any(
            track.last_seen_time == timestamp and compute_iou(track.face.box, box) > 0.3
            for track in self._tracks
        )

"""Tracks visits: periods in which a recognised person remains in view, across lost tracks."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgeface.recognition.tracking.track import FaceTrack
from edgeface.vision.detection import BoundingBox, compute_iou

DEPARTURE_SECONDS = 3.0  # absence of a face after which its visit ends
# Maximum increment of `absent_seconds` per frame. A longer frame interval is a camera outage, not
# evidence of absence.
_MAX_FRAME_INTERVAL_SECONDS = 1.0


@dataclass(slots=True)
class _Visit:
    start_time: float
    box: BoundingBox  # the face's last position
    absent_seconds: float = 0.0


class VisitTracker:
    """Tracks the current visit of each recognised person. Timestamps are in seconds."""

    def __init__(self) -> None:
        self._visits_by_person_id: dict[str, _Visit] = {}
        self._last_frame_time: float | None = None

    def get_or_start_visit(self, person_id: str, track: FaceTrack, timestamp: float) -> float:
        """Return the start time of the visit of `person_id`; start one at `timestamp` if needed."""
        visit = self._visits_by_person_id.setdefault(person_id, _Visit(timestamp, track.face.box))
        return visit.start_time

    def update_visits(self, tracks: Sequence[FaceTrack], timestamp: float) -> None:
        """Update visits from `tracks` at `timestamp`; end those absent for `DEPARTURE_SECONDS`."""
        tracks = [track for track in tracks if track.last_seen_time == timestamp]
        previous_time, self._last_frame_time = self._last_frame_time, timestamp
        elapsed_seconds = 0.0 if previous_time is None else timestamp - previous_time
        for person_id, visit in list(self._visits_by_person_id.items()):
            track = next(
                (track for track in tracks if _is_track_of_visit(track, person_id, visit)), None
            )
            if track:
                visit.box, visit.absent_seconds = track.face.box, 0.0
                continue
            visit.absent_seconds += min(elapsed_seconds, _MAX_FRAME_INTERVAL_SECONDS)
            if visit.absent_seconds >= DEPARTURE_SECONDS:
                del self._visits_by_person_id[person_id]

    def end_visits(self) -> None:
        """End the current visit of every person."""
        self._visits_by_person_id.clear()


def _is_track_of_visit(track: FaceTrack, person_id: str, visit: _Visit) -> bool:
    """Return whether `track` is `person_id`, or an unidentified face at `visit.box`."""
    if track.presentation.person_id is not None:
        return track.presentation.person_id == person_id
    return not track.is_clear_non_match and compute_iou(track.face.box, visit.box) > 0

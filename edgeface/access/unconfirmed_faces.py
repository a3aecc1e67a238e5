"""Faces with an inconclusive PAD result, which await a confirmation or a phone arrival."""

import secrets

from edgeface.access.recognition_events import RecognitionEvent

CONFIRMATION_TIMEOUT_SECONDS = 60.0


class UnconfirmedFaceStore:
    """An in-memory store of unconfirmed recognition events, keyed by published event id."""

    def __init__(self) -> None:
        self._faces_by_event_id: dict[str, RecognitionEvent] = {}

    def add_face(self, face: RecognitionEvent) -> str:
        """Store `face`, and return the unguessable event id that a confirmation must name."""
        self._discard_expired_faces(face.time_seconds)
        event_id = secrets.token_hex(8)
        self._faces_by_event_id[event_id] = face
        return event_id

    def pop_face(self, event_id: str, time_seconds: float) -> RecognitionEvent | None:
        """Remove and return the face of `event_id`, unless it has expired at `time_seconds`."""
        self._discard_expired_faces(time_seconds)
        return self._faces_by_event_id.pop(event_id, None)

    def find_latest_face(self, person_id: str) -> RecognitionEvent | None:
        """Return the most recently added face of `person_id`, which may have expired, or None."""
        faces = reversed(self._faces_by_event_id.values())
        return next((face for face in faces if face.person == person_id), None)

    def discard_person(self, person_id: str | None) -> None:
        """Invalidate every event id of `person_id`."""
        self._faces_by_event_id = {
            event_id: face
            for event_id, face in self._faces_by_event_id.items()
            if face.person != person_id
        }

    def _discard_expired_faces(self, time_seconds: float) -> None:
        self._faces_by_event_id = {
            event_id: face
            for event_id, face in self._faces_by_event_id.items()
            if time_seconds <= face.time_seconds + CONFIRMATION_TIMEOUT_SECONDS
        }

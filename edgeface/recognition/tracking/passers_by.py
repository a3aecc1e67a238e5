"""Detection of a subject who walks past the camera, rather than towards it."""

from collections import deque

from edgeface.vision.detection import FaceDetection

# In face sizes per second, which does not depend on the distance or the lens: about 0.25 m/s, a
# fifth of walking speed. A subject who walks towards the camera keeps their position in the frame.
MAX_LATERAL_SPEED = 1.5
_WINDOW_SECONDS = 0.5  # about one step, which averages out gait and detector jitter


class PasserByDetector:
    """Measures the horizontal speed of one tracked face."""

    def __init__(self) -> None:
        self._positions: deque[tuple[float, float]] = deque()  # (timestamp, x of the centre)

    def record_detection(self, face: FaceDetection, timestamp: float) -> bool:
        """Record `face` at `timestamp`, in seconds; return whether it is crossing the frame."""
        x = face.centre[0]
        self._positions.append((timestamp, x))
        # Keep the previous position at any frame rate, so that the speed is always measured.
        while len(self._positions) > 2 and self._positions[0][0] < timestamp - _WINDOW_SECONDS:
            self._positions.popleft()
        start_time, start_x = self._positions[0]
        return abs(x - start_x) > MAX_LATERAL_SPEED * face.size * (timestamp - start_time)

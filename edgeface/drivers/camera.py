"""Frame capture on a background thread that buffers only the newest frames and reconnects."""

import contextlib
import threading
import time
from collections.abc import Callable, Generator

import cv2

from edgeface.common.errors import EdgefaceError
from edgeface.drivers.frame_buffer import FrameBuffer
from edgeface.vision.frame import Frame

# A None item is a heartbeat: the source is responsive, but its frame was dropped.
FrameStream = Generator[Frame | None]
MAX_FRAME_AGE_SECONDS = 1.0
SIGNAL_TIMEOUT_SECONDS = 3.0
HANG_TIMEOUT_SECONDS = 45.0  # exceeds every timeout of the frame sources


class Camera:
    """A frame source that is reopened with exponential backoff whenever it fails."""

    def __init__(
        self,
        open_stream: Callable[[], FrameStream],
        on_frame: Callable[[], None] = lambda: None,
        *,
        is_recording: bool = False,
        stop_at_end: bool = False,
    ) -> None:
        """Start capturing from the stream that `open_stream` returns.

        `on_frame` is called on the capture thread after each frame. With `is_recording`, capture
        blocks until each frame is consumed. With `stop_at_end`, the stream is not reopened.
        """
        self._is_recording = is_recording
        self._open_stream = open_stream
        self._on_frame = on_frame
        self._stop_at_end = stop_at_end
        self._condition = threading.Condition()
        self._buffer = FrameBuffer()
        self._last_frame_time: float | None = None
        self._last_heartbeat_time = time.monotonic()
        self._stop_event = threading.Event()
        self.last_error: str | None = None
        self._thread = threading.Thread(target=self._run_capture_loop, name="camera", daemon=True)
        self._thread.start()

    def pop_frame(self) -> tuple[float, Frame] | None:
        """Pop the next (monotonic time, frame); None if none is within `MAX_FRAME_AGE_SECONDS`."""
        with self._condition:
            timed_frame = self._buffer.pop_frame(time.monotonic())
            self._condition.notify()
        if timed_frame and self._is_recording:
            return time.monotonic(), timed_frame[1]
        return (
            timed_frame
            if timed_frame and time.monotonic() - timed_frame[0] <= MAX_FRAME_AGE_SECONDS
            else None
        )

    def set_backlog_enabled(self, enabled: bool) -> None:
        """If `enabled`, make `pop_frame` also return the buffered frames before the newest."""
        self._buffer.backlog_enabled = enabled

    def read_latest_frame(self) -> Frame | None:
        """Return the frame from `pop_frame` without its timestamp, or None."""
        timed_frame = self.pop_frame()
        return timed_frame[1] if timed_frame else None

    @property
    def error_message(self) -> str | None:
        """The error message if no frame was received in `SIGNAL_TIMEOUT_SECONDS`, else None."""
        if (
            self._last_frame_time is not None
            and time.monotonic() - self._last_frame_time < SIGNAL_TIMEOUT_SECONDS
        ):
            return None
        # Not an error: capture from a recording blocks until `_buffer` is consumed.
        if self._is_recording and self._buffer:
            return None
        return f"no frames from the camera: {self.last_error or 'waiting for a frame'}"

    @property
    def has_ended(self) -> bool:
        """Whether a `stop_at_end` stream has finished and all its frames are consumed."""
        return self._stop_at_end and not self._thread.is_alive() and not self._buffer

    @property
    def is_hung(self) -> bool:
        """Whether the capture thread has been blocked for over `HANG_TIMEOUT_SECONDS`."""
        return (
            not self._is_recording
            and time.monotonic() - self._last_heartbeat_time > HANG_TIMEOUT_SECONDS
        )

    def close(self) -> None:
        """Stop capturing, and wait up to 1 s for the capture thread."""
        self._stop_event.set()
        self.pop_frame()
        self._thread.join(1.0)

    def _run_capture_loop(self) -> None:
        retry_delay_seconds = 0.1
        while not self._stop_event.is_set():
            start_time = self._last_heartbeat_time = time.monotonic()
            try:
                self._read_stream()
            except (EdgefaceError, OSError, cv2.error) as error:
                self.last_error = str(error)
            if self._stop_at_end:
                return
            has_received_frame = (
                self._last_frame_time is not None and self._last_frame_time > start_time
            )
            retry_delay_seconds = 0.1 if has_received_frame else min(2 * retry_delay_seconds, 2.0)
            self._stop_event.wait(retry_delay_seconds)

    def _read_stream(self) -> None:
        with contextlib.closing(self._open_stream()) as frames:
            for frame in frames:
                now = self._last_heartbeat_time = time.monotonic()
                if self._stop_event.is_set():
                    return
                if frame is not None:
                    with self._condition:
                        while self._is_recording and self._buffer and not self._stop_event.is_set():
                            self._condition.wait()
                        self._buffer.push_frame(now, frame)
                    self._last_frame_time, self.last_error = now, None
                    self._on_frame()

"""A buffer for captured frames that have not been processed yet."""

from collections import deque

from edgeface.vision.frame import Frame

_MAX_FRAME_COUNT = 3
_MAX_LAG_SECONDS = 0.25


class FrameBuffer:
    """Buffers the newest frame, or up to `_MAX_FRAME_COUNT` while `backlog_enabled` is set.

    A blink lasts one or two frames, which would otherwise be dropped during a slow stage such as
    face detection.
    """

    def __init__(self) -> None:
        self.backlog_enabled = False
        self._frames: deque[tuple[float, Frame]] = deque(maxlen=_MAX_FRAME_COUNT)

    def __bool__(self) -> bool:
        return bool(self._frames)

    def push_frame(self, timestamp: float, frame: Frame) -> None:
        """Append `frame`, captured at the monotonic `timestamp`."""
        if not self.backlog_enabled:
            self._frames.clear()
        self._frames.append((timestamp, frame))

    def pop_frame(self, now: float) -> tuple[float, Frame] | None:
        """Pop the oldest frame within `_MAX_LAG_SECONDS` of `now`, else the newest, or None."""
        while len(self._frames) > 1 and now - self._frames[0][0] > _MAX_LAG_SECONDS:
            self._frames.popleft()
        return self._frames.popleft() if self._frames else None

"""Detection of stale frames in network streams, which buffer frames while they are delayed."""

import math

from edgeface.drivers.camera import MAX_FRAME_AGE_SECONDS
from edgeface.drivers.gpio_interfaces import HardwareError

MAX_LAG_DURATION_SECONDS = 5.0


class StreamLagDetector:
    """Detects stale frames by comparing their delay with the stream's minimum observed delay."""

    WARMUP_SECONDS = 0.5  # frames buffered during connection are received in a burst
    MAX_CLOCK_DRIFT_RATIO = 0.001  # maximum drift of the camera's clock behind the host's

    def __init__(self, open_time: float) -> None:
        self._open_time = self._previous_time = self._last_fresh_time = open_time
        self._min_delay_seconds = math.inf

    def is_frame_fresh(self, now: float, stream_time: float) -> bool:
        """Return whether the frame at `stream_time` is not stale at `now` (both in seconds).

        Raise `HardwareError` if frames have been stale for more than `MAX_LAG_DURATION_SECONDS`.
        """
        drift_adjusted_delay_seconds = self._min_delay_seconds + self.MAX_CLOCK_DRIFT_RATIO * (
            now - self._previous_time
        )
        self._min_delay_seconds, self._previous_time = (
            min(drift_adjusted_delay_seconds, now - stream_time),
            now,
        )
        if now - stream_time - self._min_delay_seconds <= MAX_FRAME_AGE_SECONDS:
            self._last_fresh_time = now
            return now - self._open_time >= self.WARMUP_SECONDS
        if now - self._last_fresh_time > MAX_LAG_DURATION_SECONDS:
            raise HardwareError(
                f"the RTSP stream lags by more than {MAX_FRAME_AGE_SECONDS:g} s; "
                f"it is {now - stream_time - self._min_delay_seconds:.1f} s behind, so "
                "use the camera's smaller sub-stream"
            )
        return False


class StreamStallDetector:
    """Detects stale frames in a stream without timestamps: the burst that follows a stall."""

    _SMOOTHING_FACTOR = 0.1

    def __init__(self) -> None:
        self._previous_time: float | None = None
        self._mean_interval_seconds = MAX_FRAME_AGE_SECONDS
        self._burst_end_time = -math.inf
        self._backlog_seconds = 0.0
        self._was_stalled = False

    def is_frame_fresh(self, now: float) -> bool:
        """Return whether the frame that arrived at the monotonic time `now` is not stale."""
        interval_seconds = 0.0 if self._previous_time is None else now - self._previous_time
        delay_seconds = interval_seconds - self._mean_interval_seconds
        if now >= self._burst_end_time:
            self._backlog_seconds = 0.0
        self._backlog_seconds += delay_seconds
        is_stalled = delay_seconds > MAX_FRAME_AGE_SECONDS
        # An `interval_seconds` well below the mean indicates frames buffered during a stall.
        is_catching_up = (
            self._backlog_seconds > 0 and interval_seconds < 0.75 * self._mean_interval_seconds
        )
        if is_stalled or is_catching_up:
            self._burst_end_time = now + StreamLagDetector.WARMUP_SECONDS
        is_fresh = now >= self._burst_end_time
        # Consecutive stalls mean that the camera's frame rate has fallen.
        if is_fresh or (is_stalled and self._was_stalled):
            self._mean_interval_seconds += self._SMOOTHING_FACTOR * delay_seconds
        self._previous_time, self._was_stalled = now, is_stalled
        return is_fresh

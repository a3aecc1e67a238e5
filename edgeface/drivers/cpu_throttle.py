"""A limit on the CPU time of network threads, regardless of the traffic that they receive."""

import threading
import time

MAX_CPU_FRACTION = 0.1
_BURST_SECONDS = 0.3  # CPU time allowed without delay, so that normal load is not throttled


class CpuThrottle:
    """Limits its calling threads to `MAX_CPU_FRACTION` of one core in total.

    Uses the generic cell rate algorithm (GCRA), a form of leaky bucket.
    """

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._thread_state = threading.local()
        self._theoretical_arrival_time = 0.0

    def limit_cpu_share(self) -> None:
        """Add this thread's CPU time since its last call; sleep if over `MAX_CPU_FRACTION`."""
        cpu_seconds = time.thread_time()
        elapsed_cpu_seconds, self._thread_state.cpu_seconds = (
            cpu_seconds - getattr(self._thread_state, "cpu_seconds", 0.0),
            cpu_seconds,
        )
        with self._mutex:
            now = time.monotonic()
            self._theoretical_arrival_time = (
                max(self._theoretical_arrival_time, now - _BURST_SECONDS / MAX_CPU_FRACTION)
                + elapsed_cpu_seconds / MAX_CPU_FRACTION
            )
            delay_seconds = self._theoretical_arrival_time - now
        if delay_seconds > 0:
            time.sleep(delay_seconds)

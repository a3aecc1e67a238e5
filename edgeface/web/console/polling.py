"""A polling thread, and exponential backoff for retries."""

import logging
import threading
import time
from collections.abc import Callable

from edgeface.common.errors import EdgefaceError

_FAILURE_DELAY_SECONDS = 5.0
_MAX_BACKOFF_SECONDS = 300.0
log = logging.getLogger(__name__)


class RetryBackoff:
    """Exponential backoff for door updates, because a door logs every rejected attempt."""

    def __init__(self) -> None:
        self._attempt_key: object = None
        self._delay_seconds = self._next_attempt_time = 0.0

    def is_attempt_due(self, attempt_key: object) -> bool:
        """Return whether `attempt_key` has changed, or the backoff delay has elapsed."""
        return attempt_key != self._attempt_key or time.monotonic() >= self._next_attempt_time

    def record_attempt(self, attempt_key: object) -> None:
        """Double the delay if `attempt_key` is unchanged, and otherwise reset it to 2 seconds."""
        self._delay_seconds = (
            min(2 * self._delay_seconds, _MAX_BACKOFF_SECONDS)
            if attempt_key == self._attempt_key
            else 2.0
        )
        self._attempt_key, self._next_attempt_time = (
            attempt_key,
            time.monotonic() + self._delay_seconds,
        )


class PollingThread:
    """Calls `step` repeatedly, sleeping for the returned seconds or until `trigger_poll`."""

    def __init__(self, name: str, step: Callable[[], float]) -> None:
        self._step = step
        self._wake_event = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name=name, daemon=True)
        self.is_stopping = False
        # The error message of the last `step` call, or None if it succeeded.
        self.last_error: str | None = None

    def start_polling(self) -> None:
        """Start the daemon thread that calls `step`."""
        self._thread.start()

    def trigger_poll(self) -> None:
        """Interrupt the sleep, so that `step` runs immediately."""
        self._wake_event.set()

    def request_stop(self) -> None:
        """Request the thread to exit after its current step."""
        self.is_stopping = True
        self.trigger_poll()

    def join_thread(self) -> None:
        """Wait up to `_FAILURE_DELAY_SECONDS` for the thread to exit."""
        if self._thread.is_alive():
            self._thread.join(_FAILURE_DELAY_SECONDS)

    def _run_loop(self) -> None:
        while not self.is_stopping:
            self._wake_event.clear()
            try:
                delay_seconds, self.last_error = self._step(), None
            # Catch all exceptions: if the thread exited, revocations would not be sent.
            except Exception as error:
                if str(error) != self.last_error and not self.is_stopping:
                    is_expected = isinstance(error, EdgefaceError | OSError)
                    log.warning("%s: %s", self._thread.name, error, exc_info=not is_expected)
                delay_seconds, self.last_error = _FAILURE_DELAY_SECONDS, str(error)
            if not self.is_stopping:
                self._wake_event.wait(delay_seconds)

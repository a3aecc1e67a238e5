"""The wall clock, and whether it can be trusted for schedules and expiry dates."""

import contextlib
import ctypes
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from edgeface.config.schema import DoorConfig

# Its mtime is the time of the last NTP synchronisation.
SYNC_FLAG_PATH = Path("/run/systemd/timesync/synchronized")
JUMP_THRESHOLD_SECONDS = 60.0
_UNSYNCHRONISED_MICROSECONDS = 16_000_000  # `maxerror` of an unsynchronised clock


class _Timex(ctypes.Structure):
    """The leading fields of Linux's `struct timex`. With `modes` zero, adjtimex(2) only reads."""

    _fields_ = (
        ("modes", ctypes.c_uint),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),
        ("rest", ctypes.c_char * 480),
    )


class WallClock:
    """The system clock, with a trust state.

    It is trusted after network synchronisation, or from start-up with `clock = "battery"`. After a
    jump over `JUMP_THRESHOLD_SECONDS` it is untrusted until the next synchronisation.
    """

    def __init__(self, door_config: DoorConfig) -> None:
        self.zone_info = door_config.zone_info
        self._offset_seconds = self.get_timestamp() - _get_uptime_seconds()
        self._is_trusted = door_config.clock == "battery" or self._is_synchronized_since(0.0)
        self._untrusted_since = self.get_timestamp()

    def get_timestamp(self) -> float:
        """Return the Unix time in seconds, whether or not the clock is trusted."""
        return time.time()

    def is_trusted(self) -> bool:
        """Check for a clock jump or a new synchronisation, and return the trust state."""
        now = self.get_timestamp()
        offset_seconds = now - _get_uptime_seconds()
        if abs(offset_seconds - self._offset_seconds) > JUMP_THRESHOLD_SECONDS:
            self._is_trusted, self._untrusted_since = False, now
        self._offset_seconds = offset_seconds
        if not self._is_trusted:
            self._is_trusted = self._is_synchronized_since(
                self._untrusted_since - JUMP_THRESHOLD_SECONDS / 4
            )
        return self._is_trusted

    def get_local_time(self) -> datetime | None:
        """Return the time in the door's time zone, or None if the clock is untrusted."""
        if not self.is_trusted():
            return None
        return datetime.fromtimestamp(self.get_timestamp(), UTC).astimezone(self.zone_info)

    def _is_synchronized_since(self, timestamp: float) -> bool:
        with contextlib.suppress(OSError):
            if timestamp <= SYNC_FLAG_PATH.stat().st_mtime <= self.get_timestamp() + 1:
                return True
        return is_kernel_clock_synchronized()


def is_kernel_clock_synchronized() -> bool:
    """Return whether chrony or ntpd has synchronised the clock since it was last set manually.

    Tests `maxerror`, as `timedatectl` does, because chrony without `rtcsync` never clears the
    kernel's `STA_UNSYNC` flag.
    """
    if sys.platform != "linux":
        return False
    timex = _Timex()
    has_succeeded = ctypes.CDLL(None).adjtimex(ctypes.byref(timex)) >= 0
    return bool(has_succeeded and timex.maxerror < _UNSYNCHRONISED_MICROSECONDS)


def _get_uptime_seconds() -> float:
    """Return the uptime in seconds. On Linux it includes suspend, so resume is no clock jump."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()

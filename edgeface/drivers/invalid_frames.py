"""Rate-limited audit entries for Wiegand frames that cannot be decoded."""

import math

from edgeface.access.audit_entry import AuditEntry, create_service_entry
from edgeface.drivers.wiegand import InvalidWiegandFrame

INVALID_FRAME_CODE = "invalid_wiegand_frame"
MIN_ENTRY_INTERVAL_SECONDS = 60.0  # a noisy line must not flood the audit log


class InvalidFrameAggregator:
    """Counts invalid frames, and reports them in one entry per `MIN_ENTRY_INTERVAL_SECONDS`."""

    def __init__(self) -> None:
        self._frame_count = 0
        self._latest_cause = ""
        self._next_entry_time = -math.inf

    def add_frame(self, frame: InvalidWiegandFrame) -> None:
        """Count `frame` towards the next entry."""
        self._frame_count += 1
        self._latest_cause = frame.cause

    def pop_due_entry(self, now: float) -> AuditEntry | None:
        """Return the entry for the unreported frames if it is due at the monotonic time `now`."""
        if not self._frame_count or now < self._next_entry_time:
            return None
        reason = f"Wiegand input ignored: {self._latest_cause}"
        if self._frame_count > 1:
            reason += f" (the latest of {self._frame_count} invalid frames)"
        self._frame_count, self._next_entry_time = 0, now + MIN_ENTRY_INTERVAL_SECONDS
        return create_service_entry("ignore", reason, "reader", INVALID_FRAME_CODE)

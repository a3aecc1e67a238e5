"""Filters simulated unlocks out of MQTT and webhook events, whose consumers may drive a lock."""

from msgspec.structs import replace

from edgeface.access.decisions import DecisionAction, DecisionReason, get_reason_code
from edgeface.service.messages import EventListener, PublishedEvent, SnapshotListener, Status

# These unlocks depend on neither the camera nor the bundle, so they are never simulated.
_REQUESTED_UNLOCK_CODES = frozenset(
    map(
        get_reason_code,
        (DecisionReason.REQUESTED, DecisionReason.HOLD, DecisionReason.EXIT_BUTTON),
    )
)


class SimulatedUnlockFilter:
    """Forwards events and status to `listener`, except simulated unlocks and their lock state."""

    def __init__(self, listener: EventListener, *, forwards_all_events: bool = False) -> None:
        """With `forwards_all_events`, only the lock state is filtered."""
        self._listener = listener
        self._forwards_all_events = forwards_all_events
        self._is_unlock_requested = False

    @property
    def error_message(self) -> str | None:
        return self._listener.error_message

    def handle_snapshot(self, event: PublishedEvent, jpeg: bytes) -> None:
        if isinstance(self._listener, SnapshotListener) and not _is_simulated_unlock(event):
            self._listener.handle_snapshot(event, jpeg)

    def handle_event(self, event: PublishedEvent) -> None:
        if event.event_type == DecisionAction.UNLOCK:
            self._is_unlock_requested = not _is_simulated_unlock(event)
        if self._forwards_all_events or not _is_simulated_unlock(event):
            self._listener.handle_event(event)

    def update_status(self, status: Status) -> None:
        if status.lock == "unlocked" and not (self._is_unlock_requested or status.hold_until):
            status = replace(status, lock="locked")
        self._listener.update_status(status)


def _is_simulated_unlock(event: PublishedEvent) -> bool:
    return event.event_type == DecisionAction.UNLOCK and event.code not in _REQUESTED_UNLOCK_CODES

"""Exit button (request-to-exit, REX) handling on the input thread, independent of disk I/O."""

from edgeface.access.decisions import AccessDecision, DecisionAction, DecisionReason
from edgeface.drivers.gpio_interfaces import EdgeEvent, HardwareError
from edgeface.drivers.inputs import InputEvent
from edgeface.drivers.lock import LockDriver
from edgeface.service.messages import MessageQueue


class ExitButtonHandler:
    """Unlocks `lock` when the exit button on `pin` is pressed; queues all other input events."""

    def __init__(self, pin: int | None, lock: LockDriver, message_queue: MessageQueue) -> None:
        self._pin = pin
        self._lock = lock
        self._message_queue = message_queue

    def handle_input(self, input_event: InputEvent) -> None:
        """Unlock and queue the decision if `input_event` is a REX press; otherwise queue it."""
        if not isinstance(input_event, EdgeEvent) or input_event.pin != self._pin:
            self._message_queue.put(input_event)
        elif input_event.low:
            self._message_queue.put(self._unlock_door_for_exit(input_event.timestamp))

    def _unlock_door_for_exit(self, press_time: float) -> AccessDecision:
        try:
            self._lock.unlock_for_exit()
        except (OSError, HardwareError) as error:
            return AccessDecision(
                press_time,
                DecisionAction.DENY,
                DecisionReason.LOCK_FAULT,
                actor="button",
                detail=str(error),
            )
        return AccessDecision(
            press_time, DecisionAction.UNLOCK, DecisionReason.EXIT_BUTTON, actor="button"
        )

"""Lock drivers: a relay, or an access panel that receives the person's card number."""

import logging
import math
import threading
import time
from typing import Protocol

from edgeface.access.card_formats import encode_card_frame
from edgeface.drivers.gpio_interfaces import HardwareError, OutputLine

log = logging.getLogger(__name__)
_RETRY_INTERVAL_SECONDS = 0.1


class LockDriver(Protocol):
    """The interface of `RelayLock` and `PanelLock`."""

    @property
    def is_unlocked(self) -> bool:
        """Whether this driver currently drives the lock output active."""

    @property
    def unlocked_until(self) -> float:
        """The monotonic time at which the latest unlock ends or ended."""

    @property
    def error_message(self) -> str | None:
        """The driver's `fault_message`, else its current warning, or None."""

    @property
    def fault_message(self) -> str | None:
        """The error message if `unlock_door` cannot currently succeed, else None."""

    def unlock_door(self, card_number: str | None, duration_seconds: float | None = None) -> None:
        """Unlock the door. A panel receives `card_number`; a relay ignores it.

        Without `duration_seconds`, unlock for one pulse. With it, start a timed unlock that
        replaces the previous timed unlock. The door locks when the last overlapping unlock ends.
        """

    def unlock_for_exit(self) -> None:
        """Unlock for one pulse that `relock_door` cannot shorten, to guarantee egress."""

    def relock_door(self) -> None:
        """Lock the door immediately, or when the current request-to-exit pulse ends."""

    def force_lock(self) -> None:
        """Lock the door immediately, even during a request-to-exit pulse."""

    def close(self) -> None:
        """Lock the door and release the hardware."""


class RelayLock:
    """A relay lock. A dedicated thread relocks it, independent of camera, disk and network I/O."""

    def __init__(self, output: OutputLine, pulse_seconds: float) -> None:
        self._output = output
        self._pulse_seconds = pulse_seconds
        self._condition = threading.Condition()
        self._is_closed = False
        self._pulse_end_time = self._exit_pulse_end_time = -math.inf
        self.is_unlocked = False
        self.unlocked_until = -math.inf
        self.error_message: str | None = None
        threading.Thread(target=self._run_relock_timer, name="relock", daemon=True).start()

    @property
    def fault_message(self) -> str | None:
        return self.error_message

    def unlock_door(self, card_number: str | None, duration_seconds: float | None = None) -> None:
        with self._condition:
            now = time.monotonic()
            if duration_seconds:
                end_time = max(self._pulse_end_time, now + duration_seconds)
            else:
                self._pulse_end_time = now + self._pulse_seconds
                end_time = max(self.unlocked_until, self._pulse_end_time)
            # Arm the relock timer first: `set_active` may raise after the output has become active.
            self.is_unlocked, self.unlocked_until = True, end_time
            self._condition.notify()
            self._output.set_active(True)

    def unlock_for_exit(self) -> None:
        with self._condition:
            self._exit_pulse_end_time = time.monotonic() + self._pulse_seconds
            self.unlock_door(None)

    def relock_door(self) -> None:
        with self._condition:
            if time.monotonic() < self._exit_pulse_end_time:
                self._pulse_end_time = self._exit_pulse_end_time
                self.unlocked_until = min(self.unlocked_until, self._exit_pulse_end_time)
                self._condition.notify()
            else:
                self.force_lock()

    def force_lock(self) -> None:
        with self._condition:
            self.unlocked_until = min(self.unlocked_until, time.monotonic())
            self._pulse_end_time = self._exit_pulse_end_time = -math.inf
            try:
                self._output.set_active(False)
                self.is_unlocked, self.error_message = False, None
            except OSError as error:
                if self.error_message is None:
                    log.error("cannot deactivate the lock relay: %s", error)
                self.is_unlocked, self.error_message = (
                    True,
                    f"cannot deactivate the lock relay: {error}",
                )
            self._condition.notify()

    def close(self) -> None:
        with self._condition:
            if not self._is_closed:
                self._is_closed = True
                self.force_lock()
                self._output.close()

    def _run_relock_timer(self) -> None:
        with self._condition:
            while not self._is_closed:
                if self.is_unlocked and time.monotonic() >= self.unlocked_until:
                    self.force_lock()
                timeout_seconds = (
                    _RETRY_INTERVAL_SECONDS
                    if self.error_message
                    else self.unlocked_until - time.monotonic()
                )
                self._condition.wait(timeout_seconds if self.is_unlocked else None)


class PanelTransport(Protocol):
    """A connection to an access panel: Wiegand or OSDP."""

    @property
    def fault_message(self) -> str | None:
        """The message of a fault that prevents transmission, or None."""

    @property
    def warning_message(self) -> str | None:
        """A warning that the panel may not have received the last card frame, or None."""

    def send_bits(self, bits: str) -> None:
        """Send one card frame; `bits` is a string of "0" and "1"."""

    def close(self) -> None:
        """Release the connection."""


class PanelLock:
    """A driver for a panel that controls the lock itself, so `is_unlocked` is always False."""

    is_unlocked = False
    # The panel may unlock at any time, so no door opening is reported as forced.
    unlocked_until = math.inf

    def __init__(self, transport: PanelTransport, bit_count: int) -> None:
        self._transport = transport
        self._bit_count = bit_count

    @property
    def error_message(self) -> str | None:
        return self._transport.fault_message or self._transport.warning_message

    @property
    def fault_message(self) -> str | None:
        return self._transport.fault_message

    def unlock_door(self, card_number: str | None, duration_seconds: float | None = None) -> None:
        bits = encode_card_frame(card_number, self._bit_count) if card_number else None
        if bits is None:
            raise HardwareError(
                f"no card number that fits the {self._bit_count}-bit format is available for the "
                f"panel: card_number is {'not encodable' if card_number else 'missing'}"
            )
        self._transport.send_bits(bits)

    def unlock_for_exit(self) -> None:
        raise HardwareError(
            'the exit button must be wired to the panel when driver = "panel" in [lock]'
        )

    def relock_door(self) -> None:
        pass

    def force_lock(self) -> None:
        pass

    def close(self) -> None:
        self._transport.close()

"""Fake hardware: a file-backed lock output and an in-memory GPIO chip."""

import queue
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from edgeface.drivers.gpio_interfaces import EdgeEvent


class FakePinState(NamedTuple):
    """The fake lock's output level and its number of activations."""

    active: bool
    activation_count: int
    change_time: float  # monotonic time of the last level change, in seconds


def read_fake_pin(path: Path) -> FakePinState:
    """Read the state that a `FakePin` wrote to `path`. An empty file means inactive."""
    active, activation_count, change_time = path.read_bytes().split() or (b"0", b"0", b"0")
    return FakePinState(active == b"1", int(activation_count), float(change_time))


class FakePin:
    """The fake lock's output line. Its level is stored in `path`, and persists after exit."""

    def __init__(self, path: Path) -> None:
        path.touch(0o600)
        self._state = read_fake_pin(path)
        self._file = path.open("r+b", buffering=0)
        self.set_active(False)

    def set_active(self, active: bool) -> None:
        if active != self._state.active:
            self._state = FakePinState(
                active, self._state.activation_count + active, time.monotonic()
            )
        # A fixed-width record is overwritten in place, so the write succeeds on a full disk.
        self._file.seek(0)
        self._file.write(b"%d %010d %018.6f\n" % self._state)

    def close(self) -> None:
        self._file.close()


class FakeChip:
    """A GPIO chip that records each output transition, and lets tests drive its inputs."""

    def __init__(self) -> None:
        self.transitions: list[EdgeEvent] = []
        self._is_low_by_pin: dict[int, bool] = {}
        self._switch_pins: set[int] = set()
        self._pulse_pins: set[int] = set()
        self._edge_queue: queue.SimpleQueue[EdgeEvent] = queue.SimpleQueue()

    def request_output(self, pin: int, *, active_low: bool = False) -> _FakeOutput:
        return _FakeOutput(self, pin, active_low)

    def request_inputs(self, switch_pins: Collection[int], pulse_pins: Collection[int]) -> FakeChip:
        self._switch_pins.update(switch_pins)
        self._pulse_pins.update(pulse_pins)
        return self

    def drive_input(self, pin: int, *, low: bool, timestamp: float | None = None) -> None:
        """Set the level of input `pin` at the monotonic `timestamp` (default: now).

        As on a real chip, an event is queued only for the requested edge types.
        """
        self._is_low_by_pin[pin] = low
        if pin in self._switch_pins or (low and pin in self._pulse_pins):
            self._edge_queue.put(
                EdgeEvent(time.monotonic() if timestamp is None else timestamp, pin, low)
            )

    def record_output(self, pin: int, *, low: bool) -> None:
        """Append to `transitions` if the level of output `pin` changes."""
        if self._is_low_by_pin.get(pin) != low:
            self._is_low_by_pin[pin] = low
            self.transitions.append(EdgeEvent(time.monotonic(), pin, low))

    def is_low(self, pin: int) -> bool:
        return self._is_low_by_pin.get(pin, False)

    def read(self, timeout_seconds: float) -> list[EdgeEvent]:
        try:
            return [self._edge_queue.get(timeout=timeout_seconds)]
        except queue.Empty:
            return []

    def close(self) -> None:
        pass


class _FakeOutput:
    def __init__(self, chip: FakeChip, pin: int, active_low: bool) -> None:
        self._chip = chip
        self._pin = pin
        self._active_low = active_low
        self.set_active(False)

    def set_active(self, active: bool) -> None:
        self._chip.record_output(self._pin, low=active == self._active_low)

    def close(self) -> None:
        pass

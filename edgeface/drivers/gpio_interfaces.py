"""Interfaces that the real and fake GPIO drivers implement."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from edgeface.common.errors import EdgefaceError


class HardwareError(EdgefaceError):
    """A hardware device cannot be opened or operated."""

    code = "hardware"


class EdgeEvent(NamedTuple):
    """A transition of `pin` at the monotonic `timestamp`, in seconds. `low` is the new level."""

    timestamp: float
    pin: int
    low: bool


class OutputLine(Protocol):
    """A GPIO output line, as returned by `request_output`."""

    def set_active(self, active: bool) -> None:
        """Drive the line to its active level if `active` is true, else to its inactive level."""

    def close(self) -> None:
        """Release the line."""


class InputLines(Protocol):
    """A set of requested GPIO inputs."""

    def is_low(self, pin: int) -> bool:
        """Return whether the current level of `pin` is low."""

    def read(self, timeout_seconds: float) -> list[EdgeEvent]:
        """Return pending edge events, waiting up to `timeout_seconds` for the first."""

    def close(self) -> None:
        """Release the lines."""


class GpioController(Protocol):
    """A GPIO chip from which lines are requested."""

    def request_output(self, pin: int, *, active_low: bool = False) -> OutputLine:
        """Request `pin` as an output, initialised to its inactive level."""

    def request_inputs(
        self, switch_pins: Collection[int], pulse_pins: Collection[int]
    ) -> InputLines:
        """Request inputs with pull-up bias.

        `switch_pins` are debounced and report both edges; `pulse_pins` report only falling edges.
        """

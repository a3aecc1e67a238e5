"""LEDs and a buzzer that signal the door's decisions."""

import contextlib
from collections.abc import Mapping

from edgeface.access.decisions import DecisionAction
from edgeface.drivers.gpio_interfaces import OutputLine

STEP_SECONDS = 0.2
# One character per step of STEP_SECONDS: "#" is on and "." is off.
_PATTERNS = {
    DecisionAction.UNLOCK: {"green_led": "#####", "buzzer": "#"},
    DecisionAction.DENY: {"red_led": "#######", "buzzer": "#.#.#"},
    DecisionAction.PROMPT: {"green_led": "#.#.#.#.#.#.#.#"},
}


class FeedbackIndicators:
    """Drives the LED and buzzer outputs with an on/off pattern for each decision."""

    def __init__(self, outputs: Mapping[str, OutputLine]) -> None:
        """`outputs` may contain the keys "green_led", "red_led" and "buzzer"."""
        self._outputs = outputs
        self._is_active_by_name = dict.fromkeys(outputs, False)
        self._pattern: Mapping[str, str] = {}
        self._pattern_start_time = 0.0

    def start_pattern(self, action: DecisionAction, start_time: float) -> None:
        """Start the pattern for `action`, if it has one, at the monotonic `start_time`."""
        if action in _PATTERNS:
            self._pattern, self._pattern_start_time = _PATTERNS[action], start_time

    def update_outputs(self, now: float, *, unlocked: bool, alarm: bool) -> None:
        """Set each output for the monotonic time `now`, from the pattern and the door's state."""
        step_index = int((now - self._pattern_start_time) / STEP_SECONDS)
        for name, output in self._outputs.items():
            is_state_indicated = unlocked if name == "green_led" else alarm and step_index % 4 < 2
            is_active = (
                is_state_indicated
                or self._pattern.get(name, "")[step_index : step_index + 1] == "#"
            )
            if is_active != self._is_active_by_name[name]:
                with contextlib.suppress(OSError):  # a failed LED must not stop the service
                    output.set_active(is_active)
                    self._is_active_by_name[name] = is_active

    def close(self) -> None:
        """Deactivate and release every output."""
        for output in self._outputs.values():
            with contextlib.suppress(OSError):
                output.set_active(False)
            output.close()

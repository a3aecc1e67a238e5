"""GPIO lines through the kernel's character device."""

from collections.abc import Collection
from datetime import timedelta
from pathlib import Path

import gpiod
from gpiod import line

from edgeface.drivers.gpio_interfaces import EdgeEvent, HardwareError

# Labels of the Raspberry Pi header's GPIO chip, whose number varies by board and kernel.
HEADER_CHIP_LABELS = ("pinctrl-rp1", "pinctrl-bcm2711", "pinctrl-bcm2835")
DEVICE_DIRECTORY = Path("/dev")
_DEBOUNCE_PERIOD = timedelta(milliseconds=30)


def find_gpio_chip(selector: str) -> str:
    """Return the device path for `selector`: "auto" (a Raspberry Pi header), a label or a path."""
    if selector.startswith("/"):
        return selector
    chip_descriptions = []
    for path in sorted(DEVICE_DIRECTORY.glob("gpiochip*")):
        try:
            with gpiod.Chip(str(path)) as chip:
                label = chip.get_info().label
        except OSError as error:
            chip_descriptions.append(f"{path} ({error.strerror})")
            continue
        if label == selector or (selector == "auto" and label in HEADER_CHIP_LABELS):
            return str(path)
        chip_descriptions.append(f"{path} ({label})")
    raise HardwareError(
        f"no GPIO chip matches chip = {selector!r} in [gpio]; "
        f"found {', '.join(chip_descriptions) or 'none'}",
        chip=selector,
    )


class GpioChip:
    """A GPIO chip accessed through libgpiod. `selector` is as for `find_gpio_chip`."""

    def __init__(self, selector: str) -> None:
        self._path = find_gpio_chip(selector)

    def request_output(self, pin: int, *, active_low: bool = False) -> _GpiodOutput:
        # Set direction and level in one request; otherwise an active-low relay would pulse briefly.
        settings = gpiod.LineSettings(
            direction=line.Direction.OUTPUT,
            active_low=active_low,
            output_value=line.Value.INACTIVE,
        )
        return _GpiodOutput(self._request_lines({pin: settings}), pin)

    def request_inputs(
        self, switch_pins: Collection[int], pulse_pins: Collection[int]
    ) -> _GpiodInputs:
        def build_settings(edge: line.Edge, debounce_period: timedelta) -> gpiod.LineSettings:
            return gpiod.LineSettings(
                direction=line.Direction.INPUT,
                bias=line.Bias.PULL_UP,
                edge_detection=edge,
                debounce_period=debounce_period,
            )

        settings_by_pin = {
            pin: build_settings(line.Edge.BOTH, _DEBOUNCE_PERIOD) for pin in switch_pins
        }
        settings_by_pin |= {
            pin: build_settings(line.Edge.FALLING, timedelta()) for pin in pulse_pins
        }
        return _GpiodInputs(self._request_lines(settings_by_pin))

    def _request_lines(self, settings_by_pin: dict[int, gpiod.LineSettings]) -> gpiod.LineRequest:
        try:
            return gpiod.request_lines(
                self._path,
                dict(settings_by_pin.items()),
                consumer="edgeface",
                event_buffer_size=256,
            )
        except (OSError, ValueError) as error:
            pin_list = ", ".join(map(str, settings_by_pin))
            raise HardwareError(
                f"cannot request GPIO {pin_list} of {self._path}: {error}",
                pins=list(settings_by_pin),
                path=self._path,
            ) from error


class _GpiodOutput:
    def __init__(self, request: gpiod.LineRequest, pin: int) -> None:
        self._request = request
        self._pin = pin

    def set_active(self, active: bool) -> None:
        self._request.set_value(self._pin, line.Value.ACTIVE if active else line.Value.INACTIVE)

    def close(self) -> None:
        self._request.release()


class _GpiodInputs:
    def __init__(self, request: gpiod.LineRequest) -> None:
        self._request = request

    def is_low(self, pin: int) -> bool:
        return self._request.get_value(pin) == line.Value.INACTIVE

    def read(self, timeout_seconds: float) -> list[EdgeEvent]:
        if not self._request.wait_edge_events(timeout_seconds):
            return []
        falling_edge = gpiod.EdgeEvent.Type.FALLING_EDGE
        return [
            EdgeEvent(event.timestamp_ns / 1e9, event.line_offset, event.event_type == falling_edge)
            for event in self._request.read_edge_events()
        ]

    def close(self) -> None:
        self._request.release()

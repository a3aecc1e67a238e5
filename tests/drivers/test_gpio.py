"""Contract tests for the real GPIO driver and for the fake chip that other tests use.

The real driver runs against a mock of the kernel's GPIO character device, which accepts gpiod's
`LineSettings`. tools/guest tests it against a real kernel.
"""

import errno
import queue
import time
import types

import pytest

from edgeface.drivers.fake import FakeChip
from edgeface.drivers.gpio_interfaces import HardwareError

gpiod = pytest.importorskip("gpiod")
line = gpiod.line
RELAY_PIN, BUTTON_PIN, DATA_PIN, UNUSED_PIN = 17, 27, 23, 5


class MockGpioKernel:
    """A mock of the GPIO v2 interface: values are logical, and line requests are exclusive."""

    CHIP_LABELS = ("gpio-brcmstb@107d508500", "pinctrl-rp1")

    def __init__(self):
        self.is_low_by_pin, self.requests, self.transitions = {}, {}, []

    def open_chip(self, path):
        info = types.SimpleNamespace(label=self.CHIP_LABELS[int(path[-1])])
        return _MockChip(get_info=lambda: info)

    def request_lines(self, path, config, **_):
        if config.keys() & self.requests.keys():
            raise OSError(errno.EBUSY, "Device or resource busy")
        self.path = path
        return _MockLineRequest(self, config)

    def record_output(self, pin, low):
        if self.is_low_by_pin.get(pin) != low:
            self.is_low_by_pin[pin] = low
            self.transitions.append((pin, low))

    def drive_input(self, pin, *, low):
        self.is_low_by_pin[pin] = low
        if request := self.requests.get(pin):
            request.queue_edge_event(pin)


class _MockChip(types.SimpleNamespace):
    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class _MockLineRequest:
    def __init__(self, kernel, config):
        self._kernel, self._config, self._events = kernel, config, queue.SimpleQueue()
        for pin, settings in config.items():
            kernel.requests[pin] = self
            if settings.direction == line.Direction.OUTPUT:
                self.set_value(pin, settings.output_value)
            else:
                kernel.is_low_by_pin.setdefault(pin, settings.bias != line.Bias.PULL_UP)

    def set_value(self, pin, value):
        assert self._config[pin].direction == line.Direction.OUTPUT
        self._kernel.record_output(
            pin, (value == line.Value.ACTIVE) == self._config[pin].active_low
        )

    def get_value(self, pin):
        is_active = self._kernel.is_low_by_pin[pin] == self._config[pin].active_low
        return line.Value.ACTIVE if is_active else line.Value.INACTIVE

    def queue_edge_event(self, pin):
        is_rising, event_types = self.get_value(pin) == line.Value.ACTIVE, gpiod.EdgeEvent.Type
        matching_edge_modes = line.Edge.BOTH, line.Edge.RISING if is_rising else line.Edge.FALLING
        if self._config[pin].edge_detection in matching_edge_modes:
            assert self._config[pin].event_clock == line.Clock.MONOTONIC
            edge = event_types.RISING_EDGE if is_rising else event_types.FALLING_EDGE
            self._events.put(gpiod.EdgeEvent(edge.value, time.monotonic_ns(), pin, 0, 0))

    def wait_edge_events(self, timeout):
        return not self._events.empty()

    def read_edge_events(self):
        return [self._events.get() for _ in range(self._events.qsize())]

    def release(self):
        for pin in self._config:
            del self._kernel.requests[pin]


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    from edgeface.drivers import gpio

    mock_kernel = MockGpioKernel()
    for chip_index in range(len(mock_kernel.CHIP_LABELS)):
        (tmp_path / f"gpiochip{chip_index}").touch()
    monkeypatch.setattr(gpio, "DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setattr(gpiod, "Chip", mock_kernel.open_chip)
    monkeypatch.setattr(gpiod, "request_lines", mock_kernel.request_lines)
    mock_kernel.create_driver = gpio.GpioChip
    return mock_kernel


@pytest.fixture(params=["real", "fake"])
def gpio_harness(request, kernel):
    """A chip, a function that drives its inputs, and one that lists (pin, is_low) transitions."""
    if request.param == "real":
        return kernel.create_driver("auto"), kernel.drive_input, lambda: kernel.transitions
    fake_chip = FakeChip()
    return (
        fake_chip,
        fake_chip.drive_input,
        lambda: [(edge.pin, edge.low) for edge in fake_chip.transitions],
    )


def read_all_edges(inputs):
    events = []
    while batch := inputs.read(0):
        events += batch
    return events


@pytest.mark.parametrize("active_low", [False, True])
def test_output_starts_inactive_and_follows_polarity(gpio_harness, active_low):
    chip, _, get_transitions = gpio_harness
    output = chip.request_output(RELAY_PIN, active_low=active_low)
    assert get_transitions() == [(RELAY_PIN, not active_low)]
    for active in (True, True, False):
        output.set_active(active)
    output.close()
    assert [low for _, low in get_transitions()] == [not active_low, active_low, not active_low]


def test_requesting_output_deactivates_line_left_active_by_previous_owner(gpio_harness):
    chip, _, get_transitions = gpio_harness
    output = chip.request_output(RELAY_PIN)
    output.set_active(True)
    output.close()
    chip.request_output(RELAY_PIN)
    assert get_transitions()[-2:] == [(RELAY_PIN, False), (RELAY_PIN, True)]


def test_inputs_are_pulled_up_and_initial_level_emits_no_edge(gpio_harness):
    chip, drive_input, _ = gpio_harness
    drive_input(BUTTON_PIN, low=True)
    inputs = chip.request_inputs([BUTTON_PIN, UNUSED_PIN], [])
    assert (inputs.is_low(BUTTON_PIN), inputs.is_low(UNUSED_PIN), read_all_edges(inputs)) == (
        True,
        False,
        [],
    )


def test_switch_reports_both_edges_and_pulse_only_falling_with_monotonic_times(gpio_harness):
    chip, drive_input, _ = gpio_harness
    inputs, start_time = chip.request_inputs([BUTTON_PIN], [DATA_PIN]), time.monotonic()
    for low in (True, False):
        for pin in (BUTTON_PIN, DATA_PIN, UNUSED_PIN):
            drive_input(pin, low=low)
    events = read_all_edges(inputs)
    assert [(edge.pin, edge.low) for edge in events] == [
        (BUTTON_PIN, True),
        (DATA_PIN, True),
        (BUTTON_PIN, False),
    ]
    assert all(start_time - 0.01 <= edge.timestamp <= time.monotonic() + 0.01 for edge in events)


def test_chip_is_selected_by_label_and_errors_name_busy_pin_or_available_chips(kernel):
    kernel.create_driver("auto").request_output(RELAY_PIN)
    assert kernel.path.endswith("gpiochip1")
    with pytest.raises(HardwareError, match=r"cannot request GPIO 17 .* busy"):
        kernel.create_driver("pinctrl-rp1").request_output(RELAY_PIN)
    with pytest.raises(HardwareError, match=r"no GPIO chip matches .*pinctrl-rp1"):
        kernel.create_driver("pinctrl-bcm2711")

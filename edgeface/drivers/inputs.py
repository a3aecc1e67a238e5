"""A thread that reads the buttons, the door position switch and the Wiegand reader."""

import threading
import time
from collections.abc import Callable, Collection

from edgeface.access.audit_entry import AuditEntry
from edgeface.access.credentials import Credential
from edgeface.drivers.gpio_interfaces import EdgeEvent, GpioController
from edgeface.drivers.invalid_frames import InvalidFrameAggregator
from edgeface.drivers.wiegand import FRAME_GAP_SECONDS, InvalidWiegandFrame, WiegandDecoder

InputEvent = EdgeEvent | Credential | AuditEntry
_IDLE_TIMEOUT_SECONDS = 0.2


class GpioInputMonitor:
    """Passes switch edges, card numbers, PINs and audit entries for invalid frames to `on_input`.

    `reader_pins` are the Wiegand D0 and D1 pins, or None without a reader. `accept_n10002` is
    passed to `WiegandDecoder`.
    """

    def __init__(
        self,
        chip: GpioController,
        switch_pins: Collection[int],
        reader_pins: tuple[int, int] | None,
        on_input: Callable[[InputEvent], None],
        *,
        accept_n10002: bool = False,
    ) -> None:
        self._bit_by_pin = dict(zip(reader_pins or (), "01", strict=False))
        self._inputs = chip.request_inputs(switch_pins, self._bit_by_pin)
        self._on_input = on_input
        self._decoder = WiegandDecoder(accept_n10002=accept_n10002)
        self._invalid_frames = InvalidFrameAggregator()
        self._is_closing = False
        self.initially_low = {pin: self._inputs.is_low(pin) for pin in switch_pins}
        self.error_message: str | None = None
        self._thread = threading.Thread(target=self._poll_inputs, name="inputs", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop the thread and release the input lines."""
        self._is_closing = True
        self._thread.join()
        self._inputs.close()

    def _poll_inputs(self) -> None:
        while not self._is_closing:
            try:
                edges = self._inputs.read(
                    FRAME_GAP_SECONDS if self._decoder.has_partial_frame else _IDLE_TIMEOUT_SECONDS
                )
                self.error_message = None
            except OSError as error:
                self.error_message = f"the GPIO inputs cannot be read: {error}"
                time.sleep(_IDLE_TIMEOUT_SECONDS)
                continue
            if not edges:
                self._handle_decoder_result(self._decoder.end_frame())
            for edge in edges:
                if bit := self._bit_by_pin.get(edge.pin):
                    self._handle_decoder_result(self._decoder.feed_bit(edge.timestamp, bit))
                else:
                    self._on_input(edge)
            if entry := self._invalid_frames.pop_due_entry(time.monotonic()):
                self._on_input(entry)

    def _handle_decoder_result(self, result: Credential | InvalidWiegandFrame | None) -> None:
        if isinstance(result, InvalidWiegandFrame):
            self._invalid_frames.add_frame(result)
        elif result:
            self._on_input(result)

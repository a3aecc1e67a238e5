"""The Wiegand protocol: output to an access panel, and input from a card reader or keypad."""

import math
import time
from typing import NamedTuple

from edgeface.access.card_formats import decode_card_frame, is_card_frame_length
from edgeface.access.credentials import Credential
from edgeface.drivers.gpio_interfaces import OutputLine

FRAME_GAP_SECONDS = 0.05  # an idle period of this length ends a frame
# Pulses and intervals are timed around the GPIO calls, so they measure longer than on the wire.
MAX_PULSE_SECONDS = 500e-6
MAX_BIT_INTERVAL_SECONDS = 0.02
_PULSE_SECONDS = 50e-6
_BIT_INTERVAL_SECONDS = 0.002
_KEY_TIMEOUT_SECONDS = 10.0
_MAX_PIN_DIGITS = 12
_STAR_KEY_CODE, _HASH_KEY_CODE = 10, 11
_MAX_FRAME_BITS = 256
_INVERT_BITS = str.maketrans("01", "10")


class WiegandTransmitter:
    """A `PanelTransport` that bit-bangs Wiegand frames on the lines `d0` and `d1`.

    Linux may preempt the thread, so a frame that exceeds `MAX_PULSE_SECONDS` or
    `MAX_BIT_INTERVAL_SECONDS` sets `warning_message`. It is not resent: the panel may have read it,
    and can treat a second read as a passback violation, or as a command to stay unlocked.
    """

    fault_message = None  # Wiegand is unidirectional, so a fault cannot be detected

    def __init__(self, d0: OutputLine, d1: OutputLine) -> None:
        self._line_by_bit = {"0": d0, "1": d1}
        self._last_send_time = -math.inf
        self.warning_message: str | None = None

    def send_bits(self, bits: str) -> None:
        # Without an inter-frame gap, the panel would read two frames as one number.
        time.sleep(max(0.0, self._last_send_time + 5 * FRAME_GAP_SECONDS - time.monotonic()))
        pulse_seconds, interval_seconds = self._send_frame(bits)
        self._last_send_time = time.monotonic()
        if pulse_seconds <= MAX_PULSE_SECONDS and interval_seconds <= MAX_BIT_INTERVAL_SECONDS:
            self.warning_message = None
            return
        self.warning_message = (
            "the panel may have missed the last card: CPU load violated the Wiegand timing "
            f"(pulses of {1000 * pulse_seconds:.1f} ms, gaps of {1000 * interval_seconds:.0f} ms); "
            "lower the camera's fps, or use OSDP"
        )

    def _send_frame(self, bits: str) -> tuple[float, float]:
        """Send `bits`. Return the longest pulse width and bit interval, in seconds.

        A mistimed frame is still sent in full: its prefix alone could be another person's card
        number.
        """
        max_pulse_seconds = max_interval_seconds = 0.0
        previous_start_time = time.perf_counter()
        for bit in bits:
            start_time = time.perf_counter()
            try:
                self._line_by_bit[bit].set_active(True)
                end_time = time.perf_counter() + _PULSE_SECONDS
                while time.perf_counter() < end_time:  # busy-wait: `time.sleep` is too imprecise
                    pass
            finally:
                self._line_by_bit[bit].set_active(False)
            max_pulse_seconds = max(max_pulse_seconds, time.perf_counter() - start_time)
            max_interval_seconds, previous_start_time = (
                max(max_interval_seconds, start_time - previous_start_time),
                start_time,
            )
            time.sleep(_BIT_INTERVAL_SECONDS)
        return max_pulse_seconds, max_interval_seconds

    def close(self) -> None:
        for output in self._line_by_bit.values():
            output.set_active(False)
            output.close()


class InvalidWiegandFrame(NamedTuple):
    """A frame that cannot be decoded. `cause` never contains the frame's data bits."""

    cause: str


class WiegandDecoder:
    """Decodes card frames, and PINs sent as 4-bit or 8-bit key codes. # ends a PIN; * clears it.

    `accept_n10002` is passed to `decode_card_frame`.
    """

    def __init__(self, *, accept_n10002: bool = False) -> None:
        self._accept_n10002 = accept_n10002
        self._bits = ""
        self._last_bit_time = -math.inf
        self._pin_digits = ""
        self._last_key_time = -math.inf

    @property
    def has_partial_frame(self) -> bool:
        """Whether bits of an unfinished frame are buffered."""
        return bool(self._bits)

    def feed_bit(self, timestamp: float, bit: str) -> Credential | InvalidWiegandFrame | None:
        """Append `bit`. If the gap before `timestamp` ended a frame, return `end_frame()`."""
        result = self.end_frame() if timestamp - self._last_bit_time > FRAME_GAP_SECONDS else None
        self._bits, self._last_bit_time = (self._bits + bit)[:_MAX_FRAME_BITS], timestamp
        return result

    def end_frame(self) -> Credential | InvalidWiegandFrame | None:
        """Decode and clear the buffered bits; return None if empty or a PIN is incomplete."""
        bits, self._bits = self._bits, ""
        if not bits:
            return None
        if card_number := decode_card_frame(bits, accept_n10002=self._accept_n10002):
            return Credential(self._last_bit_time, "card", card_number)
        if (key_code := _decode_key_frame(bits)) is not None:
            return self._handle_key(self._last_bit_time, key_code)
        return InvalidWiegandFrame(f"{len(bits)}-bit frame: {self._describe_frame_error(bits)}")

    def _describe_frame_error(self, bits: str) -> str:
        """Return the probable reason that `bits` cannot be decoded, such as swapped data lines."""
        inverted_bits = bits.translate(_INVERT_BITS)
        if len(bits) > 8 and len(set(bits)) == 1:
            return f"all pulses are on D{bits[0]}; D{inverted_bits[0]} may be disconnected"
        if (
            decode_card_frame(inverted_bits, accept_n10002=self._accept_n10002)
            or _decode_key_frame(inverted_bits) is not None
        ):
            return "valid only when inverted; D0 and D1 are probably swapped"
        if decode_card_frame(bits, accept_n10002=True):
            return "parity error; for Honeywell N10002 cards, set `n10002 = true` in [reader]"
        return "parity error" if is_card_frame_length(len(bits)) else "unknown format"

    def _handle_key(self, timestamp: float, key_code: int) -> Credential | None:
        pin_digits = (
            self._pin_digits if timestamp - self._last_key_time < _KEY_TIMEOUT_SECONDS else ""
        )
        self._pin_digits, self._last_key_time = "", timestamp
        if key_code == _HASH_KEY_CODE:
            return Credential(timestamp, "pin", pin_digits) if pin_digits else None
        if key_code < _STAR_KEY_CODE:
            self._pin_digits = f"{pin_digits}{key_code}"[: _MAX_PIN_DIGITS + 1]
        return None


def _decode_key_frame(bits: str) -> int | None:
    """Return the key code in `bits`: four bits, optionally preceded by their complement."""
    if len(bits) not in (4, 8) or bits[:-4] not in ("", bits[-4:].translate(_INVERT_BITS)):
        return None
    key_code = int(bits[-4:], 2)
    return key_code if key_code <= _HASH_KEY_CODE else None

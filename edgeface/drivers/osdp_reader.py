"""An OSDP peripheral device that acts as a card reader for a panel, over Secure Channel only."""

import contextlib
import logging
import threading
import time
from collections import deque

import osdp
from serial import Serial

from edgeface.drivers.gpio_interfaces import HardwareError

log = logging.getLogger(__name__)
_REFRESH_INTERVAL_SECONDS = 0.02
# TTL of an unpolled card read. A stale read could grant access to a different person.
_CARD_READ_TTL_SECONDS = 1.0
_REOPEN_INTERVAL_SECONDS = 1.0
_CAPABILITIES = osdp.PDCapabilities([(osdp.Capability.CardDataFormat, 1, 0)])
_NORMAL_LOCAL_STATUS = bytes(2)  # status report: no tamper, no power failure
# Rejected commands: the service cannot persist the settings that they change in door.toml.
_SETTING_NAMES_BY_COMMAND = {
    osdp.commands.Keyset: "`key`",
    osdp.commands.Comset: "`address` or `baud`",
}


class _SerialChannel(osdp.Channel):
    """A serial port that is reopened after it is disconnected."""

    def __init__(self, device_path: str, baud_rate: int) -> None:
        self._serial = Serial(None, baud_rate, timeout=0, write_timeout=0.5)
        self._serial.port = device_path
        self._next_open_time = 0.0
        self.error_message: str | None = None

    def reopen_port(self) -> None:
        """Open the port if it is closed, at most once per `_REOPEN_INTERVAL_SECONDS`."""
        if not self._serial.is_open and time.monotonic() >= self._next_open_time:
            self._next_open_time = time.monotonic() + _REOPEN_INTERVAL_SECONDS
            try:
                self._serial.open()
                self.error_message = None
            except OSError as error:
                self._handle_port_error(error)

    def read(self, max_bytes: int) -> bytes:
        try:
            return bytes(self._serial.read(max_bytes)) if self._serial.is_open else b""
        except OSError as error:
            self._handle_port_error(error)
            return b""

    def write(self, buf: bytes) -> int:
        try:
            self._serial.write(buf)
        except OSError as error:
            self._handle_port_error(error)
        return len(buf)

    def flush(self) -> None:
        self.read(4096)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._serial.close()

    def _handle_port_error(self, error: OSError) -> None:
        self.error_message = f"the OSDP port cannot be used: {error.strerror or error}"
        self.close()


class OsdpReader:
    """A `PanelTransport` that reports card reads to the panel that polls it.

    `address` is the peripheral's bus address, and `key` the Secure Channel base key.
    """

    warning_message = None  # OSDP acknowledges each message, so none is lost silently

    def __init__(self, device_path: str, baud_rate: int, address: int, key: bytes) -> None:
        self._port = _SerialChannel(device_path, baud_rate)
        device_info = osdp.PDInfo(
            address, self._port, key, "edgeface", [osdp.LibFlag.EnforceSecure], baud_rate=baud_rate
        )
        self._device = osdp.PeripheralDevice(device_info, _CAPABILITIES, osdp.LogLevel.Critical)
        # Monotonic submission time of each pending card read.
        self._pending_read_times: deque[float] = deque()
        self._device.set_event_completion_handler(self._handle_event_completion)
        self._device.set_command_handler(self._handle_command)
        self._rejected_command_types: set[type] = set()
        self._is_closing = False
        # Replaces libosdp's refresh thread, to flush stale card reads before each refresh.
        self._thread = threading.Thread(target=self._run_refresh_loop, name="osdp", daemon=True)
        self._thread.start()

    @property
    def fault_message(self) -> str | None:
        if self._port.error_message or self._device.is_sc_active():
            return self._port.error_message
        return "the OSDP panel has no secure channel with this door"

    def send_bits(self, bits: str) -> None:
        byte_count = -(-len(bits) // 8)
        card_data = int(bits.ljust(8 * byte_count, "0"), 2).to_bytes(byte_count)
        with self._device.lock:
            if not self._device.submit_event(osdp.events.CardRead(data=card_data, bits=len(bits))):
                raise HardwareError(
                    f"the OSDP event queue rejected the card read ({len(bits)} bits, "
                    f"{len(self._pending_read_times)} reads pending)"
                )
            self._pending_read_times.append(time.monotonic())

    def close(self) -> None:
        self._is_closing = True
        self._thread.join()
        self._port.close()

    def _handle_command(self, command: osdp.commands.Command) -> osdp.commands.Command:
        """Answer a local status query, and reject any other `command` with a NAK."""
        if (
            isinstance(command, osdp.commands.Status)
            and command.type is osdp.StatusReportType.Local
        ):
            return osdp.commands.Status(type=command.type, report=_NORMAL_LOCAL_STATUS)
        setting_names = _SETTING_NAMES_BY_COMMAND.get(type(command))
        if setting_names and type(command) not in self._rejected_command_types:
            self._rejected_command_types.add(type(command))
            log.warning(
                "rejected the OSDP panel's command to change %s; edit [osdp] in door.toml instead",
                setting_names,
            )
        raise osdp.NakError(osdp.NakCode.Record)

    def _handle_event_completion(self, *_: object) -> None:
        """Remove the oldest of `_pending_read_times`; called for each polled or flushed read."""
        self._pending_read_times.popleft()

    def _run_refresh_loop(self) -> None:
        while not self._is_closing:
            self._port.reopen_port()
            with self._device.lock:
                if (
                    self._pending_read_times
                    and time.monotonic() - self._pending_read_times[0] > _CARD_READ_TTL_SECONDS
                ):
                    self._device.flush_events()
                self._device.ctx.refresh()
            while self._device.get_command(-1):  # drain the library's command queue
                pass
            time.sleep(_REFRESH_INTERVAL_SECONDS)

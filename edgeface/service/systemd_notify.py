"""The sd_notify(3) protocol: readiness, watchdog and shutdown notifications to systemd."""

import contextlib
import os
import socket


def is_running_under_systemd() -> bool:
    """Return whether the process runs under systemd, as indicated by `NOTIFY_SOCKET`."""
    return bool(os.environ.get("NOTIFY_SOCKET"))


class SystemdNotifier:
    """Sends notifications to `NOTIFY_SOCKET`, if it is set. Send errors are ignored."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._last_status_text: str | None = None

    def notify_watchdog(self, status_text: str) -> None:
        """Reset the watchdog and send `status_text` if it changed. The first call adds READY=1."""
        lines = ["READY=1", "WATCHDOG=1"] if self._last_status_text is None else ["WATCHDOG=1"]
        if status_text != self._last_status_text:
            lines.append("STATUS=" + " ".join(status_text.split())[:1000])
        if self._send_notification("\n".join(lines)):
            self._last_status_text = status_text

    def notify_shutdown(self) -> None:
        """Notify systemd that the service is stopping."""
        self._send_notification("STOPPING=1")

    def _send_notification(self, message: str) -> bool:
        if self._address:
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket,
            ):
                notify_socket.setblocking(False)
                return bool(notify_socket.sendto(message.encode(errors="replace"), self._address))
        return False

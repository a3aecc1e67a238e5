"""The lock driver for a smart lock that a hub operates in response to published events."""

from collections.abc import Callable

from edgeface.drivers.lock import RelayLock


class _NullOutput:
    def set_active(self, active: bool) -> None:
        pass

    def close(self) -> None:
        pass


class HubLock(RelayLock):
    """Times each unlock as `RelayLock` does, but drives no pin.

    `get_connection_error` returns the reason that an unlock cannot reach the hub, or None. As the
    `fault_message`, it prevents logging an unlock or consuming one-time access during an outage.
    """

    def __init__(self, pulse_seconds: float) -> None:
        super().__init__(_NullOutput(), pulse_seconds)
        self.get_connection_error: Callable[[], str | None] = lambda: None

    @property
    def fault_message(self) -> str | None:
        return self.get_connection_error()

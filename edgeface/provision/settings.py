"""Application of setup options to door.toml, preserving all other lines and comments."""

import secrets
from dataclasses import asdict, dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

import tomlkit

from edgeface.access.rules import get_credential_kinds
from edgeface.common.errors import UsageError

RELAY_CHOICES = {
    "active-high": "a high level unlocks the door",
    "active-low": "a low level unlocks the door, as on most relay modules",
    "none": "no relay is wired yet: use a fake lock and drive no pin",
    "hub": "there is no relay: Home Assistant or another hub drives a smart lock",
}
# Default Wiegand GPIO pins, matching the documented wiring diagram.
_READER_PINS = {"d0": 23, "d1": 24}


@dataclass(frozen=True)
class BrokerOptions:
    """The connection settings of [mqtt]."""

    host: str
    port: int
    tls: bool
    username: str | None
    password: str | None = field(default=None, repr=False)


def parse_broker_url(url: str) -> BrokerOptions:
    """Parse mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS. Errors do not quote `url`."""
    expected_format = "the broker must be mqtt://USER@HOST[:PORT], or mqtts://... for TLS"
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise UsageError(f"{expected_format}; its host or port is invalid") from None
    if parts.scheme not in ("mqtt", "mqtts") or not parts.hostname or parts.path.strip("/"):
        raise UsageError(f"{expected_format}; it has another scheme, no host, or a path")
    if parts.password is not None:
        raise UsageError(f"{expected_format}; omit the password, which `setup` prompts for")
    uses_tls, username = parts.scheme == "mqtts", unquote(parts.username or "") or None
    return BrokerOptions(parts.hostname, port or (8883 if uses_tls else 1883), uses_tls, username)


@dataclass(frozen=True)
class SetupOptions:
    """The settings that `setup` prompts for. None leaves a setting unchanged."""

    mode: str | None = None
    relay: str | None = None
    relay_pin: int | None = None
    camera: str | None = None
    name: str | None = None
    broker: BrokerOptions | None = None


def apply_setup_options(text: str, options: SetupOptions) -> str:
    """Return the door.toml content `text` with `options` applied."""
    document = tomlkit.parse(text.removeprefix("\ufeff"))

    def update_section(section: str, **values: Any) -> None:
        for key, value in values.items():
            if value is not None:
                document.setdefault(section, tomlkit.table())[key] = value

    update_section("door", name=options.name, mode=options.mode)
    update_section("camera", source=options.camera)
    update_section("lock", pin=options.relay_pin)
    if options.relay == "none":
        update_section("lock", driver="fake")
    elif options.relay == "hub":
        update_section("lock", driver="hub")
    elif options.relay:
        update_section("lock", driver="relay", active_low=options.relay == "active-low")
    if options.broker:
        for key in ("username", "password"):  # one broker's credentials must not be sent to another
            document.get("mqtt", {}).pop(key, None)
        update_section("mqtt", **asdict(options.broker))
    has_hub_lock = document.get("lock", {}).get("driver") == "hub"
    if has_hub_lock and "mqtt" in document and "secret" not in document.get("mqtt", {}):
        update_section("mqtt", secret=secrets.token_urlsafe(24))
    if get_credential_kinds(options.mode) and "reader" not in document:
        update_section("reader", **_READER_PINS)
    if options.mode == "face+phone" and "mqtt" in document:
        update_section("mqtt", arrivals=True)
    return tomlkit.dumps(document)

"""The integration sections of door.toml: [mqtt], [[webhook]] and [monitor]."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from edgeface.config.section import ConfigSection, Port, Text, is_loopback

EventType = Literal[
    "unlock",
    "late_unlock",
    "deny",
    "alarm",
    "seen",
    "lock",
    "lockdown",
    "resume",
    "arrive",
    "problem",
]


class MqttConfig(ConfigSection, frozen=True):
    """The [mqtt] section: the broker connection, and the commands that publishers may send."""

    host: Text
    port: Port | None = None
    tls: bool | None = None
    ca_file: Path | None = None
    username: Text | None = None
    password: Text | None = None
    id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,64}\Z")] | None = None
    prefix: Annotated[str, Meta(pattern=r"^[\w-]{1,64}(/[\w-]{1,64}){0,5}\Z")] = "edgeface"
    discovery_prefix: Annotated[str, Meta(pattern=r"^[\w/-]{0,64}\Z")] = "homeassistant"
    # Longer than a webhook's: every subscriber sees the signatures, and can guess offline.
    secret: Annotated[str, Meta(min_length=32, max_length=1000)] | None = None
    remote_unlock: bool = False
    confirmations: bool = False
    arrivals: bool = False
    scan: bool = False
    hold_minutes: Annotated[int, Meta(ge=1, le=1440)] = 60
    peers: tuple[Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{64}\Z")], ...] = ()

    def __post_init__(self) -> None:
        if "/" in self.host or self.host.count(":") == 1:
            raise ValueError(
                "host must be a host name or IP address only, but contains "
                f"{'/' if '/' in self.host else ':'!r}; set the port in `port`"
            )
        if self.tls is False and self.ca_file:
            raise ValueError(
                f"`ca_file` requires TLS, got `tls = false` with ca_file {self.ca_file}; "
                "remove either `ca_file` or `tls = false`"
            )
        # Home Assistant would evaluate braces in a blueprint input as a template.
        if self.secret and not re.fullmatch("[A-Za-z0-9_-]+", self.secret):
            raise ValueError(
                "`secret` may contain only letters, digits, _ and -; "
                "generate one with `openssl rand -hex 16`"
            )
        if self.password and not self.username:
            raise ValueError("`password` requires `username`, which is missing or empty")

    @property
    def uses_tls(self) -> bool:
        """The value of `tls`; by default true with a `ca_file` or a non-loopback `host`."""
        if self.tls is None:
            return self.ca_file is not None or not is_loopback(self.host)
        return self.tls

    @property
    def accepts_arrivals(self) -> bool:
        """Whether ARRIVE commands, which report the presence of a person's phone, are accepted."""
        return self.arrivals or self.remote_unlock

    @property
    def accepts_confirmations(self) -> bool:
        """Whether CONFIRM commands, the second factor of a recognised face, are accepted."""
        return self.confirmations or self.remote_unlock

    @property
    def accepts_scans(self) -> bool:
        """Whether SCAN commands, which act as the scan button, are accepted."""
        return self.scan or self.remote_unlock


class WebhookConfig(ConfigSection, frozen=True):
    """One [[webhook]] section. `url` may contain a token, so messages must not quote it."""

    url: Text
    secret: Annotated[str, Meta(min_length=16, max_length=1000)]
    ca_file: Path | None = None
    tls: bool = True
    events: tuple[EventType, ...] = ("unlock", "late_unlock", "deny", "alarm")

    def __post_init__(self) -> None:
        url_parts = urlsplit(self.url)
        if (
            url_parts.scheme not in ("http", "https")
            or not url_parts.hostname
            or url_parts.port == 0
        ):
            if url_parts.scheme not in ("http", "https"):
                defect = "a scheme other than http or https"
            else:
                defect = "port 0" if url_parts.hostname else "no host name"
            raise ValueError(f"url must have the form https://host/path; `url` has {defect}")
        if url_parts.username or not re.fullmatch("[!-~]+", self.url):
            defect = "a user name" if url_parts.username else "an unencoded character"
            raise ValueError(
                "url must not contain credentials, and must percent-encode spaces and non-ASCII "
                f"characters; `url` has {defect}"
            )
        if url_parts.scheme == "http" and self.tls and not is_loopback(url_parts.hostname):
            raise ValueError(
                "a non-loopback url requires TLS; use https://, or add `tls = false` to send "
                f"names and times unencrypted to {url_parts.hostname[:40]!r}"
            )
        if "late_unlock" in self.events and "unlock" not in self.events:
            raise ValueError(
                f'"late_unlock" requires "unlock" in `events`, got {list(self.events)}'
            )
        if url_parts.scheme == "https" and not self.tls:
            raise ValueError("`tls = false` requires an http:// url, got https://")


class MonitorConfig(ConfigSection, frozen=True):
    """The [monitor] section: the listen address of the unauthenticated /metrics and /health."""

    listen: Text = "127.0.0.1"
    port: Port = 9464

    def __post_init__(self) -> None:
        # A host name would need a DNS lookup, which would block the event loop.
        try:
            ipaddress.ip_address(self.listen)
        except ValueError:
            raise ValueError(
                f"listen must be an IP address, got {self.listen[:40]!r}; "
                'use "0.0.0.0" for all interfaces'
            ) from None

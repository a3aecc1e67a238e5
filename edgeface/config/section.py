"""The base class and field types of the door.toml sections."""

import ipaddress
from typing import Annotated

import msgspec
from msgspec import Meta

Port = Annotated[int, Meta(ge=1, le=65535)]
Text = Annotated[str, Meta(min_length=1, max_length=1000)]


def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address, without a DNS lookup."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class ConfigSection(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Base class of the sections. It rejects unknown keys, so that typos are not ignored."""

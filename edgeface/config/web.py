"""The schema and validation of the [web] section of door.toml."""

from pathlib import Path

from edgeface.config.section import ConfigSection, Port, Text, is_loopback


class WebConfig(ConfigSection, frozen=True):
    """The listen address, TLS certificate and accepted host names of the door's web page."""

    listen: Text = "127.0.0.1"
    port: Port = 8080
    cert_file: Path | None = None
    key_file: Path | None = None
    hostnames: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError(
                "TLS requires both `cert_file` and `key_file`, got only "
                f"`{'cert_file' if self.cert_file else 'key_file'}`"
            )
        if self.cert_file is None and not is_loopback(self.listen):
            raise ValueError(
                f"non-loopback listen address {self.listen[:40]!r} requires TLS; "
                "set `cert_file` and `key_file`"
            )

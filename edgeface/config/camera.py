"""The schema and validation of the [camera] section of door.toml."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from edgeface.config.section import ConfigSection, Text

FrameFraction = Annotated[float, Meta(ge=0, le=1)]


class CameraConfig(ConfigSection, frozen=True):
    """The [camera] section. `source` may contain a password, so errors must not quote it."""

    source: Text | Annotated[int, Meta(ge=0, le=999)]
    width: Annotated[int, Meta(ge=160, le=4096)] = 640
    height: Annotated[int, Meta(ge=120, le=4096)] = 480
    fps: Annotated[float, Meta(ge=1, le=60)] = 10.0
    rotate: Literal[0, 90, 180, 270] = 0
    ca_file: Path | None = None
    verify_certificate: bool = True
    # Detection region (left, top, right, bottom) as fractions of the frame.
    zone: tuple[FrameFraction, ...] = (0.0, 0.0, 1.0, 1.0)
    # Minimum face size in pixels; 0 disables the filter.
    min_face_size: Annotated[int, Meta(ge=0, le=4096)] = 0

    def __post_init__(self) -> None:
        if len(self.zone) != 4 or self.zone[0] >= self.zone[2] or self.zone[1] >= self.zone[3]:
            raise ValueError(
                "zone must be [left, top, right, bottom] as fractions of the frame, "
                f"with left < right and top < bottom, got {list(self.zone)}"
            )
        if "\0" in str(self.source):
            raise ValueError(
                "source must not contain a null character, "
                f"found one at index {str(self.source).index(chr(0))}"
            )
        if self.source_type == "recording" and "://" in str(self.source):
            raise ValueError(
                "a source URL must start with rtsp://, rtsps://, http:// or https://; "
                "`source` in [camera] has an unsupported scheme"
            )
        uses_tls = str(self.source).startswith(("rtsps://", "https://"))
        if (uses_tls or self.source_type == "http") and not _has_valid_address(str(self.source)):
            raise ValueError(
                "`source` has no valid host and port; "
                "in a password, write @ / # ? [ ] as %40 %2F %23 %3F %5B %5D"
            )
        if self.ca_file and not (uses_tls and self.verify_certificate):
            raise ValueError(
                "`ca_file` requires an rtsps:// or https:// source and `verify_certificate = true` "
                f"(`ca_file` is {self.ca_file}, but "
                + ("`verify_certificate` is false)" if uses_tls else "`source` has no TLS)")
            )

    @property
    def source_type(self) -> Literal["ribbon", "usb", "rtsp", "http", "recording"]:
        """The camera type that `source` selects."""
        source = str(self.source)
        if source.lower() == "ribbon":
            return "ribbon"
        if re.match(r"[0-9]{1,3}\Z|/dev/(?!shm/)", source):
            return "usb"
        if source.startswith(("http://", "https://")):
            return "http"
        return "rtsp" if source.startswith(("rtsp://", "rtsps://")) else "recording"


def _has_valid_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool((parts.hostname or "").encode("idna")) and parts.port != 0
    except ValueError:  # not re-raised: the error message may quote part of the password
        return False

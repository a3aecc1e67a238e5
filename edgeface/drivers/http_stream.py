"""An HTTP client for a camera's MJPEG stream, with Basic and Digest authentication."""

import functools
import http.client
import re
import time
import urllib.error
import urllib.request
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from edgeface.drivers.camera_tls import connect_camera
from edgeface.drivers.gpio_interfaces import HardwareError
from edgeface.drivers.mjpeg import MAX_FRAME_BYTES, MAX_SIDE_PIXELS, split_jpegs

_STREAM_TYPE_PATTERN = re.compile(r"application/octet-stream|video/.*jpe?g")
_GO2RTC_HINT = "for go2rtc, use rtsp://HOST:8554/NAME or /api/stream.mjpeg?src=NAME"


def stream_jpegs(
    url: str, ca_file: Path | None, verify_certificate: bool, timeouts_seconds: tuple[float, float]
) -> Generator[bytes]:
    """Yield the JPEG frames at `url`, then raise `HardwareError`, which never quotes `url`.

    `timeouts_seconds` is (timeout per socket operation, timeout per frame).
    `ca_file` and `verify_certificate` are passed to `connect_camera`.
    """
    socket_timeout_seconds, frame_timeout_seconds = timeouts_seconds
    try:
        response = _open_response(url, ca_file, verify_certificate, socket_timeout_seconds)
    except (HardwareError, OSError, ValueError, http.client.HTTPException) as error:
        raise HardwareError(f"cannot open the HTTP stream: {_describe_error(error)}") from None
    deadline, cause = time.monotonic() + frame_timeout_seconds, "the connection was closed"

    def read_chunks() -> Iterator[bytes]:
        while chunk := response.read1(2**16):
            if time.monotonic() > deadline:
                raise HardwareError(
                    f"no JPEG frame within {MAX_SIDE_PIXELS} pixels a side and "
                    f"{MAX_FRAME_BYTES >> 20} MB arrived for {frame_timeout_seconds:g} s"
                )
            yield chunk

    with response:
        _require_live_stream(response.headers)
        try:
            for jpeg in split_jpegs(read_chunks()):
                yield jpeg
                deadline = time.monotonic() + frame_timeout_seconds
        except (HardwareError, OSError, ValueError, http.client.HTTPException) as error:
            cause = _describe_error(error)
    raise HardwareError(f"the HTTP stream stopped: {cause}")


def _require_live_stream(headers: http.client.HTTPMessage) -> None:
    """Raise `HardwareError` unless `headers` describe a live stream; a file could be a replay."""
    content_type = headers.get_content_type()
    if content_type.startswith("multipart/"):
        return
    if "Content-Length" in headers or not _STREAM_TYPE_PATTERN.fullmatch(content_type):
        raise HardwareError(
            f"`source` in [camera] is not a live MJPEG stream, but a file or stream of type "
            f"{content_type[:40]!r}; {_GO2RTC_HINT}"
        )


class _CameraHttpsConnection(http.client.HTTPConnection):
    default_port = http.client.HTTPS_PORT

    def __init__(self, tls_settings: tuple[Path | None, bool], host: str, timeout: float) -> None:
        super().__init__(host, timeout=timeout)
        self._tls_settings, self._timeout_seconds = tls_settings, timeout

    def connect(self) -> None:
        address = (self.host, self.port)
        self.sock = connect_camera(address, *self._tls_settings, self._timeout_seconds).tls_socket


class _CameraHttpHandler(urllib.request.HTTPHandler):
    """Opens http:// and https:// URLs."""

    https_request = urllib.request.HTTPHandler.http_request

    def __init__(self, ca_file: Path | None, verify_certificate: bool) -> None:
        super().__init__()
        self._create_connection: Any = functools.partial(
            _CameraHttpsConnection, (ca_file, verify_certificate)
        )

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(self._create_connection, request)


class _ChallengeResponseCloser(urllib.request.BaseHandler):
    """Closes a 401 response, which urllib's authentication handlers leave open."""

    handler_order = urllib.request.HTTPDigestAuthHandler.handler_order - 1

    def http_error_401(
        self, _request: object, response: http.client.HTTPResponse, *_: object
    ) -> None:
        response.close()


def _open_response(
    url: str, ca_file: Path | None, verify_certificate: bool, timeout_seconds: float
) -> http.client.HTTPResponse:
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    if parts.username is not None:
        passwords.add_password(None, origin, unquote(parts.username), unquote(parts.password or ""))
    # Without redirect and proxy handlers, the credentials go only to `origin`.
    opener = urllib.request.OpenerDirector()
    for handler in (
        _CameraHttpHandler(ca_file, verify_certificate),
        _ChallengeResponseCloser(),
        urllib.request.HTTPDigestAuthHandler(passwords),
        urllib.request.HTTPBasicAuthHandler(passwords),
        urllib.request.HTTPErrorProcessor(),
        urllib.request.HTTPDefaultErrorHandler(),
    ):
        opener.add_handler(handler)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    response: http.client.HTTPResponse = opener.open(
        origin + quote(target, safe="%/?&=:@!$'()*+,;[]"), timeout=timeout_seconds
    )
    return response


def _describe_error(error: BaseException) -> str:
    """Return the cause of `error` without the URL, which HTTP library messages may quote."""
    match error:
        case urllib.error.HTTPError(code=status_code):
            error.close()
            if status_code in (401, 403):
                return f"status {status_code}; check the user name and password in `source`"
            is_redirect = 300 <= status_code < 400
            return f"status {status_code}" + ("; redirects are not followed" if is_redirect else "")
        case urllib.error.URLError(reason=BaseException() as reason):
            return _describe_error(reason)
        case HardwareError():
            return str(error)
        case TimeoutError():
            return "timed out"
    return getattr(error, "strerror", None) or type(error).__name__

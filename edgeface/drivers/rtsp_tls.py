"""Certificate verification for rtsps:// cameras, which OpenCV opens through FFmpeg."""

import contextlib
import select
import socket
import ssl
import threading
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from edgeface.drivers.camera_tls import connect_camera
from edgeface.drivers.gpio_interfaces import HardwareError

_DEFAULT_PORT = 322
_DEBIAN_CA_FILE = Path("/etc/ssl/certs/ca-certificates.crt")


@contextlib.contextmanager
def open_tls_endpoint(
    url: str, ca_file: Path | None, verify_certificate: bool, timeout_seconds: float
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the URL and the options with which FFmpeg opens the rtsps:// `url`.

    FFmpeg gives no reason for a failed handshake, so `connect_camera` connects first. FFmpeg cannot
    pin a certificate either, so a pinned connection is relayed to it through a loopback port.
    """
    if not verify_certificate:
        yield url, {"tls_verify": "0"}
        return
    parts = urlsplit(url)
    address = (parts.hostname or "", parts.port or _DEFAULT_PORT)
    try:
        tls_socket, is_pinned = connect_camera(address, ca_file, True, timeout_seconds)
    except HardwareError as error:
        raise HardwareError(f"cannot open the RTSP stream: {error}") from error
    if not is_pinned:
        tls_socket.close()
        # The OpenSSL inside OpenCV's wheel may not locate the system's CA bundle.
        ca_file = ca_file or Path(ssl.get_default_verify_paths().cafile or _DEBIAN_CA_FILE)
        yield url, {"tls_verify": "1"} | ({"ca_file": str(ca_file)} if ca_file.is_file() else {})
        return
    with tls_socket, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(timeout_seconds)
        relay_thread = threading.Thread(
            target=_relay_connection,
            args=(listener, tls_socket, timeout_seconds),
            name="rtsps relay",
            daemon=True,
        )
        relay_thread.start()
        userinfo = "".join(parts.netloc.rpartition("@")[:2])
        netloc = f"{userinfo}127.0.0.1:{listener.getsockname()[1]}"
        try:
            yield parts._replace(scheme="rtsp", netloc=netloc).geturl(), {"rtsp_transport": "tcp"}
        finally:
            relay_thread.join(timeout_seconds)


def _relay_connection(
    listener: socket.socket, tls_socket: ssl.SSLSocket, timeout_seconds: float
) -> None:
    """Copy data between `tls_socket` and the first client of `listener` until either closes."""
    with contextlib.suppress(OSError, ValueError), listener.accept()[0] as client:
        listener.close()
        while True:
            for source in select.select([client, tls_socket], [], [])[0]:
                source.setblocking(False)
                try:
                    # The buffer size exceeds a TLS record, so OpenSSL retains no unread data.
                    data = source.recv(2**16)
                except ssl.SSLWantReadError:
                    continue
                if not data:
                    return
                destination = tls_socket if source is client else client
                destination.settimeout(timeout_seconds)
                destination.sendall(data)

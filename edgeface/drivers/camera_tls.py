"""TLS connections to network cameras, whose certificate is verified or pinned."""

import base64
import socket
import ssl
from pathlib import Path
from typing import NamedTuple

from edgeface.drivers.gpio_interfaces import HardwareError
from edgeface.drivers.tls import create_client_context


class CameraTlsConnection(NamedTuple):
    """A camera's TLS socket. `is_pinned` is true if `ca_file` contains its certificate."""

    tls_socket: ssl.SSLSocket
    is_pinned: bool


def connect_camera(
    address: tuple[str, int], ca_file: Path | None, verify_certificate: bool, timeout_seconds: float
) -> CameraTlsConnection:
    """Connect to `address`, a host and port. Raises `HardwareError` with the cause.

    A certificate that is itself in `ca_file` is pinned: it is accepted whatever its names, issuer
    and validity period. Any other is verified against `ca_file`, or else the system's CAs.
    """
    context = create_client_context(ca_file)
    try:
        if ca_file or not verify_certificate:
            unverified_context = create_client_context(ca_file)
            unverified_context.check_hostname = False
            unverified_context.verify_mode = ssl.CERT_NONE
            tls_socket = _open_tls_socket(address, unverified_context, timeout_seconds)
            is_pinned = ca_file is not None and _contains_peer_certificate(ca_file, tls_socket)
            if is_pinned or not verify_certificate:
                return CameraTlsConnection(tls_socket, is_pinned)
            tls_socket.close()
        return CameraTlsConnection(_open_tls_socket(address, context, timeout_seconds), False)
    except ssl.SSLCertVerificationError as error:
        raise HardwareError(
            f"{context.describe_verification_error(error)}, or pin the camera's own certificate"
        ) from error
    except OSError as error:
        raise HardwareError("the TLS handshake failed; check that the port serves TLS") from error


def _open_tls_socket(
    address: tuple[str, int], context: ssl.SSLContext, timeout_seconds: float
) -> ssl.SSLSocket:
    try:
        connection = socket.create_connection(address, timeout_seconds)
    except OSError as error:
        raise HardwareError(error.strerror or "timed out") from error
    with connection:
        return context.wrap_socket(connection, server_hostname=address[0])


def _contains_peer_certificate(ca_file: Path, tls_socket: ssl.SSLSocket) -> bool:
    encoded_certificate = base64.b64encode(tls_socket.getpeercert(binary_form=True) or b"")
    return b"-" + encoded_certificate + b"-" in b"".join(ca_file.read_bytes().split())

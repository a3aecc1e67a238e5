"""The HTTP server, with limits on the memory, connections and CPU that clients can consume."""

import logging
import queue
import socket
import ssl
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from cheroot import errors, server, wsgi
from cheroot.ssl.builtin import BuiltinSSLAdapter

from edgeface.drivers.cpu_throttle import CpuThrottle
from edgeface.web.common.request_security import MAX_FORM_BYTES

WsgiApp = Callable[[dict[str, Any], Any], Iterable[bytes]]
_HTTPS_REQUIRED_RESPONSE = b"HTTP/1.0 400 Bad Request\r\n\r\nTLS is required: use https://\n"
log = logging.getLogger(__name__)


class _DeferredHandshakeAdapter(BuiltinSSLAdapter):
    """Defers the TLS handshake to a worker thread.

    cheroot performs it in the accept loop, where one idle client would block all others.
    """

    def wrap(self, sock: socket.socket) -> tuple[ssl.SSLSocket, dict[str, str]]:
        try:
            tls_socket = self.context.wrap_socket(sock, True, do_handshake_on_connect=False)
        except OSError as error:
            raise errors.FatalSSLAlert(str(error)) from error
        return tls_socket, {"wsgi.url_scheme": "https"}


class _ThrottledConnection(server.HTTPConnection):
    """A connection that applies the CPU throttle and performs the deferred TLS handshake."""

    def communicate(self) -> bool:
        self.server.throttle_cpu()
        if isinstance(self.socket, ssl.SSLSocket) and self.socket.version() is None:
            try:
                # Call socket.socket directly to bypass TLS, and detect a plain HTTP request.
                if socket.socket.recv(self.socket, 4096, socket.MSG_PEEK)[:1].isalpha():
                    socket.socket.recv(self.socket, 4096)
                    socket.socket.sendall(self.socket, _HTTPS_REQUIRED_RESPONSE)
                    return False
                self.socket.do_handshake()
            except OSError:
                return False
        return bool(super().communicate())  # type: ignore[no-untyped-call]

    def close(self) -> None:
        super().close()
        # After a client disconnects mid-response, the finaliser of `wfile` would flush to a closed
        # socket.
        self.wfile.raw.close()


def _wrap_with_body_drain(app: WsgiApp) -> WsgiApp:
    """Wrap `app` so that an unread request body is discarded in chunks.

    cheroot reads the remainder of a rejected upload in one call, which could exhaust memory.
    """

    def call_app(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        def drain_and_start_response(status: str, *response_args: Any) -> Any:
            # After a 413, cheroot closes the connection without reading the body.
            while not status.startswith("413") and environ["wsgi.input"].read(2**16):
                pass
            return start_response(status, *response_args)

        return app(environ, drain_and_start_response)

    return call_app


class BoundedWsgiServer(wsgi.Server):
    """A threaded WSGI server with bounded request sizes and connection queues."""

    ConnectionClass = _ThrottledConnection
    max_request_header_size = MAX_FORM_BYTES
    expiration_interval = 0.2

    def __init__(
        self,
        app: WsgiApp,
        address: tuple[str, int],
        certificate: tuple[Path, Path] | None,
        *,
        max_body_bytes: int = MAX_FORM_BYTES,
        thread_count: int = 8,
        timeout_seconds: int = 5,
        cpu_throttle: CpuThrottle | None = None,
    ) -> None:
        """Configure the server for `app` at the (host, port) `address`.

        `certificate` is (certificate file, key file), or None for plain HTTP. `cpu_throttle`
        prevents CPU starvation of the door service by the server's threads.
        """
        super().__init__(
            address,
            _wrap_with_body_drain(app),
            numthreads=thread_count,
            server_name="edgeface",
            request_queue_size=4 * thread_count,
            timeout=timeout_seconds,
            shutdown_timeout=1,
            accepted_queue_size=2 * thread_count,
            accepted_queue_timeout=1,
        )
        self.max_request_body_size = max_body_bytes
        self._cpu_throttle = cpu_throttle
        if certificate:
            self.ssl_adapter = _DeferredHandshakeAdapter(str(certificate[0]), str(certificate[1]))

    def throttle_cpu(self) -> None:
        """Sleep if the calling thread has exceeded the limit of `cpu_throttle`."""
        if self._cpu_throttle:
            self._cpu_throttle.limit_cpu_share()

    def process_conn(self, conn: server.HTTPConnection) -> None:
        self.throttle_cpu()
        try:
            self.requests.put(conn)
        except queue.Full:
            # Otherwise cheroot queues connections without limit, exhausting file descriptors.
            conn.close()

    def error_log(self, msg: str = "", level: int = 20, traceback: bool = False) -> None:
        """Log `msg` at debug level, so that client connection errors cannot flood the journal."""
        self.throttle_cpu()
        log.debug("%s", msg)

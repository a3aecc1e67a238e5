"""HTTP server for /metrics (Prometheus) and /health. Neither contains personal data."""

import socket
import socketserver
import threading
import time
from collections import Counter
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from edgeface.config.integrations import MonitorConfig
from edgeface.drivers.cpu_throttle import CpuThrottle
from edgeface.service.messages import PublishedEvent, Status
from edgeface.service.metrics import DoorMetricsCollector

STALL_TIMEOUT_SECONDS = 10.0  # the event loop updates the status twice a second
BIND_RETRY_SECONDS = 10.0
MAX_CONNECTIONS = 4


class MetricsExporter:
    """Serves the last reported status, so that no HTTP request blocks on the event loop."""

    def __init__(self, config: MonitorConfig) -> None:
        self._address = config.listen, config.port
        self._last_report: tuple[float, Status] | None = None
        self._event_counts: Counter[tuple[str, str]] = Counter()
        self._server: _MetricsServer | None = None
        self._next_bind_time = 0.0
        self.error_message: str | None = None

    def handle_event(self, event: PublishedEvent) -> None:
        self._event_counts[event.event_type, event.code] += 1

    def update_status(self, status: Status) -> None:
        now = time.monotonic()
        self._last_report = now, status
        # Retry the bind: a port in use or an unassigned address must not stop the service.
        if self._server is None and now >= self._next_bind_time:
            self._next_bind_time = now + BIND_RETRY_SECONDS
            try:
                self._server, self.error_message = _MetricsServer(self._address, self), None
            except OSError as error:
                host, port = self._address
                self.error_message = (
                    f"[monitor] cannot listen on {host} port {port}: {error.strerror}"
                )

    def close(self) -> None:
        """Stop the HTTP server, if it is listening."""
        if self._server:
            self._server.close()

    def build_response(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        """Return the HTTP status, content type and body for `path`."""
        assert self._last_report is not None
        report_time, status = self._last_report
        # Expose only component names: a problem message may contain a path or a host name.
        faulty_components = sorted(status.problems)
        if time.monotonic() - report_time > STALL_TIMEOUT_SECONDS:
            faulty_components.append("loop")
        if path == "/health":
            body = (
                msgspec.json.encode(
                    {"healthy": not faulty_components, "problems": faulty_components}
                )
                + b"\n"
            )
            http_status = HTTPStatus.SERVICE_UNAVAILABLE if faulty_components else HTTPStatus.OK
            return http_status, "application/json", body
        if path == "/metrics":
            body = generate_latest(
                DoorMetricsCollector(status, faulty_components, self._event_counts.copy())
            )
            return HTTPStatus.OK, CONTENT_TYPE_PLAIN_0_0_4, body
        return HTTPStatus.NOT_FOUND, "text/plain", b"try /metrics or /health\n"


class _MetricsServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, address: tuple[str, int], exporter: MetricsExporter) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, _MetricsRequestHandler)
        self.exporter = exporter
        self._connection_semaphore = threading.BoundedSemaphore(MAX_CONNECTIONS)
        self._cpu_throttle = CpuThrottle()
        threading.Thread(target=self.serve_forever, name="monitor", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._cpu_throttle.limit_cpu_share()
        return self._connection_semaphore.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._connection_semaphore.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Suppress the traceback for a failed `request`, e.g. if `client_address` disconnects."""


class _MetricsRequestHandler(BaseHTTPRequestHandler):
    server: _MetricsServer
    timeout = 5

    def do_HEAD(self) -> None:
        self._send_headers()

    def do_GET(self) -> None:
        self.wfile.write(self._send_headers())

    def _send_headers(self) -> bytes:
        http_status, content_type, body = self.server.exporter.build_response(
            self.path.partition("?")[0]
        )
        self.send_response_only(http_status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        return body

    def log_message(self, format: str, *args: Any) -> None:
        """Discard the log message `format`, so that scrapes are not written to the journal."""

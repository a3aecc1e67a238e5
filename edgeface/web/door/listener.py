"""Runs the web server in a thread of the door service."""

import threading

from edgeface.config.schema import Config
from edgeface.config.web import WebConfig
from edgeface.drivers.cpu_throttle import CpuThrottle
from edgeface.service.messages import PublishedEvent, Status
from edgeface.service.request_dispatcher import RequestDispatcher
from edgeface.web.common.server import BoundedWsgiServer
from edgeface.web.door.app import create_app

_RETRY_INTERVAL_SECONDS = 5.0


class DoorWebServer:
    """The integration that serves the door's page.

    A port or certificate error is reported in `error_message` and retried; the door keeps running.
    """

    def __init__(
        self, config: Config, web_config: WebConfig, dispatcher: RequestDispatcher
    ) -> None:
        self._web_config = web_config
        self._app = create_app(config, web_config, dispatcher)
        self._lock = threading.Lock()
        self._close_requested = threading.Event()
        self._server: BoundedWsgiServer | None = None
        self.error_message: str | None = None
        threading.Thread(target=self._serve_requests, name="web", daemon=True).start()

    def handle_event(self, event: PublishedEvent) -> None:
        """Ignore `event`: the page reads events from the audit log."""

    def update_status(self, status: Status) -> None:
        """Ignore `status`: the page requests the status from the dispatcher on each load."""

    def close(self) -> None:
        """Stop the server and terminate its thread."""
        with self._lock:
            self._close_requested.set()
            if self._server:
                self._server.stop()

    def _serve_requests(self) -> None:
        web_config = self._web_config
        certificate = (
            (web_config.cert_file, web_config.key_file)
            if web_config.cert_file and web_config.key_file
            else None
        )
        while not self._close_requested.is_set():
            try:
                with self._lock:
                    server = BoundedWsgiServer(
                        self._app,
                        (web_config.listen, web_config.port),
                        certificate,
                        cpu_throttle=CpuThrottle(),
                    )
                    server.prepare()
                    self._server, self.error_message = server, None
                server.serve()
            except OSError as error:
                self.error_message = (
                    f"cannot start the web server; check port {web_config.port}, "
                    f"cert_file and key_file in [web]: {error}"
                )
            self._close_requested.wait(_RETRY_INTERVAL_SECONDS)

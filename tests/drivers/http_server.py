"""A loopback HTTP or HTTPS server for the tests of network clients."""

import contextlib
import threading
from http.server import ThreadingHTTPServer


@contextlib.contextmanager
def run_http_server(handler_class, tls_context=None):
    """Serve `handler_class` on a background thread, and yield the port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler_class) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()

"""Delivery of HMAC-signed events by HTTP POST from a background thread."""

import contextlib
import hmac
import http.client
import queue
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from edgeface.drivers.tls import create_client_context

SIGNATURE_HEADER = "X-Edgeface-Signature"
# TTL of a queued event, so that a receiver does not act on a stale event.
EVENT_TTL_SECONDS = 10.0
RETRY_INTERVAL_SECONDS = 30.0
MAX_LATE_EVENTS = 1000  # beyond this, the oldest are dropped
_HTTP_TIMEOUT_SECONDS = 5.0
_TRANSIENT_CLIENT_ERRORS = (408, 429)

type BodyEncoder = Callable[[], bytes]


class _PostResult(NamedTuple):
    error_message: str | None  # None for a 2xx response
    is_rejected: bool = False  # a 4xx response, which a retry would not change


class WebhookClient:
    """A client for one webhook URL. `error_message` is set until a POST succeeds."""

    def __init__(self, url: str, secret: str, ca_file: Path | None) -> None:
        self._url = urlsplit(url)
        self._secret = secret.encode()
        self._tls_context = create_client_context(ca_file) if self._url.scheme == "https" else None
        self._queue: queue.Queue[tuple[float, bytes, BodyEncoder | None]] = queue.Queue(100)
        self._late_encoders: deque[BodyEncoder] = deque(maxlen=MAX_LATE_EVENTS)
        self._undelivered_by_key: dict[str, bytes] = {}
        self._mutex = threading.Lock()
        self._stop_event = threading.Event()
        self.error_message: str | None = None
        threading.Thread(target=self._run_delivery_loop, name="webhook", daemon=True).start()

    def enqueue_event(self, body: bytes, late_encoder: BodyEncoder | None = None) -> None:
        """Queue `body`. It is dropped if the queue is full, or after `EVENT_TTL_SECONDS`.

        It is then retried until the receiver accepts or rejects it, with a body that
        `late_encoder` returns on the delivery thread at each attempt.
        """
        try:
            self._queue.put_nowait((time.monotonic() + EVENT_TTL_SECONDS, body, late_encoder))
        except queue.Full:
            self._keep_late_encoder(late_encoder)

    def send_event_until_delivered(self, key: str, body: bytes) -> None:
        """Retry `body` until it is delivered, or replaced by a later call with the same `key`."""
        with self._mutex:
            self._undelivered_by_key[key] = body
        self._notify_delivery_thread()

    def close(self) -> None:
        """Stop the delivery thread without waiting for it."""
        self._stop_event.set()
        self._notify_delivery_thread()

    def _notify_delivery_thread(self) -> None:
        self.enqueue_event(b"")

    def _run_delivery_loop(self) -> None:
        while not self._stop_event.is_set():
            with contextlib.suppress(queue.Empty):
                deadline, body, late_encoder = self._queue.get(timeout=RETRY_INTERVAL_SECONDS)
                if body and not self._deliver_before_deadline(body, deadline):
                    self._keep_late_encoder(late_encoder)
            self._retry_undelivered_events()
            self._retry_late_events()

    def _deliver_before_deadline(self, body: bytes, deadline: float) -> bool:
        retry_delay_seconds = 0.25
        while time.monotonic() < deadline and not self._stop_event.is_set():
            if self._attempt_delivery(body):
                return True
            self._stop_event.wait(retry_delay_seconds)
            retry_delay_seconds *= 2
        return False

    def _keep_late_encoder(self, late_encoder: BodyEncoder | None) -> None:
        if late_encoder:
            with self._mutex:
                self._late_encoders.append(late_encoder)

    def _is_idle(self) -> bool:
        # Queued events have priority over retries, because they expire.
        return self._queue.empty() and not self._stop_event.is_set()

    def _retry_late_events(self) -> None:
        while self._late_encoders and self._is_idle():
            late_encoder = self._late_encoders[0]
            result = self._post_body(late_encoder())
            # A receiver may reject an old `time`, which is not a fault of the webhook.
            if not result.is_rejected and not self._record_result(result):
                return
            with self._mutex:
                if self._late_encoders[0] is late_encoder:
                    self._late_encoders.popleft()

    def _retry_undelivered_events(self) -> None:
        for key, body in list(self._undelivered_by_key.items()):
            if not self._is_idle() or not self._attempt_delivery(body):
                return
            with self._mutex:
                if self._undelivered_by_key[key] is body:
                    del self._undelivered_by_key[key]

    def _attempt_delivery(self, body: bytes) -> bool:
        """POST `body`, update `error_message`, and return whether the POST succeeded."""
        return self._record_result(self._post_body(body))

    def _record_result(self, result: _PostResult) -> bool:
        error_message = result.error_message
        # The URL's path is omitted, because it often contains a secret.
        self.error_message = (
            error_message and f"the webhook to {self._url.hostname} failed: {error_message}"
        )
        return error_message is None

    def _post_body(self, body: bytes) -> _PostResult:
        # http.client ignores redirects and proxies, so events go only to the configured URL.
        host = self._url.netloc
        connection = (
            http.client.HTTPSConnection(
                host, timeout=_HTTP_TIMEOUT_SECONDS, context=self._tls_context
            )
            if self._tls_context
            else http.client.HTTPConnection(host, timeout=_HTTP_TIMEOUT_SECONDS)
        )
        request_target = (self._url.path or "/") + (
            f"?{self._url.query}" if self._url.query else ""
        )
        signature = "sha256=" + hmac.digest(self._secret, body, "sha256").hex()
        try:
            headers = {"Content-Type": "application/json", SIGNATURE_HEADER: signature}
            connection.request("POST", request_target, body, headers)
            status_code = connection.getresponse().status
        except ssl.SSLCertVerificationError as error:
            assert self._tls_context
            return _PostResult(self._tls_context.describe_verification_error(error))
        except ssl.SSLError as error:
            return _PostResult(
                f"{error.reason}; if the receiver has no TLS, use http:// and `tls = false`"
            )
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            return _PostResult(getattr(error, "strerror", None) or type(error).__name__)
        finally:
            connection.close()
        return _PostResult(
            None if 200 <= status_code < 300 else f"status {status_code}",
            400 <= status_code < 500 and status_code not in _TRANSIENT_CLIENT_ERRORS,
        )

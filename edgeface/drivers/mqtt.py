"""An MQTT 5 client that reconnects automatically and drops messages while disconnected."""

import contextlib
import hashlib
import logging
import ssl
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from edgeface.drivers.cpu_throttle import CpuThrottle
from edgeface.drivers.tls import TlsClientContext

MAX_PACKET_BYTES = 2**20
_KEEPALIVE_SECONDS = 15
# Without retainAsPublished, the broker clears the retain flag when it forwards to a subscriber.
_SUBSCRIBE_OPTIONS = SubscribeOptions(qos=0, noLocal=True, retainAsPublished=True)


class MqttMessage(NamedTuple):
    """A message received from the broker. `retained` is its MQTT retain flag."""

    topic: str
    payload: bytes
    retained: bool


@dataclass(slots=True)
class PublishReceipt:
    """Whether the broker has a message. "lost" means that the connection ended unconfirmed."""

    state: Literal["pending", "received", "lost"]


class MqttConnection:
    """The door's broker connection.

    "offline" is published to `availability_topic` on close, or as the last will if the process is
    killed. `credentials` is the username and password. `on_message` runs on the network thread.
    """

    def __init__(
        self,
        host: str,
        port: int,
        tls_context: TlsClientContext | None,
        credentials: tuple[str | None, str | None],
        availability_topic: str,
        subscriptions: Sequence[str],
        on_message: Callable[[MqttMessage], None],
    ) -> None:
        self._address = f"{host}:{port}"
        self._availability_topic = availability_topic
        self._subscriptions = subscriptions
        self._on_message = on_message
        self._error_message: str | None = "not connected yet"
        self._cpu_throttle = CpuThrottle()
        self._pending_receipts: deque[PublishReceipt] = deque()
        self._receipt_mutex = threading.Lock()
        self.connection_count = 0
        self._tls_context = tls_context
        # With a stable client id, a new connection replaces the stale session after a power loss.
        # Otherwise that session would time out and publish "offline" after the door reconnects.
        client_id = "edgeface" + hashlib.sha256(availability_topic.encode()).hexdigest()[:15]
        client = paho.Client(CallbackAPIVersion.VERSION2, client_id, protocol=paho.MQTTv5)
        self._client = client
        client.on_connect = self._handle_connect
        client.on_connect_fail = self._handle_connect_failure
        client.on_disconnect = self._handle_disconnect
        client.on_message = self._handle_message
        client.on_unsubscribe = self._handle_unsubscribe_ack
        client.suppress_exceptions = True  # a callback error must not kill the network thread
        client.enable_logger(logging.getLogger("paho"))
        client.reconnect_delay_set(1, 8)
        client.username_pw_set(*credentials)
        client.will_set(availability_topic, "offline", retain=True)
        if tls_context:
            client.tls_set_context(tls_context)
        connect_properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        connect_properties.MaximumPacketSize = MAX_PACKET_BYTES
        client.connect_async(
            host, port, _KEEPALIVE_SECONDS, clean_start=True, properties=connect_properties
        )

    def start_network_thread(self) -> None:
        """Start the network thread, which connects in the background."""
        self._client.loop_start()

    @property
    def error_message(self) -> str | None:
        """The connection error message, or None while connected."""
        return (
            self._error_message
            and f"no connection to the broker {self._address}: {self._error_message}"
        )

    def publish(
        self,
        topic: str,
        payload: bytes | str,
        *,
        retain: bool = False,
        expiry_seconds: int | None = None,
    ) -> None:
        """Publish `payload` to `topic` at QoS 0, if connected.

        A retained message expires after `expiry_seconds`.
        """
        properties = None
        if expiry_seconds is not None:
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.MessageExpiryInterval = expiry_seconds
        if self._error_message is None:
            self._client.publish(topic, payload, retain=retain, properties=properties)

    def publish_with_receipt(self, topic: str, payload: bytes) -> PublishReceipt:
        """Publish `payload` once to `topic`, which must not be one of the subscriptions."""
        with self._receipt_mutex:
            if self._error_message is not None:
                return PublishReceipt("lost")
            self._pending_receipts.append(receipt := PublishReceipt("pending"))
            self.publish(topic, payload)
            # QoS 0 has no acknowledgement, but packets are ordered, so the reply to this no-op
            # confirms the message.
            self._client.unsubscribe(topic)
        return receipt

    def publish_online_status(self) -> None:
        """Publish a retained "online" to the availability topic."""
        self.publish(self._availability_topic, "online", retain=True)

    def fetch_retained_messages(self, topic: str) -> None:
        """Subscribe to `topic`, so that the broker sends its retained message."""
        if self._error_message is None:
            self._client.subscribe(topic, options=_SUBSCRIBE_OPTIONS)

    def close(self) -> None:
        """Publish "offline" and disconnect."""
        # The network thread is not joined, as it may be blocked in a connection attempt.
        if self._error_message is None:
            offline_message = self._client.publish(self._availability_topic, "offline", retain=True)
            # If the connection is lost, the broker publishes the last will instead.
            with contextlib.suppress(RuntimeError):
                offline_message.wait_for_publish(1.0)
        self._client.disconnect()

    def _handle_connect(
        self, _client: Any, _userdata: Any, _flags: Any, reason: ReasonCode, _properties: Any
    ) -> None:
        if reason.is_failure:
            self._error_message = f"rejected with reason {str(reason)!r}"
            return
        self._client.subscribe([(topic, _SUBSCRIBE_OPTIONS) for topic in self._subscriptions])
        self._error_message = None
        self.connection_count += 1

    def _handle_connect_failure(self, *_: Any) -> None:
        # paho passes no exception, but runs this callback in an `except` block.
        error = sys.exception()
        error_message = getattr(error, "strerror", None) or "unreachable"
        # A broker without TLS refuses port 8883, and drops a TLS handshake on its plaintext port.
        if self._tls_context and isinstance(error, ssl.SSLCertVerificationError):
            error_message = self._tls_context.describe_verification_error(error)
        elif self._tls_context and isinstance(error, ConnectionError | ssl.SSLError | TimeoutError):
            error_message += (
                "; if the broker has no TLS, set `tls = false` in [mqtt] for plain MQTT"
            )
        self._error_message = error_message

    def _handle_disconnect(self, *_: Any) -> None:
        with self._receipt_mutex:
            self._error_message = self._error_message or "the connection was lost"
            while self._pending_receipts:
                self._pending_receipts.popleft().state = "lost"

    def _handle_unsubscribe_ack(self, *_: Any) -> None:
        if self._pending_receipts:
            self._pending_receipts.popleft().state = "received"

    def _handle_message(self, _client: Any, _userdata: Any, message: paho.MQTTMessage) -> None:
        self._on_message(MqttMessage(message.topic, bytes(message.payload), bool(message.retain)))
        self._cpu_throttle.limit_cpu_share()  # backpressure: the broker queues excess messages

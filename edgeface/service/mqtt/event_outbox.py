"""Publication of events to MQTT, with redelivery of those that an outage interrupted."""

from collections import deque
from pathlib import Path

from edgeface.drivers.mqtt import MqttConnection, PublishReceipt
from edgeface.service.late_events import build_late_event, read_erased_ids, redact_erased_person
from edgeface.service.messages import PublishedEvent
from edgeface.service.mqtt.event_signing import encode_event

MAX_UNCONFIRMED_EVENTS = 1000  # beyond this, the oldest are dropped


class MqttEventOutbox:
    """Publishes events to `topic`, and keeps each until the broker has received it.

    QoS 1 is not used, because the client and the broker would redeliver an `unlock` unchanged.
    """

    def __init__(
        self, connection: MqttConnection, topic: str, secret: str | None, state_dir: Path
    ) -> None:
        self._connection, self._topic, self._secret = connection, topic, secret
        self._state_dir = state_dir
        self._unconfirmed_events: deque[tuple[PublishedEvent, PublishReceipt]] = deque(
            maxlen=MAX_UNCONFIRMED_EVENTS
        )

    def publish_event(self, event: PublishedEvent) -> None:
        """Publish `event` if connected, and keep its late form for `resend_lost_events`."""
        self.resend_lost_events()  # preserves the order of events
        receipt = self._send_event(event)
        if late_event := build_late_event(event):
            self._unconfirmed_events.append((late_event, receipt))

    def resend_lost_events(self) -> None:
        """If connected, discard the events that the broker received, and resend the lost ones."""
        if self._connection.error_message:
            return
        events = self._unconfirmed_events
        has_lost_events = any(receipt.state == "lost" for _, receipt in events)
        erased_ids = read_erased_ids(self._state_dir) if has_lost_events else None
        for _ in range(len(events)):
            late_event, receipt = events.popleft()
            if has_lost_events and receipt.state == "lost":
                receipt = self._send_event(redact_erased_person(late_event, erased_ids))
            if receipt.state != "received":
                events.append((late_event, receipt))

    def _send_event(self, event: PublishedEvent) -> PublishReceipt:
        return self._connection.publish_with_receipt(self._topic, encode_event(event, self._secret))

"""Delivery of the door's events to a webhook."""

import functools
from pathlib import Path

import msgspec

from edgeface.access.decisions import DecisionAction
from edgeface.config.integrations import WebhookConfig
from edgeface.drivers.webhook import BodyEncoder, WebhookClient
from edgeface.service.late_events import build_late_event, read_erased_ids, redact_erased_person
from edgeface.service.messages import PublishedEvent, Status


class WebhookIntegration(WebhookClient):
    """An `EventListener` that posts the configured event types to one webhook."""

    def __init__(self, config: WebhookConfig, state_dir: Path) -> None:
        super().__init__(config.url, config.secret, config.ca_file)
        self._event_types, self._state_dir = config.events, state_dir

    def handle_event(self, event: PublishedEvent) -> None:
        if event.event_type in (DecisionAction.PROBLEM, DecisionAction.MENDED):
            if DecisionAction.PROBLEM in self._event_types:
                self.send_event_until_delivered(event.code, msgspec.json.encode(event))
        elif event.event_type in self._event_types:
            self.enqueue_event(msgspec.json.encode(event), self._create_late_encoder(event))

    def _create_late_encoder(self, event: PublishedEvent) -> BodyEncoder | None:
        # A receiver of only `unlock` may open a lock on any POST, so it gets no `late_unlock`.
        late_event = build_late_event(event)
        if late_event is None or late_event.event_type not in self._event_types:
            return None
        return functools.partial(self._encode_late_event, late_event)

    def _encode_late_event(self, late_event: PublishedEvent) -> bytes:
        if late_event.person_id:
            late_event = redact_erased_person(late_event, read_erased_ids(self._state_dir))
        return msgspec.json.encode(late_event)

    def update_status(self, status: Status) -> None:
        pass

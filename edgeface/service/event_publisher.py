"""Event publication to the listeners: MQTT, webhooks, the web page and the terminal."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime

from edgeface.access.audit_entry import AuditEntry, create_service_entry
from edgeface.access.decisions import AccessDecision
from edgeface.access.effective_access import EffectiveAccess
from edgeface.service.messages import (
    EventListener,
    PublishedEvent,
    SnapshotListener,
)


class EventPublisher:
    """Builds events and passes them to every listener.

    An event never contains a card number or an unrecognised face's closest candidate.
    """

    def __init__(self, door_name: str, listeners: Mapping[str, EventListener]) -> None:
        self._door_name = door_name
        self._listeners = listeners

    def publish_decision(
        self,
        decision: AccessDecision,
        access: EffectiveAccess | None = None,
        entry: AuditEntry | None = None,
        snapshot: bytes | None = None,
        unlock_seconds: int = 0,
    ) -> None:
        """Publish `decision`, with the person's `access` record and its audit `entry`, if any."""
        record = create_service_entry(
            decision.action, decision.message, decision.actor, decision.code
        )
        self.publish_record(
            record, entry, access, snapshot, decision.confirmable_event_id, unlock_seconds
        )

    def publish_record(
        self,
        record: AuditEntry,
        entry: AuditEntry | None,
        access: EffectiveAccess | None = None,
        snapshot: bytes | None = None,
        confirmable_event_id: str | None = None,
        unlock_seconds: int = 0,
    ) -> None:
        """Publish `record`, under `confirmable_event_id` if it is set.

        The JPEG `snapshot` is passed on only with an audit `entry` or a `confirmable_event_id`.
        """
        snapshot = snapshot if entry or confirmable_event_id else None
        event = PublishedEvent(
            id=confirmable_event_id or os.urandom(8).hex(),
            time=datetime.now(UTC).isoformat(timespec="milliseconds"),
            door=self._door_name,
            event_type=str(record.action),
            person=access.name if access else None,
            person_id=access.id if access else None,
            reason=record.reason,
            actor=record.actor,
            code=record.code or "",
            number=entry.number if entry else None,
            has_snapshot=bool(snapshot),
            is_confirmable=confirmable_event_id is not None,
            unlock_seconds=unlock_seconds,
        )
        for listener in self._listeners.values():
            if snapshot and isinstance(listener, SnapshotListener):
                listener.handle_snapshot(event, snapshot)
            listener.handle_event(event)

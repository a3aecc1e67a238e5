"""Events that are delivered after an outage of the broker or of a webhook's receiver."""

import contextlib
from pathlib import Path

from msgspec.structs import replace

from edgeface.access.decisions import DecisionAction
from edgeface.service.messages import PublishedEvent
from edgeface.storage.door import members
from edgeface.storage.door.database import DoorDatabase, StorageError

# A separate event type, so that no consumer that opens a lock on `unlock` acts on a late one.
LATE_UNLOCK_EVENT_TYPE = "late_unlock"


def build_late_event(event: PublishedEvent) -> PublishedEvent | None:
    """Return the form of `event` for delivery after an outage, or None if it is only transient."""
    if event.event_type in (DecisionAction.SEEN, DecisionAction.PROMPT):
        return None
    is_unlock = event.event_type == DecisionAction.UNLOCK
    return replace(
        event,
        event_type=LATE_UNLOCK_EVENT_TYPE if is_unlock else event.event_type,
        is_late=True,
        has_snapshot=False,
        is_confirmable=False,
    )


def read_erased_ids(state_dir: Path) -> set[str] | None:
    """Return the ids erased at the door in `state_dir`, or None if its database is unusable.

    It opens its own connection, so any thread may call it.
    """
    with contextlib.suppress(StorageError, OSError), DoorDatabase(state_dir, create=False) as db:
        return None if db.has_data_loss() else members.get_erased_ids(db)
    return None


def redact_erased_person(event: PublishedEvent, erased_ids: set[str] | None) -> PublishedEvent:
    """Return `event` without its person if they are in `erased_ids`, or if that is None."""
    if erased_ids is None or event.person_id in erased_ids:
        return replace(event, person=None, person_id=None)
    return event

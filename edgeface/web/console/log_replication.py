"""Replicates a door's audit log to the console database."""

from collections.abc import Container

from edgeface.protocol.client.door_client import DoorClient
from edgeface.storage.console import door_cache, events
from edgeface.storage.console.database import ConsoleDatabase


class AuditLogReplicator:
    """Replicates one door's audit log. Each batch and its cursor commit in one transaction."""

    def __init__(self, door_id: str) -> None:
        self._door_id = door_id
        self._redacted_ids: set[str] = set()

    def replicate_batch(
        self, db: ConsoleDatabase, client: DoorClient, erased_ids: Container[str]
    ) -> bool:
        """Copy the next batch of audit entries from `client` to `db`. Return whether more remain.

        Entries about `erased_ids` are redacted, even if the door has not received those erasures.
        """
        door_id, door_state = self._door_id, door_cache.read_door_state(db, self._door_id)
        batch = client.read_log(door_state.last_replicated_number, door_state.last_replicated_hash)
        if batch.entries or batch.has_diverged:
            last_entry = batch.entries[-1] if batch.entries else None
            if batch.has_diverged:
                events.detach_door_events(db, door_id)
            with db.open_transaction(durable=False):
                events.insert_door_entries(db, door_id, batch.entries)
                cursor_fields = {
                    "last_replicated_number": last_entry.number if last_entry else 0,
                    "last_replicated_hash": last_entry and last_entry.hash,
                }
                door_cache.update_door_state(db, door_id, **cursor_fields)
        erased_ids_in_batch = {
            entry.person for entry in batch.entries if entry.person and entry.person in erased_ids
        }
        if ids_to_redact := erased_ids_in_batch | (set(batch.erased_ids) - self._redacted_ids):
            events.redact_events(db, ids_to_redact, door_id)
            self._redacted_ids |= ids_to_redact.intersection(batch.erased_ids)
        events.delete_events_before_number(db, door_id, batch.first_number)
        return bool(batch.entries) and batch.entries[-1].number < batch.last_number

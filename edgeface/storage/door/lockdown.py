"""The lockdown state, which persists across restarts and restores until it is ended."""

from edgeface.access.audit_entry import AuditEntry
from edgeface.access.decisions import DecisionReason
from edgeface.storage.door import audit, schema
from edgeface.storage.door.database import DoorDatabase


def is_lockdown_active(db: DoorDatabase) -> bool:
    """Return whether `db` records an active lockdown."""
    return db.get_setting(schema.LOCKDOWN_KEY) is not None


def set_lockdown(db: DoorDatabase, active: bool, actor: str) -> AuditEntry | None:
    """Set the lockdown state to `active`. Return the audit entry, or None if unchanged."""
    with db.open_transaction():
        if is_lockdown_active(db) == active:
            return None
        db.set_setting(schema.LOCKDOWN_KEY, "yes" if active else None)
        db.increment_data_version()
        if active:
            return audit.record_entry(
                db, "lockdown", DecisionReason.LOCKDOWN.value, actor, code="lockdown"
            )
        return audit.record_entry(
            db, "resume", DecisionReason.LOCKDOWN_ENDED.value, actor, code="lockdown_ended"
        )

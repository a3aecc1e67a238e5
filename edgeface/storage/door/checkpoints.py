"""Checkpoints, which detect an old image of the door's whole state directory.

Such an image is self-consistent, so only another host can detect it. Each sync increments the
checkpoint number, and the site stores the result. A door that is behind the site has lost changes.
"""

from collections.abc import Iterable

from edgeface.storage.door import audit, restore_lockout, revocations, schema
from edgeface.storage.door.database import DoorDatabase


def read_checkpoint_number(db: DoorDatabase) -> int:
    """Return the number of the last checkpoint in `db`, or 0."""
    return int(db.get_setting(schema.CHECKPOINT_KEY) or 0)


def record_checkpoint(
    db: DoorDatabase, expected_number: int, lost_revocation_ids: Iterable[str], actor: str
) -> tuple[int, bool]:
    """Revoke `lost_revocation_ids`; return the new checkpoint number and whether a lockout began.

    The restore lockout begins if `db` lacks the checkpoint `expected_number`, because changes that
    the site never saw may be missing too.
    """
    is_loss_known = restore_lockout.has_lost_changes(db)
    with db.open_transaction():
        stored_number = read_checkpoint_number(db)
        if starts_lockout := stored_number < expected_number and not is_loss_known:
            restore_lockout.start_lockout(db)
            db.increment_data_version()
            audit.record_entry(db, "restore", "old image of the state directory detected", actor)
        for person_id in lost_revocation_ids:
            if not revocations.is_revoked(db, person_id):
                name = db.query_scalar("SELECT name FROM members WHERE id = ?", person_id)
                revocations.revoke_access(db, person_id, name, actor, "lost revocation restored")
        new_number = max(stored_number, expected_number) + 1
        db.set_setting(schema.CHECKPOINT_KEY, str(new_number))
    return new_number, starts_lockout

"""The restore lockout: access is denied while revocations or restrictions may be missing.

Only an admin can end it. A peer door has the shared revocations, but not the guest periods,
schedules and PINs that were set at this door.
"""

from edgeface.access.effective_access import is_name_included
from edgeface.common.errors import InvalidStateError
from edgeface.storage.door import access_lists, audit, revocations, schema
from edgeface.storage.door.database import DoorDatabase

_RESTORED_KEY = "restored"
# Set during a lockout once the access list is at least as recent as before the data loss.
_LIST_REFRESHED_KEY = "list_refreshed"
# Set if a one-time PIN's consumption may be unrecorded; cleared after lockout and list refresh.
_CHANGES_LOST_KEY = "changes_lost"
RECOVERY_STEPS = (
    "deploy, repeat each revoke, guest and schedule that is missing from `sudo edgeface status "
    "--people`, and run `sudo edgeface restore --confirm`"
)


def get_lockout_reason(db: DoorDatabase) -> str | None:
    """Return the cause of the lockout in `db` with the recovery steps, or None if there is none."""
    if db.has_data_loss():
        return (
            "the door database was lost, emptied or replaced, so the door stays locked: run "
            f"`sudo edgeface restore BACKUP`; without a backup, {RECOVERY_STEPS}"
        )
    if db.get_setting(_RESTORED_KEY):
        return f"the door was restored from a backup and stays locked until you {RECOVERY_STEPS}"
    return None


def has_trusted_access_list(db: DoorDatabase) -> bool:
    """Return whether `db` has an access list that no restore or data loss made stale."""
    return access_lists.read_access_list_header(db) is not None and bool(
        get_lockout_reason(db) is None or db.get_setting(_LIST_REFRESHED_KEY)
    )


def record_list_refresh(db: DoorDatabase) -> None:
    """Record in `db` that the site sent its current list during the lockout, if one is active.

    Only a signed request proves that a list is current. A bundle file may have any age.
    """
    if get_lockout_reason(db):
        db.set_setting(_LIST_REFRESHED_KEY, "yes")
    elif db.get_setting(_CHANGES_LOST_KEY):
        db.set_setting(_CHANGES_LOST_KEY, None)


def has_lost_changes(db: DoorDatabase) -> bool:
    """Return whether `db` may lack changes made at this door, such as a one-time PIN's use."""
    return (
        db.has_data_loss()
        or access_lists.read_access_list_header(db) is None
        or bool(db.get_setting(_CHANGES_LOST_KEY))
    )


def start_lockout(
    db: DoorDatabase, *, is_list_trusted: bool = False, are_changes_lost: bool = True
) -> None:
    """Start the lockout after a restore. It replaces any data loss flag.

    Unless `is_list_trusted`, the door must receive an access list before the lockout can end.
    With `are_changes_lost`, `end_lockout` cancels the door's one-time PINs.
    """
    with db.open_transaction():
        db.set_setting(_LIST_REFRESHED_KEY, "yes" if is_list_trusted else None)
        db.set_setting(_CHANGES_LOST_KEY, "yes" if are_changes_lost else None)
        db.set_setting(_RESTORED_KEY, "yes")
        db.set_setting(schema.DATA_LOSS_KEY, None)


def end_lockout(
    db: DoorDatabase, door_name: str, actor: str, *, allow_stale_list: bool = False
) -> list[str]:
    """End the lockout on an admin's confirmation. Return a warning for each cancelled PIN.

    Raise InvalidStateError if no access list was received after the restore or data loss and
    `allow_stale_list` is false.
    """
    had_data_loss = db.has_data_loss()
    with db.open_transaction():
        if had_data_loss and access_lists.read_access_list_header(db) is None:
            raise InvalidStateError(
                f"the door has no access list after data loss in {db.path}; "
                "deploy first, then confirm"
            )
        if not (allow_stale_list or has_trusted_access_list(db)):
            raise InvalidStateError(
                "the door has not received the site's current access list, so it may admit people "
                "who are now revoked; run `edgeface deploy` on the admin host, then confirm. "
                f"--anyway accepts the possibly stale access list in {db.path}"
            )
        is_pending = has_lost_changes(db) and not has_trusted_access_list(db)
        warnings = _cancel_one_time_pins(db, door_name) if has_lost_changes(db) else []
        db.set_setting(_CHANGES_LOST_KEY, "yes" if is_pending else None)
        db.set_setting(_LIST_REFRESHED_KEY, None)
        db.set_setting(_RESTORED_KEY, None)
        db.set_setting(schema.DATA_LOSS_KEY, None)
        db.increment_data_version()
        cause = "data loss" if had_data_loss else "a restore"
        audit.record_entry(
            db, "confirm", f"revocations and restrictions are up to date after {cause}", actor
        )
    return warnings


def cancel_pins_after_lockout(db: DoorDatabase, door_name: str) -> list[str]:
    """Cancel one-time PINs if the lockout ended before the site sent its access list.

    The new access list may include a PIN that was consumed after the backup. Return a warning
    for each cancelled PIN.
    """
    if get_lockout_reason(db) or not db.get_setting(_CHANGES_LOST_KEY):
        return []
    return _cancel_one_time_pins(db, door_name)


def _cancel_one_time_pins(db: DoorDatabase, door_name: str) -> list[str]:
    """Consume each unused one-time PIN for `door_name` in `db`, and return a warning for each.

    Each is reported to the site as consumed.
    """
    deliveries = [
        access
        for access in access_lists.list_people(db)
        if access.member.once
        and not access.is_revoked
        and is_name_included(access.resolve_door_name(door_name) or "", access.member.doors)
    ]
    for access in deliveries:
        revocations.consume_one_time_access(db, access.id)
    return [
        f"the one-time PIN of {access.name!r} is cancelled, because a record of its use may be "
        "lost; `edgeface delivery add` issues a new one"
        for access in deliveries
    ]

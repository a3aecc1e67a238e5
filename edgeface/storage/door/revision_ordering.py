"""Orders access lists and models relative to the door's, by revision history and not by time."""

from enum import Enum

from edgeface.access.access_list import AccessList
from edgeface.storage.door import access_lists, schema
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.migrations.door.v002_access_list import MIGRATED_REVISION


class RevisionRelation(Enum):
    """The relation of an offered access list to the door's current one."""

    NEWER = "newer"
    SAME = "same"
    OLDER = "older"
    DIVERGED = "diverged"  # neither revision is an ancestor of the other
    FOREIGN = "foreign"  # from another site


def compare_revision(db: DoorDatabase, offered: AccessList) -> RevisionRelation:
    """Return the relation of `offered` to the stored list: NEWER if none is installed."""
    current = access_lists.read_access_list_header(db)
    if current is None:
        return RevisionRelation.NEWER
    if current.site is None and offered.site is not None:
        # Format 1 has no site id, so common members are the only evidence of the same site.
        current_ids = {person_id for (person_id,) in db.query("SELECT id FROM members")}
        offered_ids = {member.id for member in offered.members}.union(offered.erased)
        return (
            RevisionRelation.FOREIGN
            if current_ids and current_ids.isdisjoint(offered_ids)
            else RevisionRelation.NEWER
        )
    if current.site != offered.site:
        return RevisionRelation.FOREIGN if offered.site else RevisionRelation.DIVERGED
    if current.revision == offered.revision:
        return RevisionRelation.SAME
    if current.site is None:
        return (
            RevisionRelation.NEWER if offered.number >= current.number else RevisionRelation.OLDER
        )
    if offered.is_descendant_of(current.revision):
        return RevisionRelation.NEWER
    return (
        RevisionRelation.OLDER
        if current.is_descendant_of(offered.revision)
        else RevisionRelation.DIVERGED
    )


def is_older_model(db: DoorDatabase, bundle_list: AccessList) -> bool:
    """Return whether the bundle that contains `bundle_list` predates the newest installed one.

    `bundle_list` must be on the door's revision branch, where revision numbers are monotonic.
    """
    is_comparable = access_lists.get_site_id(db) == bundle_list.site
    return is_comparable and bundle_list.number < int(db.get_setting(schema.NEWEST_MODEL_KEY) or 0)


def record_model_revision(db: DoorDatabase, revision_number: int) -> None:
    """Record `revision_number` as that of the newest installed model, unless it is lower."""
    newest_number = max(revision_number, int(db.get_setting(schema.NEWEST_MODEL_KEY) or 0))
    db.set_setting(schema.NEWEST_MODEL_KEY, str(newest_number))


def reset_model_revision(db: DoorDatabase) -> None:
    """Clear the newest model's revision number in `db`; it is not comparable across branches."""
    db.set_setting(schema.NEWEST_MODEL_KEY, None)


def complete_migration(db: DoorDatabase, running_list: AccessList) -> None:
    """Replace a list migrated from format 1, which may be stale, with `running_list`."""

    def is_list_migrated() -> bool:
        current = access_lists.read_access_list_header(db)
        return current is not None and current.revision == MIGRATED_REVISION

    if not is_list_migrated():  # fast path that avoids the write lock
        return
    with db.open_transaction():
        if is_list_migrated() and compare_revision(db, running_list) is RevisionRelation.NEWER:
            access_lists.replace_access_list(db, running_list, "service")

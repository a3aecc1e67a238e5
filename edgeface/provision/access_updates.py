"""Updates of the door's access list.

Only a descendant of the current revision is accepted, unless an admin requests a replacement.
"""

from edgeface.access.access_list import AccessList
from edgeface.bundle.slot_index import read_index
from edgeface.common.errors import EdgefaceError
from edgeface.config.schema import Config
from edgeface.protocol.messages import OperationResult
from edgeface.provision import erasure
from edgeface.provision.update_lock import open_database_for_update
from edgeface.storage.door import (
    access_lists,
    audit,
    door_id,
    restore_lockout,
    revision_ordering,
    schema,
)
from edgeface.storage.door.database import DoorDatabase
from edgeface.storage.door.revision_ordering import RevisionRelation

REPLACE_HINT = "to override this, run `deploy` or `install` with --replace"
_REJECTION_REASONS = {
    RevisionRelation.FOREIGN: "the access list belongs to another site than this door's",
    RevisionRelation.DIVERGED: (
        "the access list does not descend from this door's current revision, so it was created "
        "from a stale or separate copy of the photo directory "
        "(`edgeface recover DOOR` merges them)"
    ),
}


class UpdateRejectedError(EdgefaceError):
    """An access list or bundle can only be installed with `--replace`.

    `cause` contains no personal names, so it can be logged. `details` may contain names.
    """

    code = "update_rejected"

    def __init__(self, cause: str, *details: str) -> None:
        super().__init__("; ".join([cause, *details, REPLACE_HINT]))
        self.cause = cause
        self.details = details


def set_access_list(
    config: Config,
    offered_list: AccessList,
    actor: str,
    replaced_revision: str | None,
    assigned_id: str | None = None,
) -> OperationResult:
    """Validate and apply `offered_list`, and return the result.

    A diverged or foreign list is accepted only if `replaced_revision` is the door's current
    revision, so that a replacement overrides only the state that the admin reviewed. `assigned_id`
    is this door's id at the site.
    """
    with open_database_for_update(config.state_dir) as database:
        current_header = access_lists.read_access_list_header(database)
        replace = current_header is not None and current_header.revision == replaced_revision
        try:
            relation = validate_access_list(config, database, offered_list, replace=replace)
        except UpdateRejectedError as error:
            audit.record_entry(
                database, "access", "access list rejected", actor, detail=error.cause
            )
            return OperationResult(False, f"{error.cause}; {REPLACE_HINT}", error.details)
        if relation is RevisionRelation.SAME and database.get_setting(schema.DECOMMISSIONED_KEY):
            # The site adds the door again, so `offered_list` replaces the empty list.
            relation = RevisionRelation.NEWER
        notes = apply_access_list(config, database, offered_list, relation, actor, assigned_id)
        if relation is not RevisionRelation.OLDER:
            restore_lockout.record_list_refresh(database)
        pending_erasure_ids = erasure.purge_bundles(database)
    phrase_by_relation = {
        RevisionRelation.SAME: "already has",
        RevisionRelation.OLDER: "has a newer access list than",
    }
    summary = f"{phrase_by_relation.get(relation, 'now has')} revision {offered_list.number}"
    return OperationResult(
        True, summary, tuple(notes), is_erasure_pending=bool(pending_erasure_ids)
    )


def validate_access_list(
    config: Config, database: DoorDatabase, offered_list: AccessList, *, replace: bool
) -> RevisionRelation:
    """Return the relation of `offered_list` to the door's current revision.

    Raise UpdateRejectedError for a diverged or foreign list, unless `replace` is true.
    """
    relation = revision_ordering.compare_revision(database, offered_list)
    if relation in _REJECTION_REASONS and not replace:
        changes = access_lists.diff_door_access(
            database, access_lists.read_access_list(database), offered_list, config.door.name
        )
        raise UpdateRejectedError(
            f"rejected: {_REJECTION_REASONS[relation]} (offered revision {offered_list.number})",
            *(f"with --replace, {line}" for line in changes.format_lines()),
        )
    return relation


def apply_access_list(
    config: Config,
    database: DoorDatabase,
    offered_list: AccessList,
    relation: RevisionRelation,
    actor: str,
    assigned_id: str | None = None,
) -> list[str]:
    """Store `offered_list`, which passed `validate_access_list`, and return admin warnings."""
    if relation is RevisionRelation.OLDER:
        return ["the door keeps its current access list, which is newer"]
    if relation is RevisionRelation.SAME:
        if assigned_id:
            with database.open_transaction():
                door_id.update_binding(database, offered_list, config.door.name, assigned_id)
        return []
    if relation is RevisionRelation.FOREIGN and read_index(config.state_dir).current:
        # Person ids can collide across sites, so delete the previous site's templates.
        erasure.delete_bundles(database)
    with database.open_transaction():
        if (
            relation is not RevisionRelation.NEWER
            or access_lists.get_site_id(database) != offered_list.site
        ):
            revision_ordering.reset_model_revision(database)
        changes = access_lists.replace_access_list(
            database, offered_list, actor, config.door.name, assigned_id
        )
        warnings = restore_lockout.cancel_pins_after_lockout(database, config.door.name)
    return changes.format_lines() + warnings

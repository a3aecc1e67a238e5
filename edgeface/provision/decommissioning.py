"""Takes a door out of service after its site has deleted or replaced it."""

from edgeface.access.access_list import AccessList
from edgeface.config.schema import Config
from edgeface.protocol.messages import OperationResult
from edgeface.provision import erasure
from edgeface.provision.update_lock import open_database_for_update
from edgeface.storage.door import access_lists, audit, schema


def decommission_door(config: Config, empty_list: AccessList, actor: str) -> OperationResult:
    """Install `empty_list`, and delete the face templates, which no later erasure would reach.

    `empty_list` has the site's current revision, so no earlier bundle or list grants access again.
    The audit log remains, as do the local revocations and overrides, in case the door is re-added.
    """
    with open_database_for_update(config.state_dir) as database:
        with database.open_transaction():
            access_lists.replace_access_list(database, empty_list, actor, config.door.name)
            database.query("DELETE FROM members")  # placeholders of revoked people
            database.set_setting(schema.DECOMMISSIONED_KEY, "yes")
            audit.record_entry(database, "access", "door deleted from its site", actor)
        erasure.delete_bundles(database)
        database.query("DELETE FROM revoked_faces")
        erasure.purge_bundles(database)
        database.truncate_wal()
    return OperationResult(True, "admits nobody, and gets no more updates")

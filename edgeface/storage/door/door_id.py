"""The door's stable id in the site's access rules, which is independent of the door's name."""

import msgspec

from edgeface.access.access_list import AccessList
from edgeface.common.names import derive_legacy_id, normalize_name
from edgeface.storage.door import schema
from edgeface.storage.door.database import DoorDatabase


class DoorIdBinding(msgspec.Struct, frozen=True):
    """This door's id at `site`, and its name in the stored access list."""

    site: str | None
    id: str
    is_assigned: bool  # true if the site assigned `id`; false if it was looked up by `[door] name`
    # "" if no access rule names this door; None if the access list has no door ids.
    name: str | None


def read_binding(db: DoorDatabase) -> DoorIdBinding | None:
    """Return the binding in `db`, or None if the door has no id."""
    stored_json = db.get_setting(schema.DOOR_ID_KEY)
    return None if stored_json is None else msgspec.json.decode(stored_json, type=DoorIdBinding)


def update_binding(
    db: DoorDatabase,
    access_list: AccessList,
    configured_name: str | None,
    assigned_id: str | None = None,
) -> DoorIdBinding | None:
    """Bind the door to `access_list`, and return the binding.

    The id is `assigned_id`, else the stored one, else that of the door named `configured_name`.
    """
    old_binding, names = read_binding(db), access_list.door_names or _derive_door_names(access_list)
    door_id, is_assigned = assigned_id, assigned_id is not None
    if (
        door_id is None
        and old_binding
        and old_binding.site == access_list.site
        and (old_binding.is_assigned or old_binding.id in names)
    ):
        door_id, is_assigned = old_binding.id, old_binding.is_assigned
    if door_id is None:
        ids_by_name = {normalize_name(name): key for key, name in names.items()}
        door_id = ids_by_name.get(normalize_name(configured_name or ""))
    binding = None
    if door_id:
        name = names.get(door_id, "" if access_list.door_names else None)
        binding = DoorIdBinding(access_list.site, door_id, is_assigned, name)
    if binding != old_binding:
        db.set_setting(
            schema.DOOR_ID_KEY, msgspec.json.encode(binding).decode() if binding else None
        )
        db.increment_data_version()
    return binding


def _derive_door_names(access_list: AccessList) -> dict[str, str]:
    """Return the doors that a list from release 0.2.0 names, by the id that its site derives."""
    selections = {
        rule.doors
        for rules in (access_list.members, access_list.groups, access_list.holidays)
        for rule in rules
    }
    names = {name for selection in selections - {"all"} for name in selection}
    return {derive_legacy_id("doors", name): name for name in sorted(names)}

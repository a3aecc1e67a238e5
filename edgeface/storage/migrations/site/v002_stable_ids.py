"""Format 2 of register.db: rules refer to doors and groups by id, instead of by name."""

from typing import Any

import msgspec

from edgeface.common.names import derive_legacy_id
from edgeface.storage.database import Database

_TABLE_BY_REFERENCE_KIND = {"doors": "door_names", "groups": "group_names"}


def migrate_database(db: Database) -> None:
    """Assign an id to each door and group in `db`, and replace referenced names with ids.

    Ids are derived from names, so that all copies of a site migrate to the same ids. A referenced
    door name with no door record is added as an unconnected door.
    """
    try:
        records: dict[tuple[str, str], dict[str, Any]] = {
            (kind, key): msgspec.json.decode(value, type=dict[str, Any])
            for kind, key, value in db.query(
                "SELECT kind, key, value FROM records "
                "WHERE kind IN ('people', 'groups', 'holidays', 'doors') ORDER BY rowid"
            )
        }
    except msgspec.DecodeError:
        return  # `load_snapshot` reports the malformed record
    names: dict[tuple[str, str], str] = {}  # by table and id

    def register_name(kind: str, name: str, salt: str = "") -> str:
        derived_id = derive_legacy_id(kind, name, salt)
        names.setdefault((_TABLE_BY_REFERENCE_KIND[kind], derived_id), name)
        return derived_id

    doors = [door for (kind, _), door in records.items() if kind == "doors" and door.get("name")]
    for (kind, _), record in records.items():
        if kind == "groups" or (kind == "doors" and record.get("name")):
            register_name(kind, record.get("name", ""))
    referenced_ids: set[str] = set()
    for record in records.values():
        for fields in (record, record.get("own") or {}, record.get("row") or {}):
            for kind in _TABLE_BY_REFERENCE_KIND:
                if isinstance(fields.get(kind), list):
                    spellings = {register_name(kind, name): name for name in fields[kind]}
                    referenced_ids.update(spellings)
                    fields[kind] = [f"{key} {spelling}" for key, spelling in spellings.items()]
    first_keys: dict[str, str] = {}
    for door in sorted(doors, key=lambda door: door.get("key", "")):
        door_id, key = register_name("doors", door["name"]), door.get("key", "")
        # Doors with an equal, referenced name share an id, so that each keeps its access rules.
        if first_keys.setdefault(door_id, key) != key and door_id not in referenced_ids:
            door_id = register_name("doors", door["name"], key)
        door |= {"id": door_id, "reported_name": door["name"], "name": names["door_names", door_id]}
    db.execute_many(
        "REPLACE INTO records VALUES (?, ?, ?)",
        [(*key, msgspec.json.encode(value)) for key, value in (records | names).items()],
    )

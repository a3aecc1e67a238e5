"""References from people, groups and holidays to doors and groups.

The database stores a reference as an id. In a `SiteSnapshot` it is the target's current name, in
the letter case that the rule used. A referenced name is unique among the doors or the groups.
"""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Literal

from msgspec.structs import replace

from edgeface.access.access_list import AccessList, AccessListEntry, Group, Holiday, NameSelection
from edgeface.common.errors import InvalidValueError
from edgeface.common.names import normalize_name
from edgeface.storage.site.records import AccessAttributes, PersonRecord, SiteSnapshot

ReferenceKind = Literal["groups", "doors"]
REFERENCE_KINDS: tuple[ReferenceKind, ...] = ("groups", "doors")
Rule = PersonRecord | Group | Holiday


class ReferenceMapper:
    """Replaces each reference in a record with the result of `map_reference(kind, reference)`."""

    def __init__(self, map_reference: Callable[[ReferenceKind, str], str]) -> None:
        self._map_reference = functools.cache(map_reference)

    def map_selection(self, kind: ReferenceKind, selection: NameSelection) -> NameSelection:
        """Return `selection` with its references replaced, and without duplicates."""
        if selection == "all":
            return selection
        return tuple(dict.fromkeys(self._map_reference(kind, item) for item in selection))

    def map_rule[Record: Rule | AccessListEntry](self, rule: Record) -> Record:
        """Return `rule` with its references replaced."""
        if isinstance(rule, PersonRecord):
            admin_attributes = self._map_fields(rule.admin_attributes)
            roster_attributes = rule.roster_attributes and self._map_fields(rule.roster_attributes)
            return replace(
                rule, admin_attributes=admin_attributes, roster_attributes=roster_attributes
            )
        return self._map_fields(rule)

    def map_snapshot(self, snapshot: SiteSnapshot) -> None:
        """Replace the references of every rule in `snapshot`."""
        snapshot.people = {key: self.map_rule(rule) for key, rule in snapshot.people.items()}
        snapshot.groups = {key: self.map_rule(rule) for key, rule in snapshot.groups.items()}
        snapshot.holidays = {key: self.map_rule(rule) for key, rule in snapshot.holidays.items()}

    def _map_fields[Record: AccessAttributes | Rule | AccessListEntry](
        self, record: Record
    ) -> Record:
        fields = {
            kind: self.map_selection(kind, selection)
            for kind in REFERENCE_KINDS
            if isinstance(selection := getattr(record, kind, None), tuple)
        }
        return replace(record, **fields) if fields else record


def generate_id() -> str:
    """Return a new door or group id. It is random, so that a reused name inherits nothing."""
    return os.urandom(8).hex()


def get_names_by_id(snapshot: SiteSnapshot | AccessList, kind: ReferenceKind) -> dict[str, str]:
    """Return the names of the doors or groups in `snapshot`, by id."""
    return snapshot.door_names if kind == "doors" else snapshot.group_names


def find_ids(snapshot: SiteSnapshot, kind: ReferenceKind, name: str) -> list[str]:
    """Return the ids of the doors or groups called `name`. Only doors can share a name."""
    normalized_name = normalize_name(name)
    return [
        key
        for key, other_name in get_names_by_id(snapshot, kind).items()
        if normalize_name(other_name) == normalized_name
    ]


def encode_reference(target_id: str, target_name: str, name: str) -> str:
    """Return the stored reference: `target_id`, and `name` if it differs from `target_name`."""
    return target_id if name == target_name else f"{target_id} {name}"


def decode_reference(snapshot: SiteSnapshot, kind: ReferenceKind, reference: str) -> str:
    """Return the name for the stored `reference`. Raise KeyError if its id is unknown."""
    target_id, _, spelling = reference.partition(" ")
    name = get_names_by_id(snapshot, kind)[target_id]
    return spelling if normalize_name(spelling) == normalize_name(name) else name


def validate_name(snapshot: SiteSnapshot, kind: ReferenceKind, name: str) -> str:
    """Return `name`, or raise InvalidValueError if it is an unknown or ambiguous reference.

    Until a door has connected to the site, any door name is valid, and `assign_ids` adds it.
    """
    if kind == "groups":
        if normalize_name(name) in snapshot.groups:
            return name
        raise InvalidValueError(
            f"group {name!r} does not exist; create it with `edgeface group set`", group=name
        )
    door_ids = find_ids(snapshot, kind, name)
    if len(door_ids) > 1:
        addresses = [door.address for door in snapshot.doors.values() if door.id in door_ids]
        raise InvalidValueError(
            f"{' and '.join(addresses) or 'two doors'} are both named {name!r}, so no rule can use "
            "that name; run `edgeface door rename ADDRESS NEW_NAME`",
            door=name,
        )
    if not door_ids and any(door.id for door in snapshot.doors.values()):
        raise InvalidValueError(
            f"unknown door name {name!r}; known names: {', '.join(snapshot.door_names.values())} "
            "(`edgeface door add` adds a door before its first deploy)",
            door=name,
        )
    return name


def assign_ids(snapshot: SiteSnapshot, saved_snapshot: SiteSnapshot) -> None:
    """Validate the rules changed since `saved_snapshot`, and give new groups and doors an id."""
    ids_by_name = {normalize_name(name): key for key, name in snapshot.group_names.items()}
    snapshot.group_names = {
        ids_by_name.get(key) or generate_id(): group.name for key, group in snapshot.groups.items()
    }

    def validate_or_add_name(kind: ReferenceKind, name: str) -> str:
        validate_name(snapshot, kind, name)
        if kind == "doors" and not find_ids(snapshot, kind, name):
            snapshot.door_names[generate_id()] = name
        return name

    mapper = ReferenceMapper(validate_or_add_name)
    # A deleted door or group may leave a dangling reference in an unchanged rule.
    has_deletions = any(
        get_names_by_id(saved_snapshot, kind).keys() - get_names_by_id(snapshot, kind).keys()
        for kind in REFERENCE_KINDS
    )
    for table in ("people", "groups", "holidays"):
        rules, saved_rules = getattr(snapshot, table), getattr(saved_snapshot, table)
        for key, rule in rules.items():
            if has_deletions or saved_rules.get(key) != rule:
                mapper.map_rule(rule)


def iter_names(rule: Rule | AccessListEntry, kind: ReferenceKind) -> Iterator[str]:
    """Yield the normalised `kind` names in `rule`, including overridden `admin_attributes`."""
    records: tuple[object, ...] = (
        (rule.admin_attributes, rule.roster_attributes)
        if isinstance(rule, PersonRecord)
        else (rule,)
    )
    for record in records:
        if isinstance(selection := getattr(record, kind, None), tuple):
            yield from map(normalize_name, selection)


def iter_rules(snapshot: SiteSnapshot) -> Iterator[Rule]:
    """Yield the groups, holidays and people in `snapshot`."""
    for rules in (snapshot.groups, snapshot.holidays, snapshot.people):
        yield from rules.values()


def list_dependent_rules(snapshot: SiteSnapshot, kind: ReferenceKind, name: str) -> list[Rule]:
    """Return the rules in `snapshot` that refer to the door or group `name`."""
    key = normalize_name(name)
    return [rule for rule in iter_rules(snapshot) if key in iter_names(rule, kind)]


def get_referenced_doors(snapshot: SiteSnapshot) -> dict[str, str]:
    """Return the names, by id, of the doors that a rule in `snapshot` refers to."""
    names = {name for rule in iter_rules(snapshot) for name in iter_names(rule, "doors")}
    return {
        key: name
        for key, name in sorted(snapshot.door_names.items())
        if normalize_name(name) in names
    }


def apply_names(snapshot: SiteSnapshot, kind: ReferenceKind, new_names: dict[str, str]) -> None:
    """Rename doors or groups in `snapshot` to `new_names`, by id, and update their references."""
    names = get_names_by_id(snapshot, kind)
    # `validate_name` rejects references to a duplicate door name, so keying by name is safe.
    new_by_old = {
        normalize_name(names[key]): name for key, name in new_names.items() if names[key] != name
    }
    if not new_by_old:
        return
    ids_by_name = {normalize_name(names[key]): key for key in new_names}
    for person in snapshot.people.values():
        former_names = {
            build_name_key(kind, name): ids_by_name[name]
            for name in iter_names(person, kind)
            if name != normalize_name(new_by_old.get(name, name))
        }
        if former_names:
            snapshot.people[person.id] = replace(
                person, former_names=former_names | person.former_names
            )
    ReferenceMapper(
        lambda other_kind, name: (
            new_by_old.get(normalize_name(name), name) if other_kind == kind else name
        )
    ).map_snapshot(snapshot)
    names.update(new_names)
    if kind == "groups":
        groups = [
            replace(group, name=new_by_old.get(key, group.name))
            for key, group in snapshot.groups.items()
        ]
        snapshot.groups = {normalize_name(group.name): group for group in groups}
    else:
        for address, door in snapshot.doors.items():
            snapshot.doors[address] = replace(door, name=names.get(door.id, door.name))


def build_name_key(kind: ReferenceKind, name: str) -> str:
    """Return a key for the door or group `name`, as in `PersonRecord.former_names`."""
    return f"{kind}:{normalize_name(name)}"


def resolve_list_names(
    snapshot: SiteSnapshot, person: PersonRecord, kind: ReferenceKind, selection: NameSelection
) -> tuple[PersonRecord, NameSelection]:
    """Resolve the door or group names in a member list's cell for `person`.

    A name in `person.former_names` resolves to the renamed door or group while `selection` contains
    it. Return `person` without the unused `former_names`, and the resolved `selection`.
    """
    cell_names = () if selection == "all" else selection
    cell_keys = {build_name_key(kind, name): name for name in cell_names}
    former_names, current_names = dict(person.former_names), dict(cell_keys)
    for key, target_id in person.former_names.items():
        if not key.startswith(kind):
            continue
        name = get_names_by_id(snapshot, kind).get(target_id, "")
        is_listed_twice = build_name_key(kind, name) in cell_keys.keys() - former_names
        if (
            key in cell_keys
            and normalize_name(name) in iter_names(person, kind)
            and not is_listed_twice
        ):
            current_names[key] = name
        else:
            del former_names[key]
    if selection != "all":
        selection = tuple(dict.fromkeys(current_names.values()))
    return replace(person, former_names=former_names), selection

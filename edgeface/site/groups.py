"""Admin actions on groups and holidays. Each returns the resulting access list diff."""

from collections.abc import Iterable

from msgspec.structs import replace

from edgeface.access.access_diff import AccessListDiff
from edgeface.access.access_list import Group, Holiday
from edgeface.access.access_list import format_name_selection as format_name_selection
from edgeface.access.effective_access import is_name_included
from edgeface.access.schedule import parse_schedule
from edgeface.common.errors import InvalidValueError, UsageError
from edgeface.common.names import normalize_name
from edgeface.site import people
from edgeface.site.door_names import require_no_dependent_rules
from edgeface.site.people import (
    ConflictError,
    NotFoundError,
    PersonEdit,
    validate_label,
    validate_labels,
)
from edgeface.storage.site import references
from edgeface.storage.site.database import Site, SiteTransaction
from edgeface.storage.site.records import PersonRecord, SiteSnapshot

MAX_GROUPS = 1000
MAX_HOLIDAYS = 1000


def set_group(site: Site, group: Group, new_members: Iterable[str] = ()) -> AccessListDiff:
    """Create or replace `group`, and add `new_members` (names or ids) to it.

    Once `has_had_groups` is set, a person in no group is denied access, unless their `groups`
    attribute is explicitly "all".
    """
    group = replace(group, name=validate_label(group.name), doors=validate_labels(group.doors))
    parse_schedule(group.hours)
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        for group_id in references.find_ids(snapshot, "groups", group.name):
            transaction.apply_names("groups", {group_id: group.name})  # may differ in letter case
        snapshot.groups[normalize_name(group.name)] = group
        snapshot.settings = replace(snapshot.settings, has_had_groups=True)
        if len(snapshot.groups) > MAX_GROUPS:
            raise ConflictError(
                f"cannot add group {group.name!r}: a site has at most {MAX_GROUPS} groups, "
                f"got {len(snapshot.groups)}",
                name=group.name,
                limit=MAX_GROUPS,
            )
        transaction.append_journal_entry(
            "group", detail=f"{group.name}: {format_name_selection(group.doors)}; {group.hours}"
        )
        for person in [people.find_person(snapshot, name_or_id) for name_or_id in new_members]:
            add_person_to_group(transaction, person, group)
        return transaction.compute_access_diff()


def add_person_to_group(transaction: SiteTransaction, person: PersonRecord, group: Group) -> None:
    """Add `person` to `group`. `groups="all"` is kept, so that adding never removes access.

    Raise ConflictError if the roster sets the groups of `person`.
    """
    names = person.access_attributes.groups or ()
    if not is_name_included(group.name, names):
        people.apply_edit(transaction, person, PersonEdit(groups=(*names, group.name)))


def rename_group(site: Site, name: str, new_name: str) -> AccessListDiff:
    """Rename the group `name` to `new_name`, and update the people and holidays that use it."""
    new_name = validate_label(new_name)
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        group = find_group(snapshot, name)
        if snapshot.groups.get(normalize_name(new_name), group) is not group:
            raise ConflictError(f"a group named {new_name!r} already exists", name=new_name)
        (group_id,) = references.find_ids(snapshot, "groups", group.name)
        transaction.apply_names("groups", {group_id: new_name})
        transaction.append_journal_entry("group", detail=f"{new_name}: was {group.name}")
        return transaction.compute_access_diff()


def delete_group(site: Site, name: str) -> AccessListDiff:
    """Delete the group `name`, and remove it from each person's groups.

    Raise ConflictError if a holiday or a roster row refers to the group.
    """
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        group = find_group(snapshot, name)
        for person in list(snapshot.people.values()):
            if isinstance(names := person.admin_attributes.groups, tuple) and is_name_included(
                name, names
            ):
                remaining_names = tuple(
                    other for other in names if not is_name_included(other, (name,))
                )
                attributes = replace(person.admin_attributes, groups=remaining_names)
                transaction.update_person(person, admin_attributes=attributes)
        require_no_dependent_rules(snapshot, "groups", group.name)
        del snapshot.groups[normalize_name(name)]
        transaction.append_journal_entry("group", detail=f"{group.name}: deleted")
        return transaction.compute_access_diff()


def find_group(snapshot: SiteSnapshot, name: str) -> Group:
    """Return the group called `name`, in any letter case, or raise NotFoundError."""
    if (group := snapshot.groups.get(normalize_name(name))) is None:
        known_names = ", ".join(other.name for other in snapshot.groups.values()) or "none"
        raise NotFoundError(
            f"unknown group {name[:100]!r}; known groups: {known_names}", name=name[:100]
        )
    return group


def set_holiday(site: Site, holiday: Holiday, *, may_replace: bool = True) -> AccessListDiff:
    """Create `holiday`. Raise UsageError if its name is in use, unless `may_replace` is set."""
    holiday = replace(
        holiday,
        name=validate_label(holiday.name),
        groups=validate_labels(holiday.groups),
        doors=validate_labels(holiday.doors),
    )
    parse_schedule(holiday.hours)
    people.validate_date_range(holiday.first_day, holiday.last_day)
    if not (holiday.groups and holiday.doors):
        raise InvalidValueError(
            f"groups and doors of holiday {holiday.name!r} must not be empty; give names or 'all' "
            f"(got groups={holiday.groups!r:.100}, doors={holiday.doors!r:.100})",
            groups=holiday.groups,
            doors=holiday.doors,
        )
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        for name in holiday.groups if holiday.groups != "all" else ():
            find_group(snapshot, name)
        if (
            not may_replace
            and snapshot.holidays.get(normalize_name(holiday.name), holiday) != holiday
        ):
            raise UsageError(
                f"holiday {holiday.name!r} already exists; delete it, or use another name"
            )
        snapshot.holidays[normalize_name(holiday.name)] = holiday
        if len(snapshot.holidays) > MAX_HOLIDAYS:
            raise ConflictError(
                f"cannot add holiday {holiday.name!r}: a site has at most {MAX_HOLIDAYS} holidays, "
                f"got {len(snapshot.holidays)}; "
                "delete past holidays",
                name=holiday.name,
                limit=MAX_HOLIDAYS,
            )
        date_range = f"{holiday.first_day} to {holiday.last_day}"
        transaction.append_journal_entry(
            "holiday", detail=f"{holiday.name}: {date_range}; {holiday.hours}"
        )
        return transaction.compute_access_diff()


def delete_holiday(site: Site, name: str) -> AccessListDiff:
    """Delete the holiday called `name`, or raise NotFoundError."""
    with site.open_transaction() as transaction:
        holidays = transaction.snapshot.holidays
        if (holiday := holidays.pop(normalize_name(name), None)) is None:
            known_names = ", ".join(other.name for other in holidays.values()) or "none"
            raise NotFoundError(
                f"unknown holiday {name[:100]!r}; known holidays: {known_names}", name=name[:100]
            )
        transaction.append_journal_entry("holiday", detail=f"{holiday.name}: deleted")
        return transaction.compute_access_diff()


def index_group_members(snapshot: SiteSnapshot) -> dict[str, list[PersonRecord]]:
    """Return the people who are explicitly in each group, by group name and sorted by name."""
    members: dict[str, list[PersonRecord]] = {group.name: [] for group in snapshot.groups.values()}
    for person in people.search_people(snapshot):
        if isinstance(names := person.access_attributes.groups, tuple):
            for key in set(map(normalize_name, names)):
                members[snapshot.groups[key].name].append(person)
    return members

"""Adds people to an access group or removes them from it, in one transaction."""

from collections.abc import Iterable

from edgeface.access.access_diff import AccessListDiff
from edgeface.access.effective_access import is_name_included
from edgeface.site import people
from edgeface.site.groups import add_person_to_group, find_group
from edgeface.storage.site.database import Site


def add_group_members(site: Site, group_name: str, person_ids: Iterable[str]) -> AccessListDiff:
    """Add `person_ids` to the group `group_name`. See `add_person_to_group`."""
    with site.open_transaction() as transaction:
        group = find_group(transaction.snapshot, group_name)
        for person_id in person_ids:
            person = people.find_person(transaction.snapshot, person_id)
            add_person_to_group(transaction, person, group)
        return transaction.compute_access_diff()


def remove_group_members(site: Site, group_name: str, person_ids: Iterable[str]) -> AccessListDiff:
    """Remove `person_ids` from the group `group_name`. Non-members are unchanged.

    Raise ConflictError if the roster sets a member's groups.
    """
    with site.open_transaction() as transaction:
        group = find_group(transaction.snapshot, group_name)
        for person_id in person_ids:
            person = people.find_person(transaction.snapshot, person_id)
            names = transaction.snapshot.get_effective_groups(person)
            if names != "all" and is_name_included(group.name, names):
                remaining_names = tuple(
                    name for name in names if not is_name_included(name, (group.name,))
                )
                people.apply_edit(transaction, person, people.PersonEdit(groups=remaining_names))
        return transaction.compute_access_diff()

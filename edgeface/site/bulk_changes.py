"""Admin actions on several people, each in one transaction. They do not contact the doors."""

import time
from collections.abc import Collection, Iterable
from datetime import date

from msgspec.structs import replace

from edgeface.access.access_diff import AccessListDiff
from edgeface.site import people
from edgeface.site.people import PersonEdit
from edgeface.storage.site.database import Site


def revoke_people(site: Site, person_ids: Iterable[str]) -> AccessListDiff:
    """Revoke the access of `person_ids`, skipping those already revoked."""
    with site.open_transaction() as transaction:
        for person_id in person_ids:
            if not (person := people.find_person(transaction.snapshot, person_id)).revoked:
                people.revoke_in_transaction(transaction, person)
        return transaction.compute_access_diff()


def reinstate_people(site: Site, person_ids: Collection[str]) -> AccessListDiff:
    """Cancel the revocations of `person_ids`; door-local ones at the door's next sync."""
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        for person_id in person_ids:
            if (person := people.find_person(snapshot, person_id)).revoked:
                people.reinstate_in_transaction(transaction, person)
        for address, door in snapshot.doors.items():
            if revoked_ids := set(door.revoked).intersection(person_ids):
                reinstatements = door.reinstatements | dict.fromkeys(revoked_ids, time.time())
                snapshot.doors[address] = replace(door, reinstatements=reinstatements)
        return transaction.compute_access_diff()


def set_last_day(site: Site, person_ids: Iterable[str], last_day: date | None) -> AccessListDiff:
    """Set the expiry date of `person_ids` to `last_day`. None removes the expiry."""
    with site.open_transaction() as transaction:
        for person_id in person_ids:
            person = people.find_person(transaction.snapshot, person_id)
            people.apply_edit(transaction, person, PersonEdit(last_day=last_day, until=None))
        return transaction.compute_access_diff()

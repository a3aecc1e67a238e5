"""Delivery credentials: time-limited PINs for non-members, such as couriers."""

import secrets
import time

from msgspec.structs import replace

from edgeface.access.effective_access import is_name_included
from edgeface.bundle.manifest import derive_legacy_person_id
from edgeface.common.errors import InvalidValueError
from edgeface.common.names import normalize_name
from edgeface.site import people
from edgeface.site.people import ConflictError, NotFoundError, PersonEdit
from edgeface.storage.site import references
from edgeface.storage.site.database import Site, SiteTransaction
from edgeface.storage.site.records import NameSelection, PersonRecord, SiteSnapshot

PIN_DIGITS = 8
_MAX_EXPIRED_DELIVERIES = 200
_MAX_WITHDRAWN_DELIVERIES = 5000
_CLOCK_SKEW_SECONDS = 600


def issue_delivery(
    site: Site,
    name: str,
    *,
    until: float,
    since: float | None = None,
    once: bool = True,
    doors: NameSelection = "all",
    schedule: str | None = None,
) -> tuple[PersonRecord, str]:
    """Create or replace the delivery `name`, and return it with its PIN.

    Only the PIN's hash is stored. `since` and `until` are Unix timestamps; `since` defaults to
    `get_default_start_time()`. `once` makes it a one-time credential, which has one door.
    """
    if until <= time.time():
        raise InvalidValueError(
            f"delivery {name[:100]!r} has already expired; until must be in the future, "
            f"got Unix time {until:.0f}",
            until=until,
        )
    if not doors:
        raise InvalidValueError(
            f"delivery {name[:100]!r} needs at least one door, got doors={doors!r}", field="doors"
        )
    with site.open_transaction() as transaction:
        snapshot = transaction.snapshot
        if existing_person := snapshot.find_person_by_name(name):
            if not existing_person.is_delivery:
                raise ConflictError(
                    f"name {existing_person.name!r} belongs to a member; "
                    "give the delivery another name",
                    name=existing_person.name,
                )
            withdraw_delivery(transaction, existing_person)
        expired_deliveries = [
            delivery
            for delivery in list_deliveries(snapshot)
            if (delivery.until or 0) < time.time()
        ]
        for expired_delivery in expired_deliveries[_MAX_EXPIRED_DELIVERIES:]:
            withdraw_delivery(transaction, expired_delivery)
        # Always allocate a new id: doors permanently record that a one-time credential was
        # consumed.
        person = PersonRecord(
            secrets.token_hex(8), people.validate_person_name(name), is_delivery=True, once=once
        )
        transaction.append_journal_entry("delivery", person.id)
        pin = _generate_unique_pin(snapshot)
        edit = PersonEdit(
            mode="pin",
            pin=pin,
            groups="all",
            doors=_select_single_door(snapshot, doors) if once else doors,
            schedule=schedule,
            since=get_default_start_time() if since is None else since,
            until=until,
            is_authorized=True,
        )
        person = people.apply_edit(transaction, person, edit)
    return site.read_snapshot().people[person.id], pin


def get_default_start_time() -> float:
    """Return the current Unix time minus `_CLOCK_SKEW_SECONDS`.

    The start time bounds the validity period if this host's clock is ahead of the door's clock.
    """
    return time.time() - _CLOCK_SKEW_SECONDS


def cancel_delivery(site: Site, name_or_id: str) -> PersonRecord:
    """Cancel and return the delivery `name_or_id`. Raise NotFoundError if there is none."""
    with site.open_transaction() as transaction:
        for person in list_deliveries(transaction.snapshot):
            if name_or_id == person.id or normalize_name(name_or_id) == normalize_name(person.name):
                withdraw_delivery(transaction, person)
                transaction.append_journal_entry("delivery cancelled", person.id)
                return person
        raise NotFoundError(
            f"there is no delivery named {name_or_id[:100]!r}", name=name_or_id[:100]
        )


def list_deliveries(snapshot: SiteSnapshot) -> list[PersonRecord]:
    """Return the deliveries in `snapshot`, by descending `until`."""
    deliveries = [person for person in snapshot.people.values() if person.is_delivery]
    return sorted(deliveries, key=lambda person: -(person.until or 0))


def pop_withdrawn_ids(snapshot: SiteSnapshot, name_hashes: set[str]) -> list[str]:
    """Remove and return the ids of withdrawn deliveries that match `name_hashes`."""
    withdrawn_deliveries = snapshot.settings.withdrawn_deliveries
    remaining_deliveries = tuple(
        entry for entry in withdrawn_deliveries if entry[0] not in name_hashes
    )
    snapshot.settings = replace(snapshot.settings, withdrawn_deliveries=remaining_deliveries)
    return [person_id for name_hash, person_id in withdrawn_deliveries if name_hash in name_hashes]


def list_door_names(snapshot: SiteSnapshot) -> list[str]:
    """Return the names of the connected doors in `snapshot`. Two doors may have the same name."""
    # A restored backup copies a key, and doors from release 0.2.0 may share an id.
    names = {(door.id, door.key): door.name for door in snapshot.doors.values() if door.id}
    return list(names.values())


def _select_single_door(snapshot: SiteSnapshot, doors: NameSelection) -> NameSelection:
    """Resolve `doors` to one door, because each offline door would accept a one-time PIN once.

    If no door is known, `doors` remains "all" until the first door reports its name.
    """
    connected_names = list_door_names(snapshot)
    known_names = connected_names or list(snapshot.door_names.values())
    names = [name for name in known_names if is_name_included(name, doors)]
    is_unknown = doors != "all" and not references.find_ids(snapshot, "doors", doors[0])
    if len(names) > 1 or (doors != "all" and len(doors) > 1) or (connected_names and is_unknown):
        raise InvalidValueError(
            "a one-time PIN belongs to exactly one door: set doors (--doors) to a name that "
            f"only one door has, or make the PIN reusable; known doors: "
            f"{', '.join(known_names) or 'none'}; got doors={doors!r:.100}",
            doors=doors,
        )
    return tuple(names) or doors


def withdraw_delivery(transaction: SiteTransaction, person: PersonRecord) -> None:
    """Delete the delivery `person`, and record its id for a later erasure."""
    settings = transaction.snapshot.settings
    withdrawn_deliveries = (
        *settings.withdrawn_deliveries,
        (derive_legacy_person_id(person.name), person.id),
    )[-_MAX_WITHDRAWN_DELIVERIES:]
    transaction.snapshot.settings = replace(settings, withdrawn_deliveries=withdrawn_deliveries)
    transaction.delete_person(person.id)


def _generate_unique_pin(snapshot: SiteSnapshot) -> str:
    used_pin_hashes = {person.pin for person in snapshot.people.values()}
    while True:
        pin = f"{secrets.randbelow(10**PIN_DIGITS):0{PIN_DIGITS}}"
        if people.hash_pin(snapshot, pin) not in used_pin_hashes:
            return pin

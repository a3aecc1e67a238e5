"""Imports door-local credential states: consumed one-time PINs, blocked cards and revocations."""

import logging
import math
import time
from collections import Counter

from msgspec.structs import replace

from edgeface.access.effective_access import is_name_included
from edgeface.common.names import normalize_name
from edgeface.protocol.messages import DoorHandshake
from edgeface.site import deliveries
from edgeface.site.deleted_doors import is_same_device
from edgeface.storage.site import references
from edgeface.storage.site.database import SiteTransaction
from edgeface.storage.site.records import CardBlock, DoorRecord, PersonRecord, SiteSnapshot

log = logging.getLogger(__name__)


def import_credential_states(
    transaction: SiteTransaction,
    handshake: DoorHandshake,
    door: DoorRecord | None = None,
    known_door: DoorRecord | None = None,
    *,
    replaces_list: bool,
) -> None:
    """Record the states in `handshake`, which can only restrict access.

    `door` sent `handshake`, and `known_door` is the previous record at its address. Both are
    required to detect a lost door database.
    `replaces_list` is True if the door's access list is unknown to the site and will be replaced.
    """
    snapshot = transaction.snapshot
    card_hashes = [*handshake.blocked_cards] if replaces_list else []
    if replaces_list or handshake.site == snapshot.settings.site:
        card_hashes += handshake.retained_blocked_cards
    if new_hashes := set(card_hashes) - snapshot.blocked_cards.keys():
        snapshot.blocked_cards |= dict.fromkeys(new_hashes, CardBlock("door"))
        transaction.append_journal_entry("card blocked", detail=f"reported by {handshake.name}")
    for delivery in deliveries.list_deliveries(snapshot):
        if not delivery.once or delivery.is_consumed:
            continue
        if delivery.id in handshake.revoked_ids:
            transaction.update_person(delivery, is_consumed=True)
            transaction.append_journal_entry("delivery used", delivery.id, handshake.name)
        elif (
            door and known_door and _may_have_unreported_use(delivery, door, known_door, handshake)
        ):
            transaction.update_person(delivery, is_consumed=True)
            _report_pin_change(
                transaction, delivery, f"cancelled, because {door.name} lost its database"
            )
        else:
            _assign_single_door(transaction, delivery)


def find_lost_revocations(
    snapshot: SiteSnapshot, known_door: DoorRecord, handshake: DoorHandshake
) -> tuple[str, ...]:
    """Return the ids in `known_door.revoked` that the door has lost, rather than reinstated."""
    is_intact = (
        is_same_device(known_door, handshake)
        and handshake.checkpoint_number >= known_door.checkpoint_number
    )
    return tuple(
        person_id
        for person_id in (known_door.lost_revocations if is_intact else known_door.revoked)
        if person_id not in handshake.revoked_ids
        and person_id not in known_door.reinstatements
        and (person := snapshot.people.get(person_id))
        and not person.once  # the access list records its consumption
    )


def cancel_one_time_pins(transaction: SiteTransaction, door_name: str, cause: str) -> None:
    """Cancel the unused one-time PINs of `door_name`, and report `cause`."""
    for delivery in deliveries.list_deliveries(transaction.snapshot):
        doors = delivery.admin_attributes.doors or "all"
        if delivery.once and not delivery.is_consumed and is_name_included(door_name, doors):
            transaction.update_person(delivery, is_consumed=True)
            _report_pin_change(transaction, delivery, f"cancelled, because {cause}")


def _may_have_unreported_use(
    delivery: PersonRecord, door: DoorRecord, known_door: DoorRecord, handshake: DoorHandshake
) -> bool:
    """Return whether `door` received `delivery`, and has since lost its database.

    The door's key is stored in that database, so a new key implies a new database, unless
    `known_door` is another door and `handshake` still has the id of `door`.
    """
    has_moved = handshake.door_id == door.id != known_door.id
    return (
        not has_moved
        and known_door.key not in ("", handshake.door_key.hex())
        and delivery.revision_number <= known_door.revision_number
        and is_name_included(door.name, delivery.admin_attributes.doors or "all")
    )


def _assign_single_door(transaction: SiteTransaction, delivery: PersonRecord) -> None:
    """Restrict the one-time `delivery` to its first door that has connected to the site.

    It has several doors if it was issued by release 0.2.0, or before the site had a door. Cancel it
    if several doors have each of its names.
    """
    doors = delivery.admin_attributes.doors
    known_names = deliveries.list_door_names(transaction.snapshot)
    names = known_names if doors is None or doors == "all" else list(doors)
    door_counts = Counter(map(normalize_name, known_names))
    unique_names = [
        name
        for name in names
        if door_counts[normalize_name(name)] <= 1
        and len(references.find_ids(transaction.snapshot, "doors", name)) == 1
    ]
    if names and not unique_names:
        transaction.update_person(delivery, is_consumed=True)
        _report_pin_change(
            transaction, delivery, f"cancelled, because several doors are named {names[0]}"
        )
    if not unique_names or doors == (unique_names[0],):
        return
    name = max(unique_names, key=lambda name: door_counts[normalize_name(name)])
    transaction.update_person(
        delivery, admin_attributes=replace(delivery.admin_attributes, doors=(name,))
    )
    if len(names) > 1:
        _report_pin_change(transaction, delivery, f"restricted to the door {name}")


def _report_pin_change(transaction: SiteTransaction, delivery: PersonRecord, detail: str) -> None:
    transaction.append_journal_entry("change", delivery.id, f"one-time PIN {detail}")
    if (delivery.until or math.inf) > time.time():
        log.warning(
            "warning: the one-time PIN of %r is %s; `edgeface delivery add` issues a new one",
            delivery.name,
            detail,
        )

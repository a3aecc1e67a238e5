"""Builds the access list from the site database, and validates the records."""

import functools

from edgeface.access.access_list import MAX_HISTORY_LENGTH, MAX_MEMBERS, AccessList, AccessListEntry
from edgeface.access.card_blocks import remove_blocked_cards
from edgeface.access.passcodes import MIN_IDENTIFYING_DIGITS
from edgeface.common.errors import InvalidValueError, LimitExceededError
from edgeface.common.names import normalize_name
from edgeface.storage.site import references
from edgeface.storage.site.records import PersonRecord, SiteSnapshot


def build_access_list(snapshot: SiteSnapshot) -> AccessList:
    """Return the access list for the revision of `snapshot`."""
    return AccessList(
        site=snapshot.settings.site,
        number=snapshot.revision_number,
        revision=snapshot.history[0],
        history=snapshot.history[1 : MAX_HISTORY_LENGTH + 1],
        members=tuple(
            build_access_list_entry(snapshot, person)
            for _, person in sorted(snapshot.people.items())
        ),
        groups=tuple(group for _, group in sorted(snapshot.groups.items())),
        holidays=tuple(holiday for _, holiday in sorted(snapshot.holidays.items())),
        erased=tuple(sorted(snapshot.erasures)),
        blocked_cards=tuple(sorted(snapshot.blocked_cards)),
        door_names=references.get_referenced_doors(snapshot),
        group_names=dict(sorted(snapshot.group_names.items())),
    )


def build_access_list_entry(snapshot: SiteSnapshot, person: PersonRecord) -> AccessListEntry:
    """Return the access list entry of `person`."""
    attributes, cards = person.access_attributes, person.cards
    entry = AccessListEntry(
        id=person.id,
        name=person.name,
        status=snapshot.get_person_status(person),
        groups=snapshot.get_effective_groups(person),
        mode=person.usable_mode,
        doors="all" if attributes.doors is None else attributes.doors,
        card=cards[0] if cards else None,
        extra_cards=cards[1:],
        pin=person.pin,
        schedule=attributes.schedule,
        last_day=attributes.last_day,
        first_day=attributes.first_day,
        since=person.since,
        until=person.until,
        once=person.once,
        is_consumed=person.is_consumed,
    )
    return remove_blocked_cards(entry, snapshot.blocked_cards)


def validate_snapshot(snapshot: SiteSnapshot) -> None:
    """Validate `snapshot`: names, cards and identifying PINs are unique, and references exist."""
    if len(snapshot.people) > MAX_MEMBERS:
        raise LimitExceededError(
            f"a site can have at most {MAX_MEMBERS} people, got {len(snapshot.people)}",
            limit=MAX_MEMBERS,
            count=len(snapshot.people),
        )
    people_by_name: dict[str, PersonRecord] = {}
    people_by_card: dict[int, PersonRecord] = {}
    people_by_pin: dict[str, PersonRecord] = {}
    mapper = references.ReferenceMapper(functools.partial(references.validate_name, snapshot))
    for person in snapshot.people.values():
        if (
            other_person := people_by_name.setdefault(normalize_name(person.name), person)
        ) is not person:
            raise InvalidValueError(
                f"a person named {other_person.name!r} already exists", name=person.name
            )
        for card in snapshot.list_active_cards(person):
            if (other_person := people_by_card.setdefault(int(card), person)) is not person:
                raise InvalidValueError(
                    f"a card cannot belong to both {other_person.name!r} and {person.name!r}",
                    names=(other_person.name, person.name),
                )
        if person.pin:
            other_person = people_by_pin.setdefault(person.pin, person)
            # The message omits the other person's name, which would disclose their PIN.
            if other_person is not person and "pin" in person.mode + other_person.mode:
                raise InvalidValueError(
                    "the specified PIN is in use; a PIN for PIN-only access must be unique"
                )
            if "pin" in person.mode and person.pin_digits < MIN_IDENTIFYING_DIGITS:
                raise InvalidValueError(
                    f"{person.name!r} needs a PIN of {MIN_IDENTIFYING_DIGITS} digits or more, "
                    f"because mode {person.mode!r} allows PIN-only access",
                    name=person.name,
                    mode=person.mode,
                )
        try:
            mapper.map_rule(person)
        except InvalidValueError as error:
            raise InvalidValueError(
                f"cannot assign {person.name!r}: {error}", name=person.name, **error.values
            ) from None

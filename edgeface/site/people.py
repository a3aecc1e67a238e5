"""Admin actions on one person, each in one transaction. They do not contact the doors."""

import contextlib
import difflib
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from edgeface.access.access_diff import AccessListDiff
from edgeface.access.access_list import MAX_NAME_LENGTH, EntryMode
from edgeface.access.card_blocks import find_block_hashes
from edgeface.access.passcodes import PIN_ROUNDS, hash_passcode
from edgeface.access.schedule import parse_schedule
from edgeface.common.errors import (
    EdgefaceError,
    InvalidValueError,
    OperationFailedError,
    UsageError,
)
from edgeface.common.names import matches_query, normalize_name
from edgeface.common.photo_directory import is_printable_name, is_reserved_name
from edgeface.site.directory_import import import_person_directories
from edgeface.site.roster_columns import ENTRY_MODES
from edgeface.storage.site import references
from edgeface.storage.site.database import Site, SiteTransaction
from edgeface.storage.site.markers import build_marker, read_marker, write_marker
from edgeface.storage.site.records import (
    ACCESS_ATTRIBUTE_NAMES,
    NameSelection,
    PersonRecord,
    SiteSnapshot,
    compute_erasure_hashes,
)

_MAX_TIMESTAMP_SECONDS = 32_503_680_000  # Unix time of the year 3000


class NotFoundError(EdgefaceError):
    """The site database has no such person, group, holiday or door."""

    code = "not_found"


class ConflictError(EdgefaceError):
    """The change is well-formed, but conflicts with the contents of the site database."""

    code = "conflict"


class BlockedCardError(ConflictError):
    """The card is blocked, so it cannot be assigned to anyone."""

    code = "card_blocked"


class PersonEdit(msgspec.Struct, frozen=True, kw_only=True):
    """A partial update of a person. An unset field is unchanged; None clears the field."""

    name: str | UnsetType = UNSET
    card: str | UnsetType | None = UNSET
    # if unset, clearing `card` clears `extra_cards`
    extra_cards: tuple[str, ...] | UnsetType = UNSET
    schedule: str | UnsetType | None = UNSET
    first_day: date | UnsetType | None = UNSET
    last_day: date | UnsetType | None = UNSET
    groups: NameSelection | UnsetType | None = UNSET
    doors: NameSelection | UnsetType | None = UNSET
    mode: EntryMode | UnsetType | None = UNSET
    pin: str | UnsetType | None = UNSET  # plaintext; `apply_edit` hashes it
    since: float | UnsetType | None = UNSET
    until: float | UnsetType | None = UNSET
    is_authorized: bool | UnsetType = UNSET


def search_people(
    snapshot: SiteSnapshot, query: str = "", *, match_cards: bool = False
) -> list[PersonRecord]:
    """Return the members whose name matches `query`, sorted by name.

    `match_cards` also matches card numbers, which discloses them to the caller.
    """
    card_query = query.strip().lstrip("0") if match_cards else ""
    matches = [
        person
        for person in snapshot.people.values()
        if not person.is_delivery
        if matches_query(query, person.name)
        or (card_query and any(card_query == card.lstrip("0") for card in person.cards))
    ]
    return sorted(matches, key=lambda person: normalize_name(person.name))


def find_person(snapshot: SiteSnapshot, name_or_id: str) -> PersonRecord:
    """Return the person matching `name_or_id` (case-insensitive), or raise NotFoundError."""
    if person := snapshot.people.get(name_or_id) or snapshot.find_person_by_name(name_or_id):
        return person
    names = [person.name for person in snapshot.people.values()]
    partial_matches = [
        name for name in names if name_or_id.strip() and matches_query(name_or_id, name)
    ][:3]
    suggestions = " or ".join(
        map(repr, partial_matches or difflib.get_close_matches(name_or_id[:255], names, n=1))
    )
    raise NotFoundError(
        f"no person named {name_or_id!r} at this site"
        + (f"; did you mean {suggestions}?" if suggestions else ""),
        name=name_or_id[:100],
    )


def resolve_person(site: Site, name_or_id: str) -> PersonRecord:
    """Return the person at `site` for `name_or_id`.

    Unlike `find_person`, first import added or renamed directories if necessary.
    """
    known_person = None
    with contextlib.suppress(NotFoundError):
        known_person = find_person(site.read_snapshot(), name_or_id)
        marker = known_person.directory_name and read_marker(
            site.photo_directory / known_person.directory_name
        )
        if not known_person.directory_name or (marker and marker.id == known_person.id):
            return known_person
    try:
        with site.open_transaction() as transaction:
            import_person_directories(transaction, site.photo_directory)
        return find_person(site.read_snapshot(), name_or_id)
    except EdgefaceError:
        if known_person is None:
            raise
        # An error in another person's directory must not block a revocation.
        return find_person(site.read_snapshot(), known_person.id)


def add_person(site: Site, name: str, edit: PersonEdit | None = None) -> PersonRecord:
    """Add the person `name` without photos. Access requires a card or PIN entry mode in `edit`."""
    with site.open_transaction() as transaction:
        person = apply_edit(
            transaction, add_person_in_transaction(transaction, name), edit or PersonEdit()
        )
        save_with_card(transaction, person.id, person.access_attributes.card)
    return find_person(site.read_snapshot(), person.id)


def update_person(
    site: Site, name_or_id: str, edit: PersonEdit, *, expected_revision_number: int | None = None
) -> PersonRecord:
    """Apply `edit` and return the updated person.

    Raise ConflictError if the person changed after `expected_revision_number`, the
    `PersonRecord.revision_number` that the caller read (optimistic locking).
    """
    with site.open_transaction() as transaction:
        person = find_person(transaction.snapshot, name_or_id)
        if (
            expected_revision_number is not None
            and person.revision_number > expected_revision_number
        ):
            raise ConflictError(
                f"person {person.name} was changed concurrently "
                f"(revision {person.revision_number}, "
                f"expected {expected_revision_number}); reload before you save",
                revision_number=person.revision_number,
                expected_revision_number=expected_revision_number,
            )
        edited_person = apply_edit(transaction, person, edit)
        save_with_card(transaction, person.id, edit.card or None)
        rename_person_directory(site, transaction, edited_person)
    return find_person(site.read_snapshot(), person.id)


def authorize_people(site: Site, names_or_ids: Iterable[str]) -> AccessListDiff:
    """Authorize each of `names_or_ids`, or clear their `has_face_mismatch` flag if it is set."""
    with site.open_transaction() as transaction:
        for name_or_id in names_or_ids:
            if (person := find_person(transaction.snapshot, name_or_id)).has_face_mismatch:
                person = transaction.update_person(person, has_face_mismatch=False)
                transaction.delete_training_record(person.id)
                transaction.append_journal_entry("new face accepted", person.id)
            else:
                apply_edit(transaction, person, PersonEdit(is_authorized=True))
        return transaction.compute_access_diff()


def revoke_person(site: Site, name_or_id: str, note: str = "") -> PersonRecord:
    """Revoke the access of `name_or_id`, and record `note` in the journal."""
    with site.open_transaction() as transaction:
        revoke_in_transaction(
            transaction, person := find_person(transaction.snapshot, name_or_id), note
        )
    return find_person(site.read_snapshot(), person.id)


def revoke_in_transaction(
    transaction: SiteTransaction, person: PersonRecord, note: str = ""
) -> None:
    """Revoke `person` in `transaction`; see `revoke_person`."""
    transaction.update_person(person, revoked=True)
    transaction.append_journal_entry("revoke", person.id, note[:1000] or None)


def reinstate_person(site: Site, name_or_id: str) -> PersonRecord:
    """Cancel the revocation of `name_or_id`, and of the people denied for a matching face."""
    with site.open_transaction() as transaction:
        reinstate_in_transaction(
            transaction, person := find_person(transaction.snapshot, name_or_id)
        )
    return find_person(site.read_snapshot(), person.id)


def reinstate_in_transaction(transaction: SiteTransaction, person: PersonRecord) -> None:
    """Reinstate `person` in `transaction`; see `reinstate_person`."""
    transaction.update_person(person, revoked=False)
    transaction.append_journal_entry("reinstate", person.id)
    for other in list(transaction.snapshot.people.values()):
        if other.same_face_as == person.id:
            transaction.update_person(other, same_face_as=None)


def validate_person_name(name: str) -> str:
    """Return `name` normalised, or raise UsageError if it is not a valid directory name."""
    name = unicodedata.normalize("NFC", " ".join(name.split()))
    if (
        not is_printable_name(name)
        or set(name) & set("/\\")
        or is_reserved_name(name)
        or name == "."
    ):
        raise UsageError(
            f"invalid name {name[:100]!r}: name must be non-empty, without slashes, control "
            "characters or a leading dot, and not a reserved name such as 'train'",
            name=name[:100],
        )
    if len(name.encode()) > MAX_NAME_LENGTH:
        raise UsageError(
            f"name must be at most {MAX_NAME_LENGTH} bytes, got {len(name.encode())}",
            limit=MAX_NAME_LENGTH,
            size=len(name.encode()),
        )
    return name


def add_person_in_transaction(transaction: SiteTransaction, name: str) -> PersonRecord:
    """Add a person named `name`, which must be unused. An erased person's name gets a new id."""
    snapshot, name = transaction.snapshot, validate_person_name(name)
    if other := snapshot.find_person_by_name(name):
        raise ConflictError(f"a person named {other.name!r} already exists", name=other.name)
    for other in snapshot.people.values():
        if other.roster_name and normalize_name(other.roster_name) == normalize_name(name):
            raise ConflictError(
                f"the roster still lists {other.name!r} as {name!r}; change the roster first",
                name=name,
            )
    name_hashes = compute_erasure_hashes(name)
    for erasure in [
        erasure for erasure in snapshot.erasures.values() if name_hashes & set(erasure.name_hashes)
    ]:
        if erasure.pending_name:
            raise ConflictError(
                f"the erasure of {name!r} is not finished; run `edgeface erase` again", name=name
            )
        remaining_hashes = tuple(
            name_hash for name_hash in erasure.name_hashes if name_hash not in name_hashes
        )
        snapshot.erasures[erasure.id] = replace(erasure, name_hashes=remaining_hashes)
    return create_person_record(transaction, name)


def create_person_record(transaction: SiteTransaction, name: str) -> PersonRecord:
    """Create an authorized person, without validating `name` or checking for conflicts."""
    person = transaction.update_person(
        PersonRecord(transaction.snapshot.allocate_person_id(name), name, is_authorized=True)
    )
    transaction.append_journal_entry("add", person.id)
    return person


def apply_edit(
    transaction: SiteTransaction, person: PersonRecord, edit: PersonEdit
) -> PersonRecord:
    """Validate and apply `edit`. Raise ConflictError if it changes a value that the roster sets."""
    return save_edited_person(
        transaction, person, build_edited_person(transaction.snapshot, person, edit)
    )


def build_edited_person(
    snapshot: SiteSnapshot,
    person: PersonRecord,
    edit: PersonEdit,
    pin_hashes: Mapping[str, str | None] | None = None,
) -> PersonRecord:
    """Validate `edit` and return the edited record, without changing `snapshot`.

    `pin_hashes` caches `hash_pin` by PIN, for callers that hash before taking the write lock.
    """
    changed_fields = {
        field_name: value
        for field_name, value in msgspec.structs.asdict(edit).items()
        if value is not UNSET
    }
    attributes = {
        name: _validate_attribute(name, changed_fields.pop(name))
        for name in ACCESS_ATTRIBUTE_NAMES
        if name in changed_fields
    }
    for name in set(attributes) & set(person.roster_field_names):
        if attributes.pop(name) != getattr(person.roster_attributes, name):
            raise ConflictError(
                f"the roster sets the {name.replace('_', ' ')} of {person.name!r}; change it there",
                field=name,
            )
    if person.access_attributes.card and attributes.get("card", UNSET) is None:
        changed_fields.setdefault("extra_cards", ())
    for card in (attributes.get("card"), *changed_fields.get("extra_cards", ())):
        if card and not person.has_card(validate_card_number(card)):
            require_unblocked_card(snapshot, card)
    is_roster_managed = snapshot.settings.roster and not person.is_delivery
    if is_roster_managed and changed_fields.pop(
        "is_authorized", person.roster_attributes is not None
    ) != (person.roster_attributes is not None):
        raise ConflictError(
            f"the roster determines whether {person.name!r} is authorized; change it there",
            name=person.name,
        )
    if "name" in changed_fields and changed_fields["name"] != person.name:
        changed_fields["name"] = validate_person_name(changed_fields["name"])
    if "pin" in changed_fields:
        pin = changed_fields["pin"]
        changed_fields["pin_digits"] = len(pin or "")
        changed_fields["pin"] = (pin_hashes or {}).get(pin) or hash_pin(snapshot, pin)
    edited_person = replace(
        person, admin_attributes=replace(person.admin_attributes, **attributes), **changed_fields
    )
    _validate_period(edited_person)
    # Validate only edited dates, so that an invalid stored period does not block other edits.
    if attributes.keys() & {"first_day", "last_day"}:
        merged_attributes = edited_person.access_attributes
        validate_date_range(merged_attributes.first_day, merged_attributes.last_day)
    return edited_person


def resolve_list_edit(
    snapshot: SiteSnapshot, person: PersonRecord, edit: PersonEdit
) -> tuple[PersonRecord, PersonEdit]:
    """Apply `references.resolve_list_names` to the groups and doors in a member list's `edit`."""
    for kind in references.REFERENCE_KINDS:
        if (selection := getattr(edit, kind)) not in (UNSET, None):
            person, selection = references.resolve_list_names(snapshot, person, kind, selection)
            edit = replace(edit, **{kind: selection})
    return person, edit


def save_edited_person(
    transaction: SiteTransaction, person: PersonRecord, edited_person: PersonRecord
) -> PersonRecord:
    """Store and return `edited_person`, and journal its differences from `person`."""
    edited_person = transaction.update_person(edited_person)
    if edited_person != person:
        transaction.append_journal_entry(
            "change", person.id, _describe_changes(person, edited_person)
        )
    return edited_person


def require_free_directory(site: Site, person: PersonRecord) -> None:
    """Raise ConflictError if renaming the directory of `person` would overwrite another."""
    if person.directory_name and (new_directory := site.photo_directory / person.name).exists():
        old_directory = site.photo_directory / person.directory_name
        if not (old_directory.exists() and new_directory.samefile(old_directory)):
            raise ConflictError(
                f"directory {new_directory} already exists; cannot rename {old_directory} to it",
                path=new_directory,
            )


def rename_person_directory(site: Site, transaction: SiteTransaction, person: PersonRecord) -> None:
    """Rename the directory of `person` to `person.name`.

    If the process is killed before the commit, the next import completes the rename from the id in
    the directory's marker.
    """
    if person.directory_name is None or person.directory_name == person.name:
        return
    old_directory, new_directory = (
        site.photo_directory / person.directory_name,
        site.photo_directory / person.name,
    )
    if unicodedata.normalize("NFC", person.directory_name).strip() == person.name:
        return
    require_free_directory(site, person)
    if site.preview_uri:
        return
    write_marker(old_directory, build_marker(transaction.snapshot, person))
    try:
        old_directory.rename(new_directory)
    except OSError as error:
        raise OperationFailedError(
            f"cannot rename directory {old_directory}: {error.strerror}", path=old_directory
        ) from error
    transaction.update_person(transaction.snapshot.people[person.id], directory_name=person.name)


def hash_pin(snapshot: SiteSnapshot, pin: str | None) -> str | None:
    """Validate `pin` and return its hash, salted with the site id, or None if `pin` is None."""
    if pin is not None and not re.fullmatch("[0-9]{4,12}", pin):
        raise InvalidValueError(
            f"PIN must be 4 to 12 digits, got {len(pin)} characters"
            + ("" if pin.isdecimal() or not pin else ", including a non-digit")
        )
    return pin and hash_passcode(pin, bytes.fromhex(snapshot.settings.site), PIN_ROUNDS)


def validate_card_number(number: str) -> str:
    """Return `number`, or raise InvalidValueError if it is not a card number."""
    if not re.fullmatch("[0-9]{1,20}", number):
        raise InvalidValueError(
            f"card must be 1 to 20 digits, got {len(number)} characters"
            + ("" if number.isdecimal() or not number else ", including a non-digit"),
            field="card",
        )
    return number


def require_unblocked_card(snapshot: SiteSnapshot, number: str) -> None:
    """Raise BlockedCardError if the card `number` is blocked."""
    if card_hashes := find_block_hashes(number, snapshot.blocked_cards):
        reason = snapshot.blocked_cards[card_hashes[0]].reason
        raise BlockedCardError(
            f"the card is blocked (reason: {reason}); use another card, or run "
            "`edgeface card unblock NUMBER`",
            reason=reason,
        )


def save_with_card(transaction: SiteTransaction, person_id: str, number: str | None) -> None:
    """Save `transaction`; raise ConflictError if card `number` is not assigned to `person_id`."""
    transaction.save_snapshot()
    if number and not transaction.snapshot.people[person_id].has_card(number):
        raise ConflictError(
            "the card belongs to another member, so it cannot be assigned to "
            f"{transaction.snapshot.people[person_id].name!r}",
            field="card",
        )


def validate_label(label: str) -> str:
    """Return `label` (a group, holiday or door name) normalised, or raise InvalidValueError."""
    label = " ".join(label.split())
    is_reserved = normalize_name(label) in ("all", "none") or set(label) & set(",;")
    if is_reserved or not is_printable_name(label) or len(label) > MAX_NAME_LENGTH:
        raise InvalidValueError(
            f"invalid name {label[:100]!r}: name must have 1 to {MAX_NAME_LENGTH} characters, "
            "no comma or semicolon, and be neither 'all' nor 'none'; "
            f"got {len(label)} characters",
            name=label[:100],
        )
    return label


def validate_labels(labels: NameSelection) -> NameSelection:
    """Apply `validate_label` to each name in `labels`, and remove duplicates."""
    return labels if labels == "all" else tuple(dict.fromkeys(map(validate_label, labels)))


def validate_date_range(first_day: date | None, last_day: date | None) -> None:
    """Raise InvalidValueError if both days are set and `last_day` is before `first_day`."""
    if first_day and last_day and last_day < first_day:
        raise InvalidValueError(
            f"the last day {last_day} is before the first day {first_day}",
            first_day=first_day,
            last_day=last_day,
        )


def _validate_attribute(name: str, value: Any) -> Any:
    if value is None:
        return None
    if name == "card":
        validate_card_number(value)
    if name == "mode" and value not in ENTRY_MODES:
        raise InvalidValueError(
            f"mode must be one of {', '.join(ENTRY_MODES)}, got {str(value)[:40]!r}",
            mode=str(value)[:40],
        )
    if name == "schedule":
        parse_schedule(value)
    if name == "first_day" and not 1971 <= value.year < 3000:
        raise InvalidValueError(
            f"first day must be in the years 1971 to 2999, got {value}", first_day=value
        )
    return validate_labels(value) if name in ("groups", "doors") else value


def _validate_period(person: PersonRecord) -> None:
    for field_name, timestamp in (("since", person.since), ("until", person.until)):
        if timestamp is not None and not (
            math.isfinite(timestamp) and 0 <= timestamp < _MAX_TIMESTAMP_SECONDS
        ):
            raise InvalidValueError(
                f"since and until must be between the years 1970 and 3000, "
                f"got Unix time {timestamp} for {field_name}",
                timestamp=timestamp,
            )
    if person.since is not None and person.until is not None and person.since >= person.until:
        raise InvalidValueError(
            f"the period must end after it starts, got since={person.since:.0f} and "
            f"until={person.until:.0f} (Unix time)",
            since=person.since,
            until=person.until,
        )


def _describe_changes(old_person: PersonRecord, new_person: PersonRecord) -> str:
    """Return the journal detail for the change from `old_person` to `new_person`.

    It omits cards and PINs, which are confidential.
    """
    descriptions = [f"was {old_person.name}"] if old_person.name != new_person.name else []
    for field_name in (*ACCESS_ATTRIBUTE_NAMES, "pin", "since", "until", "is_authorized"):
        old_value, new_value = (
            getattr(
                person.admin_attributes if field_name in ACCESS_ATTRIBUTE_NAMES else person,
                field_name,
            )
            for person in (old_person, new_person)
        )
        if old_value != new_value:
            formatted_value = (
                ", ".join(new_value) or "none" if isinstance(new_value, tuple) else new_value
            )
            is_displayable = field_name not in ("card", "pin", "since", "until")
            value = "cleared" if new_value is None else formatted_value if is_displayable else "set"
            label = "admitted" if field_name == "is_authorized" else field_name.replace("_", " ")
            descriptions.append(f"{label}: {value}")
    if old_person.extra_cards != new_person.extra_cards:
        descriptions.append(f"extra cards: {len(new_person.extra_cards)}")
    return "; ".join(descriptions)

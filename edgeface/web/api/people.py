"""Operations on individual people."""

import io
from datetime import date, datetime
from typing import Annotated, Any

import msgspec
from flask import g
from msgspec import UNSET, Meta, UnsetType

from edgeface.access.access_list import EntryMode, Name
from edgeface.site import enrolment, people, person_photos
from edgeface.site.unused_credentials import UnusedKind, list_unused_credentials
from edgeface.storage.console.invitations import MAX_PHOTOS
from edgeface.storage.site.records import NameSelection, PersonRecord, PersonStatus
from edgeface.web.api.routing import (
    AwareDatetime,
    BinaryBody,
    RequestSchema,
    register_operation,
    to_utc_datetime,
)
from edgeface.web.console.card_privacy import can_see_card_numbers, search_visible_people
from edgeface.web.console.pages import context, erasures
from edgeface.web.console.photos import (
    MAX_STORED_SIDE_PIXELS,
    MAX_UPLOAD_BYTES,
    encode_resized_photo,
)

_BASE64_PATTERN = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_Base64 = Annotated[bytes, Meta(extra_json_schema={"pattern": _BASE64_PATTERN})]


class Terms(RequestSchema, frozen=True):
    """A person's access attributes. An omitted field is unchanged, and null clears it."""

    card: Annotated[str, Meta(pattern="^[0-9]{1,20}$")] | UnsetType | None = UNSET
    pin: Annotated[str, Meta(pattern="^[0-9]{4,12}$")] | UnsetType | None = UNSET
    mode: EntryMode | UnsetType | None = UNSET
    groups: NameSelection | UnsetType | None = UNSET
    doors: NameSelection | UnsetType | None = UNSET
    schedule: Annotated[str, Meta(examples=["Mon-Fri 08:00-18:00"])] | UnsetType | None = UNSET
    first_day: date | UnsetType | None = UNSET
    last_day: date | UnsetType | None = UNSET
    since: AwareDatetime | UnsetType | None = UNSET
    until: AwareDatetime | UnsetType | None = UNSET
    admitted: bool | UnsetType = UNSET

    def to_person_edit(self, **extra_fields: Any) -> people.PersonEdit:
        """Convert these attributes to a PersonEdit that also sets `extra_fields`."""
        values = {name: getattr(self, name) for name in Terms.__struct_fields__}
        values |= {
            name: value.timestamp() for name, value in values.items() if isinstance(value, datetime)
        }
        values["is_authorized"] = values.pop("admitted")
        return people.PersonEdit(**values, **extra_fields)


class NewPerson(Terms, frozen=True, kw_only=True):
    """A person to add. Until they have photos, access requires a card or PIN `mode`."""

    name: Name


class PersonChange(Terms, frozen=True, kw_only=True):
    """A partial update of a person, rejected if `revision` is set and is not their latest."""

    name: Name | UnsetType = UNSET
    revision: int | None = None


class PersonView(msgspec.Struct):
    """A person. `card` and `cards` are returned only to a token with the scope `people:write`."""

    id: str
    name: str
    key: str | None
    status: PersonStatus
    refusal: Annotated[str | None, Meta(description="Why access is currently denied at every door")]
    code: Annotated[str | None, Meta(description="The reason code; null if any door would open")]
    access: Annotated[dict[str, str | None], Meta(description="The reason code at each door")]
    mode: EntryMode
    groups: NameSelection
    doors: NameSelection
    schedule: str | None
    first_day: date | None
    last_day: date | None
    since: datetime | None
    until: datetime | None
    card: str | None
    cards: Annotated[list[str] | None, Meta(description="All of their cards that are not blocked")]
    has_card: bool
    has_pin: bool
    unused_credentials: Annotated[
        list[UnusedKind], Meta(description="Credentials that open no door alone under `mode`")
    ]
    photos: int
    consent: date | None
    from_roster: tuple[str, ...]
    revision: int
    waiting_doors: Annotated[list[str], Meta(description="Ids of doors that lack this revision")]


class PeoplePage(msgspec.Struct):
    """One page of people. `total` counts the matches on all pages."""

    people: list[PersonView]
    total: int


class Search(RequestSchema, frozen=True):
    """Search and pagination parameters. `q` is part of a name."""

    q: str = ""
    offset: Annotated[int, Meta(ge=0, le=10**6)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class Photos(RequestSchema, frozen=True):
    """Enrolment photos in Base64. `consent` records how the person gave consent."""

    photos: Annotated[list[_Base64], Meta(min_length=1, max_length=MAX_PHOTOS)]
    consent: Annotated[str, Meta(min_length=1, max_length=500)]


class PhotosAdded(msgspec.Struct):
    """An enrolment result. `left_out` gives the reason for each skipped photo."""

    added: int
    left_out: list[str]


class ErasureReceipt(msgspec.Struct):
    """An erasure report. `complete` is false while a managed door or file has the person's data."""

    complete: bool
    done: list[str]
    outstanding: list[str]


class ErasureState(msgspec.Struct):
    """The current state of an erasure, without the erased person's name."""

    complete: bool
    waiting_doors: Annotated[list[str], Meta(description="Ids of doors that have not received it")]
    outstanding: list[str]


def to_person_view(person: PersonRecord) -> PersonView:
    """Convert `person` to the API schema, omitting cards unless the token has `people:write`."""
    snapshot, attributes = context.get_site_snapshot(), person.access_attributes
    site_access = context.evaluate_current_access(person)
    return PersonView(
        id=person.id,
        name=person.name,
        key=person.external_id,
        status=snapshot.get_person_status(person),
        refusal=site_access.message,
        code=site_access.code,
        access=site_access.code_by_door,
        mode=person.mode,
        groups=snapshot.get_effective_groups(person),
        doors="all" if attributes.doors is None else attributes.doors,
        schedule=attributes.schedule,
        first_day=attributes.first_day,
        last_day=attributes.last_day,
        since=None if person.since is None else to_utc_datetime(person.since),
        until=None if person.until is None else to_utc_datetime(person.until),
        card=attributes.card if can_see_card_numbers() else None,
        cards=snapshot.list_active_cards(person) if can_see_card_numbers() else None,
        has_card=bool(person.cards),
        has_pin=person.pin is not None,
        unused_credentials=[
            credential.kind for credential in list_unused_credentials(snapshot, person)
        ],
        photos=person.photo_count,
        consent=person.consent,
        from_roster=person.roster_field_names,
        revision=person.revision_number,
        waiting_doors=[
            door_id
            for door_id, door in context.get_doors_by_id().items()
            if door.revision_number < person.revision_number
        ],
    )


def require_person(person_id: str) -> PersonRecord:
    """Return the person with id `person_id`, never matching by name, or raise NotFoundError."""
    person: PersonRecord | None = g.site.read_snapshot().people.get(person_id)
    if person is None or person.is_delivery:
        raise people.NotFoundError(f"no person at this site has id {person_id[:40]!r}")
    return person


@register_operation("GET", "/people", "people:read")
def list_people(query: Search) -> PeoplePage:
    """List up to `limit` people that match `q`, sorted by name"""
    matches = search_visible_people(context.get_site_snapshot(), query.q)
    return PeoplePage(
        list(map(to_person_view, matches[query.offset :][: query.limit])), len(matches)
    )


@register_operation("POST", "/people", "people:write", status=201)
def add_person(body: NewPerson) -> PersonView:
    """Create a person named `name`"""
    return to_person_view(people.add_person(g.site, body.name, body.to_person_edit()))


@register_operation("GET", "/people/<person>", "people:read")
def get_person(person: str) -> PersonView:
    """Get the person whose id is `person`"""
    return to_person_view(require_person(person))


@register_operation("PATCH", "/people/<person>", "people:write")
def change_person(person: str, body: PersonChange) -> PersonView:
    """Update the name, restrictions or credentials of `person`"""
    edit = body.to_person_edit(name=body.name)
    return to_person_view(
        people.update_person(
            g.site, require_person(person).id, edit, expected_revision_number=body.revision
        )
    )


@register_operation("POST", "/people/<person>/revoke", "people:write")
def revoke_person(person: str) -> PersonView:
    """Revoke the access of `person` at every door"""
    return to_person_view(people.revoke_person(g.site, require_person(person).id))


@register_operation("POST", "/people/<person>/reinstate", "people:write")
def reinstate_person(person: str) -> PersonView:
    """Clear the revocation of `person`, including one made at a door"""
    return to_person_view(g.console.reinstate_person(require_person(person).id, g.actor))


@register_operation("POST", "/people/<person>/photos", "people:write", max_bytes=MAX_UPLOAD_BYTES)
def add_photos(person: str, body: Photos) -> PhotosAdded:
    """Enrol `photos` for `person`

    EXIF metadata is removed. Photos of another member, or that do not match the enrolled face, are
    rejected.
    """
    member, validator = require_person(person), g.console.photo_validator
    images = [
        enrolment.EnrolmentImage(
            f"photo {number}", ".jpg", validator.reencode_without_metadata(io.BytesIO(photo))
        )
        for number, photo in enumerate(body.photos, 1)
    ]
    consent = enrolment.create_consent(g.site, body.consent)
    result = enrolment.enrol_person(g.site, member.id, images, consent, image_filter=validator)
    g.console.worker.schedule_training()
    return PhotosAdded(
        result.added_count, [f"{name}: {reason}" for name, reason in result.skipped_images]
    )


@register_operation("GET", "/people/<person>/photos", "people:write")
def list_person_photos(person: str) -> list[str]:
    """List the ids of the photos of `person`"""
    return list(person_photos.list_photos(g.site, require_person(person)))


@register_operation("GET", "/people/<person>/photos/<photo>", "people:write")
def get_person_photo(person: str, photo: str) -> Annotated[bytes, BinaryBody("image/jpeg")]:
    """Fetch the photo whose id is `photo`"""
    path = person_photos.find_photo(g.site, require_person(person), photo)
    return encode_resized_photo(path, MAX_STORED_SIDE_PIXELS)


@register_operation("DELETE", "/people/<person>/photos/<photo>", "people:write", status=204)
def remove_person_photo(person: str, photo: str) -> None:
    """Delete the photo whose id is `photo`, and retrain the model"""
    g.console.remove_photo(require_person(person).id, photo, g.actor)


@register_operation("DELETE", "/people/<person>", "people:write")
def erase_person(person: str) -> ErasureReceipt:
    """Erase `person` and their photos from the site and every door

    The request blocks until retraining completes.
    """
    report = g.console.erase_person(require_person(person).id, g.actor)
    return ErasureReceipt(report.is_complete, report.done, report.outstanding_items)


@register_operation("GET", "/erasures/<person>", "people:write")
def get_erasure(person: str) -> ErasureState:
    """Get the current state of the erasure of the person whose id was `person`"""
    if not erasures.has_receipt(person):
        raise people.NotFoundError(f"no erased person has id {person[:40]!r}")
    status = erasures.get_erasure_status(person)
    return ErasureState(
        status.is_complete,
        [key for key, door in context.get_doors_by_id().items() if door in status.pending_doors],
        status.failures + (status.remaining_copies or []),
    )

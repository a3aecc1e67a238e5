"""Migration of format 1 manifests, which stored a card, schedule and expiry date per person."""

import hashlib
from datetime import date

import msgspec

from edgeface.access.access_list import AccessList, AccessListEntry


class _Format1Person(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    name: str
    photos: int
    card: str | None = None
    schedule: str | None = None
    expires: date | None = None
    consent: str | None = None


def migrate_manifest(manifest_json: bytes) -> bytes:
    """Convert `manifest_json` from format 1 to format 2.

    The resulting access list has no site id, and uses the release as its revision number.
    """
    fields = msgspec.json.decode(manifest_json, type=dict[str, msgspec.Raw])
    people = msgspec.json.decode(fields["people"], type=list[_Format1Person])
    members = tuple(
        AccessListEntry(
            person.id,
            person.name,
            "active",
            "all",
            card=person.card,
            schedule=person.schedule,
            last_day=person.expires,
        )
        for person in people
    )
    release = msgspec.json.decode(fields["release"], type=int)
    access = AccessList(None, release, hashlib.sha256(manifest_json).hexdigest()[:16], (), members)
    enrolled_people = [
        {"id": person.id, "name": person.name, "photos": person.photos, "consent": person.consent}
        for person in people
    ]
    return msgspec.json.encode({**fields, "people": enrolled_people, "access": access})

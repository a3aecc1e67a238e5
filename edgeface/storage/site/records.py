"""The site database's record types. They are stored as JSON, so their keys must not change."""

import os
from collections import Counter
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

import msgspec

from edgeface.access.access_list import EntryMode, Group, Holiday
from edgeface.access.access_list import NameSelection as NameSelection
from edgeface.access.card_blocks import hash_card
from edgeface.access.door_state import DoorAccessState, ReportedDoor
from edgeface.bundle.manifest import derive_legacy_person_id
from edgeface.common.names import normalize_name, normalize_punctuation

DateOrder = Literal["dmy", "mdy"]
PersonStatus = Literal["active", "unlisted", "revoked"]


class _SiteRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class AccessAttributes(_SiteRecord, frozen=True):
    """The access attributes that a roster or an admin can set for a person. None means unset."""

    card: str | None = None
    schedule: str | None = None
    first_day: date | None = None
    last_day: date | None = None
    groups: NameSelection | None = None
    doors: NameSelection | None = None
    mode: EntryMode | None = None


ACCESS_ATTRIBUTE_NAMES: tuple[str, ...] = AccessAttributes.__struct_fields__


class PersonRecord(_SiteRecord, frozen=True):
    """A member, or a delivery pass."""

    id: str
    name: str
    # The person's subdirectory of the photo directory.
    directory_name: str | None = msgspec.field(name="folder", default=None)
    photo_count: int = msgspec.field(name="photos", default=0)  # used by the last training run
    consent: date | None = None
    # Used instead of `roster_attributes` if the site has no roster, or if `is_delivery`.
    is_authorized: bool = msgspec.field(name="admitted", default=False)
    revoked: bool = False
    # The id of a revoked person with a matching face. If set, face access is denied.
    same_face_as: str | None = None
    # The ids of the other members whose face matched this person's in the last training run.
    duplicate_face_ids: tuple[str, ...] = ()
    # True if the person's photos do not match the face from the previous training run.
    has_face_mismatch: bool = msgspec.field(name="has_other_face", default=False)
    admin_attributes: AccessAttributes = msgspec.field(name="own", default=AccessAttributes())
    # None if no roster row grants the person access.
    roster_attributes: AccessAttributes | None = msgspec.field(name="row", default=None)
    # The person's name in the roster; differs from `name` after a rename.
    roster_name: str | None = msgspec.field(name="row_name", default=None)
    pin: str | None = None  # PIN hash
    pin_digits: int = 0
    since: float | None = None  # Unix time
    until: float | None = None
    is_delivery: bool = False
    once: bool = False
    # The person's id in an external membership system.
    external_id: str | None = msgspec.field(name="key", default=None)
    revision_number: int = msgspec.field(name="changed", default=0)  # revision of the last change
    extra_cards: tuple[str, ...] = ()  # in addition to the `card` attribute
    roster_extra_cards: tuple[str, ...] = ()  # the subset of `extra_cards` that the roster assigns
    # The card number in a rejected roster row. It grants no access, and is stored for blocking.
    withdrawn_card: str | None = None
    is_consumed: bool = False  # a door has reported that the one-time PIN was used
    # Maps the `build_name_key` of a former door or group name to its id, for member list imports.
    former_names: dict[str, str] = {}
    # Set by `recover` while a door's bundle has the only copy of the person's face.
    is_awaiting_photos: bool = False

    @property
    def cards(self) -> tuple[str, ...]:
        """The numbers of all cards assigned to the person, including blocked ones."""
        roster_card = self.roster_attributes.card if self.roster_attributes else None
        if (card := roster_card or self.admin_attributes.card) is None:
            return self.extra_cards
        return card, *(other for other in self.extra_cards if int(other) != int(card))

    def has_card(self, number: str) -> bool:
        """Return whether the card `number` is assigned to the person, ignoring leading zeros."""
        return int(number) in map(int, self.cards)

    @property
    def roster_field_names(self) -> tuple[str, ...]:
        """The names of the attributes that the roster sets, which an admin cannot change."""
        return tuple(
            name
            for name in ACCESS_ATTRIBUTE_NAMES
            if getattr(self.roster_attributes, name, None) is not None
        )

    @property
    def access_attributes(self) -> AccessAttributes:
        """The merged attributes: roster values take precedence over admin values."""
        if self.roster_attributes is None:
            return self.admin_attributes
        roster_values = {
            name: getattr(self.roster_attributes, name) for name in self.roster_field_names
        }
        return msgspec.structs.replace(self.admin_attributes, **roster_values)

    @property
    def mode(self) -> EntryMode:
        """The entry mode. Precedence: roster value, admin value, default "face"."""
        return (
            (self.roster_attributes and self.roster_attributes.mode)
            or self.admin_attributes.mode
            or "face"
        )

    @property
    def usable_mode(self) -> EntryMode:
        """`mode`, with "face-or-card" reduced to "card" if the face is missing or quarantined."""
        lacks_face = self.directory_name is None or self.has_face_mismatch or self.same_face_as
        return "card" if self.mode == "face-or-card" and lacks_face else self.mode


class CardBlock(_SiteRecord, frozen=True):
    """The record of a blocked card, which grants no access regardless of its holder."""

    reason: Literal["lost", "replaced", "revoked", "door"]  # "door": reported by a door
    number: str | None = None  # None if a door reported the block, or the holder was erased
    holder: str | None = None  # person id


class DoorRecord(_SiteRecord, frozen=True):
    """One of the site's doors, as of the last sync session."""

    address: str
    name: str = ""  # equal to `SiteSnapshot.door_names[id]`
    key: str = ""  # hex public key; identifies the same door at different addresses
    bundle: str | None = None  # the bundle file last deployed to the door
    copy_of: str | None = None  # the key in `SiteSnapshot.outputs`, if `bundle` is a copy of it
    release: int | None = None  # the release of the door's running bundle
    # The release of a bundle that the door installed and then rolled back.
    rejected_release: int | None = msgspec.field(name="rejected", default=None)
    revision_number: int = msgspec.field(name="number", default=0)  # last confirmed by the door
    problem: str | None = None  # the error of the last sync session
    # True if the last sync session failed to connect.
    is_offline: bool = msgspec.field(name="is_away", default=False)
    last_seen_time: float | None = msgspec.field(name="seen", default=None)
    revoked: tuple[str, ...] = ()  # person ids revoked locally at the door or at a peer door
    # Erasure request ids by person id. Never deleted: they are resent after a door's restore.
    erasures: dict[str, str] = {}
    access_state: DoorAccessState | None = None  # as of `last_seen_time`
    # The Unix time of each `revoke --undo` not yet delivered to the door, by person id.
    reinstatements: dict[str, float] = {}
    id: str = ""  # the id that rules refer to; empty until the door has connected
    reported_name: str = ""  # the `[door] name` that the door last reported
    device_id: str = msgspec.field(name="database_id", default="")  # as in `DoorHandshake`
    checkpoint_number: int = 0  # the door's last response to a `CheckpointRequest`
    # The subset of `revoked` that the device has lost, and that the next sync restores.
    lost_revocations: tuple[str, ...] = ()
    # True from the door's deletion until its device has an empty access list. `id` is then empty.
    is_deleted: bool = False


class TrainingOptions(_SiteRecord, frozen=True):
    """The options with which a bundle is trained."""

    recipe: str = "deep"
    target: str | None = None
    false_accept: float = 0.001
    strangers: str | None = None
    cropped: bool = False
    seed: int = 0
    max_size: int | None = None  # bundle size limit, in bytes
    search: str = "default"
    search_budget: int | None = None


class BundleOutput(_SiteRecord, frozen=True):
    """A bundle file, and the options needed to retrain it."""

    path: str
    options: TrainingOptions = TrainingOptions()
    revision_number: int = msgspec.field(name="number", default=0)  # site revision at training time
    release: int | None = None
    photo_digest: str | None = msgspec.field(name="faces", default=None)  # training photo digest


class ErasureRecord(_SiteRecord, frozen=True):
    """The tombstone of an erased person."""

    id: str
    # `compute_erasure_hashes` values, which block re-enrolment from a stale directory or roster.
    name_hashes: tuple[str, ...] = msgspec.field(name="names", default=())
    delete_photos: bool = False
    pending_name: str | None = None  # retained until no file on the admin host contains the person
    pending_cards: tuple[str, ...] = ()  # retained to search for remaining copies


def compute_erasure_hashes(name: str, external_id: str | None = None) -> set[str]:
    """Return the hashes of `name` (with apostrophes normalised) and of `external_id`."""
    return {
        derive_legacy_person_id(name),
        derive_legacy_person_id(normalize_punctuation(name)),
        *([derive_legacy_person_id(f"\0{external_id}")] if external_id else []),
    }


class ListFormat(_SiteRecord, frozen=True):
    """Parser options for the site's member lists. Defaults: UTF-8 and the built-in headings."""

    encoding: str | None = None
    date_order: DateOrder | None = None
    columns: dict[str, str] = {}  # column name, or "ignore", by normalised heading
    status_values: dict[str, bool] = {}  # whether a status grants access, by normalised status

    def merge_overrides(self, overrides: ListFormat) -> ListFormat:
        """Return a copy with the values that `overrides` sets."""
        return ListFormat(
            overrides.encoding or self.encoding,
            overrides.date_order or self.date_order,
            self.columns | overrides.columns,
            self.status_values | overrides.status_values,
        )


class SiteSettings(_SiteRecord, frozen=True):
    """The site id and feature usage flags, so that disabling a feature cannot grant access."""

    site: str
    roster: str | None = None
    roster_columns: tuple[str, ...] = ()  # the columns that had a value at the last import
    has_had_groups: bool = False
    # (name hash, id) of each withdrawn delivery, which the doors' audit logs may still refer to.
    withdrawn_deliveries: tuple[tuple[str, str], ...] = msgspec.field(
        name="former_passes", default=()
    )
    list_format: ListFormat = ListFormat()
    # Set by `recover`; cleared when the roster matches the recovered list or an admin selects it.
    is_roster_unverified: bool = False


@dataclass
class SiteSnapshot:
    """All records of the site database at one revision."""

    settings: SiteSettings
    revision_number: int = 0
    history: tuple[str, ...] = ()  # revision ids, starting with the current one
    people: dict[str, PersonRecord] = field(default_factory=dict)  # by person id
    groups: dict[str, Group] = field(default_factory=dict)  # by normalised name
    holidays: dict[str, Holiday] = field(default_factory=dict)  # by normalised name
    doors: dict[str, DoorRecord] = field(default_factory=dict)  # by address
    outputs: dict[str, BundleOutput] = field(default_factory=dict)  # by path
    erasures: dict[str, ErasureRecord] = field(default_factory=dict)  # by id
    # Keyed by `hash_card`, or by `hash_erased_card` after the holder's erasure.
    blocked_cards: dict[str, CardBlock] = field(default_factory=dict)
    # Names by stable id. A door in `door_names` and not in `doors` has not connected yet.
    door_names: dict[str, str] = field(default_factory=dict)
    group_names: dict[str, str] = field(default_factory=dict)

    def find_person_by_name(self, name: str) -> PersonRecord | None:
        """Return the person named `name`, or None. A match with equal punctuation is preferred."""
        normalized_query = normalize_punctuation(name)
        matches = [
            person
            for person in self.people.values()
            if normalize_punctuation(person.name) == normalized_query
        ]
        return min(
            matches,
            key=lambda person: normalize_name(person.name) != normalize_name(name),
            default=None,
        )

    def allocate_person_id(self, name: str) -> str:
        """Return an unused id: derived from `name` if possible, otherwise random.

        The id is `derive_legacy_person_id(name)`, so that a door's format 1 revocation matches it.
        """
        derived_id = derive_legacy_person_id(name)
        is_taken = derived_id in self.people or derived_id in self.erasures
        return os.urandom(8).hex() if is_taken else derived_id

    def get_erased_hashes(self) -> set[str]:
        """Return the hashes to compare with `compute_erasure_hashes`.

        Ids are included, because an id is the hash of the person's original name.
        """
        return {
            *self.erasures,
            *(name for erasure in self.erasures.values() for name in erasure.name_hashes),
        }

    def get_person_status(self, person: PersonRecord) -> PersonStatus:
        """Return the status for the access list entry of `person`."""
        if person.revoked or (person.same_face_as and person.mode == "face"):
            return "revoked"
        lacks_face = person.directory_name is None or person.has_face_mismatch
        if not self.is_listed(person) or (person.mode == "face" and lacks_face):
            return "unlisted"
        return "active"

    def list_active_cards(self, person: PersonRecord) -> list[str]:
        """Return the card numbers of `person` that are not in `blocked_cards`."""
        return [card for card in person.cards if hash_card(card) not in self.blocked_cards]

    def list_members_with_same_face(self, person: PersonRecord) -> list[PersonRecord]:
        """Return the people in `person.duplicate_face_ids` who have not been erased."""
        return [self.people[key] for key in person.duplicate_face_ids if key in self.people]

    def get_effective_groups(self, person: PersonRecord) -> NameSelection:
        """Return the groups of `person`. Unset means "all", or none if the site has had groups."""
        groups = person.access_attributes.groups
        if groups is not None:
            return groups
        return () if self.settings.has_had_groups else "all"

    def get_denial_reason(self, person: PersonRecord) -> str | None:
        """Return the site-wide denial reason for `person` as a message, or None."""
        if person.revoked:
            return "revoked"
        if person.mode == "face" and (revoked_person := self.people.get(person.same_face_as or "")):
            return f"face matches {revoked_person.name}, whose access is revoked"
        if not self.is_listed(person):
            return "not on the roster" if self.settings.roster else "not admitted"
        if person.mode == "face" and person.directory_name is None:
            return "no photos"
        if person.mode == "face" and person.has_face_mismatch:
            return "photos do not match the previously enrolled face"
        if not self.get_effective_groups(person):
            return "in no group"
        credentials = {"card": self.list_active_cards(person), "pin": person.pin, "face": True}
        mode = person.usable_mode
        if not any(credentials[kind] for kind in mode.split("-or-")):
            if "card" in mode and person.cards:
                return "card is blocked"
            return "no " + mode.replace("-", " ").replace("pin", "PIN")
        return None

    def list_reported_doors(self) -> list[ReportedDoor]:
        """Return each door that has connected, with its last reported state.

        A door's label is its name, or its address if another door has the same name.
        """
        records = sorted(self.doors.values(), key=lambda door: door.last_seen_time or 0)
        latest_records = {(door.id, door.key): door for door in records if door.id}
        name_counts = Counter(normalize_name(door.name) for door in latest_records.values())
        return [
            ReportedDoor(
                door.id,
                door.name if name_counts[normalize_name(door.name)] == 1 else door.address,
                door.access_state,
                frozenset(door.revoked),
            )
            for door in self.doors.values()
            if latest_records.get((door.id, door.key)) is door
        ]

    def list_outputs_newest_first(self) -> list[BundleOutput]:
        """Return the bundle outputs by descending revision number and release."""
        return sorted(
            self.outputs.values(),
            key=lambda output: (-output.revision_number, -(output.release or 0)),
        )

    def list_active_outputs(self) -> list[BundleOutput]:
        """Return the newest bundle output, and those deployed to a door."""
        deployed_paths = {door.copy_of or door.bundle for door in self.doors.values()}
        outputs = self.list_outputs_newest_first()
        return outputs[:1] + [output for output in outputs[1:] if output.path in deployed_paths]

    def get_output_for_door(self, door: DoorRecord) -> BundleOutput | None:
        """Return the output last deployed to `door`, else the newest, else None."""
        deployed_output = self.outputs.get(door.copy_of or door.bundle or "")
        return deployed_output or next(iter(self.list_outputs_newest_first()), None)

    def is_listed(self, person: PersonRecord) -> bool:
        """Return whether `person` is on the roster or, if none applies, `person.is_authorized`."""
        if self.settings.roster and not person.is_delivery:
            return person.roster_attributes is not None
        return person.is_authorized

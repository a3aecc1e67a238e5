"""The access list: each person's access rights by door and schedule, from the site database.

It is sent in each bundle and also separately, so a revocation does not require training. A door
stores the newest list separately from its model, so a model rollback changes no access rights.
"""

from collections import Counter
from datetime import date
from typing import Annotated, Literal

import msgspec

MAX_MEMBERS = 20_000
MAX_NAME_LENGTH = 255
MAX_HISTORY_LENGTH = 256

HexId = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{16}\Z")]
# A result of `hash_card` (16 digits) or `hash_erased_card` (32 digits).
CardHash = Annotated[str, msgspec.Meta(pattern=r"^([0-9a-f]{16}){1,2}\Z")]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
NameSelection = tuple[str, ...] | Literal["all"]
# "face" follows the door's access mode. Credential-only access must be enabled per door.
EntryMode = Literal["face", "card", "pin", "card-or-pin", "face-or-card"]


class _AccessListStruct(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True
):
    pass


class Group(_AccessListStruct, frozen=True):
    """An access group: grants its members access to `doors` during the schedule `hours`."""

    name: Name
    doors: tuple[Name, ...] | Literal["all"]  # compared after normalisation
    hours: str  # a schedule, such as "always"
    ignores_holidays: bool = False


class Holiday(_AccessListStruct, frozen=True):
    """A schedule that applies from `first_day` to `last_day`, inclusive.

    For named groups it replaces the group's schedule, and so can also extend access; for "all" it
    can only restrict access. A person's individual restrictions apply in both cases.
    """

    name: Name
    first_day: date
    last_day: date
    hours: str  # a schedule; "never" denies access all day
    groups: tuple[Name, ...] | Literal["all"]
    doors: tuple[Name, ...] | Literal["all"]


class AccessListEntry(_AccessListStruct, frozen=True):
    """A person or a delivery credential. Access requires every restriction to be satisfied."""

    id: HexId
    name: Name
    # "unlisted": enrolled without access (no roster row, no approval, or no photo directory).
    status: Literal["active", "unlisted", "revoked"]
    groups: tuple[Name, ...] | Literal["all"]  # "all": every door, with no group schedule
    mode: EntryMode = "face"
    doors: tuple[Name, ...] | Literal["all"] = "all"  # restricts the doors that the groups grant
    card: str | None = None  # decimal digits, as a string to preserve leading zeros
    pin: str | None = None  # hash salted with the site id, so a lookup needs only one hash
    schedule: str | None = None  # weekly schedule in the door's time zone
    last_day: date | None = None
    since: float | None = None  # Unix time
    until: float | None = None
    once: bool = False  # one-time access, consumed by the first unlock
    first_day: date | None = None  # like `last_day`, a date in the door's time zone
    extra_cards: tuple[str, ...] = ()  # only `card` is sent to an access panel
    is_consumed: bool = False  # a door has reported that the one-time access was used

    @property
    def cards(self) -> tuple[str, ...]:
        """All of the person's card numbers."""
        return (self.card, *self.extra_cards) if self.card else self.extra_cards


class AccessList(_AccessListStruct, frozen=True):
    """One revision of a site's access rights."""

    site: HexId | None  # None in a list migrated from a format 1 bundle
    number: int  # revision number; increases along `history`
    revision: HexId  # random, so that two copies of a site database never generate the same id
    # ancestor revisions, newest first
    history: Annotated[tuple[HexId, ...], msgspec.Meta(max_length=MAX_HISTORY_LENGTH)]
    members: Annotated[tuple[AccessListEntry, ...], msgspec.Meta(max_length=MAX_MEMBERS)]
    groups: tuple[Group, ...] = ()
    holidays: tuple[Holiday, ...] = ()
    erased: tuple[HexId, ...] = ()  # person ids whose data a door must erase
    blocked_cards: tuple[CardHash, ...] = ()
    # Id to name, for the doors and groups in this revision. A door looks up its name by its id.
    door_names: dict[HexId, Name] = {}
    group_names: dict[HexId, Name] = {}

    def __post_init__(self) -> None:
        if len({member.id for member in self.members}) != len(self.members):
            [(duplicate_id, count)] = Counter(member.id for member in self.members).most_common(1)
            raise ValueError(
                f"members contains a duplicate id: {duplicate_id!r} occurs {count} times"
            )

    def is_descendant_of(self, revision: str) -> bool:
        """Return whether `revision` is this revision or one of its ancestors."""
        return revision == self.revision or revision in self.history


def format_name_selection(selection: NameSelection) -> str:
    """Format `selection` as `all`, `none` or comma-separated names."""
    return selection if selection == "all" else ", ".join(selection) or "none"

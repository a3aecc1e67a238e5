"""The settings keys and row encodings of door.db. `storage.migrations.door` creates its tables."""

import msgspec

from edgeface.access.access_list import AccessListEntry

# Keys in the settings table.
ACCESS_HEADER_KEY = "access"  # stores the access list without members, groups and holidays
ACCESS_RULES_KEY = "access rules"  # the access list's groups and holidays
DOOR_ID_KEY = "door id"
NEWEST_MODEL_KEY = "newest model"  # revision number of the newest bundle ever installed
DATA_VERSION_KEY = "records version"  # a random id and the count of access rights changes
DATA_LOSS_KEY = "lost"
CHECKPOINT_KEY = "checkpoint"
DECOMMISSIONED_KEY = "decommissioned"  # set while the access list is a deleted door's empty list
LOCKDOWN_KEY = "lockdown"
PASSWORD_KEY = "web password"

# SQL condition for a failed second factor; it must equal that of the partial index `failures`. The
# hash chain makes entries immutable, so one that has no code is matched by its reason.
IS_FAILURE = "coalesce(code, reason) IN ('wrong_second_factor', 'wrong card or PIN')"


def build_member_row(
    member: AccessListEntry,
) -> tuple[str, str, str | None, str | None, bool, bytes]:
    """Return the row of the `members` table for `member`."""
    card, is_revoked = (
        member.card and normalize_card_number(member.card),
        member.status == "revoked",
    )
    return member.id, member.name, card or None, member.pin, is_revoked, msgspec.json.encode(member)


def normalize_card_number(digits: str) -> str:
    """Return `digits` without leading zeros."""
    return digits.lstrip("0") or "0"

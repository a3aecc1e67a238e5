"""Source-independent types for a member list entry and a rejected row."""

from dataclasses import dataclass, field

from edgeface.site.people import PersonEdit
from edgeface.storage.site.records import compute_erasure_hashes

_MAX_REPORTED_ROWS = 20


@dataclass(frozen=True)
class MembershipEntry:
    """One person on a member list. `external_id` is the membership system's id."""

    name: str
    edit: PersonEdit = field(default_factory=PersonEdit)
    external_id: str | None = None
    line_numbers: range | None = None  # 1-based; None unless the list is a file
    error_message: str | None = None  # cell validation error; `edit` then has the valid cells
    # The `name` cell, if a first name or surname from another column was joined to it.
    partial_name: str | None = None
    has_revoked_status: bool = False
    sets_days_only: bool = False  # the file has a days column and no hours column

    @property
    def is_inactive(self) -> bool:
        """Whether the entry denies access."""
        return self.edit.is_authorized is False

    @property
    def cards(self) -> tuple[str, ...]:
        """The card numbers that the entry assigns."""
        cards = (self.edit.card, *(self.edit.extra_cards or ()))
        return tuple(card for card in cards if isinstance(card, str) and card.isdecimal())

    def compute_erasure_hashes(self) -> set[str]:
        """Return the hashes that an erasure of this entry's person may contain."""
        partial_name_hashes = compute_erasure_hashes(self.partial_name or self.name)
        return compute_erasure_hashes(self.name, self.external_id) | partial_name_hashes


@dataclass(frozen=True)
class RejectedRow:
    """A member list entry that was rejected, and grants no access."""

    row_number: int  # the line number in a file, or else the 1-based index in the list
    name: str
    message: str


def format_rejected_rows(rejected_rows: list[RejectedRow]) -> str:
    """Return a message that lists up to `_MAX_REPORTED_ROWS` of `rejected_rows`, one per line."""
    lines = [f"rejected rows, which grant no access: {len(rejected_rows)}"]
    lines += [f"line {row.row_number}: {row.message}" for row in rejected_rows[:_MAX_REPORTED_ROWS]]
    if len(rejected_rows) > _MAX_REPORTED_ROWS:
        lines.append(f"and {len(rejected_rows) - _MAX_REPORTED_ROWS} more")
    return "\n".join(lines)

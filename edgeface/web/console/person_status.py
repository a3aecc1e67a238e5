"""The membership status by which the People page filters, and the labels of the entry modes."""

from datetime import datetime
from typing import Literal

from edgeface.storage.site.records import PersonRecord, SiteSnapshot

MembershipStatus = Literal["active", "upcoming", "expired", "inactive", "revoked"]
STATUS_LABELS: dict[MembershipStatus, str] = {
    "active": "Active",
    "upcoming": "Upcoming",
    "expired": "Expired",
    "inactive": "No access",
    "revoked": "Revoked",
}
ENTRY_MODE_LABELS = {
    "face": "Face",
    "face-or-card": "Face or card",
    "card": "Card only",
    "pin": "PIN only",
    "card-or-pin": "Card or PIN",
}


def get_membership_status(
    snapshot: SiteSnapshot, person: PersonRecord, now: datetime
) -> MembershipStatus:
    """Return the membership status of `person` at `now`, ignoring doors and weekly schedules.

    Skipping the per-door evaluation lets one request compute the status of every member.
    """
    if snapshot.get_person_status(person) == "revoked":
        return "revoked"
    attributes, today = person.access_attributes, now.date()
    if (attributes.last_day and attributes.last_day < today) or (
        person.until is not None and person.until <= now.timestamp()
    ):
        return "expired"
    if snapshot.get_denial_reason(person):
        return "inactive"
    is_upcoming = (attributes.first_day and attributes.first_day > today) or (
        person.since is not None and person.since > now.timestamp()
    )
    return "upcoming" if is_upcoming else "active"

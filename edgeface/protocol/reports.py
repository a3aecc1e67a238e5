"""The status and audit log reports that a door returns."""

from datetime import tzinfo

import msgspec

from edgeface.access.audit_entry import AuditEntry
from edgeface.access.door_state import resolve_time_zone
from edgeface.access.rules import DoorRules


class PersonAccessStatus(msgspec.Struct, frozen=True):
    """Whether the door would currently grant access to one person."""

    id: str
    name: str
    code: str | None  # the denial reason code; None if access would be granted
    message: str = msgspec.field(name="words")
    restrictions: str = msgspec.field(name="limits")
    # Revoked by the door or a peer, rather than by the site's access list.
    is_revoked_locally: bool = msgspec.field(name="revoked_here")


class DoorStatusReport[Status](msgspec.Struct, frozen=True):
    """A door's service status and access control state.

    The door forwards the service's status without decoding it; the client decodes it as `Status`.
    """

    status: Status | None  # None while the service is not running
    problem: str | None  # the error message if `status` is None
    lockdown: bool
    timezone: str | None  # IANA name; None for the system time zone (see `utc_offset_seconds`)
    utc_offset_seconds: int = msgspec.field(name="utc_offset")
    retention_days: int
    rules: DoorRules
    people: tuple[PersonAccessStatus, ...] = ()

    @property
    def zone_info(self) -> tzinfo:
        """The door's time zone, or its current fixed UTC offset if `timezone` is unresolved."""
        return resolve_time_zone(self.timezone, self.utc_offset_seconds)


class LogBatch(msgspec.Struct, frozen=True):
    """A batch of audit log entries, with the metadata that keeps a replica consistent."""

    entries: list[AuditEntry]
    first_number: int = msgspec.field(name="first")  # number of the oldest retained entry
    last_number: int = msgspec.field(name="last")
    # The client's last entry is not in this log, which has since been restored or lost. `entries`
    # then starts at the oldest entry.
    has_diverged: bool = msgspec.field(name="is_another_log")
    erased_ids: list[str] = msgspec.field(name="erased")  # all people erased at the door

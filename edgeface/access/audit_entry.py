"""The audit event record, shared by the door's log, the protocol and the console."""

import msgspec

SCHEDULE_DETAIL_PREFIX = "schedule: "  # precedes the schedule text in `AuditEntry.detail`


class AuditEntry(msgspec.Struct, frozen=True, kw_only=True, array_like=True):
    """One audit event. The protocol sends the fields by position, so their order is fixed."""

    number: int = 0  # 1-based sequence number in the door's audit log; 0 if not logged there
    time_ms: int = 0  # Unix time, set when the entry is stored
    action: str
    reason: str
    actor: str
    person: str | None = None  # person id
    name: str | None = None
    detail: str | None = None
    hash: bytes = b""  # chain hash
    code: str | None = None  # stable reason code
    guess: bool = False  # `person` is only the closest candidate, not an identification
    has_snapshot: bool = False

    @property
    def card(self) -> str | None:
        """The card number in the `detail` of a denial, or None."""
        prefix, _, number = (self.detail or "").rpartition(" ")
        is_card = self.action == "deny" and prefix.endswith("card") and number.isdecimal()
        return number if is_card else None

    @property
    def schedule(self) -> str | None:
        """The schedule or holiday that applied to an unlock or a denial, or None."""
        is_decision = self.action in ("unlock", "deny")
        schedule = (self.detail or "").partition(SCHEDULE_DETAIL_PREFIX)[2]
        return schedule if is_decision and schedule else None


def create_service_entry(
    action: str, reason: str, actor: str = "service", code: str | None = None
) -> AuditEntry:
    """Return an unsaved AuditEntry for `action` and `reason`, with `person` set to None."""
    return AuditEntry(action=action, reason=reason, actor=actor, code=code)

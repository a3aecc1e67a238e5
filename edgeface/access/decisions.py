"""Access decisions, with a message for admins and a stable reason code for programs."""

from dataclasses import dataclass, field
from enum import StrEnum

from edgeface.access.recognition_events import RecognitionResult


class DecisionAction(StrEnum):
    """The event type of a decision. All except SEEN and PROMPT are written to the audit log."""

    UNLOCK = "unlock"
    DENY = "deny"
    ALARM = "alarm"
    SEEN = "seen"  # a person was recognised; does not grant access
    PROMPT = "prompt"
    LOCK = "lock"  # an unlock was cancelled, or a timed unlock ended
    LOCKDOWN = "lockdown"
    RESUME = "resume"  # a lockdown ended
    ARRIVE = "arrive"  # a phone arrival; does not grant access by itself
    PROBLEM = "problem"
    MENDED = "mended"  # recovery from a PROBLEM


class DecisionReason(StrEnum):
    """The policy's reasons for a decision. A `RecognitionResult` can also be a reason.

    A member's value is a human-readable message and may change. Its lower-case name is the reason
    code that logs and scripts depend on, and must not change.
    """

    BYPASSED = "recognised, liveness bypassed"
    FACE_AND_CARD = "face and card"
    FACE_AND_PIN = "face and PIN"
    FACE_AND_PHONE = "face and phone"
    FACE_AND_CONFIRMATION = "face and confirmation"
    CARD = "card"
    PIN = "PIN"
    EXIT_BUTTON = "exit button"
    REQUESTED = "on request"
    HOLD = "timed unlock on request"
    HOLD_ENDED = "timed unlock ended"
    PHONE_ARRIVED = "phone arrival reported"
    LOCKDOWN_ENDED = "lockdown ended"

    LOCKDOWN = "the door is in lockdown"
    NO_MODE = "no access mode is configured"
    RESTORED = "the door database was restored or lost, and is not confirmed"
    NOT_A_MEMBER = "not on the access list"
    UNLISTED = "enrolled, but not granted access"
    REVOKED = "access revoked"
    REVOKED_FACE = "face matches a person whose access is revoked"
    USED_UP = "one-time access already used"
    WRONG_DOOR = "no access to this door"
    NOT_YET = "access period has not started"
    EXPIRED = "access expired"
    OUTSIDE_HOURS = "outside schedule"
    HOLIDAY = "outside holiday schedule"
    UNREADABLE_LIMITS = "invalid schedule or expiry date"
    CLOCK = "access depends on the time, and the clock is not trusted"
    NOT_ENROLLED = "face not enrolled at this door yet"
    DUPLICATE_FACE = "face is also enrolled under another name"  # reported by the site only
    NEEDS_FACE = "this door does not allow access by card or PIN alone"
    NEEDS_LIVENESS = "recognised, but this bundle cannot check liveness"
    SECOND_FACTOR = "please present your card or PIN"
    NO_SECOND_FACTOR = "no card or PIN was presented"
    NONE_ON_RECORD = "no card or PIN on record"
    NO_READER = "second factor required, but this door has no card or PIN reader"
    WRONG_SECOND_FACTOR = "wrong card or PIN"
    NO_PHONE = "recognised, but no recent phone arrival"
    INVALID_CONFIRMATION = "the confirmation has expired, was used, or names no confirmable event"
    NO_FACE = "card or PIN without a recognised face"
    UNKNOWN_CARD = "unknown card"
    WRONG_PIN = "wrong PIN"
    SHARED_CREDENTIAL = "card or PIN assigned to more than one person"
    LOCKED_OUT = "locked out after repeated wrong cards or PINs"
    TOO_MANY_GUESSES = "credential-only access is suspended after repeated wrong cards or PINs"
    NO_PANEL_CARD = "there is no card number to send to the panel"
    CARD_TOO_LONG = "card number does not fit the panel's format"
    PANEL_CANNOT_HOLD = "timed unlock is unavailable because the panel controls the lock"
    OUT_OF_SERVICE = "the door is not in service"  # reported by the console; never logged
    LOCK_FAULT = "the lock could not be operated"
    NO_RECORDS = "the door database cannot be read or written"
    LATE = "unlock deadline exceeded because the service was busy"

    FORCED = "door forced open"
    HELD_OPEN = "door held open"


def get_reason_code(reason: DecisionReason | RecognitionResult) -> str:
    """Return the stable code of `reason`: its member name in lower case."""
    return reason.name.lower()


@dataclass(frozen=True, slots=True)
class AccessDecision:
    """One decision, for the service to log, execute and publish."""

    time_seconds: float  # seconds, on the clock of the policy's inputs
    action: DecisionAction
    reason: DecisionReason | RecognitionResult
    person: str | None = None  # person id
    score: float | None = None
    actor: str = "camera"
    closest_candidate_id: str | None = None  # best match for an unidentified face
    # card number, for the audit log only
    unknown_card: str | None = field(default=None, repr=False)
    unlock_seconds: float | None = None  # duration of a timed unlock
    detail: str | None = None  # appended to the reason; must not contain personal data
    # The event id to publish, if `handle_confirmation` can still grant access for this decision.
    confirmable_event_id: str | None = None

    @property
    def code(self) -> str:
        """The stable reason code."""
        return get_reason_code(self.reason)

    @property
    def message(self) -> str:
        """The text of `reason`, followed by `detail` if there is one."""
        return f"{self.reason}: {self.detail}" if self.detail else str(self.reason)

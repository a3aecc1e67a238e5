"""Message types: the event loop's input from other threads, and its output to listeners."""

import queue
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, runtime_checkable

import msgspec

from edgeface.access.audit_entry import AuditEntry
from edgeface.access.authorization import DoorConditions
from edgeface.access.commands import DoorCommand
from edgeface.access.credentials import Credential
from edgeface.access.decisions import AccessDecision
from edgeface.access.recognition_events import RecognitionEvent
from edgeface.drivers.gpio_interfaces import EdgeEvent

if TYPE_CHECKING:
    from edgeface.bundle.manifest import Manifest

MAX_TIMED_UNLOCK_SECONDS = 86_400
CameraCode = Literal["starting", "no_frames", "rotated"]


class BundleFacts(msgspec.Struct, frozen=True):
    """The properties of the running bundle that the event loop and `status` use."""

    release: int
    recipe: str
    people: int
    checks_liveness: bool


class Status(msgspec.Struct, frozen=True):
    """The state of a running service. It contains no personal data."""

    name: str
    version: str
    mode: str | None
    lock: Literal["locked", "unlocked", "panel"]
    door: Literal["open", "closed"] | None
    alarm: str | None
    bundle: BundleFacts | None
    frames: int
    uptime: int
    problems: dict[str, str]  # messages by component name
    lockdown: bool = False
    hold_until: int | None = None  # Unix time at which the timed unlock ends
    camera_code: CameraCode | None = None  # the cause of problems["camera"]


class PublishedEvent(msgspec.Struct, frozen=True):
    """A decision or a problem, as sent to MQTT, webhooks and the terminal."""

    id: str
    time: str
    door: str
    event_type: str  # a `DecisionAction` value
    person: str | None  # the person's name
    person_id: str | None
    reason: str
    actor: str
    code: str  # the reason code; for a problem, the component name
    number: int | None = None  # the audit entry's number; None if no entry is stored yet
    # Whether the event has a snapshot. The audit log stores it under `number`, if that is set.
    has_snapshot: bool = msgspec.field(name="picture", default=False)
    # Whether a CONFIRM command with `id` may grant access.
    is_confirmable: bool = msgspec.field(name="confirmable", default=False)
    unlock_seconds: int = 0  # for an unlock, the time until the door locks again; 0 with a panel
    # Whether delivery was delayed by an outage; see `build_late_event`.
    is_late: bool = msgspec.field(name="late", default=False)


class RecognitionMessage(NamedTuple):
    """A recognition event, with its frame as a JPEG if `pictures` is enabled in [log]."""

    event: RecognitionEvent
    snapshot: bytes | None


class BundleChangedMessage(NamedTuple):
    """The running bundle changed. `bundle` is None if no bundle is loaded."""

    bundle: BundleFacts | None
    manifest: Manifest | None = None


class CommandRequest(NamedTuple):
    """A command from an admin or MQTT, received at the monotonic `timestamp`."""

    timestamp: float
    command: DoorCommand
    actor: str
    # Receives the resulting status, or an error message.
    reply_queue: queue.SimpleQueue[Status | str] | None = None
    seconds: float | None = None  # for UNLOCK: the duration of a timed unlock


class PhoneArrivalMessage(NamedTuple):
    """A phone presence event from a hub, received at the monotonic `timestamp`."""

    timestamp: float
    person: str  # the name or id of the phone's owner
    actor: str


class ConfirmationRequest(NamedTuple):
    """A hub's confirmation of the event `event_id`, received at the monotonic `timestamp`."""

    timestamp: float
    event_id: str
    actor: str


class ScanRequest(NamedTuple):
    """A hub's request to open the scan window, received at the monotonic `timestamp`."""

    timestamp: float


class StatusQuery(NamedTuple):
    """A query for the service's status, which `reply_queue` receives."""

    reply_queue: queue.SimpleQueue[Status | str]


class ConditionsQuery(NamedTuple):
    """A query for the door's conditions. `reply_queue` receives them, or an error message."""

    reply_queue: queue.SimpleQueue[DoorConditions | str]


# An `AccessDecision` in the queue is already executed, as for the exit button. An `AuditEntry` is
# not stored yet.
type LoopMessage = (
    RecognitionMessage
    | BundleChangedMessage
    | AuditEntry
    | CommandRequest
    | PhoneArrivalMessage
    | ConfirmationRequest
    | ScanRequest
    | StatusQuery
    | ConditionsQuery
    | AccessDecision
    | EdgeEvent
    | Credential
)
type MessageQueue = queue.SimpleQueue[LoopMessage]


class EventListener(Protocol):
    """A consumer of events and status. It runs on the event loop, so it must not block."""

    @property
    def error_message(self) -> str | None:
        """The listener's current problem message, or None if it is healthy."""

    def handle_event(self, event: PublishedEvent) -> None:
        """Process the published `event`."""

    def update_status(self, status: Status) -> None:
        """Process the current `status`. Called after each message, and at about 2 Hz."""


@runtime_checkable
class SnapshotListener(Protocol):
    """A listener that also receives snapshots."""

    def handle_snapshot(self, event: PublishedEvent, jpeg: bytes) -> None:
        """Process the snapshot of `event`. Called just before `handle_event`."""

"""The service components that the daemon passes to the event loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgeface.drivers.feedback import FeedbackIndicators
from edgeface.drivers.inputs import GpioInputMonitor
from edgeface.drivers.lock import LockDriver
from edgeface.service.audit_writer import AuditLogWriter
from edgeface.service.event_publisher import EventPublisher
from edgeface.service.messages import EventListener
from edgeface.service.repository import DoorRepository

if TYPE_CHECKING:
    from edgeface.service.recognition_thread import RecognitionThread


@dataclass(frozen=True)
class ServiceComponents:
    """The open components of a running service. The daemon owns and closes them."""

    lock: LockDriver
    feedback: FeedbackIndicators
    inputs: GpioInputMonitor | None
    recognition: RecognitionThread
    repository: DoorRepository
    audit_writer: AuditLogWriter
    listeners: Mapping[str, EventListener]
    event_publisher: EventPublisher

"""Execution of access decisions: write the audit log, drive the lock, then publish the event."""

import math
import time
from collections.abc import Iterable
from dataclasses import replace

from edgeface.access.audit_entry import AuditEntry
from edgeface.access.decisions import AccessDecision, DecisionAction, DecisionReason
from edgeface.drivers.feedback import FeedbackIndicators
from edgeface.drivers.gpio_interfaces import HardwareError
from edgeface.drivers.lock import LockDriver
from edgeface.service.audit_writer import AuditLogWriter
from edgeface.service.event_publisher import EventPublisher
from edgeface.service.repository import DoorRepository

# Maximum age of an unlock decision. Older decisions are denied: the subject may have changed.
MAX_DECISION_AGE_SECONDS = 5.0


class DecisionExecutor:
    """Executes access decisions. It is the only component that unlocks for entry."""

    def __init__(
        self,
        repository: DoorRepository,
        audit_writer: AuditLogWriter,
        lock: LockDriver,
        feedback: FeedbackIndicators,
        event_publisher: EventPublisher,
    ) -> None:
        self._repository = repository
        self._audit_writer = audit_writer
        self._lock = lock
        self._feedback = feedback
        self._event_publisher = event_publisher

    def execute_decisions(self, decisions: Iterable[AccessDecision]) -> None:
        """Execute each of `decisions` in order."""
        for decision in decisions:
            self.execute_decision(decision)

    def execute_decision(
        self, decision: AccessDecision, snapshot: bytes | None = None
    ) -> AccessDecision:
        """Execute `decision` and return the effective decision.

        An unlock becomes a denial if it is older than `MAX_DECISION_AGE_SECONDS`, if the audit log
        write fails, or if the lock driver fails.
        """
        if decision.action is DecisionAction.UNLOCK:
            result = self._unlock_door(decision, snapshot)
            if isinstance(result, AuditEntry):
                self._publish_decision(decision, result, snapshot)
                return decision
            decision = result
        self.report_decision(decision, snapshot)
        return decision

    def report_decision(self, decision: AccessDecision, snapshot: bytes | None = None) -> None:
        """Log and publish `decision` without driving the lock."""
        should_log = decision.action not in (DecisionAction.SEEN, DecisionAction.PROMPT)
        self._publish_decision(
            decision,
            self._audit_writer.log_decision(decision, snapshot) if should_log else None,
            snapshot,
        )

    def _publish_decision(
        self, decision: AccessDecision, entry: AuditEntry | None, snapshot: bytes | None
    ) -> None:
        now, unlock_seconds = time.monotonic(), 0
        self._feedback.start_pattern(decision.action, now)
        if decision.action is DecisionAction.UNLOCK and self._lock.is_unlocked:
            unlock_seconds = math.ceil(max(0.0, self._lock.unlocked_until - now))
        access = self._repository.try_get_effective_access(decision.person)
        self._event_publisher.publish_decision(decision, access, entry, snapshot, unlock_seconds)

    def _unlock_door(
        self, decision: AccessDecision, snapshot: bytes | None
    ) -> AuditEntry | AccessDecision:
        """Log `decision` with `snapshot`, then unlock. Return the audit entry, or a denial.

        A denial is returned if logging or unlocking fails.
        """

        def build_denial(reason: DecisionReason, detail: str | None = None) -> AccessDecision:
            return replace(decision, action=DecisionAction.DENY, reason=reason, detail=detail)

        if fault_message := self._lock.fault_message:
            return build_denial(DecisionReason.LOCK_FAULT, fault_message)
        if _is_decision_expired(decision):
            return build_denial(DecisionReason.LATE)
        access = self._repository.try_get_effective_access(decision.person)
        if not (entry := self._audit_writer.commit_decision(decision, snapshot)):
            return build_denial(DecisionReason.NO_RECORDS)
        # Recheck: the fsync in `commit_decision` can take seconds on an SD card.
        if _is_decision_expired(decision):
            return build_denial(DecisionReason.LATE)
        try:
            self._lock.unlock_door(access.card if access else None, decision.unlock_seconds)
        except (OSError, HardwareError) as error:
            self._lock.force_lock()
            return build_denial(DecisionReason.LOCK_FAULT, str(error))
        return entry


def _is_decision_expired(decision: AccessDecision) -> bool:
    return time.monotonic() - decision.time_seconds > MAX_DECISION_AGE_SECONDS

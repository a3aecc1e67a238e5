"""Execution of admin and MQTT commands: unlock, timed unlock, lock, lockdown, phone arrival."""

import contextlib
import math
import time
from dataclasses import replace

from edgeface.access.audit_entry import create_service_entry
from edgeface.access.authorization import get_door_denial_reason
from edgeface.access.commands import DoorCommand
from edgeface.access.decisions import AccessDecision, DecisionAction, DecisionReason
from edgeface.access.policy import AccessPolicy
from edgeface.access.rules import DoorRules
from edgeface.common.errors import EdgefaceError
from edgeface.service.components import ServiceComponents
from edgeface.service.decision_executor import DecisionExecutor
from edgeface.service.formatting import format_duration
from edgeface.service.hub_lock import HubLock
from edgeface.service.messages import MAX_TIMED_UNLOCK_SECONDS, CommandRequest, PhoneArrivalMessage
from edgeface.storage.door import access_lists
from edgeface.storage.door.database import StorageError


class DoorCommandHandler:
    """Executes door commands on the event loop's thread.

    A timed unlock is not persisted, so the door is locked after any restart.
    """

    def __init__(
        self,
        rules: DoorRules,
        policy: AccessPolicy,
        executor: DecisionExecutor,
        components: ServiceComponents,
    ) -> None:
        self._rules = rules
        self._policy = policy
        self._executor = executor
        self._components = components
        self.timed_unlock_until: int | None = None  # timed unlock deadline in Unix time

    def handle_request(self, request: CommandRequest) -> str | None:
        """Execute `request`. Return an error message if it is denied or fails, otherwise None."""
        match request.command:
            case DoorCommand.UNLOCK:
                return self._handle_unlock(request)
            case DoorCommand.LOCK:
                self._lock_door(DecisionReason.REQUESTED, request.actor)
            case DoorCommand.LOCKDOWN | DoorCommand.RESUME:
                return self._set_lockdown(request)
        return None

    def check_timed_unlock(self, now: float) -> None:
        """Log an expired timed unlock, or cancel one if a door-wide denial reason applies.

        Other processes can change the database, so it is read on each call. `now` is monotonic
        seconds.
        """
        if self.timed_unlock_until is None:
            return
        # `unlocked_until` includes an overlapping pulse, so the `lock` event is never early.
        lock = self._components.lock
        if now >= lock.unlocked_until or not lock.is_unlocked:
            self.timed_unlock_until = None
            self._executor.report_decision(
                AccessDecision(now, DecisionAction.LOCK, DecisionReason.HOLD_ENDED, actor="service")
            )
            return
        try:
            denial_reason = get_door_denial_reason(
                self._rules, self._components.repository.get_conditions()
            )
        except StorageError:
            denial_reason = DecisionReason.NO_RECORDS
        if denial_reason:
            self._lock_door(denial_reason, "service")

    def _handle_unlock(self, request: CommandRequest) -> str | None:
        seconds = request.seconds
        if seconds is not None and not 0 < seconds <= MAX_TIMED_UNLOCK_SECONDS:
            return (
                f"seconds must be greater than 0 and at most {MAX_TIMED_UNLOCK_SECONDS} "
                f"({MAX_TIMED_UNLOCK_SECONDS // 3600} hours), got {seconds:g}"
            )
        try:
            decision = self._policy.handle_unlock_request(request.timestamp, request.actor, seconds)
        except StorageError:
            decision = AccessDecision(
                request.timestamp,
                DecisionAction.DENY,
                DecisionReason.NO_RECORDS,
                actor=request.actor,
            )
        if decision.unlock_seconds:
            decision = replace(
                decision, detail=f"for {format_duration(math.ceil(decision.unlock_seconds))}"
            )
        if (result := self._executor.execute_decision(decision)).action is DecisionAction.DENY:
            return f"unlock denied: {result.message}"
        if seconds:
            self.timed_unlock_until = round(
                self._components.repository.clock.get_timestamp() + seconds
            )
        return None

    def _lock_door(self, reason: DecisionReason, actor: str) -> None:
        lock = self._components.lock
        was_unlocked, previous_deadline = lock.is_unlocked, lock.unlocked_until
        lock.relock_door()
        self.timed_unlock_until = None
        # A hub's smart lock stays unlocked after the pulse ends, until it receives a `lock` event.
        should_notify_hub = (
            isinstance(lock, HubLock)
            and reason is DecisionReason.REQUESTED
            and lock.unlocked_until <= time.monotonic()
        )
        if should_notify_hub or (was_unlocked and lock.unlocked_until < previous_deadline):
            self._executor.report_decision(
                AccessDecision(time.monotonic(), DecisionAction.LOCK, reason, actor=actor)
            )

    def _set_lockdown(self, request: CommandRequest) -> str | None:
        is_enabled = request.command == DoorCommand.LOCKDOWN
        if is_enabled:
            self._lock_door(DecisionReason.LOCKDOWN, request.actor)
        try:
            entry = self._components.repository.set_lockdown(is_enabled, request.actor)
        except StorageError as error:
            if is_enabled:
                return f"lockdown is active but not saved, so a restart would end it: {error}"
            return f"cannot end the lockdown: {error}"
        if entry:
            reason = DecisionReason.LOCKDOWN if is_enabled else DecisionReason.LOCKDOWN_ENDED
            decision = AccessDecision(
                request.timestamp, DecisionAction(request.command), reason, actor=request.actor
            )
            self._components.event_publisher.publish_decision(decision, entry=entry)
        return None

    def resolve_arrival(self, arrival: PhoneArrivalMessage) -> str | None:
        """Return the id of the person in `arrival`, or None if the arrival is to be ignored."""
        if self._rules.needs_credential:
            return None
        with contextlib.suppress(EdgefaceError):
            return access_lists.resolve_person(
                self._components.repository.database, arrival.person
            ).id
        # Omit the name: `erase` could not find it in the audit log's free text.
        reason = "phone arrival ignored: `person` matches no name or id in the access list"
        self._components.audit_writer.log_record(
            create_service_entry("ignore", reason, arrival.actor, "unknown_arrival")
        )
        return None

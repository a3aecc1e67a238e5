"""The service's event loop: dispatches messages to the access policy and monitors health."""

import contextlib
import queue
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from edgeface.access.audit_entry import AuditEntry
from edgeface.access.authorization import DoorConditions
from edgeface.access.credentials import Credential
from edgeface.access.decisions import AccessDecision, DecisionAction, DecisionReason
from edgeface.access.door_position import DoorPositionMonitor
from edgeface.access.policy import AccessPolicy
from edgeface.access.rules import DoorRules
from edgeface.common.errors import OperationFailedError
from edgeface.common.version import __version__
from edgeface.config.schema import Config
from edgeface.drivers.gpio_interfaces import EdgeEvent
from edgeface.service.command_handler import DoorCommandHandler
from edgeface.service.components import ServiceComponents
from edgeface.service.decision_executor import DecisionExecutor
from edgeface.service.health import ProblemReporter, get_condition_problems
from edgeface.service.messages import (
    BundleChangedMessage,
    BundleFacts,
    CommandRequest,
    ConditionsQuery,
    ConfirmationRequest,
    LoopMessage,
    MessageQueue,
    PhoneArrivalMessage,
    RecognitionMessage,
    ScanRequest,
    Status,
    StatusQuery,
)
from edgeface.service.systemd_notify import SystemdNotifier
from edgeface.storage.door import access_lists
from edgeface.storage.door.database import StorageError

_TICK_SECONDS = 0.1
_STATUS_INTERVAL_SECONDS = 0.5


class DoorEventLoop:
    """The main thread's loop, and the service's only user of the policy and the door database."""

    def __init__(
        self,
        config: Config,
        rules: DoorRules,
        components: ServiceComponents,
        message_queue: MessageQueue,
    ) -> None:
        self._config = config
        self._rules = rules
        self._components = components
        self._message_queue = message_queue
        self._start_time = time.monotonic()
        self._policy = AccessPolicy(
            rules,
            components.repository,
            self._start_time,
            accepts_confirmations=bool(config.mqtt and config.mqtt.accepts_confirmations),
        )
        self._executor = DecisionExecutor(
            components.repository,
            components.audit_writer,
            components.lock,
            components.feedback,
            components.event_publisher,
        )
        self._command_handler = DoorCommandHandler(rules, self._policy, self._executor, components)
        self._position_monitor = DoorPositionMonitor(
            config.gpio.held_open_seconds, config.gpio.has_forced_alarm
        )
        self._problem_reporter = ProblemReporter(self._report_problem)
        self._notifier = SystemdNotifier()
        self._bundle: BundleFacts | None = None
        self._last_status_time = 0.0
        self._was_unlocked = False  # the lock state at the last status update
        if components.inputs and (pin := config.gpio.contact) is not None:
            self._handle_switch_edge(
                EdgeEvent(self._start_time, pin, components.inputs.initially_low[pin])
            )

    def run(self, is_stopping: Callable[[], bool]) -> None:
        """Process messages until `is_stopping` returns true or a recording ends, then lock.

        Raises `OperationFailedError` if the recognition thread reports a fatal error.
        """
        lock, recognition = self._components.lock, self._components.recognition
        try:
            while not is_stopping():
                if fatal_error := recognition.fatal_error:
                    raise OperationFailedError(fatal_error)
                if recognition.has_ended and self._message_queue.empty() and not self._was_unlocked:
                    return
                try:
                    self._dispatch_message(self._message_queue.get(timeout=_TICK_SECONDS))
                    has_message = True
                except queue.Empty:
                    has_message = False
                now = time.monotonic()
                if self._command_handler.timed_unlock_until is not None:
                    self._position_monitor.reset_held_open_timer(now)
                self._executor.execute_decisions(
                    self._policy.expire_pending_factors(now)
                    + self._position_monitor.check_held_open_timeout(now)
                )
                self._components.feedback.update_outputs(
                    now, unlocked=lock.is_unlocked, alarm=bool(self._position_monitor.alarm)
                )
                if (
                    has_message
                    or lock.is_unlocked != self._was_unlocked
                    or now - self._last_status_time >= _STATUS_INTERVAL_SECONDS
                ):
                    self._run_periodic_tasks(now)
        finally:
            lock.force_lock()
            self._notifier.notify_shutdown()

    def _dispatch_message(self, message: LoopMessage) -> None:
        match message:
            case RecognitionMessage(event, snapshot):
                self._apply_policy(
                    lambda: self._policy.handle_recognition(event), event.person, snapshot
                )
            case Credential():
                self._apply_policy(lambda: self._policy.handle_credential(message), actor="reader")
            case AccessDecision():
                self._executor.report_decision(message)
            case EdgeEvent():
                self._handle_switch_edge(message)
            case CommandRequest():
                error_message = self._command_handler.handle_request(message)
                if message.reply_queue:
                    message.reply_queue.put(error_message or self._build_status())
            case PhoneArrivalMessage(arrival_time, _, actor):
                if person_id := self._command_handler.resolve_arrival(message):
                    self._apply_policy(
                        lambda: self._policy.handle_phone_arrival(arrival_time, person_id, actor),
                        actor=actor,
                    )
            case ConfirmationRequest(request_time, event_id, actor):
                self._apply_policy(
                    lambda: [self._policy.handle_confirmation(request_time, event_id, actor)],
                    actor=actor,
                )
            case ScanRequest(press_time):
                self._components.recognition.start_scan(press_time)
            case StatusQuery():
                message.reply_queue.put(self._build_status())
            case ConditionsQuery(reply_queue):
                reply_queue.put(self._query_conditions())
            case BundleChangedMessage():
                self._bundle = message.bundle
                self._components.repository.set_manifest(message.manifest)
            case AuditEntry():
                self._components.audit_writer.log_record(message)

    def _apply_policy(
        self,
        evaluate_policy: Callable[[], list[AccessDecision]],
        person_id: str | None = None,
        snapshot: bytes | None = None,
        actor: str = "camera",
    ) -> None:
        # Flush before evaluating: failed attempts in the in-memory backlog are lost on a restart.
        self._components.audit_writer.flush_backlog()
        try:
            decisions = evaluate_policy()
        except StorageError:
            now = time.monotonic()
            decisions = [
                AccessDecision(
                    now, DecisionAction.DENY, DecisionReason.NO_RECORDS, person_id, actor=actor
                )
            ]
        for decision in decisions:
            is_snapshot_subject = decision.person == person_id and decision.actor == "camera"
            result = self._executor.execute_decision(
                decision, snapshot if is_snapshot_subject else None
            )
            if result.action is not decision.action:
                self._policy.record_failed_unlock(decision)

    def _handle_switch_edge(self, edge: EdgeEvent) -> None:
        gpio = self._config.gpio
        if edge.pin == gpio.contact:
            unlocked_until = self._components.lock.unlocked_until
            self._executor.execute_decisions(
                self._position_monitor.update_position(edge.timestamp, not edge.low, unlocked_until)
            )
        elif edge.low and edge.pin == gpio.scan_button:
            self._components.recognition.start_scan(edge.timestamp)

    def _run_periodic_tasks(self, now: float) -> None:
        self._command_handler.check_timed_unlock(now)
        status = self._build_status()
        self._last_status_time, self._was_unlocked = now, status.lock == "unlocked"
        self._problem_reporter.report_changes(now, status.problems)
        for listener in self._components.listeners.values():
            listener.update_status(status)
        # A `StorageError` is retried on the next call; audit log writes report persistent failures.
        with contextlib.suppress(StorageError):
            self._components.repository.retry_lockdown_save()
            self._components.audit_writer.flush_backlog_and_prune_log(now)
            self._policy.decay_failure_counts(now)
        if self._components.recognition.is_ready:
            self._notifier.notify_watchdog("; ".join(status.problems.values()) or "running")

    def _report_problem(self, record: AuditEntry) -> None:
        self._components.event_publisher.publish_record(
            record, self._components.audit_writer.log_record(record)
        )

    def _query_conditions(self) -> DoorConditions | str:
        try:
            database = self._components.repository.database
            people_with_failures = (
                access_lists.list_people_with_failures(database) if self._rules.has_reader else []
            )
            conditions = self._policy.get_conditions(time.monotonic(), people_with_failures)
        except StorageError as error:
            return f"all access is denied: the door database cannot be read: {error}"
        enrolled_ids, second_factor_ids = self._components.repository.get_enrolled_ids()
        return replace(
            conditions,
            enrolled_ids=enrolled_ids,
            second_factor_ids=second_factor_ids,
            checks_liveness=self._rules.liveness_bypassed or self._can_check_liveness(),
            is_lock_operational=self._components.lock.fault_message is None,
            can_log=self._components.audit_writer.error_message is None,
        )

    def _can_check_liveness(self) -> bool:
        return self._bundle is None or self._bundle.checks_liveness

    def _build_status(self) -> Status:
        components, now = self._components, time.monotonic()
        is_open = self._position_monitor.is_open
        problems: dict[str, str | None] = {"records": components.audit_writer.error_message}
        try:
            conditions = self._policy.get_conditions(now)
            problems |= get_condition_problems(components.repository.database, conditions)
        except StorageError as error:
            conditions = DoorConditions(None)
            problems["records"] = (
                f"all access is denied: the door database cannot be read: {error}; "
                "restore a backup with `edgeface restore`"
            )
        camera_code, camera_problem = components.recognition.get_camera_fault()
        problems |= {
            "mode": self._rules.get_mode_warning(checks_liveness=self._can_check_liveness()),
            **components.recognition.problems_by_component,
            "camera": camera_problem,
            "lock": components.lock.error_message,
            "inputs": components.inputs.error_message if components.inputs else None,
            **{name: listener.error_message for name, listener in components.listeners.items()},
        }
        lock_state: Literal["locked", "unlocked"] = (
            "unlocked" if components.lock.is_unlocked else "locked"
        )
        return Status(
            name=self._config.door.name,
            version=__version__,
            mode=self._rules.mode,
            lock="panel" if self._config.has_panel else lock_state,
            door=None if is_open is None else "open" if is_open else "closed",
            alarm=self._position_monitor.alarm,
            bundle=self._bundle,
            frames=components.recognition.frame_count,
            uptime=int(now - self._start_time),
            problems={component: problem for component, problem in problems.items() if problem},
            lockdown=conditions.lockdown,
            hold_until=self._command_handler.timed_unlock_until,
            camera_code=camera_code,
        )

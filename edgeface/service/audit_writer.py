"""The service's audit log writer, with an in-memory backlog for failed writes."""

from collections import deque
from collections.abc import Callable

from edgeface.access.applied_schedule import describe_applied_schedule
from edgeface.access.audit_entry import SCHEDULE_DETAIL_PREFIX, AuditEntry
from edgeface.access.decisions import AccessDecision, DecisionAction
from edgeface.service.repository import DoorRepository
from edgeface.storage.door import audit, revocations
from edgeface.storage.door.database import StorageError

_SECONDS_PER_DAY = 86_400
_MAX_BACKLOG_ENTRIES = 1000
_PRUNE_INTERVAL_SECONDS = 3600.0
_EntryWriter = Callable[[], AuditEntry]


class AuditLogWriter:
    """Writes and prunes audit log entries.

    Each method that writes returns the entry, or None if it is not stored yet. `error_message`
    describes the last write failure, and is None after a successful write.
    """

    def __init__(
        self, repository: DoorRepository, retention_days: int, door_name: str | None = None
    ) -> None:
        self._door_name = door_name
        self._repository = repository
        self._retention_seconds = retention_days * _SECONDS_PER_DAY
        self._next_prune_time = 0.0
        self._backlog: deque[_EntryWriter] = deque()
        self._lost_count = 0
        self.error_message: str | None = None

    def commit_decision(
        self, decision: AccessDecision, snapshot: bytes | None
    ) -> AuditEntry | None:
        """Write the backlog and then `decision`. On failure, `decision` is not queued."""
        return (
            self._try_write_entry(self._build_entry_writer(decision, snapshot))
            if self.flush_backlog()
            else None
        )

    def log_decision(
        self, decision: AccessDecision, snapshot: bytes | None = None
    ) -> AuditEntry | None:
        """Write `decision`, or queue it in the backlog if the write fails."""
        return self._write_or_enqueue_entry(
            self._build_entry_writer(decision, None if self.error_message else snapshot)
        )

    def log_record(self, record: AuditEntry) -> AuditEntry | None:
        """Write `record`, or queue it in the backlog if the write fails."""
        timestamp = self._repository.clock.get_timestamp()
        return self._write_or_enqueue_entry(
            lambda: audit.record_entry(
                self._repository.database,
                record.action,
                record.reason,
                record.actor,
                code=record.code,
                timestamp=timestamp,
            )
        )

    def flush_backlog(self) -> bool:
        """Write the queued entries, and return whether every write succeeded."""
        while self._backlog:
            if not self._try_write_entry(self._backlog[0]):
                return False
            self._backlog.popleft()
        if self._lost_count:
            message = f"{self._lost_count} entries were lost while the audit log was not writable"
            if not self._try_write_entry(
                lambda: audit.record_entry(
                    self._repository.database, "problem", message, "service", code="records"
                )
            ):
                return False
            self._lost_count = 0
        return True

    def flush_backlog_and_prune_log(self, now: float) -> None:
        """Flush the backlog, and prune expired entries if due. `now` is monotonic seconds."""
        if self.flush_backlog() and now >= self._next_prune_time:
            self._next_prune_time = now + _PRUNE_INTERVAL_SECONDS
            # Pass None for an untrusted clock: a forward clock step would expire every entry.
            local_time = self._repository.clock.get_local_time()
            timestamp = local_time.timestamp() if local_time else None
            if audit.prune_entries(self._repository.database, timestamp, self._retention_seconds):
                self._next_prune_time = now

    def _write_or_enqueue_entry(self, write_entry: _EntryWriter) -> AuditEntry | None:
        # Do not retry `_backlog` here, because each failing write can block for seconds.
        if (
            not self._backlog
            and not self._lost_count
            and (entry := self._try_write_entry(write_entry))
        ):
            return entry
        if len(self._backlog) < _MAX_BACKLOG_ENTRIES:
            self._backlog.append(write_entry)
        else:
            self._lost_count += 1
        return None

    def _try_write_entry(self, write_entry: _EntryWriter) -> AuditEntry | None:
        try:
            entry = write_entry()
        except StorageError as error:
            self.error_message = f"all access is denied: the audit log cannot be written: {error}"
            return None
        self.error_message = None
        return entry

    def _build_entry_writer(self, decision: AccessDecision, snapshot: bytes | None) -> _EntryWriter:
        timestamp = self._repository.clock.get_timestamp()
        local_time = self._repository.clock.get_local_time()

        def write_entry() -> AuditEntry:
            database, person_id = (
                self._repository.database,
                decision.person or decision.closest_candidate_id,
            )
            with database.open_transaction():
                # Look up `person_id` at write time, so that a queued entry cannot restore an erased
                # name.
                access = self._repository.get_effective_access(person_id) if person_id else None
                schedule = (
                    describe_applied_schedule(decision, access, self._door_name, local_time)
                    if access
                    else None
                )
                entry = audit.record_entry(
                    database,
                    str(decision.action),
                    decision.message,
                    decision.actor,
                    code=decision.code,
                    person=access.id if access else None,
                    name=access.name if access else None,
                    is_closest_candidate=access is not None and decision.person is None,
                    detail=_format_detail(decision, schedule),
                    snapshot=snapshot,
                    timestamp=timestamp,
                )
                if decision.action is DecisionAction.UNLOCK and access and access.member.once:
                    revocations.consume_one_time_access(database, access.id)
            return entry

        return write_entry


def _format_detail(decision: AccessDecision, schedule: str | None = None) -> str | None:
    if decision.unknown_card is not None:
        return f"card {decision.unknown_card}"
    parts = [] if decision.score is None else [f"score {decision.score:.3f}"]
    if schedule:
        parts.append(SCHEDULE_DETAIL_PREFIX + schedule)
    return "; ".join(parts) or None

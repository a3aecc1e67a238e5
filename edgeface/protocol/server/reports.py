"""Construction of the door's responses to status and audit log requests."""

from dataclasses import replace
from datetime import UTC, datetime

from edgeface.access.authorization import evaluate_access
from edgeface.access.decisions import get_reason_code
from edgeface.access.door_state import CONDITION_NAMES, PIN_PLACEHOLDER, DoorAccessState
from edgeface.common.errors import EdgefaceError
from edgeface.config.schema import Config
from edgeface.protocol.messages import ReadLogRequest
from edgeface.protocol.reports import DoorStatusReport, LogBatch, PersonAccessStatus
from edgeface.service import control_socket
from edgeface.service.door_conditions import (
    get_door_conditions,
    query_service_conditions,
    read_offline_conditions,
)
from edgeface.service.formatting import format_access_status, format_restrictions
from edgeface.storage.door import access_lists, audit, lockdown, members
from edgeface.storage.door.database import DoorDatabase

_CONDITIONS_TIMEOUT_SECONDS = 2.0


def build_status_report(
    config: Config, database: DoorDatabase, *, include_people: bool
) -> DoorStatusReport[control_socket.ControlMessage]:
    """Return the door's status, with each person's access status if `include_people`."""
    try:
        status, problem = (
            control_socket.send_request(config.state_dir, "status", timeout_seconds=5),
            None,
        )
    except EdgefaceError as error:
        status, problem = None, str(error)
    return DoorStatusReport(
        status,
        problem,
        lockdown.is_lockdown_active(database),
        config.door.timezone,
        _get_utc_offset_seconds(config),
        config.log.retention_days,
        config.build_rules(),
        _list_access_statuses(config, database) if include_people else (),
    )


def build_access_state(config: Config, database: DoorDatabase) -> DoorAccessState:
    """Return the access decision state from `config` and `database`, and from the service."""
    try:
        conditions = query_service_conditions(config, _CONDITIONS_TIMEOUT_SECONDS)
    # A service failure must not block the handshake, which precedes revocations.
    except EdgefaceError:
        conditions = read_offline_conditions(config, database)
    return DoorAccessState(
        config.build_rules(),
        config.door.timezone,
        _get_utc_offset_seconds(config),
        overrides={
            access.id: replace(access.overrides, pin=access.overrides.pin and PIN_PLACEHOLDER)
            for access in access_lists.list_people_with_overrides(database)
        },
        is_clock_trusted=conditions.now is not None,
        **{name: getattr(conditions, name) for name in CONDITION_NAMES},
    )


def _get_utc_offset_seconds(config: Config) -> int:
    utc_offset = datetime.now(UTC).astimezone(config.door.zone_info).utcoffset()
    return int(utc_offset.total_seconds()) if utc_offset else 0


def _list_access_statuses(config: Config, database: DoorDatabase) -> tuple[PersonAccessStatus, ...]:

    rules, conditions = config.build_rules(), get_door_conditions(config, database)
    return tuple(
        PersonAccessStatus(
            access.id,
            access.name,
            get_reason_code(reason)
            if (reason := evaluate_access(access, rules, conditions))
            else None,
            format_access_status(access, rules, conditions),
            format_restrictions(access, config.door.name, config.door.zone_info),
            access.is_revoked_locally,
        )
        for access in access_lists.list_people(database)
    )


def read_log_batch(database: DoorDatabase, request: ReadLogRequest) -> LogBatch:
    """Return `database` log entries after `request.after`, or from the start on divergence."""
    with database.open_read_transaction():
        last_number, stored_hash = (
            audit.get_last_entry_number(database),
            audit.get_entry_hash(database, request.after),
        )
        hash_differs = None not in (stored_hash, request.hash) and stored_hash != request.hash
        has_diverged = request.after > last_number or hash_differs
        after_number = 0 if has_diverged else request.after
        return LogBatch(
            list(audit.query_entries(database, after=after_number, oldest_count=request.limit)),
            first_number=audit.get_first_entry_number(database),
            last_number=last_number,
            has_diverged=has_diverged,
            erased_ids=sorted(members.get_erased_ids(database)),
        )

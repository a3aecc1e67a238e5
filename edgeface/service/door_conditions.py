"""Queries for the door's current conditions, used by commands and pages that show access status."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from edgeface.access.authorization import DoorConditions
from edgeface.bundle.slot_index import BundleSlot, read_index, read_slot_bytes
from edgeface.common.errors import EdgefaceError
from edgeface.config.schema import Config
from edgeface.service import control_socket
from edgeface.service.clock import WallClock
from edgeface.storage.door import lockdown, restore_lockout
from edgeface.storage.door.database import DoorDatabase


def get_door_conditions(config: Config, database: DoorDatabase) -> DoorConditions:
    """Return the conditions from the service for `config`, or from `database` if it is stopped."""
    try:
        return query_service_conditions(config)
    except control_socket.ServiceNotRunningError:
        return read_offline_conditions(config, database)


def query_service_conditions(config: Config, timeout_seconds: float = 10.0) -> DoorConditions:
    """Request `DoorConditions` from the service; raise the errors of `send_request`."""
    return msgspec.convert(
        control_socket.send_request(
            config.state_dir, "conditions", timeout_seconds=timeout_seconds
        ),
        DoorConditions,
    )


def read_offline_conditions(config: Config, database: DoorDatabase) -> DoorConditions:
    """Return the conditions from `database`, and from the installed bundle if there is one."""
    conditions = read_stored_conditions(database, WallClock(config.door))
    try:
        if slot := read_index(config.state_dir).current:
            return replace(conditions, **_read_bundle_conditions(config.state_dir, slot))
    except EdgefaceError:  # the bundle is corrupt, so the service would have no enrolled people
        return replace(conditions, enrolled_ids=frozenset())
    return conditions


@functools.lru_cache(maxsize=4)
def _read_bundle_conditions(state_dir: Path, slot: BundleSlot) -> dict[str, Any]:
    """Return the fields of `DoorConditions` that depend on the bundle in `slot`."""
    # Lazy imports: these modules load numpy, and are needed only while the service is stopped.
    from edgeface.bundle.archive import parse_bundle
    from edgeface.service.repository import compute_enrolled_ids

    bundle = parse_bundle(read_slot_bytes(state_dir, slot), None)
    enrolled_ids, second_factor_ids = compute_enrolled_ids(bundle.manifest)
    return {
        "enrolled_ids": enrolled_ids,
        "second_factor_ids": second_factor_ids,
        "checks_liveness": bundle.checks_liveness,
    }


def read_stored_conditions(database: DoorDatabase, clock: WallClock) -> DoorConditions:
    """Return the conditions derived only from `database` and `clock`."""
    has_restore_lockout = restore_lockout.get_lockout_reason(database) is not None
    return DoorConditions(
        clock.get_local_time(), lockdown.is_lockdown_active(database), has_restore_lockout
    )

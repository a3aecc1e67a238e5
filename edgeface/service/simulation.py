"""The state of `edgeface run BUNDLE`, which is isolated from that of the configured door."""

from pathlib import Path

from msgspec.structs import replace

from edgeface.access.access_list import AccessList
from edgeface.bundle.slot_index import get_index_path
from edgeface.bundle.trust import read_trusted_keys
from edgeface.config.schema import Config
from edgeface.service.control_socket import is_service_running
from edgeface.storage.door import access_lists
from edgeface.storage.door.database import DoorDatabase, has_door_state

_DIRECTORY_NAME = "simulation"


def build_simulation_config(config: Config) -> Config:
    """Return `config` with the simulation's state directory.

    The simulation lacks a provisioned door's revocations, so it must not publish events as that
    door: MQTT and webhooks are then disabled.
    """
    door = replace(config.door, state_dir=config.state_dir / _DIRECTORY_NAME)
    if is_provisioned(config.state_dir):
        return replace(config, door=door, mqtt=None, webhook=())
    return replace(config, door=door)


def find_simulation_dir(state_dir: Path) -> Path | None:
    """Return the simulation's state directory in `state_dir`, or None if no simulation has run."""
    directory = state_dir / _DIRECTORY_NAME
    return directory if has_door_state(directory) else None


def is_provisioned(state_dir: Path) -> bool:
    """Return whether the door in `state_dir` has an installed bundle or a trusted key."""
    return get_index_path(state_dir).exists() or bool(read_trusted_keys(state_dir))


def select_active_config(config: Config) -> Config:
    """Return the config that a command should act on: `config`, or that of its simulation.

    A door with a real lock is always selected. Otherwise select the running service; if none is
    running, select the door if it is provisioned.
    """
    directory = find_simulation_dir(config.state_dir)
    if directory is None or config.has_real_lock:
        return config
    is_door_active = is_service_running(config.state_dir) or is_provisioned(config.state_dir)
    if is_door_active and not is_service_running(directory):
        return config
    return build_simulation_config(config)


def store_access_list(db: DoorDatabase, access_list: AccessList) -> None:
    """Store `access_list` in a simulation's database, regardless of revision order."""
    with db.open_transaction():
        current = access_lists.read_access_list_header(db)
        if current is None or current.revision != access_list.revision:
            access_lists.replace_access_list(db, access_list, "service")

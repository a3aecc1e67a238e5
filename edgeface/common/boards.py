"""Resource budgets of the target boards, read from firmware_configs/NAME/board.toml."""

from pathlib import Path

import msgspec

from edgeface.common.errors import UsageError
from edgeface.common.files import get_resource_dir

GENERIC_PROFILE = "generic-linux"


class BoardProfile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The resource budget of a board that `train --target` can select."""

    title: str
    machine_base_bytes: int
    head_bytes_per_person: int


def list_profile_names() -> list[str]:
    """Return the names of the shipped board profiles, sorted."""
    return sorted(
        path.parent.name for path in get_resource_dir("firmware_configs").glob("*/board.toml")
    )


def get_profile_dir(name: str) -> Path:
    """Return the directory of the profile `name`. Raise UsageError if it is unknown."""
    if name not in list_profile_names():
        raise UsageError(
            f"unknown profile {name!r}; choose from {', '.join(list_profile_names())}", name=name
        )
    return get_resource_dir("firmware_configs") / name


def load_board_profile(name: str) -> BoardProfile:
    """Read the board.toml of the profile `name`."""
    return msgspec.toml.decode(
        (get_profile_dir(name) / "board.toml").read_bytes(), type=BoardProfile
    )

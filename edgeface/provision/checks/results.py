"""The input and result types of a check."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from edgeface.config.file import SYSTEM_CONFIG
from edgeface.config.schema import Config
from edgeface.provision.target_system import TargetSystem
from edgeface.service.messages import CameraCode

SETUP_COMMAND = "sudo edgeface setup"
DEPLOY_HINT = "on the admin host: edgeface deploy BUNDLE user@door"


class CheckResult(NamedTuple):
    """One line of the `doctor` report. A result of level "fault" always has a `fix`."""

    level: Literal["ok", "warning", "fault"]
    text: str
    fix: str | None = None


@dataclass(frozen=True)
class CheckContext:
    """The configuration and service status of the door being checked."""

    system: TargetSystem
    config_path: Path
    config: Config
    # The running service's problem messages by component; None if the service is stopped.
    service_errors: dict[str, str] | None
    camera_code: CameraCode | None

    @property
    def is_provisioned(self) -> bool:
        """Whether the configuration is the system-wide file that `setup` writes."""
        return self.config_path == self.system.resolve_path(SYSTEM_CONFIG)

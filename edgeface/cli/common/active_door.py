"""Selection of the door that a command acts on: the configured door or its simulation."""

from pathlib import Path

from edgeface.cli.common.output import print_stderr
from edgeface.config.file import load_config
from edgeface.config.schema import Config
from edgeface.service import simulation


def load_active_config(config_path: Path | None) -> Config:
    """Load door.toml from `config_path` and apply `simulation.select_active_config`."""
    config = load_config(config_path)
    active_config = simulation.select_active_config(config)
    if active_config is not config and simulation.is_provisioned(config.state_dir):
        print_stderr(
            "warning: this applies only to the running `edgeface run BUNDLE`; "
            f"stop it to reach the door in {config.state_dir}"
        )
    return active_config

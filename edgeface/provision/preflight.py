"""Check a new environment before install-door.sh activates it.

The check is read-only, because the previous release is still running.
"""

import importlib
import sys
from pathlib import Path

from edgeface.common.errors import EdgefaceError
from edgeface.config.file import load_config

# Together these import every extension module that the service uses, including those of the
# standard library that an interpreter can be built without (ctypes, sqlite3, ssl).
_REQUIRED_MODULES = (
    "edgeface.service.daemon",
    "edgeface.service.recognition_thread",
    "edgeface.service.mqtt.integration",
    "edgeface.drivers.gpio",
    "edgeface.drivers.osdp_reader",
    "onnxruntime",
)


def check_environment(config_path: Path) -> None:
    """Import the service's modules, and validate `config_path` if it exists."""
    for module_name in _REQUIRED_MODULES:
        importlib.import_module(module_name)
    try:
        if config_path.exists():
            load_config(config_path)
    except EdgefaceError as error:
        sys.exit(f"the configuration is not valid for this release: {error}")


if __name__ == "__main__":
    check_environment(Path(sys.argv[1]))

"""Door diagnostics, with a fix for each fault. No check unlocks the door."""

from collections.abc import Callable, Iterator
from pathlib import Path

from edgeface.common.errors import EdgefaceError
from edgeface.config.file import find_config, load_config
from edgeface.provision.checks import devices, permissions, reader, storage
from edgeface.provision.checks.results import DEPLOY_HINT, SETUP_COMMAND, CheckContext, CheckResult
from edgeface.provision.target_system import TargetSystem
from edgeface.service import control_socket

# Components with a dedicated check. The service's other problems are reported verbatim.
_CHECKED_COMPONENTS = ("bundle", "camera", "clock", "lock", "mode", "records", "restore")


def run_checks(config_path: Path | None, system: TargetSystem) -> Iterator[tuple[str, CheckResult]]:
    """Run every check for `config_path` on `system`, and yield (check name, result) pairs."""
    path = find_config(config_path)
    if path is None:
        yield "settings", CheckResult("fault", "this machine has no door.toml", SETUP_COMMAND)
        return
    try:
        config = load_config(path)
    except EdgefaceError as error:
        yield (
            "settings",
            CheckResult("fault", str(error), f"correct the file, then run `{SETUP_COMMAND}`"),
        )
        return
    try:
        status = control_socket.send_request(config.state_dir, "status")
    except EdgefaceError as error:
        status = {}
        fix = "sudo systemctl restart edgeface; `journalctl -u edgeface` shows why it stopped"
        yield "service", CheckResult("fault", str(error), fix)
    else:
        yield "service", CheckResult("ok", "running")
        for component, message in status["problems"].items():
            if component not in _CHECKED_COMPONENTS:
                yield "service", CheckResult("warning", message)
    context = CheckContext(
        system, path.absolute(), config, status.get("problems"), status.get("camera_code")
    )
    for name, (check, fix) in _CHECKS.items():
        try:
            yield from ((name, result) for result in check(context))
        except (EdgefaceError, OSError) as error:
            yield name, CheckResult("fault", str(error), fix)
        except ModuleNotFoundError as error:
            yield name, CheckResult("fault", str(error), "in the checkout: pip install '.[door]'")


def _check_settings(context: CheckContext) -> Iterator[CheckResult]:
    if warning := context.config.build_rules().get_mode_warning():
        yield CheckResult("fault", warning, f"{SETUP_COMMAND} --mode MODE")
    else:
        yield CheckResult("ok", f"{context.config_path}, mode {context.config.door.mode}")


# By check name: the check function, and the fix to report if it raises an error.
_CHECKS: dict[str, tuple[Callable[[CheckContext], Iterator[CheckResult]], str]] = {
    "settings": (_check_settings, SETUP_COMMAND),
    "camera": (devices.check_camera, f"{SETUP_COMMAND} --camera SOURCE"),
    "relay": (
        devices.check_relay,
        "check [lock] and [gpio] chip; `gpioinfo` shows the consumer of each pin",
    ),
    "reader": (reader.check_reader, storage.RESTORE_HINT),
    "boot": (devices.check_boot_files, SETUP_COMMAND),
    "clock": (devices.check_clock, "see `timedatectl`"),
    "permissions": (permissions.check_permissions, SETUP_COMMAND),
    "bundle": (storage.check_bundle, DEPLOY_HINT),
    "records": (storage.check_database, storage.RESTORE_HINT),
}

"""Checks of file ownership and permissions."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from edgeface.common.errors import (
    MissingResourceError,
)
from edgeface.provision.checks.results import SETUP_COMMAND, CheckContext, CheckResult
from edgeface.provision.target_system import USER


def check_permissions(context: CheckContext) -> Iterator[CheckResult]:
    """Check that only the service can access the files and devices in `context.config`."""
    faults = list(_find_permission_faults(context))
    yield from faults or [CheckResult("ok", "only the service can access the state directory")]


def _find_permission_faults(context: CheckContext) -> Iterator[CheckResult]:
    config, state_dir = context.config, context.config.state_dir
    if state_dir.is_dir():
        if state_dir.stat().st_mode & 0o077:
            yield CheckResult(
                "fault", f"other users can access {state_dir}", f"sudo chmod 700 {state_dir}"
            )
        owner_uid = state_dir.stat().st_uid
        if foreign_path := next(
            (path for path in state_dir.rglob("*") if path.lstat().st_uid != owner_uid), None
        ):
            fix = f"sudo chown -R --reference={state_dir} {state_dir}"
            yield CheckResult("fault", f"{foreign_path} is not owned by the service's user", fix)
    if (upgrade_copy := state_dir.with_name(f"{state_dir.name}.before-upgrade")).exists():
        message = "an interrupted upgrade left a copy of the state that `erase` does not cover"
        yield CheckResult(
            "fault", message, f"run install-door.sh again, or `sudo rm -r {upgrade_copy}`"
        )
    has_camera_url = config.camera and config.camera.source_type in ("rtsp", "http")
    has_secrets = has_camera_url or config.mqtt or config.osdp or config.webhook
    if context.config_path.stat().st_mode & (stat.S_IWOTH | (stat.S_IROTH if has_secrets else 0)):
        fix = f"sudo chmod o= {context.config_path}"
        yield CheckResult("fault", f"{context.config_path} is accessible to all users", fix)
    if context.is_provisioned:
        account_ids = context.system.get_account_ids()
        if account_ids is None:
            raise MissingResourceError(f"service user {USER} does not exist", user=USER)
        for path, access_bits in _list_required_files(context):
            if not _has_file_access(
                path.stat(),
                account_ids[0],
                {account_ids[1], *context.system.get_supplementary_groups()},
                access_bits,
            ):
                fix = (
                    SETUP_COMMAND
                    if access_bits & os.W_OK
                    else f"chgrp {USER} and chmod g+r it, with sudo"
                )
                yield CheckResult("fault", f"service user {USER} cannot access {path}", fix)


def _list_required_files(context: CheckContext) -> Iterator[tuple[Path, int]]:
    """Yield (path, required access bits) for each service file and device in `context.config`."""
    config = context.config
    device_paths = (
        [*context.system.resolve_path("/dev").glob("gpiochip*")] if config.get_gpio_pins() else []
    )
    device_paths += [Path(config.osdp.port)] if config.osdp else []
    if config.camera and config.camera.source_type == "usb":
        device_paths.append(Path(str(config.camera.source)))
    yield from ((path, os.R_OK | os.W_OK) for path in device_paths if path.exists())
    file_paths = [
        context.config_path,
        *(section.ca_file for section in (config.camera, config.mqtt, *config.webhook) if section),
    ]
    file_paths += [config.web.cert_file, config.web.key_file] if config.web else []
    yield from ((path, os.R_OK) for path in file_paths if path)


def _has_file_access(
    file_status: os.stat_result, uid: int, gids: set[int], access_bits: int
) -> bool:
    shift = 6 if file_status.st_uid == uid else 3 if file_status.st_gid in gids else 0
    return (file_status.st_mode >> shift) & access_bits == access_bits

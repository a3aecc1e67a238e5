"""Provisioning of a system as a door. A repeated run updates settings and preserves data."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from edgeface.bundle.signing import compute_fingerprint
from edgeface.bundle.trust import read_trusted_keys
from edgeface.common.boards import get_profile_dir
from edgeface.common.errors import (
    EdgefaceError,
    OperationFailedError,
    UnsupportedPlatformError,
    UsageError,
)
from edgeface.common.files import get_resource_dir
from edgeface.config.file import SYSTEM_CONFIG, SYSTEM_STATE_DIR, ConfigError, parse_config
from edgeface.config.schema import Config
from edgeface.provision import boot, console
from edgeface.provision.settings import SetupOptions, apply_setup_options
from edgeface.provision.target_system import PROGRAM, UNIT, USER, TargetSystem, run_program
from edgeface.provision.trusted_keys import update_trusted_keys
from edgeface.storage.door import audit
from edgeface.storage.door.database import DoorDatabase

_SYSUSERS_PATH = "/etc/sysusers.d/edgeface.conf"
_WATCHDOG_PATH = "/etc/systemd/system.conf.d/edgeface-watchdog.conf"
_SYSTEM_FILES = {
    "edgeface.service": f"/etc/systemd/system/{UNIT}",
    "edgeface.sysusers": _SYSUSERS_PATH,
    "edgeface.rules": "/etc/udev/rules.d/60-edgeface.rules",
    "watchdog.conf": _WATCHDOG_PATH,
}
_SUDOERS_PATH = "/etc/sudoers.d/edgeface"
_SANDBOX_HIDDEN_DIRECTORIES = ("/home", "/root", "/tmp", "/var/tmp", "/run/user")


def load_existing_config(system: TargetSystem) -> Config | None:
    """Return the parsed door.toml of `system`, or None if it does not exist."""
    config_text = system.read_text(SYSTEM_CONFIG)
    return (
        None
        if config_text is None
        else parse_config(os.fsencode(config_text), system.resolve_path(SYSTEM_CONFIG))
    )


def provision_door(
    system: TargetSystem,
    profile: str,
    options: SetupOptions,
    trusted_key: bytes | None,
    admin_user: str | None,
    with_console: bool | None = None,
) -> Iterator[str]:
    """Install and start the door service, yielding a progress message for each step.

    All inputs are validated before the first change. `trusted_key` is a public key to trust, and
    `admin_user` a user who may deploy; either may be None. `with_console` installs (True) or
    removes (False) the console; None leaves it unchanged.
    """
    config_text = system.read_text(SYSTEM_CONFIG)
    if config_text is None:
        # Incorrect polarity could leave the door unlocked, so drive no pin until it is configured.
        no_relay_options = SetupOptions(relay="none")
        config_text = apply_setup_options(
            (get_profile_dir(profile) / "door.toml").read_text(), no_relay_options
        )
    config_text = apply_setup_options(config_text, options)
    config = parse_config(os.fsencode(config_text), system.resolve_path(SYSTEM_CONFIG))
    if config.door.state_dir not in (None, SYSTEM_STATE_DIR):
        raise ConfigError(
            f"state_dir must be {SYSTEM_STATE_DIR}, the service's only writable directory, "
            f"got {config.door.state_dir}; remove `state_dir`",
            state_dir=config.door.state_dir,
        )
    if admin_user is not None and not re.fullmatch(r"[a-z_][A-Za-z0-9_.-]{0,31}", admin_user):
        raise UsageError(
            f"--admin {admin_user[:40]!r} is not a user name; pass your login name",
            admin=admin_user[:40],
        )
    has_console = console.is_console_installed(system) if with_console is None else with_console
    if has_console:
        console.require_console_packages()
    if system.is_local:
        _create_program_symlink()

    changed_paths = {
        path
        for resource_name, path in _SYSTEM_FILES.items()
        if system.write_text(path, (get_resource_dir("systemd") / resource_name).read_text())
    }
    run_program(
        "systemd-sysusers", f"--root={system.root}", str(system.resolve_path(_SYSUSERS_PATH))
    )
    _, gid = system.get_account_ids() or (0, 0)
    system.write_text(SYSTEM_CONFIG, config_text, 0o640, gid)
    yield f"settings: {SYSTEM_CONFIG}"
    if config.has_hub_lock and config.mqtt:
        yield f"the blueprint drive_lock.yaml needs `secret` from [mqtt] in {SYSTEM_CONFIG}"
    keys_to_trust = [trusted_key] if trusted_key else []
    if has_console:
        console.install_service(system)
    else:
        yield from console.remove_service(system)
    # Only with an explicit --console, so that a key that the admin removed is not trusted again.
    if with_console:
        keys_to_trust.append(console.get_console_public_key(system))
    with system.open_private_directory(SYSTEM_STATE_DIR, USER) as state_dir:
        yield _record_setup(state_dir, config, keys_to_trust)
    if admin_user is not None:
        _grant_deploy_permission(system, admin_user)
        yield f"{admin_user} may deploy to this door"
    for path, content in boot.compute_boot_file_updates(system, profile, config).items():
        if system.read_text(backup_path := f"{path}.before-edgeface") is None:
            system.write_text(backup_path, system.read_text(path) or "")
        system.write_text(path, content)
        yield f"changed {path}: reboot to apply it"
    run_program("systemctl", f"--root={system.root}", "enable", UNIT)
    if system.runs_systemd:
        _restart_service(reexecute_manager=_WATCHDOG_PATH in changed_paths)
    yield "the service is running" if system.runs_systemd else "the service starts at next boot"
    if has_console:
        if with_console:
            yield from console.generate_login_instructions(system, admin_user or "admin")
        if system.runs_systemd:
            run_program("systemctl", "restart", console.UNIT)


def _create_program_symlink() -> None:
    """Symlink the executable to `PROGRAM`, the path that the unit file and `deploy` use."""
    executable = PROGRAM if PROGRAM.exists() else Path(sys.executable).with_name("edgeface")
    installation_paths = (
        executable.resolve(),
        Path(sys.executable).resolve(),
        Path(__file__).resolve(),
    )
    is_hidden = any(
        path.is_relative_to(directory)
        for path in installation_paths
        for directory in _SANDBOX_HIDDEN_DIRECTORIES
    )
    if is_hidden or not executable.exists():
        raise UnsupportedPlatformError(
            f"the service's sandbox cannot access this installation ({sys.prefix}); "
            "in the checkout, run `sudo sh tools/install-door.sh`",
            prefix=sys.prefix,
        )
    if executable != PROGRAM:
        PROGRAM.unlink(missing_ok=True)
        PROGRAM.symlink_to(executable)


def _record_setup(state_dir: Path, config: Config, keys_to_trust: list[bytes]) -> str:
    with DoorDatabase(state_dir) as database:
        reason = f"settings applied; the mode is {config.door.mode or 'not set'}"
        audit.record_entry(database, "setup", reason, audit.get_command_actor())
    if keys_to_trust:
        update_trusted_keys(state_dir, keys_to_trust, [], audit.get_command_actor())
    fingerprints = ", ".join(sorted(map(compute_fingerprint, read_trusted_keys(state_dir))))
    return f"trusted keys: {fingerprints or 'none'}"


def _grant_deploy_permission(system: TargetSystem, admin_user: str) -> None:
    rule = f"{admin_user} ALL=({USER}) NOPASSWD: {PROGRAM} remote"
    rules = (
        system.read_text(_SUDOERS_PATH) or "# Users who may run `edgeface deploy` to this door."
    ).splitlines()
    system.write_text(
        _SUDOERS_PATH, "".join(f"{line}\n" for line in dict.fromkeys([*rules, rule])), 0o440
    )


def _restart_service(*, reexecute_manager: bool) -> None:
    run_program("systemctl", "daemon-reexec" if reexecute_manager else "daemon-reload")
    if Path("/run/udev/control").exists():
        run_program("udevadm", "control", "--reload")
        run_program("udevadm", "trigger", "--settle", "-s", "gpio", "-s", "dma_heap")
    try:
        run_program("systemctl", "restart", UNIT)
    except EdgefaceError as error:
        raise OperationFailedError(
            f"systemd unit {UNIT} did not start; "
            "`sudo edgeface doctor` and `journalctl -u edgeface` "
            "show the cause",
            unit=UNIT,
        ) from error

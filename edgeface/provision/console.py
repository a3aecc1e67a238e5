"""Installation of `edgeface serve` on the door's host, as a service with a dedicated user."""

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterator

from edgeface.bundle.trust import parse_public_key
from edgeface.common.errors import (
    MissingResourceError,
    OperationFailedError,
)
from edgeface.common.files import get_resource_dir
from edgeface.provision.target_system import TargetSystem, run_program

UNIT = "edgeface-console.service"
USER = "edgeface-console"
HOME = "/var/lib/edgeface-console"
PORT = 8443  # must match ExecStart in the unit file
_UNIT_PATH = f"/etc/systemd/system/{UNIT}"
_SYSUSERS_PATH = "/etc/sysusers.d/edgeface-console.conf"
_SUDOERS_PATH = "/etc/sudoers.d/edgeface-console"


def is_console_installed(system: TargetSystem) -> bool:
    """Return whether the console's unit file exists on `system`."""
    return system.resolve_path(_UNIT_PATH).exists()


def require_console_packages() -> None:
    """Raise MissingResourceError unless `flask` and `sklearn` are importable."""
    missing_modules = [name for name in ("flask", "sklearn") if not importlib.util.find_spec(name)]
    if missing_modules:
        raise MissingResourceError(
            "the console requires the web and training packages (flask, scikit-learn); "
            f"missing modules: {', '.join(missing_modules)}; "
            "in the checkout, run `sudo sh tools/install-door.sh train`"
        )


def install_service(system: TargetSystem) -> None:
    """Create the console's user, sudoers rule and unit file on `system`, and enable the unit."""
    resource_directory = get_resource_dir("systemd")
    system.write_text(
        _SYSUSERS_PATH, (resource_directory / "edgeface-console.sysusers").read_text()
    )
    run_program(
        "systemd-sysusers", f"--root={system.root}", str(system.resolve_path(_SYSUSERS_PATH))
    )
    system.write_text(
        _SUDOERS_PATH, (resource_directory / "edgeface-console.sudoers").read_text(), 0o440
    )
    system.write_text(_UNIT_PATH, (resource_directory / UNIT).read_text())
    run_program("systemctl", f"--root={system.root}", "enable", UNIT)


def remove_service(system: TargetSystem) -> Iterator[str]:
    """Stop and remove the console's unit and sudoers rule on `system`; yield progress messages."""
    if not is_console_installed(system):
        return
    if system.runs_systemd:
        run_program("systemctl", "stop", UNIT)
    run_program("systemctl", f"--root={system.root}", "disable", UNIT)
    for path in (_SUDOERS_PATH, _UNIT_PATH):
        system.resolve_path(path).unlink(missing_ok=True)
    yield (
        f"removed the console; its photos and signing key remain in {HOME}, "
        "and the door still trusts that key"
    )


def get_console_public_key(system: TargetSystem) -> bytes:
    """Return the console's public signing key on `system`, generating the key pair if absent."""
    return parse_public_key(_run_console_command(system, "key").split()[-1])


def generate_login_instructions(system: TargetSystem, admin_name: str) -> Iterator[str]:
    """Yield the console's URL on `system`.

    If no admin has a password yet, also yield a first-login link for `admin_name`.
    """
    host = (system.read_text("/etc/hostname") or "").strip() or "localhost"
    url = f"https://{host if '.' in host or host == 'localhost' else f'{host}.local'}:{PORT}"
    yield f"the console is at {url}"
    photo_directory = system.resolve_path(HOME) / "photos"
    photo_directory.mkdir(0o700, exist_ok=True)
    photo_arguments = ("--photos", str(photo_directory))
    admin_lines = _run_console_command(
        system, "admin", "list", *photo_arguments, "--json"
    ).splitlines()
    if not any(json.loads(line)["has_password"] for line in admin_lines):
        yield from _run_console_command(
            system, "admin", "link", admin_name, *photo_arguments, "--url", url
        ).splitlines()


def _run_console_command(system: TargetSystem, *arguments: str) -> str:
    """Run `edgeface` with `arguments` as `USER`, who then owns the files that it creates.

    Return the command's standard output.
    """
    with system.open_private_directory(HOME, USER) as home_directory:
        account_ids = system.get_account_ids(USER) if system.is_local else None
        uid, gid = account_ids or (None, None)
        inherited_environment = {
            name: value for name, value in os.environ.items() if not name.startswith("EDGEFACE_")
        }
        process = subprocess.run(
            [sys.executable, "-P", "-m", "edgeface", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            cwd=home_directory,
            env=inherited_environment
            | {
                "EDGEFACE_HOME": str(home_directory),
                "HOME": str(home_directory),
                "PYTHONUTF8": "1",
            },
            user=uid,
            group=gid,
            extra_groups=[] if account_ids else None,
            umask=0o077,
        )
    if process.returncode:
        raise OperationFailedError(
            f"`edgeface {arguments[0]}` failed as user {USER} "
            f"with exit status {process.returncode}: {process.stderr.strip()}",
            command=arguments[0],
            exit_status=process.returncode,
        )
    return process.stdout

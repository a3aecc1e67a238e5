"""The system that `setup` modifies and `doctor` inspects: the local host or a mounted image."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from edgeface.common.boards import GENERIC_PROFILE
from edgeface.common.errors import (
    MissingResourceError,
    OperationFailedError,
)
from edgeface.common.files import sync_dir, write_private_file

UNIT = "edgeface.service"
USER = "edgeface"
PROGRAM = Path("/usr/local/bin/edgeface")
CONFIG_TXT = "/boot/firmware/config.txt"
PROFILE_MARKER = "# From edgeface's profile {}."
_PROFILE_BY_MODEL = (
    ("Raspberry Pi 5", "pi5"),
    ("Raspberry Pi Compute Module 5", "pi5"),
    ("Raspberry Pi 4", "pi4"),
    ("Raspberry Pi Compute Module 4", "pi4"),
    # Older Raspberry Pi models have the same GPIO chip as the Zero 2 W.
    ("Raspberry Pi", "pi-zero-2w"),
)


@dataclass(frozen=True)
class TargetSystem:
    """A Linux system, accessed through its root directory."""

    root: Path = Path("/")

    @property
    def is_local(self) -> bool:
        """Whether this is the running system rather than a mounted image."""
        return self.root.resolve() == Path("/")

    @property
    def runs_systemd(self) -> bool:
        """Whether this is the running system and was booted with systemd."""
        return self.is_local and self.resolve_path("/run/systemd/system").is_dir()

    def resolve_path(self, absolute_path: str | PurePath) -> Path:
        """Return the local path of the target system's `absolute_path`."""
        return self.root / PurePath(absolute_path).relative_to("/")

    def read_text(self, absolute_path: str | PurePath) -> str | None:
        """Return the content of `absolute_path`, or None if it does not exist.

        Undecodable bytes round-trip through `write_text`.
        """
        try:
            return os.fsdecode(self.resolve_path(absolute_path).read_bytes())
        except FileNotFoundError:
            return None

    def write_text(
        self, absolute_path: str | PurePath, text: str, mode: int = 0o644, gid: int | None = None
    ) -> bool:
        """Atomically write `text` to `absolute_path`; return whether the content changed."""
        path = self.resolve_path(absolute_path)
        has_changed = self.read_text(absolute_path) != text
        staging_path = path.with_name(f".{path.name}.new") if has_changed else path
        if has_changed:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_private_file(staging_path, os.fsencode(text))
        if gid is not None and os.geteuid() == 0:
            os.chown(staging_path, 0, gid)
        staging_path.chmod(mode)
        if has_changed:
            staging_path.replace(path)
            sync_dir(path.parent)
        return has_changed

    def detect_profile(self) -> str:
        """Return the board profile's name.

        A mounted image has no device tree, so fall back to the marker that `setup` wrote to
        config.txt.
        """
        model = self.read_text("/proc/device-tree/model") or ""
        boot_config = self.read_text(CONFIG_TXT) or ""
        detected_profiles = [
            profile for model_name, profile in _PROFILE_BY_MODEL if model_name in model
        ]
        recorded_profiles = [
            profile
            for _, profile in _PROFILE_BY_MODEL
            if PROFILE_MARKER.format(profile) in boot_config
        ]
        return [*detected_profiles, *recorded_profiles, GENERIC_PROFILE][0]

    @contextlib.contextmanager
    def open_private_directory(self, absolute_path: str | PurePath, user: str) -> Iterator[Path]:
        """Create and yield `absolute_path` with mode 0700; chown it to `user` on exit."""
        directory = self.resolve_path(absolute_path)
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o700)

        def set_owner(account_ids: tuple[int, int] | None) -> None:
            if os.geteuid() == 0:
                owner = "+{}:+{}".format(*account_ids or (0, 0))
                run_program("chown", "-R", "--no-dereference", owner, str(directory))

        # Files are written as the directory's owner. A mounted image's user may be unable to
        # traverse the parent directories, so root is the owner until exit.
        set_owner(self.get_account_ids(user) if self.is_local else None)
        try:
            yield directory
        finally:
            if not self.is_local:
                set_owner(self.get_account_ids(user))

    def get_account_ids(self, user: str = USER) -> tuple[int, int] | None:
        """Return the (uid, gid) of `user`, or None if there is no such user."""
        for fields in self._read_account_table("/etc/passwd"):
            if fields[0] == user:
                return int(fields[2]), int(fields[3])
        return None

    def get_supplementary_groups(self) -> set[int]:
        """Return the supplementary group ids of the service's user."""
        return {
            int(fields[2])
            for fields in self._read_account_table("/etc/group")
            if USER in fields[-1].split(",")
        }

    def _read_account_table(self, absolute_path: str) -> list[list[str]]:
        return [line.split(":") for line in (self.read_text(absolute_path) or "").splitlines()]


def run_program(*command: str) -> None:
    """Run `command`; raise OperationFailedError with its stderr if the exit status is non-zero."""
    try:
        process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise MissingResourceError(
            f"program {command[0]} not found; a door needs Linux with systemd", program=command[0]
        ) from None
    if process.returncode:
        raise OperationFailedError(
            f"`{' '.join(command)}` failed with exit status {process.returncode}: "
            f"{process.stderr.strip()}",
            program=command[0],
            exit_status=process.returncode,
        )

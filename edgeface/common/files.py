"""Data and cache directories, atomic writes of private files, and file locks."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from filelock import FileLock

# Matched exactly, not by prefix: a person's directory name may begin with "@" or "#".
_SYSTEM_FILE_NAMES = {
    *("thumbs.db", "desktop.ini", "$recycle.bin", "recycler", "system volume information"),
    *("__macosx", "icon\r", "network trash folder", "temporary items", "lost+found"),
    *("@eadir", "@tmp", "@sharebin", "#recycle", "#snapshot"),  # Synology NAS system directories
    *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP NAS system directories
    "~snapshot",  # NetApp NAS system directory
}


def get_data_dir() -> Path:
    """Return the directory for keys and state."""
    if home := os.environ.get("EDGEFACE_HOME"):
        return Path(home)
    import platformdirs  # lazy import: saves memory on a door, which sets EDGEFACE_HOME

    return platformdirs.user_data_path("edgeface", appauthor=False)


def get_cache_dir() -> Path:
    """Return the directory for files that can be regenerated or downloaded again."""
    if home := os.environ.get("EDGEFACE_HOME"):
        return Path(home) / "cache"
    import platformdirs

    return platformdirs.user_cache_path("edgeface", appauthor=False)


def get_resource_dir(name: str) -> Path:
    """Return the resource directory `name` of the installed wheel or the source checkout.

    `name` is `firmware_configs` or `systemd`.
    """
    package_dir = Path(__file__).parent.parent
    return package_dir / name if (package_dir / name).is_dir() else package_dir.parent / name


def make_private_dir(path: Path) -> Path:
    """Create `path` and any missing parents with mode 0700, and return `path`."""
    for directory in reversed([path, *path.parents]):
        if not directory.is_dir():
            directory.mkdir(mode=0o700, exist_ok=True)
    return path


def write_private_file(
    path: Path, content: bytes, *, overwrite: bool = True, durable: bool = True
) -> None:
    """Write `content` to `path` atomically and durably (fsync), with mode 0600.

    With `overwrite=False` an existing file raises FileExistsError, even in a race. `durable=False`
    skips fsync, so the write may not survive a power loss.
    """
    with open_private_file(path, overwrite=overwrite, durable=durable) as stream:
        stream.write(content)


@contextlib.contextmanager
def open_private_file(
    path: Path, *, overwrite: bool = True, durable: bool = True
) -> Iterator[BinaryIO]:
    """Yield a stream that writes `path` with the guarantees of `write_private_file`."""
    make_private_dir(path.parent)
    descriptor, temporary_name = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".part")
    temporary_path = Path(temporary_name)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            if durable:
                os.fsync(descriptor)
        if overwrite:
            temporary_path.replace(path)
        else:
            path.hardlink_to(temporary_path)
    finally:
        temporary_path.unlink(missing_ok=True)
    if durable:
        sync_dir(path.parent)


@contextlib.contextmanager
def acquire_file_lock(path: Path) -> Iterator[None]:
    """Acquire the lock file `path`, blocking if necessary; release it when the context exits."""
    with create_file_lock(path):
        yield


def create_file_lock(path: Path) -> FileLock:
    """Return an unacquired `FileLock` on `path`, which excludes other processes and threads."""
    from filelock import FileLock  # lazy import: most commands acquire no lock

    make_private_dir(path.parent)
    return FileLock(path, mode=0o600, poll_interval=0.01)


def sync_dir(directory: Path) -> None:
    """Call fsync on `directory`, so that a rename in it survives a power loss."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def is_system_file(path: Path) -> bool:
    """Return whether `path` is a hidden file or belongs to an OS or NAS, like Thumbs.db."""
    return path.name.startswith(".") or path.name.lower() in _SYSTEM_FILE_NAMES

"""Preserves the service user's ownership of door files when root runs a command."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def impersonate_owner(directory: Path) -> Iterator[None]:
    """As root, set the effective uid and gid to the owner of `directory`, in every thread."""
    if os.name != "posix" or os.geteuid() != 0 or not directory.is_dir():
        yield
        return
    directory_stat, original_gid = directory.stat(), os.getegid()
    if directory_stat.st_uid == 0:
        yield
        return
    os.setegid(directory_stat.st_gid)
    os.seteuid(directory_stat.st_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(original_gid)

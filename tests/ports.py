"""TCP ports for the servers that tests start."""

import getpass
import socket
import tempfile
from pathlib import Path

from filelock import FileLock

# Below every system's ephemeral range, so no outgoing connection or bind to port 0 takes one.
_CANDIDATE_PORTS = iter(range(21_000, 32_000))
_LOCK_DIRECTORY = Path(tempfile.gettempdir(), f"edgeface-test-ports-{getpass.getuser()}")
_held_locks = []


def reserve_port():
    """Return an unused port. No other test process is given it until this process exits."""
    for port in _CANDIDATE_PORTS:
        lock = FileLock(_LOCK_DIRECTORY / str(port), thread_local=False)
        try:
            lock.acquire(blocking=False)
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:  # reserved by another test process, or used by another program
            lock.release()
        else:
            _held_locks.append(lock)
            return port
    raise RuntimeError("every candidate port is in use")

"""Doors without ssh: each address is a directory, and its server session runs on a thread.

`python -m tests.site.in_process_doors DIRECTORY STEP ARGV...` runs `edgeface ARGV` with such doors,
and kills it at file or database operation number STEP.
"""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import types
from pathlib import Path

import pytest

from edgeface.cli.main import main
from edgeface.config.file import load_config
from edgeface.protocol.client import connection
from edgeface.protocol.server.session import serve_session

OFFLINE_MARKER_FILE = "offline"  # created in the door's directory
CARD_READER = {"d0": 5, "d1": 6, "without_face": ["card", "pin"]}  # a [reader] section


class _DoorProcess:
    def __init__(self, directory, stderr):
        request_pipe, response_pipe = os.pipe(), os.pipe()
        self.stdin, self.stdout = (
            os.fdopen(request_pipe[1], "wb"),
            os.fdopen(response_pipe[0], "rb"),
        )

        def serve_requests():
            with (
                os.fdopen(request_pipe[0], "rb") as incoming,
                os.fdopen(response_pipe[1], "wb") as outgoing,
            ):
                if (directory / OFFLINE_MARKER_FILE).exists():
                    stderr.write(b"no route to host\n")
                else:
                    serve_session(load_config(directory / "door.toml"), "test", incoming, outgoing)

        thread = threading.Thread(target=serve_requests)
        thread.start()
        self.wait = self.kill = thread.join


@contextlib.contextmanager
def use_in_process_doors(directory):
    def start_process(command, stderr, **_):
        return _DoorProcess(directory / command[-2], stderr)

    fake_subprocess = types.SimpleNamespace(**{**vars(subprocess), "Popen": start_process})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection, "subprocess", fake_subprocess)
        yield


if __name__ == "__main__":
    directory, kill_step, *argv = sys.argv[1:]
    step_counter = itertools.count(1)

    def kill_at_step(event, _):
        is_step = event in ("os.rename", "os.remove", "sqlite3.connect", "tempfile.mkstemp")
        if is_step and next(step_counter) == int(kill_step):
            os.kill(os.getpid(), signal.SIGKILL)

    with use_in_process_doors(Path(directory)):
        sys.addaudithook(kill_at_step)
        sys.exit(main(argv))

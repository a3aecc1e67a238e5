"""Runs training in a subprocess, so that pages stay responsive and its memory is released.

The subprocess reads one job per line: an empty line trains the stale outputs, and a person id
finishes that erasure. It exits at end of input, so it does not outlive a killed console.
"""

import contextlib
import importlib
import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

import msgspec

from edgeface.common.errors import EdgefaceError, InvalidStateError, OperationFailedError
from edgeface.site import person_erasure, publishing
from edgeface.site.file_erasure import ErasureReport
from edgeface.storage.site.database import Site


class _JobResult(msgspec.Struct):
    error: str | None = None
    report: ErasureReport | None = None


class TrainingProcess:
    """A handle to the training subprocess. Callers must acquire `job_lock` to run a job."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False
        self.job_lock = threading.Lock()

    def ensure_process_started(self) -> subprocess.Popen[bytes]:
        """Return the subprocess, starting it if necessary. Start-up takes several seconds."""
        if self._is_closed:
            raise InvalidStateError(
                "cannot start the training process for the photo directory "
                f"{self._site.photo_directory}: the console is stopping"
            )
        if self._process is None or self._process.poll() is not None:
            self.stop_process()
            directories = self._site.photo_directory, self._site.state_dir
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *directories],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,  # so that only the console receives Ctrl-C
            )
        return self._process

    def train_stale_outputs(self) -> None:
        """Retrain the stale bundle outputs, and block until completion."""
        self._submit_job("")

    def finish_erasure(self, person_id: str) -> ErasureReport:
        """Finish the pending erasure of `person_id`, and return its report."""
        return self._submit_job(person_id).report or ErasureReport()

    def stop_process(self) -> None:
        """Kill the subprocess, if any. The next job starts a new one."""
        if process := self._process:
            self._process = None
            with contextlib.suppress(OSError), process:
                process.kill()

    def close(self) -> None:
        """Kill the subprocess and reject further jobs. The next console start resumes training."""
        self._is_closed = True
        if process := self._process:
            process.kill()
        with self.job_lock:
            self.stop_process()

    def _submit_job(self, job: str) -> _JobResult:
        process, line = self.ensure_process_started(), b""
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError):
            process.stdin.write(f"{job}\n".encode())
            process.stdin.flush()
            line = process.stdout.readline()
        if not line.endswith(b"\n"):
            raise OperationFailedError(
                f"the training process exited unexpectedly (pid {process.pid}); the host may be "
                "out of memory"
            )
        result = msgspec.json.decode(line, type=_JobResult)
        if result.error:
            raise OperationFailedError(result.error)
        return result


def _execute_job(site: Site, job: str) -> _JobResult:
    try:
        if job:
            return _JobResult(report=person_erasure.finish_erasure(site, job))
        publishing.train_stale_bundles(site)
        return _JobResult()
    except (EdgefaceError, OSError) as error:
        return _JobResult(str(error).encode(errors="replace").decode())
    except ModuleNotFoundError as error:
        return _JobResult(f"{error.name} is missing; install edgeface with the [train] extra")


def _serve_jobs(site: Site) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    if hasattr(os, "nice"):
        os.nice(5)
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module("edgeface.site.training")
    result_stream, sys.stdout = sys.stdout.buffer, sys.stderr
    with contextlib.suppress(BrokenPipeError):
        for line in sys.stdin:
            result_stream.write(msgspec.json.encode(_execute_job(site, line.strip())) + b"\n")
            result_stream.flush()


if __name__ == "__main__":
    _serve_jobs(Site(Path(sys.argv[1]), Path(sys.argv[2]), "console"))

"""Runs `edgeface` commands against in-process doors, for the state machines."""

import os
import subprocess
import sys

from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from edgeface.cli.main import main
from tests.site import in_process_doors
from tests.support import REPOSITORY_ROOT


class CommandRunner:
    """Runs commands whose door addresses are subdirectories of `directory`."""

    def __init__(self, directory, capsys, caplog, counts):
        self.directory, self.counts = directory, counts
        self._capsys, self._caplog = capsys, caplog

    def run_command(self, *argv, door=None, kill_step=None):
        """Return the exit status and output. `door` selects a harness's door.toml.

        With `kill_step`, the command is killed at that file or database operation.
        """
        argv = [*map(str, argv), *(["--config", str(door.config_path)] if door else [])]
        if kill_step:
            launcher = [sys.executable, "-m", in_process_doors.__name__]
            command = [*launcher, self.directory, str(kill_step), *argv]
            process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
            assert "Traceback" not in process.stderr, process.stderr
            status = process.returncode
            return status, process.stdout + process.stderr + ("KILLED" if status < 0 else "")
        self._capsys.readouterr(), self._caplog.clear()
        with in_process_doors.use_in_process_doors(self.directory):
            status = main(argv)
        return status, "".join(self._capsys.readouterr()) + self._caplog.text


def is_online(harness):
    return not (harness.directory / in_process_doors.OFFLINE_MARKER_FILE).exists()


def set_online(harness, should_be_online):
    marker = harness.directory / in_process_doors.OFFLINE_MARKER_FILE
    marker.unlink(missing_ok=True) if should_be_online else marker.touch()


def run_sequences(create_machine, default_count):
    """Run EDGEFACE_SEQUENCES or `default_count` random sequences, and return that number."""
    sequence_count = int(os.environ.get("EDGEFACE_SEQUENCES", default_count))
    run_state_machine_as_test(
        create_machine,
        settings=settings(
            max_examples=sequence_count,
            stateful_step_count=25,
            deadline=None,
            phases=[Phase.generate],  # each step runs real commands, too slowly to shrink
            suppress_health_check=list(HealthCheck),
        ),
    )
    return sequence_count

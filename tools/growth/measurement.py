"""Measures the CPU time and peak memory of a command, with GNU time."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.service.harness import EDGEFACE_COMMAND

# A child of this process would inherit its peak RSS; a child of GNU time does not.
TIME_COMMAND = ("/usr/bin/time", "--quiet", "--format", "%U %S %M %e", "--output")


class ResourceUsage(NamedTuple):
    """The cost of an operation. Only a process has `peak_megabytes` and `elapsed_seconds`."""

    cpu_seconds: float
    peak_megabytes: float | None = None
    elapsed_seconds: float | None = None


type UsageByOperation = dict[str, ResourceUsage]


def read_usage(path: Path) -> ResourceUsage:
    """Parse the file that `TIME_COMMAND` wrote to `path`."""
    user_seconds, system_seconds, kilobytes, elapsed_seconds = map(float, path.read_text().split())
    return ResourceUsage(user_seconds + system_seconds, kilobytes / 1024, elapsed_seconds)


def measure_command(
    *arguments: object, stdin_text: str = "", expected_error: str | None = None
) -> ResourceUsage:
    """Run `edgeface ARGUMENTS`, and return its usage, including that of its subprocesses.

    Raise RuntimeError if it fails, unless its output matches the pattern `expected_error`.
    """
    with tempfile.NamedTemporaryFile() as usage_file:
        result = subprocess.run(
            [*TIME_COMMAND, usage_file.name, *EDGEFACE_COMMAND, *map(str, arguments)],
            input=stdin_text,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        if result.returncode and not (expected_error and re.search(expected_error, result.stdout)):
            raise RuntimeError(f"{arguments} exited {result.returncode}: {result.stdout[-600:]}")
        return read_usage(Path(usage_file.name))

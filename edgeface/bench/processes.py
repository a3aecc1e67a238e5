"""Time and memory measurement of whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from edgeface.common.errors import OperationFailedError

EDGEFACE_COMMAND = (sys.executable, "-m", "edgeface")


@contextmanager
def pin_process_to_one_core() -> Iterator[None]:
    """Restrict this process and its children to one CPU core within the context."""
    original_affinity = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(original_affinity)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, original_affinity)


def time_command(
    *argv: str | Path, home: Path | None = None, stdin_text: str | None = None
) -> tuple[float, str]:
    """Run `argv` and return its wall-clock seconds and stdout. `home` sets EDGEFACE_HOME."""
    environment = dict(os.environ) | ({"EDGEFACE_HOME": str(home)} if home else {})
    start_time = time.perf_counter()
    process = subprocess.run(
        argv, env=environment, input=stdin_text, capture_output=True, text=True
    )
    if process.returncode:
        raise _build_command_error(argv, process.returncode, process.stderr)
    return time.perf_counter() - start_time, process.stdout


def _build_command_error(
    argv: Sequence[str | Path], exit_status: int, stderr: str
) -> OperationFailedError:
    return OperationFailedError(
        f"command {' '.join(map(str, argv))} failed with exit status {exit_status}:\n"
        f"{stderr.strip()}",
        exit_status=exit_status,
    )


@dataclass(frozen=True)
class ProcessMemory:
    """The memory use of a process, measured identically for the door and the baseline."""

    peak_resident_megabytes: float
    # Current anonymous (not file-backed) memory, which the kernel cannot evict. It includes mapped
    # tmpfs files, such as the weights of a door whose state directory is on a tmpfs.
    anonymous_megabytes: float

    @classmethod
    def from_proc_status(cls, proc_status: str) -> ProcessMemory:
        """Parse `proc_status`, the text of /proc/PID/status."""
        peak, anonymous, shared = (
            int(proc_status.partition(name)[2].split()[0]) / 1024
            for name in ("VmHWM:", "RssAnon:", "RssShmem:")
        )
        return cls(peak, anonymous + shared)

    @classmethod
    def from_pid(cls, pid: int) -> ProcessMemory:
        """Read the memory use of the running process `pid`."""
        return cls.from_proc_status(Path(f"/proc/{pid}/status").read_text())


@dataclass(frozen=True)
class BaselineMeasurement:
    """The wall-clock time, CPU time and memory use of one `OpenCvBaseline` run."""

    wall_seconds: float
    cpu_seconds_per_frame: float
    memory: ProcessMemory


EMPTY_BASELINE_MEASUREMENT = BaselineMeasurement(0, 0, ProcessMemory(0, 0))


class OpenCvBaseline:
    """Runs OpenCV's face pipeline on the published networks, with the interpreter `python`."""

    def __init__(self, python: Path, temporary_directory: Path) -> None:
        from edgeface.train.networks import sources
        from edgeface.train.networks.graph import dequantize_model

        for name, source in (("yunet", sources.YUNET), ("sface", sources.SFACE)):
            (temporary_directory / f"{name}.onnx").write_bytes(
                dequantize_model(sources.fetch_network(source))
            )
        self._command = (
            python,
            "-P",
            Path(__file__).with_name("opencv_baseline.py"),
            temporary_directory,
        )

    def measure_frames(self, mode: str, *frame_directories: Path) -> BaselineMeasurement:
        """Measure the baseline on `frame_directories`. `mode` is "identify" or "detect"."""
        stdin_text = "".join(f"{directory}\n" for directory in frame_directories)
        seconds, output = time_command(*self._command, mode, stdin_text=stdin_text)
        duration_lines = output.splitlines()[: len(frame_directories)]
        # The first frame also initialises the networks.
        first_seconds, *other_seconds = map(float, " ".join(duration_lines).split())
        return BaselineMeasurement(
            seconds, fmean(other_seconds or [first_seconds]), ProcessMemory.from_proc_status(output)
        )

    @contextmanager
    def open_clip_timer(self) -> Iterator[Callable[[Path], float]]:
        """Yield a function that returns one running process's CPU seconds to identify a clip.

        The function raises OperationFailedError if the process has exited.
        """
        argv = (*self._command, "identify")
        with (
            tempfile.TemporaryFile("w+") as stderr_file,
            subprocess.Popen(
                argv, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr_file
            ) as process,
        ):

            def time_clip(clip: Path) -> float:
                assert process.stdin and process.stdout
                with suppress(BrokenPipeError):
                    process.stdin.write(os.fsencode(clip) + b"\n")
                if line := process.stdout.readline():
                    return sum(map(float, line.split()))
                exit_status = process.wait()
                stderr_file.seek(0)
                raise _build_command_error(argv, exit_status, stderr_file.read())

            yield time_clip
            process.communicate()

"""A Raspberry Pi's ribbon camera, read as MJPEG from the `rpicam-vid` program."""

import os
import re
import select
import subprocess
import time
from collections import deque
from collections.abc import Generator, Iterator

from edgeface.drivers.gpio_interfaces import HardwareError
from edgeface.drivers.mjpeg import split_jpegs

# rpicam-vid selects the sensor mode nearest to this resolution, which covers the full sensor on
# the imx219, imx708, imx477 and ov5647. The default mode crops too much for a close face.
FULL_SENSOR_MODE = "1640:1232"
_ERROR_LINE_PATTERN = re.compile(rb"\b(?:ERROR|FATAL)\b[: *]*(.{1,200}?)[ *]*$")


def stream_jpegs(
    size: tuple[int, int], fps: float, upside_down: bool, timeouts_seconds: tuple[float, float]
) -> Generator[bytes]:
    """Run `rpicam-vid` and yield its JPEG frames. `size` is the width and height in pixels.

    `timeouts_seconds` is (timeout for the first frame, timeout for each later frame).
    """
    command = ["rpicam-vid", "-t", "0", "-n", "--codec", "mjpeg", "--quality", "85"]
    command += ["--width", str(size[0]), "--height", str(size[1]), "--framerate", f"{fps:g}"]
    # `--exposure sport` prefers higher gain to longer exposure, which reduces motion blur.
    command += ["--mode", FULL_SENSOR_MODE, "--exposure", "sport"]
    command += ["--rotation", "180" if upside_down else "0", "--flush", "-o", "-"]
    # `-v 0` would suppress libcamera's errors along with its informational messages.
    environment = {"LIBCAMERA_LOG_LEVELS": "*:ERROR", "LIBCAMERA_LOG_NO_COLOR": "1", **os.environ}
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=environment
        )
    except FileNotFoundError as error:
        raise HardwareError("rpicam-vid is missing: sudo apt install rpicam-apps-lite") from error
    with process:
        assert process.stdout and process.stderr
        output_reader = _ProcessOutputReader(
            process.stdout.fileno(), process.stderr.fileno(), timeouts_seconds[0]
        )
        try:
            for jpeg in split_jpegs(output_reader):
                output_reader.deadline = time.monotonic() + timeouts_seconds[1]
                yield jpeg
        finally:
            process.kill()


class _ProcessOutputReader:
    """Yields a process's stdout until EOF or `deadline`, then raises with the stderr tail.

    stderr is drained continuously: it receives a status line per frame, which would fill the pipe.
    """

    def __init__(self, stdout_fd: int, stderr_fd: int, timeout_seconds: float) -> None:
        self._stdout_fd, self._stderr_fd = stdout_fd, stderr_fd
        self._errors: deque[str] = deque(maxlen=2)
        self._partial_line = b""
        self.deadline = time.monotonic() + timeout_seconds

    def __iter__(self) -> Iterator[bytes]:
        pipes = [self._stdout_fd, self._stderr_fd]
        while pipes and (remaining_seconds := self.deadline - time.monotonic()) > 0:
            for pipe in select.select(pipes, [], [], remaining_seconds)[0]:
                if not (chunk := os.read(pipe, 2**16)):
                    pipes.remove(pipe)
                elif pipe == self._stdout_fd:
                    yield chunk
                else:
                    self._collect_errors(chunk)
        failure = "sends no frames" if self._stdout_fd in pipes else "stopped"
        cause = "; ".join(self._errors) or "try `rpicam-hello --list-cameras`"
        raise HardwareError(f"rpicam-vid {failure}: {cause}")

    def _collect_errors(self, chunk: bytes) -> None:
        *lines, self._partial_line = (self._partial_line[-1000:] + chunk).split(b"\n")
        matches = filter(None, map(_ERROR_LINE_PATTERN.search, lines))
        self._errors.extend(match[1].decode(errors="replace") for match in matches)

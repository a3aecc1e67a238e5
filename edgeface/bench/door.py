"""Benchmark of a running door process, with a fake CSI (ribbon cable) camera."""

import contextlib
import itertools
import os
import select
import shlex
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from edgeface.bench.processes import EDGEFACE_COMMAND, ProcessMemory
from edgeface.common.arrays import Array
from edgeface.common.errors import OperationFailedError
from edgeface.vision.frame import encode_jpeg

_DOOR_CONFIG = """
[door]
mode = "face"
clock = "battery"
[camera]
source = "ribbon"
[lock]
driver = "fake"
"""
_DECISION_TIMEOUT_SECONDS = 60


def generate_noisy_frames(images: Iterable[Array]) -> Iterator[bytes]:
    """Yield `images` cyclically as JPEGs, with noise against duplicate frame detection."""
    rng, noise = np.random.default_rng(0), np.empty(0, np.uint8)
    for pixels in itertools.cycle(images):
        if noise.size < 2 * pixels.size:
            noise = rng.integers(0, 6, 2 * pixels.size, np.uint8)
        frame_noise = noise[rng.integers(pixels.size) :][: pixels.size].reshape(pixels.shape)
        yield encode_jpeg(cv2.add(pixels, frame_noise), 85)


def install_fake_camera(directory: Path, jpegs: Iterator[bytes], fps: float) -> Path:
    """Create an `rpicam-vid` script in `directory` that streams `jpegs` once; return its FIFO."""
    fifo, script_path = directory / "frames", directory / "rpicam-vid"
    fifo.unlink(missing_ok=True)
    os.mkfifo(fifo)
    script_path.write_text(f"#!/bin/sh\nexec cat {shlex.quote(str(fifo))}\n")
    script_path.chmod(0o700)

    def write_frames() -> None:
        with contextlib.suppress(OSError), fifo.open("wb") as pipe:
            next_frame_time = time.monotonic()
            for jpeg in jpegs:
                pipe.write(jpeg)
                pipe.flush()
                next_frame_time = max(next_frame_time + 1 / fps, time.monotonic())
                time.sleep(max(0.0, next_frame_time - time.monotonic()))

    threading.Thread(target=write_frames, daemon=True).start()
    return fifo


def benchmark_door_process(
    bundle: Path, images: list[Array], liveness: bool, temporary_directory: Path
) -> tuple[float, ProcessMemory]:
    """Run a door on `bundle`; return the seconds to its first decision, and its memory use."""
    temporary_directory.mkdir()
    (temporary_directory / "door.toml").write_text(_DOOR_CONFIG)
    install_fake_camera(temporary_directory, generate_noisy_frames(images), 10)
    environment_overrides = {
        "EDGEFACE_HOME": str(temporary_directory),
        "PATH": f"{temporary_directory}:{os.environ['PATH']}",
    }
    command = [
        *EDGEFACE_COMMAND,
        "run",
        str(bundle),
        "--config",
        str(temporary_directory / "door.toml"),
    ]
    start_time = time.perf_counter()
    with subprocess.Popen(
        command + ([] if liveness else ["--no-liveness"]),
        env=os.environ | environment_overrides,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as door_process:
        try:
            assert door_process.stdout is not None
            if (
                not select.select([door_process.stdout], [], [], _DECISION_TIMEOUT_SECONDS)[0]
                or door_process.poll()
            ):
                raise OperationFailedError(
                    "the door process exited or made no decision within "
                    f"{_DECISION_TIMEOUT_SECONDS} s "
                    f"with bundle {bundle} (exit status {door_process.poll()}); "
                    "check that the recording shows a face",
                    timeout_seconds=_DECISION_TIMEOUT_SECONDS,
                )
            first_decision_seconds = time.perf_counter() - start_time
            time.sleep(len(images) / 10)
            return first_decision_seconds, ProcessMemory.from_pid(door_process.pid)
        finally:
            door_process.terminate()

"""Measure a running door's peak memory, memory growth and time to first unlock.

    python -m tools.bench_memory BUNDLE MEMBER_FRAMES OTHER_FRAMES... [--frames N] [--idle N]

Runs `edgeface run` with the fake lock and a real Mosquitto broker. The camera is an MJPEG pipe that
replaces rpicam-vid or, with --rtsp, an H.264 stream from MediaMTX. The recordings play in a loop,
separated by an empty scene, with new sensor noise on every frame. Requires Linux.
"""

import argparse
import contextlib
import itertools
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edgeface.bench.door import generate_noisy_frames, install_fake_camera
from edgeface.bench.processes import ProcessMemory
from edgeface.bundle.archive import read_bundle
from edgeface.service.hardware import FAKE_LOCK_FILE
from edgeface.storage.door import audit
from edgeface.vision.recordings import read_recording
from tests.bundle.helpers import repack_bundle
from tests.ports import reserve_port
from tests.service.harness import (
    DoorHarness,
    MosquittoBroker,
    build_rtsp_url,
    run_rtsp_camera,
    wait_until,
)

_EMPTY_SCENE = [np.full((480, 640, 3), 90, np.uint8)] * 10
_FPS, _IDLE_FPS = 10, 300


def generate_camera_stream(
    presentations: list[list[np.ndarray]], idle_frame_count: int
) -> Iterator[bytes]:
    """Yield each presentation in real time, then `idle_frame_count` empty frames without delay."""
    sequences = [presentation + _EMPTY_SCENE for presentation in presentations]
    noisy_frames = generate_noisy_frames(itertools.chain(*sequences))
    empty_frames = itertools.cycle(itertools.islice(generate_noisy_frames(_EMPTY_SCENE), 20))
    for sequence in itertools.cycle(sequences):
        for jpeg in itertools.islice(noisy_frames, len(sequence)):
            yield jpeg
            time.sleep(1 / _FPS)
        yield from itertools.islice(empty_frames, idle_frame_count)


@contextlib.contextmanager
def run_door(door: DoorHarness, args: argparse.Namespace) -> Iterator[float]:
    """Start the door and its camera stream, and yield the start time in Unix seconds."""
    presentations = [
        [frame.get_pixels() for _, frame in read_recording(clip)] for clip in args.clips
    ]
    pipe = install_fake_camera(
        door.directory, generate_camera_stream(presentations, args.idle), _IDLE_FPS
    )
    environment = {
        "PATH": f"{door.directory}:{os.environ['PATH']}",
        # pip compiles bytecode at installation, so a real door starts with a bytecode cache.
        "PYTHONPYCACHEPREFIX": str(door.directory / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    options = [] if read_bundle(args.bundle).checks_liveness else ["--no-liveness"]
    with contextlib.ExitStack() as stack:
        if args.rtsp:
            programs = shutil.which("mediamtx"), shutil.which("ffmpeg")
            source = ["-f", "mjpeg", "-framerate", str(_FPS), "-i", pipe]
            stack.enter_context(run_rtsp_camera(*programs, door.directory, args.rtsp_port, source))
        start_time = time.time()
        stack.callback(door.spawn(*options, env=environment).stop)
        yield start_time


def read_activation_count(door: DoorHarness) -> int:
    """Return the fake lock's activation count, or 0 before the door's first start."""
    has_started = (door.state_dir / FAKE_LOCK_FILE).exists()
    return door.read_lock_pin().activation_count if has_started else 0


def measure_first_unlock_seconds(door: DoorHarness, args: argparse.Namespace) -> float:
    """Start the door, and return the time until its first unlock."""
    initial_count = read_activation_count(door)
    with run_door(door, args) as start_time:
        wait_until(lambda: read_activation_count(door) > initial_count)
    with door.open_database() as database:
        return (
            next(audit.query_entries(database, actions=["unlock"], since=start_time)).time_ms / 1000
            - start_time
        )


def measure_memory(
    door: DoorHarness, args: argparse.Namespace, updated_bundles: Iterable[bytes]
) -> None:
    """Print memory use at ten frame counts, and after installing each of `updated_bundles`."""
    with run_door(door, args):
        pid, initial_decision_count = (
            door.wait_until_ready().process.pid,
            len(door.list_audit_entries("unlock", "deny")),
        )
        print(f"{'frames':>8} {'anonymous MB':>13} {'peak resident MB':>17}")
        for frame_count in np.linspace(0, args.frames, 11)[1:]:
            wait_until(
                lambda frame_count=frame_count: door.send_request()["frames"] >= frame_count,
                3600,
                poll_interval_seconds=0.5,
            )
            memory = ProcessMemory.from_pid(pid)
            print(f"{frame_count:8.0f} {format_memory(memory)}", flush=True)
        assert "mqtt" not in door.get_problems()
        print(
            f"decisions: {len(door.list_audit_entries('unlock', 'deny')) - initial_decision_count}"
        )
        for updated_bundle in updated_bundles:
            switch_bundle(door, updated_bundle)
            memory = ProcessMemory.from_pid(pid)
            print(f"{'switch':>8} {format_memory(memory)}", flush=True)


def switch_bundle(door: DoorHarness, bundle: bytes) -> None:
    """Install `bundle`, and wait until the door has made two decisions with it."""
    release = door.install_bundle(bundle).release
    wait_until(lambda: (door.send_request()["bundle"] or {}).get("release") == release)
    decision_count = len(door.list_audit_entries("unlock", "deny"))
    wait_until(
        lambda: len(door.list_audit_entries("unlock", "deny")) > decision_count + 1,
        poll_interval_seconds=0.5,
    )


def format_memory(memory: ProcessMemory) -> str:
    """Return the anonymous and peak resident columns of `memory`."""
    return f"{memory.anonymous_megabytes:13.1f} {memory.peak_resident_megabytes:17.1f}"


def main() -> None:
    """Run the start-up and memory benchmarks."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument(
        "clips", type=Path, nargs="+", help="640x480 recordings; the first shows a member"
    )
    parser.add_argument(
        "--frames", type=int, default=300, help="frames to process; 0 times only start-up"
    )
    parser.add_argument("--idle", type=int, default=0, help="extra empty frames between recordings")
    parser.add_argument("--starts", type=int, default=5, help="number of starts to time")
    parser.add_argument("--switches", type=int, default=3, help="number of bundle switches")
    parser.add_argument("--rtsp", action="store_true")
    parser.add_argument("--web", action="store_true", help="enable the door's web page")
    parser.add_argument(
        "--python", default=sys.executable, help="interpreter of an installation without [train]"
    )
    args = parser.parse_args()
    args.rtsp_port, signing_key = reserve_port(), Ed25519PrivateKey.generate()
    source = build_rtsp_url(args.rtsp_port) if args.rtsp else "ribbon"
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        broker = MosquittoBroker(
            shutil.which("mosquitto") or "/usr/sbin/mosquitto", Path(directory)
        )
        stack.callback(broker.stop)
        door = DoorHarness(
            Path(directory),
            camera={"source": source},
            mqtt={"host": "127.0.0.1", "port": broker.port},
            **({"web": {"port": reserve_port()}} if args.web else {}),
        )
        door.command = [args.python, "-m", "edgeface"]
        door.install_bundle(repack_bundle(args.bundle, signing_key))
        # The first start compiles the bytecode.
        _, *start_durations = (
            measure_first_unlock_seconds(door, args) for _ in range(1 + args.starts)
        )
        if start_durations:
            median_seconds, max_seconds = statistics.median(start_durations), max(start_durations)
            print(f"start to first unlock: median {median_seconds:.2f} s, max {max_seconds:.2f} s")
        if args.frames:
            updated_bundles = (
                repack_bundle(args.bundle, signing_key, revision_offset=index + 1)
                for index in range(args.switches)
            )
            measure_memory(door, args, updated_bundles)


if __name__ == "__main__":
    main()

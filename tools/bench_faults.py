"""Inject faults into a door during an unlock, verify its state, and time the relock.

    python -m tools.bench_faults BUNDLE MEMBER_FRAMES [--kills 200] [--others 10]

MEMBER_FRAMES is a directory of frames that the bundle recognises. The real service runs with the
fake lock, whose level persists after the process exits. After each kill, this runs `edgeface lock`
and restarts the service, as the systemd unit does. Requires Linux, mosquitto and libfaketime.
"""

import argparse
import signal
import statistics
import tempfile
from collections import Counter
from pathlib import Path

from tests.service.fault_injection import (
    inject_broker_loss,
    inject_camera_loss,
    inject_clock_jump,
    inject_full_disk,
    inject_http_flood,
    inject_sigkill,
)
from tests.service.harness import DoorHarness


def main() -> None:
    """Run each fault scenario, and print its median and maximum relock delay."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("frames", type=Path)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--others", type=int, default=10, help="repetitions of each other fault")
    parser.add_argument("--small-disk", type=Path, help="an empty file system of 40 MB, to fill")
    args = parser.parse_args()
    bundle, frame_directory, counters = (
        args.bundle,
        args.frames.resolve(),
        Counter(kills=args.kills),
    )

    def run_full_disk_scenario(door: DoorHarness) -> list[float]:
        if args.small_disk:
            door.state_dir.symlink_to(args.small_disk.resolve())
        return inject_full_disk(door, bundle, args.others, fill_filesystem=bool(args.small_disk))

    scenarios = {
        "SIGKILL: time to relock": lambda door: inject_sigkill(
            door, bundle, frame_directory, args.kills, counters
        )
    }
    if not args.kills:
        scenarios.clear()
    if args.others:
        scenarios |= {
            "full disk: pulse overrun": run_full_disk_scenario,
            "camera loss: pulse overrun": lambda door: inject_camera_loss(
                door, bundle, args.others
            ),
            "broker loss: pulse overrun": lambda door: inject_broker_loss(
                door, bundle, args.others
            ),
            "HTTP flood: pulse overrun": lambda door: inject_http_flood(door, bundle, args.others),
            "clock jump: pulse overrun": lambda door: inject_clock_jump(door, bundle, args.others),
        }
    for name, run_scenario in scenarios.items():
        with tempfile.TemporaryDirectory() as directory:
            door = DoorHarness(Path(directory))
            try:
                durations_ms = [1000 * seconds for seconds in run_scenario(door)]
            finally:
                door.stop(signal.SIGKILL)
        print(
            f"{name:32} n={len(durations_ms):<4} median {statistics.median(durations_ms):.1f} ms, "
            f"max {max(durations_ms):.1f} ms",
            flush=True,
        )
    print(", ".join(f"{name}: {count}" for name, count in counters.items()))


if __name__ == "__main__":
    main()

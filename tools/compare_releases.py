"""Time `identify` in this checkout and in another, such as an earlier release, on one core.

    python -m tools.compare_releases FRAMES DEEP_BUNDLE LEAN_BUNDLE OTHER_CHECKOUT OTHER_BUNDLE

The other checkout runs in its own environment, OTHER_CHECKOUT/.venv, with a deep bundle that it
trained. Runs alternate so that system load affects all of them.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from edgeface.bench.processes import pin_process_to_one_core, time_command


def time_identify(python, checkout, bundle, frame_directory):
    """Return the milliseconds per frame of `edgeface identify`, imported from `checkout`."""
    startup_code = (
        f"import runpy, sys; sys.path.insert(0, {str(checkout)!r}); runpy.run_module('edgeface')"
    )
    seconds, output = time_command(
        python, "-P", "-c", startup_code, "identify", bundle, frame_directory, "--json"
    )
    return 1000 * seconds / len(output.splitlines())


def parse_arguments():
    """Return the command-line arguments, with the other checkout's interpreter."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("frames", "deep_bundle", "lean_bundle", "other_checkout", "other_bundle"):
        parser.add_argument(name, type=Path, metavar=name.upper())
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each (default: 5)")
    args = parser.parse_args()
    args.other_python = args.other_checkout / ".venv/bin/python"
    if not args.other_python.exists():
        parser.error(f"{args.other_python} does not exist; install OTHER_CHECKOUT there")
    if args.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {args.rounds}")
    return args


def main():
    """Print the median time of deep against the other checkout, and of lean against deep."""
    args, checkout = parse_arguments(), Path(__file__).parents[1]
    candidates = (
        (sys.executable, checkout, args.deep_bundle),
        (args.other_python, args.other_checkout, args.other_bundle),
        (sys.executable, checkout, args.lean_bundle),
    )
    with tempfile.TemporaryDirectory() as bytecode_directory, pin_process_to_one_core():
        # An untimed first round compiles bytecode for both environments, as pip does on install.
        os.environ["PYTHONPYCACHEPREFIX"] = bytecode_directory
        for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH"):
            os.environ.pop(name, None)
        _, *rounds = (
            [time_identify(*candidate, args.frames) for candidate in candidates]
            for _ in range(1 + args.rounds)
        )
    deep_ms, other_ms, lean_ms = map(median, zip(*rounds, strict=True))
    print(f"deep: {deep_ms:.1f} ms a frame against {other_ms:.1f}: {other_ms / deep_ms:.2f}x")
    print(f"lean: {lean_ms:.1f} ms a frame: {lean_ms / deep_ms:.2f} of deep")


if __name__ == "__main__":
    main()

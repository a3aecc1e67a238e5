"""edgeface bench: measure speed and memory on this host."""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

from edgeface import load
from edgeface.bench.benchmark import BenchmarkResult, BundleBenchmark, benchmark_training
from edgeface.bench.processes import OpenCvBaseline, pin_process_to_one_core
from edgeface.cli.common.output import print_json, print_stderr, print_text
from edgeface.common.errors import UnsupportedPlatformError, UsageError
from edgeface.train.dataset.demo_photos import (
    SUBJECTS,
    fetch_samples,
    get_demo_directory,
    simulate_handheld_photo,
)
from edgeface.vision.network import enable_low_memory_mode
from edgeface.vision.synthetic_frames import write_clip


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface bench` to `parser`."""
    parser.add_argument(
        "bundle", nargs="?", type=Path, metavar="BUNDLE", help="default: the demo bundle"
    )
    parser.add_argument(
        "visits",
        nargs="*",
        type=Path,
        metavar="VISIT",
        help="a video or frame directory of an enrolled person at the door (default: "
        "a sample photo)",
    )
    parser.add_argument(
        "--peer", type=Path, metavar="PYTHON", help="compare with this interpreter's OpenCV"
    )
    parser.add_argument(
        "--photos", type=Path, metavar="DIR", help="also time training on this photo directory"
    )
    parser.add_argument("--frames", type=int, default=200, metavar="N", help="default: 200")
    parser.add_argument(
        "--rounds", type=int, default=1, metavar="N", help="report the median of N rounds"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per row")


def run_command(args: argparse.Namespace) -> int:
    """Run the benchmarks configured by `args` and print one row per measurement."""
    if sys.platform != "linux":
        raise UnsupportedPlatformError(
            f"bench requires Linux for CPU affinity and peak memory readings, got {sys.platform}",
            platform=sys.platform,
        )
    if not (2 <= args.frames <= 9999 and args.rounds >= 1):
        raise UsageError(
            f"--rounds must be at least 1, got {args.rounds}"
            if args.rounds < 1
            else f"--frames must be between 2 and 9999, got {args.frames}",
            frames=args.frames,
            rounds=args.rounds,
        )
    bundle_path = args.bundle or get_demo_directory() / "demo.edgeface"
    if not (args.bundle or bundle_path.exists()):
        from edgeface.cli.demo import train_demo_bundle

        train_demo_bundle(print_stderr)
    enable_low_memory_mode()  # as a door does
    recognizer = load(bundle_path)
    print_stderr("Measuring on one core. Keep the machine otherwise idle.")
    with tempfile.TemporaryDirectory() as directory_name:
        scratch_directory = Path(directory_name)
        presentation_paths = args.visits or [
            write_clip(
                scratch_directory / "sample",
                simulate_handheld_photo(
                    fetch_samples(get_demo_directory() / "samples"), SUBJECTS[0]
                ),
            )
        ]
        baseline = args.peer and OpenCvBaseline(args.peer, scratch_directory)
        benchmark = BundleBenchmark(
            bundle_path, recognizer, baseline, args.frames, args.rounds, scratch_directory
        )
        with pin_process_to_one_core():
            results = list(benchmark.run_measurements(presentation_paths))
        recipe = recognizer.manifest.recipe
        training_results = (
            benchmark_training(args.photos, recipe, scratch_directory) if args.photos else ()
        )
        for result in itertools.chain(results, training_results):
            _print_result(result, args.json)
    return 0


def _print_result(result: BenchmarkResult, as_json: bool) -> None:
    if as_json:
        print_json(vars(result) | {"ratio": result.baseline_ratio})
        return
    comparison = f"OpenCV {result.peer:7.2f}  {result.baseline_ratio:5.1f}x" if result.peer else ""
    print_text(f"{result.measure:34} {result.edgeface:8.2f} {result.unit:18} {comparison}".rstrip())

"""Measure every command, page, API operation and estimator at a usual size and at ten times it.

    python -m tools.bench_growth site MEMBERS [--fixed DIMENSION ...]
    python -m tools.bench_growth estimators
    python -m tools.bench_growth inputs BUNDLE PHOTO --cache DIR

`site` scales each dimension of `SiteSize` that is not `--fixed`. MEMBERS contains one photo
directory per person, for at least 154 people with four photos. `inputs` measures the largest
inputs, and keeps the files that it generates in DIR. `site` and `inputs` require Linux and GNU
time.
"""

import argparse
import sys
import tempfile
from dataclasses import asdict
from itertools import chain
from pathlib import Path

from tools.growth import commands, large_inputs, pages
from tools.growth.estimators import measure_estimators
from tools.growth.measurement import ResourceUsage, UsageByOperation
from tools.growth.synthetic_site import SiteSize, build_site

SCALE_FACTOR = 10
USUAL_SAMPLE_COUNT = 500
MIN_FLAGGED_SECONDS = 0.02  # the ratio of shorter times is mostly noise


def measure_site(size: SiteSize, members_directory: Path) -> tuple[UsageByOperation, list[str]]:
    """Return the usage of each operation on a site of `size`, and what was not measured."""
    people_directories = sorted(filter(Path.is_dir, members_directory.iterdir()))
    with tempfile.TemporaryDirectory() as directory:
        site = build_site(Path(directory), size, people_directories)
        usages = commands.measure_setup_commands(site)
        try:
            site.local_door.spawn().wait_until_ready()
            usages |= commands.measure_site_commands(site)
            recorders = pages.measure_door_pages(site), pages.measure_console(site)
            usages |= commands.measure_final_commands(site)
        finally:
            site.local_door.stop()
    for recorder in recorders:
        usages |= recorder.usages
    routes = [route for recorder in recorders for route in recorder.list_unvisited_routes()]
    return usages, site.failures + routes


def format_usage(usage: ResourceUsage) -> str:
    """Format the CPU time and peak memory of `usage` in a fixed width."""
    memory = f"{usage.peak_megabytes:.0f} MB" if usage.peak_megabytes else ""
    return f"{usage.cpu_seconds:7.3f} s {memory:>7}"


def print_growth(usual_usages: UsageByOperation, large_usages: UsageByOperation) -> None:
    """Print both usages of each operation, and flag a ratio above `SCALE_FACTOR`."""
    print(f"{'CPU, usual size':>17} {f'{SCALE_FACTOR} times larger':>17}   ratio")
    flagged_count = 0
    names = [name for name in usual_usages if name in large_usages]
    for name in names:
        usual, large = usual_usages[name], large_usages[name]
        ratio = large.cpu_seconds / usual.cpu_seconds
        is_flagged = ratio > SCALE_FACTOR and large.cpu_seconds > MIN_FLAGGED_SECONDS
        flagged_count += is_flagged
        flag = "!" if is_flagged else " "
        print(f"{format_usage(usual)} {format_usage(large)} {ratio:6.1f}x{flag} {name}")
    print(f"{flagged_count} of {len(names)} operations grow more than {SCALE_FACTOR}x (marked !)")


def main() -> None:
    """Run the benchmark that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    subparsers = parser.add_subparsers(dest="benchmark", required=True)
    site_parser = subparsers.add_parser("site")
    site_parser.add_argument("members", type=Path, metavar="MEMBERS")
    site_parser.add_argument("--fixed", nargs="+", default=(), choices=asdict(SiteSize()))
    subparsers.add_parser("estimators")
    inputs_parser = subparsers.add_parser("inputs")
    inputs_parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    inputs_parser.add_argument("photo", type=Path, metavar="PHOTO")
    inputs_parser.add_argument("--cache", type=Path, required=True, metavar="DIR")
    args = parser.parse_args()
    if args.benchmark == "estimators":
        print_growth(
            *map(measure_estimators, (USUAL_SAMPLE_COUNT, SCALE_FACTOR * USUAL_SAMPLE_COUNT))
        )
    elif args.benchmark == "site":
        usual_usages, usual_omissions = measure_site(SiteSize(), args.members)
        large_usages, large_omissions = measure_site(
            SiteSize().scale_by(SCALE_FACTOR, args.fixed), args.members
        )
        print_growth(usual_usages, large_usages)
        if omissions := commands.list_unmeasured_commands() + usual_omissions + large_omissions:
            sys.exit("\n".join(["not measured:", *dict.fromkeys(omissions)]))
    else:
        args.cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as directory:
            for name, usage in chain(
                large_inputs.measure_large_site(Path(directory), args.cache),
                large_inputs.measure_large_photos(args.bundle, args.photo, args.cache),
            ):
                print(f"CPU {format_usage(usage)}, elapsed {usage.elapsed_seconds:5.2f} s  {name}")


if __name__ == "__main__":
    main()

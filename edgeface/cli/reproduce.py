"""edgeface reproduce: run the published methods on ORL and compare with the papers' results."""

import argparse
import logging
from itertools import groupby
from pathlib import Path

from edgeface.cli.common.output import print_json, print_text
from edgeface.common.errors import UsageError
from edgeface.common.files import get_cache_dir, make_private_dir, write_private_file
from edgeface.train.papers.experiment import ReproductionLevel
from edgeface.train.papers.faces import fetch_orl, read_faces
from edgeface.train.papers.plots import render_method_plots
from edgeface.train.papers.report import HEADINGS, format_result_cells, render_report
from edgeface.train.papers.reproduce import METHODS, ExperimentResult, reproduce, resolve_methods

_ROW_FORMAT = "  {:<25}{:<56}{:>7}{:>8}{:>6}{:>6}{:>9}{:>11}  {}"
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface reproduce` to `parser`."""
    parser.add_argument(
        "methods", nargs="*", metavar="METHOD", help=f"{', '.join(METHODS)} (default: all)"
    )
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="directory with one subdirectory per person (default: download ORL)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per result")
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument(
        "--quick", action="store_true", help="run one seed and few frog-leaping iterations"
    )
    depth.add_argument(
        "--full", action="store_true", help="run every sweep, at the papers' budgets"
    )
    parser.add_argument(
        "--few-samples",
        type=Path,
        metavar="DIR",
        help="with --full: the faces for frog-svm's CAS-PEAL protocols (default: those of --data)",
    )
    parser.add_argument(
        "--plots",
        type=Path,
        metavar="DIR",
        help="output directory for plots and report.md (default: in the cache)",
    )
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="number of parallel fits (default: one per core)"
    )


def run_command(args: argparse.Namespace) -> int:
    """Print the results of each method selected in `args` and write its plots and report."""
    methods = resolve_methods(args.methods)
    if args.few_samples and not args.full:
        raise UsageError(f"--few-samples requires --full; add --full to use {args.few_samples}")
    if args.jobs is not None and args.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, got {args.jobs}", jobs=args.jobs)
    depth = (
        ReproductionLevel.QUICK
        if args.quick
        else ReproductionLevel.FULL
        if args.full
        else ReproductionLevel.STANDARD
    )
    dataset = read_faces(args.data or fetch_orl())
    few_sample_dataset = read_faces(args.few_samples) if args.few_samples else None
    plot_directory = make_private_dir(args.plots or get_cache_dir() / "plots")
    results = reproduce(
        dataset, methods, depth, few_samples=few_sample_dataset, jobs=args.jobs or -1
    )
    all_results: list[ExperimentResult] = []
    plotted_methods = []
    for method, method_results in groupby(results, key=lambda result: result.method):
        if not args.json:
            print_text(method)
            print_text(_ROW_FORMAT.format(*HEADINGS).rstrip())
        completed_results = []
        for result in method_results:
            completed_results.append(result)
            if args.json:
                print_json(_build_json_record(result))
            else:
                print_text(_ROW_FORMAT.format(*format_result_cells(result, dataset.name)).rstrip())
        if not args.json:
            for line in _format_skipped_people(completed_results):
                print_text(line)
        if svg := render_method_plots(method, completed_results):
            write_private_file(plot_directory / f"{method}.svg", svg)
            plotted_methods.append(method)
        all_results += completed_results
        write_private_file(
            plot_directory / "report.md", render_report(all_results, dataset.name, plotted_methods)
        )
    log.info("Plots are in %s, with report.md", plot_directory)
    return 0


def _build_json_record(result: ExperimentResult) -> dict[str, object]:
    field_names = ("method", "variant", "protocol", "data", "paper", "seeds", "spread", "summary")
    record = {name: getattr(result, name) for name in field_names}
    return record | {"skipped_people": result.skipped_people} | result.metrics


def _format_skipped_people(results: list[ExperimentResult]) -> list[str]:
    lines = (
        f"  skipped where a protocol requires {result.min_images_per_person} images: "
        + ", ".join(f"{result.data}/{person}" for person in result.skipped_people)
        for result in results
        if result.skipped_people
    )
    return list(dict.fromkeys(lines))

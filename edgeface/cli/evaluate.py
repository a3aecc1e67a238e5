"""edgeface evaluate: measure a bundle's accuracy on held-out photos."""

import argparse
from pathlib import Path

from edgeface.bundle.archive import read_bundle
from edgeface.cli.common.output import print_json, print_stderr, print_text
from edgeface.common.files import write_private_file
from edgeface.recognition.recognizer import Recognizer
from edgeface.site.bundles import get_evaluation_path
from edgeface.site.site_discovery import list_training_directories
from edgeface.train.evaluation import evaluate_recognizer
from edgeface.train.report.evaluation import render_evaluation_report
from edgeface.train.report.html_report import check_report_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface evaluate` to `parser`."""
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument(
        "photos", type=Path, metavar="PHOTOS", help="directory with one subdirectory per person"
    )
    parser.add_argument(
        "--strangers", type=Path, metavar="DIR", help="photos of non-enrolled people"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run_command(args: argparse.Namespace) -> int:
    """Print the error rates of `args.bundle` and write its evaluation report."""
    bundle, report_path = read_bundle(args.bundle), get_evaluation_path(args.bundle)
    check_report_path(report_path)
    evaluation = evaluate_recognizer(Recognizer(bundle), args.photos, args.strangers)
    warnings = [
        f"the bundle was trained on {training_directory}, so these rates are optimistically biased"
        for training_directory in list_training_directories(args.bundle, bundle.manifest.access)
        if training_directory.resolve()
        in [
            test_directory.resolve()
            for test_directory in (args.photos, args.strangers)
            if test_directory
        ]
    ]
    write_private_file(report_path, render_evaluation_report(bundle, evaluation, warnings))
    for skipped_file in evaluation.skipped_files:
        print_stderr(f"skipped {skipped_file.file}: {skipped_file.reason}")
    for warning in warnings:
        print_stderr(f"warning: {warning}")
    rates = evaluation.compute_rates()
    if args.json:
        record = {
            name: vars(rate) | {"interval": rate.confidence_interval}
            for name, rate in rates.items()
        }
        coverage = {"count": evaluation.tested_count, "total": evaluation.enrolled_count}
        print_json({**record, "members_tested": coverage, "report": str(report_path)})
        return 0
    print_text(
        f"{'members tested':19} {evaluation.tested_count:,} of {evaluation.enrolled_count:,}"
    )
    for name, rate in rates.items():
        print_text(f"{name.replace('_', ' '):19} {rate}")
    print_text(f"report: {report_path}")
    return 0

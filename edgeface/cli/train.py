"""edgeface train: train a signed bundle from a directory of photos."""

import argparse
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from edgeface.bundle.description import format_size
from edgeface.cli.common.list_format import add_list_format_arguments, build_list_format
from edgeface.cli.common.output import print_stderr, print_text
from edgeface.common.boards import list_profile_names
from edgeface.common.errors import UsageError
from edgeface.site.bundles import get_report_path, list_outputs_to_train
from edgeface.site.site_discovery import open_site
from edgeface.site.training import TrainingResult, train_bundle
from edgeface.storage.door.audit import get_command_actor
from edgeface.train.embedder_validation import ALL_RECIPES
from edgeface.train.fitting.tuning import SEARCH_STRATEGIES

_MAX_LISTED_NAMES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface train` to `parser`."""
    parser.add_argument(
        "photos", type=Path, metavar="PHOTOS", help="directory with one subdirectory per person"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="BUNDLE",
        help="default: the bundles in use, with their saved options",
    )
    parser.add_argument("--recipe", choices=ALL_RECIPES, help="default: deep")
    parser.add_argument("--target", choices=list_profile_names(), help="default: this machine")
    parser.add_argument(
        "--false-accept",
        type=float,
        metavar="RATE",
        help="the probability that an impostor matches any enrolled person (default: 0.001)",
    )
    _add_persistent_option(
        parser,
        "strangers",
        "DIR",
        "photos of non-enrolled people",
        "stop using the saved --strangers directory",
    )
    parser.add_argument(
        "--cropped",
        action="store_const",
        const=True,
        help="each image is already cropped to a face",
    )
    _add_persistent_option(
        parser,
        "roster",
        "FILE",
        "default: PHOTOS/roster.csv",
        "stop reading the roster, and keep its last values",
    )
    parser.add_argument(
        "--max-size",
        metavar="SIZE",
        help="the maximum size of the bundle file, such as 40KB; default: set by --target",
    )
    parser.add_argument(
        "--search",
        choices=SEARCH_STRATEGIES,
        help="`random` and `none` are baselines for the default metaheuristics",
    )
    parser.add_argument(
        "--search-budget", type=int, metavar="N", help="the number of evaluations per search"
    )
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument(
        "--new-site",
        action="store_true",
        help="create a new site for a copied photo directory, or one whose site database is lost",
    )
    add_list_format_arguments(parser)


def _add_persistent_option(
    parser: argparse.ArgumentParser,
    name: str,
    metavar: str,
    help_text: str,
    negation_help_text: str,
) -> None:
    """Add --`name` to `parser` for a path that persists between runs; --no-`name` clears it."""
    option_group = parser.add_mutually_exclusive_group()
    option_group.add_argument(
        f"--{name}", type=Path, metavar=metavar, help=f"{help_text}; saved for later runs"
    )
    option_group.add_argument(
        f"--no-{name}", dest=name, action="store_const", const=False, help=negation_help_text
    )


def run_command(args: argparse.Namespace) -> int:
    """Train each bundle selected by `args` and print its summary and access changes."""
    option_names = (
        "recipe",
        "target",
        "false_accept",
        "strangers",
        "cropped",
        "seed",
        "roster",
        "max_size",
        "search",
        "search_budget",
    )
    specified_options = {
        name: value for name in option_names if (value := getattr(args, name)) is not None
    }
    exit_status = 0
    for bundle_path, saved_options in _resolve_bundle_options(args).items():
        result = train_bundle(
            args.photos,
            bundle_path,
            new_site=args.new_site,
            list_format=build_list_format(args),
            **saved_options | specified_options,
        )
        print_training_warnings(result)
        people = result.manifest.people
        print_text(
            f"{bundle_path}: {len(people)} {'person' if len(people) == 1 else 'people'} from "
            f"{sum(person.photos for person in people)} faces, {format_size(result.size)}"
        )
        print_text(f"report: {get_report_path(bundle_path)}")
        print_access_changes(result)
        exit_status = 1 if result.rejected_rows else exit_status
    return exit_status


def _resolve_bundle_options(args: argparse.Namespace) -> dict[Path, dict[str, Any]]:
    """Return the path of each bundle that `args` selects, mapped to its saved training options."""
    if args.output:
        return {args.output: {}}
    if args.new_site:
        raise UsageError(
            f"--new-site requires -o BUNDLE, the output path of the bundle for {args.photos}"
        )
    site = open_site(args.photos, get_command_actor(), should_register=False, roster=args.roster)
    # Train the oldest bundle first, to preserve the order by training time.
    return {
        site.resolve_stored_path(output.path): asdict(output.options) | {"strangers": None}
        for output in reversed(list_outputs_to_train(site, site.read_snapshot()))
    }


def print_training_warnings(result: TrainingResult) -> None:
    """Print the skipped files and the warnings of `result` to stderr."""
    for skipped_file in result.left_out:
        print_stderr(f"skipped {skipped_file.file}: {skipped_file.reason}")
    for warning in result.warnings:
        print_stderr(f"warning: {warning}")


def print_access_changes(result: TrainingResult) -> None:
    """Print the access list changes in `result`, then the people denied access, by reason."""
    for line in result.changes.format_lines():
        print_text(line)
    for denial_reason in sorted(set(result.shut_out.values())):
        names = sorted(name for name, reason in result.shut_out.items() if reason == denial_reason)
        overflow_suffix = (
            f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
        )
        print_text(
            f"access denied ({denial_reason}): "
            f"{', '.join(names[:_MAX_LISTED_NAMES])}{overflow_suffix}"
        )

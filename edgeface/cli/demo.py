"""edgeface demo: train on sample faces and test them at a simulated door."""

import argparse
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from edgeface import load, train_bundle
from edgeface.bundle.description import format_size
from edgeface.cli.common.output import print_text
from edgeface.common.errors import UnsupportedPlatformError
from edgeface.recognition.recognizer import Recognizer
from edgeface.service.replay import replay
from edgeface.train.dataset.demo_photos import (
    SUBJECTS,
    copy_for_enrolment,
    fetch_samples,
    get_demo_directory,
    simulate_handheld_photo,
)
from edgeface.train.networks.sources import NetworkUnavailableError
from edgeface.vision.frame import Frame

_ENROLLED_SUBJECT_COUNT = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface demo` to `parser`."""
    parser.add_argument(
        "--console", action="store_true", help="then start the console with a simulated door"
    )
    parser.add_argument("--port", type=int, default=8444, help="console port (default: 8444)")


def train_demo_bundle(print_progress: Callable[[str], None]) -> Path:
    """Train the demo bundle, reporting to `print_progress`, and return its report's path.

    Fall back to the lean recipe if the networks are unavailable.
    """
    sample_directory, bundle_path = (
        fetch_samples(get_demo_directory() / "samples"),
        get_demo_directory() / "demo.edgeface",
    )
    photo_directory = copy_for_enrolment(
        sample_directory, get_demo_directory() / "photos", _ENROLLED_SUBJECT_COUNT
    )
    print_progress(
        f"Training on {_ENROLLED_SUBJECT_COUNT} people from the ORL faces (Olivetti Research "
        "Laboratory)."
    )
    try:
        return train_bundle(photo_directory, bundle_path, listed=False).report
    except NetworkUnavailableError as error:
        print_progress(f"Using the lean recipe at a false-accept rate of 1%: {error.cause}.")
        return train_bundle(
            photo_directory, bundle_path, recipe="lean", false_accept=0.01, listed=False
        ).report


def run_command(args: argparse.Namespace) -> int:
    """Train the demo bundle, simulate three presentations; serve the console if `args.console`."""
    if args.console:
        if sys.platform == "win32":
            raise UnsupportedPlatformError(
                "--console requires Linux or macOS for its simulated door; "
                "on Windows, use `edgeface serve`",
                platform=sys.platform,
            )
        from edgeface.cli.demo_console import run_console
    report_path, bundle_path = train_demo_bundle(print_text), get_demo_directory() / "demo.edgeface"
    recognizer = load(bundle_path)
    recipe = recognizer.manifest.recipe
    print_text(
        f"Signed a {recipe} bundle of {format_size(bundle_path.stat().st_size)}: {bundle_path}"
    )
    print_text(f"Training report: {report_path}")

    enrolled_subject, impostor_subject = SUBJECTS[0], SUBJECTS[-1]
    print_text("")
    print_text("At a simulated door, with photos not used in training (liveness check off):")
    _simulate_presentation(recognizer, "member", enrolled_subject, liveness=False)
    _simulate_presentation(recognizer, "stranger", impostor_subject, liveness=False)
    print_text("With the liveness check on, as at a real door, the member's photo is denied:")
    _simulate_presentation(recognizer, "photo", enrolled_subject, liveness=True)

    if args.console:
        run_console(get_demo_directory() / "samples", recognizer.manifest, args.port)
        return 0
    command = shlex.quote(sys.argv[0]) if Path(sys.argv[0]).stem == "edgeface" else "edgeface"
    recipe_option = "" if recipe == "deep" else " --recipe lean"
    print_text("")
    print_text(f"`{command} demo --console` lets you run this door from a browser.")
    print_text("Next, put a few photos of each person in photos/NAME/ and run:")
    print_text(f"  {command} train photos -o door.edgeface{recipe_option}")
    print_text(f"  {command} run door.edgeface    # your webcam, and a simulated lock")
    return 0


def _simulate_presentation(
    recognizer: Recognizer, label: str, subject: str, liveness: bool
) -> None:
    """Replay a simulated handheld photo of `subject`, and print each decision after `label`."""
    jpegs = simulate_handheld_photo(get_demo_directory() / "samples", subject)
    frames = ((index / 10, Frame(jpeg)) for index, jpeg in enumerate(jpegs))
    for decision in replay(recognizer, frames, liveness=liveness):
        recognition_text = (
            f"recognised as {decision.person}" if decision.person else "not recognised"
        )
        print_text(f"  {label:8}  {recognition_text:17}  {decision.action}: {decision.reason}")

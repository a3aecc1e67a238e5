"""edgeface replay: replay recordings at a simulated door."""

import argparse
import logging
from functools import partial
from pathlib import Path

from edgeface import load
from edgeface.cli.common.output import print_json, print_text
from edgeface.common.errors import EdgefaceError, UsageError
from edgeface.service.replay import PadVerdictChange, ReplayDecision, replay
from edgeface.vision.recordings import read_recording

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `edgeface replay` to `parser`."""
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="a video or a directory of frames"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per decision")
    parser.add_argument(
        "--fps",
        type=float,
        default=10,
        metavar="N",
        help="frame rate of a frame directory (default: 10)",
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="apply this door's policy (default: face only)"
    )
    parser.add_argument(
        "--explain", action="store_true", help="also show prompts, and each liveness cue's verdict"
    )
    parser.add_argument(
        "--no-liveness",
        action="store_true",
        help="disable the liveness check, so that a photo can be granted access",
    )


def run_command(args: argparse.Namespace) -> int:
    """Print the decisions for each recording in `args`. Return 1 if any recording fails."""
    config = None
    if args.config:
        from edgeface.config.file import load_config

        config = load_config(args.config)
    recognizer = load(args.bundle)
    exit_status = 0
    for source in args.sources:
        has_decision = False
        try:
            frames = read_recording(Path(source), args.fps)
            print_event = partial(_print_event, source, args.json)
            for decision in replay(
                recognizer,
                frames,
                config,
                liveness=not args.no_liveness,
                prompts=args.explain,
                on_verdict=print_event if args.explain else None,
            ):
                has_decision = True
                print_event(decision)
        except UsageError:
            raise
        except EdgefaceError as error:
            log.error("edgeface: %s", error)
            exit_status = 1
            continue
        if not has_decision:
            log.info("%s: no face was detected", source)
    return exit_status


def _print_event(source: str, as_json: bool, event: ReplayDecision | PadVerdictChange) -> None:
    if isinstance(event, ReplayDecision):
        action, subject = event.action, event.person or "-"
    else:
        action, subject = "cue", f"face {event.track}, {event.cue} {event.verdict}"
    if as_json:
        print_json({"source": source, "t": event.t, "action": action, **event._asdict()})
    else:
        print_text(f"{source}  {event.t:6.1f} s  {action:6}  {subject}: {event.reason}")

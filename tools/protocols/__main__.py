"""Command-line entry point of the accuracy protocols."""

import argparse
import os
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import cv2

from edgeface.train.fitting.reduced_embedder import DIMENSIONS_BY_COEFFICIENT_COUNT
from edgeface.train.fitting.tuning import SEARCH_STRATEGIES
from tools import protocols
from tools.protocols import (
    camera_conditions,
    compressed_video,
    demographics,
    distant_probes,
    large_gallery,
    liveness_limits,
    presentation_attacks,
    rotation,
    same_camera,
    video_presentations,
)
from tools.protocols.identifiers import ProtocolContext
from tools.protocols.inference_cache import cache_inference

RECOGNITION_PROTOCOLS = {
    "groups": demographics.run_protocol,
    "crowd": large_gallery.run_protocol,
    "distant": distant_probes.run_protocol,
    "site": same_camera.run_protocol,
    "halves": same_camera.run_halves_protocol,
    "searches": same_camera.run_search_protocol,
    "recording": same_camera.run_single_recording_protocol,
    "lingering": same_camera.run_long_presentation_protocol,
    "turned": rotation.run_protocol,
}
LIVENESS_PROTOCOLS = {
    "attack": presentation_attacks.run_protocol,
    "cameras": camera_conditions.run_protocol,
    "compressed": compressed_video.run_protocol,
    "limits": liveness_limits.run_protocol,
    "visits": video_presentations.run_protocol,
}

parser = argparse.ArgumentParser(
    description=protocols.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("data", type=Path)
parser.add_argument("names", nargs="+", choices=[*RECOGNITION_PROTOCOLS, *LIVENESS_PROTOCOLS])
parser.add_argument("--recipe", default="deep")
parser.add_argument("--false-accept", type=float, default=0.001)
parser.add_argument("--commands", action="store_true", help="run `train` and `identify`")
parser.add_argument(
    "--sample", type=int, metavar="N", help="for `groups`: N random galleries of each kind"
)
parser.add_argument("--search", choices=SEARCH_STRATEGIES, default="default")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--max-size", help="with --commands: passed to `train`")
parser.add_argument(
    "--coefficients",
    type=int,
    choices=DIMENSIONS_BY_COEFFICIENT_COUNT,
    help="without --commands: use the reduced embedder of this size",
)
args = parser.parse_args()
if args.coefficients if args.commands else args.max_size:
    parser.error("--max-size requires --commands, and --coefficients excludes it")
if args.sample is not None and args.sample < 1:
    parser.error(f"--sample must be at least 1, got {args.sample}")
has_recognition_protocol = any(name in RECOGNITION_PROTOCOLS for name in args.names)
sys.stdout.reconfigure(line_buffering=True)
cv2.setNumThreads(1)  # as in the `edgeface` command
with (
    tempfile.TemporaryDirectory() as temporary_directory,
    cache_inference() if has_recognition_protocol else nullcontext(),
):
    data_directory, work_directory = args.data.resolve(), Path(temporary_directory)
    context = ProtocolContext(
        data_directory,
        work_directory,
        args.recipe,
        args.false_accept,
        args.commands,
        args.search,
        args.seed,
        args.max_size,
        args.coefficients,
        args.sample,
    )
    if has_recognition_protocol:
        # Load before EDGEFACE_HOME changes, so that the cache persists between runs.
        context.corpus.load_face_sets()
    os.environ["EDGEFACE_HOME"] = f"{temporary_directory}/home"
    for name in args.names:
        if name in RECOGNITION_PROTOCOLS:
            RECOGNITION_PROTOCOLS[name](context)
        else:
            LIVENESS_PROTOCOLS[name](data_directory, work_directory / name)
        print(f"{name}: finished after {time.process_time():.0f} CPU seconds", file=sys.stderr)

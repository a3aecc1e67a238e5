"""Wrappers that run edgeface commands in this process, through the CLI's entry point."""

import gc
import io
import json
import logging
import math
import os
import re
import shutil
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from edgeface.cli.main import main
from edgeface.train.binomial_rates import BinomialRate
from edgeface.vision.image import walk_files


def run_edgeface(*arguments, statistics_directory=None):
    """Run edgeface, and exit if it fails. Return the parsed lines with --json, otherwise None."""
    environment = {"EDGEFACE_STATISTICS": str(statistics_directory)} if statistics_directory else {}
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        mock.patch.dict(os.environ, environment),
        mock.patch.object(logging.root, "handlers", []),  # `main` adds one for `stderr`
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        exit_status = main([*map(str, arguments)])
    gc.unfreeze()  # a command may call `gc.freeze`, expecting its process to exit
    if exit_status:
        sys.exit(stderr.getvalue())
    return [*map(json.loads, stdout.getvalue().splitlines())] if "--json" in arguments else None


def train_bundle(work_directory, enrolled, *options, statistics_directory=None):
    """Train on `enrolled`, which maps each name to its photos, and return the bundle's path.

    A person with no usable photo is not enrolled, so all their probes are rejected.
    """
    work_directory.mkdir(parents=True, exist_ok=True)
    site_directory = Path(tempfile.mkdtemp(dir=work_directory))
    for name, photos in enrolled.items():
        (site_directory / "photos" / name).mkdir(parents=True)
        for index, photo in enumerate(photos):
            (site_directory / "photos" / name / f"{index}{photo.suffix}").symlink_to(photo)
    bundle = site_directory / "bundle"
    arguments = ("train", site_directory / "photos", "-o", bundle, *options)
    while True:
        try:
            run_edgeface(*arguments, statistics_directory=statistics_directory)
            return bundle
        except SystemExit as error:
            if not (names := re.findall(r"person (.+) has no usable photo", str(error))):
                raise
            for name in names:
                shutil.rmtree(site_directory / "photos" / name)


def identify_photos(bundle, photos, target_point=None):
    """Return each photo's face nearest to `target_point`, or its largest face if that is None."""

    def compute_distance(face):
        x, y, width, height = face["box"]
        return math.dist((x + width / 2, y + height / 2), target_point) if target_point else -width

    no_face_result = {"person": None, "nearest": None, "score": -1, "reason": "no face"}
    records = run_edgeface("identify", bundle, *photos, "--json")
    return [
        min(record["faces"], key=compute_distance, default=no_face_result) for record in records
    ]


def list_photos_by_person(directory):
    """Map the name of each subdirectory of `directory` to its files."""
    person_directories = sorted(path for path in directory.iterdir() if path.is_dir())
    return {
        person_directory.name: list(walk_files(person_directory))
        for person_directory in person_directories
    }


def compute_rate(outcomes):
    """Return the proportion of true values in `outcomes`."""
    return BinomialRate(sum(outcomes), len(outcomes))

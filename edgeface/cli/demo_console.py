"""The demo's console, with a simulated door whose camera replays sample subjects in a loop."""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgeface import train_bundle
from edgeface.bundle.manifest import Manifest
from edgeface.bundle.signing import get_public_key, load_signing_key
from edgeface.bundle.trust import write_trusted_keys
from edgeface.cli.common.output import print_text
from edgeface.cli.serve import serve_console_until_stopped
from edgeface.protocol.client.connection import LOCAL_ADDRESS
from edgeface.site.site_discovery import open_site
from edgeface.train.dataset.demo_photos import SUBJECTS, copy_for_enrolment, simulate_handheld_photo
from edgeface.vision.synthetic_frames import compose_portrait_frame, simulate_capture, write_clip
from edgeface.web.console.address import ConsoleAddress

_DOOR_TOML = """
[door]
name = "Simulated door"
mode = "face"
clock = "battery"
state_dir = "state"
unlock_seconds = 3
[camera]
source = "visitors"
[lock]
driver = "fake"
[log]
pictures = true
"""
_PRESENTED_SUBJECTS = (SUBJECTS[0], SUBJECTS[-1], SUBJECTS[1])  # enrolled, impostor, enrolled
_IDLE_FRAME_COUNT = 80


def run_console(sample_directory: Path, manifest: Manifest, port: int) -> None:
    """Serve the console on `port` for a temporary site and door, which are deleted on exit.

    The site is trained with the recipe, false-accept rate and subject count of `manifest`.
    """
    with tempfile.TemporaryDirectory(prefix="edgeface-demo-") as directory_name:
        directory = Path(directory_name)
        photo_directory = copy_for_enrolment(
            sample_directory, directory / "photos", len(manifest.people)
        )
        recipe, false_accept_rate = manifest.recipe, manifest.false_accept
        train_bundle(
            photo_directory,
            directory / "door.edgeface",
            recipe=recipe,
            false_accept=false_accept_rate,
            listed=False,
        )
        write_clip(directory / "visitors", _generate_camera_frames(sample_directory))
        write_trusted_keys(directory / "state", [get_public_key(load_signing_key())])
        (directory / "door.toml").write_text(_DOOR_TOML)
        # Inherited by the door process and by the subprocess that serves LOCAL_ADDRESS.
        os.environ["EDGEFACE_CONFIG"] = str(directory / "door.toml")
        print_text("")
        print_text(
            f"{_PRESENTED_SUBJECTS[0]}, a non-enrolled person and {_PRESENTED_SUBJECTS[2]} "
            "are presented to a simulated door in turn, with the liveness check off. "
            "Try a revocation or a lockdown. Press Ctrl-C to stop."
        )
        sys.stdout.flush()
        command = [sys.executable, "-m", "edgeface", "run", "--no-liveness"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as door_process:
            try:
                site = open_site(photo_directory, "console", should_register=False)
                serve_console_until_stopped(
                    site, ConsoleAddress(port=port), "Demo", [LOCAL_ADDRESS]
                )
            finally:
                door_process.terminate()


def _generate_camera_frames(sample_directory: Path) -> Iterator[bytes]:
    """Yield JPEG frames alternating between an empty scene and each presented subject.

    The subjects' images are read from `sample_directory`.
    """
    rng = np.random.default_rng(0)
    idle_frames = [simulate_capture(compose_portrait_frame(), rng) for _ in range(4)]
    for subject in _PRESENTED_SUBJECTS:
        yield from itertools.islice(itertools.cycle(idle_frames), _IDLE_FRAME_COUNT)
        yield from simulate_handheld_photo(sample_directory, subject)

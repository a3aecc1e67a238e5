"""A small site that sets every optional field, built through the command line."""

import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from edgeface.train.dataset.demo_photos import SUBJECTS, copy_for_enrolment, simulate_handheld_photo
from edgeface.vision.synthetic_frames import write_clip
from tests.contracts.commands import run_command

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="a door needs Linux")
MEMBER, RESTRICTED_MEMBER = SUBJECTS[:2]


@dataclass(frozen=True)
class SampleSite:
    """The paths of the site. MEMBER may always enter."""

    directory: Path
    photo_directory: Path
    bundle: Path
    member_clip: Path
    impostor_clip: Path


@contextlib.contextmanager
def use_home(directory):
    """Point the EDGEFACE_* variables at `directory`, for fixtures that outlive one test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEFACE_HOME", str(directory / "home"))
        patch.setenv("EDGEFACE_MODELS", str(directory / "no-networks"))
        patch.setenv("EDGEFACE_PASSPHRASE", "correct horse battery")
        for name in ("EDGEFACE_CONFIG", "EDGEFACE_STATISTICS"):
            patch.delenv(name, raising=False)
        yield patch


def build_site(directory, orl):
    """Create the site in `directory` from the faces in `orl`, and train a `lean` bundle."""
    photo_directory = copy_for_enrolment(orl, directory / "photos", 3)
    bundle = directory / "door.edgeface"
    commands = [
        ("group", "set", "Members", "--doors", "all", "--hours", "always", "--everyone"),
        ("group", "set", "Staff", "--doors", "Door", "--hours", "Mon-Fri", "--ignores-holidays"),
        ("holiday", "add", "Closed", "2099-01-01"),
        ("holiday", "add", "Short", "2099-02-01", "--hours", "10:00-14:00", "--groups", "Staff",
         "--doors", "Door"),
        ("people", "set", RESTRICTED_MEMBER, "--card", "1234", "--groups", "Staff", "--doors",
         "Door", "--hours", "08:00-18:00", "--starts", "2098-01-01", "--expires", "2099-12-31"),
        ("people", "add", "Card Holder", "--mode", "card", "--card", "5678", "--groups", "all"),
        ("delivery", "add", "Parcel", "--from", "2098-01-01", "--until", "2099-01-01", "--doors",
         "Door"),
        ("delivery", "add", "Post", "--reusable"),
        ("people", "card", "Card Holder", "5679", "--add"),
        ("card", "block", "5679"),
        ("card", "block", "9999"),
        ("admin", "link", "Ada", "--url", "https://console.example"),
        ("token", "create", "club", "--scopes", "people:read"),
    ]  # fmt: skip
    with use_home(directory):
        for argv in commands:
            run_command(*argv, "--photos", photo_directory)
        options = "--recipe", "lean", "--false-accept", 0.01, "--target", "pi4"
        run_command("train", photo_directory, "-o", bundle, *options)
    clips = [
        write_clip(directory / name, simulate_handheld_photo(orl, name))
        for name in (MEMBER, SUBJECTS[-1])
    ]
    return SampleSite(directory, photo_directory, bundle, *clips)

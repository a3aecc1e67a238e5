"""Random sequences of admin commands and errors, on a site with two doors.

EDGEFACE_SEQUENCES sets the number of sequences.
"""

import itertools
import os
from collections import Counter

import pytest

from edgeface import load
from edgeface.train.dataset.demo_photos import SUBJECTS
from edgeface.vision.image import read_photo
from tests.site.state_machine.access_machine import AccessStateMachine
from tests.site.state_machine.command_runner import CommandRunner, run_sequences
from tests.site.state_machine.face_machine import FACES, FaceStateMachine

pytestmark = [pytest.mark.slow]
if "EDGEFACE_SEQUENCES" in os.environ:
    pytestmark.append(pytest.mark.timeout(0))


@pytest.fixture
def counts():
    """Return the number of grants and previewed changes that the checks saw."""
    return Counter()


@pytest.fixture
def create_runner(edgeface, tmp_path, capsys, caplog, counts):
    """Return a factory of runners, each with its own directory."""
    directories = (tmp_path / f"site{number}" for number in itertools.count())
    return lambda: CommandRunner(next(directories), capsys, caplog, counts)


def test_site_doors_and_previews_agree_with_reference_model(create_runner, new_door, counts):
    sequence_count = run_sequences(lambda: AccessStateMachine(create_runner(), new_door), 4)
    assert min(counts["granted"], counts["previewed"]) > sequence_count


def test_doors_grant_only_access_that_admin_granted(
    scene, orl, warm_home, create_runner, new_door, counts
):
    face_pipeline = load(scene.bundle).face_pipeline
    samples = (
        face_pipeline.extract_samples(read_photo(orl / SUBJECTS[face] / "1.pgm").pixels)[0]
        for face in FACES
    )
    probes = {
        face: face_pipeline.compute_embedding(face_pipeline.crop_face(sample))
        for face, sample in enumerate(samples)
    }
    sequence_count = run_sequences(
        lambda: FaceStateMachine(create_runner(), orl, probes, new_door), 8
    )
    assert counts["granted"] > sequence_count

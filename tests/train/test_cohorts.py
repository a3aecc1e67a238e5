"""Children enrolled among adults. The shipped statistics include these faces as aggregates."""

import shutil

import pytest

import edgeface
from edgeface.access.recognition_events import RecognitionResult
from edgeface.train.dataset.demo_photos import copy_for_enrolment
from edgeface.vision.image import read_photo
from tests.support import require_shared_path

pytestmark = pytest.mark.slow


def list_child_photos(ages, sex):
    return [
        path
        for age in ages
        for path in sorted(require_shared_path("data/groups").glob(f"{age}_{sex}_*"))
    ]


@pytest.fixture
def train_with_children(orl, tmp_path, warm_home):
    def train_bundle(child_photos):
        photo_directory = copy_for_enrolment(orl, tmp_path / "photos", 2)
        for path in child_photos:
            (photo_directory / path.stem).mkdir()
            shutil.copy(path, photo_directory / path.stem)
        return edgeface.train_bundle(photo_directory, tmp_path / "door.edgeface")

    return train_bundle


def test_young_children_do_not_match_each_other(train_with_children, tmp_path):
    child_photos = list_child_photos((3, 4, 5), 0)[5::40]
    train_with_children(child_photos)
    recognizer = edgeface.load(tmp_path / "door.edgeface")
    assert [recognizer.identify(path)[0].nearest for path in child_photos] == [
        photo.stem for photo in child_photos
    ]
    faces = [
        face for path in list_child_photos((3, 4, 5), 1)[::2] for face in recognizer.identify(path)
    ]
    assert len(faces) > 90
    assert not any(face.person for face in faces)


def test_infant_causes_warning_and_requires_second_factor(train_with_children, tmp_path):
    infants = list_child_photos((1,), 0)[3::50]
    training = train_with_children(infants)
    flagged_photos = [
        path
        for path in infants
        if any(
            f"{path.stem} requires a card or PIN as a second factor" in warning
            for warning in training.warnings
        )
    ]
    assert flagged_photos
    assert not any(warning.startswith("s") for warning in training.warnings)
    assert "requires a card or PIN as a second factor" in training.report.read_text()
    recognizer = edgeface.load(tmp_path / "door.edgeface")
    for path in flagged_photos:
        (face,) = recognizer.identify(read_photo(path).pixels)
        assert (face.person, face.nearest, face.reason) == (
            None,
            path.stem,
            RecognitionResult.INDISTINCT,
        )

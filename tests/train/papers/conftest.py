import cv2
import pytest

from edgeface.train.fitting.validation import compute_within_class_indices
from tests.train.fitting.synthetic import make_faces


@pytest.fixture
def dataset_directory(tmp_path):
    """Return a dataset of four synthetic people in ORL's directory layout."""
    faces, labels = make_faces([10] * 4, shape=(112, 92))
    for face, label, index in zip(faces, labels, compute_within_class_indices(labels), strict=True):
        person_directory = tmp_path / "faces" / f"s{label + 8}"
        person_directory.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(person_directory / f"{index + 1}.pgm"), face)
    return tmp_path / "faces"

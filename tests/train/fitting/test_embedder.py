import numpy as np
import pytest

from edgeface.bundle.codec import compute_encoded_size
from edgeface.model.stages import L2Normalization
from edgeface.recognition.face_pipeline import FacePipeline
from edgeface.train.dataset.demo_photos import SUBJECTS
from edgeface.train.fitting.embedder import load_pareto_front, load_texture_model
from edgeface.vision.image import read_photo


@pytest.mark.slow
def test_shipped_embedder_separates_held_out_subjects(orl):
    face_pipeline = FacePipeline({}, load_texture_model())

    def embed_photo(path):
        [sample] = face_pipeline.extract_samples(read_photo(path).pixels, cropped=True)
        return face_pipeline.compute_embedding(face_pipeline.crop_face(sample))

    embeddings = np.array(
        [
            [embed_photo(orl / subject / f"{number}.pgm") for number in range(1, 11)]
            for subject in SUBJECTS
        ]
    )
    scores = (embeddings[:, 5:] @ L2Normalization()(embeddings[:, :5].sum(axis=1)).T).transpose(
        0, 2, 1
    )
    mated_mask = np.eye(len(SUBJECTS), dtype=bool)
    assert np.mean(scores[mated_mask] > scores[~mated_mask].max()) > 0.9


def test_pareto_front_contains_shipped_embedder():
    front, selected_point = load_pareto_front()
    assert selected_point in front
    assert selected_point[0] == compute_encoded_size(load_texture_model().embedder)
    assert front == sorted(front)

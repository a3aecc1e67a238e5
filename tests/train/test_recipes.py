import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from edgeface.bundle.codec import compute_encoded_size, decode_value, encode_value
from edgeface.common.errors import LimitExceededError, UsageError
from edgeface.model.pipeline import ScoringModel
from edgeface.model.stages import L2Normalization
from edgeface.train.fitting.projections import compute_class_means
from edgeface.train.recipes import RANKER_SPECS, fit_ranker, select_embedding_head
from tests.train.fitting.synthetic import make_clusters, make_faces


def fit_synthetic_ranker(recipe, counts, *, seed=0, max_bytes=100_000):
    return fit_ranker(recipe, *make_faces(counts), seed=seed, max_bytes=max_bytes)


def is_every_probe_identified(model, person_count):
    probes, true_labels = make_faces([4] * person_count, seed=1)
    return (
        decode_value(*encode_value(model), ScoringModel).compute_scores(probes).argmax(axis=1)
        == true_labels
    ).all()


@pytest.mark.parametrize("recipe", RANKER_SPECS)
@pytest.mark.parametrize("counts", [[1, 1], [2, 2, 2], [1, 1, 1, 7], [1, 5, 1, 5, 3]], ids=str)
def test_ranker_identifies_everyone_with_few_training_photos(recipe, counts):
    assert is_every_probe_identified(fit_synthetic_ranker(recipe, counts).model, len(counts))


@pytest.mark.parametrize("recipe", RANKER_SPECS)
@pytest.mark.slow
def test_ranker_is_deterministic_and_respects_max_bytes(recipe):
    first, second = (fit_synthetic_ranker(recipe, [3] * 8, max_bytes=6000).model for _ in range(2))
    assert encode_value(first) == encode_value(second)
    assert compute_encoded_size(first) <= 6000
    assert is_every_probe_identified(first, 8)


def test_the_model_does_not_depend_on_the_number_of_cores():
    models = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            models.append(encode_value(fit_synthetic_ranker("ga-match", [5] * 4).model))
    assert models[0] == models[1]


def test_blank_images_produce_loadable_model_with_finite_scores():
    blank = np.zeros((4, 80, 64), np.uint8)
    model = fit_ranker("ga-svm", blank, np.array([0, 0, 1, 1]), seed=0, max_bytes=50_000).model
    assert np.isfinite(decode_value(*encode_value(model), ScoringModel).compute_scores(blank)).all()


def test_invalid_recipe_size_limit_and_labels_are_rejected():
    with pytest.raises(UsageError, match="choose from ga-svm"):
        fit_synthetic_ranker("leen", [2, 2])
    with pytest.raises(LimitExceededError, match="does not fit in 1,000 bytes"):
        fit_synthetic_ranker("bpso-dct", [2, 2], max_bytes=1000)
    with pytest.raises(ValueError, match="cover 0 to n-1"):
        fit_synthetic_ranker("bpso-dct", [2, 0, 2])


@pytest.mark.slow
def test_fitting_and_scoring_do_not_import_scipy():
    program = """
import sys
sys.modules.update(scipy=None, sklearn=None)
import numpy as np
from edgeface.train.recipes import RANKER_SPECS, fit_ranker
faces = np.random.default_rng(0).integers(0, 256, (2, 80, 64), np.uint8)
for recipe in RANKER_SPECS:
    model = fit_ranker(recipe, faces, np.arange(2), seed=0, max_bytes=50_000).model
    assert model.compute_scores(faces).argmax(axis=1).tolist() == [0, 1]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("person_count", "faces_per_person", "noise_std"),
    [(30, 5, 0.3), (30, 5, 1.6), (30, 1, 0.3), (1, 5, 0.3)],
)
def test_no_head_is_selected_for_unimodal_embeddings(person_count, faces_per_person, noise_std):
    embeddings, labels = make_clusters(
        person_count, faces_per_person, dimensions=32, noise_std=noise_std
    )
    assert (
        select_embedding_head(L2Normalization()(embeddings), labels, seed=0, max_bytes=10**6)
        is None
    )


@pytest.mark.slow
def test_head_is_selected_for_bimodal_embeddings_within_max_bytes():
    def make_bimodal_embeddings(seed):
        embeddings, labels = make_clusters(12, 12, dimensions=16, noise_std=0.2, seed=seed)
        embeddings[np.arange(len(labels)) % 4 > 1] *= -1
        return L2Normalization()(embeddings), labels

    (embeddings, labels), (probes, true_labels) = (
        make_bimodal_embeddings(0),
        make_bimodal_embeddings(1),
    )
    fit_result = select_embedding_head(embeddings, labels, seed=0, max_bytes=10**6)
    template_scores = probes @ L2Normalization()(compute_class_means(embeddings, labels)).T
    error_rates = [
        np.mean(scores.argmax(axis=1) != true_labels)
        for scores in (fit_result.model.compute_scores(probes), template_scores)
    ]
    assert error_rates[0] < error_rates[1] - 0.2
    assert select_embedding_head(embeddings, labels, seed=0, max_bytes=600) is None

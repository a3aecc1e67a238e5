import cv2
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeface.bundle.codec import decode_value, encode_value
from edgeface.model.heads import (
    GeneticMatcherHead,
    KernelMachineHead,
    NearestNeighborHead,
    QuantizedVectors,
)
from edgeface.model.pipeline import ScoringModel, extract_features
from edgeface.model.stages import (
    AffineProjection,
    DctTransform,
    FeatureSelection,
    HistogramEqualization,
    IlluminationNormalization,
    L2Normalization,
    MedianFilter,
    ResizeStage,
    WaveletTransform,
)
from edgeface.model.textons import TextonHistogram
from tests.train.fitting.synthetic import make_faces

FACES, LABELS = make_faces([3, 2, 3])
COUNTS = np.bincount(LABELS).astype(np.uint16)
PIXEL_VECTORS = QuantizedVectors.from_unquantized_rows(FACES.reshape(len(FACES), -1))
FILTERS = np.random.default_rng(0).normal(size=(2, 7, 7, 6))
TEXTONS = TextonHistogram(
    (FILTERS - FILTERS.mean(axis=(1, 2), keepdims=True)).astype(np.float16), 4, 2
)
STAGES = [
    ResizeStage(8, 6),
    ResizeStage(1, 1),
    HistogramEqualization(),
    MedianFilter(),
    IlluminationNormalization(),
    TEXTONS,
    DctTransform(4, 3),
    WaveletTransform("haar", 1, quantise=True),
    WaveletTransform("rbio3.1", 6, profile_length=5),
    FeatureSelection(np.arange(12, dtype=np.uint16)),
    AffineProjection(np.ones(12, np.float32), np.eye(12, dtype=np.int8), np.zeros(12, np.float32)),
    L2Normalization(),
]


def make_genetic_model(generations):
    return ScoringModel(
        (),
        GeneticMatcherHead(
            PIXEL_VECTORS, COUNTS, generations, crossover_rate=0.6, mutation_rate=0.005, seed=0
        ),
    )


def test_dct_matches_opencv():
    assert DctTransform(10, 8)(FACES)[0] == pytest.approx(
        cv2.dct(FACES[0].astype(np.float32))[:10, :8], abs=0.05
    )


def test_haar_approximation_band_equals_block_means():
    means = FACES.reshape(-1, 20, 4, 16, 4).mean(axis=(2, 4))
    assert WaveletTransform("haar", 2)(FACES) == pytest.approx(means, abs=1e-3)


def test_illumination_normalization_is_invariant_to_exposure():
    bright_features, dim_features = (
        extract_features(
            [IlluminationNormalization(), DctTransform(10, 8), L2Normalization()], images
        )
        for images in (FACES, FACES // 3)
    )
    assert np.vecdot(bright_features, dim_features).min() > 0.99


def test_textons_are_invariant_to_mirroring_and_batch():
    planes = TEXTONS(FACES)
    assert planes.shape == (len(FACES), 2 * 2 * 6, 4, 2)
    assert TEXTONS(FACES[3:4, :, ::-1])[0] == pytest.approx(planes[3], abs=0.01)


@pytest.mark.parametrize(
    "shape", [(7, 7, 6), (2, 6, 6, 6), (2, 7, 5, 6), (9, 7, 7, 6), (1, 7, 7, 0)]
)
def test_texton_filters_with_invalid_shape_are_rejected(shape):
    with pytest.raises(ValueError, match="filters must"):
        TextonHistogram(np.zeros(shape, np.float16), 4, 2)


def test_quantization_error_is_at_most_half_step():
    rows = np.random.default_rng(0).normal(size=(20, 9))
    quantized = QuantizedVectors.quantize_vectors(rows)
    assert np.abs(quantized.dequantize_vectors() - rows).max() <= 0.501 * quantized.step


def test_nearest_neighbor_head_scores_by_closest_vector():
    head = NearestNeighborHead(
        QuantizedVectors.from_unquantized_rows(np.float32([[0], [10], [4]])), np.uint16([2, 1])
    )
    assert head(np.float32([[9], [3]])).tolist() == [[-1, -5], [-3, -1]]


def test_evolution_improves_scores_without_mutating_templates():
    probes, original_codes = make_faces([3, 2, 3], seed=1)[0], PIXEL_VECTORS.codes.copy()
    evolved_scores = make_genetic_model(9).compute_scores(probes)
    assert (evolved_scores.argmax(axis=1) == LABELS).all()
    assert (evolved_scores >= make_genetic_model(0).compute_scores(probes)).all()
    assert (evolved_scores > make_genetic_model(0).compute_scores(probes)).any()
    assert (PIXEL_VECTORS.codes == original_codes).all()


def test_probe_score_is_independent_of_batch():
    probes = make_faces([3, 2, 3], seed=1)[0]
    assert (
        make_genetic_model(3).compute_scores(probes)[5]
        == make_genetic_model(3).compute_scores(probes[5:6])[0]
    ).all()
    assert make_genetic_model(3).compute_scores(probes[:0]).shape == (0, 3)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(STAGES), max_size=5))
def test_any_stage_sequence_returns_scores_or_raises_value_error(stages):
    head = NearestNeighborHead(QuantizedVectors.quantize_vectors(np.eye(2, 12)), np.uint16([1, 1]))
    model = decode_value(*encode_value(ScoringModel(tuple(stages), head)), ScoringModel)
    try:
        scores = model.compute_scores(FACES[:2])
    except ValueError:
        return
    assert scores.shape == (2, 2)
    assert np.isfinite(scores).all()


@pytest.mark.parametrize(
    ("field", "value"),
    [("people", 3), ("width", 0), ("pairwise", True), ("type", "pickle"), ("unknown_field", 1)],
)
def test_inconsistent_serialized_head_is_rejected(field, value):
    ones = np.ones(2, np.float32)
    head = KernelMachineHead(
        QuantizedVectors.quantize_vectors(np.eye(2)),
        1.0,
        np.uint16([[0], [1]]),
        ones[:, None],
        ones,
        ones,
        2,
    )
    json_bytes, array_bytes = encode_value(ScoringModel((), head))
    assert decode_value(json_bytes, array_bytes, ScoringModel).head.person_count == 2
    document = msgspec.json.decode(json_bytes)
    document["head"][field] = value
    with pytest.raises(msgspec.ValidationError):
        decode_value(msgspec.json.encode(document), array_bytes, ScoringModel)


def test_quantized_distances_match_dequantized_vectors_across_batches():
    rows = np.random.default_rng(0).normal(0, 0.1, (1500, 128)).astype(np.float32)
    vectors = QuantizedVectors.quantize_vectors(rows)
    expected = np.square(rows[:3, None] - vectors.dequantize_vectors()).sum(axis=2)
    np.testing.assert_allclose(vectors.compute_squared_distances(rows[:3]), expected, atol=1e-4)

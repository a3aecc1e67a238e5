"""Compares the solvers and projections with independent reference implementations."""

import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC
from sklearn_rvm import EMRVC

from edgeface.bundle.manifest import MAX_PEOPLE
from edgeface.model.stages import L2Normalization
from edgeface.train.fitting.binary_problems import (
    build_one_vs_nearest,
    build_one_vs_one,
    build_one_vs_rest,
)
from edgeface.train.fitting.projections import ShrinkageLda, fit_pca
from edgeface.train.fitting.rvm import solve_rvm
from edgeface.train.fitting.sfla_solver import SflaSolver
from edgeface.train.fitting.svm import solve_svm
from edgeface.train.fitting.tuning import Hyperparameters
from edgeface.train.papers.libsvm import compute_optimality_gaps
from tests.train.fitting.synthetic import make_clusters

# The first class has two fewer points.
POINTS, LABELS = (array[2:] for array in make_clusters(6, 7))
PROBES = make_clusters(6, 20, seed=1)[0]


@pytest.mark.parametrize(("cost", "width"), [(1, 8), (10, 2), (10, 30), (1e5, 8)])
def test_svm_decision_values_match_scikit_learn(cost, width):
    """Lower costs are excluded: with every multiplier at a bound, the bias is not unique."""
    reference = SVC(C=cost, gamma=1 / width, tol=1e-6, decision_function_shape="ovo")
    one_vs_rest = build_one_vs_rest(POINTS, LABELS).fit_head(solve_svm, cost, width, exact=True)
    expected = OneVsRestClassifier(reference).fit(POINTS, LABELS).decision_function(PROBES)
    assert one_vs_rest.compute_decision_values(PROBES) == pytest.approx(expected, abs=0.01)
    one_vs_one = build_one_vs_one(POINTS, LABELS).fit_head(solve_svm, cost, width, exact=True)
    expected = reference.fit(POINTS, LABELS).decision_function(PROBES)
    assert one_vs_one.compute_decision_values(PROBES) == pytest.approx(expected, abs=0.01)
    assert np.mean(one_vs_one(PROBES).argmax(axis=1) == reference.predict(PROBES)) > 0.97


def test_quantized_head_approximates_exact_head():
    problems = build_one_vs_nearest(POINTS, LABELS, 24)
    exact, compact = (
        problems.fit_head(solve_svm, 10, 8, exact=is_exact) for is_exact in (True, False)
    )
    assert np.abs(compact(PROBES) - exact(PROBES)).mean() < 0.02  # the margin is 1
    assert np.mean(compact(PROBES).argmax(axis=1) == exact(PROBES).argmax(axis=1)) > 0.98


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_rvm_matches_sklearn_rvm(seed):
    points, labels = make_moons(100, noise=0.25, random_state=seed)
    probes = make_moons(500, noise=0.25, random_state=9)[0]
    reference = EMRVC(kernel="rbf", gamma=1.0).fit(points, labels)
    head = build_one_vs_one(np.float32(points), labels).fit_head(solve_rvm, 1, 1, exact=True)
    probabilities = 1 / (1 + np.exp(-head.compute_decision_values(np.float32(probes))[:, 0]))
    assert np.abs(probabilities - reference.predict_proba(probes)[:, 0]).mean() < 0.04
    assert abs(len(head.vectors.codes) - len(reference.relevance_)) <= 2


@pytest.mark.parametrize(
    "variant", ["sfla", "asfla", "ksfla", "cmsfla", "improved", "random", "uniform"]
)
def test_sfla_solver_returns_feasible_multipliers(variant):
    solver = SflaSolver(variant, seed=0, shuffle_count=5)
    build_one_vs_one(POINTS, LABELS).fit_head(solver, 2, 8)
    weights, signs = solver.solution.weights, solver.solution.signs
    assert np.abs(weights.sum(axis=-1)).max() < 1e-9
    assert 0 <= (weights * signs).min() < (weights * signs).max() <= 2 + 1e-9
    assert not weights[signs == 0].any()
    assert compute_optimality_gaps(solver.solution).min() > -1e-4


@pytest.mark.parametrize(("cost", "width"), [(0.3, 1), (10, 0.5), (10, 1)])
def test_improved_sfla_optimality_gap_is_below_one_percent(cost, width):
    points, labels = make_clusters(12, 5, dimensions=11)
    points = L2Normalization()(points)
    for problems in (build_one_vs_one(points, labels), build_one_vs_nearest(points, labels, 24)):
        solver = SflaSolver("improved", seed=0)
        problems.fit_head(solver, cost, width)
        assert compute_optimality_gaps(solver.solution).max() < 0.01


def test_pca_matches_scikit_learn():
    expected = PCA(3).fit(POINTS).transform(PROBES)
    assert np.abs(fit_pca(POINTS, 3)(PROBES)) == pytest.approx(abs(expected), abs=0.03)


def test_lda_matches_scikit_learn():
    points, labels = make_clusters(4, 30)
    actual = ShrinkageLda([points[:50, None], points[50:, None]], labels).compute_projection(0, 3)(
        PROBES
    )
    expected = LinearDiscriminantAnalysis().fit(points, labels).transform(PROBES)
    assert np.abs(np.corrcoef(actual.T, expected.T).diagonal(3)).min() > 0.999


def test_hard_negative_mining_prevents_false_matches_from_distant_classes():
    (points, labels), (probes, true_labels) = (
        make_clusters(120, count, dimensions=32, seed=count) for count in (2, 1)
    )
    family_offsets = np.random.default_rng(5).normal(size=(10, 32)).astype(np.float32)
    head = Hyperparameters("RVM", vectors_per_person=1, width=2.8).fit_kernel_head(
        points + family_offsets[labels % 10], labels
    )
    predicted_labels = head(L2Normalization()(probes + family_offsets[true_labels % 10])).argmax(
        axis=1
    )
    assert np.mean(predicted_labels == true_labels) > 0.85  # about 0.5 without hard negative mining


def test_prototype_count_fits_uint16_indices_at_max_people():
    points, labels = make_clusters(MAX_PEOPLE, 5, dimensions=2)
    vectors, prototype_labels = Hyperparameters().compute_prototypes(points, labels)
    assert len(vectors) <= 2**16
    assert np.array_equal(np.unique(prototype_labels), np.arange(MAX_PEOPLE))

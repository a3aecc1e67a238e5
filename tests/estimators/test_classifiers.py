import tracemalloc

import numpy as np
import pytest
from scipy.linalg import lapack
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.svm import SVC

from edgeface.estimators import (
    FrogLeapingSVMClassifier,
    GAMatcherClassifier,
    GASVMClassifier,
    RVMClassifier,
)

CLASSIFIERS = (GASVMClassifier, FrogLeapingSVMClassifier, RVMClassifier, GAMatcherClassifier)
CENTERS = [(0, 0), (9, 0), (0, 9)]


@pytest.mark.parametrize("classifier_class", CLASSIFIERS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e9)])
def test_classifier_is_invariant_to_feature_scale(classifier_class, scale, offset):
    features, labels = make_blobs(60, centers=CENTERS, random_state=0)
    features = features * scale + offset
    classifier = classifier_class(random_state=0).fit(features[:30], labels[:30])
    assert classifier.score(features[30:], labels[30:]) == 1


@pytest.mark.parametrize("classifier_class", CLASSIFIERS)
def test_classifier_fits_one_sample_per_class(classifier_class):
    classifier = classifier_class(random_state=0).fit(CENTERS, ["c", "a", "b"])
    assert classifier.predict(CENTERS).tolist() == ["c", "a", "b"]


@pytest.mark.parametrize("classifier_class", CLASSIFIERS)
def test_identical_samples_give_finite_scores(classifier_class):
    features = np.ones((60, 2))
    classifier = classifier_class(random_state=0).fit(features, np.arange(60) % 3)
    assert np.isfinite(classifier.decision_function(features)).all()


@pytest.mark.parametrize("classifier_class", CLASSIFIERS)
def test_large_classes_are_reduced_in_proportion(classifier_class):
    features, labels = make_blobs([600, 300, 3], centers=CENTERS, random_state=0)
    classifier = classifier_class(max_vectors_per_class=12, random_state=0).fit(features, labels)
    assert classifier.score(features, labels) > 0.99
    if classifier_class is GAMatcherClassifier:
        assert np.bincount(classifier.vector_classes_).tolist() == [12, 6, 3]


def test_svm_with_fixed_parameters_equals_libsvm():
    features, labels = make_moons(120, noise=0.3, random_state=0)
    features = 30 * features + 500
    parameters = {"C": 3.0, "gamma": 0.002}
    actual = GASVMClassifier(**parameters).fit(features, labels)
    expected = SVC(**parameters).fit(features, labels)
    assert actual.decision_function(features) == pytest.approx(
        expected.decision_function(features), abs=0.02
    )
    assert np.sort(actual.support_vectors_, axis=0) == pytest.approx(
        np.sort(expected.support_vectors_, axis=0)
    )
    assert (actual.best_params_, actual.history_) == (parameters, [])


@pytest.mark.parametrize("classifier_class", [GASVMClassifier, RVMClassifier])
def test_search_separates_circles_and_its_parameters_reproduce_the_model(classifier_class):
    features, labels = make_circles(200, noise=0.05, factor=0.5, random_state=0)
    searched = classifier_class(random_state=0).fit(features[:50], labels[:50])
    assert searched.score(features[50:], labels[50:]) > 0.95
    assert searched.history_ == sorted(searched.history_) != []
    refitted = classifier_class(**searched.best_params_, random_state=0)
    assert refitted.fit(features[:50], labels[:50]).decision_function(features) == pytest.approx(
        searched.decision_function(features), abs=1e-3
    )


def test_rvm_keeps_fewer_vectors_than_svm():
    features, labels = make_moons(60, noise=0.3, random_state=0)
    rvm = RVMClassifier(gamma=1).fit(features, labels)
    svm = GASVMClassifier(C=1, gamma=1).fit(features, labels)
    assert len(rvm.relevance_vectors_) < len(svm.support_vectors_) / 2


@pytest.mark.parametrize("variant", ["improved", "cmsfla", "sfla", "asfla", "ksfla"])
def test_frog_leaping_raises_the_dual_objective(variant):
    features, labels = make_blobs(18, centers=CENTERS, random_state=0)
    classifier = FrogLeapingSVMClassifier(C=1, variant=variant, max_shuffles=20, random_state=0)
    assert classifier.fit(features, labels).score(features, labels) == 1
    assert classifier.history_[-1] > classifier.history_[0]


def test_memory_is_proportional_to_wide_features():
    features = np.random.default_rng(0).normal(size=(120, 10_000))
    tracemalloc.start()
    try:
        GASVMClassifier(C=1, gamma=1e-4).fit(features, np.arange(120) % 60)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 12 * features.nbytes


def test_matcher_reports_its_parameters_and_an_improving_history():
    classifier = GAMatcherClassifier(generations=6, random_state=0)
    classifier.fit(*load_digits(n_class=3, return_X_y=True))
    assert classifier.best_params_["generations"] == len(classifier.history_) == 6
    assert classifier.history_ == sorted(classifier.history_)
    assert classifier.history_[0] < classifier.history_[-1] < 0


def test_rvm_fits_its_weights_to_the_samples_and_not_to_the_candidates():
    # The two centroids of each class do not reveal that the first class is wider.
    features, labels = make_blobs(
        1200, centers=[(0, 0), (0.5, 0)], cluster_std=[3, 0.3], random_state=0
    )
    classifier = RVMClassifier(gamma=1, max_vectors_per_class=2, random_state=0)
    classifier.fit(features[:600], labels[:600])
    assert len(classifier.relevance_vectors_) <= 4
    assert classifier.score(features[600:], labels[600:]) > 0.93


def test_svm_search_inverts_one_kernel_matrix_per_fold_and_width(monkeypatch):
    matrix_shapes, factorize = [], lapack.spotrf
    monkeypatch.setattr(
        lapack, "spotrf", lambda matrix: matrix_shapes.append(matrix.shape) or factorize(matrix)
    )
    features, labels = make_blobs(60, centers=10, random_state=0)
    GASVMClassifier(gamma=0.1, max_evaluations=12, random_state=0).fit(features, labels)
    assert matrix_shapes == [(40, 40)] * 3


def test_svm_with_more_vectors_than_one_kernel_matrix_holds():
    features, labels = make_blobs(
        2400, centers=[(9 * index, 0) for index in range(12)], random_state=0
    )
    classifier = GASVMClassifier(C=1, gamma=0.1).fit(features[:2100], labels[:2100])
    assert classifier.score(features[2100:], labels[2100:]) > 0.98


def test_svm_reduces_a_class_to_many_centroids():
    features, labels = make_moons(600, noise=0.1, random_state=0)
    classifier = GASVMClassifier(C=1e-3, gamma=2, max_vectors_per_class=150, random_state=0)
    assert len(classifier.fit(features, labels).support_vectors_) == 300
    assert classifier.score(features, labels) > 0.85

"""Tests of the estimators' conformance to the scikit-learn API, and of documented examples."""

import doctest
import pickle
import re

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.estimator_checks import check_estimator

from edgeface import estimators
from tests.support import REPOSITORY_ROOT

CLASSIFIER_NAMES = [name for name in estimators.__all__ if name.endswith("Classifier")]


def load_small_digits():
    digits = load_digits(n_class=3)
    return digits.images[:60], np.array(["zero", "one", "two"])[digits.target[:60]]


def build_grid_search(n_jobs):
    pipeline = Pipeline(
        [
            ("features", estimators.DCTFeatures()),
            ("selector", estimators.BPSOFeatureSelector(max_evaluations=90, random_state=0)),
            ("classifier", estimators.GASVMClassifier()),
        ]
    )
    grid = {
        "features": [estimators.DCTFeatures(4), estimators.WaveletFeatures(levels=1)],
        "classifier": [getattr(estimators, name)(random_state=0) for name in CLASSIFIER_NAMES],
    }
    return GridSearchCV(pipeline, grid, cv=2, n_jobs=n_jobs, error_score="raise")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CLASSIFIER_NAMES, "BPSOFeatureSelector"])
def test_default_estimator_passes_check_estimator(name):
    results = check_estimator(getattr(estimators, name)(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("name", estimators.__all__)
def test_docstring_describes_each_parameter_and_its_example_runs(name):
    estimator_class = getattr(estimators, name)
    for parameter in estimator_class(random_state=0).get_params():
        assert re.search(rf"^{parameter} : ", estimator_class.__doc__, re.M)
    [example] = doctest.DocTestFinder(recurse=False).find(estimator_class)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("name", estimators.__all__)
def test_every_parameter_is_validated(name):
    estimator = getattr(estimators, name)()
    for parameter in estimator.get_params():
        with pytest.raises(ValueError, match=f"'{parameter}' parameter .* Got -1"):
            clone(estimator).set_params(**{parameter: -1}).fit(*load_small_digits())


@pytest.mark.slow
def test_dask_grid_search_equals_serial_search_and_is_picklable():
    distributed = pytest.importorskip("distributed")
    images, labels = load_small_digits()
    expected = build_grid_search(n_jobs=1).fit(images, labels)
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with (
        cluster,
        distributed.Client(cluster),
        joblib.parallel_config("dask"),
        distributed.get_task_stream() as task_stream,
    ):
        actual = build_grid_search(n_jobs=-1).fit(images, labels)
    assert task_stream.data
    scores = actual.cv_results_["mean_test_score"]
    assert scores.tolist() == expected.cv_results_["mean_test_score"].tolist()
    assert scores.mean() > 0.8  # chance is 1/3
    restored = pickle.loads(pickle.dumps(actual))
    assert np.array_equal(restored.decision_function(images), expected.decision_function(images))


@pytest.mark.slow
def test_documented_example_runs():
    page = (REPOSITORY_ROOT / "docs" / "estimators.md").read_text("utf-8")
    namespace = {}
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], namespace)
    assert namespace["search"].score(namespace["X_test"], namespace["y_test"]) > 0.93

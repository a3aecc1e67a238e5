"""Compare the estimators with their peers in fit time and test accuracy.

    python -m tools.bench_estimators accuracy ORL_DIRECTORY
    python -m tools.bench_estimators peers ORL_DIRECTORY

`accuracy` prints the accuracy table of docs/estimators.md. `peers` also requires sklearn-rvm and
sklearn-genetic-opt, which are not dependencies. Every estimator gets the same split and one thread.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn import datasets
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from edgeface.common.arrays import Array
from edgeface.estimators import (
    BPSOFeatureSelector,
    DCTFeatures,
    FrogLeapingSVMClassifier,
    GAMatcherClassifier,
    GASVMClassifier,
    RVMClassifier,
)

CLASSIFIERS = (GASVMClassifier, FrogLeapingSVMClassifier, RVMClassifier, GAMatcherClassifier)
MAX_SLOW_PEER_ROWS = 400


@dataclass(frozen=True)
class DataSplit:
    """A named data set, split into training and test samples."""

    name: str
    train_features: Array
    test_features: Array
    train_labels: Array
    test_labels: Array


@dataclass(frozen=True)
class PeerComparison:
    """An estimator, and a factory that configures its peer for the training features."""

    title: str
    estimator: BaseEstimator
    create_peer: Callable[[Array], BaseEstimator]
    # If set, the peer needs minutes for more classes, or for more than MAX_SLOW_PEER_ROWS.
    max_peer_classes: int | None = None

    def is_peer_feasible(self, split: DataSplit) -> bool:
        """Return whether the peer can fit `split` in seconds."""
        return self.max_peer_classes is None or (
            len(split.train_labels) <= MAX_SLOW_PEER_ROWS
            and len(np.unique(split.train_labels)) <= self.max_peer_classes
        )


def split_samples(
    name: str, samples: tuple[Array, Array], train_size: float, seed: int, *, scale: bool = False
) -> DataSplit:
    """Split (features, labels) by class. `scale` standardises features of different units."""
    train_features, test_features, *labels = train_test_split(
        *samples, train_size=train_size, stratify=samples[1], random_state=seed
    )
    if scale:
        scaler = StandardScaler().fit(train_features)
        train_features, test_features = map(scaler.transform, (train_features, test_features))
    return DataSplit(name, train_features, test_features, *labels)


def load_orl_split(orl_directory: Path) -> DataSplit:
    """Return the DCT features of ORL, with each person's first five images for training."""
    paths = sorted(orl_directory.glob("s*/*.*"), key=lambda path: (path.parent, int(path.stem)))
    images = np.stack([np.asarray(Image.open(path).convert("L")) for path in paths])
    features = DCTFeatures(preprocessing="illumination").fit_transform(images)
    labels = np.array([path.parent.name for path in paths])
    mask = np.array([int(path.stem) <= 5 for path in paths])
    return DataSplit("ORL", features[mask], features[~mask], labels[mask], labels[~mask])


def generate_splits(orl_directory: Path, seed: int) -> Iterator[DataSplit]:
    """Yield the data sets of the comparison, the larger ones at two training sizes."""
    yield split_samples("iris", datasets.load_iris(return_X_y=True), 0.7, seed)
    yield split_samples("wine", datasets.load_wine(return_X_y=True), 0.7, seed, scale=True)
    cancer, digits = (
        load(return_X_y=True) for load in (datasets.load_breast_cancer, datasets.load_digits)
    )
    for train_size in (100, 0.7):
        yield split_samples("cancer", cancer, train_size, seed, scale=True)
    for train_size in (200, 0.7):
        yield split_samples("digits", digits, train_size, seed)
    yield load_orl_split(orl_directory)
    synthetic = datasets.make_classification(
        4000, 30, n_informative=8, n_classes=3, random_state=seed
    )
    for train_size in (200, 2000):
        yield split_samples("synthetic", synthetic, train_size, seed, scale=True)


def build_comparisons(seed: int) -> list[PeerComparison]:
    """Return the comparisons.

    Each peer has its default fold count, and the GA peers have the budgets of their README.
    """
    from sklearn_genetic import EvolutionConfig, GAFeatureSelectionCV, GASearchCV, RuntimeConfig
    from sklearn_genetic.space import Continuous
    from sklearn_rvm import EMRVC

    ga_options = {
        "cv": StratifiedKFold(3, shuffle=True, random_state=seed),
        "scoring": "accuracy",
        "runtime_config": RuntimeConfig(verbose=False),
        "random_state": seed,
    }

    def compute_gammas(features: Array) -> Array:
        # Centre the range on the data's scale, as GASVMClassifier does.
        return np.logspace(-2, 1, 4) / features.var(axis=0).sum()

    def create_grid_search(features: Array) -> BaseEstimator:
        grid = {"C": [0.1, 1, 10, 100], "gamma": compute_gammas(features)}
        return GridSearchCV(SVC(), grid, cv=StratifiedKFold(5, shuffle=True, random_state=seed))

    def create_ga_search(features: Array) -> BaseEstimator:
        min_gamma, *_, max_gamma = compute_gammas(features)
        search_space = {
            "C": Continuous(0.1, 100, "log-uniform"),
            "gamma": Continuous(min_gamma, max_gamma, "log-uniform"),
        }
        evolution = EvolutionConfig(population_size=15, generations=12)
        return GASearchCV(SVC(), param_grid=search_space, evolution_config=evolution, **ga_options)

    def create_ga_selector(_: Array) -> BaseEstimator:
        evolution = EvolutionConfig(population_size=20, generations=15)
        return GAFeatureSelectionCV(SVC(), evolution_config=evolution, **ga_options)

    svm = GASVMClassifier(random_state=seed)
    return [
        PeerComparison("GASVMClassifier / GridSearchCV(SVC)", svm, create_grid_search),
        PeerComparison(
            "GASVMClassifier / GASearchCV(SVC)", svm, create_ga_search, max_peer_classes=10
        ),
        PeerComparison(
            "RVMClassifier / EMRVC",
            RVMClassifier(random_state=seed),
            lambda _: EMRVC(kernel="rbf", gamma="scale"),
            max_peer_classes=3,
        ),
        PeerComparison(
            "BPSOFeatureSelector, SVC / GAFeatureSelectionCV(SVC)",
            make_pipeline(BPSOFeatureSelector(random_state=seed), SVC()),
            create_ga_selector,
            max_peer_classes=10,
        ),
        PeerComparison(
            "FrogLeapingSVMClassifier / SVC, both with C=10",
            FrogLeapingSVMClassifier(random_state=seed),
            lambda _: SVC(C=10),
        ),
    ]


def measure_estimator(estimator: BaseEstimator, split: DataSplit) -> tuple[float, float]:
    """Fit `estimator`, and return its CPU seconds and its test accuracy in percent."""
    start_time = time.process_time()
    estimator.fit(split.train_features, split.train_labels)
    cpu_seconds = time.process_time() - start_time
    return cpu_seconds, 100 * np.mean(estimator.predict(split.test_features) == split.test_labels)


def print_comparison(comparison: PeerComparison, splits: list[DataSplit], run_all: bool) -> None:
    """Print a row per split, then the means over the splits that the peer fitted."""
    print(f"\n{comparison.title}\n{'':10} rows   edgeface           peer               speed-up")
    speedups, accuracies = [], []
    for split in splits:
        seconds, accuracy = measure_estimator(clone(comparison.estimator), split)
        row = f"{split.name:10}{len(split.train_labels):5}  {seconds:6.3f} s {accuracy:5.1f}%"
        if run_all or comparison.is_peer_feasible(split):
            with warnings.catch_warnings(action="ignore"):
                peer = comparison.create_peer(split.train_features)
                peer_seconds, peer_accuracy = measure_estimator(peer, split)
            speedups.append(peer_seconds / seconds)
            accuracies.append((accuracy, peer_accuracy))
            row += f"   {peer_seconds:7.3f} s {peer_accuracy:5.1f}%   {speedups[-1]:8.2f}x"
        print(row, flush=True)
    print(
        f"speed-up {statistics.geometric_mean(speedups):.2f}x (geometric mean), "
        f"at least {min(speedups):.2f}x; "
        "mean accuracy {:.1f}% against {:.1f}%".format(*np.mean(accuracies, axis=0))
    )


def print_accuracy_table(orl_directory: Path, seed: int) -> None:
    """Print each classifier's test accuracy, and its vector count for digits, as Markdown."""
    splits = [
        split_samples("Iris", datasets.load_iris(return_X_y=True), 0.7, seed),
        load_orl_split(orl_directory),
        split_samples("Digits", datasets.load_digits(return_X_y=True), 0.7, seed),
    ]
    print("| Classifier | Iris | ORL | Digits | Digits vectors |\n|---|---|---|---|---|")
    for classifier in (SVC(), *(create(random_state=seed) for create in CLASSIFIERS)):
        cells = [f"{measure_estimator(classifier, split)[1]:.1f}" for split in splits]
        vectors = next(
            getattr(classifier, name)
            for name in ("support_vectors_", "relevance_vectors_", "vectors_")
            if hasattr(classifier, name)
        )
        print(f"| `{type(classifier).__name__}` | {' | '.join(cells)} | {len(vectors)} |")


def main() -> None:
    """Run the benchmark that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("benchmark", choices=("accuracy", "peers"))
    parser.add_argument("orl_directory", type=Path, metavar="ORL_DIRECTORY")
    parser.add_argument("--seed", type=int, default=0, help="seeds the splits and the estimators")
    parser.add_argument("--only", default="", metavar="TEXT", help="filter comparisons by title")
    parser.add_argument("--all", action="store_true", help="run the slow peers on all data sets")
    args = parser.parse_args()
    with threadpool_limits(1):
        if args.benchmark == "accuracy":
            print_accuracy_table(args.orl_directory, args.seed)
            return
        splits = list(generate_splits(args.orl_directory, args.seed))
        for comparison in build_comparisons(args.seed):
            if args.only in comparison.title:
                print_comparison(comparison, splits, args.all)


if __name__ == "__main__":
    main()

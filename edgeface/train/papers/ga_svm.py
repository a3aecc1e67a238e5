"""Wang, Tao and Wang (2009): a genetic algorithm tunes C and the kernel width of RBF SVMs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.pipeline import ScoringModel, extract_features
from edgeface.model.stages import L2Normalization, ResizeStage, WaveletTransform
from edgeface.search.bits import decode_bit_fields
from edgeface.search.ga import GeneticAlgorithm
from edgeface.search.runner import run_search
from edgeface.train.fitting import validation
from edgeface.train.fitting.binary_problems import build_one_vs_rest
from edgeface.train.fitting.fit_result import FitResult
from edgeface.train.fitting.svm import solve_svm, solve_svm_approximately
from edgeface.train.papers.experiment import (
    Experiment,
    PlotPanel,
    RecipeFitter,
    ReproductionLevel,
    generate_ablations,
)
from edgeface.train.papers.protocols import TWENTY_SWAPPED

# For the report: what the `published` variant assumes, or does differently from the paper.
ASSUMPTIONS = (
    (
        "The 352 features are a 16x16 Haar low band and 48 + 48 integral projections, at unit "
        "length. Eyes are located as in the lean recipe."
    ),
    (
        "Fitness is 1 / error in five-fold cross-validation on the training images, because the "
        "text names both the training and the test images. No error counts as half of one, which "
        "is the fmax that stops the search."
    ),
    (
        "Each individual has the 0.025 chance of one flipped bit, and one elite survives. The "
        "sweep of s2 uses C = 100,000."
    ),
    "The halves are random, where the paper chose representative training images.",
)

# 16 x 16 wavelet coefficients + 2 x 48 integral projection values = 352 features.
STAGES = (
    ResizeStage(64, 64),
    WaveletTransform("haar", 2, profile_length=48),
    L2Normalization(),
)
ALGORITHM = GeneticAlgorithm(
    24,
    population_size=30,
    crossover_rate=0.85,
    mutation_rate=0.025,
    single_bit_mutation=True,
    proportional_selection=True,
)
MAX_EVALUATIONS = 30 * 30
FOLD_COUNT = 5
_PUBLISHED_ACCURACY_BY_WIDTH = {
    0.06: 0.95,
    0.07: 0.965,
    0.08: 0.975,
    0.09: 0.97,
    0.10: 0.96,
    0.11: 0.945,
}
_SWEEP_COST = 1e5
_SEARCH_NAME = "GA: 1 / error"
PANELS = (
    PlotPanel("Fixed kernel width", "accuracy", "s2"),
    PlotPanel("Published GA", _SEARCH_NAME),
    PlotPanel("Published GA", "GA: C"),
    PlotPanel("Published GA", "GA: s2"),
    PlotPanel("Improved GA", "GA: settings"),
)


def decode_hyperparameters(chromosomes: Array) -> tuple[Array, Array]:
    """Decode 24-bit `chromosomes` to the SVM cost C and the kernel width s2."""
    cost, width = decode_bit_fields(chromosomes, (14, 10))
    return np.rint(1 + cost * 99_999), 0.001 + width * 0.999


def search_hyperparameters(
    features: Array, labels: Array, seed: int, algorithm: GeneticAlgorithm = ALGORITHM
) -> tuple[Array, list[float]]:
    """Return `algorithm`'s best chromosome and fitness per generation. Stops at zero errors."""
    folds = [
        validation.ValidationFold(
            build_one_vs_rest(features[~held_out], labels[~held_out]),
            features[held_out],
            labels[held_out],
        )
        for held_out in validation.make_validation_masks(labels, FOLD_COUNT)
    ]

    def compute_fitness(chromosomes: Array) -> Array:
        results = validation.evaluate_candidates(
            folds, solve_svm_approximately, *decode_hyperparameters(chromosomes)
        )
        # Fitness is 1 / error rate. The error count is at least 0.5, to avoid division by zero.
        return np.array(
            [
                len(validation_result.error_mask) / max(validation_result.error_mask.sum(), 0.5)
                for validation_result in results
            ]
        )

    best_chromosomes: list[Array] = []
    result = run_search(
        algorithm,
        compute_fitness,
        seed=seed,
        max_evaluations=MAX_EVALUATIONS,
        should_stop=lambda best_chromosome: bool(
            compute_fitness(best_chromosome[None])[0] > len(labels)
        ),
        on_generation=best_chromosomes.append,
    )
    return np.array(best_chromosomes), result.history


@dataclass(frozen=True)
class GaSvmFitter:
    """Fits one-vs-rest RBF SVMs, with C and the kernel width tuned by the published GA."""

    width: float | None = None  # a fixed kernel width; None runs the search

    def __call__(self, faces: Array, labels: Array, seed: int) -> FitResult:
        features = extract_features(STAGES, faces)
        cost, width, search_histories = _SWEEP_COST, self.width, {}
        if width is None:
            best_chromosomes, history = search_hyperparameters(features, labels, seed)
            costs, widths = (values.tolist() for values in decode_hyperparameters(best_chromosomes))
            cost, width = costs[-1], widths[-1]
            search_histories = {"GA: C": costs, "GA: s2": widths, _SEARCH_NAME: history}
        head = build_one_vs_rest(features, labels).fit_head(solve_svm, cost, width, exact=True)
        return FitResult(
            ScoringModel(STAGES, head), f"C {cost:.0f}, s2 {width:.4f}", search_histories
        )


def generate_experiments(depth: ReproductionLevel) -> Iterator[Experiment]:
    """Yield the GA experiment, the kernel width sweep (Table 1) and the ablations, for `depth`."""
    aligned_protocol = replace(TWENTY_SWAPPED, source="eye-aligned")
    best_published_accuracy = max(_PUBLISHED_ACCURACY_BY_WIDTH.values())
    yield Experiment(
        "published", GaSvmFitter(), aligned_protocol, depth.seed_count, best_published_accuracy
    )
    yield Experiment(
        "improved",
        RecipeFitter("ga-svm"),
        aligned_protocol,
        depth.seed_count,
        best_published_accuracy,
    )
    for variant, fitter in (("published", GaSvmFitter()), ("improved", RecipeFitter("ga-svm"))):
        yield Experiment(
            f"{variant}, not aligned", fitter, TWENTY_SWAPPED, depth.select_value(0, 0, 10)
        )
    for width, published_accuracy in _PUBLISHED_ACCURACY_BY_WIDTH.items():
        seed_count = depth.select_value(0, 10, 10)
        yield Experiment(
            "fixed width",
            GaSvmFitter(width),
            aligned_protocol,
            seed_count,
            published_accuracy,
            f"s2 {width}",
            ("s2", width),
        )
    yield from generate_ablations("ga-svm", aligned_protocol, depth)

"""GA matching (2013): without training, each person's images evolve toward the probe's pixels."""

from collections.abc import Iterator

from edgeface.common.arrays import Array
from edgeface.model.heads import GeneticMatcherHead, NearestNeighborHead
from edgeface.model.pipeline import ScoringModel
from edgeface.train.fitting.fit_result import FitResult
from edgeface.train.papers.experiment import (
    Experiment,
    PlotPanel,
    RecipeFitter,
    ReproductionLevel,
    generate_ablations,
)
from edgeface.train.papers.protocols import make_random_split_protocol
from edgeface.train.papers.shared_fitting import (
    PCA_COMPONENT_COUNT,
    append_pca_stage,
    fit_nearest_neighbor,
    group_vectors_by_person,
)

# For the report: what the `published` variant assumes, or does differently from the paper.
ASSUMPTIONS = (
    (
        "The splits are random. There are 9 generations, the mutation rate is 0.005, and PCA "
        "keeps 40 components."
    ),
    "An unpaired image is paired with a training image, where the paper uses a test image.",
)

# (GA, PCA) by number of training images.
_PUBLISHED_ACCURACIES = {5: (0.911, 0.900), 6: (0.925, 0.917), 7: (0.941, 0.933)}
PANELS = (
    PlotPanel("Accuracy", "accuracy", "training images"),
    PlotPanel("Time to fit and classify all probes", "seconds", "training images"),
    PlotPanel("Storage", "bytes", "training images"),
)


def fit_genetic_matcher(faces: Array, labels: Array, seed: int) -> FitResult:
    """Return the published matcher, which stores the raw pixels of `faces` as its populations."""
    pixels, counts = group_vectors_by_person(faces.reshape(len(faces), -1), labels)
    head = GeneticMatcherHead(
        pixels, counts, generations=9, crossover_rate=0.6, mutation_rate=0.005, seed=seed
    )
    return FitResult(ScoringModel((), head), "9 generations")


def fit_pca_baseline(faces: Array, labels: Array, seed: int) -> FitResult:
    """Fit the paper's baseline to `faces` and `labels`: nearest neighbour after PCA."""
    model = fit_nearest_neighbor(append_pca_stage((), faces, PCA_COMPONENT_COUNT), faces, labels)
    return FitResult(model, f"{PCA_COMPONENT_COUNT} components")


def fit_pixel_baseline(faces: Array, labels: Array, seed: int) -> FitResult:
    """Fit nearest neighbour to raw `faces` and `labels` (the matcher without evolution)."""
    return FitResult(
        ScoringModel(
            (), NearestNeighborHead(*group_vectors_by_person(faces.reshape(len(faces), -1), labels))
        ),
        "pixels",
    )


def generate_experiments(depth: ReproductionLevel) -> Iterator[Experiment]:
    """Yield the comparison at 5, 6 and 7 training images (Table 1) and ablations, for `depth`."""
    for training_count, (ga_accuracy, pca_accuracy) in _PUBLISHED_ACCURACIES.items():
        for variant, fitter, published_accuracy in (
            ("published", fit_genetic_matcher, ga_accuracy),
            ("improved", RecipeFitter("ga-match"), ga_accuracy),
            ("pca", fit_pca_baseline, pca_accuracy),
            ("nearest pixels", fit_pixel_baseline, None),
        ):
            sweep_point = ("training images", training_count)
            yield Experiment(
                variant,
                fitter,
                make_random_split_protocol(training_count),
                depth.seed_count,
                published_accuracy,
                sweep_point=sweep_point,
            )
    yield from generate_ablations("ga-match", make_random_split_protocol(5), depth)

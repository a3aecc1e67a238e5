"""Liu and Zhang (2015): shuffled frog leaping with crossover and mutation solves the SVM dual."""

from collections.abc import Iterator
from dataclasses import dataclass

from edgeface.common.arrays import Array
from edgeface.train.fitting.fit_result import FitResult
from edgeface.train.fitting.sfla_solver import (
    PAPER_SHUFFLE_COUNT,
    SEARCH_NAME,
    SflaSolver,
    SflaVariant,
)
from edgeface.train.papers.experiment import (
    Experiment,
    PlotPanel,
    RecipeFitter,
    ReproductionLevel,
    generate_ablations,
)
from edgeface.train.papers.libsvm import solve_libsvm
from edgeface.train.papers.protocols import (
    FIRST_FIVE,
    FIXED_SPLIT_PROTOCOLS,
    FOUR_SPLITS,
    make_few_sample_protocol,
)
from edgeface.train.papers.shared_fitting import (
    PCA_COMPONENT_COUNT,
    append_pca_stage,
    fit_one_vs_one,
)

# For the report: what the `published` variant assumes, or does differently from the paper.
ASSUMPTIONS = (
    (
        "The features are principal components, and the machines are one against one, with C = 10 "
        "and an RBF kernel as wide as the mean squared distance."
    ),
    (
        "A leap's length is bounded by C. The paper bounds each component, which would break the "
        "dual's equality constraint."
    ),
    "The rates are k (fmax - f) / (fmax - favg) above the average fitness, and k below it.",
    (
        "The paper only cites ASFLA and KSFLA. ASFLA mutates weak frogs along a logistic map, and "
        "KSFLA crosses and mutates at a fixed rate. In both, an offspring survives only if it is "
        "fitter."
    ),
)

_SOLVER_VARIANTS: dict[str, SflaVariant | None] = {
    "published": "cmsfla",
    "sfla": "sfla",
    "asfla": "asfla",
    "ksfla": "ksfla",
    "improved solver": "improved",
    "libsvm": None,
}
_PUBLISHED_ACCURACIES = {"published": 0.96675, "asfla": 0.964, "ksfla": 0.96275}
_QUICK_SHUFFLE_COUNT = 20
_COMPONENT_COUNTS = (5, 10, 20, 30, 40)
PANELS = (
    PlotPanel("Each split", "accuracy", "split"),
    PlotPanel("First five train", "accuracy", "components"),
    PlotPanel("Dual objective, mean of the machines", SEARCH_NAME),
    PlotPanel("Few samples: 3 of 6 images train", "accuracy", "components, few samples"),
    PlotPanel("Few samples: 60 components", "accuracy", "training images"),
)


@dataclass(frozen=True)
class SflaSvmFitter:
    """Fits one-vs-one SVMs on principal components, with an SFLA variant or libsvm as solver."""

    variant: SflaVariant | None  # None for libsvm
    component_count: int = PCA_COMPONENT_COUNT
    shuffle_count: int = PAPER_SHUFFLE_COUNT

    def __call__(self, faces: Array, labels: Array, seed: int) -> FitResult:
        stages = append_pca_stage((), faces, self.component_count)
        if self.variant is None:
            return FitResult(fit_one_vs_one(stages, faces, labels, solve_libsvm), "libsvm")
        solver = SflaSolver(self.variant, seed, self.shuffle_count)
        model = fit_one_vs_one(stages, faces, labels, solver)
        return FitResult(
            model, self.variant, solver.search_histories, dual_solution=solver.solution
        )


def generate_experiments(depth: ReproductionLevel) -> Iterator[Experiment]:
    """Yield the solver comparison, the ablations and, if `depth` is FULL, the sweeps."""
    shuffle_count = depth.select_value(
        _QUICK_SHUFFLE_COUNT, PAPER_SHUFFLE_COUNT, PAPER_SHUFFLE_COUNT
    )
    setting = depth.select_value(f"{shuffle_count} shuffles of {PAPER_SHUFFLE_COUNT}", "", "")
    improved = Experiment(
        "improved",
        RecipeFitter("frog-svm"),
        FOUR_SPLITS,
        depth.seed_count,
        _PUBLISHED_ACCURACIES["published"],
    )
    published, *baselines = (
        Experiment(
            variant,
            SflaSvmFitter(solver_variant, shuffle_count=shuffle_count),
            FOUR_SPLITS,
            depth.select_value(1, 2, 2) if variant == "published" else depth.select_value(0, 1, 2),
            _PUBLISHED_ACCURACIES.get(variant),
            setting,
        )
        for variant, solver_variant in _SOLVER_VARIANTS.items()
    )
    yield from (published, improved, *baselines)
    if depth is not ReproductionLevel.QUICK:
        for experiment in (published, improved, *baselines):
            for split in FIXED_SPLIT_PROTOCOLS:
                sweep_point = ("split", split.name.removesuffix(" train"))
                yield Experiment(
                    experiment.variant,
                    experiment.fitter,
                    split,
                    experiment.seed_count,
                    sweep_point=sweep_point,
                )
    yield from generate_ablations("frog-svm", FOUR_SPLITS, depth)
    if depth is ReproductionLevel.FULL:
        yield from _generate_sweeps()


def _generate_sweeps() -> Iterator[Experiment]:
    for variant, solver_variant in _SOLVER_VARIANTS.items():
        for count in _COMPONENT_COUNTS:
            fitter, setting = SflaSvmFitter(solver_variant, count), f"{count} components"
            yield Experiment(variant, fitter, FIRST_FIVE, 1, None, setting, ("components", count))
            sweep_point = ("components, few samples", count)
            yield Experiment(
                variant, fitter, make_few_sample_protocol(3), 3, None, setting, sweep_point
            )
    for count in (2, 3, 4):
        protocol, sweep_point = make_few_sample_protocol(count), ("training images", count)
        for variant, solver_variant in _SOLVER_VARIANTS.items():
            yield Experiment(
                variant,
                SflaSvmFitter(solver_variant, 60),
                protocol,
                3,
                None,
                "60 components",
                sweep_point,
            )
        yield Experiment("improved", RecipeFitter("frog-svm"), protocol, 3, sweep_point=sweep_point)

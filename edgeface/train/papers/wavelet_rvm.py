"""Liu, Bi and Wei: relevance vector machines on the wavelet LL band, tested under image noise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import get_args

from edgeface.common.arrays import Array
from edgeface.model.stages import WaveletTransform
from edgeface.train.fitting.binary_problems import KernelSolver
from edgeface.train.fitting.fit_result import FitResult
from edgeface.train.fitting.rvm import solve_rvm
from edgeface.train.fitting.svm import solve_svm
from edgeface.train.papers.experiment import (
    Experiment,
    Fitter,
    PlotPanel,
    RecipeFitter,
    ReproductionLevel,
    generate_ablations,
)
from edgeface.train.papers.protocols import HUNDRED_PROBES, ImageNoise, NoiseKind
from edgeface.train.papers.shared_fitting import (
    PCA_COMPONENT_COUNT,
    append_pca_stage,
    fit_one_vs_one,
)

# For the report: what the `published` variant assumes, or does differently from the paper.
ASSUMPTIONS = (
    (
        "The wavelet is Haar, and PCA keeps 40 components. The kernel and C are those of "
        "frog-svm. Only the level-one low band is computed, since the paper uses no other."
    ),
    "The machines' margins break a tied vote, for which the paper has no rule.",
    (
        "Probes are drawn with replacement. Noise affects only the probes, and random noise sets "
        "a share of the pixels to any grey level."
    ),
)

_NOISE_STRENGTHS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
PANELS = (
    *(
        PlotPanel(f"{kind} noise".capitalize(), "accuracy", f"{kind} noise")
        for kind in get_args(NoiseKind.__value__)
    ),
    PlotPanel("Vectors in one machine", "terms", "variant"),
)


@dataclass(frozen=True)
class WaveletKernelFitter:
    """Fits one-vs-one kernel machines on the PCA of a Haar wavelet's quantised LL band."""

    solver: KernelSolver

    def __call__(self, faces: Array, labels: Array, seed: int) -> FitResult:
        stages = append_pca_stage(
            [WaveletTransform("haar", 1, quantise=True)], faces, PCA_COMPONENT_COUNT
        )
        return FitResult(
            fit_one_vs_one(stages, faces, labels, self.solver), f"{PCA_COMPONENT_COUNT} components"
        )


def generate_experiments(depth: ReproductionLevel) -> Iterator[Experiment]:
    """Yield the paper's RVM and SVM comparison, noise sweeps and ablations, for `depth`."""
    variants: tuple[tuple[str, Fitter, float], ...] = (
        ("published", WaveletKernelFitter(solve_rvm), 0.901),
        ("improved", RecipeFitter("wavelet-rvm"), 0.901),
        ("svm", WaveletKernelFitter(solve_svm), 0.867),
    )
    for variant, fitter, published_accuracy in variants:
        sweep_point = ("variant", variant)
        yield Experiment(
            variant,
            fitter,
            HUNDRED_PROBES,
            depth.seed_count,
            published_accuracy,
            sweep_point=sweep_point,
        )
    for kind in get_args(NoiseKind.__value__):
        for strength in _NOISE_STRENGTHS:
            noisy_protocol = replace(HUNDRED_PROBES, noise=ImageNoise(kind, strength))
            setting, noise_point = f"{kind} noise {strength}", (f"{kind} noise", strength)
            for variant, fitter, _ in variants:
                yield Experiment(
                    variant,
                    fitter,
                    noisy_protocol,
                    depth.sweep_seed_count,
                    None,
                    setting,
                    noise_point,
                )
    yield from generate_ablations("wavelet-rvm", HUNDRED_PROBES, depth)

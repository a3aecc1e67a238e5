"""Cheng, Shi and Zhu: binary particle swarm optimisation (BPSO) selects DCT coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.pipeline import extract_features
from edgeface.model.stages import DctTransform, FeatureSelection, HistogramEqualization
from edgeface.search.bpso import BinaryParticleSwarm
from edgeface.search.ga import GeneticAlgorithm
from edgeface.search.runner import SearchAlgorithm, run_search
from edgeface.train.fitting.feature_selection import SWARM_MAX_EVALUATIONS, make_scatter_fitness
from edgeface.train.fitting.fit_result import FitResult
from edgeface.train.papers.experiment import (
    Experiment,
    PlotPanel,
    RecipeFitter,
    ReproductionLevel,
    generate_ablations,
)
from edgeface.train.papers.protocols import FIRST_FIVE
from edgeface.train.papers.shared_fitting import fit_nearest_neighbor

# For the report: what the `published` variant assumes, or does differently from the paper.
ASSUMPTIONS = (
    (
        "The swarm has 30 particles and 100 steps, with inertia 0.8, c1 = c2 = 2 and a maximum "
        "velocity of 6. The GA has the same budget."
    ),
    (
        "Fitness is the square root of the sum of squared distances from each person's mean to "
        "the overall mean."
    ),
)

INERTIA = 0.8  # midpoint of the paper's range of PSO inertia weights
_PUBLISHED_ACCURACY_BY_BLOCK_SIZE = {50: 0.945, 40: None, 30: None, 20: 0.9325}
PANELS = (
    PlotPanel("Coefficients selected", "features", "block"),
    PlotPanel("Training time", "fit_seconds", "block"),
    PlotPanel("Accuracy", "accuracy", "block"),
    PlotPanel("Improved swarm", "BPSO: coefficients"),
)


@dataclass(frozen=True)
class DctSelectionFitter:
    """Fits nearest neighbour on selected coefficients of the top-left DCT block.

    If `selector` is None, all coefficients of the block are used.
    """

    block_size: int
    selector: Literal["BPSO", "GA"] | None

    def __call__(self, faces: Array, labels: Array, seed: int) -> FitResult:
        stages = (HistogramEqualization(), DctTransform(self.block_size, self.block_size))
        coefficient_count = self.block_size**2
        if self.selector is None:
            return FitResult(
                fit_nearest_neighbor(stages, faces, labels), f"all {coefficient_count} coefficients"
            )
        algorithm: SearchAlgorithm = BinaryParticleSwarm(coefficient_count, inertia=INERTIA)
        if self.selector == "GA":
            algorithm = GeneticAlgorithm(coefficient_count, proportional_selection=True)
        fitness = make_scatter_fitness(extract_features(stages, faces), labels)
        result = run_search(
            algorithm, fitness, seed=seed, max_evaluations=SWARM_MAX_EVALUATIONS, cache=False
        )
        selection = FeatureSelection(np.flatnonzero(result.best).astype(np.uint16))
        return FitResult(
            fit_nearest_neighbor((*stages, selection), faces, labels),
            f"{result.best.sum()} of {coefficient_count} coefficients",
            {f"{self.selector}: scatter": result.history},
        )


def generate_experiments(depth: ReproductionLevel) -> Iterator[Experiment]:
    """Yield the BPSO and GA comparison at each block size, and the ablations, for `depth`."""
    for block_size, bpso_accuracy in _PUBLISHED_ACCURACY_BY_BLOCK_SIZE.items():
        setting, sweep_point = f"{block_size}x{block_size}", ("block", block_size)
        for variant, fitter, published_accuracy in (
            ("published", DctSelectionFitter(block_size, "BPSO"), bpso_accuracy),
            ("ga", DctSelectionFitter(block_size, "GA"), None),
            ("all coefficients", DctSelectionFitter(block_size, None), None),
        ):
            yield Experiment(
                variant,
                fitter,
                FIRST_FIVE,
                depth.seed_count,
                published_accuracy,
                setting,
                sweep_point,
            )
    yield Experiment(
        "improved",
        RecipeFitter("bpso-dct"),
        FIRST_FIVE,
        depth.seed_count,
        _PUBLISHED_ACCURACY_BY_BLOCK_SIZE[50],
    )
    yield from generate_ablations("bpso-dct", FIRST_FIVE, depth)

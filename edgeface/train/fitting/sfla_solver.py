"""Solves the SVM dual with the shuffled frog leaping algorithm (SFLA).

Each frog is a feasible vector of Lagrange multipliers.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from edgeface.common.arrays import Array
from edgeface.search.random_search import RandomSearch
from edgeface.search.runner import SearchAlgorithm, run_search
from edgeface.search.sfla import ShuffledFrogLeaping, VariationOperator
from edgeface.train.fitting.fit_result import DualSolution

type SflaVariant = Literal["sfla", "asfla", "ksfla", "cmsfla", "improved", "random", "uniform"]
PAPER_SHUFFLE_COUNT = 400
SEARCH_NAME = "frog leaping: dual objective"
_KKT_TOLERANCE = 1e-2
_VARIATION_OPERATORS: dict[SflaVariant, VariationOperator] = {
    "sfla": "none",
    "asfla": "chaotic",
    "ksfla": "fixed",
    "cmsfla": "adaptive",
}
_IMPROVED_FROG_COUNT = 48
_IMPROVED_MAX_EVALUATIONS = 12_000


class SvmDualProblem:
    """A batch of SVM duals. Frogs have shape (problems, frogs, size); 0 <= a <= cost, a'y = 0."""

    def __init__(self, kernels: Array, signs: Array, cost: float) -> None:
        self.signs, self.cost = signs, cost
        self._class_masks = np.concatenate([signs > 0, signs < 0], axis=1).astype(kernels.dtype)
        self._half_gram = kernels * signs * signs.mT / 2

    def compute_objective(self, frogs: Array) -> Array:
        """Return the dual objective of each of `frogs`, with shape (problems, frogs)."""
        return np.asarray(np.einsum("pfg,pfg->pf", frogs, 1 - frogs @ self._half_gram))

    def repair_frogs(self, frogs: Array) -> Array:
        """Clip `frogs` to [0, cost], then scale down the class with the larger sum, so a'y = 0."""
        frogs = np.clip(frogs, 0, self.cost)
        class_sums = frogs @ self._class_masks.mT
        frogs *= (
            np.minimum(class_sums, class_sums[..., ::-1]) / np.maximum(class_sums, 1e-30)
        ) @ self._class_masks
        return frogs

    def sample_population(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` random feasible frogs per problem."""
        problem_count, _, vector_count = self.signs.shape
        return self.repair_frogs(
            self.cost * rng.random((problem_count, count, vector_count), dtype=np.float32)
        )

    def rescale_frogs(self, frogs: Array) -> Array:
        """Repair `frogs`, then scale each to the optimum along its ray (exact line search).

        The objective is quadratic along a ray, so the search only has to find the direction.
        """
        frogs = self.repair_frogs(frogs)
        curvature = np.maximum(np.vecdot(frogs, frogs @ self._half_gram), 1e-20)
        max_scale = self.cost / np.maximum(frogs.max(axis=-1), 1e-20)
        frogs *= np.minimum(frogs.sum(axis=-1) / (2 * curvature), max_scale)[..., None]
        return frogs

    def sample_rescaled_population(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` random frogs per problem, each scaled to the optimum along its ray."""
        return self.rescale_frogs(self.sample_population(rng, count))

    def is_optimal(self, best_frogs: Array) -> bool:
        """Return whether `best_frogs` meets the Karush-Kuhn-Tucker conditions in every problem."""
        frogs, slack = best_frogs[:, None], 1e-4 * self.cost
        margin_biases, weights = self._compute_margin_biases(frogs), frogs * self.signs
        signed_costs = self.cost * self.signs
        lower_bound = np.where(
            weights < np.maximum(signed_costs, 0) - slack, margin_biases, -np.inf
        ).max(axis=-1)
        upper_bound = np.where(
            weights > np.minimum(signed_costs, 0) + slack, margin_biases, np.inf
        ).min(axis=-1)
        return bool((lower_bound - upper_bound < _KKT_TOLERANCE).all())

    def compute_bias(self, frogs: Array) -> Array:
        """Return the mean support vector bias of `frogs`, weighted by distance from the bounds."""
        weights = frogs * (1.001 * self.cost - frogs)
        weight_sum = np.maximum(weights.sum(axis=-1), 1e-30)
        return np.asarray(np.vecdot(weights, self._compute_margin_biases(frogs)) / weight_sum)

    def _compute_margin_biases(self, frogs: Array) -> Array:
        """Return the bias at which each vector's functional margin under `frogs` is exactly 1."""
        return np.asarray(self.signs * (1 - 2 * frogs @ self._half_gram))


@dataclass
class SflaSolver:
    """A KernelSolver for one candidate and one SVM per group. It retains its last solution."""

    variant: SflaVariant
    seed: int
    shuffle_count: int = PAPER_SHUFFLE_COUNT  # applies to the four published variants
    search_histories: dict[str, list[float]] = field(default_factory=dict, init=False)
    solution: DualSolution | None = field(default=None, init=False)

    def __call__(self, kernels: Array, signs: Array, costs: Array) -> tuple[Array, Array]:
        problem = SvmDualProblem(kernels[0], signs, float(costs[0]))
        if self.variant == "uniform":
            frogs = problem.rescale_frogs(np.ones(signs.shape))
        else:
            float32_problem = SvmDualProblem(kernels[0].astype(np.float32), signs, problem.cost)
            result = run_search(
                self._create_algorithm(float32_problem),
                float32_problem.compute_objective,
                seed=self.seed,
                max_evaluations=None
                if self.variant in _VARIATION_OPERATORS
                else _IMPROVED_MAX_EVALUATIONS,
                cache=False,
                should_stop=float32_problem.is_optimal,
                progress_label="frog leaping",
            )
            self.search_histories = {SEARCH_NAME: result.history}
            frogs = problem.repair_frogs(result.best[:, None].astype(np.float64))
        self.solution = DualSolution(kernels[0], signs, problem.cost, frogs * signs)
        return self.solution.weights[None], problem.compute_bias(frogs)[None]

    def _create_algorithm(self, problem: SvmDualProblem) -> SearchAlgorithm:
        if self.variant == "random":
            return RandomSearch(problem.sample_rescaled_population, _IMPROVED_FROG_COUNT)
        published_algorithm = ShuffledFrogLeaping(
            problem.sample_population,
            problem.repair_frogs,
            shuffle_count=self.shuffle_count,
            max_step_size=problem.cost,
            opposition=self.variant in ("cmsfla", "improved"),
            variation=_VARIATION_OPERATORS.get(self.variant, "adaptive"),
            offspring_replace_parents=self.variant == "cmsfla",
        )
        if self.variant != "improved":
            return published_algorithm
        return replace(
            published_algorithm,
            sample_population=problem.sample_rescaled_population,
            repair=problem.rescale_frogs,
            frog_count=_IMPROVED_FROG_COUNT,
            memeplex_count=4,
            differential=True,
        )

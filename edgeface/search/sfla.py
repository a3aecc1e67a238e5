"""The shuffled frog leaping algorithm (Eusuff and Lansey, 2003), vectorised over problems.

A population has shape (problems, frogs, genes). All problems advance in the same steps.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgeface.common.arrays import Array
from edgeface.search.random_search import PopulationSampler
from edgeface.search.runner import PopulationGenerator

type VariationOperator = Literal["none", "chaotic", "fixed", "adaptive"]
type _SearchStep = Generator[Array, Array, tuple[Array, Array]]


@dataclass(frozen=True)
class ShuffledFrogLeaping:
    """SFLA, with optional opposition-based initialisation, variation and differential steps.

    `sample_population` returns feasible frogs, and `repair` makes any frog feasible. The feasible
    set must be convex, because a standard leap interpolates between two frogs and is not repaired.

    `variation` is applied after each shuffle: "chaotic" mutates the less fit frogs with a logistic
    map, "fixed" applies crossover and mutation at `variation_rate`, and "adaptive" lowers that rate
    for fitter frogs. Offspring replace their parents only if fitter, unless
    `offspring_replace_parents` is set.

    A standard leap can only shrink the population's convex hull. With `differential`, every frog
    leaps at each step and adds the scaled difference of two others, as in differential evolution,
    so that steps follow the population's spread and can leave the hull.
    """

    sample_population: PopulationSampler
    repair: Callable[[Array], Array]
    frog_count: int = 200
    memeplex_count: int = 20
    local_steps: int = 10
    shuffle_count: int = 400
    max_step_size: float = np.inf
    opposition: bool = False
    variation: VariationOperator = "none"
    variation_rate: float = 0.5
    offspring_replace_parents: bool = False
    differential: bool = False

    def __post_init__(self) -> None:
        if self.frog_count % self.memeplex_count or self.frog_count < 2 * self.memeplex_count:
            raise ValueError(
                "frog_count must be a multiple of memeplex_count and at least twice as large, "
                f"got frog_count={self.frog_count} and memeplex_count={self.memeplex_count}"
            )

    def propose_populations(self, rng: np.random.Generator) -> PopulationGenerator:
        population = self.sample_population(rng, self.frog_count)
        scores = yield population
        if self.opposition:
            bounds_sum = population.min(axis=1, keepdims=True) + population.max(
                axis=1, keepdims=True
            )
            opposite_population = self.repair(
                _sample_uniform(rng, scores.shape)[..., None] * bounds_sum - population
            )
            population = np.concatenate([population, opposite_population], axis=1)
            scores = np.concatenate([scores, (yield opposite_population)], axis=1)
        logistic_state = rng.uniform(0.01, 0.99, (self.frog_count, population.shape[-1]))
        leap_frogs = self._leap_all_frogs if self.differential else self._leap_worst_frogs
        for _ in range(self.shuffle_count):
            # After sorting by descending fitness, frog i belongs to memeplex i % memeplex_count.
            sorted_indices = np.argsort(-scores, axis=1)[:, : self.frog_count]
            population, scores = (
                _gather_frogs(population, sorted_indices),
                _gather_frogs(scores, sorted_indices),
            )
            for _ in range(self.local_steps):
                population, scores = yield from leap_frogs(population, scores, rng)
            if self.variation == "none":
                continue
            if self.variation == "chaotic":
                logistic_state = 4 * logistic_state * (1 - logistic_state)
                offspring = self._apply_chaotic_mutation(population, scores, logistic_state)
            else:
                offspring = self._breed_offspring(population, scores, rng)
            offspring = self.repair(offspring)
            if self.offspring_replace_parents:
                population, scores = offspring, (yield offspring)
            else:
                population, scores = yield from _select_survivors(population, scores, offspring)

    def _select_per_memeplex(self, select_index: Callable[..., Array], scores: Array) -> Array:
        """Return the frog index that `select_index` (argmin or argmax) finds in each memeplex."""
        ranks = select_index(scores.reshape(len(scores), -1, self.memeplex_count), axis=1)
        return np.asarray(ranks * self.memeplex_count + np.arange(self.memeplex_count))

    def _leap_worst_frogs(
        self, population: Array, scores: Array, rng: np.random.Generator
    ) -> _SearchStep:
        worst_indices = self._select_per_memeplex(np.argmin, scores)
        start_positions, worst_scores = (
            _gather_frogs(population, worst_indices),
            _gather_frogs(scores, worst_indices),
        )
        new_positions = self._move_toward_target(
            start_positions,
            _gather_frogs(population, self._select_per_memeplex(np.argmax, scores)),
            rng,
        )
        new_scores = yield new_positions
        problem_indices, memeplex_indices = np.nonzero(new_scores <= worst_scores)
        if len(problem_indices):
            global_best = population[problem_indices, scores.argmax(axis=1)[problem_indices]]
            new_positions[problem_indices, memeplex_indices] = self._move_toward_target(
                start_positions[problem_indices, memeplex_indices], global_best, rng
            )
            new_scores = yield new_positions
        is_unimproved = new_scores <= worst_scores
        if is_unimproved.any():
            new_positions[is_unimproved] = self.sample_population(rng, self.memeplex_count)[
                is_unimproved
            ]
            new_scores = yield new_positions
        problem_rows = np.arange(len(population))[:, None]
        population[problem_rows, worst_indices], scores[problem_rows, worst_indices] = (
            new_positions,
            new_scores,
        )
        return population, scores

    def _move_toward_target(
        self, start_positions: Array, target_positions: Array, rng: np.random.Generator
    ) -> Array:
        step = target_positions - start_positions
        step_length = np.sqrt(np.einsum("...g,...g->...", step, step))
        step_fraction = _sample_uniform(rng, step_length.shape)
        # Scale the whole step instead of clipping each gene, so that the frog stays feasible.
        step_fraction /= np.maximum(1, step_fraction * step_length / self.max_step_size)
        step *= step_fraction[..., None]
        return np.asarray(start_positions + step)

    def _leap_all_frogs(
        self, population: Array, scores: Array, rng: np.random.Generator
    ) -> _SearchStep:
        local_best_indices = np.tile(
            self._select_per_memeplex(np.argmax, scores), self.frog_count // self.memeplex_count
        )
        difference = (
            population[:, rng.permutation(self.frog_count)]
            - population[:, rng.permutation(self.frog_count)]
        )
        scale_factor = 0.4 + 0.5 * _sample_uniform(rng, (self.frog_count, 1))
        new_positions = (
            self._move_toward_target(population, _gather_frogs(population, local_best_indices), rng)
            + scale_factor * difference
        )
        return (yield from _select_survivors(population, scores, self.repair(new_positions)))

    def _apply_chaotic_mutation(
        self, population: Array, scores: Array, logistic_state: Array
    ) -> Array:
        mutation_scale = _compute_fitness_deficit(scores)[..., None] * population.std(
            axis=1, keepdims=True
        )
        return np.asarray(
            population + mutation_scale * (2 * logistic_state - 1).astype(population.dtype)
        )

    def _breed_offspring(self, population: Array, scores: Array, rng: np.random.Generator) -> Array:
        mate_indices = rng.permutation(self.frog_count)
        rates = self.variation_rate * (
            _compute_fitness_deficit(scores)
            if self.variation == "adaptive"
            else np.ones_like(scores)
        )
        crossover_random, blend_weights, mutation_random = _sample_uniform(rng, (3, *scores.shape))
        blend_weights *= crossover_random < np.minimum(rates, rates[:, mate_indices])
        offspring: Array = population + blend_weights[..., None] * (
            population[:, mate_indices] - population
        )
        problem_indices, frog_indices = np.nonzero(mutation_random < rates)
        gene_indices = rng.integers(population.shape[-1], size=len(frog_indices))
        mutation_scale = np.abs(population[np.arange(len(population)), scores.argmax(axis=1)]).mean(
            axis=1
        )
        offspring[problem_indices, frog_indices, gene_indices] += mutation_scale[
            problem_indices
        ] * rng.standard_normal(len(frog_indices))
        return offspring


def _select_survivors(population: Array, scores: Array, candidates: Array) -> _SearchStep:
    new_scores = yield candidates
    is_fitter = new_scores > scores
    population[is_fitter], scores[is_fitter] = candidates[is_fitter], new_scores[is_fitter]
    return population, scores


def _compute_fitness_deficit(scores: Array) -> Array:
    """Return 0 for the highest of `scores`, rising linearly to 1 at or below the mean fitness."""
    best_score = scores.max(axis=1, keepdims=True)
    best_to_mean_gap = np.maximum(best_score - scores.mean(axis=1, keepdims=True), 1e-12)
    return np.asarray(np.minimum((best_score - scores) / best_to_mean_gap, 1))


def _gather_frogs(values: Array, frog_indices: Array) -> Array:
    flat_indices = frog_indices + values.shape[1] * np.arange(len(values))[:, None]
    return np.asarray(values.reshape(-1, *values.shape[2:]).take(flat_indices, axis=0))


def _sample_uniform(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return rng.random(shape, dtype=np.float32)

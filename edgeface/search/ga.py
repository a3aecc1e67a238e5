"""A genetic algorithm over bit strings."""

from dataclasses import dataclass

import numpy as np

from edgeface.common.arrays import Array
from edgeface.search.bits import sample_bit_strings
from edgeface.search.runner import PopulationGenerator


@dataclass(frozen=True)
class GeneticAlgorithm:
    """A GA with stochastic universal sampling, one-point crossover, bit mutation and one elite.

    Parents are selected by rank, so the fitness may have any sign or scale. With
    `proportional_selection` they are selected in proportion to the fitness, which must be positive.
    """

    bit_count: int
    population_size: int = 30
    crossover_rate: float = 0.85
    mutation_rate: float | None = None  # flip probability per bit; None means 1 / bit_count
    # If set, `mutation_rate` is the probability that exactly one bit of a string is flipped.
    single_bit_mutation: bool = False
    proportional_selection: bool = False
    initial_population: Array | None = None  # bit strings to include in the first generation

    def propose_populations(self, rng: np.random.Generator) -> PopulationGenerator:
        population = sample_bit_strings(
            rng, self.population_size, self.bit_count, self.initial_population
        )
        while True:
            scores = yield population
            elite = population[scores.argmax()]
            weights = (
                scores
                if self.proportional_selection
                else (scores[:, None] >= scores).sum(axis=1) ** 2
            )
            population = self._apply_crossover(
                population[_select_parent_indices(weights, rng)], rng
            )
            population ^= self._sample_mutation_mask(len(population), rng)
            population[0] = elite

    def _sample_mutation_mask(self, count: int, rng: np.random.Generator) -> Array:
        probability = (
            1 / max(self.bit_count, 2) if self.mutation_rate is None else self.mutation_rate
        )
        if not self.single_bit_mutation:
            return rng.random((count, self.bit_count), dtype=np.float32) < probability
        selected_bits = np.arange(self.bit_count) == rng.integers(self.bit_count, size=(count, 1))
        return np.asarray(selected_bits & (rng.random((count, 1)) < probability))

    def _apply_crossover(self, parents: Array, rng: np.random.Generator) -> Array:
        pair_count = len(parents) // 2
        first_parents, second_parents = parents[:pair_count], parents[pair_count : 2 * pair_count]
        tail_mask = np.arange(self.bit_count) >= rng.integers(
            1, max(self.bit_count, 2), (pair_count, 1)
        )
        swap_mask = (
            (first_parents ^ second_parents)
            & tail_mask
            & (rng.random((pair_count, 1)) < self.crossover_rate)
        )
        return np.concatenate(
            [first_parents ^ swap_mask, second_parents ^ swap_mask, parents[2 * pair_count :]]
        )


def _select_parent_indices(weights: Array, rng: np.random.Generator) -> Array:
    """Return shuffled indices, selected by stochastic universal sampling with `weights`."""
    cumulative_weights = np.cumsum(weights, dtype=float)
    pointers = (rng.random() + np.arange(len(weights))) * cumulative_weights[-1] / len(weights)
    indices: Array = rng.permutation(np.searchsorted(cumulative_weights, pointers))
    return indices

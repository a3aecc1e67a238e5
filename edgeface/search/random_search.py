"""Random search: the baseline for other algorithms at the same evaluation budget."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from edgeface.common.arrays import Array
from edgeface.search.bits import sample_bit_strings
from edgeface.search.runner import PopulationGenerator

type PopulationSampler = Callable[[np.random.Generator, int], Array]


@dataclass(frozen=True)
class RandomSearch:
    """Proposes an independent sample from `sample_population` in every generation."""

    sample_population: PopulationSampler
    population_size: int = 30

    @classmethod
    def from_bit_count(cls, bit_count: int, population_size: int = 30) -> Self:
        """Return a random search over uniform bit strings of length `bit_count`."""
        return cls(lambda rng, count: sample_bit_strings(rng, count, bit_count), population_size)

    def propose_populations(self, rng: np.random.Generator) -> PopulationGenerator:
        while True:
            yield self.sample_population(rng, self.population_size)

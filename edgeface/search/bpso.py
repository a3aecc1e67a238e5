"""Binary particle swarm optimisation (Kennedy and Eberhart, 1997)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgeface.common.arrays import Array
from edgeface.search.runner import PopulationGenerator


@dataclass(frozen=True)
class BinaryParticleSwarm:
    """Binary PSO: at each step, every bit is set with probability sigmoid(velocity).

    An `inertia` below 1 decays velocities toward zero, where bits are uniformly random.

    With `set_bit_count`, every position has exactly that many bits set. `heuristic` maps the global
    best position to a third velocity term per bit, from -1 to 1: with thousands of bits, one
    fitness value per particle is insufficient to estimate the contribution of each bit.
    """

    bit_count: int
    population_size: int = 30
    inertia: float = 1.0
    cognitive_coefficient: float = 2.0
    social_coefficient: float = 2.0
    max_velocity: float = 6.0
    # The log-odds that each bit is set in the initial swarm.
    initial_velocities: Array | float = 0.0
    set_bit_count: int | None = None
    heuristic: Callable[[Array], Array] | None = None
    heuristic_coefficient: float = 1.0

    def sample_population(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` positions from the distribution of the initial swarm."""
        return self._sample_positions(self._create_initial_velocities(count), rng)

    def propose_populations(self, rng: np.random.Generator) -> PopulationGenerator:
        velocities = self._create_initial_velocities(self.population_size)
        personal_best = np.zeros(velocities.shape, np.int8)
        personal_best_fitness = np.full(self.population_size, -np.inf)
        while True:
            positions = self._sample_positions(velocities, rng)
            scores = yield positions
            is_improved = scores > personal_best_fitness
            personal_best[is_improved], personal_best_fitness[is_improved] = (
                positions[is_improved],
                scores[is_improved],
            )
            cognitive_random, social_random = rng.random((2, *positions.shape), dtype=np.float32)
            velocities *= self.inertia
            velocities += (
                self.cognitive_coefficient * cognitive_random * (personal_best - positions)
            )
            global_best = personal_best[personal_best_fitness.argmax()]
            velocities += self.social_coefficient * social_random * (global_best - positions)
            if self.heuristic:
                heuristic_random = rng.random(positions.shape, dtype=np.float32)
                velocities += (
                    self.heuristic_coefficient
                    * heuristic_random
                    * self.heuristic(global_best.astype(bool))
                )
            np.clip(velocities, -self.max_velocity, self.max_velocity, out=velocities)

    def _create_initial_velocities(self, count: int) -> Array:
        clipped_velocities = np.clip(self.initial_velocities, -self.max_velocity, self.max_velocity)
        return np.full((count, self.bit_count), clipped_velocities, np.float32)

    def _sample_positions(self, velocities: Array, rng: np.random.Generator) -> Array:
        uniform_samples = rng.random(velocities.shape, np.float32)
        if self.set_bit_count is None:
            return np.asarray(uniform_samples * (1 + np.exp(-velocities)) < 1)
        # Logistic sampling as above, with a per-particle threshold that sets `set_bit_count` bits.
        sort_keys = uniform_samples / (1 - uniform_samples) * np.exp(-velocities)
        positions = np.zeros(velocities.shape, bool)
        np.put_along_axis(
            positions,
            sort_keys.argpartition(self.set_bit_count - 1)[:, : self.set_bit_count],
            True,
            1,
        )
        return positions

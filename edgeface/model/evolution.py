"""The genetic algorithm that `GeneticMatcherHead` runs at match time. Genes are 8 bits."""

from typing import NamedTuple

import numpy as np

from edgeface.common.arrays import Array


class EvolutionSchedule(NamedTuple):
    """The random choices of each generation, which all people and probes share."""

    parent_indices: Array  # (generations, population size); consecutive parents are paired
    crossover_masks: Array  # uint8 (generations, pairs, genes): the bits that a pair exchanges
    mutation_masks: Array  # uint8 (generations, population size, genes): the bits that flip


def evolve_populations(
    initial_populations: Array, probes: Array, schedule: EvolutionSchedule, *, selection: bool
) -> Array:
    """Return the minimum distance (probes, people) that each population reaches to each probe.

    `initial_populations` has shape (people, even population size, genes).
    """
    person_count, population_size, _ = initial_populations.shape
    person_indices = np.arange(person_count)[:, None]
    min_distances = np.empty((len(probes), person_count), np.float32)
    for probe_index, probe in enumerate(probes):
        population, distances = initial_populations, _compute_distances(initial_populations, probe)
        min_distances[probe_index] = distances.min(axis=1)
        for selected_indices, crossover_mask, mutation_mask in zip(*schedule, strict=True):
            offspring = population.take(selected_indices, axis=1)
            exchanged_bits = (offspring[:, ::2] ^ offspring[:, 1::2]) & crossover_mask
            offspring[:, ::2] ^= exchanged_bits
            offspring[:, 1::2] ^= exchanged_bits
            offspring ^= mutation_mask
            offspring_distances = _compute_distances(offspring, probe)
            np.minimum(
                min_distances[probe_index],
                offspring_distances.min(axis=1),
                out=min_distances[probe_index],
            )
            if selection:
                distances = np.concatenate([distances, offspring_distances], axis=1)
                survivor_indices = np.argsort(distances, axis=1, kind="stable")[:, :population_size]
                population = np.concatenate([population, offspring], axis=1)[
                    person_indices, survivor_indices
                ]
                distances = distances[person_indices, survivor_indices]
    return min_distances


def _compute_distances(population: Array, probe: Array) -> Array:
    # Process people in chunks, so that the float32 copy fits in the CPU cache.
    chunk_size = max(1, 2**17 // population[0].size)
    squared_distances = np.empty(population.shape[:2], np.float32)
    for start in range(0, len(population), chunk_size):
        differences = population[start : start + chunk_size].astype(np.float32)
        differences -= probe
        squared_distances[start : start + chunk_size] = np.vecdot(differences, differences)
    return np.sqrt(squared_distances)

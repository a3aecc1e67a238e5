"""The shared search loop: seeding, evaluation budget, caching, history and progress."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Protocol

import numpy as np

from edgeface.common.arrays import Array
from edgeface.common.progress import show_progress

type FitnessFunction = Callable[[Array], Array]
type PopulationGenerator = Generator[Array, Array]


class SearchAlgorithm(Protocol):
    """The interface of a population-based optimiser for `run_search`."""

    def propose_populations(self, rng: np.random.Generator) -> PopulationGenerator:
        """Yield populations, one candidate per row, and receive their fitness through `send`."""


@dataclass(frozen=True)
class SearchResult:
    """The best candidate of a search, with its fitness and the search history."""

    best: Array
    fitness: float
    history: list[float]  # the best fitness so far, after each population
    evaluation_count: int  # candidates proposed, including duplicates


def run_search(
    algorithm: SearchAlgorithm,
    fitness: FitnessFunction,
    *,
    seed: int,
    max_evaluations: int | None,
    cache: bool = True,
    should_stop: Callable[[Array], bool] | None = None,
    on_generation: Callable[[Array], None] | None = None,
    progress_label: str | None = None,
) -> SearchResult:
    """Maximise `fitness`, which maps a population to one value per candidate.

    The search ends after `max_evaluations` candidates (None for no limit), when `should_stop(best)`
    is true, or when the algorithm is exhausted. Ties select the earliest. With `cache`, no
    candidate is evaluated twice. `on_generation` receives a copy of the best candidate after each
    generation. `progress_label` enables a progress bar with that label.

    Populations of shape (problems, candidates, genes) solve several problems in parallel, and
    require `cache=False`. `best` then has one row per problem, and `fitness` and `history` are
    means.
    """
    if max_evaluations is not None and max_evaluations < 1:
        raise ValueError(f"max_evaluations must be at least 1, got {max_evaluations}")
    evaluate_population = _memoize_fitness(fitness) if cache else fitness
    proposals = algorithm.propose_populations(np.random.default_rng(seed))
    population = next(proposals)
    best = population[..., 0, :].copy()
    best_fitness = np.full(best.shape[:-1], -np.inf)
    history: list[float] = []
    evaluation_count = 0
    generations: Iterable[int] = count()
    if progress_label:
        generations = show_progress(
            generations,
            progress_label,
            max_evaluations and -(-max_evaluations // population.shape[-2]),
        )
    for _ in generations:
        if max_evaluations is not None:
            population = population[..., : max_evaluations - evaluation_count, :]
        scores = np.asarray(evaluate_population(population))
        if scores.shape != population.shape[:-1] or np.isnan(scores).any():
            raise ValueError(
                f"fitness must return shape {population.shape[:-1]} without NaN, "
                f"got shape {scores.shape}"
                f"{' with NaN' if scores.shape == population.shape[:-1] else ''}"
            )
        evaluation_count += population.shape[-2]
        best_index = scores.argmax(axis=-1)[..., None]
        top_score = np.take_along_axis(scores, best_index, -1)[..., 0]
        is_improved = top_score > best_fitness
        if is_improved.any():
            best[is_improved] = np.take_along_axis(population, best_index[..., None], -2)[
                is_improved, 0
            ]
            best_fitness[is_improved] = top_score[is_improved]
        history.append(float(best_fitness.mean()))
        if on_generation:
            on_generation(best.copy())
        if evaluation_count == max_evaluations or (
            should_stop is not None and is_improved.any() and should_stop(best)
        ):
            break
        try:
            population = proposals.send(scores)
        except StopIteration:
            break
    return SearchResult(best, history[-1], history, evaluation_count)


def _memoize_fitness(fitness: FitnessFunction) -> FitnessFunction:
    fitness_cache: dict[bytes, float] = {}

    def evaluate_population(population: Array) -> Array:
        keys = [candidate.tobytes() for candidate in population]
        uncached_rows = {key: row for row, key in enumerate(keys) if key not in fitness_cache}
        if uncached_rows:
            fitness_cache.update(
                zip(uncached_rows, fitness(population[list(uncached_rows.values())]), strict=True)
            )
        return np.array([fitness_cache[key] for key in keys], dtype=float)

    return evaluate_population

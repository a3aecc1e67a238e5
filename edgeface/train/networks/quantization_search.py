"""Searches for the embedder's `QuantizationPlan`.

A genetic algorithm (GA) chooses the precision, the quantisation steps and the numbers of channels
and DCT frequencies. Binary particle swarm optimisation (BPSO) then selects the frequencies.
"""

import math
from dataclasses import dataclass

import numpy as np

from edgeface.common.arrays import Array
from edgeface.search.bpso import BinaryParticleSwarm
from edgeface.search.ga import GeneticAlgorithm
from edgeface.search.random_search import RandomSearch
from edgeface.search.runner import SearchAlgorithm, run_search
from edgeface.train.fitting.tuning import SearchSettings
from edgeface.train.networks.plan_costs import PlanCostModel
from edgeface.train.networks.quantization_plan import QuantizationPlan, load_network_profile
from edgeface.train.networks.sface import SequentialNetwork

_POPULATION_SIZE = 60
_DEFAULT_EVALUATION_COUNT = 12_000
_SIZE_COST_MILLISECONDS_PER_MEGABYTE = 0.4
_INFEASIBLE_COST = 100
# Cost per unit of cosine loss: of two plans of almost equal cost, the more accurate is selected.
_LOSS_COST_MILLISECONDS = 10
_INITIAL_VELOCITY = 2.0  # the swarm starts near the GA's frequencies


@dataclass(frozen=True)
class PlanSearchResult:
    """The selected plan, and each search's lowest cost per generation, by the search's name."""

    plan: QuantizationPlan
    histories: dict[str, list[float]]


def search_quantization_plan(
    network: SequentialNetwork,
    settings: SearchSettings,
    max_cosine_loss: float,
    max_bytes: float = math.inf,
) -> PlanSearchResult:
    """Return the plan of lowest time and size within `max_cosine_loss` and `max_bytes`.

    If no plan fits in `max_bytes`, return the smallest that is within `max_cosine_loss`.
    """
    model = PlanCostModel(network, load_network_profile())
    baselines = model.list_unpruned_chromosomes()
    masks = model.get_frequency_masks(baselines)
    is_accurate = model.estimate_losses(baselines, masks) <= max_cosine_loss
    max_bytes = max(max_bytes, model.estimate_bytes(baselines, masks)[is_accurate].min())

    def compute_fitness(chromosomes: Array, frequency_masks: Array | None = None) -> Array:
        if frequency_masks is None:
            frequency_masks = model.get_frequency_masks(chromosomes)
        losses = model.estimate_losses(chromosomes, frequency_masks)
        sizes = model.estimate_bytes(chromosomes, frequency_masks)
        cost = model.estimate_milliseconds(chromosomes, frequency_masks)
        cost += (
            sizes / 1e6 * _SIZE_COST_MILLISECONDS_PER_MEGABYTE + losses * _LOSS_COST_MILLISECONDS
        )
        excess = np.maximum(losses / max_cosine_loss, sizes / max_bytes) - 1
        return np.asarray(-cost - np.where(excess > 0, _INFEASIBLE_COST * (1 + excess), 0))

    best = baselines[compute_fitness(baselines).argmax()]
    if settings.strategy == "none":
        return PlanSearchResult(
            model.decode_plan(best, model.get_frequency_masks(best[None])[0]), {}
        )
    is_random = settings.strategy == "random"
    max_evaluations = settings.max_evaluations or _DEFAULT_EVALUATION_COUNT

    algorithm: SearchAlgorithm = (
        RandomSearch.from_bit_count(model.bit_count, _POPULATION_SIZE)
        if is_random
        else GeneticAlgorithm(model.bit_count, _POPULATION_SIZE, initial_population=best)
    )
    plan_result = run_search(
        algorithm, compute_fitness, seed=settings.seed, max_evaluations=max_evaluations
    )
    best = max(best, plan_result.best, key=lambda chromosome: compute_fitness(chromosome[None])[0])

    def compute_mask_fitness(frequency_masks: Array) -> Array:
        return compute_fitness(np.tile(best, (len(frequency_masks), 1)), frequency_masks)

    mask = model.get_frequency_masks(best[None])[0]
    swarm = BinaryParticleSwarm(
        len(mask), _POPULATION_SIZE, initial_velocities=_INITIAL_VELOCITY * (2 * mask - 1)
    )
    mask_result = run_search(
        RandomSearch(swarm.sample_population, _POPULATION_SIZE) if is_random else swarm,
        compute_mask_fitness,
        seed=settings.seed,
        max_evaluations=max_evaluations,
    )
    mask = max(mask, mask_result.best, key=lambda row: compute_mask_fitness(row[None])[0])
    names = ("Random search",) * 2 if is_random else ("GA", "BPSO")
    histories = {
        f"{names[0]}: network": plan_result.history,
        f"{names[1]}: DCT frequencies": mask_result.history,
    }
    # Generations without a feasible candidate have no meaningful cost.
    costs = {
        name: [-fitness for fitness in history if -fitness < _INFEASIBLE_COST]
        for name, history in histories.items()
    }
    return PlanSearchResult(model.decode_plan(best, mask), costs)

import numpy as np
import pytest

from edgeface.search.bits import decode_bit_fields
from edgeface.search.bpso import BinaryParticleSwarm
from edgeface.search.ga import GeneticAlgorithm
from edgeface.search.random_search import RandomSearch
from edgeface.search.runner import run_search
from edgeface.search.sfla import ShuffledFrogLeaping

BIT_COUNT = 48
TARGET = np.random.default_rng(1).random(BIT_COUNT) < 0.5
CENTRES = np.array([[0.3, -0.5, 0.1, 0.8], [-0.9, 0.2, 0.6, 0.0]])
BIT_STRING_ALGORITHMS = [GeneticAlgorithm(BIT_COUNT), BinaryParticleSwarm(BIT_COUNT)]


def count_matching_bits(population):
    return (population == TARGET).sum(axis=1)


def compute_sphere_fitness(population):
    return -np.square(population - CENTRES[:, None]).sum(axis=-1)


def make_sfla(**options):
    def sample_population(rng, count):
        return rng.uniform(-1, 1, (len(CENTRES), count, CENTRES.shape[1]))

    return ShuffledFrogLeaping(
        sample_population, lambda population: population.clip(-1, 1), shuffle_count=30, **options
    )


@pytest.mark.parametrize("algorithm", BIT_STRING_ALGORITHMS)
@pytest.mark.parametrize("seed", range(3))
def test_algorithm_finds_target_string_and_random_search_does_not(algorithm, seed):
    assert (
        run_search(algorithm, count_matching_bits, seed=seed, max_evaluations=3000).best == TARGET
    ).all()
    assert (
        run_search(
            RandomSearch.from_bit_count(BIT_COUNT),
            count_matching_bits,
            seed=seed,
            max_evaluations=3000,
        ).fitness
        < 42
    )


@pytest.mark.parametrize("algorithm", [GeneticAlgorithm(16), BinaryParticleSwarm(16)])
def test_knapsack_solution_is_within_three_percent_of_optimum(algorithm):
    weights, values = np.random.default_rng(0).integers(1, 50, (2, 16))

    def compute_knapsack_value(population):
        return np.where(population @ weights <= 150, population @ values, -(population @ weights))

    optimum = compute_knapsack_value(np.arange(2**16)[:, None] >> np.arange(16) & 1).max()
    assert (
        run_search(algorithm, compute_knapsack_value, seed=0, max_evaluations=3000).fitness
        >= 0.97 * optimum
    )


@pytest.mark.parametrize(
    "options",
    [
        {"variation": "chaotic"},
        {"variation": "fixed"},
        {"variation": "adaptive", "opposition": True, "max_step_size": 0.5},
        {"variation": "adaptive", "offspring_replace_parents": True},
        {"differential": True},
    ],
)
def test_sfla_variants_converge_to_optimum_of_each_problem(options):
    result = run_search(
        make_sfla(**options), compute_sphere_fitness, seed=0, max_evaluations=None, cache=False
    )
    assert np.abs(result.best - CENTRES).max() < 0.1


def test_sfla_without_variation_improves_but_converges_prematurely():
    baseline, with_variation = (
        run_search(
            make_sfla(variation=variation),
            compute_sphere_fitness,
            seed=0,
            max_evaluations=None,
            cache=False,
        )
        for variation in ("none", "fixed")
    )
    assert baseline.history[0] < baseline.fitness < with_variation.fitness


@pytest.mark.parametrize(
    ("algorithm", "fitness"),
    [
        *(
            (algorithm, count_matching_bits)
            for algorithm in [*BIT_STRING_ALGORITHMS, RandomSearch.from_bit_count(BIT_COUNT)]
        ),
        (make_sfla(variation="adaptive"), compute_sphere_fitness),
    ],
)
def test_search_is_deterministic_per_seed_and_uses_exact_budget(algorithm, fitness):
    first, repeated, other_seed = (
        run_search(algorithm, fitness, seed=seed, max_evaluations=505, cache=False)
        for seed in (0, 0, 1)
    )
    assert first.history == repeated.history == sorted(first.history)
    assert (first.best == repeated.best).all()
    assert (first.best != other_seed.best).any()
    assert first.evaluation_count == 505


def test_cache_prevents_duplicate_evaluations():
    evaluated = []

    def record_and_score(population):
        evaluated.extend(map(bytes, population))
        return population.sum(axis=1)

    run_search(GeneticAlgorithm(4), record_and_score, seed=0, max_evaluations=300)
    assert len(evaluated) == len(set(evaluated)) <= 16


def test_initial_population_is_evaluated_and_should_stop_ends_search():
    result = run_search(
        GeneticAlgorithm(BIT_COUNT, initial_population=TARGET),
        count_matching_bits,
        seed=0,
        max_evaluations=3000,
        should_stop=lambda best: (best == TARGET).all(),
    )
    assert (result.fitness, result.evaluation_count) == (BIT_COUNT, 30)


def test_initial_velocities_bias_first_swarm():
    swarm = BinaryParticleSwarm(BIT_COUNT, initial_velocities=np.where(TARGET, 6, -6))
    assert run_search(swarm, count_matching_bits, seed=0, max_evaluations=30).fitness == BIT_COUNT


@pytest.mark.parametrize(
    ("fitness", "max_evaluations", "expected_message"),
    [
        (count_matching_bits, 0, "max_evaluations must be at least 1"),
        (lambda population: np.full(len(population), np.nan), 30, "with NaN"),
    ],
)
def test_zero_budget_or_nan_fitness_raises_value_error(fitness, max_evaluations, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        run_search(GeneticAlgorithm(BIT_COUNT), fitness, seed=0, max_evaluations=max_evaluations)


def test_bit_fields_decode_to_unit_interval():
    first, second = decode_bit_fields(np.array([[1, 1, 0, 0, 0], [0, 1, 1, 0, 0]], bool), (2, 3))
    assert first == pytest.approx([1, 1 / 3])
    assert second == pytest.approx([0, 4 / 7])


def test_single_bit_mutation_flips_at_most_one_bit_per_string():
    initial_population = np.zeros((400, BIT_COUNT), bool)
    algorithm = GeneticAlgorithm(
        BIT_COUNT,
        400,
        mutation_rate=0.5,
        single_bit_mutation=True,
        initial_population=initial_population,
    )
    proposals = algorithm.propose_populations(np.random.default_rng(0))
    next(proposals)
    flip_counts = proposals.send(np.ones(400)).sum(axis=1)
    assert flip_counts.max() == 1
    assert flip_counts.mean() == pytest.approx(0.5, abs=0.1)


def test_on_generation_receives_best_candidate_of_each_generation():
    best_candidates = []
    result = run_search(
        GeneticAlgorithm(BIT_COUNT),
        count_matching_bits,
        seed=0,
        max_evaluations=300,
        on_generation=best_candidates.append,
    )
    assert count_matching_bits(np.array(best_candidates)).tolist() == result.history


def test_heuristic_improves_fixed_size_subset_selection():
    values = np.random.default_rng(0).random(2000)

    def sum_selected_values(masks):
        assert (masks.sum(axis=1) == 100).all()
        return masks @ values

    def compute_heuristic(best):
        return np.sign(values - np.quantile(values[best], 0.1))

    baseline, with_heuristic = (
        run_search(
            BinaryParticleSwarm(2000, 8, set_bit_count=100, heuristic=heuristic),
            sum_selected_values,
            seed=0,
            max_evaluations=400,
        ).fitness
        for heuristic in (None, compute_heuristic)
    )
    assert baseline < 0.9 * np.sort(values)[-100:].sum() < with_heuristic

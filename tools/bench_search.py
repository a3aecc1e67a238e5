"""Benchmark GA-SVM and BPSO against PyGAD and mealpy, at equal evaluation counts.

    pip install '.[train]' pygad mealpy
    python tools/bench_search.py ORL_DIRECTORY

Both best solutions are scored with the reference implementation's fitness function. Durations are
CPU time on one thread. Each `prepare_*` function returns three functions: the edgeface search, the
reference search and the scoring function.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import mealpy
import numpy as np
import pygad
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neighbors import NearestCentroid
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from edgeface.model.pipeline import extract_features
from edgeface.model.stages import DctTransform, HistogramEqualization
from edgeface.search.bpso import BinaryParticleSwarm
from edgeface.search.runner import run_search
from edgeface.train.fitting import feature_selection, validation
from edgeface.train.fitting.features import build_feature_stages
from edgeface.train.fitting.tuning import Hyperparameters
from edgeface.train.fitting.tuning_set import TuningSet
from edgeface.train.papers import bpso_dct, ga_svm
from edgeface.train.papers.faces import read_faces
from edgeface.train.papers.protocols import FIRST_FIVE, TWENTY_SWAPPED


class MealpySwarm(mealpy.Optimizer):
    """Binary PSO (Kennedy and Eberhart) on mealpy's agents; mealpy's PSO is continuous."""

    def __init__(self, swarm):
        super().__init__()
        self.swarm, self.pop_size, self.sort_flag = swarm, swarm.population_size, False
        self.epoch = feature_selection.SWARM_MAX_EVALUATIONS // swarm.population_size - 1

    def generate_agent(self, solution=None):
        velocity = np.clip(np.zeros(self.swarm.bit_count) + self.swarm.initial_velocities, -6, 6)
        agent = self.generate_empty_agent(self.sample_bits(velocity))
        agent.update(target=self.get_target(agent.solution), velocity=velocity)
        agent.update(local_solution=agent.solution, local_target=agent.target)
        return agent

    def sample_bits(self, velocity):
        """Sample each bit with probability sigmoid(`velocity`)."""
        return (self.generator.random(len(velocity)) < 1 / (1 + np.exp(-velocity))).astype(float)

    def get_global_best(self):
        """Return the personal best solution with the highest fitness."""
        return max(self.pop, key=lambda agent: agent.local_target.fitness).local_solution

    def evolve(self, epoch):
        global_best = self.get_global_best()
        for agent in self.pop:
            cognitive, social = 2 * self.generator.random((2, self.swarm.bit_count))
            acceleration = cognitive * (agent.local_solution - agent.solution)
            acceleration += social * (global_best - agent.solution)
            agent.velocity = np.clip(self.swarm.inertia * agent.velocity + acceleration, -6, 6)
            agent.solution = self.sample_bits(agent.velocity)
            agent.target = self.get_target(agent.solution)
            if agent.target.fitness > agent.local_target.fitness:
                agent.update(local_solution=agent.solution, local_target=agent.target)


def run_mealpy_search(swarm, fitness, seed):
    """Maximise `fitness` on mealpy with the parameters of `swarm`, and return the best mask."""
    optimiser = MealpySwarm(swarm)
    bounds = mealpy.BinaryVar(swarm.bit_count)
    optimiser.solve(
        {"obj_func": fitness, "bounds": bounds, "minmax": "max", "log_to": None}, seed=seed
    )
    return optimiser.get_global_best()


def prepare_ga_svm_benchmark(dataset, seed):
    """Prepare the GA search for SVM hyperparameters, with PyGAD as the reference."""
    training_indices, _ = TWENTY_SWAPPED.make_splits(dataset.labels, np.random.default_rng(seed))[0]
    features = extract_features(ga_svm.STAGES, dataset.faces[training_indices])
    labels = np.unique(dataset.labels[training_indices], return_inverse=True)[1]
    distances = euclidean_distances(features, squared=True)

    def compute_error_rate(chromosome):
        cost, width = map(float, ga_svm.decode_hyperparameters(np.asarray(chromosome)))
        kernel, error_count = np.exp(-distances / width), 0
        for validation_mask in validation.make_validation_masks(labels, ga_svm.FOLD_COUNT):
            training_kernel, validation_kernel = (
                kernel[~validation_mask][:, ~validation_mask],
                kernel[validation_mask][:, ~validation_mask],
            )
            scores = [
                SVC(C=cost, kernel="precomputed")
                .fit(training_kernel, labels[~validation_mask] == person)
                .decision_function(validation_kernel)
                for person in np.unique(labels)
            ]
            error_count += np.sum(np.argmax(scores, axis=0) != labels[validation_mask])
        return error_count / len(labels)

    # PyGAD mutates each gene independently.
    settings = replace(ga_svm.ALGORITHM, single_bit_mutation=False)

    def run_reference():
        search = pygad.GA(
            num_generations=ga_svm.MAX_EVALUATIONS // settings.population_size - 1,
            sol_per_pop=settings.population_size,
            num_parents_mating=settings.population_size,
            num_genes=settings.bit_count,
            gene_space=[0, 1],
            gene_type=int,
            fitness_func=lambda _, chromosome, __: (
                1 / max(compute_error_rate(chromosome), 0.5 / len(labels))
            ),
            parent_selection_type="sus",
            crossover_probability=settings.crossover_rate,
            mutation_probability=settings.mutation_rate,
            random_seed=seed,
            suppress_warnings=True,
        )
        search.run()
        return search.best_solution(search.last_generation_fitness)[0]

    return (
        lambda: ga_svm.search_hyperparameters(features, labels, seed, settings)[0][-1],
        run_reference,
        lambda best_solution: 1 - compute_error_rate(best_solution),
    )


def select_first_five(dataset):
    """Return the faces and labels of each person's first five images."""
    [(training_indices, _)] = FIRST_FIVE.make_splits(dataset.labels, None)
    return dataset.faces[training_indices], dataset.labels[training_indices]


def prepare_scatter_benchmark(dataset, seed, precomputed=False):
    """Prepare BPSO with the scatter fitness; `precomputed` caches the reference's terms."""
    faces, labels = select_first_five(dataset)
    features = extract_features((HistogramEqualization(), DctTransform(50, 50)), faces)
    swarm = BinaryParticleSwarm(features.shape[1], inertia=bpso_dct.INERTIA)

    def compute_between_class_scatter(selected_features):
        centroids = NearestCentroid().fit(selected_features, labels).centroids_
        return np.square(centroids - selected_features.mean(axis=0)).sum(axis=0)

    contributions = compute_between_class_scatter(features)

    def compute_scatter_fitness(mask):
        return np.sqrt(
            mask @ contributions
            if precomputed
            else compute_between_class_scatter(features[:, mask > 0]).sum()
        )

    def run_edgeface():
        fitness = feature_selection.make_scatter_fitness(features, labels)
        return run_search(
            swarm,
            fitness,
            seed=seed,
            max_evaluations=feature_selection.SWARM_MAX_EVALUATIONS,
            cache=False,
        ).best

    return (
        run_edgeface,
        lambda: run_mealpy_search(swarm, compute_scatter_fitness, seed),
        compute_scatter_fitness,
    )


def prepare_recognition_benchmark(dataset, seed):
    """Prepare BPSO with the recognition fitness.

    Both searches use the same precomputed contributions, which isolates vectorised scoring.
    """
    tuning_set = TuningSet(*select_first_five(dataset), build_feature_stages("DCT", False), seed)
    contributions = tuning_set.compute_margin_contributions(Hyperparameters())
    swarm = BinaryParticleSwarm(
        contributions.shape[-1],
        initial_velocities=feature_selection.compute_initial_velocities(contributions),
    )
    fitness = feature_selection.make_recognition_fitness(contributions)

    def score_mask(mask):
        return float(fitness(mask[None])[0])

    return (
        lambda: feature_selection.select_features(contributions, seed).best,
        lambda: run_mealpy_search(swarm, score_mask, seed),
        score_mask,
    )


BENCHMARKS = {
    "ga-svm": prepare_ga_svm_benchmark,
    "bpso": prepare_scatter_benchmark,
    "bpso-precomputed": lambda dataset, seed: prepare_scatter_benchmark(
        dataset, seed, precomputed=True
    ),
    "bpso-improved": prepare_recognition_benchmark,
}


def time_search(search, score_solution):
    """Return the CPU seconds of `search` and the score of its best solution."""
    start_time = time.process_time()
    best_solution = search()
    return time.process_time() - start_time, score_solution(best_solution)


def main():
    """Print one table row per benchmark, averaged over the seeds."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--race", choices=BENCHMARKS, action="append")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    dataset = read_faces(args.data)
    print(f"{'search':<18}{'time, s':>9}{'ref., s':>9}{'ratio':>7}{'score':>13}{'ref. score':>13}")
    for name in args.race or BENCHMARKS:
        runs = []
        for seed in range(args.seeds):
            run_edgeface, run_reference, score_solution = BENCHMARKS[name](dataset, seed)
            runs.append(
                [
                    time_search(run_edgeface, score_solution),
                    time_search(run_reference, score_solution),
                ]
            )
        (edgeface_seconds, edgeface_score), (reference_seconds, reference_score) = np.mean(
            runs, axis=0
        )
        print(
            f"{name:<18}{edgeface_seconds:>9.3f}{reference_seconds:>9.2f}"
            f"{reference_seconds / edgeface_seconds:>7.1f}"
            f"{edgeface_score:>13.6g}{reference_score:>13.6g}",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

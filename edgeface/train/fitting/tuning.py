"""Hyperparameter tuning with a genetic algorithm (GA)."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.heads import (
    GeneticMatcherHead,
    KernelMachineHead,
    NearestNeighborHead,
    NeighborHead,
    QuantizedVectors,
)
from edgeface.model.stages import L2Normalization
from edgeface.search.bits import decode_bit_fields
from edgeface.search.ga import GeneticAlgorithm
from edgeface.search.random_search import RandomSearch
from edgeface.search.runner import SearchAlgorithm, run_search
from edgeface.train.fitting.binary_problems import (
    MAX_VECTORS,
    MINED_NEGATIVE_COUNT,
    BinaryProblemBatch,
    add_mined_negatives,
    build_one_vs_nearest,
)
from edgeface.train.fitting.projections import compute_class_means
from edgeface.train.fitting.rvm import solve_anchored_rvm, solve_rvm_approximately
from edgeface.train.fitting.svm import solve_svm, solve_svm_approximately
from edgeface.train.fitting.validation import (
    ValidationFold,
    ValidationResult,
    assign_contiguous_groups,
    evaluate_candidates,
)

# "native" is the method's search algorithm; "random" and "none" are the ablation baselines.
type SearchStrategy = Literal["native", "random", "none"]
# Maps a Hyperparameters field to its choices, whose count is a power of two.
type SearchSpace = Mapping[str, Sequence[Any]]

SEARCH_STRATEGIES: dict[str, SearchStrategy] = {  # keyed by the value of `train --search`
    "default": "native",
    "random": "random",
    "none": "none",
}
SVM_COSTS = (2.0, 5.0, 10.0, 30.0)  # a lower cost biases the SVM toward majority classes
KERNEL_WIDTHS = (0.5, 0.6, 0.8, 1.0, 1.3, 1.7, 2.2, 2.8)  # squared distances are 0 to 4
_POPULATION_SIZE = 12


@dataclass(frozen=True)
class SearchSettings:
    """The user-configurable search parameters of a training run."""

    strategy: SearchStrategy = "native"
    max_evaluations: int | None = None  # evaluations per search; None selects the default
    seed: int = 0


@dataclass(frozen=True)
class Hyperparameters:
    """The hyperparameters of a head and of its input projection."""

    head: Literal["SVM", "RVM", "frog SVM", "GA matcher", "nearest neighbour"] = "SVM"
    shrinkage: float = 0.15
    vectors_per_person: int = 5  # the maximum number of prototypes
    cost: float = 10.0
    width: float = 1.0
    impostor_count: int = 0  # synthetic negatives, for classifiers that must reject impostors
    max_score_gain: float = 1.4  # see `CosineScale`; a safety limit, so never tuned

    @property
    def has_kernel(self) -> bool:
        """Whether `head` is an SVM or an RVM."""
        return self.head not in ("GA matcher", "nearest neighbour")

    @property
    def hard_negative_count(self) -> int:
        """The number of nearest negative vectors in each person's binary problem."""
        return 16 if self.vectors_per_person == 1 else 24

    def compute_prototypes(self, features: Array, labels: Array) -> tuple[Array, Array]:
        """Return the prototypes (normalised group means of `features`) and their sorted labels."""
        group_count = min(self.vectors_per_person, MAX_VECTORS // (int(labels.max()) + 1))
        group_keys, group_indices = np.unique(
            labels * group_count + assign_contiguous_groups(labels, group_count),
            return_inverse=True,
        )
        return L2Normalization()(
            compute_class_means(features, group_indices)
        ), group_keys // group_count

    def build_problems(self, features: Array, labels: Array) -> BinaryProblemBatch:
        """Build one binary problem per person from the prototypes of `features`."""
        return build_one_vs_nearest(
            *self.compute_prototypes(features, labels), self.hard_negative_count
        )

    def fit_kernel_head(self, features: Array, labels: Array) -> KernelMachineHead:
        """Fit the SVM or RVM head to `features` and `labels`, mining hard negatives once."""
        solver = solve_anchored_rvm if self.head == "RVM" else solve_svm
        vectors, prototype_labels = self.compute_prototypes(features, labels)
        problems = build_one_vs_nearest(vectors, prototype_labels, self.hard_negative_count)
        initial_head = problems.fit_head(solver, self.cost, self.width)
        return add_mined_negatives(problems, prototype_labels, initial_head).fit_head(
            solver, self.cost, self.width
        )

    def build_neighbor_head(
        self, vectors: Array, counts: Array, seed: int, search: SearchStrategy = "native"
    ) -> NeighborHead:
        """Return a `NeighborHead` with `counts` consecutive `vectors` per person."""
        codes, counts = QuantizedVectors.quantize_vectors(vectors), counts.astype(np.uint16)
        if self.head == "nearest neighbour":
            return NearestNeighborHead(codes, counts)
        return GeneticMatcherHead(
            codes,
            counts,
            generations=0 if search == "none" else 4,
            crossover_rate=0.5,
            mutation_rate=0.005,
            seed=seed,
            swap_whole_genes=True,
            selection=search == "native",
        )

    def estimate_head_bytes(self, labels: Array, dimensions: int) -> int:
        """Return an upper bound on the head's size in bytes, for `labels` and `dimensions`.

        The bound is loose for an RVM, which has about 2 terms per person.
        """
        counts = np.minimum(np.bincount(labels), self.vectors_per_person)
        term_count = int(counts.max()) + min(
            self.hard_negative_count + MINED_NEGATIVE_COUNT, int(counts.sum() - counts.min())
        )
        return int(counts.sum()) * dimensions + len(counts) * (4 * term_count + 8)

    def describe_head(self) -> str:
        """Return the head's type and hyperparameters, for a summary."""
        if not self.has_kernel:
            return self.head
        cost_text = "" if self.head == "RVM" else f"C {self.cost:g}, "
        return f"{self.head} ({cost_text}width {self.width:g})"


def cross_validate(
    candidates: Sequence[Hyperparameters],
    build_folds: Callable[[Hyperparameters], list[ValidationFold]],
) -> list[ValidationResult]:
    """Return the `ValidationResult` of each of `candidates`.

    Candidates that differ only in cost and width share their folds and one solver call.
    """
    batches = defaultdict(list)
    for candidate in dict.fromkeys(candidates):
        batches[replace(candidate, cost=1, width=1)].append(candidate)
    results: dict[Hyperparameters, ValidationResult] = {}
    for shared_hyperparameters, batch in batches.items():
        solver = (
            solve_rvm_approximately
            if shared_hyperparameters.head == "RVM"
            else solve_svm_approximately
        )
        costs, widths = np.array([(candidate.cost, candidate.width) for candidate in batch]).T
        results.update(
            zip(
                batch,
                evaluate_candidates(build_folds(shared_hyperparameters), solver, costs, widths),
                strict=True,
            )
        )
    return [results[candidate] for candidate in candidates]


def tune_hyperparameters(
    defaults: Hyperparameters,
    search_space: SearchSpace,
    compute_losses: Callable[[list[Hyperparameters]], Sequence[float]],
    *,
    seed: int,
    max_evaluations: int,
    search: SearchStrategy = "native",
) -> tuple[Hyperparameters, list[float]]:
    """Return the lowest-loss point of `search_space`, and the best fitness per generation."""
    bit_widths = [(len(choices) - 1).bit_length() for choices in search_space.values()]

    def decode_chromosome(chromosome: Array) -> Hyperparameters:
        fields = zip(search_space.items(), decode_bit_fields(chromosome, bit_widths), strict=True)
        values = {
            name: choices[round(float(fraction) * (len(choices) - 1))]
            for (name, choices), fraction in fields
        }
        hyperparameters = replace(defaults, **values)
        return (
            replace(hyperparameters, cost=defaults.cost)
            if hyperparameters.head == "RVM"
            else hyperparameters
        )

    algorithm: SearchAlgorithm = GeneticAlgorithm(sum(bit_widths), _POPULATION_SIZE)
    if search == "random":
        algorithm = RandomSearch.from_bit_count(sum(bit_widths), _POPULATION_SIZE)
    result = run_search(
        algorithm,
        lambda chromosomes: (
            -np.array(compute_losses([decode_chromosome(chromosome) for chromosome in chromosomes]))
        ),
        seed=seed,
        max_evaluations=max_evaluations,
        progress_label="tuning",
    )
    return decode_chromosome(result.best), result.history

"""Scoring heads. Each maps features to one similarity score per person."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Self

import msgspec
import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.evolution import EvolutionSchedule, evolve_populations
from edgeface.model.stages import ModelComponent, check_argument

PositiveFloat = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]
MAX_POPULATION_SIZE = 16
_BATCH_VALUES = 2**16


class QuantizedVectors(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, eq=False, dict=True
):
    """Row vectors, usually quantised to 8 bits: each value is `low + step * code`."""

    codes: Array
    low: Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]
    step: PositiveFloat

    def __post_init__(self) -> None:
        check_argument(
            self.codes.ndim == 2 and self.codes.dtype in (np.uint8, np.float32),
            "codes must be a 2-D uint8 or float32 array, "
            f"got {self.codes.dtype} {self.codes.shape}",
        )
        check_argument(self.codes.size, f"codes must not be empty, got shape {self.codes.shape}")

    @classmethod
    def quantize_vectors(cls, rows: Array) -> Self:
        """Quantise `rows` uniformly to 8 bits over their range."""
        low = float(rows.min())
        step = (float(rows.max()) - low) / 255 or 1.0
        return cls(np.rint((rows - low) / step).astype(np.uint8), low, step)

    @classmethod
    def from_unquantized_rows(cls, rows: Array) -> Self:
        """Wrap `rows` without quantisation."""
        return cls(rows, 0.0, 1.0)

    def dequantize_vectors(self) -> Array:
        """Return the vectors as float32."""
        values: Array = self.codes * np.float32(self.step) + np.float32(self.low)
        return values

    def _iter_batches(self) -> Iterator[Array]:
        """Yield `codes` as float32, in batches: a full copy would need four times their memory."""
        for codes in np.array_split(self.codes, self.codes.size // _BATCH_VALUES + 1):
            yield codes.astype(np.float32, copy=False)

    @cached_property
    def _squared_norms(self) -> Array:
        batches = (codes * self.step + self.low for codes in self._iter_batches())
        return np.concatenate([np.square(values).sum(axis=1) for values in batches])

    def compute_squared_distances(self, features: Array) -> Array:
        """Return the squared Euclidean distance from each row of `features` to each vector."""
        products = np.hstack([features @ codes.T for codes in self._iter_batches()])
        products = self.step * products + self.low * features.sum(axis=1, keepdims=True)
        return _convert_to_squared_distances(products, features, self._squared_norms)


def compute_squared_distances(rows: Array, columns: Array) -> Array:
    """Return pairwise squared Euclidean distances between the vectors `rows` and `columns`."""
    return _convert_to_squared_distances(rows @ columns.T, rows, np.square(columns).sum(axis=1))


def _convert_to_squared_distances(products: Array, rows: Array, squared_norms: Array) -> Array:
    norm_sums = np.square(rows).sum(axis=1)[:, None] + squared_norms
    return np.asarray(np.maximum(norm_sums - 2 * products, 0))


class NearestNeighborHead(ModelComponent, frozen=True, tag="nearest"):
    """Scores each person by the negated distance to their nearest vector.

    `counts` gives the number of consecutive `vectors` that belong to each person.
    """

    vectors: QuantizedVectors
    counts: Array

    def __post_init__(self) -> None:
        _check_counts(self.counts, self.vectors)

    @property
    def person_count(self) -> int:
        """The number of people that the head scores."""
        return len(self.counts)

    def compute_distances(self, features: Array) -> Array:
        """Return the distance from each row of `features` to each person's nearest vector."""
        distances = self.vectors.compute_squared_distances(features)
        return np.asarray(
            np.sqrt(np.minimum.reduceat(distances, _compute_start_indices(self.counts), axis=1))
        )

    def __call__(self, features: Array) -> Array:
        return -self.compute_distances(features)


class KernelMachineHead(ModelComponent, frozen=True, tag="machines"):
    """RBF-kernel SVMs or RVMs with shared vectors. The decision value of machine m is

        gain[m] * sum(weights[m] * exp(-|x - vectors[terms[m]]|^2 / width)) + bias[m].

    There is one machine per person (one-vs-rest) or, if `pairwise`, per pair (one-vs-one voting).
    """

    vectors: QuantizedVectors
    width: PositiveFloat
    terms: Array
    weights: Array
    gain: Array
    bias: Array
    person_count: Annotated[int, msgspec.Meta(ge=1, lt=2**16)] = msgspec.field(name="people")
    pairwise: bool = False

    def __post_init__(self) -> None:
        machine_count = (
            self.person_count * (self.person_count - 1) // 2 if self.pairwise else self.person_count
        )
        check_argument(
            self.bias.shape == self.gain.shape == (machine_count,),
            f"bias and gain must have shape ({machine_count},), "
            f"got bias.shape={self.bias.shape} and gain.shape={self.gain.shape}",
        )
        check_argument(
            self.terms.ndim == 2 and self.terms.dtype == np.uint16,
            f"terms must be a 2-D uint16 array, got {self.terms.dtype} {self.terms.shape}",
        )
        check_argument(
            self.terms.shape == self.weights.shape,
            f"weights must have shape {self.terms.shape}, got {self.weights.shape}",
        )
        check_argument(
            len(self.terms) == machine_count and self.terms.size,
            f"terms must have {machine_count} non-empty rows, got shape {self.terms.shape}",
        )
        check_argument(
            self.terms.max() < len(self.vectors.codes),
            f"terms must be below the vector count {len(self.vectors.codes)}, "
            f"got {self.terms.max()}",
        )

    def compute_decision_values(self, features: Array) -> Array:
        """Return the decision values, with one row per input and one column per machine."""
        kernel = np.exp(self.vectors.compute_squared_distances(features) / -self.width)
        weighted_sums = np.einsum(
            "nmt,mt->nm", kernel[:, self.terms], self.weights.astype(np.float32)
        )
        return np.asarray(weighted_sums * self.gain + self.bias)

    def __call__(self, features: Array) -> Array:
        decisions = self.compute_decision_values(features)
        if not self.pairwise:
            return decisions
        first_indices, second_indices = np.triu_indices(self.person_count, 1)
        pairwise_decisions = np.zeros(
            (len(features), self.person_count, self.person_count), np.float32
        )
        (
            pairwise_decisions[:, first_indices, second_indices],
            pairwise_decisions[:, second_indices, first_indices],
        ) = decisions, -decisions
        # One-vs-one voting. The tanh term is less than one vote, so it only breaks ties.
        return np.asarray(
            (pairwise_decisions > 0).sum(axis=2) + np.tanh(pairwise_decisions).mean(axis=2) / 2
        )


class GeneticMatcherHead(ModelComponent, frozen=True, tag="evolving"):
    """Evolves each person's vectors toward the probe with a genetic algorithm.

    The score is the negated remaining distance, divided by the probe's norm. Every probe and person
    uses the same random numbers, so a probe's score is independent of the other probes.
    """

    vectors: QuantizedVectors
    counts: Array
    generations: Annotated[int, msgspec.Meta(ge=0, le=32)]
    crossover_rate: Probability = msgspec.field(name="crossover")
    mutation_rate: Probability = msgspec.field(name="mutation")
    seed: Annotated[int, msgspec.Meta(ge=0)]
    # Crossover swaps whole genes, instead of splitting their bits as the paper does.
    swap_whole_genes: bool = msgspec.field(name="whole_genes", default=False)
    selection: bool = True  # if False, parents are always drawn from the initial population

    def __post_init__(self) -> None:
        _check_counts(self.counts, self.vectors)
        check_argument(
            self.vectors.codes.dtype == np.uint8,
            f"vectors.codes must be uint8, got {self.vectors.codes.dtype}",
        )
        check_argument(
            self.counts.max() <= MAX_POPULATION_SIZE,
            f"counts must be at most {MAX_POPULATION_SIZE}, got {self.counts.max()}",
        )
        check_argument(
            self.vectors.codes.shape[1] <= 2**16,
            f"vectors.codes: a chromosome must have at most {2**16} genes, "
            f"got {self.vectors.codes.shape[1]}",
        )
        check_argument(
            self.person_count * self.vectors.codes.shape[1] <= 2**22,
            f"person_count times the gene count must be at most {2**22}, "
            f"got {self.person_count} x {self.vectors.codes.shape[1]}",
        )

    @property
    def person_count(self) -> int:
        """The number of people that the head scores."""
        return len(self.counts)

    @property
    def population_size(self) -> int:
        """The largest of `counts`, rounded up to an even number for crossover."""
        return int(self.counts.max() + 1) // 2 * 2

    def draw_schedule(self) -> EvolutionSchedule:
        """Draw the random choices of every generation from `seed`."""
        rng, size = np.random.default_rng(self.seed), self.population_size
        gene_count = self.vectors.codes.shape[1]
        pair_shape = (self.generations, size // 2, gene_count)
        tail_masks = (
            np.uint8(255)
            if self.swap_whole_genes
            else np.uint8(255) >> rng.integers(1, 8, pair_shape, np.uint8)
        )
        crossover_masks = tail_masks * (rng.random(pair_shape, np.float32) < self.crossover_rate)
        mutation_masks = np.uint8(1) << rng.integers(
            0, 8, (self.generations, size, gene_count), np.uint8
        )
        mutation_masks *= rng.random(mutation_masks.shape, np.float32) < self.mutation_rate
        # Select parents uniformly, as in the paper's roulette-wheel selection with equal weights.
        parent_indices = rng.integers(size, size=(self.generations, size))
        return EvolutionSchedule(parent_indices, crossover_masks, mutation_masks)

    def compute_distances(self, features: Array, max_generations: int | None = None) -> Array:
        """Return the minimum distance from each row of `features` to each evolved population.

        `max_generations` stops the evolution early.
        """
        # Repeat each person's vectors cyclically up to `population_size`.
        vector_indices = (
            _compute_start_indices(self.counts)[:, None]
            + np.arange(self.population_size) % self.counts[:, None]
        )
        min_distances = evolve_populations(
            self.vectors.codes[vector_indices],
            (features - self.vectors.low) / self.vectors.step,
            EvolutionSchedule(*(choices[:max_generations] for choices in self.draw_schedule())),
            selection=self.selection,
        )
        return np.asarray(min_distances * self.vectors.step)

    def __call__(self, features: Array) -> Array:
        probe_norms = np.maximum(np.linalg.norm(features, axis=1, keepdims=True), self.vectors.step)
        return np.asarray(-self.compute_distances(features) / probe_norms)


def _check_counts(counts: Array, vectors: QuantizedVectors) -> None:
    check_argument(
        counts.ndim == 1 and counts.dtype == np.uint16 and counts.all(),
        "counts must be a 1-D uint16 array without zeros, "
        f"got {counts.dtype} {counts.shape} with {counts.size - np.count_nonzero(counts)} zeros",
    )
    check_argument(
        counts.sum(dtype=np.int64) == len(vectors.codes),
        f"counts must sum to the vector count {len(vectors.codes)}, "
        f"got {counts.sum(dtype=np.int64)}",
    )


def _compute_start_indices(counts: Array) -> Array:
    return np.asarray(np.cumsum(counts, dtype=np.intp) - counts)


NeighborHead = NearestNeighborHead | GeneticMatcherHead
Head = NearestNeighborHead | KernelMachineHead | GeneticMatcherHead

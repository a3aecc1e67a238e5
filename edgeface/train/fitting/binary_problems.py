"""Reduction of multiclass classification to a batch of binary problems for kernel solvers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.heads import KernelMachineHead, QuantizedVectors, compute_squared_distances

# (kernels, signs, costs) -> (weights, biases), for several candidate settings at once:
#   kernels (candidates, groups, size, size)      signs (groups, machines, size)
#   weights (candidates, groups, machines, size)  biases (candidates, groups, machines)
type KernelSolver = Callable[[Array, Array, Array], tuple[Array, Array]]
MINED_NEGATIVE_COUNT = 4
MAX_VECTORS = 2**16  # a head stores vector indices as uint16
_MAX_MINING_CANDIDATES = 1500
_MAX_GATHERED_VALUES = 2**22  # maximum vector elements that one batch of groups copies


@dataclass(frozen=True)
class BinaryProblemBatch:
    """Binary problems in groups. The machines of a group share vectors and a kernel matrix."""

    vectors: Array
    vector_indices: Array  # (groups, size): rows of `vectors`
    signs: Array  # (groups, machines, size): 1 or -1, and 0 for padding
    person_count: int
    pairwise: bool = False

    @cached_property
    def _squared_distances(self) -> Array:
        batch_count = self.vector_indices.size * self.vectors.shape[1] // _MAX_GATHERED_VALUES + 1
        batches = []
        for vector_indices in np.array_split(self.vector_indices, batch_count):
            rows = self.vectors[vector_indices]
            squared_norms = np.vecdot(rows, rows)
            norm_sums = squared_norms[:, :, None] + squared_norms[:, None]
            batches.append(np.maximum(norm_sums - 2 * rows @ rows.mT, 0))
        return np.concatenate(batches)

    def compute_kernels(self, widths: Array) -> Array:
        """Return the RBF kernel matrices for `widths`, shape (widths, groups, size, size)."""
        return compute_rbf_kernels(self._squared_distances, widths)

    def compute_decision_values(
        self, weights: Array, biases: Array, widths: Array, probes: Array
    ) -> Array:
        """Return the decision values of `probes`, with shape (candidates, probes, machines)."""
        group_count, machine_count, _ = self.signs.shape
        dense_weights = np.zeros(
            (len(weights), group_count * machine_count, len(self.vectors)), np.float32
        )
        group, machine, slot = np.nonzero(self.signs)
        rows, columns = group * machine_count + machine, self.vector_indices[group, slot]
        dense_weights[:, rows, columns] = weights[:, group, machine, slot]
        kernels = compute_rbf_kernels(compute_squared_distances(probes, self.vectors), widths)
        return np.asarray(kernels @ dense_weights.mT + biases.reshape(len(weights), 1, -1))

    def fit_head(
        self, solver: KernelSolver, cost: float, width: float, *, exact: bool = False
    ) -> KernelMachineHead:
        """Solve for one `cost` and `width`, and return a head with only the non-zero terms.

        Unless `exact`, vectors are stored in 8 bits and weights in 16 bits.
        """
        kernels = self.compute_kernels(np.array([width])).astype(np.float64)
        weights, biases = solver(kernels, self.signs, np.array([cost]))
        return self.build_head(weights, biases, width, exact=exact)

    def build_head(
        self, weights: Array, biases: Array, width: float, *, exact: bool = False
    ) -> KernelMachineHead:
        """Return the head for a solver's `weights` and `biases`. `exact` is as in `fit_head`."""
        terms = np.broadcast_to(self.vector_indices[:, None], self.signs.shape).reshape(
            biases.size, -1
        )
        weights = weights.reshape(terms.shape)
        gain = np.maximum(np.abs(weights).max(axis=1), 1e-12)
        weights = (weights / gain[:, None]).astype(np.float32 if exact else np.float16)
        order = np.argsort(weights == 0, axis=1, kind="stable")
        order = order[:, : max(1, np.count_nonzero(weights, axis=1).max())]
        terms, weights = np.take_along_axis(terms, order, 1), np.take_along_axis(weights, order, 1)
        padding_index = terms.flat[np.abs(weights).argmax()]
        support_indices, terms = np.unique(
            np.where(weights != 0, terms, padding_index), return_inverse=True
        )
        return KernelMachineHead(
            (
                QuantizedVectors.from_unquantized_rows
                if exact
                else QuantizedVectors.quantize_vectors
            )(self.vectors[support_indices]),
            float(width),
            terms.reshape(weights.shape).astype(np.uint16),
            weights,
            gain.astype(np.float32),
            biases.ravel().astype(np.float32),
            self.person_count,
            self.pairwise,
        )


def compute_rbf_kernels(squared_distances: Array, widths: Array) -> Array:
    """Return exp(-squared_distances / width) for each of `widths`.

    The exponent is clamped to avoid slow arithmetic on denormal numbers.
    """
    exponents = np.multiply.outer(-1 / widths.astype(np.float32), squared_distances)
    return np.asarray(np.exp(np.maximum(exponents, -20, out=exponents), out=exponents))


def build_one_vs_rest(vectors: Array, labels: Array) -> BinaryProblemBatch:
    """Build one problem per person in `labels`, with all other `vectors` as negatives."""
    person_count = int(labels.max()) + 1
    signs = np.where(labels == np.arange(person_count)[:, None], 1, -1).astype(np.float32)
    return BinaryProblemBatch(vectors, np.arange(len(labels))[None], signs[None], person_count)


def build_one_vs_nearest(vectors: Array, labels: Array, negative_count: int) -> BinaryProblemBatch:
    """Build one problem per person, with the `negative_count` nearest other vectors as negatives.

    `negative_count` bounds the problem size, so solver time is linear in the number of people.
    """
    person_rows, valid_mask = group_rows_by_person(labels)
    negative_count = min(negative_count, len(labels) - int(valid_mask.sum(axis=1).min()))
    centroids = (vectors[person_rows] * valid_mask[..., None]).sum(axis=1) / valid_mask.sum(
        axis=1, keepdims=True
    )
    nearest_batches = []
    for batch_labels in np.array_split(np.arange(len(person_rows)), len(person_rows) // 256 + 1):
        squared_distances = compute_squared_distances(centroids[batch_labels], vectors)
        squared_distances[labels == batch_labels[:, None]] = np.inf
        nearest_batches.append(
            np.argpartition(squared_distances, negative_count - 1, axis=1)[
                :, :negative_count
            ].copy()
        )
    negative_rows = np.concatenate(nearest_batches)
    signs = np.hstack(
        [valid_mask, np.where(labels[negative_rows] == labels[person_rows[:, :1]], 0, -1)]
    )
    return BinaryProblemBatch(
        vectors,
        np.hstack([person_rows, negative_rows]),
        signs[:, None].astype(np.float32),
        len(person_rows),
    )


def add_mined_negatives(
    problems: BinaryProblemBatch, labels: Array, head: KernelMachineHead
) -> BinaryProblemBatch:
    """Add the unused negatives that `head` scores highest to each problem (hard negative mining).

    In a large gallery, the nearest negatives alone do not represent the other people.
    """
    step = -(-len(labels) // _MAX_MINING_CANDIDATES)
    candidate_rows = np.arange(0, len(labels), step)
    batches = np.array_split(problems.vectors[candidate_rows], len(candidate_rows) // 64 + 1)
    scores = np.concatenate([head(batch) for batch in batches]).T
    scores[labels[candidate_rows] == np.arange(problems.person_count)[:, None]] = -np.inf
    person, slot = np.nonzero(problems.vector_indices % step == 0)
    scores[person, problems.vector_indices[person, slot] // step] = -np.inf
    hardest_indices = np.argpartition(
        -scores, min(MINED_NEGATIVE_COUNT, len(candidate_rows)) - 1, axis=1
    )[:, :MINED_NEGATIVE_COUNT]
    signs = -np.isfinite(np.take_along_axis(scores, hardest_indices, 1)).astype(np.float32)
    return replace(
        problems,
        vector_indices=np.hstack([problems.vector_indices, candidate_rows[hardest_indices]]),
        signs=np.concatenate([problems.signs, signs[:, None]], axis=2),
    )


def build_one_vs_one(vectors: Array, labels: Array) -> BinaryProblemBatch:
    """Build one binary problem from `vectors` for each pair of people in `labels`."""
    person_rows, valid_mask = group_rows_by_person(labels)
    first_labels, second_labels = np.triu_indices(len(person_rows), 1)
    pair_rows = np.hstack([person_rows[first_labels], person_rows[second_labels]])
    signs = np.hstack([valid_mask[first_labels], -valid_mask[second_labels]])
    return BinaryProblemBatch(vectors, pair_rows, signs[:, None], len(person_rows), pairwise=True)


def group_rows_by_person(labels: Array) -> tuple[Array, Array]:
    """Return each person's row indices in `labels`, padded, and a mask that is 0 on padding."""
    counts = np.bincount(labels)[:, None]
    slots = np.arange(counts.max())
    starts = np.cumsum(counts, axis=0) - counts
    rows = np.argsort(labels, kind="stable")[starts + slots % counts]
    return rows, (slots < counts).astype(np.float32)

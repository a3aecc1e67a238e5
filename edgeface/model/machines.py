"""One classifier per person, calibrated to the cosine scale."""

from collections.abc import Sequence
from typing import Literal, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from edgeface.common.arrays import Array
from edgeface.model.heads import (
    GeneticMatcherHead,
    Head,
    KernelMachineHead,
    NearestNeighborHead,
    NeighborHead,
)
from edgeface.model.stages import check_argument

type MachineType = Literal["svm", "rvm", "nearest", "evolving"]

_HEAD_CLASSES: dict[MachineType, type[Head]] = {
    "svm": KernelMachineHead,
    "rvm": KernelMachineHead,
    "nearest": NearestNeighborHead,
    "evolving": GeneticMatcherHead,
}


class CalibratedMachines(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, eq=False
):
    """Per-person classifiers whose scores replace the cosine similarities to the templates.

    A score has the same false match rate as an equal cosine to the person's template, so the cohort
    offsets and the margin of the gallery apply unchanged.
    """

    type: MachineType
    head: Head
    threshold: float
    single_sample_threshold: float
    # Only for a `NeighborHead`: rows of per-person gains and biases, from similarity to score.
    calibration: Array | None = None

    def __post_init__(self) -> None:
        head, expected_class = self.head, _HEAD_CLASSES[self.type]
        check_argument(
            isinstance(head, expected_class),
            f"head must be a {expected_class.__name__} for type {self.type!r}, "
            f"got {type(head).__name__}",
        )
        expected_shape: tuple[int, int] | None = None
        if isinstance(head, KernelMachineHead):
            check_argument(
                not head.pairwise, "head must have one machine per person, got pairwise=True"
            )
        else:
            expected_shape = (2, head.person_count)
            check_argument(
                head.counts.min() == head.counts.max() and head.counts[0] % 2 == 0,
                "head.counts must all be one even number, "
                f"got {head.counts.min()} to {head.counts.max()}",
            )
        shape = getattr(self.calibration, "shape", None)
        check_argument(
            shape == expected_shape, f"calibration must have shape {expected_shape}, got {shape}"
        )
        check_argument(
            0 < self.threshold <= self.single_sample_threshold,
            "thresholds must satisfy 0 < threshold <= single_sample_threshold, "
            f"got threshold={self.threshold} and "
            f"single_sample_threshold={self.single_sample_threshold}",
        )

    def compute_scores(self, embeddings: Array) -> Array:
        """Return scores of at most 1, with one row per embedding and one column per person."""
        head = self.head
        if isinstance(head, KernelMachineHead):
            norm_factors = compute_norm_factors(embeddings, head.width)[:, None]
            kernel_sums = head.compute_decision_values(embeddings) - head.bias
            scores = kernel_sums * norm_factors + head.bias
        else:
            assert self.calibration is not None
            gain, bias = self.calibration
            scores = compute_similarities(head, embeddings) * gain + bias
        return np.asarray(np.minimum(scores, 1), np.float32)

    def select_people(self, person_indices: Sequence[int]) -> Self:
        """Return the machines of `person_indices`, with only their vectors and the same scores."""
        indices = list(person_indices)
        calibration = None if self.calibration is None else self.calibration[:, indices]
        return replace(self, head=select_head_people(self.head, indices), calibration=calibration)


def select_head_people[HeadType: Head](head: HeadType, person_indices: list[int]) -> HeadType:
    """Return `head` for `person_indices` only. A `NeighborHead` must have equal `counts`."""
    codes = head.vectors.codes
    if isinstance(head, KernelMachineHead):
        vector_indices, terms = np.unique(head.terms[person_indices], return_inverse=True)
        return replace(
            head,
            vectors=replace(head.vectors, codes=codes[vector_indices]),
            terms=terms.astype(np.uint16),
            weights=head.weights[person_indices],
            gain=head.gain[person_indices],
            bias=head.bias[person_indices],
            person_count=len(person_indices),
        )
    selected_codes = np.concatenate(
        codes.reshape(head.person_count, -1, codes.shape[1])[person_indices]
    )
    return replace(
        head,
        vectors=replace(head.vectors, codes=selected_codes),
        counts=head.counts[person_indices],
    )


def compute_similarities(head: NeighborHead, embeddings: Array) -> Array:
    """Convert the distances of `head` to dot products, as if its vectors had unit norm.

    Unlike a distance, the result does not improve when pooling reduces the norm of `embeddings`.
    """
    squared_norms = np.vecdot(embeddings, embeddings)[:, None]
    return np.asarray((1 + squared_norms - np.square(head.compute_distances(embeddings))) / 2)


def compute_norm_factors(embeddings: Array, width: float) -> Array:
    """Return the factors that make RBF kernels of `embeddings` depend only on dot products.

    A pooled embedding has a norm below 1, which reduces all distances. Without this correction,
    its score would exceed the mean score of its samples.
    """
    return np.asarray(np.exp((np.vecdot(embeddings, embeddings) - 1) / width))

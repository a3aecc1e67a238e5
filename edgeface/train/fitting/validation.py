"""Cross-validation on training faces."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from edgeface.common.arrays import Array
from edgeface.train.fitting.binary_problems import BinaryProblemBatch, KernelSolver


def compute_within_class_indices(labels: Array) -> Array:
    """Return each face's index among the faces with the same value in `labels`."""
    counts = np.bincount(labels)
    order = np.argsort(labels, kind="stable")
    indices = np.empty(len(labels), int)
    indices[order] = np.arange(len(labels)) - (np.cumsum(counts) - counts)[labels[order]]
    return indices


def assign_contiguous_groups(labels: Array, group_count: int) -> Array:
    """Assign each person's faces to `group_count` contiguous groups, and return the indices.

    Adjacent faces are often near duplicates, so they stay in the same group.
    """
    return np.asarray(
        compute_within_class_indices(labels) * group_count // np.bincount(labels)[labels]
    )


def make_validation_masks(labels: Array, fold_count: int) -> list[Array]:
    """Return `fold_count` held-out masks. Each value in `labels` must occur at least twice."""
    fold_indices = assign_contiguous_groups(labels, fold_count)
    return [fold_indices == fold_index for fold_index in np.unique(fold_indices)]


def subsample_gallery(
    labels: Array, max_people: int, max_faces_per_person: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the row indices and renumbered `labels` of up to `max_people` random people.

    The subset is empty unless two people have at least two faces. People with one face are
    excluded: they are never probes, so a search would learn never to predict them.
    """
    eligible_labels = rng.permutation(np.flatnonzero(np.bincount(labels) > 1))
    selected_labels = eligible_labels[: max_people if len(eligible_labels) > 1 else 0]
    rows = np.flatnonzero(
        np.isin(labels, selected_labels) & make_evenly_spaced_mask(labels, max_faces_per_person)
    )
    return rows, np.unique(labels[rows], return_inverse=True)[1]


def make_evenly_spaced_mask(labels: Array, max_faces_per_person: int) -> Array:
    """Return a mask of at most `max_faces_per_person` evenly spaced faces of each person."""
    return np.asarray(
        compute_within_class_indices(labels) * max_faces_per_person % np.bincount(labels)[labels]
        < max_faces_per_person
    )


@dataclass(frozen=True)
class ValidationFold:
    """The training problems and held-out probes of one fold."""

    problems: BinaryProblemBatch
    probes: Array
    probe_labels: Array


@dataclass(frozen=True)
class ValidationResult:
    """The margin and rank of the true person for each held-out face."""

    margins: Array  # the mated score minus the best non-mated score
    ranks: Array  # 1 is best; a tie counts as an error

    @classmethod
    def from_scores(cls, scores: Array, true_labels: Array) -> Self:
        """Create the result from `scores`, with shape (probes, people)."""
        mated_scores = np.take_along_axis(scores, true_labels[:, None], 1)
        non_mated_scores = np.where(
            true_labels[:, None] == np.arange(scores.shape[1]), -np.inf, scores
        )
        return cls(
            mated_scores[:, 0] - non_mated_scores.max(axis=1), (scores >= mated_scores).sum(axis=1)
        )

    @property
    def error_mask(self) -> Array:
        """True for each probe whose true person is not ranked first."""
        return self.ranks > 1

    def compute_loss(self) -> float:
        """Return the mean log rank, with the soft error as a tie-breaker.

        Ranks are comparable across kernels, whose score distributions differ.
        """
        return float(np.log(self.ranks).mean() + 0.02 * compute_soft_error(self.margins))


def evaluate_candidates(
    folds: list[ValidationFold], solver: KernelSolver, costs: Array, widths: Array
) -> list[ValidationResult]:
    """Return the cross-validation result of each pair of `costs` and `widths`."""
    scores = []
    for fold in folds:
        problems = fold.problems
        weights, biases = solver(problems.compute_kernels(widths), problems.signs, costs)
        scores.append(problems.compute_decision_values(weights, biases, widths, fold.probes))
    true_labels = np.concatenate([fold.probe_labels for fold in folds])
    return [
        ValidationResult.from_scores(candidate_scores, true_labels)
        for candidate_scores in np.concatenate(scores, axis=1)
    ]


def compute_soft_error(margins: Array) -> Array:
    """Return a sigmoid-smoothed error rate over the last axis of `margins`.

    Unlike an error count, it distinguishes between candidates that make no errors.
    """
    temperature = np.maximum(np.abs(margins).mean(axis=-1, keepdims=True), 1e-12) / 3
    return np.asarray((1 - np.tanh(margins / temperature)).mean(axis=-1) / 2)

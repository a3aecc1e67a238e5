"""Fits one classifier per person, against the other people and synthetic impostors.

With an SVM, this is template adaptation (Crosswhite et al., arXiv:1603.03958).
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.heads import KernelMachineHead, NeighborHead
from edgeface.model.stages import L2Normalization
from edgeface.train.fitting.binary_problems import (
    BinaryProblemBatch,
    KernelSolver,
    group_rows_by_person,
)
from edgeface.train.fitting.neighbor_scale import (
    CENTRAL_SAMPLE_COUNT,
    TAIL_SAMPLE_COUNT,
    NeighborScale,
)
from edgeface.train.fitting.projections import compute_class_means, compute_matrix_power
from edgeface.train.fitting.rvm import solve_anchored_rvm
from edgeface.train.fitting.score_scale import CosineScale
from edgeface.train.fitting.sfla_solver import SflaSolver
from edgeface.train.fitting.svm import solve_svm
from edgeface.train.fitting.tuning import Hyperparameters
from edgeface.train.fitting.validation import compute_within_class_indices

_METADATA_BYTES = 600
_FOLD_COUNT = 3
# Per machine: the nearest vectors of other people and synthetic impostors. An RVM prunes nearly all
# negatives, and its solver's time is cubic in their count.
_SVM_NEGATIVE_COUNT, _RVM_NEGATIVE_COUNT = 64, 16
_BATCH_PEOPLE = 256


@dataclass(frozen=True, eq=False)
class ImpostorMixture:
    """A Gaussian mixture of impostor embeddings, with equal weights and a tied covariance."""

    means: Array
    covariance: Array

    def sample_embeddings(self, count: int, seed: int) -> Array:
        """Return `count` unit embeddings. A smaller `count` returns a prefix of a larger one."""
        deviations = _sample_deviations(self._covariance_root, count, seed)
        rows = self.means[np.arange(count) % len(self.means)] + deviations
        return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.float32)

    @cached_property
    def mean_and_covariance(self) -> tuple[Array, Array]:
        """The mean and the covariance of the whole mixture."""
        return self.means.mean(axis=0), self.covariance + np.cov(self.means.T, bias=True)

    @cached_property
    def _covariance_root(self) -> Array:
        return compute_matrix_power(self.covariance, 0.5)


def _sample_deviations(covariance_root: Array, count: int, seed: int) -> Array:
    noise = np.random.default_rng(seed).standard_normal((count, len(covariance_root)))
    return np.asarray(noise @ covariance_root)


@dataclass(frozen=True, eq=False)
class MachineTrainingSet:
    """Unit embeddings of enrolled faces, sorted by label, and the model of their impostors."""

    embeddings: Array
    labels: Array
    impostors: ImpostorMixture
    # Two people whose templates' cosine reaches `duplicate_threshold` are not used as each other's
    # negatives, so that a probe that matches both is rejected as ambiguous.
    duplicate_threshold: float
    seed: int

    def fit_scale(self, hyperparameters: Hyperparameters) -> CosineScale | NeighborScale:
        """Fit per-person machines, and the map from their scores to cosines."""
        templates = L2Normalization()(compute_class_means(self.embeddings, self.labels))
        mean, covariance = self.impostors.mean_and_covariance
        if hyperparameters.has_kernel:
            head = self._fit_kernel_head(hyperparameters, templates)
            return CosineScale(
                "rvm" if hyperparameters.head == "RVM" else "svm",
                head,
                templates,
                mean,
                covariance,
                hyperparameters.max_score_gain,
            )
        deviations = _sample_deviations(
            compute_matrix_power(covariance, 0.5),
            CENTRAL_SAMPLE_COUNT + TAIL_SAMPLE_COUNT,
            self.seed,
        )
        neighbor_head = self._build_neighbor_head(hyperparameters, templates)
        return NeighborScale(neighbor_head, templates, mean, covariance, deviations)

    def compute_mated_scores(self, hyperparameters: Hyperparameters, probes: Array) -> Array:
        """Return each face's cross-validated score; NaN for a person's only face.

        `probes` has one row per row of `embeddings`.
        """
        scores = np.full(len(self.labels), np.nan)
        folds = compute_within_class_indices(self.labels) % _FOLD_COUNT
        folds[np.bincount(self.labels)[self.labels] == 1] = -1
        for fold in np.unique(folds[folds >= 0]):
            held_out = folds == fold
            scale = replace(
                self, embeddings=self.embeddings[~held_out], labels=self.labels[~held_out]
            ).fit_scale(hyperparameters)
            scores[held_out] = scale.compute_cosines(probes[held_out])[
                np.arange(held_out.sum()), self.labels[held_out]
            ]
        return scores

    def _compute_positives(
        self, hyperparameters: Hyperparameters, templates: Array
    ) -> tuple[Array, Array]:
        """Return the positive training vectors of all people, and their labels.

        Only non-SVM heads include `templates`: they use single vectors, and a single photo matches
        worse than the template. An SVM's weighted sum of prototypes already approximates it.
        """
        prototypes, labels = hyperparameters.compute_prototypes(self.embeddings, self.labels)
        if hyperparameters.head in ("SVM", "frog SVM"):
            return prototypes, labels
        is_distinct = np.bincount(labels)[labels] > 1  # a person's only prototype is the template
        return (
            np.concatenate([templates, prototypes[is_distinct]]),
            np.concatenate([np.arange(len(templates)), labels[is_distinct]]),
        )

    def _build_neighbor_head(
        self, hyperparameters: Hyperparameters, templates: Array
    ) -> NeighborHead:
        vectors, labels = self._compute_positives(hyperparameters, templates)
        rows = group_rows_by_person(labels)[0]
        if rows.shape[1] % 2:
            rows = np.hstack([rows, rows[:, :1]])
        counts = np.full(len(rows), rows.shape[1])
        return hyperparameters.build_neighbor_head(vectors[rows.ravel()], counts, self.seed)

    def _fit_kernel_head(
        self, hyperparameters: Hyperparameters, templates: Array
    ) -> KernelMachineHead:
        positives, labels = self._compute_positives(hyperparameters, templates)
        synthetic = self.impostors.sample_embeddings(hyperparameters.impostor_count, self.seed)
        vectors = np.concatenate([positives, synthetic])
        negative_count = min(_get_negative_count(hyperparameters), len(vectors))
        negative_batches, mask_batches = [], []
        for start in range(0, len(templates), _BATCH_PEOPLE):
            batch = templates[start : start + _BATCH_PEOPLE]
            is_candidate = batch @ templates.T < self.duplicate_threshold
            np.fill_diagonal(is_candidate[:, start:], False)
            similarities = batch @ vectors.T
            similarities[:, : len(labels)][~is_candidate[:, labels]] = -np.inf
            rows = np.argpartition(-similarities, negative_count - 1)[:, :negative_count].copy()
            negative_batches.append(rows)
            mask_batches.append(np.isfinite(np.take_along_axis(similarities, rows, 1)))
        positive_rows, positive_mask = group_rows_by_person(labels)
        signs = np.hstack([positive_mask, -1 * np.concatenate(mask_batches)]).astype(np.float32)
        problems = BinaryProblemBatch(
            vectors,
            np.hstack([positive_rows, np.concatenate(negative_batches)]),
            signs[:, None],
            len(templates),
        )
        solver = partial(_solve_in_batches, self._create_solver(hyperparameters))
        return problems.fit_head(solver, hyperparameters.cost, hyperparameters.width)

    def _create_solver(self, hyperparameters: Hyperparameters) -> KernelSolver:
        if hyperparameters.head == "frog SVM":
            return SflaSolver("improved", self.seed)
        return solve_anchored_rvm if hyperparameters.head == "RVM" else solve_svm


def _solve_in_batches(
    solver: KernelSolver, kernels: Array, signs: Array, costs: Array
) -> tuple[Array, Array]:
    """Run `solver` on `_BATCH_PEOPLE` people at a time, to bound its memory."""
    batches = (
        np.s_[start : start + _BATCH_PEOPLE] for start in range(0, len(signs), _BATCH_PEOPLE)
    )
    weights, biases = zip(
        *(solver(kernels[:, batch], signs[batch], costs) for batch in batches), strict=True
    )
    return np.concatenate(weights, axis=1), np.concatenate(biases, axis=1)


def _get_negative_count(hyperparameters: Hyperparameters) -> int:
    return _RVM_NEGATIVE_COUNT if hyperparameters.head == "RVM" else _SVM_NEGATIVE_COUNT


def estimate_machine_bytes(hyperparameters: Hyperparameters, counts: Array, dimensions: int) -> int:
    """Estimate the machines' bytes, given per-person face `counts`.

    The result is an upper bound, except for an RVM, where it is a lower bound (one vector each).
    """
    prototype_counts = np.minimum(counts, hyperparameters.vectors_per_person)
    if hyperparameters.head == "RVM":
        vector_count, term_count = len(counts), 1
    elif hyperparameters.has_kernel:
        vector_count = int(prototype_counts.sum()) + hyperparameters.impostor_count
        term_count = min(int(prototype_counts.max()) + _SVM_NEGATIVE_COUNT, vector_count)
    else:
        vector_count, term_count = len(counts) * (int(prototype_counts.max()) // 2 * 2 + 2), 1
    return _METADATA_BYTES + vector_count * dimensions + len(counts) * (4 * term_count + 8)

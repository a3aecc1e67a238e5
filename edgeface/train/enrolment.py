"""The enrolled faces of all people, and their mated and non-mated scores."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.cohorts import CohortModel
from edgeface.model.gallery import quantize_templates
from edgeface.model.stages import L2Normalization
from edgeface.train.dataset.faces import EnrolmentCandidate

_BATCH_ROWS = 512
_MAX_NON_MATED_PAIRS = 2_000_000


class EnrolmentSet:
    """The enrolled faces, one row each and sorted by person, and one template per person."""

    def __init__(self, faces_by_person: Sequence[Sequence[EnrolmentCandidate]]) -> None:
        self.faces = [face for person_faces in faces_by_person for face in person_faces]
        self.counts = np.array([len(person_faces) for person_faces in faces_by_person])
        self.labels = np.repeat(np.arange(len(faces_by_person)), self.counts)
        self.embeddings = np.array([face.embedding for face in self.faces])
        self.mirror_averaged_embeddings = np.array(
            [face.mirror_averaged_embedding for face in self.faces]
        )
        self._sums = self._sum_by_person(self.mirror_averaged_embeddings)
        self.quantized_templates = quantize_templates(self._sums)
        self.templates = L2Normalization()(self.quantized_templates)

    @cached_property
    def mated_scores(self) -> Array:
        """Each face's leave-one-out score against its person; NaN for a person's only face."""
        leave_one_out_templates = L2Normalization()(
            self._sums[self.labels] - self.mirror_averaged_embeddings
        )
        scores = (leave_one_out_templates * self.embeddings).sum(axis=1)
        mated_scores: Array = np.where(self.counts[self.labels] > 1, scores, np.nan)
        return mated_scores

    @cached_property
    def mean_mated_score(self) -> float | None:
        """The mean cosine between two faces of one person, or None if no person has two."""
        scores = self.person_mated_scores[self.counts > 1]
        return float(scores.mean()) if len(scores) else None

    @cached_property
    def person_mated_scores(self) -> Array:
        """Each person's mean cosine between two of their faces; 1 for a person with one face."""
        squared_norms = np.square(self._sum_by_person(self.embeddings)).sum(axis=1)
        pair_counts = np.maximum(self.counts * (self.counts - 1), 1)
        return np.asarray(np.where(self.counts > 1, (squared_norms - self.counts) / pair_counts, 1))

    def find_best_non_mated(
        self, embeddings: Array, labels: Array, offsets: Array | float = 0.0
    ) -> tuple[Array, Array]:
        """Return the best non-mated index and score (minus `offsets`) for each of `embeddings`."""
        best_labels, best_scores = np.zeros(len(labels), int), np.zeros(len(labels))
        for start in range(0, len(labels), _BATCH_ROWS):
            rows = np.s_[start : start + _BATCH_ROWS]
            scores = embeddings[rows] @ self.templates.T - offsets
            scores[labels[rows, None] == np.arange(len(self.templates))] = -1
            best_labels[rows], best_scores[rows] = scores.argmax(axis=1), scores.max(axis=1)
        return best_labels, best_scores

    def compute_non_mated_scores(
        self, same_person_threshold: float, cohorts: CohortModel | None = None
    ) -> Array:
        """Return the scores of faces against other people, minus the shared cohort offsets.

        Pairs whose templates reach `same_person_threshold` are excluded as duplicate enrolments.
        """
        step = -(-len(self.labels) * len(self.templates) // _MAX_NON_MATED_PAIRS)
        labels = self.labels[::step]
        non_mated_mask = self.templates[labels] @ self.templates.T < same_person_threshold
        scores = self.embeddings[::step] @ self.templates.T
        if cohorts:
            scores -= cohorts.compute_shared_offsets(self.templates[labels], self.templates)
        return np.asarray(scores[non_mated_mask])

    def group_by_person[Item](self, items: list[Item]) -> list[list[Item]]:
        """Split `items`, one per face, into one list per person."""
        ends = np.cumsum(self.counts)
        return [items[end - count : end] for end, count in zip(ends, self.counts, strict=True)]

    def _sum_by_person(self, rows: Array) -> Array:
        return np.add.reduceat(rows, np.cumsum(self.counts) - self.counts)

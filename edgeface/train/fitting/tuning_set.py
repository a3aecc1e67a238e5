"""The subsample of training faces on which searches cross-validate their candidates."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.pipeline import Stage
from edgeface.model.stages import AffineProjection, L2Normalization
from edgeface.train.fitting import validation
from edgeface.train.fitting.feature_selection import compute_margin_contributions
from edgeface.train.fitting.features import compute_augmentation_factor, extract_augmented_features
from edgeface.train.fitting.projections import MAX_DIMENSIONS, ShrinkageLda, compute_class_means
from edgeface.train.fitting.tuning import Hyperparameters

_MAX_PEOPLE, _MAX_FACES_PER_PERSON = 60, 10
_FOLD_COUNT = 3
_PROBE_COPY_COUNT = 4  # per held-out face: original, mirrored and two jittered copies


class TuningSet:
    """Cross-validation folds, each with an LDA projection fitted without the fold's probes."""

    def __init__(self, faces: Array, labels: Array, stages: Sequence[Stage], seed: int) -> None:
        rng = np.random.default_rng(seed)
        rows, self.labels = validation.subsample_gallery(
            labels, _MAX_PEOPLE, _MAX_FACES_PER_PERSON, rng
        )
        person_count = len(np.unique(self.labels))
        self.coverage = person_count / (int(labels.max()) + 1)
        # With `_MAX_PEOPLE` people, one fold gives the same tuning accuracy as three.
        self.validation_masks = validation.make_validation_masks(self.labels, _FOLD_COUNT)[
            : 1 if person_count == _MAX_PEOPLE else None
        ]
        self._faces, self._stages, self._seed = faces[rows], stages, seed
        self._copy_count = compute_augmentation_factor(len(faces))
        self._projections: dict[float, list[AffineProjection]] = {}

    def build_folds(
        self, hyperparameters: Hyperparameters, dimensions: int
    ) -> list[validation.ValidationFold]:
        """Return the folds for `hyperparameters`, projected to `dimensions` dimensions."""
        means, probes, _ = self._fold_inputs
        folds = []
        for held_out, projection in zip(
            self.validation_masks, self._get_projections(hyperparameters), strict=True
        ):
            problems = hyperparameters.build_problems(
                projection(means[~held_out])[:, :dimensions], self.labels[~held_out]
            )
            projected = L2Normalization()(
                projection(np.concatenate(probes[held_out]))[:, :dimensions]
            )
            folds.append(
                validation.ValidationFold(problems, projected, self._get_probe_labels(held_out))
            )
        return folds

    def compute_margin_contributions(self, hyperparameters: Hyperparameters) -> Array:
        """Return margin contributions at `hyperparameters`, shape (negatives, probes, features)."""
        means, probes, _ = self._fold_inputs
        contributions = []
        for held_out, projection in zip(
            self.validation_masks, self._get_projections(hyperparameters), strict=True
        ):
            class_means = compute_class_means(means[~held_out], self.labels[~held_out])
            contributions.append(
                compute_margin_contributions(
                    class_means,
                    np.concatenate(probes[held_out]),
                    self._get_probe_labels(held_out),
                    projection,
                )
            )
        return np.concatenate(contributions, axis=1)

    def _get_probe_labels(self, held_out: Array) -> Array:
        return np.repeat(self.labels[held_out], _PROBE_COPY_COUNT)

    @cached_property
    def _fold_inputs(self) -> tuple[Array, Array, list[ShrinkageLda]]:
        """Each face's mean over its copies, each face's probes, and each fold's LDA."""
        batches = extract_augmented_features(
            self._stages, self._faces, self._copy_count, self._seed
        )
        copies = np.concatenate(list(batches))
        return (
            copies.mean(axis=1),
            copies[:, :_PROBE_COPY_COUNT].copy(),
            [
                ShrinkageLda([copies[~held_out]], self.labels[~held_out])
                for held_out in self.validation_masks
            ],
        )

    def _get_projections(self, hyperparameters: Hyperparameters) -> list[AffineProjection]:
        if hyperparameters.shrinkage not in self._projections:
            dimensions = min(int(self.labels.max()), MAX_DIMENSIONS)
            self._projections[hyperparameters.shrinkage] = [
                discriminant.compute_projection(hyperparameters.shrinkage, dimensions)
                for discriminant in self._fold_inputs[2]
            ]
        return self._projections[hyperparameters.shrinkage]

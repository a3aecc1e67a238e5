"""Selects an SVM or RVM head on embeddings if it is more accurate than mean templates."""

import numpy as np

from edgeface.bundle.codec import compute_encoded_size
from edgeface.common.arrays import Array
from edgeface.model.pipeline import ScoringModel
from edgeface.model.stages import L2Normalization
from edgeface.train.fitting import validation
from edgeface.train.fitting.blas_threads import limit_blas_threads
from edgeface.train.fitting.fit_result import FitResult
from edgeface.train.fitting.projections import compute_class_means
from edgeface.train.fitting.tuning import (
    KERNEL_WIDTHS,
    SVM_COSTS,
    Hyperparameters,
    cross_validate,
    tune_hyperparameters,
)

_SEARCH_SPACE = {
    "head": ("SVM", "RVM"),
    "vectors_per_person": (1, 5),
    "cost": SVM_COSTS,
    "width": KERNEL_WIDTHS,
}
_MAX_EVALUATIONS = 36
_FOLD_COUNT = 3
_MAX_TUNING_PEOPLE, _MAX_TUNING_FACES_PER_PERSON = 100, 15
_METADATA_BYTES = 500
# Minimum McNemar z-score, against selection bias among many heads. Five corrected errors and no new
# errors give z = 2.2, and p = 0.03 in a one-sided sign test.
_MIN_Z_SCORE = 2.2


@limit_blas_threads
def select_embedding_head(
    embeddings: Array, labels: Array, *, seed: int, max_bytes: int
) -> FitResult | None:
    """Fit a head if it outperforms mean templates by `_MIN_Z_SCORE` in cross-validation.

    Returns None if no head reaches `_MIN_Z_SCORE`, or if the head exceeds `max_bytes`.
    """
    embeddings, labels = np.asarray(embeddings, np.float32), np.asarray(labels, np.intp)
    rng = np.random.default_rng(seed)
    rows, tuning_labels = validation.subsample_gallery(
        labels, _MAX_TUNING_PEOPLE, _MAX_TUNING_FACES_PER_PERSON, rng
    )
    tuning_embeddings, masks = (
        embeddings[rows],
        validation.make_validation_masks(tuning_labels, _FOLD_COUNT),
    )
    if not masks:
        return None
    template_errors = np.concatenate(
        [
            _validate_templates(tuning_embeddings, tuning_labels, held_out).error_mask
            for held_out in masks
        ]
    )
    if np.sqrt(template_errors.sum()) < _MIN_Z_SCORE:
        return None

    def build_folds(hyperparameters: Hyperparameters) -> list[validation.ValidationFold]:
        return [
            validation.ValidationFold(
                hyperparameters.build_problems(
                    tuning_embeddings[~held_out], tuning_labels[~held_out]
                ),
                tuning_embeddings[held_out],
                tuning_labels[held_out],
            )
            for held_out in masks
        ]

    def compute_z_score(hyperparameters: Hyperparameters) -> float:
        """Return the McNemar z-score of `hyperparameters` against mean templates."""
        head_errors = cross_validate([hyperparameters], build_folds)[0].error_mask
        error_reduction = template_errors.sum() - head_errors.sum()
        return float(error_reduction / np.sqrt(max((head_errors != template_errors).sum(), 1)))

    # Skip tuning if the default hyperparameters reach less than half of `_MIN_Z_SCORE`.
    if compute_z_score(Hyperparameters()) < _MIN_Z_SCORE / 2:
        return None

    def compute_losses(candidates: list[Hyperparameters]) -> list[float]:
        losses = []
        for candidate, result in zip(
            candidates, cross_validate(candidates, build_folds), strict=True
        ):
            head_bytes = candidate.estimate_head_bytes(labels, embeddings.shape[1])
            size_ratio = (_METADATA_BYTES + head_bytes) / max_bytes
            # `tie_break` is less than one error, and favours smaller heads and the sparser RVM.
            tie_break = size_ratio / (4 if candidate.head == "RVM" else 2)
            error_rate = (result.error_mask.sum() + tie_break) / len(result.error_mask)
            losses.append(1 + size_ratio if size_ratio > 1 else error_rate)
        return losses

    hyperparameters, history = tune_hyperparameters(
        Hyperparameters(),
        _SEARCH_SPACE,
        compute_losses,
        seed=seed,
        max_evaluations=_MAX_EVALUATIONS,
    )
    if (z_score := compute_z_score(hyperparameters)) <= _MIN_Z_SCORE:
        return None
    model = ScoringModel((), hyperparameters.fit_kernel_head(embeddings, labels))
    if compute_encoded_size(model) > max_bytes:
        return None
    summary = (
        f"{hyperparameters.describe_head()} on {len(model.head.vectors.codes)} embeddings, "
        f"{compute_encoded_size(model) / 1000:.1f} KB; in cross-validation it outperforms "
        f"templates by {z_score:.1f} standard errors"
    )
    return FitResult(model, summary, {"GA: head": history})


def _validate_templates(
    embeddings: Array, labels: Array, held_out: Array
) -> validation.ValidationResult:
    templates = L2Normalization()(compute_class_means(embeddings[~held_out], labels[~held_out]))
    return validation.ValidationResult.from_scores(
        embeddings[held_out] @ templates.T, labels[held_out]
    )

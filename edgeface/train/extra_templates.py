"""Additional templates for a person whose photos vary, such as in eyewear or lighting."""

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.stages import L2Normalization
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.population_statistics import PopulationStatistics

_MAX_EXTRA_TEMPLATES = 3
# A face is covered if its score is `_COVERAGE_FRACTION` of the way from `same_person_threshold` to
# 1, or higher.
_COVERAGE_FRACTION = 0.35


def compute_extra_templates(
    enrolment: EnrolmentSet, population: PopulationStatistics
) -> tuple[Array, tuple[int, ...]]:
    """Return the additional templates for `enrolment` and the person index of each."""
    same_person_threshold = population.same_person_threshold
    coverage_threshold = same_person_threshold + _COVERAGE_FRACTION * (1 - same_person_threshold)
    # `strict_threshold` excludes mislabelled photos, whose templates would cause false accepts.
    strict_threshold = population.strict_same_person_threshold
    scores = (enrolment.mirror_averaged_embeddings * enrolment.templates[enrolment.labels]).sum(
        axis=1
    )
    templates, labels = [], []
    for label in np.unique(enrolment.labels[scores < coverage_threshold]).tolist():
        person_mask = enrolment.labels == label
        for template in _cluster_uncovered_faces(
            enrolment.mirror_averaged_embeddings[person_mask],
            scores[person_mask],
            coverage_threshold,
            strict_threshold,
        ):
            templates.append(template)
            labels.append(label)
    return np.array(templates), tuple(labels)


def _cluster_uncovered_faces(
    embeddings: Array, scores: Array, coverage_threshold: float, same_person_threshold: float
) -> list[Array]:
    """Greedily cluster `embeddings` scoring below `coverage_threshold`; return their templates.

    A cluster is the lowest-scoring face and the faces that are closer to it than to a template. It
    is discarded if its similarity to the remaining faces is below `same_person_threshold`.
    """
    templates: list[Array] = []
    for _ in range(_MAX_EXTRA_TEMPLATES):
        if scores.min() >= coverage_threshold:
            break
        cluster_mask = embeddings @ embeddings[scores.argmin()] > scores
        template, remainder_template = L2Normalization()(
            np.array([embeddings[cluster_mask].sum(axis=0), embeddings[~cluster_mask].sum(axis=0)])
        )
        if template @ remainder_template >= same_person_threshold:
            templates.append(template)
        scores = np.maximum(scores, np.where(cluster_mask, 1, embeddings @ template))
    return templates

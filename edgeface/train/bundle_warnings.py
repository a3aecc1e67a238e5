"""Warnings about a bundle that trained successfully."""

import numpy as np

from edgeface.bundle.archive import Bundle
from edgeface.model.gallery import GalleryMatcher
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.population_statistics import PopulationStatistics


def collect_bundle_warnings(
    bundle: Bundle, enrolment: EnrolmentSet, population: PopulationStatistics
) -> list[str]:
    """Return `bundle`'s warnings: similar people, high false-match risk, no liveness check."""
    names = [person.name for person in bundle.manifest.people]
    labels = np.arange(len(names))
    nearest_labels, scores = enrolment.find_best_non_mated(enrolment.templates, labels)
    matcher = GalleryMatcher(bundle.manifest.gallery)
    thresholds = np.minimum(matcher.thresholds[nearest_labels], population.same_person_threshold)
    similar_labels = labels[scores >= thresholds]
    scores_by_pair = {
        (min(label, nearest_labels[label]), max(label, nearest_labels[label])): scores[label]
        for label in similar_labels
    }
    warnings = [
        f"{names[first]} and {names[second]} "
        + (
            "appear to be one person under two names"
            if score >= population.same_person_threshold
            else "have very similar faces"
        )
        + f" (score {score:.2f}); access is denied to a face that matches both"
        for (first, second), score in sorted(scores_by_pair.items())
    ]
    warnings += [
        f"{names[label]} requires a card or PIN as a second factor: this face has a high "
        "false-match risk, which is typical of infants"
        for label in labels[matcher.requires_second_factor[labels]]
    ]
    if not bundle.checks_liveness:
        subject = "this recipe" if bundle.manifest.texture else "without its networks, the bundle"
        warnings.append(
            f"{subject} cannot check liveness, so a door identifies faces "
            "but grants access only with a card or PIN as a second factor"
        )
    return warnings

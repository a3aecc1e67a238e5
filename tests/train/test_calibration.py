"""Calibration on synthetic sites, whose true false accept rate can be measured."""

import numpy as np
import pytest

from edgeface.model.gallery import GalleryMatcher
from edgeface.model.stages import L2Normalization
from edgeface.train.binomial_rates import BinomialRate
from edgeface.train.calibration import calibrate_gallery
from edgeface.train.dataset.faces import EnrolmentCandidate
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.population_statistics import load_population_statistics


class SyntheticSite:
    """Generates embeddings of people whose identities have the mean cosine `similarity`."""

    def __init__(self, similarity, seed):
        self._rng, self._similarity = np.random.default_rng(seed), similarity
        self._shared_direction = self._sample_unit_vectors(1)

    def sample_embeddings(self, person_count, faces_per_person):
        identities = self._similarity**0.5 * self._shared_direction
        identities = identities + (1 - self._similarity) ** 0.5 * self._sample_unit_vectors(
            person_count
        )
        return L2Normalization()(
            np.repeat(identities, faces_per_person, axis=0)
            + 0.6 * self._sample_unit_vectors(person_count * faces_per_person)
        )

    def sample_enrolment(self, person_count):
        return build_enrolment(self.sample_embeddings(person_count, 3).reshape(person_count, 3, -1))

    def _sample_unit_vectors(self, count):
        return L2Normalization()(self._rng.standard_normal((count, 128), np.float32))


def measure_false_accept_rate(site, gallery):
    matcher = GalleryMatcher(gallery)
    return (
        (site.sample_embeddings(20_000, 1) @ matcher.templates.T >= matcher.thresholds)
        .any(axis=1)
        .mean()
    )


def build_enrolment(embeddings_by_person):
    return EnrolmentSet(
        [
            [
                EnrolmentCandidate((0,) * 4, None, 1, 0, embedding, embedding, None)
                for embedding in embeddings
            ]
            for embeddings in embeddings_by_person
        ]
    )


@pytest.mark.parametrize(
    ("person_count", "similarity"),
    [(1, 0.1), (2, 0.25), (5, 0.4), (30, 0.45), (300, 0.1), (300, 0.4)],
)
def test_false_accept_rate_meets_target_at_sites_with_similar_faces(person_count, similarity):
    site = SyntheticSite(similarity, seed=person_count)
    enrolment = site.sample_enrolment(person_count)
    gallery = calibrate_gallery(
        enrolment, load_population_statistics(deep=True), 0.001, None
    ).gallery
    assert measure_false_accept_rate(site, gallery) <= 0.001
    assert gallery.threshold < gallery.single_sample_threshold


def test_impostor_embeddings_correct_threshold_of_single_person_site():
    site, population = SyntheticSite(0.65, seed=0), load_population_statistics(deep=True)
    enrolment = site.sample_enrolment(1)
    without_impostors = calibrate_gallery(enrolment, population, 0.001, None).gallery
    with_impostors = calibrate_gallery(
        enrolment, population, 0.001, site.sample_embeddings(300, 1)
    ).gallery
    assert (
        measure_false_accept_rate(site, with_impostors)
        <= 0.001
        < measure_false_accept_rate(site, without_impostors)
    )


@pytest.mark.parametrize(("similarity", "template_count"), [(0.98, 1), (0.66, 2), (0.4, 1)])
def test_atypical_photo_gets_extra_template_unless_possibly_an_impostor(similarity, template_count):
    typical, orthogonal = np.eye(128, dtype=np.float32)[:2]
    atypical = similarity * typical + (1 - similarity**2) ** 0.5 * orthogonal
    enrolment = build_enrolment([[typical] * 9 + [atypical]])
    gallery = calibrate_gallery(
        enrolment, load_population_statistics(deep=True), 0.001, None
    ).gallery
    assert len(gallery.get_person_templates(0)) == template_count
    assert (GalleryMatcher(gallery)(atypical).score > 0.95) == (similarity > 0.5)


def test_infant_does_not_raise_other_thresholds():
    population, adults = (
        load_population_statistics(deep=True),
        SyntheticSite(0.1, seed=0).sample_embeddings(8, 3),
    )
    means = population.cohorts.means.astype(np.float32)
    infant = L2Normalization()(means[[np.linalg.norm(means, axis=1).argmax()]])
    adult_embeddings = list(adults.reshape(8, 3, -1))
    adults_only, with_infant = (
        GalleryMatcher(
            calibrate_gallery(
                build_enrolment(embeddings_by_person), population, 0.001, None
            ).gallery
        )
        for embeddings_by_person in (adult_embeddings, [*adult_embeddings, infant])
    )
    assert with_infant.requires_second_factor.tolist() == [False] * 8 + [True]
    assert with_infant.thresholds[:8] == pytest.approx(adults_only.thresholds, abs=0.02)


def test_wilson_interval_matches_reference_values():
    assert BinomialRate(0, 100).confidence_interval == pytest.approx((0, 0.037), abs=5e-4)
    assert str(BinomialRate(5, 10)) == "5 of 10: 50% (95% interval 23.7% to 76.3%)"

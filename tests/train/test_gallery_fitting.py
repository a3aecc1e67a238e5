import itertools

import numpy as np
import pytest
from msgspec.structs import replace

from edgeface.bundle.codec import compute_encoded_size
from edgeface.model.gallery import GalleryMatcher
from edgeface.model.stages import L2Normalization
from edgeface.recognition.tracking.score_pooling import EmbeddingPool
from edgeface.train.dataset.faces import EnrolmentCandidate
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.fitting.person_machines import ImpostorMixture
from edgeface.train.fitting.tuning import SearchSettings
from edgeface.train.gallery_fitting import GalleryProblem, fit_gallery
from edgeface.train.population_statistics import load_population_statistics

POPULATION = load_population_statistics(deep=False)
MIXTURE = ImpostorMixture(
    POPULATION.cohorts.means.astype("f"), POPULATION.within_cohort_covariance.astype("f")
)
MACHINE_TYPES = {
    "lean": "svm",
    "frog-svm": "svm",
    "wavelet-rvm": "rvm",
    "ga-match": "evolving",
    "bpso-dct": "nearest",
}
NON_FROG_RECIPES = [recipe for recipe in MACHINE_TYPES if recipe != "frog-svm"]  # frogs are slow
_SAMPLES = MIXTURE.sample_embeddings(32, seed=100)
# Faces of a tight cohort, such as infants, would require a second factor.
IDENTITIES = _SAMPLES[np.argsort(POPULATION.cohorts.compute_affinities(_SAMPLES))[:6]]


def sample_faces(identity, count, seed, noise_std=0.04):
    noise = np.random.default_rng(seed).normal(0, noise_std, (count, len(identity)))
    return L2Normalization()(identity + noise)


def fit_test_gallery(
    identities, recipe="lean", max_bytes=10**6, strategy="none", noise_stds=None, **overrides
):
    faces = [
        [
            EnrolmentCandidate((0, 0, 1, 1), None, 1.0, 0.0, row, row, None)
            for row in sample_faces(identity, 4, seed, noise_stds[seed] if noise_stds else 0.04)
        ]
        for seed, identity in enumerate(identities)
    ]
    arguments = {"population": POPULATION, "false_accept_rate": 0.001} | overrides
    problem = GalleryProblem(EnrolmentSet(faces), **arguments)
    return fit_gallery(problem, recipe, SearchSettings(strategy, 12), max_bytes).calibration.gallery


@pytest.mark.parametrize(
    ("recipe", "person_count"),
    [("lean", 6), ("frog-svm", 1), *itertools.product(NON_FROG_RECIPES, (1, 2))],
)
def test_machines_accept_members_and_reject_impostors(recipe, person_count):
    gallery = fit_test_gallery(IDENTITIES[:person_count], recipe)
    matcher = GalleryMatcher(gallery)
    assert gallery.machines.type == MACHINE_TYPES[recipe]
    for index, identity in enumerate(IDENTITIES[:person_count]):
        match = matcher(sample_faces(identity, 1, seed=50)[0])
        assert (match.nearest_index, match.is_accepted) == (index, True)
    scores = gallery.machines.compute_scores(MIXTURE.sample_embeddings(3000, seed=7))
    assert (scores >= matcher.admission_thresholds).any(axis=1).mean() <= 0.001


@pytest.mark.parametrize("recipe", NON_FROG_RECIPES)
def test_machine_and_template_have_similar_impostor_tails(recipe):
    gallery = fit_test_gallery(IDENTITIES, recipe, false_accept_rate=0.2)
    matcher, impostors = GalleryMatcher(gallery), MIXTURE.sample_embeddings(2000, seed=7)
    machine_quantile = np.quantile(gallery.machines.compute_scores(impostors), 0.999)
    assert machine_quantile == pytest.approx(
        np.quantile(impostors @ matcher.templates.T, 0.999), abs=0.06
    )


@pytest.mark.parametrize("recipe", NON_FROG_RECIPES)
def test_selected_people_keep_their_scores(recipe):
    machines, probes = fit_test_gallery(IDENTITIES[:3], recipe).machines, IDENTITIES[:4]
    assert machines.select_people([2, 0]).compute_scores(probes) == pytest.approx(
        machines.compute_scores(probes)[:, [2, 0]], abs=1e-4
    )


def test_large_site_keeps_the_same_camera_threshold_for_similar_photos():
    # Person 0 has similar photos, as from one camera; the others' vary as news photos do.
    identities = L2Normalization()(np.random.default_rng(0).normal(size=(260, 128)))
    gallery = fit_test_gallery(identities, noise_stds=[0.04] + [0.13] * 259)
    machines, matcher = gallery.machines, GalleryMatcher(gallery)
    assert machines.threshold < gallery.threshold - 0.02
    # Probes whose cosine to a template is 0.01 below that template's threshold.
    templates = matcher.templates[:2]
    cosines = matcher.thresholds[:2, None] - 0.01
    orthogonal = identities[-1] - (templates @ identities[-1])[:, None] * templates
    probes = cosines * templates + np.sqrt(1 - cosines**2) * L2Normalization()(orthogonal)
    gaps = (machines.compute_scores(probes) - matcher.admission_thresholds).diagonal()
    assert gaps[1] > gaps[0] + 0.02
    assert matcher(identities[-1]).is_accepted  # solved in the second batch


def test_rejected_face_is_ranked_by_templates():
    matcher = GalleryMatcher(fit_test_gallery(IDENTITIES))
    probes = MIXTURE.sample_embeddings(50, seed=7)
    matches = [(matcher(probe), int((matcher.templates @ probe).argmax())) for probe in probes]
    index_pairs = [(match.nearest_index, index) for match, index in matches if match.score < 0.45]
    assert len(index_pairs) > 25
    assert all(actual == expected for actual, expected in index_pairs)


def test_deep_machines_do_not_raise_impostor_scores_within_a_dense_cohort():
    population = load_population_statistics(deep=True)
    means = population.cohorts.means.astype("f")
    densest_mean = means[[np.linalg.norm(means, axis=1).argmax()]]  # infants
    cohort = ImpostorMixture(densest_mean, population.within_cohort_covariance.astype("f"))
    gallery = fit_test_gallery(cohort.sample_embeddings(6, seed=1), "deep", population=population)
    matcher, impostors = GalleryMatcher(gallery), cohort.sample_embeddings(500, seed=2)
    machine_gaps = gallery.machines.compute_scores(impostors) - matcher.admission_thresholds
    template_gaps = impostors @ matcher.templates.T - matcher.thresholds
    assert np.quantile(machine_gaps, 0.99) < np.quantile(template_gaps, 0.99) + 0.045


def test_cohort_offsets_apply_to_machines():
    gallery = fit_test_gallery(IDENTITIES)
    matcher = GalleryMatcher(gallery)
    offsets = gallery.cohorts.compute_offsets(matcher.templates[: len(IDENTITIES)])
    assert offsets.any()
    assert matcher.admission_thresholds == pytest.approx(
        gallery.machines.threshold + offsets, abs=1e-6
    )


def test_supplied_impostors_raise_the_machine_threshold():
    look_alikes = L2Normalization()(IDENTITIES[0] + 0.8 * MIXTURE.sample_embeddings(20, seed=8))

    def count_accepted(**overrides):
        matcher = GalleryMatcher(fit_test_gallery(IDENTITIES[:2], **overrides))
        return sum(matcher(row).is_accepted for row in look_alikes)

    assert count_accepted() > 10
    assert count_accepted(impostor_embeddings=look_alikes) == 0


@pytest.mark.parametrize("recipe", NON_FROG_RECIPES)
def test_one_person_under_two_names_is_ambiguous(recipe):
    matcher = GalleryMatcher(fit_test_gallery(IDENTITIES[[0, 0, 1]], recipe))
    assert matcher(sample_faces(IDENTITIES[0], 1, seed=50)[0]).is_ambiguous


@pytest.mark.parametrize("recipe", NON_FROG_RECIPES)
def test_revoked_template_matches_through_the_machine_of_a_new_enrolment(recipe):
    gallery = fit_test_gallery(IDENTITIES[:3], recipe)
    # The probe and the revoked template deviate from the new enrolment in opposite directions.
    deviation = 0.65 * IDENTITIES[5]
    probe, revoked = L2Normalization()(IDENTITIES[0] + np.array([deviation, -deviation]))
    templates = np.array([revoked, IDENTITIES[4]])
    assert GalleryMatcher(gallery).match_templates_with_margin(probe, templates).tolist() == [
        True,
        False,
    ]
    template_matcher = GalleryMatcher(replace(gallery, machines=None))
    assert not template_matcher.match_templates_with_margin(probe, templates).any()


def test_pooling_rejects_one_matching_sample_among_impostor_samples():
    matcher = GalleryMatcher(fit_test_gallery(IDENTITIES[:2]))
    pool = EmbeddingPool(matcher)
    samples = L2Normalization()(
        np.array([weight * IDENTITIES[0] + IDENTITIES[5] for weight in [0.1] * 8 + [1.0]])
    )
    matches = [pool.compute_pooled_match(0.0, 1, row, matcher(row)) for row in samples]
    assert matcher(samples[-1]).is_accepted
    assert not any(match.is_accepted for match in matches)


@pytest.mark.parametrize("recipe", NON_FROG_RECIPES)
def test_pooled_embedding_scores_no_higher_than_its_samples_do_on_average(recipe):
    machines = fit_test_gallery(IDENTITIES[:1], recipe).machines
    samples = L2Normalization()(IDENTITIES[0] + 1.5 * MIXTURE.sample_embeddings(20, seed=9))
    pooled_score = machines.compute_scores(samples.mean(axis=0, keepdims=True))[0, 0]
    assert pooled_score <= machines.compute_scores(samples).mean() + 0.01


@pytest.mark.parametrize("strategy", ["none", "native"])
def test_machines_fit_in_max_bytes(strategy):
    gallery = fit_test_gallery(IDENTITIES[:3], max_bytes=7000, strategy=strategy)
    assert compute_encoded_size(gallery.machines) <= 7000


def test_lean_uses_rvms_if_no_svms_fit():
    machines = fit_test_gallery(IDENTITIES, max_bytes=2500).machines
    assert machines.type == "rvm"
    assert compute_encoded_size(machines) <= 2500


def test_templates_admit_if_machines_are_unavailable():
    old_population = replace(POPULATION, within_cohort_covariance=None)
    assert fit_test_gallery(IDENTITIES, max_bytes=1000).machines is None
    assert fit_test_gallery(IDENTITIES, population=old_population).machines is None


def test_gallery_rejects_machines_for_another_person_count():
    gallery = fit_test_gallery(IDENTITIES[:2])
    with pytest.raises(ValueError, match=r"machines must have \(people, dimensions\)"):
        replace(gallery, templates=gallery.templates[:1])


def test_machines_reject_a_head_or_calibration_of_another_type():
    machines = fit_test_gallery(IDENTITIES[:2], "bpso-dct").machines
    with pytest.raises(ValueError, match="head must be a KernelMachineHead"):
        replace(machines, type="svm")
    with pytest.raises(ValueError, match=r"calibration must have shape \(2, 2\)"):
        replace(machines, calibration=None)

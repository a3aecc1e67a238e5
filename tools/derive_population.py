"""Derive an embedder's impostor score distribution: overall, by cohort and by site.

    python -m tools.derive_population DATA [--recipe deep|lean] [-o DIRECTORY]

DATA has the layout that tools.protocols requires. The output contains summary statistics and the
means of cohorts of at least ten faces, and no individual's data. The trainer reads DIRECTORY if
EDGEFACE_STATISTICS is set to it.
"""

import argparse
from functools import cache, partial
from pathlib import Path
from statistics import NormalDist

import numpy as np
from msgspec.structs import replace
from sklearn.cluster import KMeans

from edgeface.model.cohorts import CohortModel
from edgeface.model.heads import compute_squared_distances
from edgeface.model.pipeline import extract_features
from edgeface.train.embedder_validation import create_face_extractor
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.fitting.embedder import load_texture_model
from edgeface.train.fitting.reduced_embedder import (
    DIMENSIONS_BY_COEFFICIENT_COUNT,
    STATISTICS_NAME,
    CoefficientStatistics,
    EmbedderReducer,
    extract_coefficients,
)
from edgeface.train.fitting.tuning import SearchSettings
from edgeface.train.population_statistics import PopulationStatistics, apply_fisher_transform
from edgeface.train.statistics import get_statistics_path, save_statistics
from tools.protocols.corpus import Corpus, FaceSets
from tools.texture_regression import degrade_faces

ENROLMENT_PHOTO_COUNT = 3
COHORT_COUNT = 32
MIN_COHORT_SIZE = 10
COHORT_MEAN_STEP = 2**-7  # for reduced embedders
# A small sample of sites underestimates the variance between sites.
SITE_SAFETY_FACTOR = 1.8
# A member requires a second factor if this fraction of their cohort approaches their mated score.
SECOND_FACTOR_MATCH_RATE = 1e-3
# The selections, other than a reduced embedder's reference one, that set its `mean_increases`.
PROBE_SEARCHES = {
    "native": [SearchSettings(seed=seed) for seed in (100, 101, 102)],
    "random": [SearchSettings("random", 40, seed) for seed in (100, 101, 102)],
    "none": [SearchSettings("none")],
}
TAIL_Z_SCORE = NormalDist().inv_cdf(0.999)
POOLING_GAINS = {"deep": 1.12, "lean": 1.0}


def compute_cohort_means(faces):
    """Cluster the embeddings with k-means; return the means of sufficiently large clusters."""
    embeddings = np.array([face.embedding for face in faces])
    labels = KMeans(COHORT_COUNT, n_init=1, random_state=0).fit_predict(embeddings)
    large_labels = np.flatnonzero(np.bincount(labels) >= MIN_COHORT_SIZE)
    return np.array(
        [embeddings[labels == label].mean(axis=0) for label in large_labels], np.float16
    )


def compute_within_cohort_covariance(faces, cohort_means):
    """Return the covariance of the embeddings around their nearest cohort mean."""
    embeddings, means = np.array([face.embedding for face in faces]), cohort_means.astype("f")
    residuals = embeddings - means[compute_squared_distances(embeddings, means).argmin(axis=1)]
    return np.cov(residuals.T).astype(np.float16)


def fit_tail(z_scores):
    """Fit a quadratic to the upper tail of the normal Q-Q plot; return its two coefficients."""
    # Exclude the ten highest scores, which are dominated by the data set's labelling errors.
    tail_probabilities = np.geomspace(0.03, 10 / len(z_scores), 12)
    sigmas = np.array([NormalDist().inv_cdf(1 - probability) for probability in tail_probabilities])
    quantiles = np.quantile(z_scores, 1 - tail_probabilities)
    coefficients = np.linalg.lstsq(np.stack([sigmas, sigmas**2], axis=1), quantiles)[0]
    if coefficients[1] < 0:
        return float(sigmas @ quantiles / (sigmas @ sigmas)), 0.0
    return float(coefficients[0]), float(coefficients[1])


def derive_population_statistics(face_sets, recipe="deep"):
    """Return the `PopulationStatistics` of the embedder that produced `face_sets`."""
    gallery = EnrolmentSet(
        [person_faces[:ENROLMENT_PHOTO_COUNT] for person_faces in face_sets.people]
    )
    population_faces = face_sets.cohort_faces + face_sets.impostors
    cohorts = CohortModel(compute_cohort_means(population_faces), 0.0, 1.0)
    cohorts = replace(
        cohorts, typical_affinity=float(cohorts.compute_affinities(gallery.templates).mean())
    )

    probes = np.array([face.embedding for face in face_sets.impostors])
    impostor_scores = probes @ gallery.templates.T - cohorts.compute_offsets(gallery.templates)
    non_mated_scores = apply_fisher_transform(
        np.append(impostor_scores, gallery.compute_non_mated_scores(0.999, cohorts))
    )
    mean, deviation = float(non_mated_scores.mean()), float(non_mated_scores.std())
    sites = [EnrolmentSet(site) for site in face_sets.sites]
    site_scores = [
        apply_fisher_transform(site.compute_non_mated_scores(0.999, cohorts)) for site in sites
    ]

    def summarize_site_shifts(shifts):
        return max(float(np.mean(shifts)), 0.0), SITE_SAFETY_FACTOR * float(np.std(shifts, ddof=1))

    person_embeddings = [
        np.array([face.mirror_averaged_embedding for face in person_faces])
        for person_faces in face_sets.people
        if len(person_faces) > 1
    ]
    mated_scores = np.concatenate(
        [(rows @ rows.T)[np.triu_indices(len(rows), 1)] for rows in person_embeddings]
    )
    unadjusted_scores = [
        apply_fisher_transform(site.compute_non_mated_scores(0.999)) for site in sites
    ]
    max_site_score = max(np.tanh(scores.mean() + 4 * scores.std()) for scores in unadjusted_scores)
    same_subject_threshold = float(max(np.quantile(mated_scores, 0.6), max_site_score))
    headroom = same_subject_threshold - float(
        np.tanh(np.quantile(non_mated_scores, 1 - SECOND_FACTOR_MATCH_RATE))
    )
    population = PopulationStatistics(
        replace(
            cohorts, max_affinity=cohorts.typical_affinity + max(headroom - deviation, deviation)
        ),
        mean,
        deviation,
        fit_tail((non_mated_scores - mean) / deviation),
        summarize_site_shifts([scores.mean() - mean for scores in site_scores]),
        summarize_site_shifts([np.log(scores.std() / deviation) for scores in site_scores]),
        EnrolmentSet(face_sets.people).mean_mated_score,
        float(min(np.quantile(mated_scores, 0.005), np.tanh(np.quantile(non_mated_scores, 0.99)))),
        same_subject_threshold,
        POOLING_GAINS[recipe],
        compute_within_cohort_covariance(population_faces, cohorts.means),
    )
    if recipe == "deep":  # its thresholds reject few members, so it keeps the stricter model
        return population
    return replace(
        population,
        site_tail_coefficients=fit_tail(
            np.concatenate([(scores - scores.mean()) / scores.std() for scores in site_scores])
        ),
        site_mated_score=min(site.mean_mated_score for site in sites),
    )


def derive_coefficient_statistics(face_sets):
    """Return the moments of the texture coefficients, over clean and degraded faces."""
    texture, faces = load_texture_model(), face_sets.impostors + face_sets.cohort_faces
    degraded = degrade_faces(
        np.array([face.grey_crop for face in faces[::2]]), np.random.default_rng(0)
    )
    rows = np.vstack(
        [extract_coefficients(texture, faces), extract_features(texture.embedder[:-1], degraded)]
    )
    covariance = np.cov(rows.T)
    packed = covariance[np.triu_indices(len(covariance))] / covariance.diagonal().mean()
    return CoefficientStatistics(rows.mean(axis=0), packed.astype(np.float16))


class ReducedPopulationDeriver:
    """Derives the statistics of the reduced embedders."""

    def __init__(self, reducer):
        self._reducer, self._coefficients = reducer, {}
        self._reduce_embedder = cache(reducer.reduce_embedder)

    def derive_statistics(self, face_sets, count):
        """Return the `PopulationStatistics` of the embedders with `count` coefficients.

        They describe one reference selection. Each search strategy's mean increase is the most
        that any of its PROBE_SEARCHES raises the impostor tail of any site in `face_sets`.
        """
        reference = self._reduce_embedder(count, SearchSettings())
        population = derive_population_statistics(
            self._embed_face_sets(reference, face_sets), "lean"
        )

        def measure_site_tails(embedder):
            sites = (
                EnrolmentSet([self.embed_faces(embedder, faces) for faces in site])
                for site in face_sets.sites
            )
            site_scores = (
                apply_fisher_transform(site.compute_non_mated_scores(0.999, population.cohorts))
                for site in sites
            )
            return np.array([scores.mean() + TAIL_Z_SCORE * scores.std() for scores in site_scores])

        increases = {}
        for strategy, searches in PROBE_SEARCHES.items():
            tails = [measure_site_tails(self._reduce_embedder(count, each)) for each in searches]
            increases[strategy] = float(np.max(tails - measure_site_tails(reference), initial=0))
        # Rounded means compress to half the size, and move an offset by about 0.002.
        means = np.round(population.cohorts.means / COHORT_MEAN_STEP) * COHORT_MEAN_STEP
        return replace(
            population, cohorts=replace(population.cohorts, means=means), mean_increases=increases
        )

    def derive_all_statistics(self, face_sets):
        """Return the `PopulationStatistics` by coefficient count."""
        return {
            count: self.derive_statistics(face_sets, count)
            for count in DIMENSIONS_BY_COEFFICIENT_COUNT
        }

    def embed_faces(self, embedder, faces):
        """Return `faces` with the embeddings of the reduced `embedder`."""
        if new_faces := [face for face in faces if face not in self._coefficients]:
            rows = extract_coefficients(self._reducer.texture, new_faces)
            self._coefficients.update(zip(new_faces, rows, strict=True))
        return embedder.embed_faces(faces, np.array([self._coefficients[face] for face in faces]))

    def _embed_face_sets(self, embedder, face_sets):
        embed_faces = partial(self.embed_faces, embedder)
        return FaceSets(
            list(map(embed_faces, face_sets.people)),
            embed_faces(face_sets.impostors),
            embed_faces(face_sets.cohort_faces),
            [list(map(embed_faces, site)) for site in face_sets.sites],
        )


def main():
    """Derive the statistics of a recipe, and save them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--recipe", choices=POOLING_GAINS, default="deep")
    parser.add_argument("-o", "--output", type=Path, default=get_statistics_path("network").parent)
    args = parser.parse_args()
    corpus = Corpus(args.data, create_face_extractor(args.recipe))
    face_sets = corpus.load_face_sets()
    population = derive_population_statistics(face_sets, args.recipe)
    args.output.mkdir(parents=True, exist_ok=True)
    if args.recipe == "lean":
        # Half 1 of `groups` is scored by the protocols, which use these moments as shipped.
        moments = derive_coefficient_statistics(corpus.load_face_sets(half=0))
        save_statistics(args.output / f"{STATISTICS_NAME}.zip", moments)
        deriver = ReducedPopulationDeriver(EmbedderReducer(load_texture_model(), moments))
        population = replace(population, reduced=deriver.derive_all_statistics(face_sets))
    save_statistics(args.output / f"{args.recipe}.zip", population)


if __name__ == "__main__":
    main()

"""Threshold calibration for a target false accept rate over the whole gallery.

Each person's threshold is a common threshold plus their cohort offset. The common threshold is the
highest of three estimates: from the population statistics, from the site's non-mated scores, and
from impostor photos if any are given.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from edgeface.common.arrays import Array
from edgeface.model.gallery import Gallery, quantize_templates
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.extra_templates import compute_extra_templates
from edgeface.train.population_statistics import PopulationStatistics, apply_fisher_transform

# The tail of the impostor distribution is extrapolated, so calibrate for
# `false_accept_rate / _SAFETY_FACTOR`.
_SAFETY_FACTOR = 2.0
# Added to the template count: impostors at a small site resemble its enrolled people more than
# random subjects do.
_EXTRA_TEMPLATE_COUNT = 30
# High-quality photos increase both impostor and mated scores. The threshold is scaled by the
# ratio of site to population mean mated score, up to `_MAX_QUALITY_RATIO`.
_MAX_QUALITY_RATIO = 1.22
_SAMPLES_PER_PRESENTATION = 300
_MARGIN_STDS = 1.0
# Person counts between which the impostor tail is interpolated from `site_tail_coefficients`
# (small sites) to the population's `tail_coefficients` (large sites).
_SITE_TAIL_PERSON_COUNTS = (40, 100)
_Z_SCORES = np.linspace(-3, 3, 13)
_THRESHOLDS = np.tanh(np.linspace(0, 3.8, 191))


@dataclass(frozen=True, eq=False)
class ImpostorScoreModel:
    """A weighted grid of means and standard deviations of Fisher-transformed impostor scores."""

    population: PopulationStatistics
    template_count: int
    means: Array
    stds: Array
    weights: Array

    def estimate_false_accept_rate(self, threshold: float) -> float:
        """Return the expected false accept rate at `threshold`, averaged over the grid."""
        return float(self.weights @ self._compute_rates(threshold))

    def estimate_rate_interval(self, threshold: float) -> tuple[float, float]:
        """Return the central 95% credible interval of the false accept rate at `threshold`."""
        rates = self._compute_rates(threshold)
        order = rates.argsort()
        low, high = np.interp([0.025, 0.975], self.weights[order].cumsum(), rates[order])
        return float(low), float(high)

    def compute_threshold(self, rate: float) -> float:
        """Return the cosine threshold whose expected false accept rate is `rate`."""
        return float(np.interp(-math.log(rate), self._negative_log_rates, _THRESHOLDS))

    @cached_property
    def _negative_log_rates(self) -> Array:
        """The negative log rate at each of `_THRESHOLDS`; nearly linear, for interpolation."""
        rates = self._compute_rates(_THRESHOLDS[:, None]) @ self.weights
        return np.asarray(-np.log(np.maximum(rates, 1e-300)))

    def _compute_rates(self, threshold: Array | float) -> Array:
        pair_rates = self.population.compute_tail_probability(
            (apply_fisher_transform(threshold) - self.means) / self.stds
        )
        return np.asarray(
            -np.expm1(self.template_count * np.log1p(-np.minimum(pair_rates, 1 - 1e-12)))
        )


@dataclass(frozen=True, eq=False)
class CalibrationResult:
    """A calibrated gallery and its scores, each minus its template's cohort offset."""

    gallery: Gallery
    impostor_model: ImpostorScoreModel
    mated_scores: Array  # one per enrolled face; NaN for a person's only face
    non_mated_scores: Array
    impostor_scores: Array  # the highest score of each supplied impostor


@dataclass(frozen=True, eq=False)
class ImpostorScores:
    """The scores of supplied impostor photos, minus the cohort offsets."""

    best_scores: Array  # each impostor's highest score
    pair_scores: Array  # (impostors, people), for all impostors or a sample of them


@dataclass(frozen=True, eq=False)
class CalibratedThresholds:
    """The thresholds for a false accept rate, and the most conservative impostor score model."""

    threshold: float
    single_sample_threshold: float
    impostor_model: ImpostorScoreModel
    # The part of `threshold` that applies only to people enrolled with the door's camera.
    same_camera_increase: float


def calibrate_gallery(
    enrolment: EnrolmentSet,
    population: PopulationStatistics,
    false_accept_rate: float,
    impostor_embeddings: Array | None,
) -> CalibrationResult:
    """Build the gallery of templates, with thresholds that meet `false_accept_rate`.

    `impostor_embeddings` has one row per impostor face, or is None if there are no impostor photos.
    """
    extra_templates, extra_labels = compute_extra_templates(enrolment, population)
    offsets = population.cohorts.compute_offsets(enrolment.templates)
    non_mated_scores = enrolment.compute_non_mated_scores(
        population.same_person_threshold, population.cohorts
    )
    impostors = None
    if impostor_embeddings is not None:
        best_scores = enrolment.find_best_non_mated(
            impostor_embeddings, np.full(len(impostor_embeddings), -1), offsets
        )[1]
        if extra_labels:
            extra_scores = (
                impostor_embeddings @ extra_templates.T
                - population.cohorts.compute_offsets(extra_templates)
            )
            best_scores = np.maximum(best_scores, extra_scores.max(axis=1))
        impostor_subset = impostor_embeddings[
            :: 1 + len(impostor_embeddings) * len(offsets) // 2**21
        ]
        impostors = ImpostorScores(
            best_scores,
            impostor_subset @ enrolment.templates.T
            - population.cohorts.compute_shared_offsets(impostor_subset, enrolment.templates),
        )
    thresholds = calibrate_thresholds(
        enrolment, population, false_accept_rate, len(extra_labels), non_mated_scores, impostors
    )
    gallery = Gallery(
        enrolment.quantized_templates,
        thresholds.threshold,
        thresholds.single_sample_threshold,
        round(_MARGIN_STDS * population.std, 4),
        round(population.same_face_threshold, 4),
        population.cohorts,
        quantize_templates(extra_templates) if extra_labels else None,
        extra_labels,
        population.max_pooling_gain,
    )
    return CalibrationResult(
        gallery,
        thresholds.impostor_model,
        enrolment.mated_scores - offsets[enrolment.labels],
        non_mated_scores,
        impostors.best_scores if impostors else np.empty(0),
    )


def calibrate_thresholds(
    enrolment: EnrolmentSet,
    population: PopulationStatistics,
    false_accept_rate: float,
    extra_template_count: int,
    non_mated_scores: Array,
    impostors: ImpostorScores | None,
) -> CalibratedThresholds:
    """Return the thresholds that meet `false_accept_rate`, for scores on the cosine scale."""
    person_count = len(enrolment.templates)
    # The false accept rate increases with the template count.
    template_count = person_count + extra_template_count
    pair_count = person_count * (person_count - 1) / 2
    site_population = _adapt_tail(population, person_count)
    models = [
        _fit_site_model(site_population, template_count, non_mated_scores, pair_count, person_count)
    ]
    impostor_count, empirical_threshold = 0, 0.0
    if impostors:
        impostor_count, pair_scores = len(impostors.best_scores), impostors.pair_scores
        models.append(
            _fit_site_model(
                population, template_count, pair_scores, pair_scores.size, min(pair_scores.shape)
            )
        )
        allowed_count = int(false_accept_rate / _SAFETY_FACTOR * impostor_count)
        empirical_threshold = float(np.sort(impostors.best_scores)[-1 - allowed_count]) + 1e-3
    quality_ratio = (enrolment.mean_mated_score or 0) / population.mean_mated_score
    # With at least 1 / false_accept_rate impostors, the conservative priors are unnecessary.
    lacks_impostors = impostor_count * false_accept_rate < 1

    small_site_models = [
        _fit_site_model(_adapt_tail(population, count), count, np.empty(0), 0, count)
        for count in (1, 5)
    ]

    def compute_threshold(rate: float, is_same_camera: bool = True) -> float:
        population_threshold = population.compute_threshold(
            rate / _SAFETY_FACTOR / (template_count + _EXTRA_TEMPLATE_COUNT * lacks_impostors)
        )
        population_threshold *= min(max(quality_ratio, 1), _MAX_QUALITY_RATIO)
        thresholds = [
            empirical_threshold,
            population_threshold,
            *(model.compute_threshold(rate / _SAFETY_FACTOR) for model in models),
        ]
        if lacks_impostors and is_same_camera:
            # Impostor scores are higher for people enrolled with the door's camera, which
            # statistics over many cameras underestimate. Use the thresholds of `small_site_models`
            # as lower bounds.
            one_person_threshold, five_person_threshold = (
                model.compute_threshold(rate) for model in small_site_models
            )
            thresholds += [
                one_person_threshold,
                min(
                    five_person_threshold,
                    float(non_mated_scores.max(initial=0)) + population.std / 2,
                ),
            ]
        return min(max(thresholds), 0.999)

    threshold = compute_threshold(false_accept_rate)
    return CalibratedThresholds(
        round(threshold, 4),
        round(compute_threshold(false_accept_rate / _SAMPLES_PER_PRESENTATION), 4),
        max(models, key=lambda model: model.estimate_false_accept_rate(threshold)),
        threshold - compute_threshold(false_accept_rate, is_same_camera=False),
    )


def _adapt_tail(population: PopulationStatistics, person_count: int) -> PopulationStatistics:
    """Return `population` with `tail_coefficients` interpolated for a site's `person_count`."""
    if population.site_tail_coefficients is None:
        return population
    linear, quadratic = (
        float(np.interp(person_count, _SITE_TAIL_PERSON_COUNTS, pair))
        for pair in zip(
            population.site_tail_coefficients, population.tail_coefficients, strict=True
        )
    )
    return replace(population, tail_coefficients=(linear, quadratic))


def _fit_site_model(
    population: PopulationStatistics,
    template_count: int,
    scores: Array,
    pair_count: float,
    person_count: int,
) -> ImpostorScoreModel:
    """Update the population's priors with a site's non-mated `scores` (Bayesian shrinkage).

    The weight of the site's scores grows with `pair_count` and `person_count`.
    """
    mean_shift, log_std_ratio = population.site_mean_prior, population.site_log_std_prior
    if scores.size:
        transformed_scores = apply_fisher_transform(scores)
        std = max(float(transformed_scores.std()), population.std)
        # Non-mated scores are correlated per subject, so the error also depends on `person_count`.
        standard_error = std * math.sqrt(1 / pair_count + 0.25 / person_count)
        mean_shift = _update_normal_prior(
            mean_shift, float(transformed_scores.mean()) - population.mean, standard_error
        )
        if pair_count >= 3:
            standard_error = math.sqrt(0.5 / (pair_count - 1) + 0.02 / person_count)
            log_std_ratio = _update_normal_prior(
                log_std_ratio, math.log(std / population.std), standard_error
            )
    mean_shifts, log_std_ratios = np.meshgrid(
        *(mean + prior_std * _Z_SCORES for mean, prior_std in (mean_shift, log_std_ratio))
    )
    weights = np.exp(-(_Z_SCORES[:, None] ** 2 + _Z_SCORES**2) / 2).ravel()
    means, stds = (
        population.mean + mean_shifts.ravel(),
        population.std * np.exp(log_std_ratios.ravel()),
    )
    return ImpostorScoreModel(population, template_count, means, stds, weights / weights.sum())


def _update_normal_prior(
    prior: tuple[float, float], observation: float, standard_error: float
) -> tuple[float, float]:
    """Return the posterior (mean, standard deviation) of the normal `prior` after `observation`.

    The mean is at least `observation - 2 * standard_error`, so that `prior` cannot mask a much
    higher `observation`.
    """
    mean, prior_std = prior
    observation_weight = prior_std**2 / (prior_std**2 + standard_error**2)
    return max(
        mean + observation_weight * (observation - mean), observation - 2 * standard_error
    ), standard_error * math.sqrt(observation_weight)

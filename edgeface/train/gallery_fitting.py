"""Fits a calibrated gallery of templates, or of tuned per-person machines."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import msgspec
import numpy as np

from edgeface.bundle.codec import compute_encoded_size
from edgeface.common.arrays import Array
from edgeface.train.calibration import (
    CalibrationResult,
    ImpostorScores,
    calibrate_gallery,
    calibrate_thresholds,
)
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.fitting.blas_threads import limit_blas_threads
from edgeface.train.fitting.person_machines import (
    ImpostorMixture,
    MachineTrainingSet,
    estimate_machine_bytes,
)
from edgeface.train.fitting.tuning import (
    Hyperparameters,
    SearchSettings,
    SearchSpace,
    tune_hyperparameters,
)
from edgeface.train.population_statistics import PopulationStatistics

MAX_MACHINE_PEOPLE = 5000  # the solvers' memory and a door's matching time grow with person count
# Cross-validation refits all machines three times, so larger sites report template scores instead.
_MAX_CROSS_VALIDATED_PEOPLE = 150
_MAX_TUNING_PEOPLE = 24
_DEFAULT_EVALUATION_COUNT = 24
_MIN_ANCHOR_GAP = 0.1  # minimum gap between a machine's two calibration points, in cosine units
_ACCEPTANCE_SOFTNESS = 0.05  # about the score difference between photos of one capture session

_SVM = Hyperparameters(cost=1.0, width=0.85, impostor_count=128)
# With a `width` below 0.7, impostor scores saturate within `Gallery.margin` of the threshold.
_SVM_SPACE = {"cost": (0.3, 0.6, 1.0, 3.0), "width": (0.7, 0.85, 1.0, 1.3)}
_RVM = Hyperparameters("RVM", width=0.7, impostor_count=128)
_RVM_SPACE = {"width": (0.6, 0.7, 0.85, 1.0), "vectors_per_person": (1, 2, 3, 5)}
# Not tuned: the network accepts nearly all enrolment photos, so they cannot rank candidates. With a
# higher `max_score_gain`, small children's impostor scores exceed those against templates.
_DEEP_SVM = replace(_SVM, width=1.43, max_score_gain=1.1)
_VECTOR_SPACE = {"vectors_per_person": (1, 2, 3, 5), "impostor_count": (16, 32, 64, 128)}
# The default hyperparameters and the search space, for each recipe.
MACHINE_SPECS: dict[str, tuple[Hyperparameters, SearchSpace]] = {
    "deep": (_DEEP_SVM, {}),
    "lean": (_SVM, _SVM_SPACE),
    "ga-svm": (_SVM, _SVM_SPACE),
    "frog-svm": (replace(_SVM, head="frog SVM"), {}),
    "wavelet-rvm": (_RVM, _RVM_SPACE),
    "ga-match": (Hyperparameters("GA matcher"), {}),
    "bpso-dct": (Hyperparameters("nearest neighbour"), {}),
}


@dataclass(frozen=True, eq=False)
class GalleryFit:
    """A calibrated gallery, with the hyperparameters and search history of its machines."""

    calibration: CalibrationResult
    hyperparameters: Hyperparameters | None = None  # None for a template-only gallery
    history: list[float] = field(default_factory=list)  # the best fitness per generation


@dataclass(frozen=True, eq=False)
class GalleryProblem:
    """The faces to enrol and the target false accept rate. Embeddings share one embedder."""

    enrolment: EnrolmentSet
    population: PopulationStatistics
    false_accept_rate: float
    impostor_embeddings: Array | None = None

    @cached_property
    def template_calibration(self) -> CalibrationResult:
        """The calibration result of the template-only gallery."""
        return calibrate_gallery(
            self.enrolment, self.population, self.false_accept_rate, self.impostor_embeddings
        )

    @cached_property
    def _impostor_mixture(self) -> ImpostorMixture:
        return ImpostorMixture(
            self.population.cohorts.means.astype(np.float32),
            np.asarray(self.population.within_cohort_covariance, np.float32),
        )

    def calibrate_machines(self, hyperparameters: Hyperparameters, seed: int) -> CalibrationResult:
        """Fit machines with `hyperparameters`, and calibrate them to `false_accept_rate`."""
        enrolment, population = self.enrolment, self.population
        template_calibration, cohorts = self.template_calibration, population.cohorts
        gallery = template_calibration.gallery
        templates, labels = enrolment.templates, enrolment.labels
        training_set = MachineTrainingSet(
            enrolment.mirror_averaged_embeddings,
            labels,
            self._impostor_mixture,
            min(gallery.threshold, population.same_person_threshold),
            seed,
        )
        scale, offsets = training_set.fit_scale(hyperparameters), cohorts.compute_offsets(templates)
        mated_scores = template_calibration.mated_scores
        if len(templates) <= _MAX_CROSS_VALIDATED_PEOPLE:
            mated_scores = (
                training_set.compute_mated_scores(hyperparameters, enrolment.embeddings)
                - offsets[labels]
            )
        # Use the templates' non-mated scores, which have the same scale. A machine is trained with
        # the other people as negatives, so its own non-mated scores are biased low.
        non_mated_scores = template_calibration.non_mated_scores
        impostors = None
        if self.impostor_embeddings is not None:
            scores = scale.compute_cosines(self.impostor_embeddings)
            impostors = ImpostorScores(
                (scores - offsets).max(axis=1),
                scores - cohorts.compute_shared_offsets(self.impostor_embeddings, templates),
            )
        thresholds = calibrate_thresholds(
            enrolment,
            population,
            self.false_accept_rate,
            len(gallery.extra_owners),
            non_mated_scores,
            impostors,
        )
        increases = thresholds.same_camera_increase * self._estimate_same_camera_weights()
        penalties = increases - increases.min()
        low = round(thresholds.threshold - thresholds.same_camera_increase + increases.min(), 4)
        gap = max(thresholds.single_sample_threshold - thresholds.threshold, _MIN_ANCHOR_GAP)
        machines = scale.build_machines(float(low), float(round(low + gap, 4)), offsets, penalties)
        return CalibrationResult(
            msgspec.structs.replace(gallery, machines=machines),
            thresholds.impostor_model,
            mated_scores - penalties[labels],
            non_mated_scores,
            impostors.best_scores if impostors else np.empty(0),
        )

    def _estimate_same_camera_weights(self) -> Array:
        """Return each person's weight, from 0 (photos from many cameras) to 1 (from one camera).

        A shared camera raises both impostor and mated scores, so `person_mated_scores` is a proxy.
        """
        population, scores = self.population, self.enrolment.person_mated_scores
        if (population.site_mated_score or 0) <= population.mean_mated_score:
            return np.ones(len(scores))
        limits = np.array([population.mean_mated_score, population.site_mated_score])
        return np.asarray(np.interp(scores, limits, (0, 1)))


def estimate_acceptance(calibration: CalibrationResult) -> float:
    """Return the smoothed cross-validated accept rate of `calibration`; 0 if it has no faces.

    A site has too few photos for the unsmoothed fraction to rank candidates.
    """
    scores = calibration.mated_scores[~np.isnan(calibration.mated_scores)]
    gaps = (scores - calibration.gallery.admission_threshold) / _ACCEPTANCE_SOFTNESS
    return float(np.mean((1 + np.tanh(gaps / 2)) / 2)) if len(gaps) else 0.0


@limit_blas_threads
def fit_gallery(
    problem: GalleryProblem, recipe: str, settings: SearchSettings, max_machine_bytes: int
) -> GalleryFit:
    """Fit the per-person machines of `recipe` within `max_machine_bytes`.

    If the default SVMs of `lean` are too large, the better of RVMs and smaller SVMs is used. Falls
    back to templates if no machines fit, if there are more than MAX_MACHINE_PEOPLE people, or if
    the population statistics have no impostor mixture.
    """
    fits: list[GalleryFit | None] = []
    if (
        len(problem.enrolment.counts) <= MAX_MACHINE_PEOPLE
        and problem.population.within_cohort_covariance is not None
    ):
        search = _MachineSearch(problem, settings, max_machine_bytes)
        fits.append(search.fit_machines(*MACHINE_SPECS[recipe]))
        if recipe == "lean" and search.estimate_size_ratio(_SVM) > 1:
            fits.append(search.fit_machines(_RVM, _RVM_SPACE))
    return max(
        filter(None, fits), key=lambda fit: estimate_acceptance(fit.calibration), default=None
    ) or GalleryFit(problem.template_calibration)


@dataclass(frozen=True, eq=False)
class _MachineSearch:
    """Tunes the machines of `problem` for acceptance, within `max_bytes`."""

    problem: GalleryProblem
    settings: SearchSettings
    max_bytes: int

    def estimate_size_ratio(self, candidate: Hyperparameters) -> float:
        """Return the estimated bytes of the machines of `candidate`, divided by `max_bytes`."""
        enrolment = self.problem.enrolment
        size = estimate_machine_bytes(candidate, enrolment.counts, enrolment.embeddings.shape[1])
        return size / max(self.max_bytes, 1)

    def fit_machines(self, defaults: Hyperparameters, space: SearchSpace) -> GalleryFit | None:
        """Tune `defaults` over `space` and fit the machines; None if they exceed `max_bytes`."""
        if self.estimate_size_ratio(defaults) > 1:
            candidates = [
                replace(defaults, vectors_per_person=vector_count, impostor_count=impostor_count)
                for vector_count in _VECTOR_SPACE["vectors_per_person"]
                for impostor_count in _VECTOR_SPACE["impostor_count"]
            ]
            candidates = [each for each in candidates if self.estimate_size_ratio(each) <= 1]
            if not candidates:
                return None
            defaults = max(candidates, key=self.estimate_size_ratio)
            space = space and {**space, **_VECTOR_SPACE}
        best, history = self._tune_hyperparameters(defaults, space)
        # An RVM's size is unknown before fitting, so fall back to `vectors_per_person=1`.
        for candidate in (best, replace(best, vectors_per_person=1)):
            calibration = self.problem.calibrate_machines(candidate, self.settings.seed)
            if compute_encoded_size(calibration.gallery.machines) <= self.max_bytes:
                return GalleryFit(calibration, candidate, history)
        return None

    def _tune_hyperparameters(
        self, defaults: Hyperparameters, space: SearchSpace
    ) -> tuple[Hyperparameters, list[float]]:
        settings, counts = self.settings, self.problem.enrolment.counts
        if not space or settings.strategy == "none" or counts.max() == 1:
            return defaults, []
        tuning_problem = _subsample_problem(self.problem)

        @cache
        def compute_loss(candidate: Hyperparameters) -> float:
            if (size_ratio := self.estimate_size_ratio(candidate)) > 1:
                return size_ratio - 1
            calibration = tuning_problem.calibrate_machines(candidate, settings.seed)
            if compute_encoded_size(calibration.gallery.machines) > self.max_bytes:
                return 0
            return -estimate_acceptance(calibration)

        tuned, history = tune_hyperparameters(
            defaults,
            space,
            lambda candidates: list(map(compute_loss, candidates)),
            seed=settings.seed,
            max_evaluations=settings.max_evaluations or _DEFAULT_EVALUATION_COUNT,
            search=settings.strategy,
        )
        return min(defaults, tuned, key=compute_loss), history


def _subsample_problem(problem: GalleryProblem) -> GalleryProblem:
    """Restrict `problem` to the people with most faces, to bound the search cost."""
    enrolment = problem.enrolment
    labels = np.sort(np.argsort(-enrolment.counts, kind="stable")[:_MAX_TUNING_PEOPLE])
    faces_by_person = enrolment.group_by_person(enrolment.faces)
    return replace(problem, enrolment=EnrolmentSet([faces_by_person[label] for label in labels]))

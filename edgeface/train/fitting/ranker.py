"""Fits the ranker of every published method's recipe.

The pipeline is: illumination normalisation, DCT or wavelet transform, binary PSO feature selection,
LDA projection, head.
"""

from dataclasses import dataclass, field

import numpy as np

from edgeface.bundle.codec import compute_encoded_size
from edgeface.common.arrays import Array
from edgeface.common.errors import LimitExceededError
from edgeface.model.heads import Head
from edgeface.model.pipeline import ScoringModel, Stage
from edgeface.model.stages import FeatureSelection, L2Normalization
from edgeface.train.fitting import validation
from edgeface.train.fitting.blas_threads import limit_blas_threads
from edgeface.train.fitting.feature_selection import select_features
from edgeface.train.fitting.features import (
    COEFFICIENT_COUNT,
    TransformName,
    build_feature_stages,
    compute_augmentation_factor,
    extract_augmented_features,
)
from edgeface.train.fitting.fit_result import DualSolution, FitResult
from edgeface.train.fitting.projections import MAX_DIMENSIONS, ShrinkageLda
from edgeface.train.fitting.sfla_solver import SflaSolver, SflaVariant
from edgeface.train.fitting.tuning import (
    Hyperparameters,
    SearchSpace,
    SearchStrategy,
    cross_validate,
    tune_hyperparameters,
)
from edgeface.train.fitting.tuning_set import TuningSet

_SFLA_VARIANTS: dict[SearchStrategy, SflaVariant] = {
    "native": "improved",
    "random": "random",
    "none": "uniform",
}
_MAX_FACES_PER_PERSON = 40
_MIN_COEFFICIENTS = 16
_METADATA_BYTES = 1200  # upper bound on a model's JSON metadata
_LOSS_PER_BYTE = 1e-5  # 1 KB per person adds about the same loss as a 1% error rate
_INFEASIBLE_LOSS = 100.0


@dataclass(frozen=True)
class RankerSpec:
    """A recipe's features, default hyperparameters and search configuration."""

    name: str
    defaults: Hyperparameters
    # The hyperparameters that the GA tunes.
    search_space: SearchSpace = field(default_factory=dict)
    max_evaluations: int = 96  # maximum number of GA fitness evaluations
    use_bpso: bool = False  # whether binary PSO selects the coefficients
    transform: TransformName = "DCT"
    use_median_filter: bool = False


@limit_blas_threads
def fit_ranker_spec(
    spec: RankerSpec,
    faces: Array,
    labels: Array,
    seed: int,
    *,
    max_bytes: int,
    search: SearchStrategy = "native",
) -> FitResult:
    """Tune and fit the ranker that `spec` describes. `labels` must cover 0 to n-1, with n >= 2.

    Raises LimitExceededError if no model fits in `max_bytes`.
    """
    labels = np.asarray(labels, np.intp)
    if len(labels) != len(faces) or len(np.bincount(labels)) < 2 or not np.bincount(labels).all():
        raise ValueError(
            "labels must have one entry per face and cover 0 to n-1 with n >= 2, got "
            f"{len(labels)} labels with {len(np.unique(labels))} distinct values "
            f"for {len(faces)} faces"
        )
    face_mask = validation.make_evenly_spaced_mask(labels, _MAX_FACES_PER_PERSON)
    fitter = _RankerFitter(spec, faces[face_mask], labels[face_mask], seed, max_bytes, search)
    return fitter.fit_model(*fitter.run_searches())


@dataclass(frozen=True)
class _RankerFitter:
    spec: RankerSpec
    faces: Array
    labels: Array
    seed: int
    max_bytes: int
    search: SearchStrategy

    def run_searches(self) -> tuple[Hyperparameters, Array, dict[str, list[float]]]:
        """Return the hyperparameters, the selected coefficient indices and the search histories."""
        spec, hyperparameters = self.spec, self.spec.defaults
        selected_indices, search_histories = np.arange(COEFFICIENT_COUNT), {}
        tuning_set = TuningSet(self.faces, self.labels, self._feature_stages, self.seed)
        can_search = self.search != "none" and tuning_set.validation_masks
        if can_search and spec.search_space:
            hyperparameters, search_histories["GA: settings"] = tune_hyperparameters(
                hyperparameters,
                spec.search_space,
                lambda candidates: self._compute_losses(tuning_set, candidates),
                seed=self.seed,
                max_evaluations=spec.max_evaluations,
                search=self.search,
            )
        if can_search and spec.use_bpso:
            # Scale the size penalty by the fraction of people in the tuning set, because features
            # that are redundant for that set may discriminate between the other people.
            result = select_features(
                tuning_set.compute_margin_contributions(hyperparameters),
                self.seed,
                self.search,
                tuning_set.coverage,
            )
            selected_indices, search_histories["BPSO: coefficients"] = (
                np.flatnonzero(result.best),
                result.history,
            )
        return hyperparameters, selected_indices, search_histories

    def fit_model(
        self,
        hyperparameters: Hyperparameters,
        selected_indices: Array,
        search_histories: dict[str, list[float]],
    ) -> FitResult:
        dimensions = self._compute_max_dimensions(hyperparameters, len(selected_indices))
        if dimensions < 1:
            raise LimitExceededError(
                f"a ranker for {self._person_count} people does not fit in "
                f"{self.max_bytes:,} bytes: max_bytes allows {dimensions} projection dimensions, "
                "expected at least 1",
                limit=self.max_bytes,
                person_count=self._person_count,
            )
        stages = self._feature_stages
        batches = extract_augmented_features(
            stages, self.faces, compute_augmentation_factor(len(self.faces)), self.seed
        )
        discriminant = ShrinkageLda(
            (batch[..., selected_indices] for batch in batches), self.labels
        )
        if len(selected_indices) > self._max_coefficients:
            best_indices = discriminant.select_discriminative_features(
                hyperparameters.shrinkage, self._max_coefficients
            )
            return self.fit_model(hyperparameters, selected_indices[best_indices], search_histories)
        projection = discriminant.compute_projection(hyperparameters.shrinkage, dimensions)
        head, solver_histories, dual_solution = self._fit_head(
            hyperparameters, projection(discriminant.sample_means)
        )
        if len(selected_indices) < COEFFICIENT_COUNT:
            stages = (*stages, FeatureSelection(selected_indices.astype(np.uint16)))
        model = ScoringModel((*stages, projection, L2Normalization()), head)
        summary = (
            f"{len(selected_indices)} {self.spec.transform} coefficients "
            f"in {dimensions} dimensions, "
            f"{hyperparameters.describe_head()} on {len(head.vectors.codes)} vectors, "
            f"{compute_encoded_size(model) / 1000:.1f} KB"
        )
        return FitResult(model, summary, search_histories | solver_histories, dual_solution)

    @property
    def _person_count(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def _max_coefficients(self) -> int:
        """The maximum number of coefficients, which reserves part of `max_bytes` for dimensions."""
        coefficient_count = (
            (self.max_bytes - _METADATA_BYTES) * 2 // 3 // (6 + min(self._person_count - 1, 32))
        )
        return max(coefficient_count, _MIN_COEFFICIENTS)

    @property
    def _feature_stages(self) -> tuple[Stage, ...]:
        return build_feature_stages(self.spec.transform, self.spec.use_median_filter)

    def _estimate_model_bytes(
        self, hyperparameters: Hyperparameters, selected_count: int, dimensions: int
    ) -> int:
        coefficient_count = min(selected_count, self._max_coefficients)
        projection_bytes = (coefficient_count + 4) * dimensions + 6 * coefficient_count
        return (
            _METADATA_BYTES
            + projection_bytes
            + hyperparameters.estimate_head_bytes(self.labels, dimensions)
        )

    def _compute_max_dimensions(self, hyperparameters: Hyperparameters, selected_count: int) -> int:
        fixed_bytes = self._estimate_model_bytes(hyperparameters, selected_count, 0)
        max_dimensions = (self.max_bytes - fixed_bytes) // (
            self._estimate_model_bytes(hyperparameters, selected_count, 1) - fixed_bytes
        )
        return min(
            self._person_count - 1,
            MAX_DIMENSIONS,
            selected_count,
            self._max_coefficients,
            max_dimensions,
        )

    def _compute_losses(
        self, tuning_set: TuningSet, candidates: list[Hyperparameters]
    ) -> list[float]:
        def get_dimensions(hyperparameters: Hyperparameters) -> int:
            return self._compute_max_dimensions(hyperparameters, COEFFICIENT_COUNT)

        feasible_candidates = [
            candidate for candidate in candidates if get_dimensions(candidate) >= 1
        ]
        results = cross_validate(
            feasible_candidates,
            lambda candidate: tuning_set.build_folds(candidate, get_dimensions(candidate)),
        )
        losses = {
            candidate: result.compute_loss()
            + _LOSS_PER_BYTE
            * self._estimate_model_bytes(candidate, COEFFICIENT_COUNT, get_dimensions(candidate))
            / self._person_count
            for candidate, result in zip(feasible_candidates, results, strict=True)
        }
        return [losses.get(candidate, _INFEASIBLE_LOSS) for candidate in candidates]

    def _fit_head(
        self, hyperparameters: Hyperparameters, features: Array
    ) -> tuple[Head, dict[str, list[float]], DualSolution | None]:
        if hyperparameters.head in ("SVM", "RVM"):
            return hyperparameters.fit_kernel_head(features, self.labels), {}, None
        if hyperparameters.head == "frog SVM":
            solver = SflaSolver(_SFLA_VARIANTS[self.search], self.seed)
            problems = hyperparameters.build_problems(features, self.labels)
            return (
                problems.fit_head(solver, hyperparameters.cost, hyperparameters.width),
                solver.search_histories,
                solver.solution,
            )
        prototypes, prototype_labels = hyperparameters.compute_prototypes(features, self.labels)
        counts = np.bincount(prototype_labels)
        head = hyperparameters.build_neighbor_head(prototypes, counts, self.seed, self.search)
        return head, {}, None

"""Finds the most accurate texture model and gallery whose bundle meets a size limit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgeface.common.errors import LimitExceededError
from edgeface.model.gallery import Gallery
from edgeface.model.texture import TextureModel
from edgeface.train.dataset.faces import EnrolmentCandidate
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.fitting.embedder import ParetoPoint
from edgeface.train.fitting.reduced_embedder import extract_coefficients, load_embedder_reducer
from edgeface.train.fitting.tuning import SearchSettings
from edgeface.train.gallery_fitting import (
    GalleryFit,
    GalleryProblem,
    estimate_acceptance,
    fit_gallery,
)

_MIN_EMBEDDER_STEP_BYTES = 4000  # minimum size difference between consecutive reduced embedders


@dataclass(frozen=True, eq=False)
class EmbedderCandidate:
    """An embedder, and the site's faces in its embedding space."""

    texture: TextureModel | None  # None for a recipe with neural networks
    problem: GalleryProblem
    selection_history: list[float] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class ModelCandidate:
    """An embedder candidate and the gallery fitted in its embedding space."""

    embedder: EmbedderCandidate
    gallery_fit: GalleryFit
    size_bytes: int = 0  # bundle size in bytes; only measured under a size budget

    @property
    def pareto_point(self) -> ParetoPoint:
        """The bundle's size, and the cross-validated acceptance of the site's faces."""
        return self.size_bytes, estimate_acceptance(self.gallery_fit.calibration)


def check_bundle_size(min_size: int, max_size: int) -> None:
    """Raise LimitExceededError if the minimum bundle size `min_size` exceeds `max_size`."""
    if min_size > max_size:
        raise LimitExceededError(
            f"the bundle cannot fit in {max_size:,} bytes: the smallest possible for this recipe "
            f"and these people is {min_size:,} bytes (--max-size {-(-min_size // 1000)}KB)",
            limit=max_size,
            size=min_size,
        )


def fit_within_budget(
    texture: TextureModel,
    problem: GalleryProblem,
    impostor_faces: Sequence[EnrolmentCandidate],
    *,
    recipe: str,
    settings: SearchSettings,
    max_size: int,
    measure_size: Callable[[TextureModel | None, Gallery], int],
) -> tuple[ModelCandidate, list[ParetoPoint]]:
    """Return the best model of at most `max_size` bytes, and the size-accuracy Pareto front.

    `problem` is in the embedding space of the shipped `texture`, which is kept whenever it fits.
    The front includes larger models. Raises LimitExceededError if no model fits.
    """

    def measure_model(embedder: EmbedderCandidate, fit: GalleryFit | None = None) -> ModelCandidate:
        fit = fit or GalleryFit(embedder.problem.template_calibration)
        return ModelCandidate(
            embedder, fit, measure_size(embedder.texture, fit.calibration.gallery)
        )

    models: list[ModelCandidate] = []
    for embedder in generate_reduced_embedders(texture, problem, impostor_faces, settings):
        models.append(measure_model(embedder))
        if models[-1].size_bytes + _MIN_EMBEDDER_STEP_BYTES > max_size:
            break
    models.append(measure_model(EmbedderCandidate(texture, problem)))
    check_bundle_size(min(model.size_bytes for model in models), max_size)
    # Select the largest embedder that fits. A site has too few photos to rank embedders, and a
    # stable selection keeps templates comparable across training runs.
    selected = [model for model in models if model.size_bytes <= max_size][-1]
    gallery_fit = fit_gallery(
        selected.embedder.problem, recipe, settings, max_size - selected.size_bytes
    )
    if gallery_fit.hyperparameters:
        models.append(model := measure_model(selected.embedder, gallery_fit))
        if model.size_bytes <= max_size:
            selected = model
    front: list[ParetoPoint] = []
    for point in sorted(model.pareto_point for model in models):
        if not front or point[1] > front[-1][1]:
            front.append(point)
    return selected, front


def generate_reduced_embedders(
    texture: TextureModel,
    problem: GalleryProblem,
    impostor_faces: Sequence[EnrolmentCandidate],
    settings: SearchSettings,
) -> Iterator[EmbedderCandidate]:
    """Yield `texture` reduced to each size that has population statistics, smallest first."""
    enrolment, reducer = problem.enrolment, load_embedder_reducer()
    faces = [*enrolment.faces, *impostor_faces]
    coefficients = extract_coefficients(texture, faces)
    for coefficient_count, population in sorted(problem.population.reduced.items()):
        embedder = reducer.reduce_embedder(coefficient_count, settings)
        embedded_faces = embedder.embed_faces(faces, coefficients)
        impostor_embeddings = [face.embedding for face in embedded_faces[len(enrolment.faces) :]]
        reduced_problem = GalleryProblem(
            EnrolmentSet(enrolment.group_by_person(embedded_faces)),
            embedder.adapt_statistics(population),
            problem.false_accept_rate,
            np.array(impostor_embeddings) if impostor_faces else None,
        )
        yield EmbedderCandidate(embedder.texture, reduced_problem, embedder.history)

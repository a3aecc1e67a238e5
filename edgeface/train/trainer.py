"""Fits a calibrated model to people's photos, and builds its signed bundle and report."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edgeface.access.access_list import AccessList
from edgeface.bundle.archive import Bundle, pack_bundle
from edgeface.bundle.codec import compute_encoded_size
from edgeface.bundle.manifest import EnrolledPerson, Manifest
from edgeface.bundle.signing import load_signing_key
from edgeface.common.arrays import Array
from edgeface.common.boards import GENERIC_PROFILE, BoardProfile, load_board_profile
from edgeface.common.errors import UsageError
from edgeface.model.gallery import Gallery
from edgeface.model.texture import TextureModel
from edgeface.train.bundle_warnings import collect_bundle_warnings
from edgeface.train.dataset.faces import EnrolmentCandidate
from edgeface.train.dataset.impostors import extract_impostor_faces
from edgeface.train.dataset.selection import SkippedFile, build_enrolment_set, select_faces
from edgeface.train.dataset.subjects import extract_all_subjects
from edgeface.train.embedder_validation import (
    EmbedderValidation,
    create_face_extractor,
    select_validated_embedder,
    validate_recipe,
)
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.fitting.embedder import ParetoPoint, load_texture_model
from edgeface.train.fitting.tuning import SEARCH_STRATEGIES, SearchSettings
from edgeface.train.gallery_fitting import GalleryFit, GalleryProblem, fit_gallery
from edgeface.train.population_statistics import PopulationStatistics, load_population_statistics
from edgeface.train.recipes import FitResult, fit_ranker, select_embedding_head
from edgeface.train.report.training import render_training_report
from edgeface.train.size_budget import (
    EmbedderCandidate,
    ModelCandidate,
    check_bundle_size,
    fit_within_budget,
)

FALSE_ACCEPT_RANGE = (1e-6, 0.2)
_HEAD_BASE_BYTES = 60_000
_MAX_SEARCH_BUDGET = 1_000_000
# Headroom for size changes after fitting: the access list's revision and the compression ratio.
_SIZE_RESERVE_BYTES = 100
# Upper bounds in bytes: (zip headers and cohorts, one person's record and four templates).
_DEEP_BASE_BYTES, _DEEP_PERSON_BYTES = 12_000, 700


@dataclass(frozen=True)
class SizeBudget:
    """The maximum size of a bundle file, and the non-model content included in that size."""

    max_bytes: int
    access_list: AccessList
    consent_dates: Mapping[str, str]

    def estimate_manifest_bytes(self, person_count: int) -> int:
        """Return an upper bound on a `deep` bundle's size without its networks and ranker."""
        access_list_bytes = compute_encoded_size(self.access_list)
        return _DEEP_BASE_BYTES + _DEEP_PERSON_BYTES * person_count + access_list_bytes


@dataclass(frozen=True)
class TrainedModel:
    """A fitted and calibrated recognition model, without an access list."""

    manifest: Manifest
    # The templates of the unreduced embedder. They are comparable across training runs, for any
    # size budget, so the site detects changed and revoked faces with them.
    reference_manifest: Manifest
    reference_population: PopulationStatistics
    model: ModelCandidate
    pareto_front: list[ParetoPoint]  # empty without a size budget
    embedder_validation: EmbedderValidation | None
    ranker_fit: FitResult | None
    skipped_files: list[SkippedFile]

    def build_bundle(self, access_list: AccessList, consent_dates: Mapping[str, str]) -> bytes:
        """Return the signed bundle. `consent_dates` maps person IDs to ISO 8601 dates."""
        return _pack_signed_bundle(
            self.manifest, self.embedder_validation, access_list, consent_dates
        )

    def collect_warnings(self, bundle: Bundle) -> list[str]:
        """Return the warnings about `bundle`, which was built from this model."""
        problem = self.model.embedder.problem
        return collect_bundle_warnings(bundle, problem.enrolment, problem.population)

    def render_report(self, bundle: Bundle, warnings: list[str]) -> bytes:
        """Return the HTML training report for `bundle`."""
        return render_training_report(
            bundle,
            self.model,
            self.pareto_front,
            self.embedder_validation,
            self.ranker_fit,
            self.skipped_files,
            warnings,
        )


def validate_training_options(
    recipe: str, target: str | None, false_accept_rate: float, seed: int
) -> None:
    """Raise UsageError if `recipe`, `target`, `false_accept_rate` or `seed` is invalid."""
    validate_recipe(recipe)
    load_board_profile(target or GENERIC_PROFILE)
    low, high = FALSE_ACCEPT_RANGE
    if not low <= false_accept_rate <= high:
        raise UsageError(
            f"false_accept_rate must be a fraction between {low:f} and {high}, "
            f"got {false_accept_rate}",
            false_accept_rate=false_accept_rate,
        )
    if not 0 <= seed < 2**32:
        raise UsageError(f"seed must be an integer between 0 and 4294967295, got {seed}", seed=seed)


def build_search_settings(search: str, search_budget: int | None, seed: int) -> SearchSettings:
    """Return the settings for `search`, `search_budget` and `seed`; raise UsageError if invalid."""
    if search not in SEARCH_STRATEGIES:
        raise UsageError(
            f"unknown search {str(search)[:40]!r}; choose from {', '.join(SEARCH_STRATEGIES)}",
            search=search,
        )
    if search_budget is not None and not 1 <= search_budget <= _MAX_SEARCH_BUDGET:
        raise UsageError(
            f"search_budget must be between 1 and {_MAX_SEARCH_BUDGET:,} evaluations, "
            f"got {search_budget}",
            search_budget=search_budget,
        )
    return SearchSettings(SEARCH_STRATEGIES[search], search_budget, seed)


def fit_model(
    person_directories: Mapping[str, Path],
    person_ids: Mapping[str, str],
    *,
    recipe: str,
    target: str | None,
    false_accept_rate: float,
    impostor_directory: Path | None,
    cropped: bool,
    settings: SearchSettings,
    size_budget: SizeBudget | None = None,
    unassigned_files: Sequence[Path] = (),
) -> TrainedModel:
    """Extract and select each person's faces, calibrate the gallery and fit the ranker.

    `person_directories` and `person_ids` are keyed by name. `target` is a board profile, or None
    for the generic one. `cropped` means that each photo is already a face crop. `unassigned_files`
    are only reported as skipped. Raises LimitExceededError if no model fits `size_budget`.
    """
    board, is_deep = load_board_profile(target or GENERIC_PROFILE), recipe == "deep"
    population, seed = load_population_statistics(is_deep), settings.seed

    directories_by_id = {
        person_ids[name]: directory for name, directory in person_directories.items()
    }
    embedder_validation = None
    if is_deep:
        embedder_validation = select_validated_embedder(
            directories_by_id,
            settings,
            cropped,
            size_budget.max_bytes if size_budget else None,
            size_budget.estimate_manifest_bytes(len(directories_by_id)) if size_budget else 0,
        )
    extractor = (
        embedder_validation.extractor
        if embedder_validation
        else create_face_extractor(recipe, cropped)
    )
    selections = select_faces(
        extract_all_subjects(person_directories, extractor, person_ids), population
    )
    enrolment = build_enrolment_set(selections)
    people = [
        EnrolledPerson(
            person_ids[selection.samples.name], selection.samples.name, len(selection.faces)
        )
        for selection in selections
    ]
    skipped_files = [SkippedFile(path, "not in a person's directory") for path in unassigned_files]
    skipped_files += [
        skipped_file for selection in selections for skipped_file in selection.skipped_files
    ]
    impostor_faces: list[EnrolmentCandidate] = []
    if impostor_directory is not None:
        impostor_faces, skipped_impostor_files = extract_impostor_faces(
            impostor_directory, extractor, enrolment, people, population
        )
        skipped_files += skipped_impostor_files

    problem = GalleryProblem(
        enrolment,
        population,
        false_accept_rate,
        np.array([face.embedding for face in impostor_faces]) if impostor_faces else None,
    )
    ranker_fit = _fit_ranker(recipe, enrolment, board, settings)
    if ranker_fit and embedder_validation and size_budget:
        required_bytes = embedder_validation.prepared_networks.size_bytes
        required_bytes += size_budget.estimate_manifest_bytes(len(people))
        if required_bytes + compute_encoded_size(ranker_fit.model) > size_budget.max_bytes:
            ranker_fit = None  # the `deep` recipe's ranker is optional
    reference_manifest = Manifest(
        release=time.time_ns() // 10**6,
        recipe=recipe,
        target=target,
        seed=seed,
        cropped=cropped,
        false_accept=false_accept_rate,
        people=tuple(people),
        texture=None if is_deep else load_texture_model(),
        gallery=problem.template_calibration.gallery,
        ranker=ranker_fit.model if ranker_fit else None,
    )
    front: list[ParetoPoint] = []
    if size_budget:
        model, front = _fit_model_to_size(
            reference_manifest, embedder_validation, problem, impostor_faces, settings, size_budget
        )
    else:
        max_machine_bytes = board.machine_base_bytes + board.head_bytes_per_person * len(people)
        model = ModelCandidate(
            EmbedderCandidate(reference_manifest.texture, problem),
            fit_gallery(problem, recipe, settings, max_machine_bytes),
        )
    manifest = replace(
        reference_manifest,
        texture=model.embedder.texture,
        gallery=model.gallery_fit.calibration.gallery,
    )
    return TrainedModel(
        manifest,
        reference_manifest,
        population,
        model,
        front,
        embedder_validation,
        ranker_fit,
        skipped_files,
    )


def _fit_model_to_size(
    manifest: Manifest,
    embedder_validation: EmbedderValidation | None,
    problem: GalleryProblem,
    impostor_faces: Sequence[EnrolmentCandidate],
    settings: SearchSettings,
    budget: SizeBudget,
) -> tuple[ModelCandidate, list[ParetoPoint]]:
    def measure_size(texture: TextureModel | None, gallery: Gallery) -> int:
        candidate = replace(manifest, texture=texture, gallery=gallery)
        content = _pack_signed_bundle(
            candidate, embedder_validation, budget.access_list, budget.consent_dates
        )
        return len(content) + _SIZE_RESERVE_BYTES

    if manifest.texture is None:  # the networks were already fitted to the budget
        check_bundle_size(size := measure_size(None, manifest.gallery), budget.max_bytes)
        gallery_fit = fit_gallery(problem, manifest.recipe, settings, budget.max_bytes - size)
        if measure_size(None, gallery_fit.calibration.gallery) > budget.max_bytes:
            gallery_fit = GalleryFit(problem.template_calibration)
        return ModelCandidate(EmbedderCandidate(None, problem), gallery_fit), []
    return fit_within_budget(
        manifest.texture,
        problem,
        impostor_faces,
        recipe=manifest.recipe,
        settings=settings,
        max_size=budget.max_bytes,
        measure_size=measure_size,
    )


def _pack_signed_bundle(
    manifest: Manifest,
    embedder_validation: EmbedderValidation | None,
    access_list: AccessList,
    consent_dates: Mapping[str, str],
) -> bytes:
    people = tuple(
        replace(person, consent=consent_dates.get(person.id)) for person in manifest.people
    )
    networks = embedder_validation.prepared_networks.networks if embedder_validation else {}
    manifest = replace(manifest, people=people, access=access_list)
    return pack_bundle(manifest, networks, load_signing_key())


def _fit_ranker(
    recipe: str, enrolment: EnrolmentSet, board: BoardProfile, settings: SearchSettings
) -> FitResult | None:
    person_count, seed = len(enrolment.templates), settings.seed
    if person_count == 1 or recipe == "lean":
        return None
    max_bytes = _HEAD_BASE_BYTES + board.head_bytes_per_person * person_count
    if recipe == "deep":
        if settings.strategy == "none":
            return None
        return select_embedding_head(
            enrolment.embeddings, enrolment.labels, seed=seed, max_bytes=max_bytes
        )
    faces: Array = np.array([face.grey_crop for face in enrolment.faces])
    return fit_ranker(
        recipe, faces, enrolment.labels, seed=seed, max_bytes=max_bytes, search=settings.strategy
    )

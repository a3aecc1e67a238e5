"""Identifiers for the protocols, backed by cached embeddings or by the edgeface commands."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edgeface.access.recognition_events import RecognitionResult
from edgeface.bundle.archive import MAX_FILE_BYTES
from edgeface.model.gallery import GalleryMatcher
from edgeface.recognition.recognizer import is_borderline_match
from edgeface.train.embedder_validation import create_face_extractor
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.fitting.reduced_embedder import load_embedder_reducer
from edgeface.train.fitting.tuning import SEARCH_STRATEGIES, SearchSettings
from edgeface.train.gallery_fitting import GalleryProblem, fit_gallery
from edgeface.train.statistics import save_statistics
from edgeface.vision.image import read_photo
from tools.derive_population import ReducedPopulationDeriver, derive_population_statistics
from tools.protocols import commands
from tools.protocols.corpus import Corpus, filter_by_quality, is_subject_central


@dataclass(frozen=True)
class ProbeResult:
    """The identification result for one photo."""

    person: str | None = None
    nearest: str | None = None
    margin: float = -np.inf  # score minus threshold; only CachedIdentifier sets it


@dataclass(frozen=True)
class ProtocolContext:
    """The options and data of a protocol run."""

    data_directory: Path
    work_directory: Path
    recipe: str = "deep"
    false_accept: float = 0.001
    use_commands: bool = False
    search: str = "default"
    seed: int = 0
    max_size: str | None = None  # only with `use_commands`
    coefficient_count: int | None = None  # of a reduced embedder; only without `use_commands`
    sample_size: int | None = None  # galleries per group and gallery size in `groups`; None for all

    @cached_property
    def search_settings(self):
        """The settings of every search."""
        return SearchSettings(SEARCH_STRATEGIES[self.search], seed=self.seed)

    @cached_property
    def _deriver(self):
        return ReducedPopulationDeriver(load_embedder_reducer())

    @cached_property
    def _reduced_embedder(self):
        return load_embedder_reducer().reduce_embedder(self.coefficient_count, self.search_settings)

    def get_face(self, path):
        """Return the corpus face at `path`, embedded with any reduced embedder."""
        face = self.corpus.get_face(path)
        if face and self.coefficient_count:
            return self._deriver.embed_faces(self._reduced_embedder, [face])[0]
        return face

    @cached_property
    def corpus(self):
        """The data sets, embedded with `recipe`."""
        return Corpus(self.data_directory, create_face_extractor(self.recipe))

    def derive_statistics(self, **selection):
        """Derive population statistics; `selection` is passed to `Corpus.load_face_sets`."""
        face_sets = self.corpus.load_face_sets(**selection)
        if self.coefficient_count:
            population = self._deriver.derive_statistics(face_sets, self.coefficient_count)
            return self._reduced_embedder.adapt_statistics(population)
        population = derive_population_statistics(face_sets, self.statistics_name)
        if self.max_size:
            return replace(population, reduced=self._deriver.derive_all_statistics(face_sets))
        return population

    @property
    def statistics_name(self):
        """The name of the recipe's population statistics."""
        return "deep" if self.recipe == "deep" else "lean"

    def build_identifier(self, enrolled, population):
        """Return an identifier for `enrolled`, which maps each name to its corpus paths."""
        return (CommandIdentifier if self.use_commands else CachedIdentifier)(
            self, enrolled, population
        )


class CachedIdentifier:
    """Identifies with the product's calibration and matcher, without selection or ranker."""

    def __init__(self, context, enrolled, population):
        self._context = context
        faces = {
            name: filter_by_quality(map(context.get_face, paths))
            for name, paths in enrolled.items()
        }
        self._names = [name for name in faces if faces[name]]
        enrolment = EnrolmentSet([faces[name] for name in self._names])
        problem = GalleryProblem(enrolment, population, context.false_accept)
        gallery_fit = fit_gallery(problem, context.recipe, context.search_settings, MAX_FILE_BYTES)
        self.matcher = GalleryMatcher(gallery_fit.calibration.gallery)
        self.second_factor_names = [
            name
            for name, is_required in zip(
                self._names, self.matcher.requires_second_factor, strict=False
            )
            if is_required
        ]

    def __call__(self, paths):
        return [self._identify_face(self._context.get_face(path)) for path in paths]

    def _identify_face(self, face):
        if face is None:
            return ProbeResult()
        match = self.matcher(face.embedding)
        if self._context.recipe == "deep" and is_borderline_match(self.matcher, match):
            match = self.matcher(face.mirror_averaged_embedding)
        nearest = self._names[match.nearest_index]
        if face.quality_defect:
            return ProbeResult(None, nearest)
        margin = match.score - self.matcher.admission_thresholds[match.nearest_index]
        return ProbeResult(nearest if match.is_accepted else None, nearest, margin)


class CommandIdentifier:
    """Identifies by running `edgeface train`, then `edgeface identify`."""

    def __init__(self, context, enrolled, population):
        self._data_directory, statistics_directory = (
            context.data_directory,
            context.work_directory / "statistics",
        )
        statistics_directory.mkdir(parents=True, exist_ok=True)
        save_statistics(statistics_directory / f"{context.statistics_name}.zip", population)
        photos = {
            name: [self._data_directory / path for path in paths]
            for name, paths in enrolled.items()
        }
        options = ("--recipe", context.recipe, "--false-accept", context.false_accept)
        options += ("--search", context.search, "--seed", context.seed)
        options += ("--max-size", context.max_size) if context.max_size else ()
        self.bundle = commands.train_bundle(
            context.work_directory, photos, *options, statistics_directory=statistics_directory
        )
        self._reference_photos = {name: paths[0] for name, paths in photos.items()}

    @cached_property
    def second_factor_names(self):
        """The people whose first enrolment photo requires a card or PIN."""
        faces = commands.identify_photos(self.bundle, self._reference_photos.values())
        return [
            name
            for name, face in zip(self._reference_photos, faces, strict=True)
            if face["reason"] == RecognitionResult.INDISTINCT
        ]

    def __call__(self, paths):
        target_point = None
        if is_subject_central(paths[0]):  # all photos of such a set have one size
            height, width, _ = read_photo(self._data_directory / paths[0]).pixels.shape
            target_point = (width / 2, height / 2)
        faces = commands.identify_photos(
            self.bundle, [self._data_directory / path for path in paths], target_point
        )
        return [ProbeResult(face["person"], face["nearest"]) for face in faces]

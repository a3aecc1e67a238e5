"""Measurement of a bundle's error rates on photos that it was not trained on."""

import math
from dataclasses import dataclass
from pathlib import Path

from edgeface.bundle.manifest import derive_legacy_person_id
from edgeface.common.errors import MissingResourceError
from edgeface.common.parallel import map_items_in_parallel
from edgeface.common.progress import show_progress
from edgeface.recognition.recognizer import Identification, Recognizer
from edgeface.train.binomial_rates import BinomialRate
from edgeface.train.dataset.impostors import list_impostor_files
from edgeface.train.dataset.selection import SkippedFile
from edgeface.train.dataset.subjects import find_person_directories
from edgeface.vision.image import ImageError, walk_files


@dataclass(frozen=True)
class ComparisonTrial:
    """One test photo and its identification result."""

    file: Path
    true_name: str | None  # the enrolled person in the photo; None for an impostor
    identification: Identification | None  # result for the face nearest the image centre, if any

    @property
    def predicted_name(self) -> str | None:
        """The name of the matched person, or None if there is no face or no match."""
        return self.identification.person if self.identification else None


@dataclass(frozen=True)
class EvaluationResult:
    """The trials and skipped files of one evaluation."""

    mated_trials: list[ComparisonTrial]
    impostor_trials: list[ComparisonTrial]
    skipped_files: list[SkippedFile]
    enrolled_count: int  # people in the bundle

    @property
    def tested_count(self) -> int:
        """The number of enrolled people who have at least one trial."""
        return len({trial.true_name for trial in self.mated_trials})

    def compute_rates(self) -> dict[str, BinomialRate]:
        """Return the rates by JSON field name. A missed or unusable face counts as rejected."""
        mated_trials, impostor_trials = self.mated_trials, self.impostor_trials
        flags_by_rate = {
            "strangers_accepted": [trial.predicted_name is not None for trial in impostor_trials],
            "members_rejected": [trial.predicted_name != trial.true_name for trial in mated_trials],
            "members_misnamed": [
                trial.predicted_name not in (None, trial.true_name) for trial in mated_trials
            ],
            "nearest_right": [
                bool(trial.identification and trial.identification.nearest == trial.true_name)
                for trial in mated_trials
            ],
        }
        return {name: BinomialRate(sum(flags), len(flags)) for name, flags in flags_by_rate.items()}


def evaluate_recognizer(
    recognizer: Recognizer, photo_directory: Path, impostor_directory: Path | None = None
) -> EvaluationResult:
    """Identify every photo in `photo_directory` and `impostor_directory`.

    A subdirectory of `photo_directory` that is not named after an enrolled person has impostors.
    Raises MissingResourceError if no photo is readable.
    """
    names_by_id = {
        derive_legacy_person_id(person.name): person.name for person in recognizer.manifest.people
    }
    labelled_files = [
        (path, names_by_id.get(derive_legacy_person_id(name)))
        for name, directory in find_person_directories(photo_directory).items()
        for path in walk_files(directory)
    ]
    labelled_files += [
        (path, None)
        for path in (list_impostor_files(impostor_directory) if impostor_directory else ())
    ]

    def run_trial(labelled_file: tuple[Path, str | None]) -> ComparisonTrial | SkippedFile:
        try:
            photo = recognizer.read_probe(labelled_file[0])
        except ImageError as error:
            return SkippedFile(labelled_file[0], str(error))
        image_centre = [length * photo.scale / 2 for length in photo.pixels.shape[1::-1]]
        faces = recognizer.identify_photo(photo)
        return ComparisonTrial(
            *labelled_file,
            min(faces, key=lambda face: math.dist(face.centre, image_centre), default=None),
        )

    results = list(
        show_progress(
            map_items_in_parallel(run_trial, labelled_files), "evaluating", len(labelled_files)
        )
    )
    trials = [result for result in results if isinstance(result, ComparisonTrial)]
    if not trials:
        raise MissingResourceError(
            f"photo directory {photo_directory} contains no readable photo",
            directory=photo_directory,
        )
    return EvaluationResult(
        [trial for trial in trials if trial.true_name],
        [trial for trial in trials if not trial.true_name],
        [result for result in results if isinstance(result, SkippedFile)],
        len(recognizer.manifest.people),
    )

"""Photos of non-enrolled subjects, for threshold calibration."""

from collections.abc import Sequence
from pathlib import Path

from edgeface.bundle.manifest import EnrolledPerson
from edgeface.common.errors import MissingResourceError
from edgeface.train.dataset.faces import EnrolmentCandidate, FaceExtractor
from edgeface.train.dataset.selection import SkippedFile
from edgeface.train.dataset.subjects import extract_from_files
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.population_statistics import PopulationStatistics
from edgeface.vision.image import walk_files


def list_impostor_files(directory: Path) -> list[Path]:
    """List the files under `directory`. Raises MissingResourceError if it is not a directory."""
    if not directory.is_dir():
        raise MissingResourceError(
            f"impostor photo path {directory} is not a directory", directory=directory
        )
    return list(walk_files(directory))


def extract_impostor_faces(
    directory: Path,
    extractor: FaceExtractor,
    enrolment: EnrolmentSet,
    people: Sequence[EnrolledPerson],
    population: PopulationStatistics,
) -> tuple[list[EnrolmentCandidate], list[SkippedFile]]:
    """Return the defect-free impostor faces in `directory`, and the skipped files.

    Faces of enrolled people are skipped. No impostor data is cached or stored. Raises
    MissingResourceError if no face is usable.
    """
    paths = list_impostor_files(directory)
    impostor_faces, skipped_files = [], []
    for path, result in zip(paths, extract_from_files(paths, extractor), strict=True):
        faces = [
            face for faces in result.faces_by_image for face in faces if face.quality_defect is None
        ]
        if not faces:
            skipped_files.append(SkippedFile(path, result.error or "no usable face"))
        for face in faces:
            scores = enrolment.templates @ face.embedding
            if scores.max() < population.same_person_threshold:
                impostor_faces.append(face)
            else:
                name = people[int(scores.argmax())].name
                skipped_files.append(SkippedFile(path, f"not an impostor: matches {name}"))
    if not impostor_faces:
        raise MissingResourceError(
            f"impostor directory {directory} contains no usable photo of a non-enrolled person "
            f"({len(paths)} files checked)",
            directory=directory,
        )
    return impostor_faces, skipped_files

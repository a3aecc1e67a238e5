"""Selects the subject's face in each file, and records why other files are skipped."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgeface.common.arrays import Array
from edgeface.common.errors import EdgefaceError
from edgeface.model.stages import L2Normalization
from edgeface.train.dataset.bystanders import find_bystanders
from edgeface.train.dataset.faces import EnrolmentCandidate, select_diverse_candidates
from edgeface.train.dataset.subjects import SubjectSamples
from edgeface.train.enrolment import EnrolmentSet
from edgeface.train.population_statistics import PopulationStatistics

_MAX_FACES_PER_VIDEO = 8
_MAX_ANCHORS = 400


class NoUsablePhotoError(EdgefaceError):
    """Enrolment failed because at least one person has no usable photo."""

    code = "no_usable_photo"


@dataclass(frozen=True)
class SkippedFile:
    """A file that is not used, with the reason."""

    file: Path
    reason: str


@dataclass(eq=False)
class SubjectSelection:
    """One person's samples, divided into faces to enrol and skipped files."""

    samples: SubjectSamples
    faces: list[tuple[Path, EnrolmentCandidate]] = field(default_factory=list)
    skipped_files: list[SkippedFile] = field(default_factory=list)


def select_faces(
    subjects: Sequence[SubjectSamples], population: PopulationStatistics
) -> list[SubjectSelection]:
    """Select the faces to enrol for `subjects`. Raises NoUsablePhotoError if one has none."""
    selections = [select_subject_faces(samples, population) for samples in subjects]
    if resolved := [selection for selection in selections if selection.faces]:
        # Retry subjects without a selected face, excluding faces that match `templates`. This
        # resolves a tie between two people in one directory.
        templates = build_enrolment_set(resolved).templates
        selections = [
            selection
            if selection.faces
            else select_subject_faces(selection.samples, population, templates)
            for selection in selections
        ]
    if unusable := [selection for selection in selections if not selection.faces]:
        raise NoUsablePhotoError(
            "\n".join(map(_format_no_usable_photo_error, unusable)),
            names=[selection.samples.name for selection in unusable],
        )
    _skip_mislabelled_faces(selections, population)
    return selections


def build_enrolment_set(selections: Sequence[SubjectSelection]) -> EnrolmentSet:
    """Return the `EnrolmentSet` of the faces in `selections`."""
    return EnrolmentSet([[face for _, face in selection.faces] for selection in selections])


def select_subject_faces(
    samples: SubjectSamples, population: PopulationStatistics, other_templates: Array | None = None
) -> SubjectSelection:
    """Select one subject's faces. A face that matches `other_templates` cannot be the subject."""
    selection = SubjectSelection(samples)
    images = [
        (path, faces)
        for path, result in samples.extraction_results.items()
        for faces in result.faces_by_image
    ]
    bystanders = find_bystanders([faces for _, faces in images], population)

    def exclude_bystanders(faces: list[EnrolmentCandidate]) -> list[EnrolmentCandidate]:
        return [face for face in faces if face not in bystanders]

    images = [(path, exclude_bystanders(faces)) for path, faces in images]
    subject_template = _estimate_subject_template(images, population, other_templates)
    for path, result in samples.extraction_results.items():
        image_results = [
            _select_image_face(exclude_bystanders(faces), subject_template, population)
            for faces in result.faces_by_image
        ]
        if selected_faces := select_diverse_candidates(
            [
                image_result
                for image_result in image_results
                if isinstance(image_result, EnrolmentCandidate)
            ],
            _MAX_FACES_PER_VIDEO,
        ):
            selection.faces += [(path, face) for face in selected_faces]
        else:
            reasons = [
                image_result for image_result in image_results if isinstance(image_result, str)
            ] or [result.error or "no frames"]
            selection.skipped_files.append(SkippedFile(path, max(reasons, key=reasons.count)))
    return selection


def _estimate_subject_template(
    images: list[tuple[Path, list[EnrolmentCandidate]]],
    population: PopulationStatistics,
    other_templates: Array | None,
) -> Array | None:
    """Return the template of the most frequent face in `images`; None if there is none or a tie."""
    # Keep `image_index`: duplicate files share the same `EnrolmentCandidate` objects.
    usable = [
        (image_index, face)
        for image_index, (_, faces) in enumerate(images)
        for face in faces
        if face.quality_defect is None
    ]
    if other_templates is not None:
        threshold = population.high_similarity_threshold
        usable = [
            (image_index, face)
            for image_index, face in usable
            if (other_templates @ face.mirror_averaged_embedding).max() < threshold
        ]
    if not usable:
        return None
    usable = usable[:: -(-len(usable) // _MAX_ANCHORS)]
    usable_face_counts = {
        face: sum(other_face.quality_defect is None for other_face in faces)
        for _, faces in images
        for face in faces
    }
    image_indices = np.array([image_index for image_index, _ in usable])
    is_only_face = np.array([usable_face_counts[face] == 1 for _, face in usable])
    embeddings = np.array([face.mirror_averaged_embedding for _, face in usable])
    cosines = embeddings @ embeddings.T
    # Two single-face photos use `different_people_threshold`; other pairs, `same_face_threshold`.
    match_matrix = cosines >= np.where(
        is_only_face[:, None] & is_only_face,
        population.different_people_threshold,
        population.same_face_threshold,
    )
    match_matrix &= (image_indices[:, None] != image_indices) | np.eye(len(usable), dtype=bool)
    file_hashes = np.array([hash(images[image_index][0]) for image_index, _ in usable])
    votes = np.array(
        [len(set(file_hashes[row])) + 0.5 * is_only_face[row].any() for row in match_matrix]
    )
    anchor_index = int(np.argmax(votes + 1e-4 * (cosines * match_matrix).sum(axis=1)))
    # A face that matches the anchor transitively, through a third photo, is the same person.
    unrelated_mask = ~match_matrix[match_matrix[anchor_index]].any(axis=0)
    same_image_mask = (image_indices == image_indices[anchor_index]) & (
        cosines[anchor_index] < population.same_face_threshold
    )
    if (votes[unrelated_mask | same_image_mask] >= votes[anchor_index]).any():
        return None
    if match_matrix[anchor_index].sum() == 1 and not is_only_face[anchor_index]:
        return None
    subject_template: Array = L2Normalization()(
        embeddings[match_matrix[anchor_index]].sum(axis=0, keepdims=True)
    )[0]
    return subject_template


def _select_image_face(
    faces: list[EnrolmentCandidate],
    subject_template: Array | None,
    population: PopulationStatistics,
) -> EnrolmentCandidate | str:
    """Return the face in `faces` that matches `subject_template`, or the skip reason."""
    if not faces:
        return "no face found"
    if all(face.quality_defect for face in faces):
        return str(faces[0].quality_defect)
    if subject_template is None:
        return (
            "several faces, and no other photo identifies this person"
            if len(faces) > 1
            else "the photos in this directory show different people"
        )
    face = max(faces, key=lambda face: float(face.mirror_averaged_embedding @ subject_template))
    if face.mirror_averaged_embedding @ subject_template < (
        population.same_face_threshold if len(faces) > 1 else population.different_people_threshold
    ):
        return "does not match this person's other photos"
    return str(face.quality_defect) if face.quality_defect else face


def _skip_mislabelled_faces(
    selections: list[SubjectSelection], population: PopulationStatistics
) -> None:
    """Skip faces in `selections` with non-mated score > mated score + 3 * `population.std`."""
    enrolment = build_enrolment_set(selections)
    (low_score_rows,) = (enrolment.mated_scores < population.same_person_threshold).nonzero()
    nearest_labels, scores = enrolment.find_best_non_mated(
        enrolment.embeddings[low_score_rows], enrolment.labels[low_score_rows]
    )
    min_scores = np.maximum(
        enrolment.mated_scores[low_score_rows] + 3 * population.std,
        population.strict_same_person_threshold,
    )
    for row, nearest_label in zip(
        low_score_rows[scores > min_scores], nearest_labels[scores > min_scores], strict=True
    ):
        selection, face = selections[enrolment.labels[row]], enrolment.faces[row]
        if len(selection.faces) > 1:
            path = next(path for path, selected_face in selection.faces if selected_face is face)
            selection.faces.remove((path, face))
            selection.skipped_files.append(
                SkippedFile(path, f"matches {selections[nearest_label].samples.name}")
            )


def _format_no_usable_photo_error(selection: SubjectSelection) -> str:
    reasons = "".join(
        f"\n  {skipped_file.file}: {skipped_file.reason}"
        for skipped_file in selection.skipped_files
    )
    detail = reasons or ": the directory is empty"
    return f"person {selection.samples.name} has no usable photo{detail}"

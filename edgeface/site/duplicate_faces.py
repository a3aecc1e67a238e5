"""Detects enrolment images that match another member's face.

A face that is enrolled under two names is an ambiguous match, so a door denies both people.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.stages import L2Normalization
from edgeface.site import training_history
from edgeface.storage.site.database import Site
from edgeface.storage.site.records import PersonRecord
from edgeface.train.dataset.faces import EnrolmentCandidate, FaceExtractor
from edgeface.train.dataset.selection import SubjectSelection, select_subject_faces
from edgeface.train.dataset.subjects import extract_subject_samples
from edgeface.train.population_statistics import PopulationStatistics


class DuplicateFaceDetector:
    """Compares new faces with the other members' faces, in the embedding space of `extractor`."""

    def __init__(
        self, extractor: FaceExtractor, population: PopulationStatistics, embedder_id: str | None
    ) -> None:
        """`embedder_id` selects stored templates; with None, all faces come from the photos."""
        self._extractor, self._population, self._embedder_id = extractor, population, embedder_id

    def find_matching_member(
        self, site: Site, person: PersonRecord, directories: Sequence[Path]
    ) -> PersonRecord | None:
        """Return the member other than `person` who matches the new images, or None.

        `directories[-1]` contains the new images, and the others the existing photos of `person`.
        """
        selection = self._select_faces(person, directories)
        if not (probes := _build_probes(selection, directories[-1])):
            return None
        probe_matrix = np.array(probes)
        min_scores = np.full(len(probes), self._population.strict_same_person_threshold)
        if own_faces := [
            face for path, face in selection.faces if not path.is_relative_to(directories[-1])
        ]:
            # Another member matches only by scoring higher than `person`'s own template.
            min_scores = np.maximum(
                probe_matrix @ _compute_template(own_faces),
                self._population.high_similarity_threshold,
            )
        margins = (
            (float(((templates @ probe_matrix.T) - min_scores).max()), member)
            for member, templates in self._iter_other_templates(site, person.id, len(probes[0]))
        )
        matches = [(member.revoked, margin, member) for margin, member in margins if margin > 0]
        # A revoked member takes precedence, because `allow_duplicate_face` does not apply to them.
        return max(matches, key=lambda match: match[:2])[2] if matches else None

    def _iter_other_templates(
        self, site: Site, person_id: str, dimension: int
    ) -> Iterator[tuple[PersonRecord, Array]]:
        """Yield each member with photos except `person_id`, and their templates as unit rows."""
        with site.open_transaction(dry_run=True) as transaction:
            stored_templates = training_history.load_stored_templates(
                transaction, self._embedder_id or ""
            )
        for member in transaction.snapshot.people.values():
            if member.id == person_id or member.directory_name is None:
                continue
            directory = site.photo_directory / member.directory_name
            if member.id in stored_templates and not member.has_face_mismatch:
                templates = stored_templates[member.id]
                yield member, training_history.decode_unit_vectors(templates, dimension)
            elif directory.is_dir() and (faces := self._select_faces(member, [directory]).faces):
                yield member, _compute_template([face for _, face in faces])[None]

    def _select_faces(self, person: PersonRecord, directories: Sequence[Path]) -> SubjectSelection:
        samples = extract_subject_samples(person.name, person.id, directories, self._extractor)
        return select_subject_faces(samples, self._population)


def _build_probes(selection: SubjectSelection, new_directory: Path) -> list[Array]:
    """Return one template of the faces selected in `new_directory`, else each face's embedding."""
    if new_faces := [face for path, face in selection.faces if path.is_relative_to(new_directory)]:
        return [_compute_template(new_faces)]
    return [
        faces[0].mirror_averaged_embedding
        for path, result in selection.samples.extraction_results.items()
        if path.is_relative_to(new_directory)
        for faces in result.faces_by_image
        if len(faces) == 1
    ]


def _compute_template(faces: Sequence[EnrolmentCandidate]) -> Array:
    embedding_sum = np.sum([face.mirror_averaged_embedding for face in faces], axis=0)
    template: Array = L2Normalization()(embedding_sum[None])[0]
    return template

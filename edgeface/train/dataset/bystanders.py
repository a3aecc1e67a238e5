"""Detection of background faces, such as colleagues or posters, in a person's photos."""

from collections.abc import Sequence

import numpy as np

from edgeface.common.arrays import Array
from edgeface.train.dataset.faces import EnrolmentCandidate
from edgeface.train.population_statistics import PopulationStatistics

_MAX_COMPARED_FACES = 400


def find_bystanders(
    faces_by_image: Sequence[Sequence[EnrolmentCandidate]], population: PopulationStatistics
) -> set[EnrolmentCandidate]:
    """Return the background faces in `faces_by_image` that mostly share one dominant face.

    A background face is not a bystander if it also appears in a portrait, or if it recurs while the
    dominant face changes: it may then be the subject of the photos.
    """
    pairs = [
        (face, dominant_face)
        for faces in faces_by_image
        for dominant_face in faces
        if dominant_face.is_dominant
        for face in faces
        if face is not dominant_face
    ]
    if not pairs:
        return set()
    background_embeddings, dominant_embeddings = (
        np.array([pair[pair_index].mirror_averaged_embedding for pair in pairs])
        for pair_index in (0, 1)
    )
    portraits = [
        face for faces in faces_by_image for face in faces if face.is_dominant or len(faces) == 1
    ]
    group_faces = [
        face
        for faces in faces_by_image
        if len(faces) > 1 and not any(face.is_dominant for face in faces)
        for face in faces
    ]

    def match_background_faces(faces: Sequence[EnrolmentCandidate]) -> Array:
        embeddings = np.array([face.mirror_averaged_embedding for face in faces[::step]]).reshape(
            -1, background_embeddings.shape[1]
        )
        return np.asarray(
            background_embeddings @ embeddings.T >= population.high_similarity_threshold
        )

    step = -(-max(len(pairs), len(portraits), len(group_faces)) // _MAX_COMPARED_FACES)
    recurrence_mask = match_background_faces([face for face, _ in pairs])
    same_dominant_mask = (
        dominant_embeddings @ dominant_embeddings[::step].T >= population.different_people_threshold
    )
    appearance_counts = recurrence_mask.sum(axis=1) + match_background_faces(group_faces).sum(
        axis=1
    )
    mostly_background_mask = (recurrence_mask & same_dominant_mask).sum(
        axis=1
    ) > appearance_counts / 2
    bystander_mask = mostly_background_mask & ~match_background_faces(portraits).any(axis=1)
    return {
        face for (face, _), is_bystander in zip(pairs, bystander_mask, strict=True) if is_bystander
    }

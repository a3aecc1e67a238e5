"""Selects sharp, diverse enrolment frames of one person from a video or a live camera."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from edgeface.common.arrays import Array
from edgeface.common.errors import InvalidValueError
from edgeface.recognition.face_pipeline import AlignedSample
from edgeface.train.dataset.faces import (
    EnrolmentCandidate,
    FaceExtractor,
    find_dominant_face,
    find_enrolment_defect,
    select_diverse_candidates,
)
from edgeface.vision.frame import encode_jpeg

SELECTED_FRAME_COUNT = 10
MIN_USABLE_FRAME_COUNT = 3
POSE_TIMEOUT_SECONDS = 8.0  # a pose ends earlier once it has `_FRAMES_PER_POSE` frames
_MIN_POSE_SECONDS = 1.5
_FRAMES_PER_POSE = 6
_MIN_TURNED_YAW = 0.1  # nose offset, in inter-eye distances
_MIN_DOMINANT_SUBJECT_FRACTION = 0.8
_THRESHOLD_MARGIN_FRACTION = 0.4
# (instruction, whether the head must be turned)
_POSES = (
    ("Look straight at the camera.", False),
    ("Turn your head a little to one side.", True),
    ("Now a little to the other side.", True),
    ("Face the camera and smile.", False),
    ("Take a step back. If you sometimes wear glasses, put them on or off.", False),
)
log = logging.getLogger(__name__)


class EnrolmentFrameSelector:
    """Collects the usable frames of a recording and selects the best ones of its subject."""

    def __init__(self, extractor: FaceExtractor, same_face_threshold: float) -> None:
        """Faces with a similarity below `same_face_threshold` are treated as different people."""
        self._extractor = extractor
        self._same_face_threshold = same_face_threshold
        self._usable_frames: list[tuple[EnrolmentCandidate, bytes]] = []
        self._defect_counts: Counter[str] = Counter()

    def add_frame(self, pixels: Array) -> EnrolmentCandidate | str:
        """Store `pixels` and return its face if usable; otherwise return the quality defect."""
        samples = self._extractor.detect_upright_faces(pixels)
        sample = samples[0] if len(samples) == 1 else find_dominant_face(samples)
        defect = (
            find_enrolment_defect(sample)
            if sample
            else "more than one face"
            if samples
            else "no face"
        )
        if defect or sample is None:
            self._defect_counts[str(defect)] += 1
            return str(defect)
        face = self._extractor.create_candidate(sample)
        self._usable_frames.append((face, encode_jpeg(_mask_bystanders(sample, samples))))
        return face

    def select_best_frames(self) -> list[bytes]:
        """Return up to `SELECTED_FRAME_COUNT` diverse frames, encoded as JPEG.

        Raise InvalidValueError if fewer than `MIN_USABLE_FRAME_COUNT` frames are usable, or if they
        show several people.
        """
        if len(self._usable_frames) < MIN_USABLE_FRAME_COUNT:
            defect_summary = ", ".join(
                f"{defect} in {count}" for defect, count in self._defect_counts.most_common(3)
            )
            raise InvalidValueError(
                f"at least {MIN_USABLE_FRAME_COUNT} usable frames are required, "
                f"got {len(self._usable_frames)}"
                + (f": {defect_summary}" if defect_summary else ""),
                frame_count=len(self._usable_frames),
            )
        jpeg_by_face_id = {id(face): jpeg for face, jpeg in self._usable_frames}
        # Exclude other subjects first, because `select_diverse_candidates` would prefer them.
        embeddings = np.array([face.mirror_averaged_embedding for face, _ in self._usable_frames])
        subject_mask = compute_dominant_subject_mask(embeddings, self._same_face_threshold)
        if subject_mask.mean() < _MIN_DOMINANT_SUBJECT_FRACTION:
            raise InvalidValueError(
                f"more than one person appears (the main subject is in {subject_mask.mean():.0%} "
                f"of the usable frames, expected at least {_MIN_DOMINANT_SUBJECT_FRACTION:.0%}); "
                "record the person alone",
                subject_fraction=float(subject_mask.mean()),
            )
        faces = [
            face
            for (face, _), is_subject in zip(self._usable_frames, subject_mask, strict=True)
            if is_subject
        ]
        return [
            jpeg_by_face_id[id(face)]
            for face in select_diverse_candidates(faces, SELECTED_FRAME_COUNT)
        ]


def compute_dominant_subject_mask(embeddings: Array, same_face_threshold: float) -> Array:
    """Return a boolean mask of the rows of `embeddings` that show the most frequent subject.

    Thresholds the cosine similarity to a reference frame, chosen by k-nearest-neighbour density.
    Two people recorded by one camera can exceed a threshold calibrated across cameras, so the
    threshold is raised towards the similarity among the reference frame's neighbours.
    """
    similarities = embeddings @ embeddings.T
    # Use k = n / 3 nearest neighbours, which show the same subject even if two people are present.
    neighbor_similarities = np.sort(similarities)[:, -1 - max(len(similarities) // 3, 1) : -1]
    neighbor_means = (
        neighbor_similarities.mean(axis=1) if neighbor_similarities.size else np.ones(1)
    )
    reference_index = int(np.argmax(neighbor_means + np.median(similarities, axis=1)))
    margin = max(float(neighbor_means[reference_index]) - same_face_threshold, 0.0)
    return np.asarray(
        similarities[reference_index] >= same_face_threshold + _THRESHOLD_MARGIN_FRACTION * margin
    )


def _mask_bystanders(subject: AlignedSample, samples: Iterable[AlignedSample]) -> Array:
    """Return `subject.pixels` with the faces of the other `samples` masked, for privacy."""
    pixels = subject.pixels.copy()
    for sample in samples:
        if sample is not subject:
            x, y, width, height = sample.face.get_integer_box()
            pixels[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)] = 128
    return pixels


def capture_from_frames(selector: EnrolmentFrameSelector, frames: Iterable[Array]) -> list[bytes]:
    """Add `frames` to `selector`, and return its selected frames as JPEG."""
    for pixels in frames:
        selector.add_frame(pixels)
    return selector.select_best_frames()


def run_guided_capture(
    selector: EnrolmentFrameSelector,
    camera: Iterator[Array],
    clock: Callable[[], float] = time.monotonic,
) -> list[bytes]:
    """Prompt for each pose, read `camera`, and return the best frames of `selector` as JPEG.

    Quality defects are logged.
    """
    next(camera, None)  # exclude the camera's start-up time from the first pose's timeout
    previous_yaw_sum = 0.0
    for instruction, requires_turn in _POSES:
        log.info(instruction)
        start_time, accepted_yaws, reported_defects, last_frame_time = clock(), [], set(), -math.inf
        for pixels in camera:
            now = clock()
            if now - start_time > POSE_TIMEOUT_SECONDS:
                break
            # Limit the sampling rate, because consecutive frames are near-duplicates.
            if now - last_frame_time < _MIN_POSE_SECONDS / _FRAMES_PER_POSE:
                continue
            last_frame_time, face_or_defect = now, selector.add_frame(pixels)
            if isinstance(face_or_defect, str):
                if face_or_defect not in reported_defects:
                    reported_defects.add(face_or_defect)
                    log.info("  (%s)", face_or_defect)
            elif not requires_turn or (
                abs(face_or_defect.yaw) >= _MIN_TURNED_YAW
                and face_or_defect.yaw * previous_yaw_sum <= 0
            ):
                accepted_yaws.append(face_or_defect.yaw)
            if len(accepted_yaws) == _FRAMES_PER_POSE:
                break
        previous_yaw_sum = sum(accepted_yaws) if requires_turn else 0.0
    return selector.select_best_frames()

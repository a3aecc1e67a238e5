"""The gallery of enrolled templates, and open-set matching with calibrated thresholds."""

from dataclasses import dataclass

import msgspec
import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.cohorts import CohortModel
from edgeface.model.machines import CalibratedMachines
from edgeface.model.stages import L2Normalization, check_argument


class Gallery(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, eq=False
):
    """Enrolled templates and cosine-similarity thresholds.

    Bundle format 1 has only the fields from `templates` to `same_face_threshold`.
    """

    templates: Array  # int8, one row per person; matching is invariant to a row's norm
    # Match threshold of a typical template, calibrated to the gallery's false accept rate.
    threshold: float
    # A sample that reaches `single_sample_threshold` is accepted without pooling; impostors rarely
    # reach that score in any frame of a presentation.
    single_sample_threshold: float = msgspec.field(name="sure")
    margin: float  # required score gap to another person who is also near the threshold
    # Minimum cosine similarity at which two samples are treated as the same face.
    same_face_threshold: float = msgspec.field(name="kin")
    cohorts: CohortModel | None = None  # if None, all templates have the same threshold
    # Additional templates of people whose photos vary, and the person index of each.
    extra_templates: Array | None = None
    extra_owners: tuple[int, ...] = ()
    max_pooling_gain: float = 1.0  # maximum factor by which pooling noisy samples raises a score
    # If set, `machines` verify probes, and `templates` only identify revoked and duplicate faces.
    machines: CalibratedMachines | None = None

    def __post_init__(self) -> None:
        check_argument(
            self.templates.ndim == 2 and self.templates.dtype == np.int8,
            "templates must be a 2-D int8 array, "
            f"got {self.templates.dtype} {self.templates.shape}",
        )
        check_argument(
            0 < self.threshold <= self.single_sample_threshold and self.margin >= 0,
            "thresholds must satisfy 0 < threshold <= single_sample_threshold and margin >= 0, "
            f"got threshold={self.threshold}, "
            f"single_sample_threshold={self.single_sample_threshold} and margin={self.margin}",
        )
        dimension, extra_templates = self.templates.shape[1], self.extra_templates
        check_argument(
            self.cohorts is None or self.cohorts.means.shape[1] == dimension,
            f"cohorts.means must have {dimension} columns, "
            f"got {self.cohorts and self.cohorts.means.shape[1]}",
        )
        check_argument(
            not self.extra_owners
            if extra_templates is None
            else extra_templates.dtype == np.int8
            and extra_templates.shape == (len(self.extra_owners), dimension),
            f"extra_templates must be int8 {(len(self.extra_owners), dimension)} "
            "to match extra_owners, got "
            f"{getattr(extra_templates, 'dtype', None)} {getattr(extra_templates, 'shape', ())}",
        )
        check_argument(
            all(0 <= person_index < len(self.templates) for person_index in self.extra_owners),
            f"extra_owners must be between 0 and {len(self.templates) - 1}, "
            f"got {min(self.extra_owners, default=0)} to {max(self.extra_owners, default=0)}",
        )
        check_argument(
            1 <= self.max_pooling_gain <= 2,
            f"max_pooling_gain must be between 1 and 2, got {self.max_pooling_gain}",
        )
        if self.machines:
            head = self.machines.head
            head_shape = (head.person_count, head.vectors.codes.shape[1])
            check_argument(
                head_shape == self.templates.shape,
                f"machines must have (people, dimensions) {self.templates.shape}, got {head_shape}",
            )

    @property
    def admission_threshold(self) -> float:
        """The acceptance threshold for a person whose cohort offset is 0."""
        return (self.machines or self).threshold

    def get_all_templates(self) -> tuple[Array, Array]:
        """Return all int8 templates, primary ones first, and the person index of each."""
        owners = np.array([*range(len(self.templates)), *self.extra_owners])
        if self.extra_templates is None:
            return self.templates, owners
        return np.concatenate([self.templates, self.extra_templates]), owners

    def get_person_templates(self, person_index: int) -> Array:
        """Return all templates of `person_index`, as int8 rows."""
        rows, owners = self.get_all_templates()
        return np.asarray(rows[owners == person_index])


def quantize_templates(templates: Array) -> Array:
    """Scale each row of `templates` to a maximum magnitude of 127, and round it to int8."""
    max_magnitudes = np.maximum(np.abs(templates).max(axis=1, keepdims=True), 1e-12)
    return np.asarray(np.round(127 * templates / max_magnitudes), np.int8)


@dataclass(frozen=True, slots=True)
class GalleryMatch:
    """The best gallery candidate for a probe, and the results of the threshold tests."""

    nearest_index: int
    score: float
    meets_threshold: bool  # the score reaches the template's threshold
    is_ambiguous: bool  # another person's score is within `Gallery.margin`
    is_near_threshold: bool = False  # qualifies for logging as the closest candidate
    requires_second_factor: bool = False  # high false-match risk at any threshold
    is_high_confidence: bool = False  # the score reaches `Gallery.single_sample_threshold`

    @property
    def is_recognized(self) -> bool:
        """Whether the score meets the threshold and the match is unambiguous."""
        return self.meets_threshold and not self.is_ambiguous

    @property
    def is_accepted(self) -> bool:
        """Whether the match is sufficient without a second factor."""
        return self.is_recognized and not self.requires_second_factor


class GalleryMatcher:
    """Matches L2-normalised embeddings against a gallery's per-person machines or templates."""

    def __init__(self, gallery: Gallery) -> None:
        self.gallery = gallery
        rows, self._owners = gallery.get_all_templates()
        self.templates = L2Normalization()(rows)
        # `thresholds` and `requires_second_factor` are indexed by template, primary ones first.
        self.thresholds = self._compute_thresholds(self.templates)
        self.requires_second_factor = np.zeros(len(rows), bool)
        if gallery.cohorts:
            exceeds_max_affinity = (
                gallery.cohorts.compute_affinities(self.templates) >= gallery.cohorts.max_affinity
            )
            self.requires_second_factor = exceeds_max_affinity | exceeds_max_affinity[self._owners]
        # One threshold per person if `gallery.machines` is set, otherwise per template.
        self.admission_thresholds = self.thresholds
        self._score_owners = self._owners
        if gallery.machines:
            person_count = len(gallery.templates)
            self.admission_thresholds = self.thresholds[:person_count] + (
                gallery.machines.threshold - gallery.threshold
            )
            self._score_owners = self._owners[:person_count]
            # A person's machine also accepts the faces in their `extra_templates`.
            self.requires_second_factor[self._owners[self.requires_second_factor]] = True

    def __call__(self, embedding: Array, nearest_index: int | None = None) -> GalleryMatch:
        """Return the best match, or verify the candidate `nearest_index` selected by a ranker."""
        gallery, scores = self.gallery, self._compute_scores(embedding)
        limits = gallery.machines or gallery
        threshold_gaps = scores - self.admission_thresholds
        if nearest_index is None:
            nearest_index = int(self._score_owners[scores.argmax()])
            if gallery.machines and threshold_gaps.max() < -gallery.margin / 2:
                # Kernel scores saturate below the threshold, so rank by template cosine instead.
                nearest_index = int(self._owners[(self.templates @ embedding).argmax()])
        (candidate_rows,) = (self._score_owners == nearest_index).nonzero()
        best_row = candidate_rows[threshold_gaps[candidate_rows].argmax()]
        score, threshold_gap = float(scores[best_row]), float(threshold_gaps[best_row])
        scores[candidate_rows] = -np.inf
        is_competing = (scores > score - gallery.margin) & (threshold_gaps > -gallery.margin / 2)
        return GalleryMatch(
            nearest_index,
            score,
            meets_threshold=threshold_gap >= 0,
            is_ambiguous=bool(is_competing.any()),
            is_near_threshold=threshold_gap >= -gallery.margin,
            requires_second_factor=bool(self.requires_second_factor[best_row]),
            is_high_confidence=threshold_gap >= limits.single_sample_threshold - limits.threshold,
        )

    def find_matching_indices(self, embedding: Array) -> list[int]:
        """Return the index of each person whom `embedding` matches, within `margin` / 2."""
        threshold_gaps = self._compute_scores(embedding) - self.admission_thresholds
        return sorted(set(self._score_owners[threshold_gaps >= -self.gallery.margin / 2].tolist()))

    def match_templates_with_margin(self, embedding: Array, templates: Array) -> Array:
        """Return whether `embedding` matches each of `templates`, within `margin` / 2.

        `templates` may be from any bundle with the same embedder. The result is used to deny
        access, so its threshold is lower than for granting access. A machine accepts faces below
        the cosine threshold, so a template also matches if one machine accepts it and `embedding`.
        """
        rows = L2Normalization()(templates)
        is_match = rows @ embedding >= self._compute_thresholds(rows) - self.gallery.margin / 2
        if (machines := self.gallery.machines) and (
            indices := self.find_matching_indices(embedding)
        ):
            scores = machines.select_people(indices).compute_scores(rows)
            is_match |= (scores >= self.admission_thresholds[indices]).any(axis=1)
        return np.asarray(is_match)

    def _compute_scores(self, embedding: Array) -> Array:
        machines = self.gallery.machines
        return np.asarray(
            machines.compute_scores(embedding[None])[0] if machines else self.templates @ embedding
        )

    def _compute_thresholds(self, rows: Array) -> Array:
        cohorts = self.gallery.cohorts
        offsets = cohorts.compute_offsets(rows) if cohorts else np.zeros(len(rows), np.float32)
        return np.asarray(self.gallery.threshold + offsets)

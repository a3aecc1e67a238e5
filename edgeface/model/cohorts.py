"""Cohort normalisation: raises the threshold of a template that has high impostor scores."""

import msgspec
import numpy as np

from edgeface.common.arrays import Array
from edgeface.model.stages import check_argument

# Slope of ln(false accept rate) against the mean impostor score, near the match threshold.
_LOG_FAR_SLOPE = 45.0
_MAX_THRESHOLD_REDUCTION = 0.03
_OFFSET_TOLERANCE = 0.05  # typical offset difference between two faces of one cohort


class CohortModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True, eq=False):
    """Groups of faces with similar embeddings, such as small children or masked people.

    A template's affinity approximates its mean score against the most similar cohorts.
    """

    means: Array  # one row per cohort: the mean embedding of at least ten faces
    # The affinity of a typical template.
    typical_affinity: float = msgspec.field(name="typical")
    # At or above `max_affinity`, a template's impostor scores are as high as its mated scores.
    max_affinity: float = msgspec.field(name="limit")

    def __post_init__(self) -> None:
        check_argument(
            self.means.ndim == 2 and self.means.size > 0,
            f"means must be a non-empty 2-D array, got shape {self.means.shape}",
        )
        check_argument(
            -1 <= self.typical_affinity <= self.max_affinity,
            f"typical_affinity must be between -1 and max_affinity ({self.max_affinity}), "
            f"got {self.typical_affinity}",
        )

    def compute_affinities(self, templates: Array) -> Array:
        """Return the affinity of each of `templates`: the log-mean-exp of its cohort scores."""
        scores = (templates @ self.means.T.astype(np.float32)).astype(np.float64)
        # Use a soft maximum, because false accept rates are additive over cohorts.
        return np.asarray(
            np.log(np.exp(_LOG_FAR_SLOPE * scores).mean(axis=1)) / _LOG_FAR_SLOPE, np.float32
        )

    def compute_offsets(self, templates: Array) -> Array:
        """Return the threshold offset of each of `templates`, relative to a typical template."""
        offsets = (
            np.minimum(self.compute_affinities(templates), self.max_affinity)
            - self.typical_affinity
        )
        # Limit negative `offsets`: a face with low affinity may belong to an unmodelled cohort.
        return np.asarray(np.maximum(offsets, -_MAX_THRESHOLD_REDUCTION))

    def compute_shared_offsets(self, faces: Array, templates: Array) -> Array:
        """Return offsets for `faces` x `templates`, each capped by the offset of the probe face.

        For example, an adult probe does not receive the offset of an infant's template.
        """
        return np.asarray(
            np.minimum(
                self.compute_offsets(templates),
                self.compute_offsets(faces)[:, None] + _OFFSET_TOLERANCE,
            )
        )

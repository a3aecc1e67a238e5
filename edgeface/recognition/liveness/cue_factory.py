"""Construction of the liveness cues, and the state that they share across presentations."""

import math

from edgeface.common.arrays import Array
from edgeface.recognition.liveness.active_area import ActiveImageArea
from edgeface.recognition.liveness.appearance import AppearanceCue, PadPenalty
from edgeface.recognition.liveness.background import BackgroundCue
from edgeface.recognition.liveness.background_model import BackgroundModel
from edgeface.recognition.liveness.compression import CompressionEstimator
from edgeface.recognition.liveness.cue import LivenessCue
from edgeface.recognition.liveness.movement import MovementCue
from edgeface.vision.liveness import LivenessNetworks

_UPDATE_INTERVAL_SECONDS = 0.45


class LivenessCueFactory:
    """Creates liveness cues that share one background model, active area and penalty table."""

    def __init__(self, networks: LivenessNetworks) -> None:
        self._networks = networks
        self._active_area, self._background_model = ActiveImageArea(), BackgroundModel()
        self._penalties: dict[str, PadPenalty] = {}
        self._last_update_time = -math.inf

    def is_background_update_due(self, timestamp: float) -> bool:
        """Return whether `timestamp` is `_UPDATE_INTERVAL_SECONDS` past the last update."""
        return timestamp >= self._last_update_time + _UPDATE_INTERVAL_SECONDS

    def update_background(self, thumbnail: Array, timestamp: float, has_faces: bool) -> None:
        """Add `thumbnail` to the active image area and the background model."""
        self._last_update_time = timestamp
        self._active_area.update_from_thumbnail(thumbnail)
        self._background_model.update_from_thumbnail(thumbnail, timestamp, has_faces)

    def create_cues(self) -> list[LivenessCue]:
        """Return new cues for one presentation."""
        compression = CompressionEstimator()
        appearance_cue = AppearanceCue(
            self._networks, self._active_area, self._penalties, compression
        )
        return [
            appearance_cue,
            BackgroundCue(self._background_model, self._active_area),
            MovementCue(compression, appearance_cue.has_passed),
        ]

"""The background model of a fixed camera: thumbnails of the empty scene."""

from dataclasses import dataclass

import cv2

from edgeface.common.arrays import Array


@dataclass(frozen=True)
class BackgroundModelParameters:
    """Thresholds for static scene detection, and for background storage and expiry."""

    pixel_change_threshold: int = 12
    max_changed_fraction: float = 0.05  # pixel fraction that may change in a static scene
    min_static_seconds: float = 1.0
    # A new background must be static for this fraction of the model's age, so that an attacker
    # cannot quickly add a screen's background to a running door's model.
    static_time_fraction: float = 0.1
    max_static_seconds: float = 30.0
    # Backgrounds expire after `expiry_seconds` without a static scene, as lighting changes.
    expiry_seconds: float = 300.0
    max_background_count: int = 3  # one background per scene state, such as day or night


DEFAULT_PARAMETERS = BackgroundModelParameters()


class BackgroundModel:
    """Stores thumbnails of the most recent static scenes."""

    def __init__(self, parameters: BackgroundModelParameters = DEFAULT_PARAMETERS) -> None:
        self._parameters = parameters
        self._backgrounds: tuple[Array, ...] = ()
        self._first_stored_time: float | None = None
        self._candidate: Array | None = None
        self._static_start_time = self._last_confirmed_time = 0.0
        self._is_candidate_stored = False

    def get_backgrounds(self) -> tuple[Array, ...]:
        """Return the stored thumbnails, most recent first."""
        return self._backgrounds

    def update_from_thumbnail(self, thumbnail: Array, timestamp: float, has_faces: bool) -> None:
        """Process `thumbnail`, and store it as a background after a static period.

        The period is `static_time_fraction` of the model's age, clamped between
        `min_static_seconds` and `max_static_seconds`.
        """
        parameters = self._parameters
        if timestamp > self._last_confirmed_time + parameters.expiry_seconds:
            self._backgrounds, self._first_stored_time, self._is_candidate_stored = (), None, False
        if self._candidate is None or not self._is_same_scene(thumbnail, self._candidate):
            self._candidate, self._static_start_time, self._is_candidate_stored = (
                thumbnail,
                timestamp,
                False,
            )
            return
        if self._is_candidate_stored:
            self._last_confirmed_time = timestamp
            return
        model_age_seconds = (
            0.0
            if self._first_stored_time is None
            else self._static_start_time - self._first_stored_time
        )
        required_seconds = max(
            parameters.min_static_seconds, parameters.static_time_fraction * model_age_seconds
        )
        # A face that is static for `max_static_seconds` is treated as background, such as a poster.
        required_seconds = (
            parameters.max_static_seconds
            if has_faces
            else min(required_seconds, parameters.max_static_seconds)
        )
        if timestamp - self._static_start_time < required_seconds:
            return
        self._is_candidate_stored, self._last_confirmed_time = True, timestamp
        other_backgrounds = [
            background
            for background in self._backgrounds
            if not self._is_same_scene(background, thumbnail)
        ]
        self._backgrounds = (thumbnail, *other_backgrounds)[: parameters.max_background_count]
        self._first_stored_time = (
            timestamp if self._first_stored_time is None else self._first_stored_time
        )

    def _is_same_scene(self, first: Array, second: Array) -> bool:
        changed_mask = cv2.absdiff(first, second) > self._parameters.pixel_change_threshold
        return bool(changed_mask.sum() <= self._parameters.max_changed_fraction * changed_mask.size)

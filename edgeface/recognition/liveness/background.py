"""Background-based PAD: compares the area around the subject with the background model.

A live subject leaves the background visible beside and above the head. A screen that fills the
frame occludes the background, and a smaller screen shows a different one around the head. A cut-out
print leaves the background visible, so this cue can indicate an attack but not liveness.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from edgeface.access.recognition_events import RecognitionResult
from edgeface.common.arrays import Array
from edgeface.recognition.face_pipeline import AlignedSample
from edgeface.recognition.liveness.active_area import ActiveImageArea
from edgeface.recognition.liveness.background_model import BackgroundModel
from edgeface.recognition.liveness.cue import MeasurementJob, PadResult, PadVerdict
from edgeface.vision.frame import Frame

# The (width, height) of the thumbnail patches that are compared by cross-correlation.
_PATCH_SIZE_PIXELS = (7, 7)
_DARK_LEVEL = 12


@dataclass(frozen=True)
class BackgroundThresholds:
    """Thresholds of `BackgroundCue`. Contrast is in log brightness, invariant to lighting gain."""

    min_texture_contrast: float = 0.035
    min_patch_correlation: float = 0.7  # minimum correlation of matching patches
    min_area_fraction: float = 0.04  # fraction of the frame area below which the cue abstains
    # Fraction of the textured background outside the subject's silhouette that must match.
    min_visible_fraction: float = 0.2
    # Replaces `min_visible_fraction` after shift compensation, which inflates the match fraction.
    min_visible_fraction_shifted: float = 0.35
    max_gain_deviation: float = 0.3
    # Minimum matching fraction of the region next to the head.
    min_visible_fraction_near_head: float = 0.15
    # Margins from the face box, in face widths and heights.
    hair_margin_ratio: float = 0.35
    near_margin_ratio: float = 0.9
    shoulder_margin_ratio: float = 1.2
    max_shift_fraction: float = 0.2  # maximum camera displacement, relative to the frame size


DEFAULT_THRESHOLDS = BackgroundThresholds()


class _DecomposedThumbnail(NamedTuple):
    """A thumbnail's log brightness, split into illumination (low-pass) and texture (high-pass)."""

    illumination: Array
    texture: Array
    contrast: Array
    is_lit: Array

    @classmethod
    def from_thumbnail(cls, thumbnail: Array) -> _DecomposedThumbnail:
        """Decompose a greyscale `thumbnail`."""
        grey = cv2.GaussianBlur(thumbnail.astype(np.float32), (3, 3), 0)
        # The offset prevents noise in dark areas from being amplified into texture.
        log_brightness = cv2.log(grey + np.float32(8 + grey.mean() / 8))
        illumination = cv2.blur(log_brightness, _PATCH_SIZE_PIXELS)
        texture = log_brightness - illumination
        contrast = np.sqrt(np.abs(cv2.blur(texture * texture, _PATCH_SIZE_PIXELS)))
        return cls(illumination, texture, contrast, grey > _DARK_LEVEL)


class BackgroundCue:
    """A PAD cue that is inconclusive if the latest or most samples match no stored background."""

    name = "known scene"

    def __init__(
        self,
        background_model: BackgroundModel,
        active_area: ActiveImageArea,
        thresholds: BackgroundThresholds = DEFAULT_THRESHOLDS,
    ) -> None:
        self._background_model, self._active_area, self._thresholds = (
            background_model,
            active_area,
            thresholds,
        )
        self._sample_count = self._mismatch_count = 0
        self._is_latest_mismatch = False

    def process_frame(self, timestamp: float, sample: AlignedSample) -> bool:
        return False

    def begin_sample(self, timestamp: float, sample: AlignedSample) -> Sequence[MeasurementJob]:
        backgrounds = self._background_model.get_backgrounds()
        if not backgrounds:
            return []
        active_mask = self._active_area.compute_mask(sample.pixels, _PATCH_SIZE_PIXELS[0])
        return [partial(self._measure_mismatch, backgrounds, active_mask, sample)]

    def end_sample(
        self, timestamp: float, person_id: str | None, measurements: Sequence[float]
    ) -> None:
        # Ignore a NaN `measurement` (insufficient background), so that moving a screen closer does
        # not clear a mismatch.
        for measurement in measurements:
            if not math.isnan(measurement):
                self._sample_count += 1
                self._is_latest_mismatch = bool(measurement)
                self._mismatch_count += self._is_latest_mismatch

    def get_result(self, timestamp: float) -> PadResult:
        if self._is_latest_mismatch or 2 * self._mismatch_count > self._sample_count:
            reason = "the background does not match the known empty scene"
            return PadResult(PadVerdict.INCONCLUSIVE, reason, RecognitionResult.WRONG_BACKGROUND)
        if self._sample_count:
            return PadResult(PadVerdict.PASSED, "the known background is in view")
        if self._background_model.get_backgrounds():
            return PadResult(PadVerdict.ABSTAINED, "too little background is in view")
        return PadResult(PadVerdict.ABSTAINED, "the empty scene is not known yet")

    def _measure_mismatch(
        self, backgrounds: Sequence[Array], active_mask: Array, sample: AlignedSample
    ) -> float:
        """Return 1 if `sample` matches none of `backgrounds`, 0 on a match, NaN if unknown."""
        thresholds, current = (
            self._thresholds,
            _DecomposedThumbnail.from_thumbnail(Frame(sample.pixels).make_thumbnail()),
        )
        outer_mask, near_head_mask = (
            region & active_mask for region in self._compute_region_masks(sample, active_mask.shape)
        )
        occlusion_results = []
        for thumbnail in backgrounds:
            background = _DecomposedThumbnail.from_thumbnail(thumbnail)
            is_occluded = self._is_occluded(
                background, current, outer_mask, near_head_mask, thresholds.min_visible_fraction
            )
            if is_occluded:
                shifted_background = _DecomposedThumbnail.from_thumbnail(
                    _translate_thumbnail(
                        thumbnail, *self._estimate_offset(background, current, outer_mask)
                    )
                )
                is_shifted_occluded = self._is_occluded(
                    shifted_background,
                    current,
                    outer_mask,
                    near_head_mask,
                    thresholds.min_visible_fraction_shifted,
                )
                is_occluded = is_shifted_occluded is not False
            if is_occluded is False:
                return 0.0
            occlusion_results.append(is_occluded)
        return 1.0 if occlusion_results[0] else math.nan

    def _is_occluded(
        self,
        background: _DecomposedThumbnail,
        current: _DecomposedThumbnail,
        outer_mask: Array,
        near_head_mask: Array,
        min_visible_fraction: float,
    ) -> bool | None:
        """Return whether `background` is occluded in `current`, or None if texture is insufficient.

        Patches in `outer_mask` are compared by normalised cross-correlation, and at least
        `min_visible_fraction` of the textured patches must match.
        """
        thresholds = self._thresholds
        min_pixel_count = thresholds.min_area_fraction * outer_mask.size
        products = cv2.blur(background.texture * current.texture, _PATCH_SIZE_PIXELS)
        is_correlated = (
            products > thresholds.min_patch_correlation * background.contrast * current.contrast
        )
        textured_mask = (
            outer_mask & background.is_lit & (background.contrast > thresholds.min_texture_contrast)
        )
        has_enough_texture = textured_mask.sum() >= min_pixel_count
        if has_enough_texture and is_correlated[textured_mask].mean() < min_visible_fraction:
            return True
        # Near the head, two textureless patches match if their gain is close to the median gain.
        is_textureless = (
            np.maximum(background.contrast, current.contrast) < thresholds.min_texture_contrast
        )
        if has_enough_texture:
            gain = current.illumination - background.illumination
            is_textureless &= (
                np.abs(gain - np.median(gain[textured_mask & is_correlated]))
                < thresholds.max_gain_deviation
            )
        near_head_mask = near_head_mask & background.is_lit
        if (
            near_head_mask.sum() >= min_pixel_count
            and (is_correlated | is_textureless)[near_head_mask].mean()
            < thresholds.min_visible_fraction_near_head
        ):
            return True
        return False if has_enough_texture else None

    def _estimate_offset(
        self, background: _DecomposedThumbnail, current: _DecomposedThumbnail, outer_mask: Array
    ) -> tuple[int, int]:
        """Return the (x, y) offset of `background` with maximum cross-correlation to `current`."""
        background_texture, current_texture = (
            image.texture / (image.contrast + self._thresholds.min_texture_contrast)
            for image in (background, current)
        )
        max_offset_y, max_offset_x = (
            round(self._thresholds.max_shift_fraction * side) for side in outer_mask.shape
        )
        padded = np.pad(
            current_texture * outer_mask,
            ((max_offset_y, max_offset_y), (max_offset_x, max_offset_x)),
        )
        *_, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(padded, background_texture, cv2.TM_CCORR))
        return x - max_offset_x, y - max_offset_y

    def _compute_region_masks(
        self, sample: AlignedSample, shape: tuple[int, ...]
    ) -> tuple[Array, Array]:
        """Return masks of the background in `sample` and of the background near the head."""
        thresholds, (x, y, width, height) = self._thresholds, sample.face.box
        rows, columns = (
            (np.arange(cell_count) + 0.5) * pixel_count / cell_count
            for cell_count, pixel_count in zip(shape, sample.pixels.shape, strict=False)
        )
        horizontal_distance = (np.abs(columns - x - width / 2) / width - 0.5)[None]
        vertical_distance = ((y - rows) / height)[:, None]
        face_distance, is_below_chin = (
            np.maximum(horizontal_distance, vertical_distance),
            vertical_distance < -0.9,
        )
        outer_mask = np.where(
            is_below_chin,
            horizontal_distance > thresholds.shoulder_margin_ratio,
            face_distance > thresholds.hair_margin_ratio,
        )
        return outer_mask, outer_mask & ~is_below_chin & (
            face_distance < thresholds.near_margin_ratio
        )


def _translate_thumbnail(thumbnail: Array, offset_x: int, offset_y: int) -> Array:
    matrix = np.array([[1.0, 0, offset_x], [0, 1, offset_y]])
    return cv2.warpAffine(thumbnail, matrix, thumbnail.shape[::-1], borderMode=cv2.BORDER_REPLICATE)

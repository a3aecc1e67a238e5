"""Inference with the two MiniFASNet models, which classify a face as live, print or screen."""

import math
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from edgeface.common.arrays import Array
from edgeface.vision.detection import FaceDetection
from edgeface.vision.network import OnnxNetwork

CROP_SIZE_PIXELS = 80
# Weight of the print class relative to the screen class. The weight is low because the networks
# misclassify some evenly lit faces as prints, and the movement cue detects prints but not videos.
_PRINT_CLASS_WEIGHT = 0.05
_MIN_PROBABILITY = 1e-6
_TARGET_HIGHLIGHT_LEVEL = 230  # target level of the 99th percentile after gain
_MAX_GAIN = 4.0
_UNDEREXPOSED_GAIN = 2.0
# Ratio of the standard deviations along the second and first principal colour axes.
_MIN_COLOUR_RATIO = 0.03
_MIN_CONTRAST = 8.0  # a crop with lower contrast is not classified as monochrome


class LivenessNetworks:
    """Two PAD networks, whose input crops are 2.7 and 4.0 times the face size."""

    def __init__(self, near_graph: bytes, wide_graph: bytes) -> None:
        self._networks_and_scales = ((OnnxNetwork(near_graph), 2.7), (OnnxNetwork(wide_graph), 4.0))

    def __call__(self, pixels: Array, face: FaceDetection) -> float:
        """Return the liveness probability of `face` in `pixels`, from 0 (spoof) to 1 (live)."""
        log_odds = [job() for job in self.create_jobs(pixels, face)]
        return 1 / (1 + math.exp(-sum(log_odds) / len(log_odds)))

    def create_jobs(self, pixels: Array, face: FaceDetection) -> list[Callable[[], float]]:
        """Return one job for each network; each returns the log-odds that `face` is live."""
        return [
            partial(_compute_log_odds, *network_and_scale, pixels, face)
            for network_and_scale in self._networks_and_scales
        ]


def _compute_log_odds(
    network: OnnxNetwork, crop_scale: float, pixels: Array, face: FaceDetection
) -> float:
    """Return the log-odds from `network` that `face` is live. Applies gain if underexposed."""
    square = _crop_square(pixels, face, crop_scale)
    crop = _resize_crop(square)
    if (gain := _compute_gain(crop)) > _UNDEREXPOSED_GAIN:
        # `gain` amplifies sensor noise, so apply a 2x2 box blur. A larger kernel would remove a
        # screen's texture.
        crop = _resize_crop(cv2.blur(square, (2, 2)))
    print_probability, live_probability, screen_probability = network(
        cv2.convertScaleAbs(crop, None, gain)[None]
    )[0][0].tolist()
    attack_probability = screen_probability + _PRINT_CLASS_WEIGHT * print_probability
    return math.log(
        max(live_probability, _MIN_PROBABILITY) / max(attack_probability, _MIN_PROBABILITY)
    )


def crop_face_context(pixels: Array, face: FaceDetection, crop_scale: float) -> Array:
    """Return the network input of `crop_scale` times the face size, before any gain."""
    return _resize_crop(_crop_square(pixels, face, crop_scale))


def _crop_square(pixels: Array, face: FaceDetection, crop_scale: float) -> Array:
    """Crop a square of `crop_scale` times the face size, shifted and clamped to fit the frame."""
    height, width = pixels.shape[:2]
    side = max(1, int(min(face.size * crop_scale, width, height)))
    left = int(min(max(face.centre[0] - side / 2, 0), width - side))
    top = int(min(max(face.centre[1] - side / 2, 0), height - side))
    return pixels[top : top + side, left : left + side]


def _resize_crop(square: Array) -> Array:
    # Resize without anti-aliasing, as in training: the networks use aliasing as a feature.
    return cv2.resize(square, (CROP_SIZE_PIXELS, CROP_SIZE_PIXELS))


def is_underexposed(crop: Array) -> bool:
    """Return whether `crop` needs a gain above `_UNDEREXPOSED_GAIN`."""
    return _compute_gain(crop) > _UNDEREXPOSED_GAIN


def is_monochrome(crop: Array) -> bool:
    """Return whether `crop` is grey or has a single tint, as in night mode, by PCA of colours."""
    colours = crop[::2, ::2].reshape(-1, 3).astype(np.float32)
    colours -= colours.mean(axis=0)
    _, secondary_deviation, principal_deviation = np.sqrt(
        np.abs(np.linalg.eigvalsh(colours.T @ colours / len(colours)))
    )
    return bool(
        principal_deviation >= _MIN_CONTRAST
        and secondary_deviation < _MIN_COLOUR_RATIO * principal_deviation
    )


def _compute_gain(crop: Array) -> float:
    cumulative_counts = np.bincount(crop[::2, ::2].ravel()).cumsum()
    highlight_level = int(np.searchsorted(cumulative_counts, 0.99 * cumulative_counts[-1]))
    return min(max(_TARGET_HIGHLIGHT_LEVEL / max(highlight_level, 1), 1.0), _MAX_GAIN)

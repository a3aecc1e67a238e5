"""Codec-independent estimation of video compression from decoded frames.

At a low bit rate, an encoder copies macroblocks from the previous frame instead of coding their
changes. The motion-compensated residual is then small, and smaller on the macroblock grid than off
the grid. Spatial blockiness cannot be measured instead, because the deblocking filter removes it.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property

import cv2
import numpy as np

from edgeface.common.arrays import Array
from edgeface.vision.detection import FaceDetection

COMPRESSED_REASON = (
    "the video is too compressed for a reliable liveness check; raise the camera's bit rate to at "
    "least 512 kbit/s, and turn off its smart codec and 3D noise reduction"
)
# Compression level from which a stream is reported as too compressed.
SEVERE_COMPRESSION_LEVEL = 0.75

_MACROBLOCK_PIXELS = 16
_WINDOW_SIZE_PIXELS = (12, 12)  # excludes the macroblock's edges, which are deblocked
_MIN_REGION_PIXELS, _CENTRE_REGION_PIXELS, _MAX_REGION_PIXELS = 96, 192, 256
_FACE_REGION_RATIO = 1.2
# In grey levels: the offset added to a block's mean absolute residual for rounding error, and the
# residual's upper clamp, for failed block matches.
_RESIDUAL_OFFSET, _MAX_RESIDUAL = 0.1, 3.0
_NOISE_LOSS_WEIGHT = 0.3
# The compression indices that map to levels 0 and 1, typical of H.264 at quantisation parameters 20
# and 34.
_CLEAN_INDEX, _SATURATED_INDEX = 0.25, 0.8
_INITIAL_PAIR_COUNT, _MAX_PAIR_COUNT = 4, 12
_PAIR_INTERVAL_SECONDS = 0.25  # applies after `_INITIAL_PAIR_COUNT` pairs
# A coarse index uses `_COARSE_BLOCK_COUNT` blocks. `_MAX_COARSE_ERROR` is about three standard
# deviations of its difference from the index of all blocks.
_COARSE_BLOCK_COUNT, _MAX_COARSE_ERROR = 24, 0.45


class CompressionEstimator:
    """Estimates the compression of one tracked face from pairs of successive frames.

    Block matching is expensive, so the pairs are stored, and measured only when a caller's result
    depends on them.
    """

    def __init__(self) -> None:
        self._previous_pixels: Array | None = None
        self._last_pair_time = -math.inf
        self._pairs: deque[_RegionPair] = deque(maxlen=_MAX_PAIR_COUNT)

    @property
    def level(self) -> float:
        """The compression level, from 0 (sensor noise intact, or no frame pair) to 1 (heavy)."""
        return _compute_level(self._pairs)

    @property
    def is_severe(self) -> bool:
        """Whether `level` has reached `SEVERE_COMPRESSION_LEVEL`."""
        return self.evaluate_at_level(lambda level: level >= SEVERE_COMPRESSION_LEVEL)

    def evaluate_at_level[Result](self, function: Callable[[float], Result]) -> Result:
        """Return `function(level)`, measuring `level` only as precisely as the result requires.

        `function` must be monotonic, so that equal results at two levels also hold between them.
        """
        for lower_level, upper_level in self._iter_level_bounds():
            if (result := function(upper_level)) == function(lower_level):
                return result
        return function(self.level)

    def add_frame(self, timestamp: float, pixels: Array, face: FaceDetection) -> None:
        """Store the region of `face` in `pixels` and in the previous frame, if a pair is due."""
        previous_pixels, self._previous_pixels = self._previous_pixels, pixels
        is_due = (
            len(self._pairs) < _INITIAL_PAIR_COUNT
            or timestamp >= self._last_pair_time + _PAIR_INTERVAL_SECONDS
        )
        if (
            is_due
            and previous_pixels is not None
            and _is_frame_pair_measurable(previous_pixels, pixels)
        ):
            self._last_pair_time = timestamp
            self._pairs.append(
                _RegionPair(previous_pixels, pixels, face.centre, _FACE_REGION_RATIO * face.size)
            )

    def _iter_level_bounds(self) -> Iterator[tuple[float, float]]:
        """Yield lower and upper bounds of `level`, in order of increasing cost and precision."""
        yield 0.0, 1.0
        if coarse_count := sum(not pair.is_measured for pair in self._pairs):
            mean_index = sum(
                pair.compression_index if pair.is_measured else pair.coarse_index
                for pair in self._pairs
            ) / len(self._pairs)
            error = _MAX_COARSE_ERROR * math.sqrt(coarse_count) / len(self._pairs)
            yield _convert_to_level(mean_index - error), _convert_to_level(mean_index + error)


class _RegionPair:
    """The greyscale square of `side_pixels` around `centre`, in two successive frames."""

    def __init__(
        self, previous_pixels: Array, pixels: Array, centre: tuple[float, float], side_pixels: float
    ) -> None:
        height, width = pixels.shape[:2]
        side_pixels = min(max(side_pixels, _MIN_REGION_PIXELS), _MAX_REGION_PIXELS, height, width)
        side = int(side_pixels) // _MACROBLOCK_PIXELS * _MACROBLOCK_PIXELS
        left, top = (
            int(min(max(position - side / 2, 0), length - side))
            // _MACROBLOCK_PIXELS
            * _MACROBLOCK_PIXELS
            for position, length in zip(centre, (width, height), strict=True)
        )
        self._previous_region, self._region = (
            cv2.cvtColor(image[top : top + side, left : left + side], cv2.COLOR_BGR2GRAY)
            for image in (previous_pixels, pixels)
        )
        # Rotating a frame moves the grid's origin to another corner, which changes the grid's phase
        # unless the frame size is a multiple of `_MACROBLOCK_PIXELS`.
        self._phases = sorted(
            set(
                itertools.product({0, width % _MACROBLOCK_PIXELS}, {0, height % _MACROBLOCK_PIXELS})
            )
        )
        self.is_measured = False  # whether `compression_index` is cached

    @cached_property
    def compression_index(self) -> float:
        """The log ratio of off-grid to on-grid residuals, plus a term for lost sensor noise."""
        self.is_measured = True
        return self._measure_index(_build_block_corners(len(self._region)))

    @cached_property
    def coarse_index(self) -> float:
        """An estimate of `compression_index` from `_COARSE_BLOCK_COUNT` evenly spaced blocks."""
        return self._measure_index(_build_block_corners(len(self._region), _COARSE_BLOCK_COUNT))

    def _measure_index(self, corners: Array) -> float:
        half_block = _MACROBLOCK_PIXELS // 2
        # One call builds the image pyramids once, so include the off-grid phase of phase (0, 0).
        *on_grid_residuals, off_grid = self._measure_log_residuals(
            corners, [*self._phases, (half_block, half_block)]
        )
        on_grid, (x, y) = min(zip(on_grid_residuals, self._phases, strict=True))
        if x or y:
            phase = (x + half_block) % _MACROBLOCK_PIXELS, (y + half_block) % _MACROBLOCK_PIXELS
            (off_grid,) = self._measure_log_residuals(corners, [phase])
        return off_grid - on_grid - _NOISE_LOSS_WEIGHT * on_grid

    def _measure_log_residuals(self, corners: Array, phases: list[tuple[int, int]]) -> list[float]:
        """Return the mean log residual after block matching, for `corners` offset by each phase."""
        corners = np.concatenate([corners + phase for phase in phases])
        _, is_matched, residuals = cv2.calcOpticalFlowPyrLK(
            self._region,
            self._previous_region,
            (corners + (_MACROBLOCK_PIXELS - 1) / 2).astype(np.float32),
            None,
            winSize=_WINDOW_SIZE_PIXELS,
            maxLevel=2,
            minEigThreshold=1e-6,
        )
        if not is_matched.all():
            # A block without texture cannot be matched, so use its zero-motion residual.
            static_residuals = cv2.boxFilter(
                cv2.absdiff(self._previous_region, self._region), cv2.CV_32F, _WINDOW_SIZE_PIXELS
            )
            x, y = (corners + _MACROBLOCK_PIXELS // 2).transpose(2, 0, 1)
            residuals = np.where(is_matched, residuals, static_residuals[y, x])
        log_residuals = np.log(np.minimum(residuals, _MAX_RESIDUAL) + _RESIDUAL_OFFSET)
        return [float(row.mean()) for row in log_residuals.reshape(len(phases), -1)]


def estimate_stream_compression(frames: Iterable[Array]) -> float:
    """Return the compression level, from 0 to 1, at the centre of successive BGR `frames`."""
    return _compute_level(
        _RegionPair(
            previous, current, (current.shape[1] / 2, len(current) / 2), _CENTRE_REGION_PIXELS
        )
        for previous, current in itertools.pairwise(frames)
        if _is_frame_pair_measurable(previous, current)
    )


@cache
def _build_block_corners(side_pixels: int, block_count: int | None = None) -> Array:
    """Return the (x, y) corners of a square's macroblocks, or of `block_count` evenly spaced."""
    offsets = np.arange(0, side_pixels - _MACROBLOCK_PIXELS, _MACROBLOCK_PIXELS)
    corners = np.dstack(np.meshgrid(offsets, offsets)).reshape(-1, 1, 2)
    if block_count is None:
        return corners
    return np.asarray(corners[np.linspace(0, len(corners) - 1, block_count, dtype=int)])


def _is_frame_pair_measurable(previous_pixels: Array, pixels: Array) -> bool:
    height, width = pixels.shape[:2]
    return bool(previous_pixels.shape == pixels.shape and min(height, width) >= _MIN_REGION_PIXELS)


def _compute_level(pairs: Iterable[_RegionPair]) -> float:
    indices = [pair.compression_index for pair in pairs]
    return _convert_to_level(sum(indices) / len(indices)) if indices else 0.0


def _convert_to_level(index: float) -> float:
    return min(max((index - _CLEAN_INDEX) / (_SATURATED_INDEX - _CLEAN_INDEX), 0.0), 1.0)

"""Synthetic camera frames from still images, for the demo and the benchmarks."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from edgeface.common.arrays import Array
from edgeface.vision.frame import encode_jpeg

FRAME_SIZE_PIXELS = (640, 480)
CLIP_FRAME_COUNT = 12
_PORTRAIT_HEIGHT_PIXELS = 300


def compose_portrait_frame(*portraits: Array) -> Array:
    """Return a frame with the cropped `portraits` side by side on a uniform background."""
    width, height = FRAME_SIZE_PIXELS
    frame = np.full((height, width, 3), 96, np.uint8)
    for index, portrait in enumerate(portraits):
        portrait_width = round(portrait.shape[1] * _PORTRAIT_HEIGHT_PIXELS / portrait.shape[0])
        left = width * (2 * index + 1) // (2 * len(portraits)) - portrait_width // 2
        top = (height - _PORTRAIT_HEIGHT_PIXELS) // 2
        scaled = cv2.resize(
            portrait, (portrait_width, _PORTRAIT_HEIGHT_PIXELS), interpolation=cv2.INTER_CUBIC
        )
        frame[top : top + _PORTRAIT_HEIGHT_PIXELS, left : left + portrait_width] = scaled
    return frame


def generate_jittered_frames(
    pixels: Array,
    rng: np.random.Generator,
    frame_count: int = CLIP_FRAME_COUNT,
    warp_pixels: float = 0.0,
) -> Iterator[bytes]:
    """Yield JPEGs of `pixels` with random perspective jitter and sensor noise.

    `warp_pixels` is the standard deviation of an additional smooth, non-rigid warp.
    """
    height, width = pixels.shape[:2]
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    knot_count = int(rng.integers(3, 9))  # sets the spatial frequency of the non-rigid warp
    noise_sigma = rng.uniform(1, 5)
    for _ in range(frame_count):
        jittered_corners = corners + rng.normal(0, 0.012 * width, (4, 2)).astype(np.float32)
        source_map: Array = cv2.perspectiveTransform(
            grid, cv2.getPerspectiveTransform(corners, jittered_corners)
        )
        if warp_pixels:
            displacement_field = rng.normal(0, warp_pixels, (knot_count, knot_count, 2)).astype(
                np.float32
            )
            source_map += cv2.resize(
                displacement_field, (width, height), interpolation=cv2.INTER_CUBIC
            )
        frame = cv2.remap(
            pixels,
            source_map[..., 0],
            source_map[..., 1],
            cv2.INTER_LINEAR,
            None,
            cv2.BORDER_REFLECT,
        )
        yield simulate_capture(frame, rng, noise_sigma)


def simulate_capture(pixels: Array, rng: np.random.Generator, noise_sigma: float = 3.0) -> bytes:
    """Return `pixels` as a JPEG with Gaussian noise of `noise_sigma` grey levels."""
    noisy_pixels = pixels + noise_sigma * rng.standard_normal(pixels.shape, np.float32)
    return encode_jpeg(noisy_pixels.clip(0, 255).astype(np.uint8), 85)


def write_clip(output_directory: Path, jpegs: Iterable[bytes]) -> Path:
    """Write `jpegs` as numbered files in `output_directory`, and return that directory."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for index, jpeg in enumerate(jpegs):
        (output_directory / f"{index:04}.jpg").write_bytes(jpeg)
    return output_directory

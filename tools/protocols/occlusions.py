"""Synthetic occlusions (masks and sunglasses), which make embeddings less discriminative."""

import cv2
import numpy as np

from edgeface.vision.alignment import (
    GREY_EYE_LANDMARKS,
    estimate_similarity_transform,
    transform_points,
)

# Outlines in the coordinates of the aligned grey face.
_MASK_OUTLINE = [
    (2, 44),
    (20, 40),
    (31.5, 36),
    (43, 40),
    (61, 44),
    (56, 70),
    (42, 84),
    (21, 84),
    (7, 70),
]
_SUNGLASSES_OUTLINE = [(4, 21), (59, 21), (56, 37), (38, 37), (31.5, 28), (25, 37), (7, 37)]


def draw_mask(pixels, face, rng):
    """Return a copy of `pixels` with a mask of a random colour over `face`."""
    colours = ((225, 200, 160), (235, 235, 235), (30, 30, 30))
    return _draw_occlusion(pixels, face, _MASK_OUTLINE, colours[rng.integers(len(colours))])


def draw_sunglasses(pixels, face, rng):
    """Return a copy of `pixels` with sunglasses over `face`."""
    return _draw_occlusion(pixels, face, _SUNGLASSES_OUTLINE, (int(rng.integers(10, 40)),) * 3)


def _draw_occlusion(pixels, face, outline, colour):
    corners = transform_points(
        np.array(outline), estimate_similarity_transform(GREY_EYE_LANDMARKS, face.landmarks[:2])
    )
    return cv2.fillPoly(pixels.copy(), [corners.round().astype(np.int32)], colour, cv2.LINE_AA)


OCCLUSIONS = {"masked": draw_mask, "sunglasses": draw_sunglasses}

import cv2
import numpy as np
import pytest

from edgeface.recognition.liveness.facial_change import ChangeThresholds, can_expression_differ
from edgeface.recognition.liveness.nonrigid_motion import MotionReference
from edgeface.vision.alignment import GREY_CROP_SIZE_PIXELS
from edgeface.vision.image import read_photo


@pytest.fixture
def crop(orl):
    grey = cv2.cvtColor(read_photo(orl / "s5" / "1.pgm").pixels, cv2.COLOR_BGR2GRAY)
    return cv2.resize(grey[15:], GREY_CROP_SIZE_PIXELS, interpolation=cv2.INTER_AREA)


def test_expression_residual_requires_both_eyes(crop):
    one_eye, both_eyes, reference = crop.copy(), crop.copy(), MotionReference(crop)
    one_eye[24:33, :28], both_eyes[24:33] = crop[40, :28], crop[40]
    assert (
        reference.compare_crop(one_eye).residuals.expression_residual
        < reference.compare_crop(both_eyes).residuals.expression_residual / 2
    )


def test_translation_leaves_smaller_residual_than_closed_eyes(crop):
    closed_eyes = crop.copy()
    closed_eyes[24:33] = crop[40]
    reference = MotionReference(crop)
    translation_residual = reference.compare_crop(np.roll(crop, 1, axis=1)).residuals.local_residual
    assert translation_residual < reference.compare_crop(closed_eyes).residuals.local_residual / 2


def test_reference_comparisons_distinguish_blink_from_noise(crop):
    closed_eyes, rng, reference = crop.copy(), np.random.default_rng(0), MotionReference(crop)
    closed_eyes[24:33] = crop[40]
    previous, unchanged, blinking = (
        reference.compare_crop(cv2.add(pixels, rng.integers(0, 4, crop.shape, np.uint8)))
        for pixels in (crop, crop, closed_eyes)
    )
    assert not can_expression_differ(previous, unchanged, ChangeThresholds())
    assert can_expression_differ(previous, blinking, ChangeThresholds())

"""Data augmentation by mirroring, translation, rotation and scaling, to tolerate misalignment."""

import cv2
import numpy as np

from edgeface.common.arrays import Array

_SHIFT_STD_FRACTION = 0.025  # fraction of the image width
_ROTATION_STD_DEGREES = 4.0
_SCALE_STD = 0.05


def augment_faces(faces: Array, copy_count: int, rng: np.random.Generator) -> Array:
    """Return `copy_count` copies of each face, with shape (faces, copy_count, height, width).

    Copy 0 is the original and copy 1 its mirror image. Later copies are random affine transforms
    of copies 0 and 1, alternately.
    """
    height, width = faces.shape[1:]
    copies = np.empty((len(faces), copy_count, height, width), np.uint8)
    copies[:, ::2], copies[:, 1::2] = faces[:, None], faces[:, None, :, ::-1]
    for face_copies in copies:
        for copy in face_copies[2:]:
            rotation, scale, *shift = rng.standard_normal(4)
            centre = ((width - 1) / 2, (height - 1) / 2)
            matrix = cv2.getRotationMatrix2D(
                centre, rotation * _ROTATION_STD_DEGREES, 1 + scale * _SCALE_STD
            )
            matrix[:, 2] += np.array(shift) * _SHIFT_STD_FRACTION * width
            copy[:] = cv2.warpAffine(copy, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    return copies

"""Face alignment: similarity transforms to upright crops of a standard size."""

import math

import cv2
import numpy as np

from edgeface.common.arrays import Array
from edgeface.vision.detection import FaceDetection

COLOUR_CROP_PIXELS = 112
GREY_CROP_SIZE_PIXELS = (64, 80)
# The eye, nose and mouth-corner positions that SFace was trained on, in crop pixels.
REFERENCE_LANDMARKS = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366],
     [41.5493, 92.3655], [70.7299, 92.2041]]
)  # fmt: skip
GREY_EYE_LANDMARKS = np.array([[17.5, 28.0], [45.5, 28.0]])
_MIN_DENOISED_SCALE = 1.5
_MAX_LUMA_SIGMA_PIXELS = 1.2
_CHROMA_SIGMA_RATIO = 4  # codecs store colour at a lower resolution and quality


def estimate_similarity_transform(source: Array, target: Array) -> Array:
    """Return the 2x3 least-squares similarity transform from `source` points to `target`."""
    source_points, target_points = source @ (1, 1j), target @ (1, 1j)
    source_mean, target_mean = (
        source_points.sum() / len(source_points),
        target_points.sum() / len(target_points),
    )
    source_points = source_points - source_mean
    scaled_rotation = np.vdot(source_points, target_points - target_mean) / max(
        np.vdot(source_points, source_points).real, 1e-9
    )
    translation = target_mean - scaled_rotation * source_mean
    return np.array(
        [
            [scaled_rotation.real, -scaled_rotation.imag, translation.real],
            [scaled_rotation.imag, scaled_rotation.real, translation.imag],
        ]
    )


def transform_points(points: Array, matrix: Array) -> Array:
    """Apply the 2x3 affine `matrix` to (x, y) `points`."""
    return np.asarray(points @ matrix[:, :2].T + matrix[:, 2])


def warp_affine(
    pixels: Array, matrix: Array, size: tuple[int, int], border_mode: int = cv2.BORDER_CONSTANT
) -> Array:
    """Warp `pixels` by the affine `matrix` to `size` (width, height).

    At scales up to 0.5, `pixels` is first downsampled by 2 to prevent aliasing.
    """
    (a, b, _), (c, d, _) = matrix.tolist()
    if (scale := math.hypot(a, c)) <= 0.5:
        x, y = cv2.invertAffineTransform(matrix) @ (size[0] / 2, size[1] / 2, 1)
        half_width = (abs(a) * size[0] + abs(c) * size[1]) / scale**2 / 2 + 4
        half_height = (abs(b) * size[0] + abs(d) * size[1]) / scale**2 / 2 + 4
        left, top = max(int(x - half_width), 0), max(int(y - half_height), 0)
        source_region = pixels[
            top : max(int(y + half_height), 0), left : max(int(x + half_width), 0)
        ]
        if min(source_region.shape[:2]) >= 2:
            upscale_matrix = [[2, 0, left + 0.5], [0, 2, top + 0.5], [0, 0, 1]]
            return warp_affine(
                _halve_image(source_region), matrix @ upscale_matrix, size, border_mode
            )
    return cv2.warpAffine(pixels, matrix, size, borderMode=border_mode)


def downscale_image(pixels: Array, size: tuple[int, int]) -> Array:
    """Resize `pixels` to `size` (width, height) by repeated halving, which limits aliasing."""
    while pixels.shape[1] > 2 * size[0] and len(pixels) > 2 * size[1]:
        pixels = _halve_image(pixels)
    return cv2.resize(pixels, size)


def _halve_image(pixels: Array) -> Array:
    return cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def convert_to_grey(pixels: Array) -> Array:
    """Return the BGR or greyscale image `pixels` as greyscale."""
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)


def align_colour_face(pixels: Array, face: FaceDetection) -> Array:
    """Return the BGR crop of `pixels` that aligns `face.landmarks` to `REFERENCE_LANDMARKS`."""
    return warp_affine(
        pixels,
        estimate_similarity_transform(face.landmarks, REFERENCE_LANDMARKS),
        (COLOUR_CROP_PIXELS, COLOUR_CROP_PIXELS),
    )


def denoise_enlarged_crop(crop: Array, face: FaceDetection) -> Array:
    """Blur the noise and codec artefacts in `crop` if `align_colour_face` upscaled `face`."""
    scale = math.hypot(*estimate_similarity_transform(face.landmarks, REFERENCE_LANDMARKS)[0, :2])
    if scale < _MIN_DENOISED_SCALE:
        return crop
    sigma_pixels = min(scale - 1, _MAX_LUMA_SIGMA_PIXELS)
    planes = cv2.cvtColor(crop, cv2.COLOR_BGR2YCrCb)
    smoothed = cv2.GaussianBlur(planes, (0, 0), _CHROMA_SIGMA_RATIO * sigma_pixels)
    smoothed[..., 0] = cv2.GaussianBlur(planes[..., 0], (0, 0), sigma_pixels)
    return cv2.cvtColor(smoothed, cv2.COLOR_YCrCb2BGR)


def align_grey_face(pixels: Array, face: FaceDetection) -> Array:
    """Return the greyscale crop of `pixels` that aligns `face` to `GREY_EYE_LANDMARKS`."""
    matrix = estimate_similarity_transform(face.landmarks[:2], GREY_EYE_LANDMARKS)
    return convert_to_grey(warp_affine(pixels, matrix, GREY_CROP_SIZE_PIXELS, cv2.BORDER_REPLICATE))


def align_antialiased_grey_face(pixels: Array, face: FaceDetection) -> Array:
    """Return the `align_grey_face` crop of `face` in `pixels`, supersampled 2x against aliasing."""
    matrix, size = (
        estimate_similarity_transform(face.landmarks[:2], 2 * GREY_EYE_LANDMARKS),
        (2 * GREY_CROP_SIZE_PIXELS[0], 2 * GREY_CROP_SIZE_PIXELS[1]),
    )
    supersampled = warp_affine(pixels, matrix, size, cv2.BORDER_REPLICATE)
    return cv2.pyrDown(cv2.cvtColor(supersampled, cv2.COLOR_BGR2GRAY))


def offset_eye_landmarks(face: FaceDetection, offsets: Array) -> FaceDetection:
    """Return `face` with its eyes moved by `offsets`, in pixels of the greyscale crop."""
    eyes = transform_points(
        GREY_EYE_LANDMARKS + offsets,
        estimate_similarity_transform(GREY_EYE_LANDMARKS, face.landmarks[:2]),
    )
    return FaceDetection(face.box, eyes, face.confidence)


def make_full_image_face(pixels: Array) -> FaceDetection:
    """Return a detection with typical landmarks for `pixels`, an image cropped to a face."""
    height, width = pixels.shape[:2]
    points = (REFERENCE_LANDMARKS - COLOUR_CROP_PIXELS / 2) * math.sqrt(width * height) / 103
    return FaceDetection((0, 0, width, height), points + np.array([width, height]) / 2, 0.0)

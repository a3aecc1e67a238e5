"""Synthetic backgrounds and faces, for liveness cue tests without recordings or networks."""

import cv2
import numpy as np

from edgeface.recognition.face_pipeline import AlignedSample
from edgeface.recognition.liveness.compression import CompressionEstimator
from edgeface.vision.detection import FaceDetection

FRAME_SIZE_PIXELS = (640, 480)
RELATIVE_LANDMARKS = np.array([[-0.22, -0.1], [0.22, -0.1], [0, 0.14], [-0.18, 0.38], [0.18, 0.38]])


class FixedCompression(CompressionEstimator):
    """An estimator whose `level` is set by the test."""

    level = 0.0

    def __init__(self, level=0.0):
        super().__init__()
        self.level = level

    def evaluate_at_level(self, function):
        return function(self.level)


def draw_background(seed):
    """Return a textured background of random coloured rectangles."""
    rng = np.random.default_rng(seed)
    pixels = np.full((*FRAME_SIZE_PIXELS[::-1], 3), 150, np.uint8)
    for _ in range(90):
        corner = rng.integers(-40, FRAME_SIZE_PIXELS)
        opposite_corner = corner + rng.integers(20, 110, 2)
        cv2.rectangle(
            pixels, corner.tolist(), opposite_corner.tolist(), rng.integers(50, 240, 3).tolist(), -1
        )
    return pixels


def draw_subject(background, face_size_pixels=130, *, eyes_closed=False, nose_offset=0.0):
    """Return a sample with a centred subject. `nose_offset` is lateral, in inter-eye distances."""
    pixels, centre = background.copy(), np.array(background.shape[1::-1]) / 2
    points = centre + face_size_pixels * RELATIVE_LANDMARKS
    points[2, 0] += nose_offset * 0.44 * face_size_pixels

    def draw_ellipse(position, half_width, half_height, colour):
        axes = round(half_width * face_size_pixels), round(half_height * face_size_pixels)
        cv2.ellipse(
            pixels, np.round(position).astype(int).tolist(), axes, 0, 0, 360, colour, -1, 16
        )

    draw_ellipse(centre + np.array([0, 2 * face_size_pixels]), 1.3, 1.3, (90, 50, 40))
    draw_ellipse(centre, 0.55, 0.75, (130, 160, 210))
    for eye in points[:2]:
        draw_ellipse(eye - (0, 0.14 * face_size_pixels), 0.12, 0.02, (40, 50, 60))
        draw_ellipse(
            eye, 0.1, 0.008 if eyes_closed else 0.05, (90, 110, 150) if eyes_closed else (250,) * 3
        )
        if not eyes_closed:
            draw_ellipse(eye, 0.04, 0.04, (30, 30, 30))
    draw_ellipse(centre + face_size_pixels * RELATIVE_LANDMARKS[2], 0.08, 0.04, (90, 110, 160))
    draw_ellipse(points[3:].mean(axis=0), 0.18, 0.035, (80, 80, 170))
    box = (
        *(centre - (face_size_pixels / 2, 0.6 * face_size_pixels)),
        face_size_pixels,
        1.2 * face_size_pixels,
    )
    return AlignedSample(pixels, FaceDetection(box, points, 1.0), None, None)


def apply_lighting(sample, transform):
    """Return `sample` with `transform` applied to its pixels."""
    return AlignedSample(transform(sample.pixels), sample.face, None, None)


def add_noise(pixels, seed=0, gain=1.0):
    """Return `pixels` multiplied by `gain`, with Gaussian noise."""
    noise = np.random.default_rng(seed).standard_normal(pixels.shape, np.float32)
    return (gain * pixels + 2 * noise).clip(0, 255).astype(np.uint8)


def evaluate_sample(cue, timestamp, sample, person_id="ada"):
    """Run one sample's jobs through `cue`, and return the PAD result."""
    cue.end_sample(timestamp, person_id, [job() for job in cue.begin_sample(timestamp, sample)])
    return cue.get_result(timestamp)

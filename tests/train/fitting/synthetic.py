"""Synthetic faces: each person is a smooth random pattern, with random shifts and noise."""

import cv2
import numpy as np


def make_faces(counts, *, seed=0, noise_std=25, shape=(80, 64)):
    """Return (faces, labels), with `counts[i]` images of person i. `seed` varies the noise."""
    rng = np.random.default_rng([seed, 1])
    labels = np.repeat(np.arange(len(counts)), counts)
    faces = []
    for person in labels:
        pattern = np.random.default_rng(person).uniform(40, 215, (9, 7))
        face = cv2.resize(pattern, shape[::-1], interpolation=cv2.INTER_CUBIC)
        face = np.roll(face, rng.integers(-1, 2, 2), (0, 1)) + rng.normal(0, noise_std, shape)
        faces.append(face.clip(0, 255).astype(np.uint8))
    return np.array(faces), labels


def make_clusters(person_count, points_per_person, *, dimensions=8, noise_std=0.6, seed=0):
    """Return (points, labels) of one Gaussian cluster per person. `seed` varies only the noise."""
    labels = np.repeat(np.arange(person_count), points_per_person)
    centres = np.random.default_rng(0).normal(size=(person_count, dimensions))
    noise = np.random.default_rng([seed, 1]).normal(0, noise_std, (len(labels), dimensions))
    return (centres[labels] + noise).astype(np.float32), labels

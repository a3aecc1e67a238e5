"""Evaluation protocols: training and test splits, and noise on the test images."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgeface.common.arrays import Array
from edgeface.train.fitting.validation import compute_within_class_indices

type TrainTestSplit = tuple[Array, Array]  # (training indices, test indices)
type DatasetVariant = Literal["main", "eye-aligned", "few samples"]
type NoiseKind = Literal["random", "salt-and-pepper", "mixed"]


@dataclass(frozen=True)
class ImageNoise:
    """Impulse noise on the fraction `strength` of the pixels.

    Random noise sets them to uniform grey levels, and salt-and-pepper noise to black or white.
    Mixed noise applies both, each with the same `strength`.
    """

    kind: NoiseKind
    strength: float

    def __call__(self, faces: Array, rng: np.random.Generator) -> Array:
        noisy = faces.copy()
        if self.kind != "salt-and-pepper":
            pixel_mask = rng.random(faces.shape) < self.strength
            noisy[pixel_mask] = rng.integers(0, 256, np.count_nonzero(pixel_mask))
        if self.kind != "random":
            pixel_mask = rng.random(faces.shape) < self.strength
            noisy[pixel_mask] = 255 * rng.integers(0, 2, np.count_nonzero(pixel_mask))
        return noisy


@dataclass(frozen=True)
class EvaluationProtocol:
    """A named strategy that splits a dataset variant into training and test sets."""

    name: str
    make_splits: Callable[[Array, np.random.Generator], list[TrainTestSplit]]
    min_images_per_person: int = 6
    source: DatasetVariant = "main"
    noise: ImageNoise | None = None  # applied to the test faces only

    def make_eligibility_mask(self, labels: Array) -> Array:
        """Return a mask of the people with at least `min_images_per_person` entries in `labels`."""
        return np.bincount(labels) >= self.min_images_per_person

    def split_eligible_people(
        self, labels: Array, rng: np.random.Generator
    ) -> list[TrainTestSplit]:
        """Return the splits of the eligible people's faces, as indices into `labels`."""
        rows = np.flatnonzero(self.make_eligibility_mask(labels)[labels])
        splits = self.make_splits(np.unique(labels[rows], return_inverse=True)[1], rng)
        return [(rows[train_indices], rows[test_indices]) for train_indices, test_indices in splits]


def _split_indices_by_mask(training_mask: Array) -> TrainTestSplit:
    return np.flatnonzero(training_mask), np.flatnonzero(~training_mask)


def _make_fixed_protocol(
    name: str, is_training: Callable[[Array, Array], Array]
) -> EvaluationProtocol:
    return EvaluationProtocol(
        name,
        lambda labels, _: [
            _split_indices_by_mask(
                is_training(compute_within_class_indices(labels), np.bincount(labels)[labels])
            )
        ],
    )


def _shuffle_within_class_indices(labels: Array, rng: np.random.Generator) -> Array:
    order = rng.permutation(len(labels))
    return np.asarray(compute_within_class_indices(labels[order])[order.argsort()])


def make_random_split_protocol(training_count: int) -> EvaluationProtocol:
    """Return a protocol that trains on `training_count` random images per person."""
    return EvaluationProtocol(
        f"{training_count} random images train",
        lambda labels, rng: [
            _split_indices_by_mask(_shuffle_within_class_indices(labels, rng) < training_count)
        ],
        min_images_per_person=training_count + 1,
    )


def make_few_sample_protocol(training_count: int) -> EvaluationProtocol:
    """Return a protocol that trains on `training_count` of six random images per person."""

    def make_splits(labels: Array, rng: np.random.Generator) -> list[TrainTestSplit]:
        indices = _shuffle_within_class_indices(labels, rng)
        return [
            (
                np.flatnonzero(indices < training_count),
                np.flatnonzero((training_count <= indices) & (indices < 6)),
            )
        ]

    return EvaluationProtocol(
        f"{training_count} of 6 images train", make_splits, source="few samples"
    )


def _make_twenty_swapped_splits(labels: Array, rng: np.random.Generator) -> list[TrainTestSplit]:
    person_mask = np.isin(labels, rng.permutation(labels.max() + 1)[:20])
    half_mask = _shuffle_within_class_indices(labels, rng) < np.bincount(labels)[labels] // 2
    first_half, second_half = (
        np.flatnonzero(person_mask & half_mask),
        np.flatnonzero(person_mask & ~half_mask),
    )
    return [(first_half, second_half), (second_half, first_half)]


def _make_hundred_probe_splits(labels: Array, rng: np.random.Generator) -> list[TrainTestSplit]:
    [(train_indices, test_indices)] = FIRST_FIVE.make_splits(labels, rng)
    return [(train_indices, rng.choice(test_indices, 100))]


FIRST_FIVE = _make_fixed_protocol("first five train", lambda index, _: index < 5)
FIXED_SPLIT_PROTOCOLS = (
    _make_fixed_protocol("last five train", lambda index, count: index >= count - 5),
    FIRST_FIVE,
    _make_fixed_protocol("odd train", lambda index, _: index % 2 == 0),
    _make_fixed_protocol("even train", lambda index, _: index % 2 == 1),
)
FOUR_SPLITS = EvaluationProtocol(
    "four splits",
    lambda labels, rng: [
        protocol.make_splits(labels, rng)[0] for protocol in FIXED_SPLIT_PROTOCOLS
    ],
)
TWENTY_SWAPPED = EvaluationProtocol("20 people, halves swapped", _make_twenty_swapped_splits)
HUNDRED_PROBES = EvaluationProtocol("first five train, 100 probes", _make_hundred_probe_splits)

"""Sampling and decoding of bit strings."""

from collections.abc import Sequence

import numpy as np

from edgeface.common.arrays import Array


def sample_bit_strings(
    rng: np.random.Generator, count: int, bit_count: int, initial_population: Array | None = None
) -> Array:
    """Return `count` uniformly random bit strings, starting with any `initial_population`."""
    population: Array = rng.random((count, bit_count), dtype=np.float32) < 0.5
    if initial_population is not None:
        initial_rows = np.atleast_2d(initial_population)[:count]
        population[: len(initial_rows)] = initial_rows
    return population


def decode_bit_fields(population: Array, widths: Sequence[int]) -> list[Array]:
    """Split each bit string into unsigned fields of `widths` bits, each scaled to [0, 1]."""
    fields = np.split(population, np.cumsum(widths)[:-1], axis=-1)
    return [
        field @ 2.0 ** np.arange(width)[::-1] / (2**width - 1)
        for field, width in zip(fields, widths, strict=True)
    ]

"""Parameter constraints in scikit-learn's format, and seed derivation from `random_state`."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

__all__ = ["Interval", "StrOptions"]

type Constraints = dict[str, list[Any]]
type RandomStateLike = int | np.random.RandomState | None
POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
POSITIVE_NUMBER = Interval(Real, 0, None, closed="neither")
PROBABILITY = Interval(Real, 0, 1, closed="both")


def draw_seed(random_state: RandomStateLike) -> int:
    """Return an integer seed for `numpy.random.Generator`, drawn from `random_state`."""
    return int(check_random_state(random_state).randint(2**31 - 1))

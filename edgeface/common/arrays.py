"""`Array`, the type alias for NumPy arrays of any shape and dtype."""

from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]

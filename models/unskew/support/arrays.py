"""The array type and the vector operations that everything shares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def unit(vectors: Array) -> Array:
    """Scale the last axis to length 1. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def dots(rows: Array, others: Array) -> Array:
    """rows @ others.T. One row avoids BLAS's threads, which spin on for 30 ms after it, on cores that images need."""
    return np.vecdot(rows[:, None], others) if len(rows) == 1 else rows @ others.T

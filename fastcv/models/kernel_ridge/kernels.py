"""Division by a bidiagonal matrix."""

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.kernels.compiler import Matrix, Vector, kernel

# Added at each step, to keep a decaying run clear of the slow subnormal numbers.
_FLOOR = 1e-100


@kernel
def divide_rows(rows: Matrix, below: Vector, scale: Vector) -> FloatArray:
    """rows L⁻ᵀ diag(scale), where L has ones on its diagonal and `below` under them."""
    result, last = np.empty(rows.shape), len(rows) - 1
    # Each step waits for the one before it, so four rows go together. The last may repeat.
    for i in range(0, len(rows), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        a = b = c = d = 0.0
        for column in range(len(scale)):
            factor, size = below[column - 1] if column else 0.0, scale[column]
            a = rows[i, column] + _FLOOR - factor * a
            b = rows[j, column] + _FLOOR - factor * b
            c = rows[k, column] + _FLOOR - factor * c
            d = rows[m, column] + _FLOOR - factor * d
            result[i, column], result[j, column] = a * size, b * size
            result[k, column], result[m, column] = c * size, d * size
    return result

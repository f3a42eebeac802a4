"""Division by a bidiagonal matrix."""

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.kernels.compiler import Matrix, Vector, kernel

# Added at each step, to keep a decaying run clear of the slow subnormal numbers.
_FLOOR = 1e-100


@kernel
def divide_rows(rows: Matrix, below: Vector, scale: Vector) -> FloatArray:
    """rows L⁻ᵀ diag(scale), where L has ones on its diagonal and `below` under them."""
    result = np.empty(rows.shape)
    last = len(rows) - 1
    # Each step waits for the one before it, so four rows go together. The last may repeat.
    for i in range(0, len(rows), 4):
        j = min(i + 1, last)
        k = min(i + 2, last)
        m = min(i + 3, last)
        a = b = c = d = 0.0
        for column in range(len(scale)):
            factor = below[column - 1] if column else 0.0
            size = scale[column]
            a = rows[i, column] + _FLOOR - factor * a
            b = rows[j, column] + _FLOOR - factor * b
            c = rows[k, column] + _FLOOR - factor * c
            d = rows[m, column] + _FLOOR - factor * d
            result[i, column] = a * size
            result[j, column] = b * size
            result[k, column] = c * size
            result[m, column] = d * size
    return result

"""Division by a bidiagonal matrix."""

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.kernels.compiler import Matrix, Vector, kernel


@kernel
def divide_rows(rows: Matrix, below: Vector, scale: Vector) -> FloatArray:
    """rows L⁻ᵀ diag(scale), where L has ones on its diagonal and `below` under them."""
    result = np.empty(rows.shape)
    for i in range(len(rows)):
        value = rows[i, 0]
        result[i, 0] = value * scale[0]
        for j in range(len(scale) - 1):
            # The constant keeps a decaying run clear of the slow subnormal numbers.
            value = (rows[i, j + 1] + 1e-100) - below[j] * value
            result[i, j + 1] = value * scale[j + 1]
    return result

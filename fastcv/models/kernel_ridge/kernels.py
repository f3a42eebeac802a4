"""Division by a bidiagonal matrix."""

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.kernels.compiler import Matrix, Vector, kernel

# Added at each step, to keep a decaying run clear of the slow subnormal numbers.
_FLOOR = 1e-100


@kernel
def divide_rows(rows: Matrix, subdiagonal: Vector, scale: Vector) -> FloatArray:
    """Return rows L⁻ᵀ diag(scale), where L is lower bidiagonal with ones on its diagonal.

    That is forward substitution: solved[c] = row[c] − subdiagonal[c − 1] · solved[c − 1]. Kernel
    ridge uses it to get each alpha's inverse from one tridiagonal form, in O(n²).
    """
    result = np.empty(rows.shape)
    last = len(rows) - 1
    # Each step waits for the one before it, so four rows go together. The last may repeat.
    for i in range(0, len(rows), 4):
        j = min(i + 1, last)
        k = min(i + 2, last)
        m = min(i + 3, last)
        solved_i = solved_j = solved_k = solved_m = 0.0
        for column in range(len(scale)):
            factor = subdiagonal[column - 1] if column else 0.0
            column_scale = scale[column]
            solved_i = rows[i, column] + _FLOOR - factor * solved_i
            solved_j = rows[j, column] + _FLOOR - factor * solved_j
            solved_k = rows[k, column] + _FLOOR - factor * solved_k
            solved_m = rows[m, column] + _FLOOR - factor * solved_m
            result[i, column] = solved_i * column_scale
            result[j, column] = solved_j * column_scale
            result[k, column] = solved_k * column_scale
            result[m, column] = solved_m * column_scale
    return result

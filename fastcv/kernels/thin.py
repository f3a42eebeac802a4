"""Products of a float32 matrix with a few vectors. BLAS would spend its time repacking the matrix.

Four rows at a time stay in the core's first cache while each vector meets them. The last row stands
in for those that the last four lack.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Matrix32, kernel


@kernel
def times(Z: Matrix32, vectors: Matrix32) -> Array:
    """Return vectors @ Zᵀ, (vectors, rows)."""
    n_rows, width = Z.shape
    result = np.empty((len(vectors), n_rows), np.float32)
    for a in range(0, n_rows, 4):
        b = min(a + 1, n_rows - 1)
        c = min(a + 2, n_rows - 1)
        d = min(a + 3, n_rows - 1)
        for v in range(len(vectors)):
            sum_a = sum_b = sum_c = sum_d = np.float32(0.0)
            for k in range(width):
                entry = vectors[v, k]
                sum_a += entry * Z[a, k]
                sum_b += entry * Z[b, k]
                sum_c += entry * Z[c, k]
                sum_d += entry * Z[d, k]
            result[v, a] = sum_a
            result[v, b] = sum_b
            result[v, c] = sum_c
            result[v, d] = sum_d
    return result


@kernel
def transposed_times(Z: Matrix32, vectors: Matrix32) -> Array:
    """Return vectors @ Z, (vectors, columns)."""
    n_rows, width = Z.shape
    result = np.zeros((len(vectors), width), np.float32)
    zero = np.float32(0.0)
    for a in range(0, n_rows, 4):
        b = min(a + 1, n_rows - 1)
        c = min(a + 2, n_rows - 1)
        d = min(a + 3, n_rows - 1)
        for v in range(len(vectors)):
            of_a = vectors[v, a]
            of_b = vectors[v, b] if b > a else zero
            of_c = vectors[v, c] if c > b else zero
            of_d = vectors[v, d] if d > c else zero
            for k in range(width):
                result[v, k] += of_a * Z[a, k] + of_b * Z[b, k] + of_c * Z[c, k] + of_d * Z[d, k]
    return result

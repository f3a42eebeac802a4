"""The symmetric tensor T = Σ_j skew_j u_j⊗u_j⊗u_j, and its product with a vector twice.

T only corrects a small step, so both products run in single precision. It is stored with one row
for each pair a ≤ b, at b(b + 1)/2 + a, and one column for each c.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Matrix, Matrix32, Vector, kernel, subroutine
from fastcv.kernels.tiles import TILE, load_tile

# Values of b that share a GEMM. Fewer use more of the symmetry, but make the GEMMs too thin.
_BAND = 8
# Vectors per GEMM in `contract`: their pairs then fit in the L2 cache at 50 columns.
_VECTORS = 96


@subroutine
def _pair_products(columns: Array, first: int, stop: int, pairs: Array) -> None:
    """pairs = columns[a] * columns[b] for first ≤ b < stop and a ≤ b."""
    pair = 0
    for b in range(first, stop):
        for a in range(b + 1):
            for j in range(columns.shape[1]):
                pairs[pair, j] = columns[a, j] * columns[b, j]
            pair += 1


@kernel
def accumulate(X: Matrix, skew: Vector, centre: Vector, whitener: Matrix) -> tuple[Array]:
    """T for the rows u = (x − centre, 1)·whitener. Only its entries with c ≥ b are complete."""
    n, q = X.shape[0], whitener.shape[0]
    tensor = np.zeros((q * (q + 1) // 2, q))
    tile, whitened = np.zeros((TILE, q)), np.empty((q, TILE))
    columns, skewed = np.empty((q, TILE), np.float32), np.empty((q, TILE), np.float32)
    pairs = np.empty((_BAND * q, TILE), np.float32)
    scratch, skews = np.empty(_BAND * q * q, np.float32), np.empty(TILE)
    for first in range(0, n, TILE):
        m = min(TILE, n - first)
        load_tile(X, first, centre, tile[:m])
        np.dot(whitener.T, tile.T, whitened)
        for j in range(TILE):
            skews[j] = skew[first + j] if j < m else 0.0
        for k in range(q):
            for j in range(TILE):
                columns[k, j] = whitened[k, j]
                skewed[k, j] = whitened[k, j] * skews[j]
        for b in range(0, q, _BAND):
            stop = min(b + _BAND, q)
            offset = b * (b + 1) // 2
            count = stop * (stop + 1) // 2 - offset
            _pair_products(columns, b, stop, pairs)
            product = scratch[: count * (q - b)].reshape((count, q - b))
            np.dot(pairs[:count], skewed[b:].T, product)
            for pair in range(count):
                line = tensor[offset + pair, b:]
                for c in range(q - b):
                    line[c] += product[pair, c]
    return (tensor,)


@kernel
def contract(tensor: Matrix32, vectors: Matrix) -> Array:
    """Σ_{a ≤ b} tensor[c, (a, b)] v_a v_b for each row v of `vectors`."""
    n, q = vectors.shape
    result = np.empty((n, q))
    columns = np.zeros((q, _VECTORS), np.float32)
    pairs = np.empty((tensor.shape[1], _VECTORS), np.float32)
    product = np.empty((q, _VECTORS), np.float32)
    for first in range(0, n, _VECTORS):
        m = min(_VECTORS, n - first)
        for j in range(m):
            for k in range(q):
                columns[k, j] = vectors[first + j, k]
        _pair_products(columns, 0, q, pairs)
        np.dot(tensor, pairs, product)
        for j in range(m):
            for k in range(q):
                result[first + j, k] = product[k, j]
    return result

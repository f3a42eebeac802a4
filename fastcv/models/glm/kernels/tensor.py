"""Sums the symmetric tensor T = Σ_j t_j u_j⊗u_j⊗u_j, and multiplies it by vectors.

u_j = z_j W is a whitened row, where the *whitener* W has WWᵀ = H⁻¹ for the Hessian H of the fit on
all rows. t_j is the third derivative of the row's loss. q is the length of u. T only corrects a
small step, so both products run in single precision. Pairs b ≤ c are numbered in the order of
`numpy.triu_indices`.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Matrix, Matrix32, Vector, kernel, subroutine
from fastcv.kernels.products import multiply, padded, whiten
from fastcv.kernels.tiles import TILE, load_columns

# Allowance for single precision, relative to the bound on the whole second-order term.
SINGLE_PRECISION = 1e-5
# Tiles that are summed in single precision before the sum moves to double.
_TILES_PER_SUM = 16
# Pairs per product: they and the tile's rows then fit in the L1 cache.
_PAIRS = 32


def row_cost(q: int) -> float:
    """Return the work for one row of `accumulate`: q³ / 6 multiply-adds in single precision."""
    return q**3 / 8 + 3 * q**2


@subroutine
def _pair_products(columns: Array, b: int, c: int, pairs: Array) -> tuple[int, int, int]:
    """Fill `pairs` with columns[b] * columns[c], from this pair on.

    Returns the number of pairs written, and the next pair's b and c.
    """
    q = columns.shape[0]
    count = 0
    while count < _PAIRS and b < q:
        left = columns[b]
        right = columns[c]
        product = pairs[count]
        for j in range(TILE):
            product[j] = left[j] * right[j]
        count += 1
        b, c = (b, c + 1) if c + 1 < q else (b + 1, b + 1)
    return count, b, c


@kernel
def accumulate(
    X: Matrix, third_derivatives: Vector, centre: Vector, whitener: Matrix
) -> tuple[Array]:
    """Return T for a block of rows u = (x − centre, 1)·whitener, packed as (pairs b ≤ c, a).

    Only the entries with a ≤ b are complete, and the others follow by symmetry.
    """
    n = X.shape[0]
    q = whitener.shape[0]
    shape = (q * (q + 1) // 2, padded(q, 4))
    tensor = np.zeros(shape)
    recent = np.zeros(shape, np.float32)
    tile = np.ones((q, TILE))
    whitened = np.zeros((q, TILE))
    columns = np.zeros((q, TILE), np.float32)
    pairs = np.zeros((_PAIRS, TILE), np.float32)
    weighted = np.zeros((TILE, shape[1]), np.float32)
    for first in range(0, n, TILE):
        m = min(TILE, n - first)
        load_columns(X, first, m, centre, tile)
        whiten(whitener, tile, whitened)
        tile_derivatives = third_derivatives[first:]
        for k in range(q):
            for j in range(m):  # a row that adds nothing may be too large for single precision
                whitened[k, j] = whitened[k, j] if tile_derivatives[j] != 0.0 else 0.0
                columns[k, j] = whitened[k, j]
            for j in range(m):
                weighted[j, k] = whitened[k, j] * tile_derivatives[j]
        done = b = c = 0 * q  # not a literal, for which Numba would compile the callee again
        while b < q:
            count, b, c = _pair_products(columns, b, c, pairs)
            width = padded(min(b + 1, q), 4)
            multiply(pairs[:count, :m], weighted, recent[done : done + count, :width], True)
            done += count
        if (first // TILE + 1) % _TILES_PER_SUM == 0 or first + TILE >= n:
            for pair in range(shape[0]):
                for a in range(shape[1]):
                    tensor[pair, a] += recent[pair, a]
                    recent[pair, a] = 0.0
    return (tensor,)


@kernel
def contract(table: Matrix32, vectors: Matrix) -> Array:
    """Return Σ_{b ≤ c} table[(b, c), a] v_b v_c for each row v of `vectors`.

    The result is (vectors, q). With a table from `taylor.py` it is ½ T(v, v): the second-order term
    of the gradient after a step v.
    """
    n, q = vectors.shape
    result = np.zeros((n, q))
    columns = np.zeros((q, TILE), np.float32)
    pairs = np.zeros((_PAIRS, TILE), np.float32)
    product = np.zeros((q, TILE), np.float32)
    for first in range(0, n, TILE):
        m = min(TILE, n - first)
        block = vectors[first:]
        out = result[first:]
        for k in range(q):
            for j in range(m):
                columns[k, j] = block[j, k]
        done = b = c = 0 * q  # not a literal, for which Numba would compile the callee again
        while b < q:
            count, b, c = _pair_products(columns, b, c, pairs)
            multiply(table[done : done + count].T, pairs, product[:, : padded(m, 4)], done > 0)
            done += count
        for j in range(m):
            for k in range(q):
                out[j, k] = product[k, j]
    return result


@kernel
def cubes(X: Matrix, centre: Vector, whitener: Matrix, table: Matrix32) -> tuple[Array]:
    """Return Σ table[(b, c), a] u_a u_b u_c for each whitened row u of a block, (rows,).

    The table must be 0 where a > b. With `TaylorModel.cubic_table` the sum is T(u, u, u), which
    corrects the row's leave-one-out Newton step.
    """
    n = X.shape[0]
    q = whitener.shape[0]
    result = np.zeros(n)
    tile = np.ones((q, TILE))
    whitened = np.zeros((q, TILE))
    columns = np.zeros((q, TILE), np.float32)
    pairs = np.zeros((_PAIRS, TILE), np.float32)
    product = np.zeros((q, TILE), np.float32)
    for first in range(0, n, TILE):
        m = min(TILE, n - first)
        load_columns(X, first, m, centre, tile)
        whiten(whitener, tile, whitened)
        for k in range(q):
            for j in range(TILE):
                columns[k, j] = whitened[k, j]
                product[k, j] = 0.0
        done = b = c = 0 * q  # not a literal, for which Numba would compile the callee again
        while b < q:
            count, b, c = _pair_products(columns, b, c, pairs)
            multiply(table[done : done + count].T, pairs, product[: b + 1, : padded(m, 4)], True)
            done += count
        out = result[first:]
        for k in range(q):
            for j in range(m):
                out[j] += product[k, j] * whitened[k, j]
    return (result,)

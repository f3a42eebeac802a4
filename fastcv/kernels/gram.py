"""Weighted Gram matrices of lists of rows."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Vector, kernel
from fastcv.kernels.products import add_lower_product, padded
from fastcv.kernels.tiles import TILE, gather


@kernel
def grams(
    X: Matrix,
    weight: Vector,
    targets: Matrix,
    rows: Indices,
    starts: Indices,
    centre: Vector,
    size: int,
) -> tuple[Array, Array]:
    """Return Σ w z zᵀ, (lists, size, size), and Σ w y zᵀ, (lists, targets, size), over each list.

    List f is `rows[starts[f]:starts[f + 1]]`. w is a row's weight, and y its column of `targets`,
    (targets, rows). z is x − centre, followed by a 1 if `size` is more than X's columns.
    """
    n_lists = starts.shape[0] - 1
    n_targets = targets.shape[0]
    width = padded(size, 8)
    gram = np.zeros((n_lists, size, size))
    cross = np.zeros((n_lists, n_targets, size))
    # `tile` has z for some rows. `weighted` has w z and then w y, with a column for each row.
    # So one product gives both sums.
    tile = np.ones((TILE, width))
    weighted = np.ones((width + n_targets, TILE))
    sums = np.zeros((size + n_targets, width))
    weights = np.zeros(TILE)
    for f in range(n_lists):
        for first in range(starts[f], starts[f + 1], TILE):
            n_in_tile = min(TILE, starts[f + 1] - first)
            listed = rows[first : first + n_in_tile]
            gather(X, listed, centre, tile, weighted)
            for j in range(n_in_tile):
                weights[j] = weight[listed[j]]
            for k in range(size):
                for j in range(n_in_tile):
                    weighted[k, j] = weights[j] * (weighted[k, j] if k < X.shape[1] else 1.0)
            for t in range(n_targets):
                for j in range(n_in_tile):
                    weighted[size + t, j] = weights[j] * targets[t, listed[j]]
            add_lower_product(weighted[:, :n_in_tile], tile, sums)
        for i in range(size):
            for k in range(i + 1):
                gram[f, i, k] = gram[f, k, i] = sums[i, k]
                sums[i, k] = 0.0
        for t in range(n_targets):
            for k in range(size):
                cross[f, t, k] = sums[size + t, k]
                sums[size + t, k] = 0.0
    return gram, cross

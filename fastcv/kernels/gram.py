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
    q: int,
) -> tuple[Array, Array]:
    """Σ w z zᵀ and Σ w y zᵀ over each list. z is x − centre, followed by a 1 if q is longer.

    `targets` is (targets, rows).
    """
    n_lists = starts.shape[0] - 1
    n_targets = targets.shape[0]
    width = padded(q, 8)
    gram = np.zeros((n_lists, q, q))
    cross = np.zeros((n_lists, n_targets, q))
    tile = np.ones((TILE, width))
    weighted = np.ones((width + n_targets, TILE))
    sums = np.zeros((q + n_targets, width))
    weights = np.zeros(TILE)
    for f in range(n_lists):
        for first in range(starts[f], starts[f + 1], TILE):
            m = min(TILE, starts[f + 1] - first)
            listed = rows[first : first + m]
            gather(X, listed, centre, tile, weighted)
            for j in range(m):
                weights[j] = weight[listed[j]]
            for k in range(q):
                for j in range(m):
                    weighted[k, j] = weights[j] * (weighted[k, j] if k < X.shape[1] else 1.0)
            for t in range(n_targets):
                for j in range(m):
                    weighted[q + t, j] = weights[j] * targets[t, listed[j]]
            add_lower_product(weighted[:, :m], tile, sums)
        for i in range(q):
            for k in range(i + 1):
                gram[f, i, k] = gram[f, k, i] = sums[i, k]
                sums[i, k] = 0.0
        for t in range(n_targets):
            for k in range(q):
                cross[f, t, k] = sums[q + t, k]
                sums[q + t, k] = 0.0
    return gram, cross

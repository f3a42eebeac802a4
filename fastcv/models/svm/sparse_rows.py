"""The products of sparse rows with each other."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from fastcv.arrays import FloatArray, IntArray, indices, slice_if_consecutive, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.workers import Workers

# A sparse multiply-add takes about 200 dense ones, and a column's work goes with the square of its
# share of nonzero entries. So a column with more than this share is quicker as a dense one.
_DENSE_SHARE = 0.07


def row_products(X: sparse.csr_array, workers: Workers) -> FloatArray:
    """Return XXᵀ, (rows, rows)."""
    n_rows, n_columns = X.shape
    is_frequent = np.bincount(X.indices, minlength=n_columns) > _DENSE_SHARE * n_rows
    frequent = X[:, np.flatnonzero(is_frequent)].toarray()
    rare = X[:, np.flatnonzero(~is_frequent)]
    rare_transposed = rare.T.tocsr()
    products = np.empty((n_rows, n_rows))

    def fill(block: IntArray) -> None:
        rows = slice_if_consecutive(block)
        products[rows] = frequent[rows] @ frequent.T
        products[rows] += (rare[rows] @ rare_transposed).toarray()

    blocks = split_evenly(indices(n_rows), batch_sizes.SHARED_CACHE_ENTRIES // n_rows)
    list(workers.map(fill, blocks))
    return products

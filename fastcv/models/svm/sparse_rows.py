"""Rows with few nonzero entries: as a CSR matrix, and their products with each other."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import FloatArray, IntArray, indices, slice_if_consecutive, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.workers import Workers

# A sparse multiply-add takes about 200 dense ones, and a column's work goes with the square of its
# share of nonzero entries. So a column with more than this share is quicker as a dense one.
_DENSE_SHARE = 0.07


def as_sparse(X: Any) -> sparse.csr_array:
    """Return X as CSR of float64. For a dense X, this is several times quicker than SciPy."""
    if sparse.issparse(X):
        return sparse.csr_array(X, dtype=np.float64)
    n_rows, n_columns = X.shape
    cells = np.flatnonzero(X != 0)
    row_starts = np.searchsorted(cells, indices(n_rows + 1) * n_columns)
    entries = X.ravel()[cells].astype(np.float64)
    return sparse.csr_array((entries, cells % n_columns, row_starts), shape=X.shape)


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

"""Judges whether to skip the zeros of X or of its weights, without loading Numba."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from fastcv.arrays import Array, FloatArray, Segments, indices

SPARSE_ENTRY_COST = 10
"""A stored entry of a sparse matrix costs as much as this many of a dense one."""
# A dense matrix's share of zeros is judged from about this many rows.
_SAMPLE_ROWS = 50
# Under this share of all rows, picking some out is quicker than reading all.
_FEW_ROWS_SHARE = 0.4


def is_worth_skipping_zeros(X: Array | sparse.sparray) -> bool:
    """Return whether a product with X is quicker as a sparse matrix than as a dense one."""
    return product_work(X) < X.shape[0] * X.shape[1]


def product_work(X: Array | sparse.sparray) -> float:
    """Return the time of one product of X with a vector, counted in dense multiply-adds.

    It is less than the number of entries of a dense X exactly where skipping its zeros is quicker.
    """
    if not isinstance(X, sparse.sparray | sparse.spmatrix):
        sample = X[:: 1 + len(X) // _SAMPLE_ROWS]
        n_nonzero = (sample != 0).mean() * X.size
        return float(min(SPARSE_ENTRY_COST * n_nonzero, X.size))
    return float(SPARSE_ENTRY_COST * X.nnz)


def as_sparse(X: Array | sparse.sparray) -> sparse.csr_array:
    """Return X as CSR of float64. For a dense X, this is several times quicker than SciPy."""
    if not isinstance(X, np.ndarray):
        return sparse.csr_array(X, dtype=np.float64)
    n_rows, n_columns = X.shape
    cells = np.flatnonzero(X != 0)
    row_starts = np.searchsorted(cells, indices(n_rows + 1) * n_columns)
    entries = X.ravel()[cells].astype(np.float64)
    return sparse.csr_array((entries, cells % n_columns, row_starts), shape=X.shape)


class WeightedRows:
    """Drops the rows of no weight from lists that are to be summed, if few rows have any weight.

    That is so when the weights pick out one class among many.
    """

    def __init__(self, weight: FloatArray) -> None:
        has_weight = weight != 0
        self._has_weight = has_weight if 0 < has_weight.mean() < _FEW_ROWS_SHARE else None

    def of(self, lists: Segments | None) -> Segments | None:
        """Return the lists to sum over in place of these. None stands for one list of all rows."""
        if self._has_weight is None:
            return lists
        if lists is None:
            return Segments.of([np.flatnonzero(self._has_weight)])
        return lists.where(self._has_weight)

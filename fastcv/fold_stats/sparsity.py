"""Judges whether products with X should skip its zeros, without loading Numba."""

from __future__ import annotations

from scipy import sparse

from fastcv.arrays import Array

# A stored entry of a sparse matrix costs as much as this many of a dense one.
_SPARSE_ENTRY_COST = 10
# A dense matrix's share of zeros is judged from about this many rows.
_SAMPLE_ROWS = 50


def product_work(X: Array | sparse.sparray) -> float:
    """Return the time of one product of X with a vector, counted in dense multiply-adds.

    It is less than the number of entries of a dense X exactly where skipping its zeros is quicker.
    """
    if not isinstance(X, sparse.sparray | sparse.spmatrix):
        sample = X[:: 1 + len(X) // _SAMPLE_ROWS]
        n_nonzero = (sample != 0).mean() * X.size
        return float(min(_SPARSE_ENTRY_COST * n_nonzero, X.size))
    return float(_SPARSE_ENTRY_COST * X.nnz)

"""Multiplies X, with a column of ones for the intercept, by stacks of vectors."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from fastcv.arrays import FloatArray, IntArray
from fastcv.blocks.rows import Rows, Sums
from fastcv.fold_stats.sparsity import product_work
from fastcv.kernels import thin

# From this many vectors, BLAS is as quick as the kernels. So it is for a single vector.
_MANY_VECTORS = 32


class Products:
    """The products with one matrix X, which skip its zeros where that is quicker."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.work = product_work(rows.X)
        """The multiply-adds of a product with one vector."""
        self._skips_zeros = sparse.issparse(rows.X) or self.work < rows.X.size

    @cached_property
    def _sparse(self) -> sparse.csr_array:
        return sparse.csr_array(self.rows.X)

    @cached_property
    def _sparse_transposed(self) -> sparse.csc_array:
        return self._sparse.T

    def times(self, coefs: FloatArray) -> FloatArray:
        """Return x·slopes + intercept for every row, (..., rows).

        `coefs` is (..., columns + 1), with the intercept last.
        """
        vectors = coefs.reshape(-1, coefs.shape[-1])
        slopes = vectors[:, :-1]
        cost = self._work_per_row(len(vectors))
        if self._skips_zeros:
            products = self._sparse @ slopes.T
        elif len(vectors) == 1:
            (products,) = self.rows.stack(_blas_times, [], slopes.T, cost=cost)
        elif len(vectors) < _MANY_VECTORS:
            (products,) = self.rows.stack(thin.times, [], _as_padded_columns(slopes), cost=cost)
        else:
            (products,) = self.rows.stack(_blas_times, [], _as_padded_columns(slopes), cost=cost)
        predictors = np.add(products.T[: len(vectors)], vectors[:, -1:], order="C")
        return predictors.reshape(*coefs.shape[:-1], -1)

    def transposed_times(self, values: FloatArray) -> FloatArray:
        """Return Xᵀv and then the sum of v, (..., columns + 1), for each v in (..., rows)."""
        vectors = values.reshape(-1, values.shape[-1])
        if self._skips_zeros:
            products = self._sparse_transposed @ vectors.T
        else:
            cost = self._work_per_row(len(vectors))
            (products,) = self.rows.sum(_block_transposed_times, [vectors], cost=cost)
        sums = np.empty((len(vectors), len(products) + 1))
        sums[:, :-1] = products.T[: len(vectors)]
        sums[:, -1] = vectors.sum(axis=1)
        return sums.reshape(*values.shape[:-1], -1)

    def column_squares(self, row_weights: FloatArray) -> FloatArray:
        """Return each column's weighted sum of squares, (columns,)."""
        if self._skips_zeros:
            return row_weights @ self._sparse.power(2)
        return np.einsum("jk,jk,j->k", self.rows.X, self.rows.X, row_weights)

    def row_squares(self, column_weights: FloatArray) -> FloatArray:
        """Return each row's weighted sum of squares, (rows,)."""
        if self._skips_zeros:
            return self._sparse.power(2) @ column_weights
        return np.einsum("jk,jk,k->j", self.rows.X, self.rows.X, column_weights)

    def columns(self, chosen: IntArray) -> FloatArray:
        """Return the chosen columns of X as a dense matrix, (rows, chosen)."""
        if self._skips_zeros:
            columns = self._sparse[:, chosen].toarray()
        else:
            columns = self.rows.X[:, chosen]
        return np.asarray(columns, dtype=np.float64)

    def _work_per_row(self, n_vectors: int) -> float:
        return self.rows.n_columns * max(n_vectors, thin.LANES)


def _as_padded_columns(vectors: FloatArray) -> FloatArray:
    """Return the transpose of `vectors`, with columns of zeros up to a multiple of `LANES`."""
    n_padding = -len(vectors) % thin.LANES
    columns = np.zeros((vectors.shape[1], len(vectors) + n_padding))
    columns[:, : len(vectors)] = vectors.T
    return columns


def _blas_times(X: FloatArray, columns: FloatArray) -> Sums:
    return (X @ columns,)


def _block_transposed_times(X: FloatArray, vectors: FloatArray) -> Sums:
    """Return Xᵀ times each vector for one block of rows, (columns, at least the vectors)."""
    if 1 < len(vectors) < _MANY_VECTORS:
        return thin.transposed_times(X, _as_padded_columns(vectors))
    return ((vectors @ X).T,)

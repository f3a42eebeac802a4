"""Multiplies X by stacks of vectors: quickly in float32, or exactly in float64.

The products are those of the *design* Z, whose row is (x − centre) / scales followed by a 1 for the
intercept, or by a 0 if there is none. Sparse X is not centred, so that its zeros can be skipped.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastcv.arrays import Array, FloatArray, IntArray, slice_if_consecutive
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Rows, Sums, add_up
from fastcv.fold_stats.moments import robust_centre
from fastcv.fold_stats.sparsity import product_work
from fastcv.fold_stats.spectrum import Spectrum
from fastcv.kernels import thin

# BLAS is as quick as the kernels from this many vectors, under this many columns, or on one vector.
_MANY_VECTORS = 24
_FEW_COLUMNS = 48
# A float32 square under this may have lost its digits.
_SMALLEST_SQUARE = 1e-36


class Products:
    """The design of one matrix X, of which it keeps a float32 copy.

    Attributes
    ----------
    centre, scales : arrays of shape (columns,)
    single : array or CSR matrix of shape (rows, columns + 1)
        Z in float32.
    mean, variance : arrays of shape (columns,)
        Of Z's columns, to float32's precision. With no intercept the mean is taken to be 0.
    work : float
        The multiply-adds of a product with one vector.
    """

    def __init__(
        self,
        rows: Rows,
        *,
        weight: FloatArray,
        squared_scales: FloatArray,
        intercept_penalty: float | None,
    ) -> None:
        """Copy X. It is centred only if a free intercept, of penalty 0, absorbs that.

        `weight` and `squared_scales` are those of a typical fold.
        """
        self.rows = rows
        self.work = product_work(rows.X)
        self.has_intercept = intercept_penalty is not None
        self.scales = np.sqrt(squared_scales)
        self.centre = np.zeros(rows.n_columns)
        self.is_sparse = sparse.issparse(rows.X) or self.work < rows.X.size
        shares = weight / weight.sum()
        if self.is_sparse:
            self._sparse = self._sparse_design()
            self.single = self._sparse.astype(np.float32)
            mean = shares @ self._sparse
            mean_square = shares @ self._sparse.power(2)
        else:
            if intercept_penalty == 0:
                self.centre = robust_centre(rows, weight)
            self.single = np.empty((rows.n_rows, rows.n_columns + 1), dtype=np.float32)
            mean, mean_square = add_up(iter(self._on_chunks(lambda at: self._copy(at, shares[at]))))
        self.mean: FloatArray = mean[:-1] * self.has_intercept
        self.variance: FloatArray = np.maximum(mean_square[:-1] - self.mean**2, 0.0)

    def spectrum(self, weights: Array, count: int) -> Spectrum:
        """Return the covariance of Z's columns, with `weights` and `count` as in `Spectrum.of`."""
        found = Spectrum.of(self.single, weights, count, self.rows.workers) if count else None
        return found or Spectrum.diagonal(self.variance)

    def block(self, rows: IntArray) -> DenseBlock | SparseBlock:
        """Return these increasing rows of Z. They are copied unless they are consecutive."""
        if len(rows) == self.rows.n_rows:
            Z = self.single
        else:
            Z = self.single[slice_if_consecutive(rows)]
        return SparseBlock(rows, Z) if self.is_sparse else DenseBlock(rows, Z)

    def exact_rows(self, rows: IntArray) -> ExactRows:
        """Return these increasing rows of Z, for products in float64."""
        at = slice_if_consecutive(rows)
        if self.is_sparse:
            Z = self._sparse if len(rows) == self.rows.n_rows else self._sparse[at]
            return ExactRows(Z, np.ones(Z.shape[1]))
        Z = np.empty((len(rows), self.rows.n_columns + 1))
        np.subtract(self.rows.X[at], self.centre, out=Z[:, :-1])
        Z[:, -1] = self.has_intercept
        return ExactRows(Z, np.append(self.scales, 1.0))

    def squared_row_lengths(self, is_counted: Array) -> FloatArray:
        """Return upper bounds on the rows' sums of squares in the counted columns, (rows,)."""
        counted = np.append(is_counted, False).astype(np.float32)
        if self.is_sparse:
            return self._sparse.power(2) @ counted
        by_chunk = self._on_chunks(lambda at: (np.square(self.single[at]) @ counted,))
        rounded = np.concatenate([squares for (squares,) in by_chunk], dtype=np.float64)
        rounding = (len(counted) + 2) * float(np.finfo(np.float32).eps)
        return rounded * (1 + rounding) + len(counted) * _SMALLEST_SQUARE

    def columns(self, chosen: IntArray) -> FloatArray:
        """Return the chosen columns of Z in float64, as a dense matrix of (rows, chosen)."""
        if self.is_sparse:
            return self._sparse[:, chosen].toarray()
        return (self.rows.X[:, chosen] - self.centre[chosen]) / self.scales[chosen]

    def to_design(self, coefs: FloatArray) -> FloatArray:
        """Turn coefficients on X, (..., columns + 1) with the intercept last, into those on Z."""
        result = coefs * np.append(self.scales, 1.0)
        result[..., -1] += coefs[..., :-1] @ self.centre
        return result

    def from_design(self, coefs: FloatArray) -> FloatArray:
        """Undo `to_design`."""
        result = coefs / np.append(self.scales, 1.0)
        result[..., -1] -= result[..., :-1] @ self.centre
        return result

    def _sparse_design(self) -> sparse.csr_array:
        X = sparse.csr_array(self.rows.X, dtype=np.float64, copy=True)
        X.sum_duplicates()
        X.data /= self.scales[X.indices]
        last_column = sparse.csr_array(np.full((X.shape[0], 1), float(self.has_intercept)))
        return sparse.csr_array(sparse.hstack([X, last_column], format="csr"))

    def _copy(self, at: slice, shares: FloatArray) -> Sums:
        """Fill in some rows of `single`, and return their weighted sums and sums of squares."""
        Z = self.single[at]
        centred = self.rows.X[at] - self.centre
        np.multiply(centred, 1 / self.scales, out=Z[:, :-1], casting="same_kind")
        Z[:, -1] = self.has_intercept
        shares = shares.astype(np.float32)
        return (shares @ Z).astype(np.float64), (shares @ np.square(Z)).astype(np.float64)

    def _on_chunks(self, function: Callable[[slice], Sums]) -> list[Sums]:
        """Return the function's result for each chunk of rows, which is small enough for cache."""
        rows = self.rows
        size = max(1, batch_sizes.SHARED_CACHE_ENTRIES // (2 * rows.n_columns))
        chunks = [slice(first, first + size) for first in range(0, rows.n_rows, size)]
        return list(rows.workers.map(function, chunks))


@dataclass(frozen=True)
class DenseBlock:
    """Some rows of Z, for products in float32. Vectors are the lines of a C-ordered matrix."""

    rows: IntArray
    Z: Array

    def times(self, vectors: Array) -> Array:
        """Return vectors @ Zᵀ, (vectors, rows)."""
        if self._is_thin(vectors):
            return thin.times(self.Z, vectors)
        return vectors @ self.Z.T

    def transposed_times(self, vectors: Array) -> Array:
        """Return vectors @ Z, (vectors, columns + 1)."""
        if self._is_thin(vectors):
            return thin.transposed_times(self.Z, vectors)
        return vectors @ self.Z

    def dense(self) -> FloatArray:
        """Return these rows in float64."""
        return self.Z.astype(np.float64)

    def _is_thin(self, vectors: Array) -> bool:
        return 1 < len(vectors) < _MANY_VECTORS and self.Z.shape[1] >= _FEW_COLUMNS


class SparseBlock:
    """Has the methods of `DenseBlock`, for a sparse Z. It is kept by rows and by columns."""

    def __init__(self, rows: IntArray, Z: sparse.csr_array) -> None:
        self.rows = rows
        self._Z = Z
        self._by_rows = _kernel_arguments(Z)
        self._by_columns = _kernel_arguments(Z.T.tocsr())

    def times(self, vectors: Array) -> Array:
        return thin.sparse_transposed_times(*self._by_columns, vectors)

    def transposed_times(self, vectors: Array) -> Array:
        return thin.sparse_transposed_times(*self._by_rows, vectors)

    def transposed_squares_times(self, vectors: Array) -> Array:
        """Return vectors @ Z², where each entry of Z is squared."""
        starts, columns, entries, n_columns = self._by_rows
        return thin.sparse_transposed_times(starts, columns, entries**2, n_columns, vectors)

    def dense(self) -> FloatArray:
        return self._Z.toarray().astype(np.float64)


def _kernel_arguments(Z: sparse.csr_array) -> tuple[IntArray, IntArray, Array, int]:
    return Z.indptr.astype(np.int64), Z.indices.astype(np.int64), Z.data[None], Z.shape[1]


@dataclass(frozen=True)
class ExactRows:
    """Some rows of Z, for products in float64. Z is `unscaled` / `scales`."""

    unscaled: FloatArray | sparse.csr_array
    scales: FloatArray

    def times(self, coefs: FloatArray) -> FloatArray:
        """Return the predictors, (..., rows), of coefficients of (..., columns + 1)."""
        vectors = coefs.reshape(-1, coefs.shape[-1]) / self.scales
        return np.ascontiguousarray(vectors @ self.unscaled.T).reshape(*coefs.shape[:-1], -1)

    def transposed_times(self, values: FloatArray) -> FloatArray:
        """Return Zᵀv, (..., columns + 1), for each v in (..., rows)."""
        sums = values.reshape(-1, values.shape[-1]) @ self.unscaled
        return np.divide(sums, self.scales, order="C").reshape(*values.shape[:-1], -1)

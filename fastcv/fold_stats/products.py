"""Products of X and its intercept with a stack of vectors, which skip X's zeros."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import FloatArray, IntArray
from fastcv.blocks.rows import Rows, Sums
from fastcv.kernels import thin

# A stored entry of a sparse matrix costs as much as this many of a dense one.
_SPARSE_COST = 10
# From this many vectors, BLAS is as quick as the kernels. So it is for one.
_MANY = 32
# Rows from which a dense matrix's share of zeros is judged.
_SAMPLE = 50


class Products:
    """Coefficients are (..., columns + 1), with the intercept last, and predictors (..., rows)."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        X = rows.X
        stored = getattr(X, "nnz", None)
        if stored is None:
            stored = (X[:: 1 + len(X) // _SAMPLE] != 0).mean() * X.size
        self._skips = sparse.issparse(X) or _SPARSE_COST * stored < X.size
        self.cost = float(_SPARSE_COST * stored if self._skips else X.size)
        """Multiply-adds for one vector."""

    @cached_property
    def _sparse(self) -> Any:
        return sparse.csr_array(self.rows.X)

    @cached_property
    def _transposed(self) -> Any:
        return self._sparse.T

    def times(self, coefs: FloatArray) -> FloatArray:
        flat = coefs.reshape(-1, coefs.shape[-1])
        if self._skips:
            found = self._sparse @ flat[:, :-1].T
        elif len(flat) == 1:
            (found,) = self.rows.stack(_times, [], flat[:, :-1].T, cost=self._cost(flat))
        else:
            function = thin.times if len(flat) < _MANY else _times
            (found,) = self.rows.stack(function, [], _lanes(flat[:, :-1]), cost=self._cost(flat))
        predictors = np.add(found.T[: len(flat)], flat[:, -1:], order="C")
        return predictors.reshape(*coefs.shape[:-1], -1)

    def transposed_times(self, values: FloatArray) -> FloatArray:
        flat = values.reshape(-1, values.shape[-1])
        if self._skips:
            found = self._transposed @ flat.T
        else:
            (found,) = self.rows.sum(_transposed_times, [flat], cost=self._cost(flat))
        sums = np.empty((len(flat), len(found) + 1))
        sums[:, :-1] = found.T[: len(flat)]
        sums[:, -1] = flat.sum(axis=1)
        return sums.reshape(*values.shape[:-1], -1)

    def column_squares(self, by_row: FloatArray) -> FloatArray:
        """The squares of X's entries, weighted and added up for each column."""
        if self._skips:
            return by_row @ self._sparse.power(2)
        return np.einsum("jk,jk,j->k", self.rows.X, self.rows.X, by_row)

    def row_squares(self, by_column: FloatArray) -> FloatArray:
        """The same for each row."""
        if self._skips:
            return self._sparse.power(2) @ by_column
        return np.einsum("jk,jk,k->j", self.rows.X, self.rows.X, by_column)

    def columns(self, chosen: IntArray) -> FloatArray:
        some = self._sparse[:, chosen].toarray() if self._skips else self.rows.X[:, chosen]
        return np.asarray(some, dtype=np.float64)

    def _cost(self, vectors: FloatArray) -> float:
        return self.rows.n_columns * max(len(vectors), thin.LANES)


def _lanes(vectors: FloatArray) -> FloatArray:
    columns = np.zeros((vectors.shape[1], len(vectors) + -len(vectors) % thin.LANES))
    columns[:, : len(vectors)] = vectors.T
    return columns


def _times(X: FloatArray, vectors: FloatArray) -> Sums:
    return (X @ vectors,)


def _transposed_times(X: FloatArray, values: FloatArray) -> Sums:
    few = 1 < len(values) < _MANY
    return thin.transposed_times(X, _lanes(values)) if few else ((values @ X).T,)

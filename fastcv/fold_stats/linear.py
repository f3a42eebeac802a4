"""What the engines of linear models share: the centred design, and batched inverses."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri

from fastcv.arrays import FloatArray, IntArray, Segments
from fastcv.blocks.rows import Rows
from fastcv.kernels import batched, columns

# From this size on, LAPACK's blocked factorisation beats the kernel's plain loops.
_LAPACK_SIZE = 150


def design(X: FloatArray, centre: FloatArray, size: int) -> FloatArray:
    """z = x − centre for some rows, followed by a 1 for the intercept if `size` has room."""
    rows = np.empty((len(X), size))
    np.subtract(X, centre, out=rows[:, : len(centre)])
    rows[:, len(centre) :] = 1.0
    return rows


def responses(rows: Rows, lists: Segments, centre: FloatArray, coefs: FloatArray) -> FloatArray:
    """(listed rows, outputs) of z·β, where `coefs` is (lists, outputs, coefficients)."""
    cost = 8 * coefs[0].size
    coefs = np.ascontiguousarray(coefs)
    return rows.list_values(columns.linear_responses, lists, centre, coefs, cost=cost)


@dataclass(frozen=True)
class Coefficients:
    """Each fold's β, such that z·β are the values of a batch."""

    centre: FloatArray
    values: FloatArray
    """(candidates, folds, outputs, coefficients)."""

    def responses(self, rows: Rows, lists: Segments, chosen: IntArray) -> FloatArray:
        """(candidates, listed rows, outputs), with a list for each of the `chosen` folds."""
        return np.array([responses(rows, lists, self.centre, own[chosen]) for own in self.values])


def whiteners(matrices: FloatArray) -> FloatArray:
    """For each A = LLᵀ the upper triangle W = L⁻ᵀ, or NaN if A is not positive definite."""
    if matrices.shape[1] < _LAPACK_SIZE:
        return batched.whiteners(np.ascontiguousarray(matrices))
    result = np.full(matrices.shape, np.nan)
    for matrix, whitener in zip(matrices, result, strict=True):
        with contextlib.suppress(np.linalg.LinAlgError):
            whitener[:] = dtrtri(np.linalg.cholesky(matrix).T)[0]
    return result

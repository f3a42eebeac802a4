"""The inverses of A + αI, for one symmetric matrix and several α.

Each is held as `vectors diag(signs) vectorsᵀ`. Many α share a tridiagonal form of A. A few, and
ill-conditioned ones, get Cholesky factors, whose rounding is that of a refit. An indefinite
matrix has neither, and gets an eigendecomposition.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy.linalg import eigh, eigvalsh_tridiagonal, lapack

from fastcv.arrays import FloatArray, indices, split_evenly
from fastcv.blocks.workers import Workers
from fastcv.models.kernel_ridge.kernels import divide_rows

Result = TypeVar("Result")

# A tridiagonal form costs about as much as this many inverted Cholesky factors.
_FEW_ALPHAS = 5
# Shared forms are off by about EPS times the condition number, so this keeps them under 1e-9.
MOST_CONDITION = 2e6
# Where a pivot is a smaller part of its diagonal entry, a refit's answer is largely rounding.
_LEAST_PIVOT = 1e-10
# Inverses in use at once. Each is as large as A.
_AT_ONCE = 4
# Columns in LAPACK's blocks, which size its workspace.
_BLOCK = 64


@dataclass(frozen=True)
class Inverse:
    vectors: FloatArray
    signs: FloatArray
    condition: float

    def times(self, right: FloatArray) -> FloatArray:
        return self.vectors @ (self.signs[:, None] * (self.vectors.T @ right))


class CholeskyInverse:
    """An `Inverse` that inverts its factor only if the vectors are asked for."""

    def __init__(self, factor: FloatArray) -> None:
        self._factor = factor
        self.signs = np.ones(len(factor))

    @cached_property
    def vectors(self) -> FloatArray:
        return lapack.dtrtri(self._factor, lower=1)[0].T

    def times(self, right: FloatArray) -> FloatArray:
        return lapack.dpotrs(self._factor, right, lower=1)[0]


def matrices_needed(n_alphas: int) -> int:
    """About how many arrays of A's size are alive at once, A and its users' copies included."""
    return 4 if n_alphas <= _FEW_ALPHAS else 3 + _AT_ONCE


def map_inverses(
    function: Callable[[Inverse | CholeskyInverse], Result],
    matrix: FloatArray,
    alphas: FloatArray,
    workers: Workers,
) -> Iterator[tuple[int, Result | None]]:
    """Each α's position and `function` of its inverse, or None if that is nearly singular."""
    pending = indices(len(alphas))
    if len(alphas) > _FEW_ALPHAS and len(matrix) > 2:
        with workers.threaded_blas(len(matrix)):
            form = _Tridiagonal(matrix)
        shared = form.highest + alphas < MOST_CONDITION * (form.lowest + alphas)
        for group in split_evenly(pending[shared], _AT_ONCE):
            results = workers.map(lambda alpha: function(form.inverse(alpha)), list(alphas[group]))
            yield from zip(group.tolist(), results, strict=True)
        pending = pending[~shared]
    indefinite = []
    for c in pending.tolist():
        with workers.threaded_blas(len(matrix)):
            shifted = matrix.copy().T
            np.fill_diagonal(shifted, diagonal := matrix.diagonal() + alphas[c])
            factor, failed = lapack.dpotrf(shifted, lower=1, overwrite_a=1)
            if failed:
                indefinite.append(c)
                continue
            sound = (factor.diagonal() ** 2 > _LEAST_PIVOT * diagonal).all()
            result = function(CholeskyInverse(factor)) if sound else None
        yield c, result
    if indefinite:
        with workers.threaded_blas(len(matrix)):
            values, vectors = eigh(matrix, driver="evd", check_finite=False)
    for c in indefinite:
        sizes = np.abs(values + alphas[c])
        condition = max(sizes.max(), alphas[c]) / sizes.min()
        with workers.threaded_blas(len(matrix)):
            inverse = Inverse(vectors / np.sqrt(sizes), np.sign(values + alphas[c]), condition)
            result = function(inverse) if condition < MOST_CONDITION else None
        yield c, result


class _Tridiagonal:
    """A = Q T Qᵀ, which is the first half of an eigendecomposition. T + αI factors in O(n)."""

    def __init__(self, matrix: FloatArray) -> None:
        n = len(matrix)
        packed, self._diagonal, self._beside, tau, _ = lapack.dsytrd(
            matrix.T, lower=1, lwork=n * _BLOCK
        )
        self._basis = np.zeros((n, n))
        self._basis[0, 0] = 1
        self._basis[1:, 1:] = lapack.dorgqr(packed[1:, :-1], tau, n * _BLOCK, overwrite_a=1)[0]
        self.lowest, self.highest = (
            eigvalsh_tridiagonal(self._diagonal, self._beside, "i", (k, k))[0] for k in (0, n - 1)
        )

    def inverse(self, alpha: float) -> Inverse:
        """With T + αI = L D Lᵀ, the vectors are Q L⁻ᵀ D^(−1/2)."""
        pivots, below, _ = lapack.dpttrf(self._diagonal + alpha, self._beside)
        vectors = divide_rows(self._basis, below, 1 / np.sqrt(pivots))
        condition = (self.highest + alpha) / (self.lowest + alpha)
        return Inverse(vectors, np.ones(len(pivots)), condition)

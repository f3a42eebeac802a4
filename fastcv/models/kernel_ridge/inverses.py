"""The inverses of A + αI, for one symmetric matrix and several α.

Each is held as `vectors diag(signs) vectorsᵀ`. Many α share a tridiagonal form of A. A few, and
ill-conditioned ones, get Cholesky factors, whose rounding is that of a refit. An indefinite
matrix has neither, and gets an eigendecomposition.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy.linalg import eigh, eigvalsh_tridiagonal, lapack

from fastcv.arrays import FloatArray, IntArray, indices, split_evenly
from fastcv.blocks.workers import Workers
from fastcv.models.kernel_ridge.kernels import divide_rows
from fastcv.models.kernel_ridge.spec import FEW_ALPHAS, INVERSES_AT_ONCE

Result = TypeVar("Result")

MAX_CONDITION = 2e6
"""Shared forms are off by about EPS times the condition number, so this keeps them under 1e-9."""
# Where a pivot is a smaller part of its diagonal entry, a refit's answer is largely rounding.
_MIN_PIVOT = 1e-10
# Columns in LAPACK's blocks, which size its workspace.
_LAPACK_BLOCK = 64


@dataclass(frozen=True)
class SignedInverse:
    """The inverse `vectors diag(signs) vectorsᵀ` of a matrix with this condition number."""

    vectors: FloatArray
    signs: FloatArray
    condition: float

    def times(self, right: FloatArray) -> FloatArray:
        """Return the inverse times `right`, (rows, columns)."""
        return self.vectors @ (self.signs[:, None] * (self.vectors.T @ right))


class CholeskyInverse:
    """The inverse of L Lᵀ, which inverts the lower factor L only if `vectors` is asked for."""

    def __init__(self, factor: FloatArray) -> None:
        self._factor = factor
        self.signs = np.ones(len(factor))

    @cached_property
    def vectors(self) -> FloatArray:
        """L⁻ᵀ, whose product with its own transpose is the inverse."""
        inverted, _ = lapack.dtrtri(self._factor, lower=1)
        return inverted.T

    def times(self, right: FloatArray) -> FloatArray:
        """Return the inverse times `right`, (rows, columns)."""
        solution, _ = lapack.dpotrs(self._factor, right, lower=1)
        return solution


Inverse = SignedInverse | CholeskyInverse


def map_inverses(
    function: Callable[[Inverse], Result], matrix: FloatArray, alphas: FloatArray, workers: Workers
) -> Iterator[tuple[int, Result | None]]:
    """Yield each α's position, and `function` of the inverse of `matrix` + αI, in any order.

    The result is None where that matrix is nearly singular, and the caller then leaves that α to a
    refit.
    """
    pending = indices(len(alphas))
    if len(alphas) > FEW_ALPHAS and len(matrix) > 2:
        pending = yield from _by_tridiagonal_form(function, matrix, alphas, workers)
    indefinite = yield from _by_cholesky(function, matrix, alphas, pending, workers)
    if indefinite:
        yield from _by_eigenvectors(function, matrix, alphas, indefinite, workers)


def _by_tridiagonal_form(
    function: Callable[[Inverse], Result], matrix: FloatArray, alphas: FloatArray, workers: Workers
) -> Generator[tuple[int, Result | None], None, IntArray]:
    """Yield the position and result of each well-conditioned α. Return the others' positions."""
    with workers.threaded_blas(len(matrix)):
        form = _Tridiagonal(matrix)
    is_well_conditioned = form.highest + alphas < MAX_CONDITION * (form.lowest + alphas)
    for group in split_evenly(np.flatnonzero(is_well_conditioned), INVERSES_AT_ONCE):
        results = workers.map(lambda alpha: function(form.inverse(alpha)), list(alphas[group]))
        yield from zip(group.tolist(), results, strict=True)
    return np.flatnonzero(~is_well_conditioned)


def _by_cholesky(
    function: Callable[[Inverse], Result],
    matrix: FloatArray,
    alphas: FloatArray,
    positions: IntArray,
    workers: Workers,
) -> Generator[tuple[int, Result | None], None, list[int]]:
    """Yield the position and result of each listed α that has a Cholesky factor.

    The result is None if a pivot is tiny. Return the positions at which the matrix is indefinite.
    """
    indefinite = []
    for position in positions.tolist():
        with workers.threaded_blas(len(matrix)):
            diagonal = matrix.diagonal() + alphas[position]
            shifted = matrix.copy().T  # in Fortran's order, so that LAPACK factors it in place
            np.fill_diagonal(shifted, diagonal)
            factor, failed = lapack.dpotrf(shifted, lower=1, overwrite_a=1)
            if failed:
                indefinite.append(position)
                continue
            result = None
            if (factor.diagonal() ** 2 > _MIN_PIVOT * diagonal).all():
                result = function(CholeskyInverse(factor))
        yield position, result
    return indefinite


def _by_eigenvectors(
    function: Callable[[Inverse], Result],
    matrix: FloatArray,
    alphas: FloatArray,
    positions: list[int],
    workers: Workers,
) -> Iterator[tuple[int, Result | None]]:
    """Yield the position and result of each listed α, or None if it is ill-conditioned."""
    with workers.threaded_blas(len(matrix)):
        eigenvalues, eigenvectors = eigh(matrix, driver="evd", check_finite=False)
    for position in positions:
        shifted = eigenvalues + alphas[position]
        magnitudes = np.abs(shifted)
        condition = max(magnitudes.max(), alphas[position]) / magnitudes.min()
        result = None
        if condition < MAX_CONDITION:
            with workers.threaded_blas(len(matrix)):
                vectors = eigenvectors / np.sqrt(magnitudes)
                result = function(SignedInverse(vectors, np.sign(shifted), condition))
        yield position, result


class _Tridiagonal:
    """A = Q T Qᵀ, which is the first half of an eigendecomposition. T + αI factors in O(n)."""

    def __init__(self, matrix: FloatArray) -> None:
        n_rows = len(matrix)
        workspace = n_rows * _LAPACK_BLOCK
        reflectors, self._diagonal, self._off_diagonal, tau, _ = lapack.dsytrd(
            matrix.T, lower=1, lwork=workspace
        )
        # The Householder reflections leave the first row and column alone.
        self._Q = np.zeros((n_rows, n_rows))
        self._Q[0, 0] = 1
        self._Q[1:, 1:] = lapack.dorgqr(reflectors[1:, :-1], tau, workspace, overwrite_a=1)[0]
        self.lowest = self._eigenvalue(0)
        self.highest = self._eigenvalue(n_rows - 1)

    def _eigenvalue(self, rank: int) -> float:
        """Return A's eigenvalue of this rank, where the smallest has rank 0."""
        (eigenvalue,) = eigvalsh_tridiagonal(
            self._diagonal, self._off_diagonal, select="i", select_range=(rank, rank)
        )
        return eigenvalue

    def inverse(self, alpha: float) -> SignedInverse:
        """Return the inverse of A + αI. With T + αI = L D Lᵀ, its vectors are Q L⁻ᵀ D^(−1/2)."""
        pivots, subdiagonal, _ = lapack.dpttrf(self._diagonal + alpha, self._off_diagonal)
        return SignedInverse(
            vectors=divide_rows(self._Q, subdiagonal, 1 / np.sqrt(pivots)),
            signs=np.ones(len(pivots)),
            condition=(self.highest + alpha) / (self.lowest + alpha),
        )

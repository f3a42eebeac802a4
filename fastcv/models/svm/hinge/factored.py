"""Newton's method with a Cholesky factor for each step. `design.py` has the objective."""

from __future__ import annotations

import math
from collections.abc import Iterable
from concurrent.futures import CancelledError
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve

from fastcv.arrays import EPS, FloatArray, IntArray, indices, split_evenly
from fastcv.models.svm.hinge import costs
from fastcv.models.svm.hinge.design import SAFETY, Design, Fit
from fastcv.models.svm.kernels.sparse_hinge import MAX_TINY_STEPS, best_length

# Five to ten steps are usual, and up to a hundred where the classes are separable under a large C.
_MAX_STEPS = 500
# Multiply-adds in one product of matrices: about 0.1 s, so that Ctrl-C is prompt.
_BLOCK_WORK = 4e9
# A pivot that keeps less of its diagonal has under three digits, and so has the step.
_MIN_PIVOT_SHARE = 1e-13
# A step from the rows' Gram matrix errs by eps times H's norm, which must stay well under 1.
_MAX_DUAL_NORM = 1e-3 / EPS
# The Gram matrix of all rows is kept if it has at most this many times the entries of a dense Z.
_MAX_GRAM_SHARE = 3


class FactoredDesign(Design):
    """Rows whose Newton steps come from the smaller of their two Gram matrices."""

    def minimise(self, target: FloatArray, row_costs: FloatArray, start: FloatArray) -> Fit | None:
        """Step until the gradient shows that every value is within the tolerance.

        Long rows leave too much rounding in the gradient for that. An exact step that is within the
        tolerance and takes no row across the margin then shows it.
        """
        trains = row_costs > 0
        curvature = 2 * row_costs
        beta = start
        n_tiny_steps = 0
        for _ in range(_MAX_STEPS):
            if self._task.rows.workers.cancelled:
                raise CancelledError
            values = self.Z @ beta
            shortfall = 1 - target * values
            gradient = beta - self.Z.T @ (curvature * target * np.maximum(shortfall, 0))
            tolerance = SAFETY * self._task.rtol * np.maximum(1, np.abs(values))
            if math.sqrt(gradient @ gradient) * (self.norms / tolerance).max() <= 1:
                return Fit(beta, values)

            is_active = trains & (shortfall > 0)
            active = np.flatnonzero(is_active)
            change = self._step(active, curvature[active], gradient)
            move = self.Z @ change
            largest_move = (np.abs(move) / tolerance).max()
            if not math.isfinite(largest_move):
                return None
            gain = target * move
            if largest_move <= 1:
                if np.array_equal(trains & (shortfall > gain), is_active):
                    return Fit(beta + change, values + move)
                n_tiny_steps += 1
                if n_tiny_steps > MAX_TINY_STEPS:
                    return None
            beta = beta + best_length(beta, change, curvature, shortfall, gain) * change
        return None

    def _step(self, active: IntArray, curvature: FloatArray, gradient: FloatArray) -> FloatArray:
        """Return −H⁻¹ gradient, for the active rows' `curvature`, or NaN if H is near singular."""
        n_rows, size = self.Z.shape
        self._task.budget.spend(costs.factored_step(n_rows, size, len(active), self.Z.size))
        if len(active) == 0:
            return -gradient
        if len(active) >= size:
            return -_solve(self.hessian(active, curvature), gradient)
        if curvature @ self.norms[active] ** 2 > _MAX_DUAL_NORM:
            if size > costs.MAX_FACTORED:
                return np.full(size, np.nan)
            return -_solve(self.hessian(active, curvature), gradient)
        # By Woodbury's identity, H⁻¹ = I − Aᵀ (AAᵀ + 1 / curvature)⁻¹ A for the active rows A.
        if n_rows**2 <= _MAX_GRAM_SHARE * self.Z.size:
            gram = self._gram_of_all_rows.take(active, axis=0).take(active, axis=1)
        else:
            gram = self._gram_of_rows(self.Z[active])
        gram[np.diag_indices(len(active))] += 1 / curvature
        rows, positions = self._rows_holding(active)
        multipliers = np.zeros(rows.shape[0])
        multipliers[positions] = _solve(gram, (rows @ gradient)[positions])
        return rows.T @ multipliers - gradient

    def hessian(self, active: IntArray, curvature: FloatArray) -> FloatArray:
        """Return H, (coefficients, coefficients)."""
        size = self.Z.shape[1]
        roots = np.sqrt(curvature)[:, None]
        blocks = split_evenly(indices(len(active)), int(_BLOCK_WORK / size**2))
        return self._add_grams(np.eye(size), (self.Z[active[b]] * roots[b] for b in blocks))

    def _rows_holding(self, active: IntArray) -> tuple[Any, IntArray | slice]:
        """Return a matrix that has the active rows, and where. Most of Z is not worth a copy."""
        if 2 * len(active) > self.Z.shape[0]:
            return self.Z, active
        return self.Z[active], slice(None)

    @cached_property
    def _gram_of_all_rows(self) -> FloatArray:
        return self._gram_of_rows(self.Z)

    def _gram_of_rows(self, rows: Any) -> FloatArray:
        """Return `rows` times its transpose."""
        n_rows, size = rows.shape
        width = size if sparse.issparse(rows) else max(1, int(_BLOCK_WORK / n_rows**2))
        blocks = (rows[:, first : first + width].T for first in range(0, size, width))
        return self._add_grams(np.zeros((n_rows, n_rows)), blocks)

    def _add_grams(self, total: FloatArray, blocks: Iterable[Any]) -> FloatArray:
        """Add BᵀB to `total` for each dense or sparse block B, and return it."""
        for block in blocks:
            if self._task.rows.workers.cancelled:
                raise CancelledError
            gram = block.T @ block
            total += gram.toarray() if sparse.issparse(gram) else gram
        return total


def _solve(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    """Return matrix⁻¹ vector for a positive definite matrix, or NaN if it is nearly singular."""
    try:
        lower = np.linalg.cholesky(matrix.T)  # the same matrix, in LAPACK's order
    except np.linalg.LinAlgError:
        return np.full(len(vector), np.nan)
    if not (lower.diagonal() ** 2 > _MIN_PIVOT_SHARE * matrix.diagonal()).all():
        return np.full(len(vector), np.nan)
    return np.asarray(cho_solve((lower.T, False), vector, check_finite=False))

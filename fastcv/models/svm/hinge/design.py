"""The rows z of a squared-hinge problem, and two ways to a Newton step on them.

A row is one of X, followed by the constant that stands for the intercept. The step solves
H step = −gradient, where H = I + Σ curvature z zᵀ over the *active* rows: those inside the margin.
"""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import CancelledError
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve

from fastcv.arrays import EPS, FloatArray, IntArray, indices, row_norms, split_evenly
from fastcv.blocks.interrupts import interruptibly
from fastcv.models.contract import Task
from fastcv.models.svm.hinge import costs
from fastcv.models.svm.kernels.sparse_hinge import conjugate_gradients, dual_descent

# Multiply-adds in one product of matrices: about 0.1 s, so that Ctrl-C is prompt.
_BLOCK_WORK = 4e9
# A pivot that keeps less of its diagonal has under three digits, and so has the step.
_MIN_PIVOT_SHARE = 1e-13
# A step from the rows' Gram matrix errs by eps times H's norm, which must stay well under 1.
_MAX_DUAL_NORM = 1e-3 / EPS
# The Gram matrix of all rows is kept if it has at most this many times the entries of a dense Z.
_MAX_GRAM_SHARE = 3
# Rows with up to this many entries leave H nearly diagonal, and all of the diagonal preconditions
# best. With more, as in tf-idf, a small share of it took a third to a half fewer iterations.
_FEW_ENTRIES = 10
_DIAGONAL_SHARE = 0.03
# Coordinate descent runs to this part of the tolerance, from where one short step is left.
_DESCENT_GOAL = 0.3
# Conjugate gradients return after so many iterations, so that their work is counted.
_MAX_ITERATIONS = 2000


class Step(NamedTuple):
    """A Newton step."""

    change: FloatArray
    """(coefficients,). It is NaN if H is too ill-conditioned."""
    is_exact: bool
    """Whether it solves its equations, to rounding or to within the residual that was allowed."""


class Design:
    """Dense or sparse rows, whose Newton steps come from a Cholesky factor.

    Attributes
    ----------
    Z : (rows, coefficients)
    norms : (rows,)
        The length of each row.
    """

    def __init__(self, task: Task, X: Any) -> None:
        self._task = task
        constant = np.full((X.shape[0], 1), task.models[0].intercept_scaling)
        self.Z: Any
        if sparse.issparse(X):
            self.Z = sparse.hstack([X, sparse.csr_array(constant)], format="csr")
            self.Z = sparse.csr_array(self.Z)
            self.Z.sum_duplicates()
            self.norms: FloatArray = np.sqrt(self.Z.power(2) @ np.ones(self.Z.shape[1]))
        else:
            self.Z = np.hstack([X, constant])
            self.norms = row_norms(self.Z)
        self.transposed = self.Z.T

    def start(self, target: FloatArray, curvature: FloatArray, nearby: FloatArray) -> FloatArray:
        """Return a β for Newton's method to start from, given that of a `nearby` problem.

        `target` and `curvature` cover all rows.
        """
        return nearby

    def step(
        self,
        active: IntArray,
        curvature: FloatArray,
        gradient: FloatArray,
        *,
        reduction: float,
        floor: float,
    ) -> Step:
        """Return the step, given the `curvature` of each active row.

        An iterative solve may end once its residual has fallen by the factor `reduction`, or is
        shorter than `floor`. This one is direct, on the smaller of two Gram matrices.
        """
        n_rows, size = self.Z.shape
        self._task.budget.spend(costs.factored_step(n_rows, size, len(active), self.Z.size))
        if len(active) == 0:
            return Step(-gradient, is_exact=True)
        if len(active) >= size:
            return Step(-_solve(self.hessian(active, curvature), gradient), is_exact=True)
        if curvature @ self.norms[active] ** 2 > _MAX_DUAL_NORM:
            if size > costs.MAX_FACTORED:
                return Step(np.full(size, np.nan), is_exact=False)
            return Step(-_solve(self.hessian(active, curvature), gradient), is_exact=True)
        # By Woodbury's identity, H⁻¹ = I − Aᵀ (AAᵀ + 1 / curvature)⁻¹ A for the active rows A.
        if n_rows**2 <= _MAX_GRAM_SHARE * self.Z.size:
            gram = self._gram_of_all_rows.take(active, axis=0).take(active, axis=1)
        else:
            gram = self._gram_of_rows(self.Z[active])
        gram[np.diag_indices(len(active))] += 1 / curvature
        rows, positions = self._rows_holding(active)
        multipliers = np.zeros(rows.shape[0])
        multipliers[positions] = _solve(gram, (rows @ gradient)[positions])
        return Step(rows.T @ multipliers - gradient, is_exact=True)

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


class SparseDesign(Design):
    """Sparse rows, whose Newton steps come from conjugate gradients."""

    def __init__(self, task: Task, X: Any) -> None:
        super().__init__(task, X if sparse.issparse(X) else _without_zeros(X))
        self._row_starts = self.Z.indptr.astype(np.int64)
        self._columns = self.Z.indices.astype(np.int64)

    def start(self, target: FloatArray, curvature: FloatArray, nearby: FloatArray) -> FloatArray:
        """Return the result of coordinate descent on the dual, if the rows are wide."""
        n_rows, size = self.Z.shape
        if size < n_rows or self.Z.nnz <= _FEW_ENTRIES * n_rows:
            return nearby
        beta, n_read = interruptibly(
            self._task.rows.workers,
            dual_descent,
            self._row_starts,
            self._columns,
            self.Z.data,
            self.norms,
            target,
            curvature,
            size,
            _DESCENT_GOAL * self._task.rtol / self.norms.max(),
            entries=self.Z.nnz,
        )
        self._task.budget.spend(costs.iterative_step(n_rows, size, self.Z.nnz, n_read / n_rows))
        return beta

    def step(
        self,
        active: IntArray,
        curvature: FloatArray,
        gradient: FloatArray,
        *,
        reduction: float,
        floor: float,
    ) -> Step:
        n_rows, size = self.Z.shape
        entries_per_row = self.Z.nnz / n_rows
        change, residual, n_iterations = interruptibly(
            self._task.rows.workers,
            conjugate_gradients,
            self._row_starts,
            self._columns,
            self.Z.data,
            active,
            curvature,
            gradient,
            1.0 if entries_per_row <= _FEW_ENTRIES else _DIAGONAL_SHARE,
            reduction,
            floor,
            _MAX_ITERATIONS,
            entries=self.Z.nnz,
        )
        n_products = n_iterations * len(active) / n_rows
        self._task.budget.spend(costs.iterative_step(n_rows, size, self.Z.nnz, n_products))
        return Step(change, is_exact=residual <= floor)


def _without_zeros(X: FloatArray) -> sparse.csr_array:
    """Return a dense matrix as CSR, several times quicker than SciPy's own conversion."""
    n_rows, n_columns = X.shape
    cells = np.flatnonzero(X != 0)
    row_starts = np.searchsorted(cells, indices(n_rows + 1) * n_columns)
    return sparse.csr_array((X.ravel()[cells], cells % n_columns, row_starts), shape=X.shape)


def _solve(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    """Return matrix⁻¹ vector for a positive definite matrix, or NaN if it is nearly singular."""
    try:
        lower = np.linalg.cholesky(matrix.T)  # the same matrix, in LAPACK's order
    except np.linalg.LinAlgError:
        return np.full(len(vector), np.nan)
    if not (lower.diagonal() ** 2 > _MIN_PIVOT_SHARE * matrix.diagonal()).all():
        return np.full(len(vector), np.nan)
    return np.asarray(cho_solve((lower.T, False), vector, check_finite=False))

"""Newton's method with conjugate gradients on sparse rows. `design.py` has the objective."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.blocks.interrupts import interruptibly
from fastcv.fold_stats.sparsity import as_sparse
from fastcv.models.contract import Task
from fastcv.models.svm.hinge import costs
from fastcv.models.svm.hinge.design import SAFETY, Design, Fit
from fastcv.models.svm.kernels import sparse_hinge

# Rows with up to this many entries leave H nearly diagonal, and all of the diagonal preconditions
# best. With more, as in tf-idf, a small share of it took a third to a half fewer iterations.
_FEW_ENTRIES = 10
_DIAGONAL_SHARE = 0.03
# Coordinate descent runs to this part of the tolerance, from where one short step is left.
_DESCENT_GOAL = 0.3
# Its visit to a row, in a shuffled order, takes as long as this many reads in order.
_DESCENT_ROW_READS = 4
# Each call of the kernel takes up to thousands of products with H, and one call is usual.
_MAX_CALLS = 100


class IterativeDesign(Design):
    """Rows of which only the nonzero entries are read."""

    def __init__(self, task: Task, X: Any) -> None:
        super().__init__(task, as_sparse(X))
        Z = self.Z
        self._arrays = (Z.indptr.astype(np.int64), Z.indices.astype(np.int64), Z.data, self.norms)

    def minimise(self, target: FloatArray, row_costs: FloatArray, start: FloatArray) -> Fit | None:
        """Take Newton's steps from `start` or, on wide rows, from coordinate descent's result."""
        task = self._task
        n_rows, size = self.Z.shape
        curvature = 2 * row_costs
        has_short_rows = self.Z.nnz <= _FEW_ENTRIES * n_rows
        beta = start
        if size >= n_rows and not has_short_rows:
            beta = self._descend(target, curvature)
        for _ in range(_MAX_CALLS):
            beta, values, outcome, n_read = interruptibly(
                task.rows.workers,
                sparse_hinge.newton_steps,
                *self._arrays,
                target,
                curvature,
                beta,
                SAFETY * task.rtol,
                1.0 if has_short_rows else _DIAGONAL_SHARE,
                entries=self.Z.nnz,
            )
            self._spend(n_read)
            if outcome != sparse_hinge.UNFINISHED:
                break
        return Fit(beta, values) if outcome == sparse_hinge.SOLVED else None

    def _descend(self, target: FloatArray, curvature: FloatArray) -> FloatArray:
        """Return a β near the optimum, by coordinate descent on the dual."""
        beta, n_read = interruptibly(
            self._task.rows.workers,
            sparse_hinge.dual_descent,
            *self._arrays,
            target,
            curvature,
            self.Z.shape[1],
            _DESCENT_GOAL * self._task.rtol / self.norms.max(),
            entries=self.Z.nnz,
        )
        self._spend(_DESCENT_ROW_READS * n_read)
        return beta

    def _spend(self, n_rows_read: int) -> None:
        n_rows = self.Z.shape[0]
        one_pass = costs.sparse_pass(n_rows, self.Z.nnz)
        self._task.budget.spend(one_pass.repeated(n_rows_read / n_rows))

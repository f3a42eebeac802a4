"""Each fold by Newton's method on a working set of columns, from the fit on all rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices, split_evenly
from fastcv.errors import Declined
from fastcv.fold_stats.moments import robust_centre
from fastcv.maps.fold_map import Map
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Task
from fastcv.models.glm.wide import row_space
from fastcv.models.lasso import kernels

# Each round at most doubles the working set, and most folds need one.
_MOST_ROUNDS = 100
# Entries in a batch's table of folds by rows, or in its maps.
_BATCH_ENTRIES = 2**20


@dataclass(frozen=True)
class Objective:
    loss: int
    target: FloatArray
    weights: FoldWeights
    penalties: FloatArray
    """(candidates, 2): l1 and l2, against the summed loss."""
    height: float
    """Of the column that stands for the intercept, or 0 if there is none."""
    free_intercept: bool
    rtol: float
    by_mean: bool = False
    """Whether the penalties are against the mean loss."""

    def fit(
        self, Z: FloatArray, weight: FloatArray, candidate: int, start: FloatArray, asked: IntArray
    ) -> tuple[FloatArray | None, FloatArray]:
        """The coefficients if they converge, and the asked rows' predictors if they are unique."""
        beta, members, state = start.copy(), indices(0), 0
        l1, l2 = np.outer(
            self.penalties[candidate] * (weight.sum() if self.by_mean else 1), np.ones(len(beta))
        )
        if self.free_intercept:
            l1[-1] = l2[-1] = 0.0
        values = np.full(len(asked), np.nan)
        residual = kernels.residuals(Z, self.height, beta, self.target, weight, self.loss)
        for _ in range(_MOST_ROUNDS):
            members, columns, enough = kernels.choose_columns(
                Z, self.height, residual, l1, beta, members
            )
            if enough:
                return beta, values if state == 2 else values + np.nan
            if len(members) > kernels.MOST_ACTIVE:
                raise Declined(f"the model has over {kernels.MOST_ACTIVE:,} coefficients in play")
            own = l1[members], l2[members], beta[members], self.loss, asked, self.rtol
            beta[members], predictors, residual, state = kernels.newton(
                columns, self.target, weight, *own
            )
            values = predictors[asked]
            if state == 0:
                break
        return None, values + np.nan


def from_rows(task: Task, objective: Objective, pending: IntArray, values: FloatArray) -> None:
    """Fills in `values` (candidates, held-out rows) for these folds, with NaN if it is unsure."""
    folds, maps, weights, workers = task.folds, task.maps, objective.weights, task.rows.workers
    everyone, order = indices(folds.n_rows), np.argsort(-objective.penalties.sum(axis=1)).tolist()

    def as_seen(fitted: Map | None) -> Map | None:
        return fitted.unshifted() if fitted and objective.free_intercept else fitted

    def matrix(fitted: Map | None, i: int) -> FloatArray:
        if fitted:
            Z = fitted.rows_of(i, everyone)
        else:
            Z = task.rows.take(slice(None))
            Z = Z - robust_centre(task.rows, task.weight) if objective.free_intercept else Z
        # With no L1 penalty the optimum lies in the span of the rows.
        is_wide = Z.shape[1] > len(Z) and not objective.penalties[:, 0].any()
        return row_space(Z, weights.overall, np.inf) if is_wide else Z

    X, starts = matrix(as_seen(maps.typical if maps else None), 0), {}
    start = np.zeros(X.shape[1] + 1)
    for c in order:
        found, _ = objective.fit(X, weights.overall, c, start, indices(0))
        if found is None:
            raise Declined("the problem is too ill-conditioned to vouch for; scale the columns")
        starts[c] = start = found

    def work(batch: IntArray) -> None:
        fitted = as_seen(maps.of(batch) if maps else None)
        for i, (fold, weight) in enumerate(zip(batch, weights.of(batch), strict=True)):
            if not weights.fittable[fold] or (fitted and fitted.doubtful[i]):
                continue
            Z, span = (
                matrix(fitted, i) if fitted else X,
                slice(*folds.tests.starts[fold : fold + 2]),
            )
            for c in order:
                start = starts[c] if Z.shape == X.shape else np.zeros(Z.shape[1] + 1)
                values[c, span] = objective.fit(Z, weight, c, start, folds.tests[fold])[1]
        task.progress.advance(len(batch))

    size = _BATCH_ENTRIES // max(folds.n_rows, maps.entries if maps else 1)
    list(workers.map(work, split_evenly(pending, min(size, -(-len(pending) // workers.n_threads)))))

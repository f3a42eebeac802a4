"""Where a held-out row changes neither the support nor the signs, it is PRESS's correction."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import EPS, FloatArray, IntArray, indices, row_norms
from fastcv.blocks.interrupts import interruptibly
from fastcv.fold_stats.linear import whiteners
from fastcv.kernels.gram import grams
from fastcv.models.contract import Task
from fastcv.models.lasso.from_rows import Objective
from fastcv.models.lasso.kernels.grams import from_grams

# Where 1 − h is under this, the subtraction has lost 4 digits.
_LEAST_KEPT = 1e-4
# Entries in a block's temporaries, so that they stay in cache.
_BLOCK_ENTRIES = 2**15


def leave_one_out(task: Task, objective: Objective, _: IntArray, values: FloatArray) -> None:
    """Fills in `values` (candidates, folds), with NaN where the optimality conditions fail."""
    rows = task.rows
    weight = objective.weights.overall
    y = objective.target
    total = weight.sum()
    usual = np.median(weight)
    p = rows.n_columns
    centre = np.zeros(p)
    level = objective.free_intercept * (weight @ y) / total
    if objective.free_intercept:
        centre = rows.sum(lambda X, w: (w @ X,), [weight], cost=8 * p)[0] / total
    (G,), ((cross,),) = rows.sum_lists(
        grams, None, [weight, y[None] - level], centre, p, cost=p * p
    )
    of_fold = np.array([[total - usual, np.sqrt(np.square(y) @ weight), 1.0]])
    chosen = None if task.folds.is_leave_one_out else task.folds.tests.rows
    size = _BLOCK_ENTRIES // p
    for (l1, l2), own in zip(objective.penalties, values, strict=True):
        problem = G[None], cross[None], of_fold, np.array([[l1, l2]])
        solved, beta = interruptibly(
            rows.workers, from_grams, *problem, np.zeros((1, p)), indices(2), entries=G.size
        )
        on = np.flatnonzero(beta)
        off = np.flatnonzero(beta == 0)
        signs = np.sign(beta)
        W = whiteners((G[np.ix_(on, on)] + l2 * (total - usual) * np.eye(len(on)))[None])[0]
        if np.isnan(solved[0, 0]) or not EPS * G.diagonal()[on] @ row_norms(W) ** 2 < 1e-11:
            continue
        M = np.eye(p)
        M[:, on] = -G[:, on] @ W @ W.T
        M[np.ix_(on, on)] = W @ W.T
        state = np.where(beta == 0, cross - G @ beta, beta)
        drift = -l1 * M @ signs
        share = objective.free_intercept / total
        formula = _Formula(centre, on, off, M, state, drift, l1, l2, total, usual, share)
        per_row = [weight, y - level]
        own[:] = (
            level + rows.each_row(formula, per_row, cost=p * p, chosen=chosen, size=size + 64)[0]
        )


@dataclass(frozen=True)
class _Formula:
    """The pass over a block of rows. A is the penalised Gram matrix of the support."""

    centre: FloatArray
    on: IntArray
    off: IntArray
    M: FloatArray
    """M z is A⁻¹z on the support, and elsewhere what the support leaves of z."""
    state: FloatArray
    """The coefficients on the support and the slopes elsewhere, for a fold of `usual` weight."""
    drift: FloatArray
    """How those change with the weight that multiplies the L1 penalty."""
    l1: float
    l2: float
    total: float
    usual: float
    share: float
    """The intercept's part of a row's leverage."""

    def __call__(self, X: FloatArray, weight: FloatArray, y: FloatArray) -> tuple[FloatArray]:
        Z = (X - self.centre).T
        on = self.on
        change = self.usual - weight
        V = self.M @ Z
        active = Z[on]
        kept = 1 - weight * (self.share + np.einsum("kj,kj->j", active, V[on]))
        residual = (y - self.state[on] @ active - change * (self.drift[on] @ active)) / kept
        V *= -weight * residual
        V += self.state[:, None] + (np.outer(self.drift, change) if change.any() else 0.0)
        holds = (V[on] * self.state[on, None]).min(axis=0, initial=1.0) > 0
        steepest = np.abs(V[self.off]).max(axis=0, initial=-1.0)
        holds &= steepest < (1 - 1e-8) * self.l1 * (self.total - weight)
        holds &= (kept > _LEAST_KEPT) & (self.l2 * change == 0)
        return (np.where(holds, y - residual, np.nan),)

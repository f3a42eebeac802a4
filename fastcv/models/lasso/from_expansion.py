"""Leave-one-out for L1 logistic regression, with no pass over the rows for each fold.

The loss of all rows is expanded about their fit. After a change δ, its gradient is

    g + Hδ + ½ T[δ, δ] + R

Measure δ in the norm of H, and rows and gradients in that of H⁻¹. Let c_j be the curvature of row
j, M the largest norm of a row, and κ the largest eigenvalue of Σ c_j |z_j|² z_j z_jᵀ against H. The
loss's third and fourth derivatives are at most its second, so |R| ≤ κ exp(M|δ|) |δ|³ / 6.

A fold takes its own row's exact loss from that model, and minimises it with its own penalties. Its
Hessian is at least (1 − c_i |z_i|²) exp(−M|δ|) H, which turns R into a bound on the row's logit.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fastcv.arrays import EPS, FloatArray, IntArray, indices, row_norms, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.interrupts import interruptibly
from fastcv.fold_stats.linear import whiteners
from fastcv.models.contract import Task
from fastcv.models.lasso.costs import expansion_cost
from fastcv.models.lasso.from_rows import fit_all_rows, shared_matrix
from fastcv.models.lasso.kernels.expansion import leave_rows_out
from fastcv.models.lasso.objective import ElasticNetObjective

# The relative rounding error that H⁻¹ may have, as a part of the tolerance.
_MAX_INVERSE_ERROR = 1e-2
# Folds in one call of the kernel, which then takes some milliseconds.
_BATCH_FOLDS = 1024


class Expansion(NamedTuple):
    """The loss of all rows near some coefficients."""

    centre: FloatArray
    """Those coefficients."""
    gradient: FloatArray
    hessian: FloatArray
    third: FloatArray
    """(columns, pairs): takes the products δ_k δ_m, for m ≤ k, to ½ T[δ, δ]."""
    whitener: FloatArray
    """W, with W Wᵀ = H⁻¹."""
    largest_norm: float
    """M."""
    fourth: float
    """κ."""


def solve_from_expansion(
    task: Task, objective: ElasticNetObjective, pending: IntArray, values: FloatArray
) -> None:
    """Write the `pending` folds' logits into `values`, (candidates, folds), where they are proved.

    None is if the columns are collinear, or if the folds weigh the classes differently.
    """
    if not objective.weights.only_drop_rows:
        return
    _, matrix = shared_matrix(task, objective)
    fits = fit_all_rows(task, objective, matrix)
    Z = np.column_stack([matrix[0], np.full(task.rows.n_rows, objective.intercept_scaling)])
    # A column of zeros has no coefficient in any fold, and would make H singular.
    used = np.flatnonzero(Z[objective.weights.overall > 0].any(axis=0))
    if len(used) == 0:
        return
    Z = Z.take(used, axis=1)
    for candidate, fit in zip(objective.path, fits, strict=True):
        task.budget.spend(expansion_cost(len(pending), len(used)))
        logits = _leave_out(task, objective, candidate, Z, used, fit[used], pending)
        values[candidate, pending] = logits


def _leave_out(
    task: Task,
    objective: ElasticNetObjective,
    candidate: int,
    Z: FloatArray,
    used: IntArray,
    fit: FloatArray,
    pending: IntArray,
) -> FloatArray:
    """Return one candidate's logit for each pending fold, or NaN.

    Z has the `used` columns, counting the constant as the last, and `fit` is on all of its rows.
    """
    workers = task.rows.workers
    y = objective.target
    weight = objective.weights.overall
    margins = y * (Z @ fit)
    residual = -y * weight * expit(-margins)
    curvature = weight * expit(-margins) * expit(margins)
    third_derivative = -y * curvature * np.tanh(margins / 2)
    has_weight = weight > 0
    derivatives = (residual[has_weight], curvature[has_weight], third_derivative[has_weight])
    expansion = _expand(task, Z[has_weight], fit, *derivatives)
    if expansion is None:
        return np.full(len(pending), np.nan)
    l1, l2 = objective.penalties[candidate]
    intercept_scale = 0.0 if objective.free_intercept else 1.0

    def solve_batch(batch: IntArray) -> FloatArray:
        rows = task.folds.test_sets.rows[batch]
        scales = objective.scales_of(batch, task.rows.n_columns)
        scales = np.column_stack([scales, np.full(len(scales), intercept_scale)]).take(used, axis=1)
        return interruptibly(
            workers,
            leave_rows_out,
            Z[rows],
            y[rows],
            weight[rows],
            curvature[rows],
            l1 * scales,
            l2 * np.square(scales),
            *expansion,
            objective.rtol,
            entries=len(batch) * expansion.hessian.size,
        )

    return np.concatenate(list(workers.map(solve_batch, split_evenly(pending, _BATCH_FOLDS))))


def _expand(
    task: Task,
    Z: FloatArray,
    centre: FloatArray,
    residual: FloatArray,
    curvature: FloatArray,
    third_derivative: FloatArray,
) -> Expansion | None:
    """Sum the rows' derivatives, which are (rows,). Return None if H is too ill-conditioned."""
    hessian = (Z.T * curvature) @ Z
    whitener = np.ascontiguousarray(whiteners(hessian[None])[0])
    inverse_error = EPS * hessian.diagonal() @ row_norms(whitener) ** 2
    if not inverse_error < _MAX_INVERSE_ERROR * task.rtol:
        return None
    whitened = Z @ whitener
    norms = row_norms(whitened)
    fourth = np.linalg.eigvalsh((whitened.T * (curvature * np.square(norms))) @ whitened)[-1]
    first, second = np.tril_indices(len(centre))

    def third_of(rows: IntArray) -> FloatArray:
        columns = np.ascontiguousarray(Z[rows].T)
        return np.asarray((columns * third_derivative[rows]) @ (columns[first] * columns[second]).T)

    block_size = math.ceil(batch_sizes.SHARED_CACHE_ENTRIES / len(first))
    third = np.zeros((len(centre), len(first)))
    for part in task.rows.workers.map(third_of, split_evenly(indices(len(Z)), block_size)):
        third += part
    third[:, first == second] /= 2
    return Expansion(centre, residual @ Z, hessian, third, whitener, norms.max(), fourth)

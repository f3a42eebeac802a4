"""Runs Newton's method on a working set of columns, for three losses.

    minimise Σ_j w_j loss(t_j, y_j) + Σ l1_k |β_k| + ½ Σ l2_k β_k²,  where t_j = z_j·β

The loss is ½ (t − y)², log(1 + exp(−y t)) or max(0, 1 − y t)². In the last two, y is ±1. The
*working set* is the columns that have a coefficient or may soon get one. A row's *residual* and
*curvature* are its weighted loss's first two derivatives in t. `stop` is set on Ctrl-C.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, Vector, allocating, kernel, subroutine
from fastcv.kernels.quadratic import N_WORK_VECTORS, add, dot
from fastcv.kernels.stopping import PRODUCT_WORK, is_set
from fastcv.kernels.vector_math import exp_negative, log1p_unit
from fastcv.models.lasso.kernels.grams import DEPENDENT, TIED, is_in_span, minimise, tied_factor

SQUARED, LOGISTIC, HINGE = range(3)
# The most columns in a working set, whose Hessian is factored.
MAX_ACTIVE = 2000
# Each round at most doubles the working set, and most folds need one.
_MAX_ROUNDS = 100
# A column whose gradient is within this part of its penalty joins the working set ahead of need.
_NEAR = 0.9


@kernel
def fit_folds(
    Z: Stack,
    y: Vector,
    weights: Matrix,
    penalties: Matrix,
    starts: Matrix,
    held_out: Indices,
    offsets: Indices,
    loss: int,
    intercept_scaling: float,
    free_intercept: bool,
    by_mean: bool,
    rtol: float,
    stop: Indices,
) -> tuple[Array, Array]:
    """Fit each candidate on each fold, and predict the fold's held-out rows.

    Z is (folds or 1, rows, columns) and `weights` is (folds, rows). A candidate has a line (l1, l2)
    of `penalties`, and one of `starts`, whose last coefficient is that of a constant column of
    `intercept_scaling`. Fold f holds out `held_out[offsets[f]:offsets[f + 1]]`. With `by_mean`,
    the penalties are multiplied by the fold's total weight.

    Return the predictors, (candidates, held-out rows), which are NaN unless they have converged and
    are unique. Also return the last fold's coefficients, shaped like `starts`. Their last entry is
    infinite if the working set grew beyond `MAX_ACTIVE`, and NaN if the fit failed otherwise.
    """
    n, p = Z.shape[1:]
    values = np.full((len(penalties), len(held_out)), np.nan)
    coefs = starts.copy()
    l1 = np.empty(p + 1)
    l2 = np.empty(p + 1)
    t = np.empty(n)
    curvature = np.empty(n)
    for f in range(len(weights)):
        X = Z[min(f, len(Z) - 1)]
        w = weights[f]
        rows = held_out[offsets[f] : offsets[f + 1]]
        for c in range(len(penalties)):
            if is_set(stop):
                return values, coefs
            beta = coefs[c]
            working_set = np.empty(0, np.int64)
            strength = w.sum() if by_mean else 1.0
            for k in range(p + 1):
                penalty_factor = 0.0 if k == p and free_intercept else strength
                beta[k] = starts[c, k]
                l1[k] = penalty_factor * penalties[c, 0]
                l2[k] = penalty_factor * penalties[c, 1]
            for j in range(n):
                t[j] = intercept_scaling * beta[p] + dot(X[j], beta[:p])
            residual = np.empty(n)
            outcome = 0
            is_complete = False
            _derivatives(loss, t, y, w, residual, curvature)
            for _ in range(_MAX_ROUNDS):
                working_set, columns, is_complete = _choose_columns(
                    X, intercept_scaling, residual, l1, beta, working_set
                )
                if is_complete or len(working_set) > MAX_ACTIVE:
                    break
                terms = l1[working_set], l2[working_set], beta[working_set]
                new_beta, residual, outcome = _newton(columns, y, w, terms, loss, rows, rtol, stop)
                for a in range(len(working_set)):
                    beta[working_set[a]] = new_beta[a]
                if outcome == 0:
                    break
            if not is_complete:
                beta[p] = np.inf if len(working_set) > MAX_ACTIVE else np.nan
            # The same sum for every row, so rows that differ only in unused columns tie.
            for i in range(len(rows) if is_complete and outcome == 2 else 0):
                values[c, offsets[f] + i] = intercept_scaling * beta[p] + dot(X[rows[i]], beta[:p])
    return values, coefs


@subroutine
def _derivatives(
    loss: int, t: Array, y: Array, w: Array, residual: Array, curvature: Array
) -> float:
    """Write each row's weighted first and second derivatives into `residual` and `curvature`.

    Return the size of the terms in the gradient of a column of length 1, which sets its rounding.
    """
    if loss == LOGISTIC:
        for j in range(len(t)):
            tail = exp_negative(abs(t[j]))
            larger = 1.0 / (1.0 + tail)
            residual[j] = -w[j] * y[j] * (tail * larger if y[j] * t[j] > 0.0 else larger)
            curvature[j] = w[j] * tail * larger * larger
    else:
        for j in range(len(t)):
            curvature[j] = w[j] if loss == SQUARED else 2.0 * w[j] * (y[j] * t[j] < 1.0)
            residual[j] = curvature[j] * (t[j] - y[j])
    total = 0.0
    for j in range(len(t)):
        total += curvature[j] * (1.0 + t[j] * t[j]) + residual[j] ** 2 / max(w[j], 1e-300)
    return np.sqrt(total)


@subroutine
def _objective(
    loss: int, rows: tuple[Array, ...], columns: tuple[Array, ...], length: float
) -> float:
    """Return a classifier's penalised loss after a step of this `length`.

    `rows` is (t, its change in a full step, y, w), and `columns` is (β, its change, l1, l2).
    """
    (t, move, y, w) = rows
    (beta, step, l1, l2) = columns
    total = 0.0
    for j in range(len(t)):
        margin = y[j] * (t[j] + length * move[j])
        if loss == LOGISTIC:
            total += w[j] * (log1p_unit(exp_negative(abs(margin))) + max(-margin, 0.0))
        else:
            total += w[j] * max(1.0 - margin, 0.0) ** 2
    for k in range(len(beta)):
        value = beta[k] + length * step[k]
        total += l1[k] * abs(value) + 0.5 * l2[k] * value * value
    return total


@allocating
def _newton(
    columns: Array,
    y: Array,
    w: Array,
    terms: tuple[Array, Array, Array],
    loss: int,
    held_out: Array,
    rtol: float,
    stop: Array,
) -> tuple[Array, Array, int]:
    """Run Newton's method on a working set, whose `columns` are (its size, rows).

    `terms` is (l1, l2, the starting β) of those columns. Return β, each row's weighted residual and
    an outcome: 0 if it has not converged, 1 if the held-out rows' predictors are not unique, and
    otherwise 2. The Hessian is kept until some row's curvature has changed by 5%.
    """
    (m, n) = columns.shape
    (l1, l2, start) = terms
    beta = start.copy()
    t = np.dot(start, columns)
    residual = np.empty(n)
    curvature = np.empty(n)
    hessian_curvature = np.full(n, -1.0)
    G = np.empty((m, m))
    limits = l1, np.full(m, -np.inf), np.full(m, np.inf)
    scratch = (np.arange(m), np.empty((m, m)), np.empty((N_WORK_VECTORS, m)))
    curved_rows = np.empty(n, np.int64)
    for _ in range(200):
        gradient_size = _derivatives(loss, t, y, w, residual, curvature)
        n_curved = 0
        stale = False
        for j in range(n):
            curved_rows[n_curved] = j
            n_curved += curvature[j] > 0.0
            stale |= abs(curvature[j] - hessian_curvature[j]) > 0.05 * hessian_curvature[j]
        if stale:
            hessian_curvature = curvature.copy()
            G = _hessian(columns, np.sqrt(curvature), curved_rows[:n_curved], stop)
            for k in range(m):
                G[k, k] += l2[k]
        x = beta.copy()
        descent = np.dot(columns, residual)
        for k in range(m):
            descent[k] = -descent[k] - l2[k] * beta[k]
        if not minimise(G, descent, x, limits, gradient_size, scratch, stop):
            break
        step = x - beta
        move = np.dot(step, columns)
        largest_move = 0.0
        length = 1.0
        for j in range(n):
            largest_move = max(largest_move, abs(move[j]) if w[j] > 0.0 else 0.0)
        # A line search halves a long step until the loss falls. The squared loss needs none.
        if (loss == HINGE and largest_move > rtol) or (loss == LOGISTIC and largest_move > 0.5):
            by_row = (t, move, y, w)
            by_column = (beta, step, limits[0], l2)
            current_loss = _objective(loss, by_row, by_column, 0.0) * (1.0 + 1e-13)
            while (
                length > 1e-12 and not _objective(loss, by_row, by_column, length) <= current_loss
            ):
                length /= 2.0
        add(t, length, move)
        beta = x if length == 1.0 else beta + length * step
        for j in held_out:
            largest_move = max(largest_move, abs(move[j]) / max(1.0, abs(t[j])))
        if largest_move < rtol / 4.0:
            _derivatives(loss, t, y, w, residual, curvature)
            n_tied, pivot = tied_factor(G, descent, limits[0], scratch, stop)
            for j in held_out[: 0 if pivot > DEPENDENT else len(held_out)]:
                if is_set(stop):
                    break
                if not is_in_span(
                    G, n_tied, columns[:, j].copy(), DEPENDENT, curvature.sum(), scratch
                ):
                    return beta, residual, 1
            return beta, residual, 2
    return beta, residual, 0


@allocating
def _hessian(columns: Array, roots: Array, rows: Array, stop: Array) -> Array:
    """Return Σ (root z)(root z)ᵀ over the listed `rows`, a block of them at a time.

    `columns` is (working set, all rows), and `roots` has the root of each row's curvature.
    """
    m = len(columns)
    block_size = max(1, PRODUCT_WORK // (m * m))
    G = np.zeros((m, m))
    for first in range(0, len(rows), block_size):
        if is_set(stop):
            break
        block = rows[first : first + block_size]
        scaled = np.empty((m, len(block)))
        for k in range(m):
            for j in range(len(block)):
                scaled[k, j] = roots[block[j]] * columns[k, block[j]]
        product = np.dot(scaled, scaled.T)
        for k in range(m):
            add(G[k], 1.0, product[k])
    return G


@allocating
def _choose_columns(
    Z: Array, intercept_scaling: float, residual: Array, l1: Array, beta: Array, working_set: Array
) -> tuple[Array, Array, bool]:
    """Return the next working set, its (columns, rows), and whether the present one is complete.

    It is complete if no column outside it has a gradient that reaches its l1, and the fit on it is
    then the optimum. The next one keeps the columns that have a coefficient or nearly do, and gains
    those others whose gradient is largest against their l1. The last column of the model is
    `intercept_scaling` in every row.
    """
    (n, p) = Z.shape
    n_coefs = len(beta)
    gradient = np.zeros(n_coefs)
    gradient_ratio = np.empty(n_coefs)
    is_member = np.zeros(n_coefs, np.bool_)
    for j in range(n):
        if residual[j] != 0.0:
            add(gradient[:p], residual[j], Z[j])
    gradient[p] = intercept_scaling * residual.sum()
    for k in working_set:
        is_member[k] = True
    is_complete = len(working_set) > 0
    n_kept = 0
    n_new = 0
    for k in range(n_coefs):
        gradient_ratio[k] = abs(gradient[k]) / l1[k] if l1[k] > 0.0 else np.inf
        is_complete &= is_member[k] or gradient_ratio[k] < TIED
        is_member[k] = (
            beta[k] != 0.0 or l1[k] == 0.0 or (is_member[k] and gradient_ratio[k] > _NEAR) or k == p
        )
        n_kept += is_member[k]
        n_new += gradient_ratio[k] > _NEAR and not is_member[k]
    if is_complete:
        return working_set.copy(), np.empty((0, n)), True
    for _ in range(min(n_new, max(20, n_kept))):
        best = p
        for k in range(p):
            if not is_member[k] and (best == p or gradient_ratio[k] > gradient_ratio[best]):
                best = k
        is_member[best] = True
    chosen = np.flatnonzero(is_member)
    columns = np.empty((len(chosen), n))
    for j in range(n):
        for a in range(len(chosen) - 1):
            columns[a, j] = Z[j, chosen[a]]
        columns[-1, j] = intercept_scaling
    return chosen, columns, False

"""Runs Newton's method on a working set of columns, for three losses.

    minimise Σ_j w_j loss(t_j, y_j) + Σ l1_k |β_k| + ½ Σ l2_k β_k²,  where t_j = z_j·β

The loss is ½ (t − y)², log(1 + exp(−y t)) or max(0, 1 − y t)². In the last two, y is ±1. A row's
*residual* and *curvature* are its weighted loss's first two derivatives in t. The last column of z
is a constant, for the intercept. `stop` is set on Ctrl-C.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, Vector, allocating, kernel, subroutine
from fastcv.kernels.quadratic import add, dot
from fastcv.kernels.stopping import is_set
from fastcv.kernels.vector_math import exp_negative, log1p_unit
from fastcv.models.lasso.kernels.active_set import DEPENDENT, factor_tied, is_in_span, minimise
from fastcv.models.lasso.kernels.working_set import (
    WorkingSet,
    choose_columns,
    empty_working_set,
    is_complete,
    update_hessian,
)

SQUARED, LOGISTIC, HINGE = range(3)
# The outcomes of a fit.
FAILED, TOO_MANY_COLUMNS, NOT_UNIQUE, SOLVED = range(4)
# The most columns in a working set, whose Hessian is factored.
MAX_ACTIVE = 2000
# Each round at most doubles the working set, and most fits need one or two.
_MAX_ROUNDS = 100
_MAX_NEWTON_STEPS = 200
# The tolerance while columns are still waiting to join, so that another round is sure to follow.
_ROUGH_TOLERANCE = 4.0
# A step that moves no logit further changes the curvature too little to overshoot.
SAFE_LOGIT_MOVE = 0.5


@kernel
def fit_folds(
    Z: Stack,
    y: Vector,
    weights: Matrix,
    scales: Matrix,
    penalties: Matrix,
    start: Vector,
    held_out: Indices,
    offsets: Indices,
    loss: int,
    intercept_scaling: float,
    free_intercept: bool,
    by_mean: bool,
    rtol: float,
    stop: Indices,
) -> tuple[Array, Array, Array]:
    """Fit each candidate on each fold, and predict the fold's held-out rows.

    Z is (folds or 1, rows, columns) and `weights` is (folds, rows). Fold f holds out
    `held_out[offsets[f]:offsets[f + 1]]`. A candidate has a line (l1, l2) of `penalties`, which
    apply to the coefficients times `scales`, (folds or 1, columns). With `by_mean`, they are
    multiplied by the fold's total weight.

    Each candidate starts from the one before, and a fold's first from that of the fold before. The
    very first starts from `start`, whose last entry is for a column of `intercept_scaling`.

    Return the predictors, (candidates, held-out rows), which are NaN unless the fit is `SOLVED`;
    the outcomes, (candidates, folds); and the last fold's coefficients, (candidates, columns + 1).
    """
    (_, n, p) = Z.shape
    values = np.full((len(penalties), len(held_out)), np.nan)
    outcomes = np.zeros((len(penalties), len(weights)), np.int64)
    coefs = np.zeros((len(penalties), p + 1))
    beta = np.empty(p + 1)
    gradient = np.empty(p + 1)
    first_gradient = np.zeros(p + 1)
    l1 = np.empty(p + 1)
    l2 = np.empty(p + 1)
    working_set = empty_working_set(min(p + 1, MAX_ACTIVE), n, p + 1)
    for f in range(len(weights)):
        X = Z[min(f, len(Z) - 1)]
        scale = scales[min(f, len(scales) - 1)]
        rows = held_out[offsets[f] : offsets[f + 1]]
        strength = weights[f].sum() if by_mean else 1.0
        if len(Z) > 1:
            working_set.size[0] = 0
        for k in range(p + 1):
            beta[k] = coefs[0, k] if f > 0 else start[k]
            gradient[k] = first_gradient[k]
        for c in range(len(penalties)):
            if is_set(stop):
                return values, outcomes, coefs
            for k in range(p):
                l1[k] = strength * penalties[c, 0] * scale[k]
                l2[k] = strength * penalties[c, 1] * scale[k] * scale[k]
            l1[p] = 0.0 if free_intercept else strength * penalties[c, 0]
            l2[p] = 0.0 if free_intercept else strength * penalties[c, 1]
            by_row = (y, weights[f], rows)
            by_column = (beta, gradient, l1, l2)
            for _ in range(2):  # a start from another fold can be far off, as with an outlier
                is_cold = dot(beta, beta) == 0.0
                outcomes[c, f] = _fit(
                    X, intercept_scaling, by_row, by_column, working_set, loss, rtol, stop
                )
                if outcomes[c, f] == SOLVED or outcomes[c, f] == NOT_UNIQUE:
                    break
                working_set.size[0] = 0
                beta[:] = 0.0
                gradient[:] = 0.0
                if outcomes[c, f] == TOO_MANY_COLUMNS:
                    return values, outcomes, coefs
                if is_cold:
                    break
            if outcomes[c, f] == SOLVED:
                _predict(working_set, beta, rows, values[c, offsets[f] : offsets[f + 1]])
            for k in range(p + 1):
                coefs[c, k] = beta[k]
                if c == 0:
                    first_gradient[k] = gradient[k]
    return values, outcomes, coefs


@subroutine
def _predict(working_set: WorkingSet, beta: Array, rows: Array, predictors: Array) -> None:
    """Write the predictors of some rows. All are summed in one order, so that equal rows tie."""
    predictors[:] = 0.0
    for a in range(working_set.size[0]):
        coef = beta[working_set.members[a]]
        for i in range(len(rows) if coef != 0.0 else 0):
            predictors[i] += coef * working_set.columns[a, rows[i]]


@allocating
def _fit(
    X: Array,
    intercept_scaling: float,
    by_row: tuple[Array, Array, Array],
    by_column: tuple[Array, Array, Array, Array],
    working_set: WorkingSet,
    loss: int,
    rtol: float,
    stop: Array,
) -> int:
    """Fit one candidate on one fold, and return the outcome.

    `by_row` is (y, w, the held-out rows), and `by_column` is (β, the loss's gradient, l1, l2). β
    and the gradient come from a nearby fit, and are updated in place. The gradient screens the
    columns for the working set, and after each solve on that set it is checked on all the others.
    """
    (beta, gradient, l1, _) = by_column
    (n, p) = X.shape
    residual = np.empty(n)
    for _ in range(_MAX_ROUNDS):
        n_old, n_waiting = choose_columns(working_set, X, intercept_scaling, beta, gradient, l1)
        if n_waiting > 0 and n_old == working_set.size[0]:
            return TOO_MANY_COLUMNS
        tolerance = _ROUGH_TOLERANCE if n_waiting > 0 else rtol
        outcome = _newton(working_set, n_old, by_row, by_column, residual, loss, tolerance, stop)
        if outcome == FAILED:
            break
        if working_set.size[0] <= p:
            gradient[:] = 0.0
            for j in range(n):
                if residual[j] != 0.0:
                    add(gradient[:p], residual[j], X[j])
        if n_waiting == 0 and is_complete(working_set, gradient, l1):
            return outcome
    return FAILED


@allocating
def _newton(
    working_set: WorkingSet,
    n_old: int,
    by_row: tuple[Array, Array, Array],
    by_column: tuple[Array, Array, Array, Array],
    residual: Array,
    loss: int,
    rtol: float,
    stop: Array,
) -> int:
    """Run Newton's method on the working set, whose first `n_old` columns are in its Hessian.

    Update β and `residual`, and return the outcome. `by_row` and `by_column` are as in `_fit`.
    """
    (y, w, held_out) = by_row
    (all_beta, _, all_l1, all_l2) = by_column
    m = working_set.size[0]
    columns = working_set.columns
    G = working_set.hessian
    n = len(y)
    beta = np.empty(m)
    l1 = np.empty(m)
    l2 = np.empty(m)
    for a in range(m):
        beta[a] = all_beta[working_set.members[a]]
        l1[a] = all_l1[working_set.members[a]]
        l2[a] = all_l2[working_set.members[a]]
    x = np.empty(m)
    step = np.empty(m)
    descent = np.empty(m)
    t = np.empty(n)
    move = np.empty(n)
    curvature = np.empty(n)
    _combine(columns, beta, t)

    outcome = FAILED
    for _ in range(_MAX_NEWTON_STEPS):
        gradient_size = _derivatives(loss, t, y, w, residual, curvature)
        update_hessian(working_set, n_old, curvature, l2, stop)
        n_old = m
        for a in range(m):
            x[a] = beta[a]
            descent[a] = -dot(residual, columns[a]) - l2[a] * beta[a]
        if not minimise(G, descent, x, l1, gradient_size, working_set.cholesky, stop):
            return FAILED
        for a in range(m):
            step[a] = x[a] - beta[a]
        _combine(columns, step, move)
        largest_move = 0.0
        for j in range(n):
            largest_move = max(largest_move, abs(move[j]) if w[j] > 0.0 else 0.0)

        length = 1.0
        # The squared loss needs no line search.
        if loss != SQUARED and largest_move > (rtol if loss == HINGE else SAFE_LOGIT_MOVE):
            length = _line_search(loss, (t, move, y, w), (beta, step, l1, l2))
        for a in range(m):
            beta[a] = x[a] if length == 1.0 else beta[a] + length * step[a]
        if largest_move > 1.0:  # t + move could cancel
            _combine(columns, beta, t)
        else:
            add(t, length, move)

        outcome = NOT_UNIQUE if largest_move < rtol / 4.0 else FAILED
        for j in held_out:
            largest_move = max(largest_move, abs(move[j]) / max(1.0, abs(t[j])))
        if largest_move < rtol / 4.0:
            outcome = SOLVED
            break

    _derivatives(loss, t, y, w, residual, curvature)
    for a in range(m):
        all_beta[working_set.members[a]] = beta[a]
    if outcome != SOLVED or rtol == _ROUGH_TOLERANCE:
        return outcome
    n_tied = factor_tied(G, descent, l1, DEPENDENT, working_set.cholesky, stop)
    if n_tied > 0:
        weight = curvature.sum()
        for j in held_out:
            for a in range(m):
                x[a] = columns[a, j]
            if is_set(stop) or not is_in_span(
                G, n_tied, x, DEPENDENT, weight, working_set.cholesky
            ):
                return NOT_UNIQUE
    return SOLVED


@subroutine
def _combine(columns: Array, coefs: Array, total: Array) -> None:
    """Write Σ coefs[a] columns[a] into `total`."""
    total[:] = 0.0
    for a in range(len(coefs)):
        if coefs[a] != 0.0:
            add(total, coefs[a], columns[a])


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


@subroutine
def _line_search(loss: int, rows: tuple[Array, ...], columns: tuple[Array, ...]) -> float:
    """Halve a step until `_objective` does not rise, and return its length."""
    current = _objective(loss, rows, columns, 0.0) * (1.0 + 1e-13)
    length = 1.0
    while length > 1e-12 and not _objective(loss, rows, columns, length) <= current:
        length /= 2.0
    return length

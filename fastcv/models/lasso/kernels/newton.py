"""Newton's method on a working set of columns, for three losses."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, Vector, allocating, kernel, subroutine
from fastcv.kernels.quadratic import ROOM, add, dot
from fastcv.kernels.stopping import PRODUCT_WORK, is_set
from fastcv.kernels.vector_math import exp_negative, log1p_unit
from fastcv.models.lasso.kernels.grams import DEPENDENT, TIED, is_in_span, minimise, tied_factor

SQUARED, LOGISTIC, HINGE = range(3)
# Columns in a working set, whose Hessian is factored.
MOST_ACTIVE = 2000
# Each round at most doubles the working set, and most folds need one.
_MOST_ROUNDS = 100
# A column whose gradient is within this part of its penalty joins the working set ahead of need.
_NEAR = 0.9


@kernel
def fit_folds(
    Z: Stack,
    y: Vector,
    weights: Matrix,
    penalties: Matrix,
    starts: Matrix,
    asked: Indices,
    firsts: Indices,
    loss: int,
    height: float,
    free_intercept: bool,
    by_mean: bool,
    rtol: float,
    stop: Indices,
) -> tuple[Array, Array]:
    """(candidates, asked rows) of predictors, and the last fold's coefficients, or else NaN.

    Z has a matrix for all folds or for each, and `weights` a line for each. A candidate has a line
    (l1, l2) of `penalties`, and one of `starts`, whose last coefficient is the intercept's. That
    is given as infinity where the working set has grown beyond `MOST_ACTIVE`.
    """
    n, p = Z.shape[1:]
    values = np.full((len(penalties), len(asked)), np.nan)
    coefs = starts.copy()
    l1 = np.empty(p + 1)
    l2 = np.empty(p + 1)
    t = np.empty(n)
    bend = np.empty(n)
    for f in range(len(weights)):
        X = Z[min(f, len(Z) - 1)]
        w = weights[f]
        rows = asked[firsts[f] : firsts[f + 1]]
        for c in range(len(penalties)):
            if is_set(stop):
                return values, coefs
            beta = coefs[c]
            members = np.empty(0, np.int64)
            strength = w.sum() if by_mean else 1.0
            for k in range(p + 1):
                own = 0.0 if k == p and free_intercept else strength
                beta[k] = starts[c, k]
                l1[k] = own * penalties[c, 0]
                l2[k] = own * penalties[c, 1]
            for j in range(n):
                t[j] = height * beta[p] + dot(X[j], beta[:p])
            residual = np.empty(n)
            state = 0
            enough = False
            _derivatives(loss, t, y, w, residual, bend)
            for _ in range(_MOST_ROUNDS):
                members, columns, enough = _choose_columns(X, height, residual, l1, beta, members)
                if enough or len(members) > MOST_ACTIVE:
                    break
                terms = l1[members], l2[members], beta[members]
                found, residual, state = _newton(columns, y, w, terms, loss, rows, rtol, stop)
                for a in range(len(members)):
                    beta[members[a]] = found[a]
                if state == 0:
                    break
            if not enough:
                beta[p] = np.inf if len(members) > MOST_ACTIVE else np.nan
            # The same sum for every row, so rows that differ only in unused columns tie.
            for i in range(len(rows) if enough and state == 2 else 0):
                values[c, firsts[f] + i] = height * beta[p] + dot(X[rows[i]], beta[:p])
    return values, coefs


@subroutine
def _derivatives(loss: int, t: Array, y: Array, w: Array, residual: Array, bend: Array) -> float:
    """Fills in the weighted first and second derivatives, and gives the size of a gradient."""
    if loss == LOGISTIC:
        for j in range(len(t)):
            tail = exp_negative(abs(t[j]))
            larger = 1.0 / (1.0 + tail)
            residual[j] = -w[j] * y[j] * (tail * larger if y[j] * t[j] > 0.0 else larger)
            bend[j] = w[j] * tail * larger * larger
    else:
        for j in range(len(t)):
            bend[j] = w[j] if loss == SQUARED else 2.0 * w[j] * (y[j] * t[j] < 1.0)
            residual[j] = bend[j] * (t[j] - y[j])
    total = 0.0
    for j in range(len(t)):
        total += bend[j] * (1.0 + t[j] * t[j]) + residual[j] ** 2 / max(w[j], 1e-300)
    return np.sqrt(total)


@subroutine
def _objective(
    loss: int, rows: tuple[Array, ...], columns: tuple[Array, ...], length: float
) -> float:
    """After a step of this length, from (t, its move, y, w) and (β, its move, l1, l2)."""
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
    asked: Array,
    rtol: float,
    stop: Array,
) -> tuple[Array, Array, int]:
    """Newton's method on a working set of (columns, rows). A classifier's y is ±1.

    Gives β, each row's weighted residual, and 0 if it has not converged, 1 if the
    asked rows' predictors are not unique, or else 2.
    """
    (m, n) = columns.shape
    (l1, l2, start) = terms
    beta = start.copy()
    t = np.dot(start, columns)
    residual = np.empty(n)
    bend = np.empty(n)
    used = np.full(n, -1.0)
    G = np.empty((m, m))
    limits = l1, np.full(m, -np.inf), np.full(m, np.inf)
    scratch = (np.arange(m), np.empty((m, m)), np.empty((ROOM, m)))
    rows = np.empty(n, np.int64)
    for _ in range(200):
        size = _derivatives(loss, t, y, w, residual, bend)
        count = 0
        stale = False
        for j in range(n):
            rows[count] = j
            count += bend[j] > 0.0
            stale |= abs(bend[j] - used[j]) > 0.05 * used[j]
        if stale:
            used = bend.copy()
            G = _hessian(columns, np.sqrt(bend), rows[:count], stop)
            for k in range(m):
                G[k, k] += l2[k]
        x = beta.copy()
        slope = np.dot(columns, residual)
        for k in range(m):
            slope[k] = -slope[k] - l2[k] * beta[k]
        if not minimise(G, slope, x, limits, size, scratch, stop):
            break
        step = x - beta
        move = np.dot(step, columns)
        longest = 0.0
        length = 1.0
        for j in range(n):
            longest = max(longest, abs(move[j]) if w[j] > 0.0 else 0.0)
        if (loss == HINGE and longest > rtol) or (loss == LOGISTIC and longest > 0.5):
            by_row = (t, move, y, w)
            by_column = (beta, step, limits[0], l2)
            now = _objective(loss, by_row, by_column, 0.0) * (1.0 + 1e-13)
            while length > 1e-12 and not _objective(loss, by_row, by_column, length) <= now:
                length /= 2.0
        add(t, length, move)
        beta = x if length == 1.0 else beta + length * step
        for j in asked:
            longest = max(longest, abs(move[j]) / max(1.0, abs(t[j])))
        if longest < rtol / 4.0:
            _derivatives(loss, t, y, w, residual, bend)
            tied, pivot = tied_factor(G, slope, limits[0], scratch, stop)
            for j in asked[: 0 if pivot > DEPENDENT else len(asked)]:
                if is_set(stop):
                    break
                if not is_in_span(G, tied, columns[:, j].copy(), DEPENDENT, bend.sum(), scratch):
                    return beta, residual, 1
            return beta, residual, 2
    return beta, residual, 0


@allocating
def _hessian(columns: Array, roots: Array, rows: Array, stop: Array) -> Array:
    """Return Σ (root z)(root z)ᵀ over these rows of (columns, rows), a block of them at a time."""
    m = len(columns)
    size = max(1, PRODUCT_WORK // (m * m))
    G = np.zeros((m, m))
    for first in range(0, len(rows), size):
        if is_set(stop):
            break
        some = rows[first : first + size]
        S = np.empty((m, len(some)))
        for k in range(m):
            for j in range(len(some)):
                S[k, j] = roots[some[j]] * columns[k, some[j]]
        product = np.dot(S, S.T)
        for k in range(m):
            add(G[k], 1.0, product[k])
    return G


@allocating
def _choose_columns(
    Z: Array, height: float, residual: Array, l1: Array, beta: Array, members: Array
) -> tuple[Array, Array, bool]:
    """The next working set, its (columns, rows), and whether the present one was enough.

    It has the columns with a coefficient, and the steepest of the others. The last column of the
    model is `height` in every row.
    """
    (n, p) = Z.shape
    q = len(beta)
    gradient = np.zeros(q)
    steepness = np.empty(q)
    present = np.zeros(q, np.bool_)
    for j in range(n):
        if residual[j] != 0.0:
            add(gradient[:p], residual[j], Z[j])
    gradient[p] = height * residual.sum()
    for k in members:
        present[k] = True
    enough = len(members) > 0
    n_kept = 0
    n_new = 0
    for k in range(q):
        steepness[k] = abs(gradient[k]) / l1[k] if l1[k] > 0.0 else np.inf
        enough &= present[k] or steepness[k] < TIED
        present[k] = (
            beta[k] != 0.0 or l1[k] == 0.0 or (present[k] and steepness[k] > _NEAR) or k == p
        )
        n_kept += present[k]
        n_new += steepness[k] > _NEAR and not present[k]
    if enough:
        return members.copy(), np.empty((0, n)), True
    for _ in range(min(n_new, max(20, n_kept))):
        best = p
        for k in range(p):
            if not present[k] and (best == p or steepness[k] > steepness[best]):
                best = k
        present[best] = True
    chosen = np.flatnonzero(present)
    columns = np.empty((len(chosen), n))
    for j in range(n):
        for a in range(len(chosen) - 1):
            columns[a, j] = Z[j, chosen[a]]
        columns[-1, j] = height
    return chosen, columns, False

"""Σ w loss(z·β, y) + Σ l1_k |β_k| + ½ Σ l2_k β_k², from a Gram matrix or from the rows."""

import numpy as np

from fastcv.arrays import EPS, Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, Vector, kernel, subroutine
from fastcv.kernels.quadratic import ROOM, add, dot, factor, forward, polish
from fastcv.kernels.vector_math import exp_negative, log1p_unit

SQUARED, LOGISTIC, HINGE = range(3)
MOST_ACTIVE = 2000
"""Columns in a working set, whose Hessian is factored."""
# A column whose gradient is within this part of its penalty could be in an optimum too.
_TIED = 1 - 1e-8
# One within this part joins the working set ahead of need.
_NEAR = 0.9
# A pivot that keeps less than this part of its diagonal is a column that the others add up to.
_DEPENDENT = 1e-9


@subroutine
def _minimise(
    G: Array,
    slope: Array,
    x: Array,
    limits: tuple[Array, Array, Array],
    size: float,
    scratch: tuple[Array, Array, Array],
) -> bool:
    """Sweeps of coordinate descent find the signs, and `polish` the values.

    Says whether the optimality conditions came to hold, within the rounding of a slope of `size`.
    """
    l1, (free, R, work) = limits[0], scratch
    for _ in range(100 + 5 * len(x)):
        moved = False
        for k in range(len(x)):
            excess = abs(slope[k]) - l1[k] if x[k] == 0.0 else abs(slope[k] - l1[k] * np.sign(x[k]))
            if excess > 16.0 * EPS * (size * np.sqrt(abs(G[k, k])) + l1[k]):
                pull = G[k, k] * x[k] + slope[k]
                value = np.sign(pull) * (abs(pull) - l1[k]) / G[k, k] if abs(pull) > l1[k] else 0.0
                add(slope, x[k] - value, G[k])
                x[k], moved = value, True
        if not moved:
            return bool(np.isfinite(slope.sum()))
        polish(G, slope, x, limits, 0.0, free, R, work)
    return False


@subroutine
def _tied_factor(
    G: Array, slope: Array, l1: Array, scratch: tuple[Array, Array, Array]
) -> tuple[int, float]:
    """Factors G on the columns that an optimum can have. Gives their count and the least pivot."""
    members, m = scratch[0], 0
    for k in range(len(slope)):
        if abs(slope[k]) >= _TIED * l1[k] or l1[k] == 0.0:
            members[m] = k
            m += 1
    return m, factor(G, members, m, 0.0, scratch[1])


@subroutine
def _is_in_span(
    G: Array, m: int, z: Array, least: float, weight: float, scratch: tuple[Array, Array, Array]
) -> bool:
    """After `_tied_factor`: whether the relations among those columns hold for the row z too."""
    members, R, v = scratch[0], scratch[1], scratch[2][0]
    for a in range(m):
        v[a] = z[members[a]]
    forward(R, m, v)
    for a in range(m):
        diagonal = max(G[members[a], members[a]], 1e-150)
        if R[a, a] ** 2 < least * diagonal and (v[a] * R[a, a]) ** 2 * weight > 1e-16 * diagonal:
            return False
    return True


@kernel
def from_grams(
    grams: Stack, cross: Matrix, folds: Matrix, penalties: Matrix, Z: Matrix, starts: Indices
) -> tuple[Array, Array]:
    """z·β of each fold's rows of Z for each line (l1, l2) of `penalties`, and the last β.

    A line of `folds` has the weight that multiplies the penalties, the length of y, and by what
    factor the Gram matrix is rounded more than its diagonal. Values are NaN unless they are unique.
    """
    (n_folds, p), n_path = cross.shape, len(penalties)
    values, first = np.full((n_path, len(Z)), np.nan), np.zeros(p)
    G, slope, x = np.empty((p, p)), np.empty(p), np.zeros(p)
    limits = np.zeros(p), np.full(p, -np.inf), np.full(p, np.inf)
    scratch = np.arange(p), np.empty((p, p)), np.empty((ROOM, p))
    for f in range(n_folds):
        weight, length, least = folds[f, 0], folds[f, 1], _DEPENDENT * folds[f, 2]
        for k in range(p):
            x[k], scratch[0][k] = first[k], k
            for m in range(p):
                G[k, m] = grams[f, k, m]
        regular = n_path > 1 and factor(G, scratch[0], p, 0.0, scratch[1]) > least
        for c in range(n_path):
            for k in range(p):
                G[k, k] = grams[f, k, k] + weight * penalties[c, 1]
                limits[0][k], slope[k] = weight * penalties[c, 0], cross[f, k] - dot(G[k], x)
            solved, m, pivot = _minimise(G, slope, x, limits, length, scratch), 0, 1.0
            if solved and not regular:
                m, pivot = _tied_factor(G, slope, limits[0], scratch)
            for i in range(starts[f], starts[f + 1] if solved else 0):
                if pivot > least or _is_in_span(G, m, Z[i], least, weight, scratch):
                    values[c, i] = dot(Z[i], x)
            for k in range(p):
                x[k] = x[k] if solved else 0.0
                first[k] = first[k] if c else x[k]
    return values, x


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
    (t, move, y, w), (beta, step, l1, l2), total = rows, columns, 0.0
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


@kernel
def newton(
    columns: Matrix,
    y: Vector,
    w: Vector,
    l1: Vector,
    l2: Vector,
    start: Vector,
    loss: int,
    asked: Indices,
    rtol: float,
) -> tuple[Array, Array, Array, int]:
    """Newton's method on a working set of (columns, rows). A classifier's y is ±1.

    Gives β, each row's predictor and weighted residual, and 0 if it has not converged, 1 if the
    asked rows' predictors are not unique, or else 2.
    """
    m, n = columns.shape
    beta, t, y, w = start.copy(), np.dot(start, columns), y.copy(), w.copy()
    residual, bend, used, G = np.empty(n), np.empty(n), np.full(n, -1.0), np.empty((m, m))
    limits, l2 = (l1.copy(), np.full(m, -np.inf), np.full(m, np.inf)), l2.copy()
    scratch, rows = (np.arange(m), np.empty((m, m)), np.empty((ROOM, m))), np.empty(n, np.int64)
    for _ in range(200):
        size = _derivatives(loss, t, y, w, residual, bend)
        count, stale = 0, False
        for j in range(n):
            rows[count] = j
            count += bend[j] > 0.0
            stale |= abs(bend[j] - used[j]) > 0.05 * used[j]
        if stale:
            used, S = bend.copy(), np.empty((m, count))
            roots = np.sqrt(bend)
            for k in range(m):
                for j in range(count):
                    S[k, j] = roots[rows[j]] * columns[k, rows[j]]
            G = np.dot(S, S.T)
            for k in range(m):
                G[k, k] += l2[k]
        x, slope = beta.copy(), np.dot(columns, residual)
        for k in range(m):
            slope[k] = -slope[k] - l2[k] * beta[k]
        if not _minimise(G, slope, x, limits, size, scratch):
            break
        step = x - beta
        move, longest, length = np.dot(step, columns), 0.0, 1.0
        for j in range(n):
            longest = max(longest, abs(move[j]) if w[j] > 0.0 else 0.0)
        if (loss == HINGE and longest > rtol) or (loss == LOGISTIC and longest > 0.5):
            by_row, by_column = (t, move, y, w), (beta, step, limits[0], l2)
            now = _objective(loss, by_row, by_column, 0.0) * (1.0 + 1e-13)
            while length > 1e-12 and not _objective(loss, by_row, by_column, length) <= now:
                length /= 2.0
        add(t, length, move)
        beta = x if length == 1.0 else beta + length * step
        for j in asked:
            longest = max(longest, abs(move[j]) / max(1.0, abs(t[j])))
        if longest < rtol / 4.0:
            _derivatives(loss, t, y, w, residual, bend)
            tied, pivot = _tied_factor(G, slope, limits[0], scratch)
            for j in asked[: 0 if pivot > _DEPENDENT else len(asked)]:
                if not _is_in_span(G, tied, columns[:, j].copy(), _DEPENDENT, bend.sum(), scratch):
                    return beta, t, residual, 1
            return beta, t, residual, 2
    return beta, t, residual, 0


@kernel
def choose_columns(
    Z: Matrix, height: float, residual: Vector, l1: Vector, beta: Vector, members: Indices
) -> tuple[Array, Array, bool]:
    """The next working set, its (columns, rows), and whether the present one was enough.

    It has the columns with a coefficient, and the steepest of the others. The last column of the
    model is `height` in every row.
    """
    (n, p), q = Z.shape, len(beta)
    gradient, steepness, present = np.zeros(q), np.empty(q), np.zeros(q, np.bool_)
    for j in range(n):
        if residual[j] != 0.0:
            add(gradient[:p], residual[j], Z[j])
    gradient[p] = height * residual.sum()
    for k in members:
        present[k] = True
    enough, n_kept, n_new = len(members) > 0, 0, 0
    for k in range(q):
        steepness[k] = abs(gradient[k]) / l1[k] if l1[k] > 0.0 else np.inf
        enough &= present[k] or steepness[k] < _TIED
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


@kernel
def residuals(Z: Matrix, height: float, beta: Vector, y: Vector, w: Vector, loss: int) -> Array:
    """Each row's weighted residual."""
    n, support = len(Z), np.flatnonzero(beta[:-1])
    t, residual = np.full(n, height * beta[-1]), np.empty(n)
    for j in range(n):
        for k in support:
            t[j] += Z[j, k] * beta[k]
    _derivatives(loss, t, y.copy(), w.copy(), residual, np.empty(n))
    return residual

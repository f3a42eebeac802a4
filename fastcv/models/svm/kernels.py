"""The dual of a support-vector machine, and blocks of its kernel matrix.

    minimise ½ xᵀKx − tᵀx + ε Σ |x_i|,  with Σ x_i = 0 and |x_i| ≤ cost_i

A classifier's target t is ±1, its ε is 0, and x_i has the sign of t_i.
"""

import numpy as np

from fastcv.arrays import EPS, Array
from fastcv.kernels.compiler import Indices, Matrix, Vector, kernel, subroutine
from fastcv.kernels.quadratic import ROOM, add, dot, is_free, polish
from fastcv.kernels.vector_math import exp_negative

LINEAR, POLYNOMIAL, RBF = range(3)
_FAR = 1e300
# The most free variables that are solved for together.
_MOST_FREE = 2000
# Within this part of its cost from a bound or from zero, a variable is there but for rounding.
_SNAP = 1e-13
# The rounding of the slopes may be up to this many times the tolerance.
_MOST_NOISE = 1e5
# Where gamma |z|² is above this, expanding |a − b|² leaves the kernel under 11 digits.
_MOST_EXPONENT = 1e5


@kernel
def block(
    Z: Matrix, left: Indices, right: Indices, centre: Vector, kind: int, parameters: Vector
) -> Array:
    """The kernel between two lists of rows, less `centre`. It has a gamma, coef0 and degree."""
    p, gamma, constant, degree = Z.shape[1], parameters[0], parameters[1], int(parameters[2])
    A, B = np.empty((len(left), p)), np.empty((len(right), p))
    a, b = np.empty(len(left)), np.empty(len(right))
    farthest = max(_gather(Z, left, centre, A, a), _gather(Z, right, centre, B, b))
    K = np.dot(A, B.T)
    for i in range(len(left) if kind != LINEAR else 0):
        row = K[i]
        if kind == POLYNOMIAL:
            for j in range(len(row)):
                row[j] = (gamma * row[j] + constant) ** degree
        elif gamma * farthest < _MOST_EXPONENT:
            for j in range(len(row)):
                row[j] = exp_negative(gamma * (a[i] + b[j] - 2.0 * row[j]))
        else:
            for j in range(len(row)):
                total = 0.0
                for k in range(p):
                    total += (A[i, k] - B[j, k]) ** 2
                row[j] = exp_negative(gamma * total)
    return K


@subroutine
def _gather(Z: Array, rows: Array, centre: Array, out: Array, squares: Array) -> float:
    farthest = 0.0
    for i in range(len(rows)):
        source, line = Z[rows[i]], out[i]
        for k in range(len(line)):
            line[k] = source[k] - centre[k]
        squares[i] = dot(line, line)
        farthest = max(farthest, squares[i])
    return farthest


@kernel
def solve_duals(
    K: Matrix,
    target: Vector,
    epsilon: float,
    signed: bool,
    costs: Matrix,
    shares: Vector,
    known: Matrix,
    tolerance: float,
) -> tuple[Array, Array, Array]:
    """For each line of `costs`: x, each row's decision value, and the range of the intercept.

    It starts from x = shares × costs. `known` is any x and its slope t − Kx. The range is NaN
    unless the optimality conditions hold, and the values have its middle.
    """
    n_folds, n = costs.shape
    duals, values, ranges = np.empty((n_folds, n)), np.empty((n_folds, n)), np.empty((n_folds, 2))
    limits, diagonal = (np.empty(n), np.empty(n), np.empty(n)), np.empty(n)
    l1, low, high = limits
    slope, offsets, work = np.empty(n), np.empty((2, n)), np.empty((ROOM, n))
    free, R = np.empty(n, np.int64), np.empty((min(n, _MOST_FREE), min(n, _MOST_FREE)))
    for f in range(n_folds):
        x, cost, lift = duals[f], costs[f], 1e-150
        for i in range(n):
            l1[i], diagonal[i], x[i], slope[i] = epsilon, K[i, i], shares[i] * cost[i], known[1, i]
            low[i] = 0.0 if signed and target[i] > 0.0 else -cost[i]
            high[i] = 0.0 if signed and target[i] < 0.0 else cost[i]
            lift += diagonal[i] / n if cost[i] > 0.0 else 0.0
        _balance(x, cost)
        _move(K, slope, known[0], x)
        ranges[f, 0] = ranges[f, 1] = np.nan
        steps, refreshed = 0, 0
        while steps < 300 * n + 20_000:
            n_free, size = _survey(x, limits, diagonal, target, offsets)
            budget = 5 + n_free // 8 + n_free**3 // (50 * n)  # steps that cost about one polish
            allowed = max(tolerance, 8.0 * EPS * size)
            up, down = _pair_steps(K, slope, x, limits, diagonal, offsets, allowed, budget)
            steps += budget
            if up - down > allowed:
                polish(K, slope, x, limits, lift, free, R, work)
            elif steps - budget > refreshed + 1000:  # shed the rounding errors of many steps
                for i in range(n):
                    slope[i], work[0, i] = target[i], 0.0
                _move(K, slope, work[0], x)
                refreshed = steps
            else:
                if allowed < _MOST_NOISE * tolerance and down - up < _FAR / 2:
                    ranges[f, 0], ranges[f, 1] = up, down
                break
        for i in range(n):
            values[f, i] = target[i] - slope[i] + (ranges[f, 0] + ranges[f, 1]) / 2.0
    return duals, values, ranges


@subroutine
def _move(K: Array, slope: Array, before: Array, after: Array) -> None:
    for i in range(len(after)):
        if after[i] != before[i]:
            add(slope, before[i] - after[i], K[i])


@subroutine
def _balance(x: Array, cost: Array) -> None:
    """Brings the sum to zero: by the free variables if they can, and else by shrinking others."""
    excess = x.sum()
    for forced in (False, True):
        for i in range(len(x)):
            if x[i] != 0.0 and excess != 0.0 and (forced or abs(x[i]) < cost[i]):
                wanted = x[i] - excess
                value = min(max(wanted, 0.0 if x[i] > 0.0 else -cost[i]), cost[i] * (x[i] > 0.0))
                excess = 0.0 if value == wanted else excess + value - x[i]
                x[i] = value


@subroutine
def _mark(i: int, x: Array, limits: tuple[Array, Array, Array], offsets: Array) -> None:
    """What is added to a slope for the gain of raising x_i, and for the loss of lowering it."""
    l1, low, high = limits
    near = _SNAP * (high[i] - low[i])
    offsets[0, i] = (-l1[i] if x[i] >= -near else l1[i]) if x[i] < high[i] - near else -_FAR
    offsets[1, i] = (-l1[i] if x[i] > near else l1[i]) if x[i] > low[i] + near else _FAR


@subroutine
def _survey(
    x: Array, limits: tuple[Array, Array, Array], diagonal: Array, target: Array, offsets: Array
) -> tuple[int, float]:
    """Marks every variable. Gives how many are free, and the size of the terms in a slope."""
    n_free, total, longest, largest = 0, 0.0, 0.0, 0.0
    for i in range(len(x)):
        _mark(i, x, limits, offsets)
        if x[i] != 0.0:
            n_free += is_free(x[i], limits[0][i], limits[1][i], limits[2][i])
            total += abs(x[i]) * np.sqrt(diagonal[i])
            longest, largest = max(longest, diagonal[i]), max(largest, abs(target[i]))
    return n_free, total * np.sqrt(longest) + largest


@subroutine
def _pair_steps(
    K: Array,
    slope: Array,
    x: Array,
    limits: tuple[Array, Array, Array],
    diagonal: Array,
    offsets: Array,
    allowed: float,
    budget: int,
) -> tuple[float, float]:
    """Raises the variable that gains most and lowers its best partner, `budget` times at most.

    Gives the largest gain and the least loss. The optimum has the intercept between them.
    """
    (_, low, high), gains, losses, n = limits, offsets[0], offsets[1], len(x)
    while True:
        i, up, down = 0, -_FAR, _FAR
        for k in range(n):
            if slope[k] + gains[k] > up:
                i, up = k, slope[k] + gains[k]
            if slope[k] + losses[k] < down:
                down = slope[k] + losses[k]
        if not up - down > allowed or budget == 0:
            return up, down
        budget -= 1
        j, gap, curvature, line = 0, 0.0, 1.0, K[i]
        flat = 1e-14 * diagonal[i] + 1e-150
        for k in range(n):
            own = max(up - slope[k] - losses[k], 0.0)
            bend = max(diagonal[i] + diagonal[k] - 2.0 * line[k], flat)
            if own * own * curvature > gap * gap * bend:
                j, gap, curvature = k, own, bend
        top = 0.0 if gains[i] > 0.0 else high[i]
        bottom = 0.0 if losses[j] < 0.0 else low[j]
        step = min(gap / curvature, top - x[i], x[j] - bottom)
        x[i] = top if step == top - x[i] else x[i] + step
        x[j] = bottom if step == x[j] - bottom else x[j] - step
        other = K[j]
        for k in range(n):
            slope[k] -= step * (line[k] - other[k])
        _mark(i, x, limits, offsets)
        _mark(j, x, limits, offsets)

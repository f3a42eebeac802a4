"""The lasso on a Gram matrix, and whether its predictions are unique."""

import numpy as np

from fastcv.arrays import EPS, Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, kernel, subroutine
from fastcv.kernels.quadratic import ROOM, add, dot, factor, forward, polish
from fastcv.kernels.stopping import is_set

# A column whose gradient is within this part of its penalty could be in an optimum too.
TIED = 1 - 1e-8
# A pivot that keeps less than this part of its diagonal is a column that the others add up to.
DEPENDENT = 1e-9


@subroutine
def minimise(
    G: Array,
    slope: Array,
    x: Array,
    limits: tuple[Array, Array, Array],
    size: float,
    scratch: tuple[Array, Array, Array],
    stop: Array,
) -> bool:
    """Sweeps of coordinate descent find the signs, and `polish` the values.

    Says whether the optimality conditions came to hold, within the rounding of a slope of `size`.
    """
    l1 = limits[0]
    (free, R, work) = scratch
    for _ in range(100 + 5 * len(x)):
        if is_set(stop):
            break
        moved = False
        for k in range(len(x)):
            excess = abs(slope[k]) - l1[k] if x[k] == 0.0 else abs(slope[k] - l1[k] * np.sign(x[k]))
            if excess > 16.0 * EPS * (size * np.sqrt(abs(G[k, k])) + l1[k]):
                pull = G[k, k] * x[k] + slope[k]
                value = np.sign(pull) * (abs(pull) - l1[k]) / G[k, k] if abs(pull) > l1[k] else 0.0
                add(slope, x[k] - value, G[k])
                x[k] = value
                moved = True
        if not moved:
            return bool(np.isfinite(slope.sum()))
        polish(G, slope, x, limits, 0.0, free, R, work, stop)
    return False


@subroutine
def tied_factor(
    G: Array, slope: Array, l1: Array, scratch: tuple[Array, Array, Array], stop: Array
) -> tuple[int, float]:
    """Factors G on the columns that an optimum can have. Gives their count and the least pivot."""
    members = scratch[0]
    m = 0
    for k in range(len(slope)):
        if abs(slope[k]) >= TIED * l1[k] or l1[k] == 0.0:
            members[m] = k
            m += 1
    return m, factor(G, members, m, 0.0, scratch[1], stop)


@subroutine
def is_in_span(
    G: Array, m: int, z: Array, least: float, weight: float, scratch: tuple[Array, Array, Array]
) -> bool:
    """After `tied_factor`: whether the relations among those columns hold for the row z too."""
    members = scratch[0]
    R = scratch[1]
    v = scratch[2][0]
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
    grams: Stack,
    cross: Matrix,
    folds: Matrix,
    penalties: Matrix,
    Z: Matrix,
    starts: Indices,
    stop: Indices,
) -> tuple[Array, Array]:
    """z·β of each fold's rows of Z for each line (l1, l2) of `penalties`, and the last β.

    A line of `folds` has the weight that multiplies the penalties, the length of y, and by what
    factor the Gram matrix is rounded more than its diagonal. Values are NaN unless they are unique.
    """
    (n_folds, p) = cross.shape
    n_path = len(penalties)
    values = np.full((n_path, len(Z)), np.nan)
    first = np.zeros(p)
    G = np.empty((p, p))
    slope = np.empty(p)
    x = np.zeros(p)
    limits = np.zeros(p), np.full(p, -np.inf), np.full(p, np.inf)
    scratch = np.arange(p), np.empty((p, p)), np.empty((ROOM, p))
    for f in range(n_folds):
        if is_set(stop):
            break
        weight = folds[f, 0]
        length = folds[f, 1]
        least = DEPENDENT * folds[f, 2]
        for k in range(p):
            x[k] = first[k]
            scratch[0][k] = k
            for m in range(p):
                G[k, m] = grams[f, k, m]
        regular = n_path > 1 and factor(G, scratch[0], p, 0.0, scratch[1], stop) > least
        for c in range(n_path):
            for k in range(p):
                G[k, k] = grams[f, k, k] + weight * penalties[c, 1]
                limits[0][k] = weight * penalties[c, 0]
                slope[k] = cross[f, k] - dot(G[k], x)
            solved = minimise(G, slope, x, limits, length, scratch, stop)
            m = 0
            pivot = 1.0
            if solved and not regular:
                m, pivot = tied_factor(G, slope, limits[0], scratch, stop)
            for i in range(starts[f], starts[f + 1] if solved else 0):
                if is_set(stop):
                    break
                if pivot > least or is_in_span(G, m, Z[i], least, weight, scratch):
                    values[c, i] = dot(Z[i], x)
            for k in range(p):
                x[k] = x[k] if solved else 0.0
                first[k] = first[k] if c else x[k]
    return values, x

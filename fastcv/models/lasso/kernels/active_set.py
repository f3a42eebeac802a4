"""Solves the lasso on a Gram matrix exactly, and tests whether its predictions are unique.

    minimise ½ xᵀGx − bᵀx + Σ l1_k |x_k|

G includes any L2 penalty, and may have more rows and columns than x has entries. `descent` is
b − Gx, the negative gradient of the smooth part. A variable is *free* if it is not at the kink of
|x|. `stop` is set on Ctrl-C.
"""

from typing import NamedTuple

import numpy as np

from fastcv.arrays import EPS, Array
from fastcv.kernels.compiler import allocating, subroutine
from fastcv.kernels.quadratic import add, dot, factor, forward, remove_column, solve_factored
from fastcv.kernels.stopping import is_set

# A column whose gradient is within this part of its penalty could be in an optimum too.
TIED = 1 - 1e-8
# A pivot that keeps less than this part of its diagonal is a column that the others add up to.
DEPENDENT = 1e-9
# A pivot is raised to this part of its diagonal, which is just above what `factor` leaves it. A
# flat direction then takes a step so long that it ends at a kink.
_FLAT = 2e-12
# A sweep costs about as much as this many wrong signs do in the exact solve.
_SIGNS_PER_SWEEP = 3
# Where signs still change after so many sweeps, the columns are too correlated for sweeps.
_MAX_SWEEPS = 8
# Factoring afresh is quicker than adding or removing one column in this many.
_COLUMNS_PER_UPDATE = 6
# Nearly all solves take fewer rounds. After so many, rounding may have spoilt an updated factor.
_ROUNDS_PER_FACTOR = 20


class Cholesky(NamedTuple):
    """RᵀR = G on some of the variables. It is kept from one solve to the next, while G is."""

    size: Array
    """(1,): how many variables it has. Whoever changes their entries of G sets this to 0."""
    members: Array
    """Their numbers, in the order of R."""
    R: Array
    work: Array
    """Scratch for four vectors."""


@allocating
def empty_cholesky(capacity: int) -> Cholesky:
    """Return a factor of no variables, with room for so many."""
    return Cholesky(
        np.zeros(1, np.int64),
        np.zeros(capacity, np.int64),
        np.empty((capacity, capacity)),
        np.empty((4, capacity)),
    )


@subroutine
def minimise(
    G: Array,
    descent: Array,
    x: Array,
    l1: Array,
    gradient_size: float,
    cholesky: Cholesky,
    stop: Array,
) -> bool:
    """Move x to the optimum in place, and keep `descent` up to date. Return whether it got there.

    Sweeps of coordinate descent find the signs, and a linear solve the values. The optimality
    conditions must come to hold within the rounding error of a gradient whose size, for a column of
    length 1, is `gradient_size`.
    """
    for n_rounds in range(1, 100 + 5 * len(x)):
        if is_set(stop):
            break
        for _ in range(_MAX_SWEEPS):
            has_moved, n_new_signs = _sweep(G, descent, x, l1, gradient_size)
            if not has_moved:
                return bool(np.isfinite(dot(descent, x)))
            if n_new_signs <= _SIGNS_PER_SWEEP:
                break
        if n_rounds % _ROUNDS_PER_FACTOR == 0:
            cholesky.size[0] = 0
        _solve_for_free(G, descent, x, l1, cholesky, stop)
    return False


@subroutine
def _sweep(G: Array, descent: Array, x: Array, l1: Array, gradient_size: float) -> tuple[bool, int]:
    """Minimise over each variable in turn. Return whether any moved, and how many signs changed."""
    has_moved = False
    n_new_signs = 0
    for k in range(len(x)):
        if x[k] == 0.0:
            violation = abs(descent[k]) - l1[k]
        else:
            violation = abs(descent[k] - l1[k] * np.sign(x[k]))
        if violation > 16.0 * EPS * (gradient_size * np.sqrt(abs(G[k, k])) + l1[k]):
            unshrunk = G[k, k] * x[k] + descent[k]
            value = 0.0
            if abs(unshrunk) > l1[k]:
                value = np.sign(unshrunk) * (abs(unshrunk) - l1[k]) / G[k, k]
            add(descent, x[k] - value, G[k])
            n_new_signs += l1[k] > 0.0 and value * x[k] <= 0.0
            x[k] = value
            has_moved = True
    return has_moved, n_new_signs


@subroutine
def _solve_for_free(
    G: Array, descent: Array, x: Array, l1: Array, cholesky: Cholesky, stop: Array
) -> None:
    """Bring the factor up to date with the free variables, and step to their optimum.

    A column that the others add up to gets a step of its own, which as a rule takes one of them to
    zero. If it doesn't, as with a duplicate, that column keeps its value and stays out.
    """
    (size, members, R, work) = cholesky
    is_missing = work[3]
    n_free = 0
    for k in range(len(x)):
        is_free = (x[k] != 0.0 or l1[k] == 0.0) and G[k, k] > 0.0
        is_missing[k] = is_free
        n_free += is_free
    n_kept = 0
    for a in range(size[0]):
        n_kept += is_missing[members[a]] > 0.0

    if _COLUMNS_PER_UPDATE * (n_free + size[0] - 2 * n_kept) > n_free:
        n_free = 0
        for k in range(len(x)):
            if is_missing[k]:
                members[n_free] = k
                n_free += 1
        factor(G, members, n_free, 0.0, R, stop)
        size[0] = _count_sound_pivots(G, cholesky, n_free, _FLAT)
    for a in range(size[0] - 1, -1, -1):
        if not is_missing[members[a]]:
            _remove(cholesky, a)
    for a in range(size[0]):
        is_missing[members[a]] = 0.0

    for k in range(len(x)):
        if is_missing[k] and not is_set(stop) and not _append(G, cholesky, k):
            _step(G, descent, x, l1, cholesky, stop)
            if size[0] > 0 and members[size[0] - 1] == k:
                size[0] -= 1  # its raised pivot must not stay in the factor
                if not _append(G, cholesky, k):
                    size[0] -= 1
    _step(G, descent, x, l1, cholesky, stop)


@subroutine
def _count_sound_pivots(G: Array, cholesky: Cholesky, n_pivots: int, min_share: float) -> int:
    """Return how many pivots come before the first that keeps under `min_share` of its diagonal."""
    for a in range(n_pivots):
        k = cholesky.members[a]
        if not cholesky.R[a, a] * cholesky.R[a, a] > min_share * max(G[k, k], 1e-150):
            return a
    return n_pivots


@subroutine
def _append(G: Array, cholesky: Cholesky, k: int) -> bool:
    """Add variable k to the factor. Return False if its pivot had to be raised."""
    (size, members, R, work) = cholesky
    m = size[0]
    column = work[0][:m]
    for a in range(m):
        column[a] = G[k, members[a]]
    forward(R, m, column)
    for a in range(m):
        R[a, m] = column[a]
    pivot = G[k, k] - dot(column, column)
    R[m, m] = np.sqrt(max(pivot, _FLAT * G[k, k]))
    members[m] = k
    size[0] = m + 1
    return bool(pivot > _FLAT * G[k, k])


@subroutine
def _remove(cholesky: Cholesky, position: int) -> None:
    """Take the variable at this position out of the factor."""
    remove_column(cholesky.R, cholesky.size[0], position)
    cholesky.size[0] -= 1
    for a in range(position, cholesky.size[0]):
        cholesky.members[a] = cholesky.members[a + 1]


@subroutine
def _step(G: Array, descent: Array, x: Array, l1: Array, cholesky: Cholesky, stop: Array) -> None:
    """Move the factor's variables to their optimum, with their signs and all others fixed.

    One that meets zero on the way stays there and leaves the factor, and the rest go on.
    """
    (size, members, R, work) = cholesky
    step = work[0]
    slope = work[1]  # the negative gradient of the whole objective, by variable
    old_x = work[2]
    for k in range(len(x)):
        old_x[k] = x[k]
        slope[k] = descent[k] - l1[k] * np.sign(x[k])
    while not is_set(stop):
        for a in range(size[0]):
            step[a] = slope[members[a]]
        solve_factored(R, size[0], step)
        length = 1.0
        blocker = -1
        for a in range(size[0]):
            k = members[a]
            nears_kink = l1[k] > 0.0 and old_x[k] * step[a] < 0.0
            if nears_kink and abs(x[k]) < length * abs(step[a]):
                length = abs(x[k] / step[a])
                blocker = a
        for a in range(size[0]):
            x[members[a]] += length * step[a]
            slope[members[a]] *= 1.0 - length
        if blocker < 0:
            break
        x[members[blocker]] = 0.0
        _remove(cholesky, blocker)
    for k in range(len(x)):
        if x[k] != old_x[k]:
            add(descent, old_x[k] - x[k], G[k])


@subroutine
def factor_tied(
    G: Array, descent: Array, l1: Array, min_pivot: float, cholesky: Cholesky, stop: Array
) -> int:
    """Factor G on the columns that an optimum can use: those whose gradient is tied with its l1.

    Return 0 if they are independent, so that the optimum is unique. If a pivot keeps under
    `min_pivot` of its diagonal entry, return their count, for `is_in_span`.
    """
    (size, members, R, work) = cholesky
    is_tied = work[0]
    n_tied = 0
    for k in range(len(descent)):
        is_tied[k] = abs(descent[k]) >= TIED * l1[k]
        n_tied += is_tied[k] > 0.0
    n_factored = 0
    for a in range(_count_sound_pivots(G, cholesky, size[0], min_pivot)):
        n_factored += is_tied[members[a]] > 0.0
    if n_factored == n_tied:
        return 0
    n_tied = 0
    for k in range(len(descent)):
        if is_tied[k]:
            members[n_tied] = k
            n_tied += 1
    factor(G, members, n_tied, 0.0, R, stop)
    size[0] = _count_sound_pivots(G, cholesky, n_tied, min_pivot)
    return 0 if size[0] == n_tied else n_tied


@subroutine
def is_in_span(
    G: Array, n_tied: int, z: Array, min_pivot: float, weight: float, cholesky: Cholesky
) -> bool:
    """Return whether the row z obeys the linear relations that hold among the tied columns.

    If so, all optima give it the same prediction. Call `factor_tied` first. A pivot under
    `min_pivot` of its diagonal entry marks a relation, and `weight` is that of the rows in G.
    """
    (_, members, R, work) = cholesky
    whitened = work[0]
    for a in range(n_tied):
        whitened[a] = z[members[a]]
    forward(R, n_tied, whitened)
    for a in range(n_tied):
        diagonal = max(G[members[a], members[a]], 1e-150)
        is_relation = R[a, a] * R[a, a] < min_pivot * diagonal
        breach = whitened[a] * R[a, a]
        if is_relation and breach * breach * weight > 1e-16 * diagonal:
            return False
    return True

"""The dual of a support-vector machine.

    minimise ½ xᵀKx − tᵀx + ε Σ |x_i|,  with Σ x_i = 0 and |x_i| ≤ cost_i

A classifier's target t is ±1, its ε is 0, and x_i has the sign of t_i.
"""

import numpy as np

from fastcv.arrays import EPS, Array
from fastcv.kernels.compiler import Indices, Matrix, Vector, allocating, kernel, subroutine
from fastcv.kernels.quadratic import ROOM, add, is_free, polish
from fastcv.kernels.stopping import is_set
from fastcv.kernels.vector_math import of_rank, rank_of

_FAR = 1e300
_NUMBER = 2**24 - 1
# The most free variables that are solved for together.
_MOST_FREE = 2000
# Up to this many, a warm start is polished at once.
_FEW_FREE = 150
# Within this part of its cost from a bound or from zero, a variable is there but for rounding.
_SNAP = 1e-13
# The rounding of the slopes may be up to this many times the tolerance.
_MOST_NOISE = 1e6
# Training rows whose values span under this many times the accepted gap have no slope to show.
_FLAT = 10.0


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
    stop: Indices,
) -> tuple[Array, Array, Array, Array]:
    """For each line of `costs`: x, each row's decision value, the range of the intercept, and
    whether the fit is flat, in which case all rows have one value.

    It starts from x = shares × costs. `known` is any x and its product Kx. The range is NaN
    unless the optimality conditions hold, and the values have its middle.
    """
    return solve_each(K, target, epsilon, signed, costs, shares, known, tolerance, stop)


@allocating
def solve_each(
    K: Array,
    target: Array,
    epsilon: float,
    signed: bool,
    costs: Array,
    shares: Array,
    known: Array,
    tolerance: float,
    stop: Array,
) -> tuple[Array, Array, Array, Array]:
    n_folds, n = costs.shape
    duals = np.empty((n_folds, n))
    values = np.empty((n_folds, n))
    ranges = np.empty((n_folds, 2))
    limits = (np.empty(n), np.empty(n), np.empty(n))
    diagonal = np.empty(n)
    l1, low, high = limits
    slope = np.empty(n)
    offsets = np.empty((2, n))
    work = np.empty((ROOM, n))
    free = np.empty(n, np.int64)
    R = np.empty((min(n, _MOST_FREE), min(n, _MOST_FREE)))
    flat = np.zeros(n_folds, np.bool_)
    for f in range(n_folds):
        if is_set(stop):
            break
        x = duals[f]
        cost = costs[f]
        lift = 1e-150
        for i in range(n):
            l1[i] = epsilon
            diagonal[i] = K[i, i]
            x[i] = shares[i] * cost[i]
            slope[i] = target[i] - known[1, i]
            low[i] = 0.0 if signed and target[i] > 0.0 else -cost[i]
            high[i] = 0.0 if signed and target[i] < 0.0 else cost[i]
            lift += diagonal[i] / n if cost[i] > 0.0 else 0.0
        _balance(x, cost)
        _move(K, slope, known[0], x)
        ranges[f, 0] = ranges[f, 1] = np.nan
        steps = 0
        refreshed = 0
        allowed = tolerance
        while steps < 300 * n + 20_000 and not is_set(stop):
            n_free, size = _survey(x, limits, diagonal, target, offsets)
            budget = 3 + n_free // 6 + n_free**3 // (25 * n)  # steps that cost about one polish
            budget = budget if steps or n_free == 0 or n_free > _FEW_FREE else 1
            allowed = max(tolerance, 8.0 * EPS * size)
            up, down = _pair_steps(K, slope, x, limits, diagonal, offsets, allowed, budget, stop)
            steps += budget
            if up - down > allowed:
                polish(K, slope, x, limits, lift, free, R, work, stop)
            elif steps - budget > refreshed + 1000:  # shed the rounding errors of many steps
                for i in range(n):
                    slope[i] = target[i]
                    work[0, i] = 0.0
                _move(K, slope, work[0], x)
                refreshed = steps
            else:
                if allowed < _MOST_NOISE * tolerance and down - up < _FAR / 2:
                    ranges[f, 0] = up
                    ranges[f, 1] = down
                break
        # Kx is summed afresh: the rounding of t − slope would follow each row's own target.
        value = values[f]
        for i in range(n):
            value[i] = known[1, i]
        _move(K, value, x, known[0])
        flat[f] = _level_if_flat(value, cost, _FLAT * allowed)
        for i in range(n):
            value[i] += (ranges[f, 0] + ranges[f, 1]) / 2.0
    return duals, values, ranges, flat


@subroutine
def _level_if_flat(values: Array, cost: Array, noise: float) -> bool:
    """Give all rows one value if those with a cost span at most `noise`, and say if they do.

    As Σ x_i = 0, a fit that is constant on its training rows has xᵀKx = 0, and is so everywhere.
    """
    lowest = _FAR
    highest = -_FAR
    for i in range(len(values)):
        if cost[i] > 0.0:
            lowest = min(lowest, values[i])
            highest = max(highest, values[i])
            if highest - lowest > noise:
                return False
    for i in range(len(values)):
        values[i] = (lowest + highest) / 2.0
    return True


@subroutine
def _move(K: Array, total: Array, before: Array, after: Array) -> None:
    """Add K (before − after) to `total`, which is how a slope changes."""
    for i in range(len(after)):
        if after[i] != before[i]:
            add(total, before[i] - after[i], K[i])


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
    n_free = 0
    total = 0.0
    longest = 0.0
    largest = 0.0
    for i in range(len(x)):
        _mark(i, x, limits, offsets)
        if x[i] != 0.0:
            n_free += is_free(x[i], limits[0][i], limits[1][i], limits[2][i])
            total += abs(x[i]) * np.sqrt(diagonal[i])
            longest = max(longest, diagonal[i])
            largest = max(largest, abs(target[i]))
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
    stop: Array,
) -> tuple[float, float]:
    """Raises the variable that gains most and lowers its best partner, `budget` times at most.

    Gives the largest gain and the least loss. The optimum has the intercept between them.
    """
    (_, low, high) = limits
    gains = offsets[0]
    losses = offsets[1]
    n = len(x)
    while True:
        most = rank_of(-_FAR)
        least = rank_of(_FAR)
        for k in range(n):
            most = max(most, rank_of(slope[k] + gains[k]))
            least = min(least, rank_of(slope[k] + losses[k]))
        up = of_rank(most)
        down = of_rank(least)
        if not up - down > allowed or budget == 0 or is_set(stop):
            return up, down
        budget = budget - 1
        i = 0
        for k in range(n):
            i = max(i, k if rank_of(slope[k] + gains[k]) == most else 0)
        best = 0
        line = K[i]
        own = diagonal[i]
        flat = 1e-14 * diagonal[i] + 1e-150
        for k in range(n):  # a partner's number takes the last bits of what the step would gain
            gap = up - slope[k] - losses[k]
            bend = own + diagonal[k] - 2.0 * line[k]
            gain = gap * gap / (bend if bend > flat else flat) if gap > 0.0 else 0.0
            best = max(best, (rank_of(gain) & ~_NUMBER) | k)
        j = best & _NUMBER
        gap = up - slope[j] - losses[j]
        curvature = max(own + diagonal[j] - 2.0 * line[j], flat)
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

"""Subroutines for minimising ½ xᵀGx − cᵀx + Σ l1_k |x_k| within bounds: a lasso, or an SVM's dual.

`slope` is c − Gx, and is kept up to date. A variable is *free* if it is at no bound and no kink.
docs/methods/lasso.md has the method.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import subroutine
from fastcv.kernels.stopping import is_set

# The least that a pivot keeps of its diagonal. A flat direction then takes a step so long that it
# ends at a bound or a kink.
_MIN_PIVOT_SHARE = 1e-12
N_WORK_VECTORS = 4
"""Vectors in the `work` matrix of `polish`, each as long as x."""


@subroutine
def add(total: Array, factor: float, term: Array) -> None:
    """Add factor × term to `total`, in place."""
    for j in range(len(total)):
        total[j] += factor * term[j]


@subroutine
def dot(a: Array, b: Array) -> float:
    """Return the dot product of two vectors."""
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@subroutine
def factor(G: Array, members: Array, m: int, lift: float, R: Array, stop: Array) -> float:
    """Write into R the upper triangle with RᵀR = G + lift, for the variables `members[:m]`.

    `lift` is added to every entry. Returns the least share of its diagonal entry that any pivot
    keeps, which is near 0 if the matrix is nearly singular.
    """
    min_share = 1.0
    for a in range(m):
        if is_set(stop):
            break
        G_row = G[members[a]]
        row = R[a, a:m]
        for b in range(m - a):
            row[b] = G_row[members[a + b]] + lift
        diagonal = max(row[0], 1e-150)
        for k in range(0, a - 3, 4):  # four rows at a time, as the loops are short
            r0 = R[k, a:m]
            r1 = R[k + 1, a:m]
            r2 = R[k + 2, a:m]
            r3 = R[k + 3, a:m]
            f0 = r0[0]
            f1 = r1[0]
            f2 = r2[0]
            f3 = r3[0]
            for b in range(m - a):
                row[b] -= f0 * r0[b] + f1 * r1[b] + f2 * r2[b] + f3 * r3[b]
        for k in range(a - a % 4, a):
            add(row, -R[k, a], R[k, a:m])
        row[0] = max(row[0], _MIN_PIVOT_SHARE * diagonal)
        min_share = min(min_share, row[0] / diagonal)
        inverse = 1.0 / np.sqrt(row[0])
        for b in range(m - a):
            row[b] *= inverse
    return min_share


@subroutine
def forward(R: Array, m: int, v: Array) -> None:
    """Overwrite v with R⁻ᵀv, for the first m rows and columns of the upper triangle R."""
    for a in range(m):
        v[a] /= R[a, a]
        add(v[a + 1 : m], -v[a], R[a, a + 1 : m])


@subroutine
def solve_factored(R: Array, m: int, v: Array) -> None:
    """Overwrite v with (RᵀR)⁻¹v, for the first m rows and columns of the upper triangle R."""
    forward(R, m, v)
    for a in range(m - 1, -1, -1):
        v[a] = (v[a] - dot(R[a, a + 1 : m], v[a + 1 : m])) / R[a, a]


@subroutine
def remove_column(R: Array, m: int, k: int) -> None:
    """Delete column k of the m × m factor R, and restore the triangle by Givens rotations."""
    for a in range(m):
        row = R[a, max(k, a - 1) : m]
        for b in range(len(row) - 1):
            row[b] = row[b + 1]
    for a in range(k, m - 1):
        upper = R[a, a : m - 1]
        lower = R[a + 1, a : m - 1]
        length = np.sqrt(upper[0] * upper[0] + lower[0] * lower[0])
        cos = upper[0] / length
        sin = lower[0] / length
        for b in range(len(upper)):
            upper[b], lower[b] = cos * upper[b] + sin * lower[b], cos * lower[b] - sin * upper[b]


@subroutine
def is_free(x: float, l1: float, low: float, high: float) -> bool:
    """Return whether a variable is strictly within its bounds, and not at the kink of |x|."""
    return low < x < high and (x != 0.0 or l1 == 0.0)


@subroutine
def polish(
    G: Array,
    slope: Array,
    x: Array,
    limits: tuple[Array, Array, Array],
    lift: float,
    free: Array,
    R: Array,
    work: Array,
    stop: Array,
) -> None:
    """Solve exactly for the free variables, and update x and `slope` in place.

    It steps towards their optimum. A variable that meets a bound or a kink on the way is fixed
    there, and the rest are solved for again. `limits` are l1, low and high. With a positive `lift`,
    about the size of G's entries, the sum of x stays as it is. `free`, R and `work` are scratch.
    """
    (l1, low, high) = limits
    n = len(x)
    n_free = 0
    residual = work[0]
    step = work[1]
    ones = work[2]
    old_x = work[3]
    for k in range(n):
        old_x[k] = x[k]
        if is_free(x[k], l1[k], low[k], high[k]) and G[k, k] + lift > 0.0 and n_free < len(R):
            free[n_free] = k
            residual[n_free] = slope[k] - (l1[k] if x[k] > 0.0 else -l1[k])
            n_free += 1
    # `residual` is the negated gradient of the whole objective, for each free variable.
    factor(G, free, n_free, lift, R, stop)
    while n_free > (1 if lift > 0.0 else 0) and not is_set(stop):
        for a in range(n_free):
            step[a] = residual[a] - (residual[0] if lift > 0.0 else 0.0)
            ones[a] = 1.0
        solve_factored(R, n_free, step)
        if lift > 0.0:  # make the step add up to 0
            solve_factored(R, n_free, ones)
            for _ in range(2):  # the second round removes the first's rounding error
                add(step[:n_free], -step[:n_free].sum() / ones[:n_free].sum(), ones[:n_free])
        # Shorten the step to the first bound or kink that it meets.
        length = 1.0
        blocker = -1
        blocker_limit = 0.0
        for a in range(n_free):
            k = free[a]
            limit = high[k] if step[a] > 0.0 else low[k]
            limit = 0.0 if l1[k] > 0.0 and x[k] * step[a] < 0.0 else limit
            if abs(limit - x[k]) < length * abs(step[a]):
                length = (limit - x[k]) / step[a]
                blocker = a
                blocker_limit = limit
        for a in range(n_free):
            k = free[a]
            x[k] = min(max(x[k] + length * step[a], low[k]), high[k])
        if blocker < 0:
            break
        x[free[blocker]] = blocker_limit
        remove_column(R, n_free, blocker)
        n_free -= 1
        for a in range(n_free):
            source = a + 1 if a >= blocker else a
            free[a] = free[source]
            residual[a] = (1.0 - length) * residual[source]
    for k in range(n):
        if x[k] != old_x[k]:
            add(slope, old_x[k] - x[k], G[k])

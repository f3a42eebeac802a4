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
_JITTER = 1e-12
ROOM = 4
"""Vectors in the `work` matrix of `polish`, each as long as x."""


@subroutine
def add(total: Array, factor: float, term: Array) -> None:
    for j in range(len(total)):
        total[j] += factor * term[j]


@subroutine
def dot(a: Array, b: Array) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@subroutine
def factor(G: Array, members: Array, m: int, lift: float, R: Array, stop: Array) -> float:
    """The upper triangle with RᵀR = G + lift, on the first m members. Gives the least share of its
    diagonal that a pivot keeps."""
    least = 1.0
    for a in range(m):
        if is_set(stop):
            break
        line = G[members[a]]
        row = R[a, a:m]
        for b in range(m - a):
            row[b] = line[members[a + b]] + lift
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
        row[0] = max(row[0], _JITTER * diagonal)
        least = min(least, row[0] / diagonal)
        inverse = 1.0 / np.sqrt(row[0])
        for b in range(m - a):
            row[b] *= inverse
    return least


@subroutine
def forward(R: Array, m: int, v: Array) -> None:
    """v becomes R⁻ᵀv."""
    for a in range(m):
        v[a] /= R[a, a]
        add(v[a + 1 : m], -v[a], R[a, a + 1 : m])


@subroutine
def _solve(R: Array, m: int, v: Array) -> None:
    forward(R, m, v)
    for a in range(m - 1, -1, -1):
        v[a] = (v[a] - dot(R[a, a + 1 : m], v[a + 1 : m])) / R[a, a]


@subroutine
def _remove(R: Array, m: int, k: int) -> None:
    """Takes column k out of the factor, and rotates the rows back to a triangle."""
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
    """Solves exactly for the free variables, and fixes each that meets a bound or a kink first.

    `limits` are l1, low and high. With a positive `lift`, about the size of G's entries, the sum of
    x stays as it is. `free`, R and `work` are scratch.
    """
    (l1, low, high) = limits
    n = len(x)
    m = 0
    pull = work[0]
    step = work[1]
    ones = work[2]
    before = work[3]
    for k in range(n):
        before[k] = x[k]
        if is_free(x[k], l1[k], low[k], high[k]) and G[k, k] + lift > 0.0 and m < len(R):
            free[m] = k
            pull[m] = slope[k] - (l1[k] if x[k] > 0.0 else -l1[k])
            m += 1
    factor(G, free, m, lift, R, stop)
    while m > (1 if lift > 0.0 else 0) and not is_set(stop):
        for a in range(m):
            step[a] = pull[a] - (pull[0] if lift > 0.0 else 0.0)
            ones[a] = 1.0
        _solve(R, m, step)
        if lift > 0.0:
            _solve(R, m, ones)
            for _ in range(2):  # the second round removes the first's rounding error
                add(step[:m], -step[:m].sum() / ones[:m].sum(), ones[:m])
        length = 1.0
        blocked = -1
        end = 0.0
        for a in range(m):
            k = free[a]
            edge = high[k] if step[a] > 0.0 else low[k]
            edge = 0.0 if l1[k] > 0.0 and x[k] * step[a] < 0.0 else edge
            if abs(edge - x[k]) < length * abs(step[a]):
                length = (edge - x[k]) / step[a]
                blocked = a
                end = edge
        for a in range(m):
            k = free[a]
            x[k] = min(max(x[k] + length * step[a], low[k]), high[k])
        if blocked < 0:
            break
        x[free[blocked]] = end
        _remove(R, m, blocked)
        m -= 1
        for a in range(m):
            source = a + 1 if a >= blocked else a
            free[a] = free[source]
            pull[a] = (1.0 - length) * pull[source]
    for k in range(n):
        if x[k] != before[k]:
            add(slope, before[k] - x[k], G[k])

"""Solves the lasso on a Gram matrix, and tests whether its predictions are unique.

    minimise ½ xᵀGx − bᵀx + Σ l1_k |x_k|

G includes any L2 penalty. `descent` is b − Gx, the negative gradient of the smooth part. `scratch`
has room for column numbers, a Cholesky factor R, and a few vectors. `stop` is set on Ctrl-C.
"""

import numpy as np

from fastcv.arrays import EPS, Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, kernel, subroutine
from fastcv.kernels.quadratic import N_WORK_VECTORS, add, dot, factor, forward, polish
from fastcv.kernels.stopping import is_set

# A column whose gradient is within this part of its penalty could be in an optimum too.
TIED = 1 - 1e-8
# A pivot that keeps less than this part of its diagonal is a column that the others add up to.
DEPENDENT = 1e-9


@subroutine
def minimise(
    G: Array,
    descent: Array,
    x: Array,
    limits: tuple[Array, Array, Array],
    gradient_size: float,
    scratch: tuple[Array, Array, Array],
    stop: Array,
) -> bool:
    """Move x to the optimum in place, and keep `descent` up to date. Return whether it got there.

    Sweeps of coordinate descent find the signs, and `polish` the values. `limits` holds each
    coefficient's l1 and its two bounds. The optimality conditions must come to hold within the
    rounding error of a gradient whose size, for a column of length 1, is `gradient_size`.
    """
    l1 = limits[0]
    (free, R, work) = scratch
    for _ in range(100 + 5 * len(x)):
        if is_set(stop):
            break
        moved = False
        for k in range(len(x)):
            violation = (
                abs(descent[k]) - l1[k] if x[k] == 0.0 else abs(descent[k] - l1[k] * np.sign(x[k]))
            )
            if violation > 16.0 * EPS * (gradient_size * np.sqrt(abs(G[k, k])) + l1[k]):
                unshrunk = G[k, k] * x[k] + descent[k]
                value = (
                    np.sign(unshrunk) * (abs(unshrunk) - l1[k]) / G[k, k]
                    if abs(unshrunk) > l1[k]
                    else 0.0
                )
                add(descent, x[k] - value, G[k])
                x[k] = value
                moved = True
        if not moved:
            return bool(np.isfinite(descent.sum()))
        polish(G, descent, x, limits, 0.0, free, R, work, stop)
    return False


@subroutine
def tied_factor(
    G: Array, descent: Array, l1: Array, scratch: tuple[Array, Array, Array], stop: Array
) -> tuple[int, float]:
    """Factor G on the columns that an optimum can use: those whose gradient is tied with its l1.

    Their numbers go into `scratch[0]`, and the Cholesky factor into `scratch[1]`. Return their
    count, and the least part of its diagonal entry that a pivot keeps. If that is tiny the columns
    are dependent, and the optimum may not be unique.
    """
    members = scratch[0]
    n_tied = 0
    for k in range(len(descent)):
        if abs(descent[k]) >= TIED * l1[k] or l1[k] == 0.0:
            members[n_tied] = k
            n_tied += 1
    return n_tied, factor(G, members, n_tied, 0.0, scratch[1], stop)


@subroutine
def is_in_span(
    G: Array,
    n_tied: int,
    z: Array,
    min_pivot: float,
    weight: float,
    scratch: tuple[Array, Array, Array],
) -> bool:
    """Return whether the row z obeys the linear relations that hold among the tied columns.

    If so, all optima give it the same prediction. Call `tied_factor` first. A pivot under
    `min_pivot` of its diagonal entry marks a relation, and `weight` is that of the rows in G.
    """
    members = scratch[0]
    R = scratch[1]
    whitened = scratch[2][0]
    for a in range(n_tied):
        whitened[a] = z[members[a]]
    forward(R, n_tied, whitened)
    for a in range(n_tied):
        diagonal = max(G[members[a], members[a]], 1e-150)
        if (
            R[a, a] ** 2 < min_pivot * diagonal
            and (whitened[a] * R[a, a]) ** 2 * weight > 1e-16 * diagonal
        ):
            return False
    return True


@kernel
def from_grams(
    grams: Stack,
    Xty: Matrix,
    fold_terms: Matrix,
    penalties: Matrix,
    Z: Matrix,
    starts: Indices,
    stop: Indices,
) -> tuple[Array, Array]:
    """Solve each fold for each (l1, l2) of `penalties`, and predict its held-out rows of Z.

    `grams` is (folds, columns, columns) and `Xty` is (folds, columns). Fold f has the rows
    `Z[starts[f]:starts[f + 1]]`. Its line of `fold_terms` has the weight that multiplies the
    penalties, the norm of y, and by what factor its Gram matrix is rounded more than its diagonal.

    Return the predictions, (candidates, rows of Z), and the last fit's coefficients. A prediction
    is NaN unless its fit has converged and all optima agree on it. The caller tries another method
    on such a fold.
    """
    (n_folds, p) = Xty.shape
    n_candidates = len(penalties)
    values = np.full((n_candidates, len(Z)), np.nan)
    fold_start = np.zeros(p)
    G = np.empty((p, p))
    descent = np.empty(p)
    x = np.zeros(p)
    limits = np.zeros(p), np.full(p, -np.inf), np.full(p, np.inf)
    scratch = np.arange(p), np.empty((p, p)), np.empty((N_WORK_VECTORS, p))
    for f in range(n_folds):
        if is_set(stop):
            break
        weight = fold_terms[f, 0]
        y_norm = fold_terms[f, 1]
        min_pivot = DEPENDENT * fold_terms[f, 2]
        for k in range(p):
            x[k] = fold_start[k]
            scratch[0][k] = k
            for m in range(p):
                G[k, m] = grams[f, k, m]
        # If G has full rank, one factoring shows that the whole path is unique.
        has_full_rank = (
            n_candidates > 1 and factor(G, scratch[0], p, 0.0, scratch[1], stop) > min_pivot
        )
        for c in range(n_candidates):
            for k in range(p):
                G[k, k] = grams[f, k, k] + weight * penalties[c, 1]
                limits[0][k] = weight * penalties[c, 0]
                descent[k] = Xty[f, k] - dot(G[k], x)
            solved = minimise(G, descent, x, limits, y_norm, scratch, stop)
            m = 0
            pivot = 1.0
            if solved and not has_full_rank:
                m, pivot = tied_factor(G, descent, limits[0], scratch, stop)
            for i in range(starts[f], starts[f + 1] if solved else 0):
                if is_set(stop):
                    break
                if pivot > min_pivot or is_in_span(G, m, Z[i], min_pivot, weight, scratch):
                    values[c, i] = dot(Z[i], x)
            for k in range(p):
                x[k] = x[k] if solved else 0.0
                # The next fold starts from this one's first candidate.
                fold_start[k] = fold_start[k] if c else x[k]
    return values, x

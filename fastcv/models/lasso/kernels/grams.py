"""Solves a path of penalties on each fold's Gram matrix. `stop` is set on Ctrl-C."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, kernel
from fastcv.kernels.quadratic import dot
from fastcv.kernels.stopping import is_set
from fastcv.models.lasso.kernels.active_set import (
    DEPENDENT,
    empty_cholesky,
    factor_tied,
    is_in_span,
    minimise,
)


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
    values = np.full((len(penalties), len(Z)), np.nan)
    fold_start = np.zeros(p)
    G = np.empty((p, p))
    descent = np.empty(p)
    x = np.zeros(p)
    l1 = np.empty(p)
    z = np.empty(p)
    cholesky = empty_cholesky(p)
    for f in range(n_folds):
        weight = fold_terms[f, 0]
        y_norm = fold_terms[f, 1]
        min_pivot = DEPENDENT * fold_terms[f, 2]
        for k in range(p):
            x[k] = fold_start[k]
            for m in range(p):
                G[k, m] = grams[f, k, m]
        for c in range(len(penalties)):
            if is_set(stop):
                return values, x
            if c == 0 or penalties[c, 1] != penalties[c - 1, 1]:
                cholesky.size[0] = 0
            for k in range(p):
                G[k, k] = grams[f, k, k] + weight * penalties[c, 1]
                l1[k] = weight * penalties[c, 0]
                descent[k] = Xty[f, k] - dot(G[k], x)
            if minimise(G, descent, x, l1, y_norm, cholesky, stop):
                n_tied = factor_tied(G, descent, l1, min_pivot, cholesky, stop)
                for i in range(starts[f], starts[f + 1]):
                    if is_set(stop):
                        break
                    for k in range(p if n_tied else 0):
                        z[k] = Z[i, k]
                    if n_tied == 0 or is_in_span(G, n_tied, z, min_pivot, weight, cholesky):
                        values[c, i] = dot(Z[i], x)
            else:
                x[:] = 0.0
            if c == 0:  # the next fold starts from here
                for k in range(p):
                    fold_start[k] = x[k]
    return values, x

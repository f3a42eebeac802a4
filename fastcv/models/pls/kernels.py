"""Does each fold's vector work for one PLS component.

For a fold's centred training rows, G = XᵀX and S = XᵀY, and the diagonal D scales the columns. A
component has the rotation r, the scores t = Xr, and the loadings p = Gr / tᵀt and q = Sᵀr / tᵀt.
`uncancelled_squares` is each column's sum of squares before the fold's held-out rows and its mean
are taken out, so rounding errors grow with it. The rotation is the component's weights on X's
columns, and `add(a, s, b)` adds s b to a in place.
"""

from typing import Annotated

import numpy as np
from numba import types

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, Vector, kernel, subroutine
from fastcv.kernels.quadratic import add, dot

WritableMatrix = Annotated[Array, types.Array(types.float64, 2, "C")]
WritableStack = Annotated[Array, types.Array(types.float64, 3, "C")]

# A sweep that leaves less than this part of r has lost a digit. The next component would amplify
# what it missed, so it is repeated.
_MIN_REMAINDER = 0.1
# A sweep removes 16 digits, so this covers columns whose scales differ by 1e24.
_MAX_SWEEPS = 4


@subroutine
def _uncancelled_norm(r: Array, uncancelled_squares: Array) -> float:
    """Return the length that the scores Xr would have if nothing in them cancelled."""
    total = 0.0
    for j in range(len(r)):
        total += uncancelled_squares[j] * r[j] * r[j]
    return np.sqrt(total)


@kernel
def next_rotations(
    scaled_Xty: Stack,
    target_weights: Matrix,
    uncancelled_squares: Matrix,
    rotations: Stack,
    loadings: Stack,
    out: WritableMatrix,
) -> Array:
    """Write each fold's next rotation r into `out`, (folds, columns).

    r starts as DS c. `scaled_Xty`, (folds, targets, columns), is DS, and `target_weights`,
    (folds, targets), is c: the leading eigenvector of SᵀDS. A sweep then subtracts (p·r) times each
    earlier rotation, which makes r G-orthogonal to them. It is repeated if it cancels most of r.
    `rotations` and `loadings` are (earlier components, folds, columns).

    Return each fold's √(Σ uncancelled_squares r²), which scales the estimate of its rounding error.
    It is NaN if every sweep cancels most of r, and the fold's result is then not trusted.
    """
    uncancelled_norms = np.full(len(out), np.nan)
    for f in range(len(out)):
        r = out[f]
        r[:] = 0.0
        for target in range(target_weights.shape[1]):
            add(r, target_weights[f, target], scaled_Xty[f, target])
        before = _uncancelled_norm(r, uncancelled_squares[f])
        for _ in range(_MAX_SWEEPS):
            # The latest goes first: with one target, the others only remove rounding error.
            for k in range(len(rotations) - 1, -1, -1):
                add(r, -dot(loadings[k, f], r), rotations[k, f])
            after = _uncancelled_norm(r, uncancelled_squares[f])
            if after >= _MIN_REMAINDER * before:
                uncancelled_norms[f] = after
                break
            before = after
    return uncancelled_norms


@kernel
def project(X: Matrix, rows: Indices, starts: Indices, vectors: Matrix) -> Array:
    """Return the product of each listed row of X with its fold's vector, (listed rows,).

    Fold f has the rows `rows[starts[f]:starts[f + 1]]`, and `vectors` is (folds, columns). With the
    held-out rows and the rotations r, these are the uncentred scores.
    """
    result = np.empty(len(rows))
    for f in range(len(vectors)):
        for i in range(starts[f], starts[f + 1]):
            result[i] = dot(X[rows[i]], vectors[f])
    return result


@kernel
def subtract_rows(
    X: Matrix, rows: Indices, starts: Indices, factors: Vector, totals: WritableMatrix
) -> None:
    """Subtract each listed row of X, times its factor, from its fold's line of `totals`.

    Fold f has the rows `rows[starts[f]:starts[f + 1]]`, and `factors` is (listed rows,). This turns
    a sum over all rows into each fold's sum over its training rows.
    """
    for f in range(len(totals)):
        for i in range(starts[f], starts[f + 1]):
            add(totals[f], -factors[i], X[rows[i]])


@kernel
def deflate(
    rotation: Matrix,
    product: WritableMatrix,
    Xty: WritableStack,
    n_train: Vector,
    mean: Matrix,
) -> tuple[Array, Array, Array]:
    """Finish each fold's component r, and take it out of S, which is `Xty`.

    `product`, (folds, columns), comes in as the uncentred XᵀX r, and is turned into the loading p.
    Return the mean score mean·r and tᵀt, both (folds,), and q, (folds, targets).
    """
    n_folds, n_targets, n_columns = Xty.shape
    mean_score = np.empty(n_folds)
    score_squares = np.empty(n_folds)
    y_loadings = np.empty((n_folds, n_targets))
    for f in range(n_folds):
        r = rotation[f]
        g = product[f]
        mean_score[f] = dot(mean[f], r)
        add(g, -n_train[f] * mean_score[f], mean[f])
        score_squares[f] = dot(r, g)
        for target in range(n_targets):
            y_loadings[f, target] = dot(Xty[f, target], r) / score_squares[f]
            add(Xty[f, target], -y_loadings[f, target], g)
        inverse = 1.0 / score_squares[f]
        for j in range(n_columns):
            g[j] *= inverse
    return mean_score, score_squares, y_loadings

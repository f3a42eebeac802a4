"""Does each fold's vector work for one PLS component.

For a fold's centred training rows, G = XᵀX and S = XᵀY, and the diagonal D scales the columns. A
component has the rotation r, the scores t = Xr, and the loadings p = Gr / tᵀt and q = Sᵀr / tᵀt.
`magnitude` is each column's sum of squares before anything is subtracted.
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
_SETTLED = 0.1
# A sweep removes 16 digits, so this covers columns whose scales differ by 1e24.
_MOST_SWEEPS = 4


@subroutine
def _size(r: Array, magnitude: Array) -> float:
    """Return √(Σ magnitude r²), the length of the scores Xr if nothing in them cancelled."""
    total = 0.0
    for j in range(len(r)):
        total += magnitude[j] * r[j] * r[j]
    return np.sqrt(total)


@kernel
def next_rotations(
    scaled_cross: Stack,
    mix: Matrix,
    magnitude: Matrix,
    rotations: Stack,
    loadings: Stack,
    out: WritableMatrix,
) -> Array:
    """Write each fold's next rotation r into `out`, (folds, columns).

    r starts as DS c, from `scaled_cross` (folds, targets, columns) and `mix` (folds, targets). It
    then loses (p·r) times each earlier rotation, which makes it G-orthogonal to them. `rotations`
    and `loadings` are (earlier components, folds, columns).

    Return each fold's √(Σ magnitude r²), or NaN where r never settles.
    """
    sizes = np.full(len(out), np.nan)
    for f in range(len(out)):
        r = out[f]
        r[:] = 0.0
        for target in range(mix.shape[1]):
            add(r, mix[f, target], scaled_cross[f, target])
        before = _size(r, magnitude[f])
        for _ in range(_MOST_SWEEPS):
            # The latest goes first: with one target, the others only remove rounding error.
            for k in range(len(rotations) - 1, -1, -1):
                add(r, -dot(loadings[k, f], r), rotations[k, f])
            after = _size(r, magnitude[f])
            if after >= _SETTLED * before:
                sizes[f] = after
                break
            before = after
    return sizes


@kernel
def project(X: Matrix, rows: Indices, starts: Indices, vectors: Matrix) -> Array:
    """Return the product of each listed row of X with its fold's vector, (listed rows,).

    Fold f has the rows `rows[starts[f]:starts[f + 1]]`, and `vectors` is (folds, columns).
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

    Fold f has the rows `rows[starts[f]:starts[f + 1]]`, and `factors` is (listed rows,).
    """
    for f in range(len(totals)):
        for i in range(starts[f], starts[f + 1]):
            add(totals[f], -factors[i], X[rows[i]])


@kernel
def deflate(
    rotation: Matrix,
    product: WritableMatrix,
    cross: WritableStack,
    n_train: Vector,
    mean: Matrix,
) -> tuple[Array, Array, Array]:
    """Finish each fold's component r, and take it out of S, which is `cross`.

    `product`, (folds, columns), comes in as the uncentred XᵀX r, and is turned into the loading p.
    Return the mean score mean·r and tᵀt, both (folds,), and q, (folds, targets).
    """
    n_folds, n_targets, n_columns = cross.shape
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
            y_loadings[f, target] = dot(cross[f, target], r) / score_squares[f]
            add(cross[f, target], -y_loadings[f, target], g)
        inverse = 1.0 / score_squares[f]
        for j in range(n_columns):
            g[j] *= inverse
    return mean_score, score_squares, y_loadings

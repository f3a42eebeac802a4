"""The per-fold vector work of one PLS component. The symbols are those of docs/methods/pls.md."""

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
    total = 0.0
    for j in range(len(r)):
        total += magnitude[j] * r[j] * r[j]
    return np.sqrt(total)


@kernel
def next_rotations(
    cross: Stack,
    mix: Matrix,
    magnitude: Matrix,
    rotations: Stack,
    loadings: Stack,
    out: WritableMatrix,
) -> Array:
    """r = `cross` c, made G-orthogonal to the earlier rotations: (components, folds, columns).

    Gives each fold's √(Σ magnitude r²), or NaN where r never settles.
    """
    sizes = np.full(len(out), np.nan)
    for f in range(len(out)):
        r = out[f]
        r[:] = 0.0
        for target in range(mix.shape[1]):
            add(r, mix[f, target], cross[f, target])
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
    """Each listed row times its list's vector."""
    result = np.empty(len(rows))
    for f in range(len(vectors)):
        for i in range(starts[f], starts[f + 1]):
            result[i] = dot(X[rows[i]], vectors[f])
    return result


@kernel
def subtract_rows(
    X: Matrix, rows: Indices, starts: Indices, factors: Vector, totals: WritableMatrix
) -> None:
    """Take each listed row, times its factor, from its list's total."""
    for f in range(len(totals)):
        for i in range(starts[f], starts[f + 1]):
            add(totals[f], -factors[i], X[rows[i]])


@kernel
def deflate(
    rotation: Matrix,
    product: WritableMatrix,
    cross: WritableStack,
    count: Vector,
    mean: Matrix,
) -> tuple[Array, Array, Array]:
    """Turn the uncentred `product` XᵀX r into the loading p, and take the component out of S.

    Gives each fold's mean·r, tᵀt and q.
    """
    n_folds, n_targets, n_columns = cross.shape
    shift = np.empty(n_folds)
    energy = np.empty(n_folds)
    slopes = np.empty((n_folds, n_targets))
    for f in range(n_folds):
        r = rotation[f]
        g = product[f]
        shift[f] = dot(mean[f], r)
        add(g, -count[f] * shift[f], mean[f])
        energy[f] = dot(r, g)
        for target in range(n_targets):
            slopes[f, target] = dot(cross[f, target], r) / energy[f]
            add(cross[f, target], -slopes[f, target], g)
        inverse = 1.0 / energy[f]
        for j in range(n_columns):
            g[j] *= inverse
    return shift, energy, slopes

"""Passes over a block of rows for binary logistic regression.

Row j has z_j = (x_j − centre, 1), a sign s_j = ±1 and a weight c_j. With logit t = z_j·β, its
loss is log(1 + e^(−s t)), its residual σ(t) − y and its curvature σ'(t). The trailing 1 is there
when β is longer than x.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Labels, Matrix, Vector, kernel, subroutine
from fastcv.kernels.tiles import TILE, add_to, load_row, load_tile
from fastcv.kernels.vector_math import exp_negative, log1p_unit


@subroutine
def _derivatives(logit: float, sign: float) -> tuple[float, float, float]:
    """Residual, curvature and e^(−|logit|), each without cancellation in the tails."""
    tail = exp_negative(abs(logit))
    larger = 1.0 / (1.0 + tail)
    smaller = tail * larger
    return -sign * (smaller if sign * logit > 0.0 else larger), smaller * larger, tail


@kernel
def newton_terms(
    X: Matrix,
    sign: Vector,
    weight: Vector,
    rows: Indices,
    starts: Indices,
    centre: Vector,
    coefs: Matrix,
) -> tuple[Array, Array, Array]:
    """Loss, gradient and Hessian of each list of rows, at that list's own coefficients."""
    n_lists, q = coefs.shape
    loss, gradient = np.zeros(n_lists), np.zeros((n_lists, q))
    hessian = np.zeros((n_lists, q, q))
    tile, weighted, product = np.empty((TILE, q)), np.empty((TILE, q)), np.empty((q, q))
    logits, signs, weights = np.empty(TILE), np.empty(TILE), np.empty(TILE)
    residuals, curvatures = np.empty(TILE), np.empty(TILE)
    for f in range(n_lists):
        for first in range(starts[f], starts[f + 1], TILE):
            m = min(TILE, starts[f + 1] - first)
            for j in range(m):
                row = rows[first + j]
                load_row(X, row, centre, tile, j)
                logit = 0.0
                for k in range(q):
                    logit += tile[j, k] * coefs[f, k]
                logits[j], signs[j], weights[j] = logit, sign[row], weight[row]
            total = 0.0
            for j in range(m):
                residual, curvature, tail = _derivatives(logits[j], signs[j])
                residuals[j], curvatures[j] = weights[j] * residual, weights[j] * curvature
                wrong_side = -signs[j] * logits[j]
                total += weights[j] * (log1p_unit(tail) + (wrong_side if wrong_side > 0.0 else 0.0))
            loss[f] += total
            for j in range(m):
                residual, curvature = residuals[j], curvatures[j]
                for k in range(q):
                    gradient[f, k] += residual * tile[j, k]
                    weighted[j, k] = curvature * tile[j, k]
            np.dot(tile[:m].T, weighted[:m], product)
            add_to(hessian[f], product)
    return loss, gradient, hessian


@kernel
def row_terms(
    X: Matrix, sign: Vector, weight: Vector, centre: Vector, coef: Vector, whitener: Matrix
) -> tuple[Array, Array, Array, Array]:
    """Each row's logit, weighted residual, weighted curvature and reach |z·whitener|."""
    n, q = X.shape[0], coef.shape[0]
    logits, residuals, curvatures, reach = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    tile, whitened = np.empty((TILE, q)), np.empty((TILE, q))
    for first in range(0, n, TILE):
        m = min(TILE, n - first)
        load_tile(X, first, centre, tile[:m])
        np.dot(tile[:m], whitener, whitened[:m])
        for j in range(m):
            logit, square = 0.0, 0.0
            for k in range(q):
                logit += tile[j, k] * coef[k]
                square += whitened[j, k] * whitened[j, k]
            logits[first + j], reach[first + j] = logit, np.sqrt(square)
    for j in range(n):
        residual, curvature, _ = _derivatives(logits[j], sign[j])
        residuals[j], curvatures[j] = weight[j] * residual, weight[j] * curvature
    return logits, residuals, curvatures, reach


@kernel
def fold_gradients(
    X: Matrix,
    sign: Vector,
    weight: Vector,
    base_curvature: Vector,
    reach: Vector,
    holder: Labels,
    layer: Indices,
    fold: Indices,
    centre: Vector,
    coefs: Matrix,
    low: float,
    high: float,
) -> tuple[Array, Array]:
    """Gradient of the training loss for a batch of folds, and how far its curvature has drifted.

    Fold f leaves out row j where `holder[layer[f], j] == fold[f]`. The drift is the sum of
    reach² times the amount by which a row's weighted curvature lies outside
    [low, high] × `base_curvature`.
    """
    n, (n_folds, q) = X.shape[0], coefs.shape
    gradient, drift = np.zeros((n_folds, q)), np.zeros(n_folds)
    tile, product = np.zeros((TILE, q)), np.empty((n_folds, q))
    values = np.empty((n_folds, TILE))
    for first in range(0, n, TILE):
        m = min(TILE, n - first)
        if m < TILE:
            values = np.empty((n_folds, m))
        load_tile(X, first, centre, tile[:m])
        np.dot(coefs, tile[:m].T, values)
        signs, weights = sign[first:], weight[first:]
        bases, reaches = base_curvature[first:], reach[first:]
        for f in range(n_folds):
            holders, own, line = holder[layer[f], first:], fold[f], values[f]
            total = 0.0
            for j in range(m):
                residual, curvature, _ = _derivatives(line[j], signs[j])
                kept = 1.0 if holders[j] != own else 0.0
                line[j] = kept * weights[j] * residual
                under = low * bases[j] - weights[j] * curvature
                over = weights[j] * curvature - high * bases[j]
                outside = under if under > over else over
                total += kept * reaches[j] * reaches[j] * (outside if outside > 0.0 else 0.0)
            drift[f] += total
        np.dot(values, tile[:m], product)
        add_to(gradient, product)
    return gradient, drift

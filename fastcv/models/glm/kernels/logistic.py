"""Passes over a block of rows for binary logistic regression.

Row j has z_j = (x_j − centre, 1), a sign s_j = ±1 and a weight c_j. With logit t = z_j·β, its
loss is log(1 + e^(−s t)), its residual σ(t) − y and its curvature σ'(t). The trailing 1 is there
when β is longer than x: tiles start as ones, and loading a row leaves that column alone.
`scales` is (folds, 2): a factor on the weights of each class.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Labels, Matrix, Vector, kernel, subroutine
from fastcv.kernels.products import add_lower_product, multiply, padded, whiten
from fastcv.kernels.tiles import TILE, blank_weightless, gather, load_columns
from fastcv.kernels.vector_math import exp_negative, log1p_unit


@subroutine
def _derivatives(logit: float, sign: float, tail: float) -> tuple[float, float]:
    """Residual and curvature from `tail` = e^(−|logit|), without cancellation."""
    larger = 1.0 / (1.0 + tail)
    smaller = tail * larger
    return -sign * (smaller if sign * logit > 0.0 else larger), smaller * larger


@kernel
def newton_terms(
    X: Matrix,
    sign: Vector,
    weight: Vector,
    rows: Indices,
    starts: Indices,
    centre: Vector,
    coefs: Matrix,
    scales: Matrix,
) -> tuple[Array, Array, Array]:
    """Loss, gradient and Hessian of each list of rows, at that list's own coefficients."""
    n_lists, q = coefs.shape
    width = padded(q, 8)
    loss, gradient = np.zeros(n_lists), np.zeros((n_lists, q))
    hessian = np.zeros((n_lists, q, q))
    # The residuals are row q of `weighted`, so the gradient is row q of `sums`.
    tile, columns = np.ones((TILE, width)), np.ones((width, TILE))
    weighted, sums = np.zeros((q + 1, TILE)), np.zeros((q + 1, width))
    logits, signs, weights = np.zeros(TILE), np.zeros(TILE), np.zeros(TILE)
    curvatures = np.zeros(TILE)
    for f in range(n_lists):
        for first in range(starts[f], starts[f + 1], TILE):
            m = min(TILE, starts[f + 1] - first)
            gather(X, rows[first : first + m], centre, tile, columns)
            blank_weightless(weight, rows[first : first + m], X.shape[1], tile, columns)
            for j in range(m):
                row = rows[first + j]
                logits[j], signs[j] = 0.0, sign[row]
                weights[j] = weight[row] * scales[f, 1 if sign[row] > 0.0 else 0]
            for k in range(q):
                factor = coefs[f, k]
                for j in range(m):
                    logits[j] += factor * columns[k, j]
            total = 0.0
            for j in range(m):
                tail = exp_negative(abs(logits[j]))
                residual, curvature = _derivatives(logits[j], signs[j], tail)
                weighted[q, j], curvatures[j] = weights[j] * residual, weights[j] * curvature
                wrong_side = -signs[j] * logits[j]
                total += weights[j] * (log1p_unit(tail) + (wrong_side if wrong_side > 0.0 else 0.0))
            loss[f] += total
            for k in range(q):
                for j in range(m):
                    weighted[k, j] = curvatures[j] * columns[k, j]
            add_lower_product(weighted[:, :m], tile, sums)
        for i in range(q):
            gradient[f, i], sums[q, i] = sums[q, i], 0.0
            for k in range(i + 1):
                hessian[f, i, k] = hessian[f, k, i] = sums[i, k]
                sums[i, k] = 0.0
    return loss, gradient, hessian


@kernel
def row_terms(
    X: Matrix, sign: Vector, weight: Vector, centre: Vector, coef: Vector, whitener: Matrix
) -> tuple[Array, Array, Array, Array]:
    """Each row's logit, weighted residual, weighted curvature and reach |z·whitener|."""
    n, q = X.shape[0], coef.shape[0]
    logits, residuals, curvatures, reach = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    tile, whitened = np.ones((q, TILE)), np.zeros((q, TILE))
    for first in range(0, n, TILE):
        m = min(TILE, n - first)
        load_columns(X, first, m, centre, tile)
        whiten(whitener, tile, whitened)
        line, squares = logits[first:], reach[first:]
        for k in range(q):
            factor = coef[k]
            for j in range(m):
                line[j] += factor * tile[k, j]
                squares[j] += whitened[k, j] * whitened[k, j]
    for j in range(n):
        logit = logits[j] if weight[j] > 0.0 else 0.0
        residual, curvature = _derivatives(logit, sign[j], exp_negative(abs(logit)))
        residuals[j], curvatures[j] = weight[j] * residual, weight[j] * curvature
        reach[j] = np.sqrt(reach[j])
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
    scales: Matrix,
    low: float,
    high: float,
) -> tuple[Array, Array]:
    """Gradient of the training loss for a batch of folds, and how far its curvature has drifted.

    Fold f leaves out row j where `holder[layer[f], j] == fold[f]`. The drift is the sum of
    reach² times the amount by which a row's weighted curvature lies outside
    [low, high] × `base_curvature`.
    """
    n, (n_folds, q) = X.shape[0], coefs.shape
    gradient, drift = np.zeros((n_folds, padded(q, 8))), np.zeros(n_folds)
    rows, columns = np.ones((TILE, padded(q, 8))), np.ones((padded(q, 8), TILE))
    values, tails, everyone = np.zeros((n_folds, TILE)), np.zeros(TILE), np.arange(n)
    for first in range(0, n, TILE):
        m = min(TILE, n - first)
        gather(X, everyone[first : first + m], centre, rows, columns)
        blank_weightless(weight, everyone[first : first + m], X.shape[1], rows, columns)
        multiply(coefs, columns, values, False)
        per_row = sign[first : first + m], weight[first:], base_curvature[first:], reach[first:]
        _to_residuals(values, tails, per_row, holder, first, layer, fold, scales, low, high, drift)
        multiply(values[:, :m], rows, gradient, True)
    return gradient[:, :q], drift


@subroutine
def _to_residuals(
    values: Array,
    tails: Array,
    per_row: tuple[Array, Array, Array, Array],
    holder: Array,
    first: int,
    layer: Array,
    fold: Array,
    scales: Array,
    low: float,
    high: float,
    drift: Array,
) -> None:
    """Turns a tile of logits into weighted residuals, in place, and adds to each fold's drift."""
    sign, weight, base, reach = per_row
    for f in range(values.shape[0]):
        line, holders, own, total = values[f], holder[layer[f], first:], fold[f], 0.0
        negative, positive = scales[f, 0], scales[f, 1]
        for j in range(sign.shape[0]):  # apart, so that the processor overlaps more rows
            tails[j] = exp_negative(abs(line[j]))
        for j in range(sign.shape[0]):
            residual, curvature = _derivatives(line[j], sign[j], tails[j])
            kept = 1.0 if holders[j] != own else 0.0
            scaled = weight[j] * (positive if sign[j] > 0.0 else negative)
            line[j] = kept * scaled * residual
            under = low * base[j] - scaled * curvature
            over = scaled * curvature - high * base[j]
            outside = under if under > over else over
            total += kept * reach[j] * reach[j] * outside if outside > 0.0 else 0.0
        drift[f] += total

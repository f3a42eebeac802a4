"""Passes over a block of rows for multinomial logistic regression.

Coefficients are (classes, columns and intercept). `factors` multiplies each class's row weights. A
row's *residuals* are its probabilities p less the indicator of its class. *Base* values are those
of the fit on all rows.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Labels, Matrix, Stack, Vector, kernel, subroutine
from fastcv.kernels.products import add_lower_product, multiply, padded
from fastcv.kernels.tiles import TILE, gather_weighted, transpose
from fastcv.kernels.vector_math import exp_negative

# Folds per product: their classes then fill `multiply`'s blocks, and their logits stay in cache.
_GROUP = 4


@subroutine
def _exponentiate(values: Array, codes: Array, top: Array, total: Array, others: Array) -> None:
    """Turn (classes, rows) of logits into e^(logit − top) in place, and fill in the rest.

    `top` gets each row's largest logit, `total` its sum over the classes, and `others` that sum
    without the row's true class.
    """
    m = codes.shape[0]
    for j in range(m):
        top[j] = values[0, j]
        total[j] = 0.0
        others[j] = 0.0
    for k in range(1, values.shape[0]):
        for j in range(m):
            top[j] = values[k, j] if values[k, j] > top[j] else top[j]
    for k in range(values.shape[0]):
        line = values[k]
        for j in range(m):
            power = line[j] = exp_negative(top[j] - line[j])
            total[j] += power
            others[j] += 0.0 if codes[j] == k else power


@kernel
def newton_terms(
    X: Matrix,
    codes: Indices,
    weight: Vector,
    rows: Indices,
    starts: Indices,
    centre: Vector,
    coefs: Stack,
    factors: Matrix,
) -> tuple[Array, Array, Array]:
    """Return the loss, gradient and Hessian of each list of rows, at its own coefficients.

    List f is `rows[starts[f]:starts[f + 1]]`. There is no penalty, and the results cover all
    classes.
    """
    n_lists, K, d = coefs.shape
    width = padded(d, 8)
    q = K * d
    loss = np.zeros(n_lists)
    gradient = np.zeros((n_lists, K, width))
    hessian = np.zeros((n_lists, q, q))
    sums = np.zeros((q, padded(q, 8)))
    tile = np.ones((TILE, width))
    columns = np.ones((width, TILE))
    values = np.zeros((K, TILE))
    left = np.zeros((padded(q, 8), TILE))
    right = np.zeros((TILE, padded(q, 8)))
    top = np.zeros(TILE)
    total = np.zeros(TILE)
    others = np.zeros(TILE)
    root = np.zeros(TILE)
    true_logit = np.zeros(TILE)
    weights = np.zeros(TILE)
    tile_codes = np.zeros(TILE, np.int64)
    for f in range(n_lists):
        for first in range(starts[f], starts[f + 1], TILE):
            m = min(TILE, starts[f + 1] - first)
            listed = rows[first : first + m]
            gather_weighted(X, weight, listed, centre, tile, columns)
            multiply(coefs[f], columns, values[:, : padded(m, 8)], False)
            for j in range(m):
                code = tile_codes[j] = codes[listed[j]]
                true_logit[j] = values[code, j]
                weights[j] = weight[listed[j]] * factors[f, code]
            _exponentiate(values, tile_codes[:m], top, total, others)
            for j in range(m):
                log_total = np.log1p(others[j]) if true_logit[j] == top[j] else np.log(total[j])
                loss[f] += weights[j] * (top[j] - true_logit[j] + log_total)
                root[j] = np.sqrt(weights[j]) / total[j]
                weights[j] = weights[j] / total[j]
            for k in range(K):
                for a in range(d):
                    for j in range(m):
                        left[k * d + a, j] = root[j] * values[k, j] * columns[a, j]
                for j in range(m):
                    values[k, j] = weights[j] * (-others[j] if tile_codes[j] == k else values[k, j])
            multiply(values[:, :m], tile, gradient[f], True)
            transpose(left, q, m, right)
            add_lower_product(left[:, :m], right, sums)
        _assemble(sums, d, hessian[f])
    return loss, gradient[:, :, :d], hessian


@subroutine
def _assemble(sums: Array, d: int, hessian: Array) -> None:
    """Fill in the Hessian from the lower blocks Σ c p_k p_l z zᵀ, and reset those to zero.

    c is a row's weight, z the row, and d the size of a block. A diagonal block is the sum of the
    others in its row, which spares the cancelling p − p².
    """
    for row in range(0, hessian.shape[0], d):
        for column in range(0, row, d):
            for a in range(d):
                for b in range(d):
                    term = sums[row + a, column + b]
                    sums[row + a, column + b] = 0.0
                    hessian[row + a, column + b] = hessian[column + a, row + b] = -term
                    hessian[row + a, row + b] += term
                    hessian[column + a, column + b] += term


@kernel
def slopes(logits: Stack, codes: Indices) -> tuple[Array, Array]:
    """Return the unweighted residuals and probabilities at (folds, classes, rows) of logits."""
    n_folds, K, n = logits.shape
    residuals = np.empty(logits.shape)
    proba = logits.copy()
    top = np.empty(n)
    total = np.empty(n)
    others = np.empty(n)
    for f in range(n_folds):
        _exponentiate(proba[f], codes, top, total, others)
        for j in range(n):
            total[j] = 1.0 / total[j]
        for k in range(K):
            line = proba[f, k]
            residual = residuals[f, k]
            for j in range(n):
                power = line[j]
                rest = others[j]
                line[j] = power * total[j]
                residual[j] = (-rest if codes[j] == k else power) * total[j]
    return residuals, proba


@kernel
def fold_gradients(
    X: Matrix,
    codes: Indices,
    weight: Vector,
    base_proba: Matrix,
    norms: Vector,
    holder: Labels,
    layer: Indices,
    fold: Indices,
    centre: Vector,
    coefs: Matrix,
    factors: Matrix,
    low: float,
    high: float,
) -> tuple[Array, Array]:
    """Return each fold's gradient of the training loss, and how far its curvature has drifted.

    `coefs` and the gradient have a line for each fold and class. Fold f leaves out row j where
    `holder[layer[f], j] == fold[f]`. The drift, (folds,), sums each row's squared whitened norm
    times the amount by which a weighted probability lies outside [low, high] × `base_proba`. It
    bounds the change in the Hessian, for the proof of convergence.
    """
    n = X.shape[0]
    (n_folds, K) = factors.shape
    d = coefs.shape[1]
    gradient = np.zeros((n_folds * K, padded(d, 8)))
    drift = np.zeros(n_folds)
    rows = np.ones((TILE, padded(d, 8)))
    columns = np.ones((padded(d, 8), TILE))
    values = np.zeros((_GROUP * K, TILE))
    scratch = np.zeros((4, TILE))
    all_rows = np.arange(n)
    bounds = np.zeros((2, K, TILE))
    for first in range(0, n, TILE):
        m = min(TILE, n - first)
        gather_weighted(X, weight, all_rows[first : first + m], centre, rows, columns)
        for k in range(K):
            proba = base_proba[k, first:]
            for j in range(m):
                bounds[0, k, j] = low * proba[j]
                bounds[1, k, j] = high * proba[j]
        per_row = codes[first : first + m], weight[first:], norms[first:], bounds
        for start in range(0, n_folds, _GROUP):
            stop = min(start + _GROUP, n_folds)
            logits = values[: (stop - start) * K]
            multiply(coefs[start * K : stop * K], columns, logits, False)
            for f in range(start, stop):
                lines = logits[(f - start) * K : (f - start + 1) * K]
                holders = holder[layer[f], first:]
                drift[f] += _to_residuals(lines, per_row, holders, fold[f], factors[f], scratch)
            multiply(logits[:, :m], rows, gradient[start * K : stop * K], True)
    return gradient[:, :d], drift


@subroutine
def _to_residuals(
    values: Array,
    per_row: tuple[Array, Array, Array, Array],
    holders: Array,
    fold: int,
    factors: Array,
    scratch: Array,
) -> float:
    """Turn one fold's logits into weighted residuals, in place, and return its drift.

    `values` is (classes, rows), and a row that the fold holds out gets zeros. The drift sums each
    training row's squared norm times how far its weighted probabilities lie outside `bounds`.
    """
    codes, weight, norms, bounds = per_row
    squares = scratch[0]
    total = scratch[1]
    others = scratch[2]
    multiple = scratch[3]
    _exponentiate(values, codes, squares, total, others)  # `squares` is only scratch here
    for j in range(codes.shape[0]):
        multiple[j] = factors[codes[j]]
    for j in range(codes.shape[0]):
        trains_on = 1.0 if holders[j] != fold else 0.0
        multiple[j] *= trains_on * weight[j] / total[j]
        squares[j] = trains_on * norms[j] * norms[j] if weight[j] > 0.0 else 0.0
    drift = 0.0
    for k in range(values.shape[0]):
        line = values[k]
        floor = bounds[0, k]
        ceiling = bounds[1, k]
        for j in range(codes.shape[0]):
            power = line[j]
            rest = others[j]
            under = floor[j] - multiple[j] * power
            over = multiple[j] * power - ceiling[j]
            outside = under if under > over else over
            drift += squares[j] * (outside if outside > 0.0 else 0.0)
            line[j] = multiple[j] * (-rest if codes[j] == k else power)
    return drift

"""Passes over a block of rows for any loss of one predictor: templates for `specialise`.

Row j has z_j = (x_j − centre, 1) and the linear predictor t = z_j·β. The trailing 1 is there when β
is longer than x: tiles start as ones, and loading a row leaves that column alone. `factors` is
(folds, 2): on the weights of the rows whose target is 0, and of the others. `shape` is a parameter
of the loss, such as Tweedie's power. A row's *residual* and *curvature* are its loss's first two
derivatives in t. *Base* values are those of the fit on all rows, and a *whitener* of its Hessian H
is a W with WWᵀ = H⁻¹.
"""

from typing import Any

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Labels, Matrix, Vector, subroutine
from fastcv.kernels.products import add_lower_product, multiply, padded, whiten
from fastcv.kernels.quadratic import add
from fastcv.kernels.tiles import TILE, gather_weighted, load_columns

# A loss's subroutines of t and the target y. They must be free of branches, to vectorise.
exponential: Any = None  # t -> e, the slow part that the other two share
value: Any = None  # t, y, e, shape -> the loss, up to a constant
derivatives: Any = None  # t, y, e, shape -> the first two in t: residual and curvature


def newton_terms(
    X: Matrix,
    target: Vector,
    weight: Vector,
    rows: Indices,
    starts: Indices,
    centre: Vector,
    coefs: Matrix,
    factors: Matrix,
    shape: float,
) -> tuple[Array, Array, Array]:
    """Return the loss, gradient and Hessian of each list of rows, at its own coefficients.

    List f is `rows[starts[f]:starts[f + 1]]`.
    """
    n_lists, q = coefs.shape
    width = padded(q, 8)
    loss = np.zeros(n_lists)
    gradient = np.zeros((n_lists, q))
    hessian = np.zeros((n_lists, q, q))
    # The residuals are row q of `weighted`, so the gradient is row q of `sums`.
    tile = np.ones((TILE, width))
    columns = np.ones((width, TILE))
    weighted = np.zeros((q + 1, TILE))
    sums = np.zeros((q + 1, width))
    predictors = np.zeros(TILE)
    targets = np.zeros(TILE)
    weights = np.zeros(TILE)
    curvatures = np.zeros(TILE)
    for f in range(n_lists):
        for first in range(starts[f], starts[f + 1], TILE):
            m = min(TILE, starts[f + 1] - first)
            gather_weighted(X, weight, rows[first : first + m], centre, tile, columns)
            for j in range(m):
                row = rows[first + j]
                predictors[j] = 0.0
                targets[j] = target[row]
                weights[j] = weight[row] * factors[f, 1 if target[row] > 0.0 else 0]
            for k in range(q):
                coefficient = coefs[f, k]
                for j in range(m):
                    predictors[j] += coefficient * columns[k, j]
            total = 0.0
            for j in range(m):
                e = exponential(predictors[j])
                residual, curvature = derivatives(predictors[j], targets[j], e, shape)
                weighted[q, j] = weights[j] * residual
                curvatures[j] = weights[j] * curvature
                total += weights[j] * value(predictors[j], targets[j], e, shape)
            loss[f] += total
            for k in range(q):
                for j in range(m):
                    weighted[k, j] = curvatures[j] * columns[k, j]
            add_lower_product(weighted[:, :m], tile, sums)
        for i in range(q):
            gradient[f, i] = sums[q, i]
            sums[q, i] = 0.0
            for k in range(i + 1):
                hessian[f, i, k] = hessian[f, k, i] = sums[i, k]
                sums[i, k] = 0.0
    return loss, gradient, hessian


def row_terms(
    X: Matrix,
    target: Vector,
    weight: Vector,
    centre: Vector,
    coef: Vector,
    whitener: Matrix,
    shape: float,
) -> tuple[Array, Array, Array, Array]:
    """Return each row's predictor, weighted residual, weighted curvature and norm |z·whitener|."""
    n = X.shape[0]
    q = coef.shape[0]
    predictors = np.zeros(n)
    norms = np.zeros(n)
    residuals = np.empty(n)
    curvatures = np.empty(n)
    tile = np.ones((q, TILE))
    whitened = np.zeros((q, TILE))
    for first in range(0, n, TILE):
        m = min(TILE, n - first)
        load_columns(X, first, m, centre, tile)
        whiten(whitener, tile, whitened)
        line = predictors[first:]
        squares = norms[first:]
        for k in range(q):
            coefficient = coef[k]
            for j in range(m):
                line[j] += coefficient * tile[k, j]
                squares[j] += whitened[k, j] * whitened[k, j]
    for j in range(n):
        predictor = predictors[j] if weight[j] > 0.0 else 0.0
        residual, curvature = derivatives(predictor, target[j], exponential(predictor), shape)
        residuals[j] = weight[j] * residual
        curvatures[j] = weight[j] * curvature
        norms[j] = np.sqrt(norms[j])
    return predictors, residuals, curvatures, norms


def slopes(predictors: Matrix, target: Vector, shape: float) -> tuple[Array, Array]:
    """Return the unweighted residual and curvature at (folds, rows) of predictors."""
    residuals = np.empty(predictors.shape)
    curvatures = np.empty(predictors.shape)
    for f in range(predictors.shape[0]):
        for j in range(predictors.shape[1]):
            t = predictors[f, j]
            residuals[f, j], curvatures[f, j] = derivatives(t, target[j], exponential(t), shape)
    return residuals, curvatures


def fold_gradients(
    X: Matrix,
    target: Vector,
    weight: Vector,
    base_curvature: Vector,
    norms: Vector,
    holder: Labels,
    layer: Indices,
    fold: Indices,
    centre: Vector,
    coefs: Matrix,
    factors: Matrix,
    low: float,
    high: float,
    shape: float,
) -> tuple[Array, Array]:
    """Return each fold's gradient of the training loss, and how far its curvature has drifted.

    Fold f leaves out row j where `holder[layer[f], j] == fold[f]`. The drift is the sum of the
    squared whitened norm times the amount by which a row's weighted curvature lies outside [low,
    high] × `base_curvature`. It bounds the change in the Hessian, for the proof of convergence.
    """
    n = X.shape[0]
    (n_folds, q) = coefs.shape
    per_fold = (layer, fold, factors)
    gradient = np.zeros((n_folds, padded(q, 8)))
    drift = np.zeros(n_folds)
    rows = np.ones((TILE, padded(q, 8)))
    columns = np.ones((padded(q, 8), TILE))
    values = np.zeros((n_folds, TILE))
    exponentials = np.zeros(TILE)
    all_rows = np.arange(n)
    for first in range(0, n, TILE):
        m = min(TILE, n - first)
        gather_weighted(X, weight, all_rows[first : first + m], centre, rows, columns)
        multiply(coefs, columns, values, False)
        per_row = target[first : first + m], weight[first:], base_curvature[first:], norms[first:]
        _to_residuals(
            values, exponentials, per_row, holder, first, per_fold, (low, high, shape), drift
        )
        multiply(values[:, :m], rows, gradient, True)
    return gradient[:, :q], drift


def sparse_fold_gradients(
    X: Matrix,
    target: Vector,
    weight: Vector,
    base_curvature: Vector,
    norms: Vector,
    holder: Labels,
    layer: Indices,
    fold: Indices,
    centre: Vector,
    coefs: Matrix,
    factors: Matrix,
    low: float,
    high: float,
    shape: float,
) -> tuple[Array, Array]:
    """Return each fold's training gradient and drift in curvature, where most of z is zero.

    The arguments and results are those of `fold_gradients`. This takes a row at a time, skips its
    zeros, and vectorises over the folds.
    """
    n_folds, q = coefs.shape
    by_column = np.zeros((q + 1, n_folds))
    gradient = np.zeros((q + 1, n_folds))
    by_stratum = np.zeros((2, n_folds))
    drift = np.zeros(n_folds)
    line = np.zeros(n_folds)
    exponentials = np.zeros(n_folds)
    trains_on = np.zeros(n_folds)
    positions = np.zeros(q + 4, np.int64)
    entries = np.zeros(q + 4)
    for f in range(n_folds):
        by_stratum[0, f] = factors[f, 0]
        by_stratum[1, f] = factors[f, 1]
        for k in range(q):
            by_column[k, f] = coefs[f, k]
    for j in range(X.shape[0]):
        if weight[j] > 0.0:
            count = _nonzeros(X[j], centre, q, positions, entries)
            _combine(by_column, positions[:count], entries, line)
            for f in range(n_folds):
                trains_on[f] = 1.0 if holder[layer[f], j] != fold[f] else 0.0
            band = low * base_curvature[j], high * base_curvature[j]
            row = target[j], weight[j], norms[j] * norms[j], shape
            _row_residuals(
                line,
                exponentials,
                trains_on,
                by_stratum[1 if target[j] > 0 else 0],
                row,
                band,
                drift,
            )
            _scatter(gradient, positions[:count], entries, line)
    return gradient[:q].T, drift


@subroutine
def _nonzeros(x: Array, centre: Array, q: int, positions: Array, entries: Array) -> int:
    """Write the non-zero entries of one row's z and their positions, and return their number.

    The list is padded to a multiple of 4 with zeros, at the spare position q, for `_combine`.
    """
    count = 0
    for k in range(len(x)):
        if x[k] != centre[k]:
            positions[count] = k
            entries[count] = x[k] - centre[k]
            count += 1
    positions[count] = len(x)
    entries[count] = 1.0
    count += q > len(x)
    while count % 4:
        positions[count] = q
        entries[count] = 0.0
        count += 1
    return count


@subroutine
def _combine(table: Array, positions: Array, entries: Array, line: Array) -> None:
    """Set `line` to Σ_i entries[i] × table[positions[i]], four terms at a time.

    With a table of (coefficients, folds), that is one sparse row's predictor in every fold.
    """
    for f in range(len(line)):
        line[f] = 0.0
    for i in range(0, len(positions), 4):
        a = table[positions[i]]
        b = table[positions[i + 1]]
        c = table[positions[i + 2]]
        d = table[positions[i + 3]]
        s = entries[i]
        t = entries[i + 1]
        u = entries[i + 2]
        v = entries[i + 3]
        for f in range(len(line)):
            line[f] += s * a[f] + t * b[f] + u * c[f] + v * d[f]


@subroutine
def _scatter(table: Array, positions: Array, entries: Array, line: Array) -> None:
    """Add entries[i] × `line` to table[positions[i]], for each i.

    With one sparse row's residual in every fold, that adds the row to all their gradients.
    """
    for i in range(len(positions)):
        if entries[i] != 0.0:
            add(table[positions[i]], entries[i], line)


@subroutine
def _row_residuals(
    line: Array,
    exponentials: Array,
    trains_on: Array,
    factors: Array,
    row: Any,
    band: Any,
    drift: Array,
) -> None:
    """Turn one row's predictors in all folds into weighted residuals, and add to their drift.

    `line` is changed in place, and is 0 for a fold that holds the row out. The drift gains the
    row's squared whitened norm times how far its weighted curvature lies outside `band`.
    """
    target, weight, squared_norm, shape = row
    for f in range(len(line)):
        exponentials[f] = exponential(line[f])
    for f in range(len(line)):
        residual, curvature = derivatives(line[f], target, exponentials[f], shape)
        scaled = weight * factors[f]
        line[f] = trains_on[f] * scaled * residual
        under = band[0] - scaled * curvature
        over = scaled * curvature - band[1]
        outside = under if under > over else over
        drift[f] += trains_on[f] * squared_norm * (outside if outside > 0.0 else 0.0)


@subroutine
def _to_residuals(
    values: Array,
    exponentials: Array,
    per_row: tuple[Array, Array, Array, Array],
    holder: Array,
    first: int,
    per_fold: tuple[Array, Array, Array],
    scalars: tuple[float, float, float],
    drift: Array,
) -> None:
    """Turn a tile of (folds, rows) predictors into weighted residuals, and add to the drift.

    `values` is changed in place, and is 0 where a fold holds a row out. A fold's drift gains each
    training row's squared whitened norm times how far its weighted curvature lies outside [low,
    high] × that at the base.
    """
    (target, weight, base_curvature, norms) = per_row
    (layer, fold, factors) = per_fold
    low, high, shape = scalars
    for f in range(values.shape[0]):
        line = values[f]
        holders = holder[layer[f], first:]
        this_fold = fold[f]
        total = 0.0
        on_zero = factors[f, 0]
        on_others = factors[f, 1]
        for j in range(target.shape[0]):  # apart, so that the processor overlaps more rows
            exponentials[j] = exponential(line[j])
        for j in range(target.shape[0]):
            residual, curvature = derivatives(line[j], target[j], exponentials[j], shape)
            trains_on = 1.0 if holders[j] != this_fold else 0.0
            scaled = weight[j] * (on_others if target[j] > 0.0 else on_zero)
            line[j] = trains_on * scaled * residual
            under = low * base_curvature[j] - scaled * curvature
            over = scaled * curvature - high * base_curvature[j]
            outside = under if under > over else over
            total += trains_on * norms[j] * norms[j] * outside if outside > 0.0 else 0.0
        drift[f] += total

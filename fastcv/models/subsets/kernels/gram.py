"""Solves G β = b on subsets of the columns, and predicts (z − centre)·β + offset on held-out rows.

G is a fold's Gram matrix of centred columns, with any penalty on its diagonal. W is the triangle
with W Wᵀ = G⁻¹, and a row's leverage is h = |Wᵀz|². A column's *size* bounds the terms that its
entry of the diagonal is summed from. The *inflation* is Σ size × (G⁻¹)_jj over the columns, which
is at least the condition number of G, with unit diagonal, over the number of columns.

Adding or dropping one column is a *sweep*. It changes each prediction by u γ and each leverage by
κ u², for a vector u over the rows and two numbers. docs/methods/subsets.md derives them.
"""

from typing import Annotated, NamedTuple

import numpy as np

from fastcv.arrays import EPS, Array
from fastcv.kernels.compiler import (
    Indices,
    Matrix,
    Stack,
    allocating,
    kernel,
    numba_type_of,
    subroutine,
)
from fastcv.kernels.products import BLOCK_ROWS, multiply, padded, whiten
from fastcv.kernels.quadratic import add, dot, factor
from fastcv.kernels.subsets import (
    Columns,
    FoldColumns,
    add_weighted_gram,
    held_out_rows,
    invert_factor,
    mirror,
    read_block,
    read_column,
    training_rows,
    transposed,
)
from fastcv.kernels.tiles import TILE
from fastcv.kernels.vector_math import from_ordered_bits, ordered_bits

LISTED, ADDED, DROPPED = range(3)
"""How `solve_subsets` reads its subsets."""
# On random and on nearly collinear columns, true errors reached about the bare estimate.
_ROUNDING = 4 * EPS
# The candidates of a sweep are taken so many at a time, which keeps their rows in cache.
_CANDIDATES = 48


class FoldSystems(NamedTuple):
    """What each fold's equations need of every column. Each array has a line for each fold."""

    grams: Stack
    """(folds, columns, columns), or empty if the entries are to be summed from the rows."""
    means: Stack
    """(folds, classes or 1, columns): what is subtracted from a training row of each class."""
    centre: Matrix
    """(folds, columns): what is subtracted from a held-out row."""
    diagonal: Matrix
    """(folds, columns): that of G."""
    sizes: Matrix
    """(folds, columns)."""
    right_sides: Stack
    """(folds, outputs, columns): b."""
    right_sizes: Matrix
    """(folds, outputs): b_j is rounded by ε √size_j times this."""
    offsets: Matrix
    """(folds, outputs)."""
    units: Matrix
    """(folds, outputs): what an output's error is divided by."""


Systems = Annotated[FoldSystems, numba_type_of(FoldSystems)]


class _Fit(NamedTuple):
    """The solution on one subset and fold. The arrays over held-out rows are `padded`."""

    whitener: Array
    """W, (columns, columns)."""
    whitened_rows: Array
    """Wᵀz for each held-out row, (columns, rows)."""
    whitened_sides: Array
    """Wᵀb, (outputs, columns)."""
    slopes: Array
    """β, (outputs, columns)."""
    slope_sizes: Array
    """(outputs,): √Σ size β²."""
    values: Array
    """(outputs, rows)."""
    leverage: Array
    inflation: float
    trace: float
    """Of the sizes."""
    inverse_trace: float


class _Results(NamedTuple):
    """The arrays that `solve_subsets` returns, which documents them, and its `truth`."""

    truth: Array
    values: Array
    leverage: Array
    products: Array
    diagnostics: Array


@kernel
def solve_subsets(
    data: Columns,
    systems: Systems,
    folds: Indices,
    base: Indices,
    columns: Indices,
    starts: Indices,
    kind: int,
    shrinkage: float,
    wants_leverage: bool,
    wants_products: bool,
    truth: Matrix,
) -> tuple[Array, Array, Array, Array, Array, float]:
    """Solve each subset on each of some consecutive folds.

    `LISTED` subsets are `columns` cut at `starts`. Otherwise each is `base` with one of `columns`
    `ADDED` or `DROPPED`. With a `shrinkage` s, a listed subset's matrix is (1 − s) G + s I times
    the mean of G's diagonal. `truth` is empty, or (outputs, held-out rows of these folds).

    Returns
    -------
    values : (subsets, outputs, held-out rows)
        With a `truth`, each fold's sum of squared errors instead: (subsets, outputs, folds).
    leverage : (subsets, held-out rows), or empty unless it is wanted
    products : (subsets, folds, outputs, outputs), or empty unless they are wanted
        bᵀG⁻¹b for each pair of outputs.
    diagnostics : (subsets, folds, 3)
        The estimate of the largest error, the inflation, and a bound on G's condition number.
    slopes : (outputs, columns)
        Of the last listed subset on the last fold.
    slope_error : float
    """
    n_subsets = len(starts) - 1
    n_outputs = systems.offsets.shape[1]
    first_entry = data.test_starts[folds[0]]
    n_entries = data.test_starts[folds[-1] + 1] - first_entry
    results = _Results(
        truth,
        np.empty((n_subsets, n_outputs, len(folds) if len(truth) else n_entries)),
        np.empty((n_subsets if wants_leverage else 0, n_entries)),
        np.empty((n_subsets if wants_products else 0, len(folds), n_outputs, n_outputs)),
        np.empty((n_subsets, len(folds), 3)),
    )
    slopes = np.zeros((n_outputs, 0))
    slope_error = 0.0
    no_change = np.zeros(n_outputs)
    for f in range(len(folds)):
        fold = folds[f]
        train, weights = _rows_for_grams(data, systems, fold)
        cell = (f, data.test_starts[fold] - first_entry, len(held_out_rows(data, fold)))
        for s in range(n_subsets if kind == LISTED else 1):
            subset = columns[starts[s] : starts[s + 1]] if kind == LISTED else base
            fit = _fit(data, systems, fold, subset, train, weights, shrinkage)
            if kind == ADDED:
                _add_each(results, cell, fit, data, systems, fold, base, columns, train, weights)
            elif kind == DROPPED:
                _drop_each(results, cell, fit, systems, fold, base, columns)
            else:
                size = _write(results, s, cell, fit, systems, fold, fit.leverage, no_change, 0.0)
                slopes = fit.slopes
                slope_error = _ROUNDING * np.sqrt(fit.inflation * fit.inverse_trace) * size
    _, values, leverage, products, diagnostics = results
    return values, leverage, products, diagnostics, slopes, slope_error


@kernel
def subset_grams(data: Columns, systems: Systems, fold: int, columns: Indices, size: int) -> Array:
    """Return one fold's G for subsets of `size` columns each, end to end: (subsets, size, size)."""
    train, weights = _rows_for_grams(data, systems, fold)
    result = np.empty((len(columns) // size, size, size))
    for s in range(len(result)):
        G = _gram(data, systems, fold, columns[s * size : (s + 1) * size], train, weights)
        for a in range(size):
            for b in range(size):
                result[s, a, b] = G[a, b]
    return result


@allocating
def _rows_for_grams(data: FoldColumns, systems: FoldSystems, fold: int) -> tuple[Array, Array]:
    """Return the fold's training rows and their weights, or none if its G is at hand."""
    if len(systems.grams):
        return np.empty(0, np.int64), np.empty(0)
    return training_rows(data, fold)


@allocating
def _centred_block(
    data: FoldColumns, systems: FoldSystems, fold: int, columns: Array, train: Array
) -> Array:
    """Return training rows less their classes' means, as a `padded` (columns, rows)."""
    block = read_block(data, fold, columns, train, 0)
    means = systems.means[fold]
    for a in range(len(columns)):
        z = block[a]
        column = columns[a]
        if len(means) == 1:
            mean = means[0, column]
            for i in range(len(train)):
                z[i] -= mean
        else:
            for i in range(len(train)):
                z[i] -= means[data.codes[train[i]], column]
    return block


@allocating
def _gram(
    data: FoldColumns, systems: FoldSystems, fold: int, columns: Array, train: Array, weights: Array
) -> Array:
    """Return G on these columns, with `padded` rows."""
    size = len(columns)
    G = np.zeros((size, padded(size, 8)))
    if len(systems.grams):
        for a in range(size):
            source = systems.grams[fold, columns[a]]
            for b in range(size):
                G[a, b] = source[np.uint64(columns[b])]
    else:
        work = np.empty((size, TILE))
        for first in range(0, len(train), TILE):
            block = _centred_block(data, systems, fold, columns, train[first : first + TILE])
            add_weighted_gram(block, weights[first : first + TILE], transposed(block), work, G)
        mirror(G, size)
    for a in range(size):
        G[a, a] = systems.diagonal[fold, columns[a]]
    return G


@allocating
def _cross_gram(
    data: FoldColumns,
    systems: FoldSystems,
    fold: int,
    base: Array,
    others: Array,
    train: Array,
    weights: Array,
) -> Array:
    """Return G between two lists of columns, (others, base), with `padded` rows."""
    cross = np.zeros((len(others), padded(len(base), 8)))
    if len(systems.grams):
        for j in range(len(others)):
            source = systems.grams[fold, others[j]]
            for a in range(len(base)):
                cross[j, a] = source[np.uint64(base[a])]
    elif len(base):
        weighted = _centred_block(data, systems, fold, base, train)
        for a in range(len(base)):
            for i in range(len(weights)):
                weighted[a, i] *= weights[i]
        weighted_rows = transposed(weighted)
        for first in range(0, len(others), _CANDIDATES):
            chosen = others[first : first + _CANDIDATES]
            block = _centred_block(data, systems, fold, chosen, train)
            multiply(block[: len(chosen)], weighted_rows, cross[first : first + len(chosen)], False)
    return cross


@allocating
def _fit(
    data: FoldColumns,
    systems: FoldSystems,
    fold: int,
    columns: Array,
    train: Array,
    weights: Array,
    shrinkage: float,
) -> _Fit:
    """Solve one subset on one fold, and predict its held-out rows."""
    size = len(columns)
    G = _gram(data, systems, fold, columns, train, weights)
    sizes = np.zeros(G.shape[1])
    for a in range(size):
        sizes[a] = systems.sizes[fold, columns[a]]
    if shrinkage > 0.0:
        _shrink(G, sizes, shrinkage)
    R = np.empty(G.shape)
    factor(G, np.arange(size), size, 0.0, R, np.zeros(1, np.int64))
    whitener = np.zeros(G.shape)
    invert_factor(R, size, whitener)
    inflation = 0.0
    trace = 0.0
    inverse_trace = 0.0
    for a in range(size):
        inverse_entry = dot(whitener[a], whitener[a])
        inflation += sizes[a] * inverse_entry
        trace += sizes[a]
        inverse_trace += inverse_entry

    test = held_out_rows(data, fold)
    Z = np.zeros((size, padded(len(test), 8)))
    for a in range(size):
        read_column(data, fold, columns[a], test, systems.centre[fold, columns[a]], Z[a])
    whitened_rows = np.empty(Z.shape)
    whiten(whitener, Z, whitened_rows)
    leverage = np.zeros(Z.shape[1])
    for a in range(size):
        for i in range(len(leverage)):
            leverage[i] += whitened_rows[a, i] ** 2

    n_outputs = systems.offsets.shape[1]
    whitened_sides = np.zeros((n_outputs, G.shape[1]))
    slopes = np.empty((n_outputs, size))
    slope_sizes = np.zeros(n_outputs)
    values = np.empty((n_outputs, Z.shape[1]))
    for o in range(n_outputs):
        for a in range(size):
            add(whitened_sides[o], systems.right_sides[fold, o, columns[a]], whitener[a])
        for i in range(Z.shape[1]):
            values[o, i] = systems.offsets[fold, o]
        for a in range(size):
            slopes[o, a] = dot(whitener[a], whitened_sides[o])
            slope_sizes[o] += sizes[a] * slopes[o, a] ** 2
            add(values[o], whitened_sides[o, a], whitened_rows[a])
        slope_sizes[o] = np.sqrt(slope_sizes[o])
    return _Fit(
        whitener,
        whitened_rows,
        whitened_sides,
        slopes,
        slope_sizes,
        values,
        leverage,
        inflation,
        trace,
        inverse_trace,
    )


@subroutine
def _shrink(G: Array, sizes: Array, shrinkage: float) -> None:
    """Move G, in place, that part of the way to the mean of its diagonal times the identity."""
    mean_entry = 0.0
    mean_size = 0.0
    for a in range(len(G)):
        mean_entry += G[a, a] / len(G)
        mean_size += sizes[a] / len(G)
    for a in range(len(G)):
        for b in range(len(G)):
            G[a, b] *= 1.0 - shrinkage
        G[a, a] += shrinkage * mean_entry
        sizes[a] = (1.0 - shrinkage) * sizes[a] + shrinkage * mean_size


@allocating
def _add_each(
    results: _Results,
    cell: tuple[int, int, int],
    fit: _Fit,
    data: FoldColumns,
    systems: FoldSystems,
    fold: int,
    base: Array,
    candidates: Array,
    train: Array,
    weights: Array,
) -> None:
    """Write the results of the base with each candidate column added.

    For the column's entries g of G, t = Wᵀg, and its regression on the base has the slopes v = W t.
    u is its residual on the held-out rows, κ = 1 / (G_jj − |t|²), and γ = κ (b_j − t·Wᵀb).
    """
    size = len(base)
    test = held_out_rows(data, fold)
    cross = _cross_gram(data, systems, fold, base, candidates, train, weights)
    negated_t = np.zeros((_CANDIDATES, cross.shape[1]))
    residuals = np.zeros((_CANDIDATES, len(fit.leverage)))
    gamma = np.empty(len(fit.values))
    slope_sizes = np.empty(len(fit.values))
    for first in range(0, len(candidates), _CANDIDATES):
        count = min(_CANDIDATES, len(candidates) - first)
        multiply(cross[first : first + count, :size], fit.whitener, negated_t[:count], False)
        for j in range(count):
            column = candidates[first + j]
            read_column(data, fold, column, test, systems.centre[fold, column], residuals[j])
            for a in range(size):
                negated_t[j, a] = -negated_t[j, a]
        multiply(negated_t[:count, :size], fit.whitened_rows, residuals[:count], True)
        for j in range(count):
            column = candidates[first + j]
            minus_t = negated_t[j]
            kappa = 1.0 / max(systems.diagonal[fold, column] - dot(minus_t, minus_t), 0.0)
            # The new row of W is (−v, 1) √κ.
            square = 1.0
            sized_square = systems.sizes[fold, column]
            for a in range(size):
                v = dot(minus_t, fit.whitener[a])
                square += v * v
                sized_square += systems.sizes[fold, base[a]] * v * v
            for o in range(len(gamma)):
                right_side = systems.right_sides[fold, o, column]
                gamma[o] = kappa * (right_side + dot(minus_t, fit.whitened_sides[o]))
                slope_sizes[o] = fit.slope_sizes[o] + abs(gamma[o]) * np.sqrt(sized_square)
            larger = _Fit(
                fit.whitener,
                fit.whitened_rows,
                fit.whitened_sides,
                fit.slopes,
                slope_sizes,
                fit.values,
                fit.leverage,
                fit.inflation + kappa * sized_square,
                fit.trace + systems.sizes[fold, column],
                fit.inverse_trace + kappa * square,
            )
            _write(results, first + j, cell, larger, systems, fold, residuals[j], gamma, kappa)


@allocating
def _drop_each(
    results: _Results,
    cell: tuple[int, int, int],
    fit: _Fit,
    systems: FoldSystems,
    fold: int,
    base: Array,
    candidates: Array,
) -> None:
    """Write the results of the base with each of the increasing candidate columns dropped.

    u is entry j of G⁻¹z for each held-out row z, κ = −1 / (G⁻¹)_jj, and γ = κ β_j. The rounding is
    that of the base.
    """
    size = len(base)
    solved_rows = np.empty((BLOCK_ROWS, len(fit.leverage)))
    gamma = np.empty(len(fit.values))
    s = 0
    for first in range(0, size, BLOCK_ROWS):
        stop = min(first + BLOCK_ROWS, size)
        if s == len(candidates) or candidates[s] > base[stop - 1]:
            continue
        triangle = fit.whitener[first:stop, first:size]
        multiply(triangle, fit.whitened_rows[first:], solved_rows[: stop - first], False)
        for a in range(first, stop):
            if s == len(candidates) or candidates[s] != base[a]:
                continue
            kappa = -1.0 / dot(fit.whitener[a], fit.whitener[a])
            for o in range(len(gamma)):
                gamma[o] = kappa * fit.slopes[o, a]
            _write(results, s, cell, fit, systems, fold, solved_rows[a - first], gamma, kappa)
            if fit.trace == systems.sizes[fold, base[a]]:  # only constants are left
                results.diagnostics[s, cell[0], 0] = np.nan
            s += 1


@subroutine
def _write(
    results: _Results,
    subset: int,
    cell: tuple[int, int, int],
    fit: _Fit,
    systems: FoldSystems,
    fold: int,
    u: Array,
    gamma: Array,
    kappa: float,
) -> float:
    """Write one subset's results on one fold: those of `fit` after a sweep, unless `kappa` is 0.

    `cell` has the fold's position among those that are solved, that of its first held-out row, and
    their number. Return the largest size of an output's equations, by which they are rounded.
    """
    f, first, n_test = cell
    n_outputs = len(gamma)
    for o in range(n_outputs):
        unchanged = fit.values[o]
        change = gamma[o]
        if len(results.truth):
            truth = results.truth[o, first : first + n_test]
            total = 0.0
            for i in range(n_test):
                total += (truth[i] - unchanged[i] - change * u[i]) ** 2
            results.values[subset, o, f] = total
        else:
            values = results.values[subset, o, first : first + n_test]
            for i in range(n_test):
                values[i] = unchanged[i] + change * u[i]
    if len(results.leverage):
        leverage = results.leverage[subset, first : first + n_test]
        for i in range(n_test):
            leverage[i] = fit.leverage[i] + kappa * u[i] ** 2
    if len(results.products):
        for o in range(n_outputs):
            for other in range(n_outputs):
                product = dot(fit.whitened_sides[o], fit.whitened_sides[other])
                if kappa != 0.0:
                    product += gamma[o] * gamma[other] / kappa
                results.products[subset, f, o, other] = product

    growth = max(kappa, 0.0)
    largest_bits = ordered_bits(0.0)
    for i in range(n_test):
        largest_bits = max(largest_bits, ordered_bits(fit.leverage[i] + growth * u[i] ** 2))
    sensitivity = np.sqrt(fit.inflation * from_ordered_bits(largest_bits))
    error = 0.0
    largest_size = 0.0
    for o in range(n_outputs):
        size = fit.slope_sizes[o] + systems.right_sizes[fold, o]
        of_products = fit.slope_sizes[o] if len(results.products) else 0.0
        error = max(_ROUNDING * (sensitivity + of_products) * size / systems.units[fold, o], error)
        largest_size = max(largest_size, size)
    # With only constant columns, scikit-learn fails or divides by rounding errors.
    results.diagnostics[subset, f, 0] = error if fit.trace > 0.0 else np.nan
    results.diagnostics[subset, f, 1] = fit.inflation
    results.diagnostics[subset, f, 2] = fit.trace * fit.inverse_trace
    return largest_size

"""Passes in single precision over the *remainder* of the logistic loss's gradient.

A step from the *base*, the fit on all rows, *moves* a row's logits. The row's remainder is the
change in its residuals, less the part that is linear in those moves. With x_k the move of logit k
less that of the row's likeliest class, p its probabilities at the base, and

    φ(x) = e^x − 1 − x        b = Σ p_k x_k        S = Σ p_k φ(x_k)

it is p_k [φ(x_k) − S − (x_k − b)(b + S)] / (1 + b + S), in which nothing of first order cancels.
`logistic/single.py` prepares the arguments, and bounds the rounding of these very operations.

Each lane of a vector is a fold. A *set* is the folds of one vector, and a *group* is the sets that
go through a tile together. The passes share these arguments and results:

- `terms`: a line for each row. See `_WEIGHT` and the other columns.
- `holder`: (layers, rows), the number of the fold that holds out each row in each repeat.
- `folds`: (sets, lanes) of fold numbers. `layers` has the range of each set's lines in `holder`.
- `steps`: (groups, width of z, the group's sets × predictors × lanes). The gradient is like it.
- The *spread*, (sets, lanes): how far any training row's logits move apart.
- The *size*, (sets, lanes): the sum over the training rows of S (φ, for two classes) times `_SIZE`.
"""

import math
from typing import Annotated, Any

import numpy as np
from numba import types

from fastcv.arrays import Array
from fastcv.kernels.compiler import (
    Indices,
    Labels,
    Matrix,
    Matrix32,
    Vector,
    kernel,
    subroutine,
)
from fastcv.kernels.lanes import (
    LANES,
    add_to_doubles,
    any_above,
    if_positive,
    larger,
    load,
    minus,
    multiply_add,
    over,
    plus,
    smaller,
    store,
    times,
    zero_where,
    zeros,
)
from fastcv.kernels.products import multiply

Vector32 = Annotated[Array, types.Array(types.float32, 1, "C", readonly=True)]
Stack32 = Annotated[Array, types.Array(types.float32, 3, "C", readonly=True)]
Output32 = Annotated[Array, types.Array(types.float32, 2, "C")]

SUMMED_ROWS = 48
"""Rows that are summed in single precision. More would be a little quicker, and round more."""
SPARSE_SETS = 4
"""The sets in a group of the sparse pass, which share the cost of finding a row's entries."""
MAX_SERIES = 0.5
"""Up to this |x|, the series of φ is cut where its next term is below the rounding."""
_SERIES = tuple(1 / math.factorial(k) for k in range(8, 1, -1))
# A larger x is halved so often, which brings it into the series' range from 16.
_HALVINGS = 5
# Entries of Z that stay in the cache of one core (256 kB).
_WINDOW_ENTRIES = 2**16

# The columns of `terms`. For two classes the weight is the curvature, and there is one probability:
# the smaller. The row's sign is then such that its logit is not positive.
_WEIGHT = 0
_SIZE = 1
_LIKELIEST = 2
_PROBABILITIES = 3


@kernel
def scale_rows(
    X: Matrix, signs: Vector, centre: Vector, scales: Vector, factors: Vector, Z: Output32
) -> tuple[Array, Array]:
    """Write each row's sign × (x − centre, 1) × scales into Z, and return two of its norms.

    They are Σ |entry| and √(Σ factor × entry²). A row whose sign is 0 gets zeros, unread.
    """
    n_columns = X.shape[1]
    sums = np.zeros(X.shape[0])
    roots = np.zeros(X.shape[0])
    for j in range(X.shape[0]):
        sign = signs[j]
        if sign == 0.0:
            for k in range(Z.shape[1]):
                Z[j, k] = 0.0
        else:
            total = 0.0
            squares = 0.0
            for k in range(n_columns):
                entry = (X[j, k] - centre[k]) * scales[k]
                Z[j, k] = sign * entry
                total += abs(entry)
                squares += factors[k] * entry * entry
            if len(scales) > n_columns:
                intercept = float(scales[n_columns])
                Z[j, n_columns] = sign * intercept
                total += intercept
                squares += float(factors[n_columns]) * intercept * intercept
            sums[j] = total
            roots[j] = np.sqrt(squares)
    return sums, roots


@kernel
def dense_pass(
    Z: Matrix32,
    terms: Matrix32,
    holder: Labels,
    folds: Labels,
    layers: Labels,
    steps: Stack32,
    start: int,
    stop: int,
) -> tuple[Array, Array, Array]:
    """Return Σ z × remainder over each fold's training rows in a range, the spread and the size."""
    n_groups, width, n_lines = steps.shape
    n_predictors = terms.shape[1] - _PROBABILITIES
    n_sets = len(folds) // n_groups
    gradient = np.zeros(steps.shape)
    spread = np.zeros(folds.shape, np.float32)
    size = np.zeros(folds.shape)
    table = np.zeros((width, n_lines), np.float32)
    values = np.zeros((SUMMED_ROWS, n_lines), np.float32)
    recent = np.zeros((width, n_lines), np.float32)
    excesses = np.zeros((n_predictors, LANES), np.float32)
    for group in range(n_groups):
        _copy(steps[group], table)
        sums = gradient[group]
        for first in range(start, stop, SUMMED_ROWS):
            rows = Z[first : min(first + SUMMED_ROWS, stop)]
            tile = values[: len(rows)]
            multiply(rows, table, tile, False)
            for position in range(n_sets):
                place = (first, group * n_sets + position, position * n_predictors * LANES)
                if n_predictors == 1:
                    _two_classes(tile, terms, holder, folds, layers, place, spread, size)
                else:
                    _many_classes(tile, terms, holder, folds, layers, place, spread, size, excesses)
            multiply(rows.T, tile, recent, False)
            for k in range(width):
                for line in range(0, n_lines, LANES):
                    add_to_doubles(sums, k, line, load(recent, k, line), 1.0)
    return gradient, spread, size


@kernel
def sparse_pass(
    starts: Indices,
    columns: Indices,
    entries: Vector32,
    terms: Matrix32,
    holder: Labels,
    folds: Labels,
    layers: Labels,
    steps: Stack32,
    start: int,
    stop: int,
) -> tuple[Array, Array, Array]:
    """Return what `dense_pass` does, for two classes and compressed rows.

    Row j has the `entries` from `starts[j]` to `starts[j + 1]`, in those `columns`.
    """
    n_groups, width, n_lines = steps.shape
    gradient = np.zeros(steps.shape)
    spread = np.zeros(folds.shape, np.float32)
    size = np.zeros(folds.shape)
    table = np.zeros((width, n_lines), np.float32)
    values = np.zeros((SUMMED_ROWS, n_lines), np.float32)
    recent = np.zeros((width, n_lines), np.float32)
    n_recent = np.zeros(width, np.int64)
    for group in range(n_groups):
        _copy(steps[group], table)
        sums = gradient[group]
        for first in range(start, stop, SUMMED_ROWS):
            tile = values[: min(SUMMED_ROWS, stop - first)]
            _sparse_moves(starts[first:], columns, entries, table, tile)
            for position in range(SPARSE_SETS):
                place = (first, group * SPARSE_SETS + position, position * LANES)
                _two_classes(tile, terms, holder, folds, layers, place, spread, size)
            _scatter(starts[first:], columns, entries, tile, recent, n_recent, sums)
        for column in range(width):
            _flush(recent, n_recent, column, sums)
    return gradient, spread, size


@kernel
def sparse_cubes(
    starts: Indices,
    columns: Indices,
    entries: Vector32,
    third_derivatives: Vector32,
    steps: Stack32,
    start: int,
    stop: int,
) -> tuple[Array, Array]:
    """Return Σ third derivative × move³ over a range of compressed rows, and the largest move².

    Both are (groups, the group's sets × lanes). No row is held out.
    """
    n_groups, width, n_lines = steps.shape
    sums = np.zeros((n_groups, n_lines))
    squares = np.zeros((n_groups, n_lines), np.float32)
    table = np.zeros((width, n_lines), np.float32)
    values = np.zeros((SUMMED_ROWS, n_lines), np.float32)
    for group in range(n_groups):
        _copy(steps[group], table)
        for first in range(start, stop, SUMMED_ROWS):
            tile = values[: min(SUMMED_ROWS, stop - first)]
            _sparse_moves(starts[first:], columns, entries, table, tile)
            third = third_derivatives[first:]
            for line in range(0, n_lines, 2 * LANES):  # two at once, so that their waits overlap
                left_sum = zeros()
                right_sum = zeros()
                left_top = load(squares, group, line)
                right_top = load(squares, group, line + LANES)
                for j in range(len(tile)):
                    left = load(tile, j, line)
                    right = load(tile, j, line + LANES)
                    left_square = times(left, left)
                    right_square = times(right, right)
                    left_top = larger(left_top, left_square)
                    right_top = larger(right_top, right_square)
                    left_sum = multiply_add(times(left, third[j]), left_square, left_sum)
                    right_sum = multiply_add(times(right, third[j]), right_square, right_sum)
                add_to_doubles(sums, group, line, left_sum, 1.0)
                add_to_doubles(sums, group, line + LANES, right_sum, 1.0)
                store(squares, group, line, left_top)
                store(squares, group, line + LANES, right_top)
    return sums, squares


@kernel
def listed_terms(
    Z: Matrix32, terms: Matrix32, residuals: Vector, rows: Indices, starts: Indices
) -> tuple[Array, Array]:
    """Return Σ residual × z and the lower half of Σ curvature × zzᵀ, for each list of rows.

    It is for two classes. List f is `rows[starts[f]:starts[f + 1]]`. The last axis of both results
    is padded with numbers of no meaning, for which Z needs `LANES` spare rows.
    """
    width = Z.shape[1]
    n_lines = (width + LANES - 1) // LANES * LANES
    gradients = np.zeros((len(starts) - 1, n_lines))
    hessians = np.zeros((len(starts) - 1, width, n_lines))
    tile = np.zeros((SUMMED_ROWS, n_lines), np.float32)
    weighted = np.zeros((SUMMED_ROWS, n_lines), np.float32)
    recent = np.zeros((width, n_lines), np.float32)
    # The lists advance together through windows of Z, so that each row is loaded from memory once.
    n_windows = 1 + Z.size // _WINDOW_ENTRIES
    cursors = starts[:-1].copy()
    for window in range(1, n_windows + 1):
        stop = len(Z) * window // n_windows
        for f in range(len(cursors)):
            while cursors[f] < starts[f + 1] and rows[cursors[f]] < stop:
                listed = rows[cursors[f] : min(cursors[f] + SUMMED_ROWS, starts[f + 1])]
                cursors[f] += len(listed)
                for j in range(len(listed)):
                    curvature = terms[listed[j], _WEIGHT]
                    for line in range(0, n_lines, LANES):
                        z = load(Z, listed[j], line)
                        store(tile, j, line, z)
                        store(weighted, j, line, times(z, curvature))
                for j in range(len(listed)):
                    residual = residuals[listed[j]]
                    for line in range(0, n_lines, LANES):
                        add_to_doubles(gradients, f, line, load(tile, j, line), residual)
                _add_lower_half(tile[: len(listed), :width], weighted, recent, hessians[f])
    return gradients, hessians


@subroutine
def _add_lower_half(tile: Array, weighted: Array, recent: Array, sums: Array) -> None:
    """Add tileᵀ @ weighted to `sums`, on and below the diagonal, by way of `recent`."""
    width = tile.shape[1]
    for top in range(0, width, LANES):
        bottom = min(top + LANES, width)
        multiply(tile[:, top:bottom].T, weighted, recent[top:bottom, : top + LANES], False)
        for k in range(top, bottom):
            for line in range(0, top + LANES, LANES):
                add_to_doubles(sums, k, line, load(recent, k, line), 1.0)


@subroutine
def _copy(source: Array, table: Array) -> None:
    """Copy a group's steps into a table, which Numba has aligned for vectors."""
    for k in range(table.shape[0]):
        for line in range(0, table.shape[1], LANES):
            store(table, k, line, load(source, k, line))


@subroutine
def _series(x: Any) -> Any:
    """Return φ(x), to within 6 roundings of itself, for |x| up to `MAX_SERIES`."""
    total = multiply_add(x, _SERIES[0], _SERIES[1])
    for coefficient in _SERIES[2:]:
        total = multiply_add(total, x, coefficient)
    return times(total, times(x, x))


@subroutine
def _excess(x: Any) -> Any:
    """Return φ(x). Beyond the series' range it is for steps only, and no bound holds for it."""
    excess = _series(x)
    square = times(x, x)
    if any_above(square, MAX_SERIES**2):
        part = times(x, 0.5**_HALVINGS)
        doubled = _series(part)
        for _ in range(_HALVINGS):  # φ(2x) = 2 φ(x) + (φ(x) + x)²
            growth = plus(doubled, part)
            doubled = multiply_add(growth, growth, plus(doubled, doubled))
            part = plus(part, part)
        excess = if_positive(minus(square, MAX_SERIES**2), doubled, excess)
    return excess


@subroutine
def _two_classes(
    tile: Array,
    terms: Array,
    holder: Array,
    folds: Array,
    layers: Array,
    place: tuple[int, int, int],
    spread: Array,
    size: Array,
) -> None:
    """Turn one set's moves into remainders in place, and update its spread and its size.

    `place` is the tile's first row, the set's number, and its first column in the tile. With
    E = e^x − 1, the remainder is curvature × (φ − p E x) / (1 + p E).
    """
    first, number, line = place
    for layer in range(layers[number, 0], layers[number, 1]):
        holders = holder[layer, first:]
        for j in range(len(tile)):
            store(tile, j, line, zero_where(folds, number, 0, holders[j], load(tile, j, line)))
    own_terms = terms[first:]
    highest = load(spread, number, 0)
    lowest = zeros()
    total = zeros()
    for j in range(len(tile)):
        x = load(tile, j, line)
        excess = _excess(x)
        change = times(plus(excess, x), own_terms[j, _PROBABILITIES])
        numerator = times(minus(excess, times(change, x)), own_terms[j, _WEIGHT])
        store(tile, j, line, over(numerator, plus(change, 1.0)))
        highest = larger(highest, x)
        lowest = smaller(lowest, x)
        total = multiply_add(excess, own_terms[j, _SIZE], total)
    store(spread, number, 0, larger(highest, minus(0.0, lowest)))
    add_to_doubles(size, number, 0, total, 1.0)


@subroutine
def _many_classes(
    tile: Array,
    terms: Array,
    holder: Array,
    folds: Array,
    layers: Array,
    place: tuple[int, int, int],
    spread: Array,
    size: Array,
    excesses: Array,
) -> None:
    """Do what `_two_classes` does, where a set has a vector in the tile for each class.

    `excesses` is room for a vector for each class.
    """
    first, number, line = place
    own_terms = terms[first:]
    n_classes = terms.shape[1] - _PROBABILITIES
    widest = load(spread, number, 0)
    total = zeros()
    for j in range(len(tile)):
        trains_on = plus(zeros(), 1.0)
        for layer in range(layers[number, 0], layers[number, 1]):
            trains_on = zero_where(folds, number, 0, holder[layer, first + j], trains_on)
        proba = own_terms[j, _PROBABILITIES:]
        reference = load(tile, j, line + int(own_terms[j, _LIKELIEST]) * LANES)
        mean = zeros()
        mean_excess = zeros()
        highest = zeros()
        lowest = zeros()
        for k in range(n_classes):
            x = minus(load(tile, j, line + k * LANES), reference)
            excess = _excess(x)
            store(excesses, k, 0, excess)
            mean = multiply_add(x, proba[k], mean)
            mean_excess = multiply_add(excess, proba[k], mean_excess)
            highest = larger(highest, x)
            lowest = smaller(lowest, x)
        change = plus(mean, mean_excess)
        factor = over(times(trains_on, own_terms[j, _WEIGHT]), plus(change, 1.0))
        shared = minus(times(mean, change), mean_excess)
        falling = minus(0.0, change)
        for k in range(n_classes):
            x = minus(load(tile, j, line + k * LANES), reference)
            bracket = multiply_add(x, falling, plus(load(excesses, k, 0), shared))
            store(tile, j, line + k * LANES, times(times(factor, proba[k]), bracket))
        total = multiply_add(times(mean_excess, trains_on), own_terms[j, _SIZE], total)
        widest = larger(widest, times(minus(highest, lowest), trains_on))
    store(spread, number, 0, widest)
    add_to_doubles(size, number, 0, total, 1.0)


@subroutine
def _sparse_moves(starts: Array, columns: Array, entries: Array, table: Array, tile: Array) -> None:
    """Set tile = Z @ table for some compressed rows, and `SPARSE_SETS` vectors."""
    for j in range(len(tile)):
        a = zeros()
        b = zeros()
        c = zeros()
        d = zeros()
        for i in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            a = multiply_add(load(table, columns[i], 0), entries[i], a)
            b = multiply_add(load(table, columns[i], LANES), entries[i], b)
            c = multiply_add(load(table, columns[i], 2 * LANES), entries[i], c)
            d = multiply_add(load(table, columns[i], 3 * LANES), entries[i], d)
        store(tile, j, 0, a)
        store(tile, j, LANES, b)
        store(tile, j, 2 * LANES, c)
        store(tile, j, 3 * LANES, d)


@subroutine
def _scatter(
    starts: Array,
    columns: Array,
    entries: Array,
    tile: Array,
    recent: Array,
    n_recent: Array,
    sums: Array,
) -> None:
    """Add Zᵀ @ tile to `recent`. A line of that moves to `sums` once it has `SUMMED_ROWS` terms."""
    for j in range(len(tile)):
        a = load(tile, j, 0)
        b = load(tile, j, LANES)
        c = load(tile, j, 2 * LANES)
        d = load(tile, j, 3 * LANES)
        for i in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            k = columns[i]
            entry = entries[i]
            store(recent, k, 0, multiply_add(a, entry, load(recent, k, 0)))
            store(recent, k, LANES, multiply_add(b, entry, load(recent, k, LANES)))
            store(recent, k, 2 * LANES, multiply_add(c, entry, load(recent, k, 2 * LANES)))
            store(recent, k, 3 * LANES, multiply_add(d, entry, load(recent, k, 3 * LANES)))
            n_recent[k] += 1
            if n_recent[k] == SUMMED_ROWS:
                _flush(recent, n_recent, k, sums)


@subroutine
def _flush(recent: Array, n_recent: Array, column: int, sums: Array) -> None:
    """Move one line of `recent` into the sums in double precision."""
    for line in range(0, SPARSE_SETS * LANES, LANES):
        add_to_doubles(sums, column, line, load(recent, column, line), 1.0)
        store(recent, column, line, zeros())
    n_recent[column] = 0

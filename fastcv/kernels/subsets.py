"""Reads any of X's columns as one fold sees them, for the kernels that solve column subsets."""

from typing import Annotated, NamedTuple

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import (
    Indices,
    Matrix,
    Vector,
    allocating,
    kernel,
    numba_type_of,
    subroutine,
)
from fastcv.kernels.products import add_lower_product, padded
from fastcv.kernels.quadratic import add, dot
from fastcv.kernels.tiles import TILE, transpose

# A list of rows is read so many at a time.
_RUN = 192


class FoldColumns(NamedTuple):
    """X by columns, with each fold's rows, weights and fitted steps.

    A fold's model sees scale × value + shift, with `fill` in place of a value that is NaN. An
    array with a line for each fold has a single line if all folds agree.
    """

    values: Matrix
    """(columns, rows)."""
    scale: Matrix
    """(folds, columns), like the next two."""
    shift: Matrix
    fill: Matrix
    weight: Vector
    """(rows,): the sample weights."""
    codes: Indices
    """(rows,): the class numbers, or zeros for a numeric target."""
    class_factors: Matrix
    """(folds, classes): what the weight of each class's rows is multiplied by."""
    test_rows: Indices
    test_starts: Indices
    train_rows: Indices
    train_starts: Indices
    """Empty if each fold trains on all the rows that it does not hold out."""


Columns = Annotated[FoldColumns, numba_type_of(FoldColumns)]


@subroutine
def line_of(per_fold: Array, fold: int) -> int:
    """Return a fold's position in an array that has a line for each fold, or one for all."""
    return min(fold, len(per_fold) - 1)


@allocating
def held_out_rows(data: FoldColumns, fold: int) -> Array:
    """Return the numbers of a fold's held-out rows."""
    return data.test_rows[data.test_starts[fold] : data.test_starts[fold + 1]]


@allocating
def training_rows(data: FoldColumns, fold: int) -> tuple[Array, Array]:
    """Return a fold's training rows that have weight, and their weights with `padded` zeros."""
    is_listed = len(data.train_starts) > 0
    n_rows = len(data.weight)
    is_held_out = np.zeros(n_rows, np.bool_)
    first = 0
    if is_listed:
        first = data.train_starts[fold]
        n_rows = data.train_starts[fold + 1] - first
    else:
        for row in held_out_rows(data, fold):
            is_held_out[row] = True
    factors = data.class_factors[line_of(data.class_factors, fold)]
    rows = np.empty(n_rows, np.int64)
    weights = np.zeros(padded(n_rows, 8))
    count = 0
    for i in range(n_rows):
        row = data.train_rows[first + i] if is_listed else i
        if data.weight[row] > 0.0 and not is_held_out[row]:
            rows[count] = row
            weights[count] = data.weight[row] * factors[data.codes[row]]
            count += 1
    return rows[:count], weights[: padded(count, 8)]


@subroutine
def read_column(
    data: FoldColumns, fold: int, column: int, rows: Array, centre: float, out: Array
) -> None:
    """Write these rows of one column into `out`, as the fold's model sees them, less `centre`."""
    values = data.values[column]
    line = line_of(data.scale, fold)
    scale = data.scale[line, column]
    shift = data.shift[line, column] - centre
    fill = data.fill[line, column]
    for first in range(0, len(rows), _RUN):
        listed = rows[first : first + _RUN]
        written = out[first : first + _RUN]
        # Unshuffled folds have long runs of consecutive rows, which are read far sooner as a slice.
        if listed[-1] - listed[0] == len(listed) - 1 and _are_consecutive(listed):
            run = values[listed[0] :]
            for i in range(len(listed)):
                written[i] = scale * (run[i] if run[i] == run[i] else fill) + shift
        else:
            for i in range(len(listed)):
                value = values[np.uint64(listed[i])]
                written[i] = scale * (value if value == value else fill) + shift


@subroutine
def _are_consecutive(rows: Array) -> bool:
    differences = 0
    for i in range(len(rows)):
        differences |= rows[i] - rows[0] - i
    return differences == 0


@allocating
def read_block(data: FoldColumns, fold: int, columns: Array, rows: Array, n_spare: int) -> Array:
    """Return the fold's values, (columns + `n_spare`, rows), `padded` both ways with zeros."""
    block = np.zeros((padded(len(columns) + n_spare, 8), padded(len(rows), 8)))
    for a in range(len(columns)):
        read_column(data, fold, columns[a], rows, 0.0, block[a])
    return block


@allocating
def transposed(block: Array) -> Array:
    """Return the transpose of a `padded` matrix."""
    result = np.empty((block.shape[1], block.shape[0]))
    transpose(block, block.shape[0], block.shape[1], result)
    return result


@subroutine
def add_weighted_gram(
    columns: Array, weights: Array, rows: Array, work: Array, total: Array
) -> None:
    """Add Σ weight × z zᵀ to the lower triangle of `total`, and leave its upper one in any state.

    `columns` has a row z in each column, and `rows` is its transpose. `work` is (len(total), TILE).
    """
    for first in range(0, len(weights), TILE):
        tile_weights = weights[first : first + TILE]
        for a in range(len(total)):
            source = columns[a, first:]
            weighted = work[a]
            for i in range(len(tile_weights)):
                weighted[i] = tile_weights[i] * source[i]
        add_lower_product(work[:, : len(tile_weights)], rows[first:], total)


@subroutine
def mirror(matrix: Array, size: int) -> None:
    """Copy the lower triangle of the first `size` rows and columns into the upper one."""
    for a in range(size):
        for b in range(a):
            matrix[b, a] = matrix[a, b]


@subroutine
def invert_factor(R: Array, size: int, inverse: Array) -> None:
    """Write the inverse of the upper triangle R into `inverse`, which holds zeros below it."""
    for a in range(size - 1, -1, -1):
        row = inverse[a]
        for b in range(a, size):
            row[b] = 0.0
        row[a] = 1.0
        # Starting at a multiple of 8 keeps the loops in whole vectors. The entries before are 0.
        for b in range(a + 1, size):
            first = b - b % 8
            add(row[first:], -R[a, b], inverse[b, first:])
        reciprocal = 1.0 / R[a, a]
        for b in range(a, size):
            row[b] *= reciprocal


@kernel
def subset_rows(data: Columns, fold: int, columns: Indices, size: int, rows: Indices) -> Array:
    """Return these rows as the fold's model sees them, (subsets, rows, size).

    `columns` has subsets of `size` columns each, end to end.
    """
    result = np.empty((len(columns) // size, len(rows), size))
    column = np.empty(len(rows))
    for position in range(len(columns)):
        read_column(data, fold, columns[position], rows, 0.0, column)
        subset = result[position // size]
        a = position % size
        for i in range(len(rows)):
            subset[i, a] = column[i]
    return result


@kernel
def class_moments(
    data: Columns, folds: Indices, n_classes: int, targets: Matrix
) -> tuple[Array, Array, Array, Array, Array]:
    """Return weighted sums over each class's training rows, for every column and these folds.

    With `n_classes` of 1, all rows are one class. `targets` is (targets, rows).

    Returns
    -------
    totals : (folds, classes)
        Σ w.
    means : (folds, classes, columns)
        That of a constant is exact.
    squares : (folds, classes, columns)
        Σ w (z − mean)².
    target_sums : (folds, targets, 2)
        Σ w y and Σ w y², over all classes.
    products : (folds, targets, columns)
        Σ w y (z − its class's mean), over all classes.
    """
    n_columns = len(data.values)
    totals = np.zeros((len(folds), n_classes))
    means = np.zeros((len(folds), n_classes, n_columns))
    squares = np.zeros((len(folds), n_classes, n_columns))
    target_sums = np.zeros((len(folds), len(targets), 2))
    products = np.zeros((len(folds), len(targets), n_columns))
    for f in range(len(folds)):
        train, train_weights = training_rows(data, folds[f])
        members = np.empty(len(train), np.int64)
        member_weights = np.empty(len(train))
        weighted_targets = np.empty((len(targets), len(train)))
        column_values = np.empty(len(train))
        for k in range(n_classes):
            count = 0
            for i in range(len(train)):
                if n_classes == 1 or data.codes[train[i]] == k:
                    members[count] = train[i]
                    member_weights[count] = train_weights[i]
                    totals[f, k] += train_weights[i]
                    for t in range(len(targets)):
                        y = targets[t, train[i]]
                        weighted_targets[t, count] = train_weights[i] * y
                        target_sums[f, t, 0] += train_weights[i] * y
                        target_sums[f, t, 1] += train_weights[i] * y * y
                    count += 1
            z = column_values[:count]
            for column in range(n_columns if count else 0):
                read_column(data, folds[f], column, members[:count], 0.0, z)
                mean, square = _centre(z, member_weights, totals[f, k])
                means[f, k, column] = mean
                squares[f, k, column] = square
                for t in range(len(targets)):
                    products[f, t, column] += dot(z, weighted_targets[t])
    return totals, means, squares, target_sums, products


@subroutine
def _centre(z: Array, weights: Array, total: float) -> tuple[float, float]:
    """Subtract the weighted mean from z, in place. Return it, and the weighted sum of squares."""
    first = z[0]
    n_different = 0
    for i in range(len(z)):
        n_different += z[i] != first
    mean = dot(z, weights) / total if n_different else first
    square = 0.0
    for i in range(len(z)):
        z[i] -= mean
        square += weights[i] * z[i] * z[i]
    return mean, square

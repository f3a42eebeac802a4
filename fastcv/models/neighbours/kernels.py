"""The inner loops of a search by brute force."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Vector, kernel, subroutine
from fastcv.kernels.subsets import Columns, held_out_rows, line_of, read_block, training_rows

# Keys are compared with the largest kept one so many at a time, in vector instructions.
_RUN = 16


@kernel
def smallest_keys(terms: Matrix, offsets: Vector, count: int) -> Array:
    """Return where `terms + offsets` has its `count` smallest keys in each row, (rows, count).

    The keys are finite, and a row has at least that many. Each row keeps a sorted list, which few
    later keys enter, so this suits a short one.
    """
    positions = np.zeros((len(terms), count), np.int64)
    kept = np.zeros(count)
    for row in range(len(terms)):
        _keep_smallest(terms[row], offsets, kept, positions[row])
    return positions


@subroutine
def _keep_smallest(terms: Array, offsets: Array, kept: Array, positions: Array) -> None:
    """Write the smallest keys of `terms + offsets` into `kept`, in order, and their positions.

    If there are too few, the rest of `kept` is infinite.
    """
    n_keys = len(offsets)
    count = len(kept)
    for rank in range(count):
        kept[rank] = np.inf
    for first in range(0, n_keys, _RUN):
        if first + _RUN <= n_keys:
            largest_kept = kept[count - 1]
            n_smaller = 0
            for step in range(_RUN):
                j = np.uint64(first + step)
                n_smaller += terms[j] + offsets[j] < largest_kept
            if n_smaller == 0:
                continue
        for position in range(first, min(first + _RUN, n_keys)):
            key = terms[position] + offsets[position]
            rank = count - 1
            if key >= kept[rank]:
                continue
            while rank > 0 and kept[rank - 1] > key:
                kept[rank] = kept[rank - 1]
                positions[rank] = positions[rank - 1]
                rank -= 1
            kept[rank] = key
            positions[rank] = position


@kernel
def nearest_in_subsets(
    data: Columns,
    folds: Indices,
    base: Indices,
    columns: Indices,
    starts: Indices,
    sign: float,
    power: float,
    count: int,
) -> tuple[Array, Array]:
    """Return each held-out row's `count` nearest training rows, for each subset of the columns.

    A subset's sum of powers is that of `base`, plus `sign` times that of its part of `columns`,
    which are cut at `starts`. The folds are consecutive. The distances and the rows' numbers are
    both (subsets, held-out rows, count), with the nearest first.
    """
    first_entry = data.test_starts[folds[0]]
    shape = (len(starts) - 1, data.test_starts[folds[-1] + 1] - first_entry, count)
    distances = np.empty(shape)
    neighbours = np.zeros(shape, np.int64)
    for fold in folds:
        train, _ = training_rows(data, fold)
        test = held_out_rows(data, fold)
        first = data.test_starts[fold] - first_entry
        base_sums = np.zeros((len(test) if len(base) else 1, len(train)))
        base_points = read_block(data, fold, base, train, 0)[: len(base)]
        base_queries = read_block(data, fold, base, test, 0)
        for i in range(len(test) if len(base) else 0):
            _sum_powers(base_points, base_queries[:, i], 1.0, power, base_sums[i])
        sums = np.empty(len(train))
        for s in range(len(starts) - 1):
            changed = columns[starts[s] : starts[s + 1]]
            points = read_block(data, fold, changed, train, 0)[: len(changed)]
            queries = read_block(data, fold, changed, test, 0)
            for i in range(len(test)):
                _sum_powers(points, queries[:, i], sign, power, sums)
                kept = distances[s, first + i]
                listed = neighbours[s, first + i]
                _keep_smallest(sums, base_sums[line_of(base_sums, i)], kept, listed)
                for rank in range(count if len(train) else 0):
                    listed[rank] = train[listed[rank]]
                    if power == 2.0:
                        kept[rank] = np.sqrt(max(kept[rank], 0.0))
                    elif power < np.inf:
                        kept[rank] **= 1.0 / power
    return distances, neighbours


@subroutine
def _sum_powers(points: Array, query: Array, sign: float, power: float, sums: Array) -> None:
    """Write `sign` × Σ |point − query|^power, or for an infinite power the largest, into `sums`.

    `points` is (columns, points).
    """
    for j in range(len(sums)):
        sums[j] = 0.0
    for a in range(len(points)):
        column = points[a]
        value = query[a]
        if power == 2.0:
            for j in range(len(sums)):
                sums[j] += sign * (column[j] - value) ** 2
        elif power == 1.0:
            for j in range(len(sums)):
                sums[j] += sign * abs(column[j] - value)
        elif power == np.inf:
            for j in range(len(sums)):
                sums[j] = max(sums[j], abs(column[j] - value))
        else:
            for j in range(len(sums)):
                sums[j] += sign * abs(column[j] - value) ** power


@kernel
def sparse_products(
    starts: Indices,
    columns: Indices,
    values: Vector,
    column_starts: Indices,
    points: Indices,
    point_values: Vector,
    n_points: int,
) -> Array:
    """Return each row's product with each point, (rows, points).

    The first three arguments are the rows in CSR form, and the next three the points in CSC form.
    """
    products = np.zeros((starts.shape[0] - 1, n_points))
    for row in range(products.shape[0]):
        for entry in range(starts[row], starts[row + 1]):
            column = columns[entry]
            for other in range(column_starts[column], column_starts[column + 1]):
                products[row, points[other]] += values[entry] * point_values[other]
    return products

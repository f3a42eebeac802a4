"""The inner loops of a search by brute force."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Vector, kernel

# Keys are compared with the largest kept one so many at a time, in vector instructions.
_RUN = 16


@kernel
def smallest_keys(terms: Matrix, offsets: Vector, count: int) -> Array:
    """Return where `terms + offsets` has its `count` smallest keys in each row, (rows, count).

    The keys are finite, and a row has at least that many. Each row keeps a sorted list, which few
    later keys enter, so this suits a short one.
    """
    n_rows, n_keys = terms.shape
    positions = np.zeros((n_rows, count), np.int64)
    kept = np.zeros(count)
    for row in range(n_rows):
        for rank in range(count):
            kept[rank] = np.inf
        for first in range(0, n_keys, _RUN):
            if first + _RUN <= n_keys:
                largest_kept = kept[count - 1]
                n_smaller = 0
                for step in range(_RUN):
                    j = np.uint64(first + step)
                    n_smaller += terms[row, j] + offsets[j] < largest_kept
                if n_smaller == 0:
                    continue
            for position in range(first, min(first + _RUN, n_keys)):
                key = terms[row, position] + offsets[position]
                rank = count - 1
                if key >= kept[rank]:
                    continue
                while rank > 0 and kept[rank - 1] > key:
                    kept[rank] = kept[rank - 1]
                    positions[row, rank] = positions[row, rank - 1]
                    rank -= 1
                kept[rank] = key
                positions[row, rank] = position
    return positions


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

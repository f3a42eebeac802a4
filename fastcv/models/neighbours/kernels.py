"""Picks each row's few smallest distances, in one pass."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Matrix, Vector, kernel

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

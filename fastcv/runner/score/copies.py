"""Finds the rows of X that are equal, so that a ranking can count their pairs as ties.

Under leave-one-out, equal rows are scored by different models, whose small differences must not
rank them. A *digest* is a row's hash.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastcv.arrays import Array, IntArray, indices
from fastcv.tables import count_rows, is_chunked, row_digests, take_rows

# A sample of this size has 500 million pairs. If none is of equal rows, such pairs are too rare
# to move an AUC in its seventh digit.
_SAMPLED_ROWS = 2**15
# With fewer rows than this, the sample would save little.
_MAX_UNSAMPLED_ROWS = 4 * _SAMPLED_ROWS


def equal_rows(X: Any) -> IntArray | None:
    """Return (rows,): a number for each set of equal rows, and −1 for a row that has no equal.

    Returns None if no rows are equal, or too few to matter. It also does if they can't be compared
    here, as those of a Dask array can't.
    """
    if is_chunked(X):
        return None
    suspects = _rows_that_may_repeat(X)
    if len(suspects) == 0:
        return None
    digests = row_digests(take_rows(X, suspects))
    if digests is None:
        return None
    _, set_of_suspect, set_sizes = np.unique(digests, return_inverse=True, return_counts=True)
    if set_sizes.max() == 1:
        return None
    set_of_row = np.full(count_rows(X), -1)
    set_of_row[suspects] = np.where(set_sizes[set_of_suspect] > 1, set_of_suspect, -1)
    return set_of_row


def _rows_that_may_repeat(X: Any) -> IntArray:
    """Return the rows that need a digest.

    In a matrix of floats, those are the rows that share their first value with another, and with
    measurements few do. In any other X they are all rows. A tall matrix gives none if a sample of
    its first column has no repeats.
    """
    if not (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind == "f"):
        return indices(count_rows(X))
    if len(X) > _MAX_UNSAMPLED_ROWS:
        sample = np.random.default_rng(0).choice(len(X), _SAMPLED_ROWS, replace=False)
        if len(_repeated_or_nan(X[sample, 0])) == 0:
            return indices(0)
    return _repeated_or_nan(np.array(X[:, 0]))


def _repeated_or_nan(column: Array) -> IntArray:
    """Return the positions of the values that occur more than once, or are NaN."""
    ordered = np.sort(column, axis=None)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.flatnonzero(np.isin(column, repeated) | np.isnan(column))

"""Finds the rows of X that are equal."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import IntArray, indices
from fastcv.devices import on_host
from fastcv.tables import count_rows, is_chunked, take_rows

# A sample of this size has 500 million pairs. If none is of equal rows, such pairs are too rare
# to move an AUC in its seventh digit.
_SAMPLED_ROWS = 2**15


def equal_rows(X: Any) -> IntArray | None:
    """A number for each set of equal rows, and −1 for a row that has no equal.

    None if no rows are equal, or too few to matter. Likewise if they can't be compared here, as
    those of a Dask array can't.
    """
    if is_chunked(X):
        return None
    suspects = indices(count_rows(X))
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind == "f":
        if len(X) > 4 * _SAMPLED_ROWS:
            sample = np.random.default_rng(0).choice(len(X), _SAMPLED_ROWS, replace=False)
            if len(_sharing_a_value(X[sample, 0])) == 0:
                return None
        suspects = _sharing_a_value(np.array(X[:, 0]))
    if len(suspects) == 0:
        return None
    try:
        digests = _digests(take_rows(X, suspects))
    except (TypeError, ValueError):  # a model may take any objects for rows
        return None
    _, numbers, counts = np.unique(digests, return_inverse=True, return_counts=True)
    if counts.max() == 1:
        return None
    copies = np.full(count_rows(X), -1)
    copies[suspects] = np.where(counts[numbers] > 1, numbers, -1)
    return copies


def _sharing_a_value(column: Any) -> IntArray:
    """Rows that differ in one column need no digest, and with measurements most of them do."""
    ordered = np.sort(column, axis=None)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.flatnonzero(np.isin(column, repeated) | np.isnan(column))


def _digests(X: Any) -> Any:
    import pandas as pd

    if sparse.issparse(X):  # each row is summed in the order of its columns
        probe = np.random.default_rng(0).random(X.shape[1])
        return X.tocsr().sorted_indices() @ probe
    if not isinstance(X, pd.DataFrame):
        cells = np.asarray(on_host(X), dtype=object if isinstance(X, list) else None)
        X = pd.DataFrame(cells.reshape(len(cells), -1))
    return pd.util.hash_pandas_object(X, index=False).to_numpy()

"""Reads X, y and fit parameters by rows, in any container that scikit-learn takes."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, indexable

from fastcv.arrays import Array, IntArray
from fastcv.compat.versions import UNCUT_PARAMS
from fastcv.devices import on_host

# `where_missing` writes this into a reason, and `add_missing_column_name` finds the column's name
# after it.
_MISSING_COLUMN_PHRASE = " on the gaps in column "
# The capitalised types are pandas' nullable ones.
_DOUBLE_PRECISION_TYPES = {"float16": "float64", "float32": "float64", "Float32": "Float64"}


def count_rows(table: Any) -> int:
    """Return the number of rows of an array, data frame or sequence, or raise `TypeError`."""
    shape = getattr(table, "shape", None)
    if shape:
        return shape[0]
    try:
        if hasattr(table, "__array__"):
            return len(np.asarray(table))
        return len(table)
    except TypeError:
        raise TypeError(f"Expected sequence or array-like, got {type(table)}") from None


def take_rows(table: Any, rows: IntArray) -> Any:
    """Return a copy of the rows with these numbers, in the same kind of container.

    A table of None gives None.
    """
    if table is None:
        return None
    if type(table) is np.ndarray:  # telling its kind takes scikit-learn longer than the copying
        return table[rows]
    taken = _safe_indexing(table, rows)  # public, despite its name
    # For all rows in order pandas gives a view, into which scikit-learn writes with copy=False.
    is_pandas = hasattr(taken, "iloc") and hasattr(taken, "copy")
    if is_pandas and len(taken) == len(table):
        return taken.copy()
    return taken


def one_entry_per_cell(X: Any) -> Any:
    """Return X, or a sorted copy of a sparse X in which any repeated entries of a cell are summed.

    SciPy allows those, and several of scikit-learn's solvers then square them one by one.
    """
    if not sparse.issparse(X) or getattr(X, "has_canonical_format", True):
        return X
    summed = X.copy()
    summed.sum_duplicates()
    return summed


def row_digests(X: Any) -> Array | None:
    """Return a number for each row, (rows,), that equal rows share and others almost never do.

    Returns None if the cells can't be hashed, as lists can't: a model may take any objects.
    """
    import pandas as pd

    if sparse.issparse(X):
        direction = np.random.default_rng(0).random(X.shape[1])
        # With sorted indices, equal rows are summed in the same order, and so round alike.
        return X.tocsr().sorted_indices() @ direction
    try:
        if not isinstance(X, pd.DataFrame):
            cells = np.asarray(on_host(X), dtype=object if isinstance(X, list) else None)
            X = pd.DataFrame(cells.reshape(len(cells), -1))
        return pd.util.hash_pandas_object(X, index=False).to_numpy()
    except (TypeError, ValueError):
        return None


def cut_params(params: Mapping[str, Any], n_rows: int, rows: IntArray) -> dict[str, Any]:
    """Return the fit parameters for some of X's `n_rows` rows.

    A parameter with an entry for each row, such as `sample_weight`, is cut down to `rows`. The
    others are passed on as they are.
    """
    params_for_rows = dict(params)
    for name, value in params.items():
        if name not in UNCUT_PARAMS and _is_array_like(value) and count_rows(value) == n_rows:
            (sliceable,) = indexable(value)
            params_for_rows[name] = take_rows(sliceable, rows)
    return params_for_rows


def _is_array_like(value: object) -> bool:
    """Return whether a value has rows, as a string and a NumPy scalar do not."""
    if isinstance(value, str) or getattr(value, "shape", None) == ():
        return False
    return hasattr(value, "__len__") or hasattr(value, "__array__")


def narrowest_float(X: Any) -> type[np.floating[Any]] | None:
    """Return float16 if any column of X has that type, or else float32 if any has, or else None."""
    column_dtypes = None
    if getattr(X, "ndim", 2) == 2:  # the `dtypes` of a pandas Series is a single type
        column_dtypes = getattr(X, "dtypes", None)
    if column_dtypes is None:
        column_dtypes = [getattr(X, "dtype", None)]
    names = {str(dtype).lower() for dtype in set(column_dtypes)}
    if "float16" in names:
        return np.float16
    if "float32" in names:
        return np.float32
    return None


def in_double_precision(X: Any) -> Any:
    """Return X with its float16 and float32 columns as float64, in the same kind of container.

    A refit to convergence must run in float64, and scikit-learn would keep float32.
    """
    if narrowest_float(X) is None:
        return X
    if hasattr(X, "iloc") and X.ndim == 2:
        return _pandas_in_double_precision(X)
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(X, polars.DataFrame):
        return X.cast({polars.Float32: polars.Float64})
    if polars is not None and isinstance(X, polars.Series):
        return X.cast(polars.Float64)
    if hasattr(X, "astype"):
        return X.astype(np.float64)
    return X


def _pandas_in_double_precision(frame: Any) -> Any:
    """Widen the narrow float columns of a pandas frame, and leave its other columns alone."""
    new_dtypes = {
        column: _DOUBLE_PRECISION_TYPES[dtype.name]
        for column, dtype in frame.dtypes.items()
        if dtype.name in _DOUBLE_PRECISION_TYPES
    }
    # A dict splits the frame into single columns, which slows every later use of a wide one.
    if len(new_dtypes) == frame.shape[1] and "Float64" not in new_dtypes.values():
        return frame.astype(np.float64)
    return frame.astype(new_dtypes)


def is_chunked(table: object) -> bool:
    """Return whether this is a Dask collection, without importing Dask."""
    dask = sys.modules.get("dask")
    return dask is not None and dask.is_dask_collection(table)


def in_memory(per_row: Any) -> Any:
    """Compute labels, groups or weights that are a Dask collection. Return others as they are."""
    if is_chunked(per_row):
        return per_row.compute()
    return per_row


def where_missing(X: Any, numbers: Iterable[int] | None = None) -> str:
    """Return a phrase for a message that names X's first column with missing values.

    The phrase is like " on the gaps in column 'age'". It is empty if nothing is missing, or if X
    is not a dense table in memory. Columns without names go by `numbers`, or else by position.
    """
    import pandas as pd

    if is_chunked(X) or sparse.issparse(X) or len(getattr(X, "shape", ())) != 2:
        return ""
    incomplete_columns = np.flatnonzero(pd.isna(np.asarray(X)).any(axis=0))
    if len(incomplete_columns) == 0:
        return ""
    if numbers is None:
        numbers = range(X.shape[1])
    names = list(getattr(X, "columns", numbers))
    return f"{_MISSING_COLUMN_PHRASE}{names[incomplete_columns[0]]!r}"


def add_missing_column_name(error: Exception, reason: str) -> None:
    """Add the name of the column with missing values to scikit-learn's error about NaN, in place.

    The name is read from a `reason` that holds the phrase of `where_missing`. With any other
    reason or error, nothing changes.
    """
    if _MISSING_COLUMN_PHRASE not in reason:
        return
    if type(error) is ValueError and "contains NaN" in str(error):
        # The reason goes on with scikit-learn's message: "... column 'age': Input X contains NaN".
        after_phrase = reason.partition(_MISSING_COLUMN_PHRASE)[2]
        column = after_phrase.partition(": Input")[0]
        error.args = (f"{error}\nNo imputer fills the gaps in column {column}.",)

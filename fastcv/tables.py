"""X, y and fit parameters by rows, in any container that scikit-learn takes."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, indexable

from fastcv.arrays import IntArray
from fastcv.compat.versions import UNCUT_PARAMS

_ON_GAPS = " on the gaps in column "
_WIDER = {"float16": "float64", "float32": "float64", "Float32": "Float64"}


def count_rows(table: Any) -> int:
    if shape := getattr(table, "shape", None):
        return shape[0]
    try:
        return len(np.asarray(table) if hasattr(table, "__array__") else table)
    except TypeError:
        raise TypeError(f"Expected sequence or array-like, got {type(table)}") from None


def take_rows(table: Any, rows: IntArray) -> Any:
    """A copy of these rows. `_safe_indexing` is public, despite its name."""
    if table is None:
        return None
    taken = _safe_indexing(table, rows)
    # For all rows in order pandas gives a view, into which scikit-learn writes with copy=False.
    is_pandas = hasattr(taken, "iloc") and hasattr(taken, "copy")
    return taken.copy() if is_pandas and len(taken) == len(table) else taken


def cut_params(params: Mapping[str, Any], n_rows: int, rows: IntArray) -> dict[str, Any]:
    """The parameters, with those that have an entry for each row cut to these rows."""

    def cut(name: str, value: Any) -> Any:
        listed = getattr(value, "shape", None) != () and not isinstance(value, str)
        listed = listed and any(hasattr(value, mark) for mark in ("__len__", "__array__"))
        per_row = listed and name not in UNCUT_PARAMS and count_rows(value) == n_rows
        return take_rows(indexable(value)[0], rows) if per_row else value

    return {name: cut(name, value) for name, value in params.items()}


def narrowest_float(X: Any) -> type[np.floating[Any]] | None:
    """float16 or float32, if X or any of its columns has that type."""
    kinds = getattr(X, "dtypes", None) if getattr(X, "ndim", 2) == 2 else None
    distinct = [getattr(X, "dtype", None)] if kinds is None else set(kinds)
    names = {str(kind).lower() for kind in distinct}
    return next((kind for kind in (np.float16, np.float32) if kind.__name__ in names), None)


def in_double_precision(X: Any) -> Any:
    """The oracle runs in float64, and scikit-learn would keep float32."""
    if narrowest_float(X) is None:
        return X
    if hasattr(X, "iloc") and X.ndim == 2:
        wider = {name: _WIDER[kind.name] for name, kind in X.dtypes.items() if kind.name in _WIDER}
        # A dict splits the frame into single columns, which slows every later use of a wide one.
        alike = len(wider) == X.shape[1] and "Float64" not in wider.values()
        return X.astype(np.float64 if alike else wider)
    if (polars := sys.modules.get("polars")) and isinstance(X, polars.DataFrame | polars.Series):
        return X.cast({polars.Float32: polars.Float64} if hasattr(X, "columns") else polars.Float64)
    return X.astype(np.float64) if hasattr(X, "astype") else X


def is_chunked(table: Any) -> bool:
    dask = sys.modules.get("dask")
    return dask is not None and dask.is_dask_collection(table)


def in_memory(per_row: Any) -> Any:
    """Labels, groups or weights, computed if they are a Dask collection."""
    return per_row.compute() if is_chunked(per_row) else per_row


def where_missing(X: Any, numbers: Any = None) -> str:
    """Words that name the first column with gaps, if there is one. An array's have `numbers`."""
    import pandas as pd

    if is_chunked(X) or sparse.issparse(X) or len(getattr(X, "shape", ())) != 2:
        return ""
    gaps = np.flatnonzero(pd.isna(np.asarray(X)).any(axis=0)).tolist()
    names = list(getattr(X, "columns", range(X.shape[1]) if numbers is None else numbers))
    return f"{_ON_GAPS}{names[gaps[0]]!r}" if gaps else ""


def name_the_gaps(error: Exception, reason: str) -> None:
    """Add to scikit-learn's error about NaN the column that `where_missing` put in the reason."""
    if _ON_GAPS in reason and type(error) is ValueError and "contains NaN" in str(error):
        column = reason.partition(_ON_GAPS)[2].partition(": Input")[0]
        error.args = (f"{error}\nNo imputer fills the gaps in column {column}.",)

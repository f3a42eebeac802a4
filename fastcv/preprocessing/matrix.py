"""Turns X into the matrix of numbers that an engine reads."""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fastcv.arrays import FloatArray
from fastcv.blocks.rows import Rows, Sums
from fastcv.blocks.workers import Workers
from fastcv.tables import is_chunked


def read_rows(X: Any, streams: bool, workers: Workers) -> Rows:
    """Return X as an engine's rows, or raise scikit-learn's error unless it is all finite numbers.

    If the engine `streams`, reading only a block of rows at a time, a memory map is not copied.
    """
    rows: Rows
    if is_chunked(X):
        from fastcv.blocks.chunks import ChunkedRows

        rows = ChunkedRows(X, workers)
    elif streams and _is_memory_mapped(X):
        rows = Rows(np.asarray(X), workers)
    elif sparse.issparse(X):
        return Rows(as_matrix(X), workers)
    else:
        rows = Rows(as_matrix(X, ensure_all_finite=False), workers)
    rows.sum(_check_finite, [], cost=8 * rows.n_columns)
    return rows


def as_matrix(X: Any, *, ensure_all_finite: bool = True) -> Any:
    """Return X in float64, as an array in C order or as CSR. Raises scikit-learn's errors."""
    return check_array(
        X,
        accept_sparse="csr",
        dtype=np.float64,
        order="C",
        ensure_all_finite=ensure_all_finite,
        input_name="X",
    )


def _is_memory_mapped(X: Any) -> bool:
    """Return whether X is a matrix of numbers in a mapped file, or a view of one."""
    if type(X) not in (np.ndarray, np.memmap) or X.ndim != 2 or X.dtype.kind not in "biuf":
        return False
    owner = X
    while isinstance(owner, np.ndarray):
        owner = owner.base
    buffer = getattr(owner, "obj", owner)  # a memoryview may stand in between
    return X.size > 0 and isinstance(buffer, mmap.mmap)


def _check_finite(X: FloatArray) -> Sums:
    """Raise scikit-learn's error if a block of rows holds NaN or infinity. Return no sums.

    It is shaped for `Rows.sum`, which runs it on every block, also of a Dask array.
    """
    if not np.isfinite(X.sum()):
        check_array(X, input_name="X")
    return ()

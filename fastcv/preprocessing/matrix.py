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
    """X as finite numbers. For an engine that `streams`, a memory map stays as it is."""
    rows: Rows
    if is_chunked(X):
        from fastcv.blocks.chunks import ChunkedRows

        rows = ChunkedRows(X, workers)
    elif streams and _is_mapped(X):
        rows = Rows(np.asarray(X), workers)
    elif sparse.issparse(X):
        return Rows(as_matrix(X), workers)
    else:
        rows = Rows(as_matrix(X, ensure_all_finite=False), workers)
    rows.sum(_check_finite, [], cost=8 * rows.n_columns)
    return rows


def as_matrix(X: Any, **options: Any) -> Any:
    return check_array(X, "csr", dtype=np.float64, order="C", input_name="X", **options)


def _is_mapped(X: Any) -> bool:
    """Whether X is a matrix of numbers in a mapped file, or a view of one."""
    if type(X) not in (np.ndarray, np.memmap) or X.ndim != 2 or X.dtype.kind not in "biuf":
        return False
    owner = X
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return X.size > 0 and isinstance(getattr(owner, "obj", owner), mmap.mmap)


def _check_finite(X: FloatArray) -> Sums:
    if not np.isfinite(X.sum()):
        check_array(X, input_name="X")
    return ()

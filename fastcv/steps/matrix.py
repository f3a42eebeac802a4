"""Turns X into the one matrix that an engine reads for all folds."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing, check_array

from fastcv.arrays import FloatArray, IntArray
from fastcv.blocks.rows import Rows, Sums
from fastcv.blocks.workers import Workers
from fastcv.errors import declining
from fastcv.steps.parameters import kind_of
from fastcv.steps.scalers import ENCODER, SCALERS
from fastcv.steps.stages import Scaler
from fastcv.tables import in_double_precision, is_chunked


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


def encode(
    X: Any, scaler: Scaler, penalised: bool
) -> tuple[Any, Scaler, list[tuple[IntArray, int]]]:
    """The unscaled output of an encoding step, and that step with the columns that it scales.

    Last come the columns, as codes and their count, of which a fold must train on every category
    for its own encoder to give the model the same problem. A category that it lacks is a column
    of zeros here, which only a penalty is sure to give no coefficient.
    """
    X, step = in_double_precision(X), _without_scalers(scaler.step.estimator)
    with declining(f"{scaler.step.name} failed"):
        matrix = as_matrix(step.fit_transform(X))
    categories = []
    for encoder, columns in _encoders(step, X):
        ignores = encoder.handle_unknown in ("ignore", "infrequent_if_exist")
        harmless = ignores and encoder.drop is None and penalised
        if isinstance(encoder.categories, str) and not harmless:
            categories += list(_codes(encoder, columns))
    return matrix, _placed(scaler, step), categories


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


def _without_scalers(step: Any) -> Any:
    def unscaled(inner: Any) -> Any:
        return "passthrough" if kind_of(inner) in SCALERS else inner

    step = clone(step)
    if kind_of(step) == ENCODER:
        return step
    entries = [(name, unscaled(inner), columns) for name, inner, columns in step.transformers]
    return step.set_params(
        transformers=entries, remainder=unscaled(step.remainder), n_jobs=None, verbose=False
    )


def _placed(scaler: Scaler, fitted: Any) -> Scaler:
    parts = (replace(part, columns=fitted.output_indices_[part.name]) for part in scaler.parts)
    used = tuple(part for part in parts if part.columns.stop > part.columns.start)
    return replace(scaler, parts=used, scales=bool(used))


def _encoders(fitted: Any, X: Any) -> list[tuple[Any, Any]]:
    """Each encoder that has columns, and those columns of X."""
    if kind_of(fitted) == ENCODER:
        return [(fitted, X)]
    table = np.asarray(X, dtype=object) if isinstance(X, list) else X
    return [
        (inner, _safe_indexing(table, columns, axis=1))
        for _, inner, columns in fitted.transformers_
        if hasattr(inner, "categories_")
    ]


def _codes(encoder: Any, columns: Any) -> Iterator[tuple[IntArray, int]]:
    """For each encoded column, the number of each row's category, and how many there are."""
    complete = clone(encoder).set_params(drop=None, sparse_output=True)
    ones = complete.set_output(transform="default").fit_transform(columns)
    positions, first = ones.indices.reshape(ones.shape[0], -1).astype(np.int64), 0
    for position, categories in zip(positions.T, complete.categories_, strict=True):
        yield position - first, len(categories)
        first += len(categories)

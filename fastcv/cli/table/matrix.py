"""Builds the matrix X from the columns of features."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray
from fastcv.blocks.memory import require_memory
from fastcv.cli.table.columns import Column
from fastcv.cli.table.limits import MAX_CATEGORIES
from fastcv.cli.table.raw_table import RawTable
from fastcv.cli.table.text_columns import TextColumn

# A libsvm matrix of up to this many cells (256 MB) is made dense, which more engines take.
_MAX_DENSE_CELLS = 2**25
# Rows are filled in blocks of this many, which stay in cache.
_BLOCK_ROWS = 4096
_BYTES_PER_CELL = 8


def feature_matrix(
    table: RawTable, features: dict[int, Column], is_kept: BoolArray
) -> FloatArray | sparse.csr_matrix:
    """Return X, (kept rows, encoded columns). Only a large libsvm file gives a sparse one."""
    if table.sparse_features is not None:
        X = table.sparse_features[table.frame.index[is_kept]]
        if X.shape[0] * X.shape[1] <= _MAX_DENSE_CELLS:
            return X.toarray()
        return X
    if not features:
        raise ValueError(
            "no feature is left beside the label, ids and dates; check --ignore and --sep, or "
            "name a feature with --keep"
        )
    return _one_hot_matrix(table, features, is_kept)


def feature_namer(
    table: RawTable, features: dict[int, Column], is_kept: BoolArray
) -> Callable[[int], str]:
    """Return a function that names a column of X, since a libsvm file has too many to list.

    A one-hot column is named "column=level", and a libsvm feature by its index in the file.
    """
    if table.sparse_features is not None:
        first_index = table.first_sparse_index
        return lambda column: f"feature {first_index + column}"
    names = []
    for name, column in zip(table.distinct_names(list(features)), features.values(), strict=True):
        if isinstance(column, TextColumn):
            levels = column.values[_used_categories(column.codes[is_kept], name)]
            names += [f"{name}={level}" for level in levels]
        else:
            names.append(name)
    return lambda column: names[column]


def _one_hot_matrix(table: RawTable, features: dict[int, Column], is_kept: BoolArray) -> FloatArray:
    """Return the kept rows, with a column of 0 and 1 for each category that occurs in them."""
    rows = slice(None) if is_kept.all() else is_kept  # a slice spares a copy
    cells: dict[int, Array] = {}  # each is (kept rows, 1)
    categories: dict[int, IntArray] = {}
    n_columns = 0
    for index, column in features.items():
        if isinstance(column, TextColumn):
            cells[index] = column.codes[rows, None]
            categories[index] = _used_categories(cells[index], table.name(index))
            n_columns += len(categories[index])
        else:
            cells[index] = column[rows, None]
            n_columns += 1

    n_rows = int(is_kept.sum())
    require_memory(
        _BYTES_PER_CELL * n_rows * n_columns, f"a table of {n_columns:,} encoded columns"
    )
    X = np.empty((n_rows, n_columns))
    for block in gen_batches(n_rows, _BLOCK_ROWS):
        parts = []
        for index, values in cells.items():
            if index in categories:
                parts.append(values[block] == categories[index])
            else:
                parts.append(values[block])
        np.concatenate(parts, axis=1, out=X[block])
    return X


def _used_categories(codes: IntArray, name: str) -> IntArray:
    """Return the distinct codes but -1, or raise a ValueError if they are too many to encode."""
    categories = np.unique(codes[codes >= 0])
    if len(categories) > MAX_CATEGORIES:
        raise ValueError(
            f"{name} has {len(categories):,} values, and the limit for one-hot encoding is "
            f"{MAX_CATEGORIES:,}; give it to --ignore or --group"
        )
    return categories

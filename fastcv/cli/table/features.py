"""Which columns are features, and the matrix that they make."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from fastcv.arrays import Array
from fastcv.blocks.memory import require_memory
from fastcv.cli.table.columns import Column, Words, read_column
from fastcv.cli.table.grid import Grid
from fastcv.cli.table.limits import MOST_CATEGORIES

# A libsvm matrix of up to this many cells (256 MB) is made dense, which more engines take.
_DENSE_CELLS = 2**25
# Rows are filled in blocks of this many, which stay in cache.
_BLOCK_ROWS = 4096
# A spreadsheet's dates from 1954 to 2091, where the cells have lost their format.
_DAYS = 20_000, 70_000
_DATE_NAME = re.compile(r"(?<![a-z])date(?![a-z])", re.IGNORECASE)


def read_features(
    grid: Grid, candidates: list[int], spellings: str | None, notices: list[str]
) -> dict[int, Column]:
    """The candidates that are neither ids nor dates."""
    features: dict[int, Column] = {}
    ids: list[int] = []
    dates = [index for index in candidates if index in grid.dates]
    for index in (index for index in candidates if index not in grid.dates):
        column = read_column(grid, index, spellings, f"--ignore {index + 1}")
        if isinstance(column, Words):
            is_date, is_id = column.are_dates, column.are_ids
        else:
            unnamed = index == candidates[0] and grid.names is not None and not grid.names[index]
            is_id = unnamed and (column % 1 == 0).all() and len(np.unique(column)) == len(column)
            named = bool(_DATE_NAME.search(grid.name(index)))
            is_date = named and not ((column < _DAYS[0]) | (column > _DAYS[1])).any()
            if not is_id and column[0] in (0, 1) and (np.diff(column) == 1).all():
                notices.append(
                    f"Warning: {grid.name(index)} only counts the rows, and gives the label away "
                    f"if they are sorted; leave it out with --ignore {index + 1}."
                )
        if is_date or is_id:
            (dates if is_date else ids).append(index)
        else:
            features[index] = column
    text = [index for index, column in features.items() if isinstance(column, Words)]
    done = {"Ignored as ids or free text": ids, "Ignored as dates": dates, "One-hot encoded": text}
    notices += [f"{what}: {grid.listed(columns)}." for what, columns in done.items() if columns]
    return features


def encode(grid: Grid, features: dict[int, Column], kept: Array) -> Any:
    if grid.sparse is not None:
        X = grid.sparse[grid.frame.index[kept]]
        return X.toarray() if X.shape[0] * X.shape[1] <= _DENSE_CELLS else X
    if not features:
        raise ValueError("no feature is left beside the label, ids and dates; check --ignore")
    rows = slice(None) if kept.all() else kept
    cells = [(x.codes if isinstance(x, Words) else x)[rows, None] for x in features.values()]
    present = {}
    for at, (index, column) in enumerate(features.items()):
        if isinstance(column, Words):
            present[at] = np.unique(cells[at][cells[at] >= 0])
            if len(present[at]) > MOST_CATEGORIES:
                raise ValueError(
                    f"{grid.name(index)} has {len(present[at]):,} values, and the limit for "
                    f"one-hot encoding is {MOST_CATEGORIES:,}; give it to --ignore or --group"
                )
    shape = int(kept.sum()), len(cells) + sum(len(codes) - 1 for codes in present.values())
    require_memory(8 * shape[0] * shape[1], f"a table of {shape[1]:,} encoded columns")
    X = np.empty(shape)
    for block in gen_batches(len(X), _BLOCK_ROWS):
        parts = [x[block] == present[i] if i in present else x[block] for i, x in enumerate(cells)]
        np.concatenate(parts, axis=1, out=X[block])
    return X

"""Which columns are features, and the matrix that they make."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from fastcv.arrays import Array, FloatArray
from fastcv.blocks.memory import require_memory
from fastcv.cli.table.columns import Column, Words, read_column
from fastcv.cli.table.grid import Grid

# A libsvm matrix of up to this many cells (256 MB) is made dense, which more engines take.
_DENSE_CELLS = 2**25
# Rows are filled in blocks of this many, which stay in cache.
_BLOCK_ROWS = 4096
_DATE_NAME = re.compile(r"(?<![a-z])date(?![a-z])", re.IGNORECASE)


def read_features(grid: Grid, candidates: list[int], notices: list[str]) -> dict[int, Column]:
    """The candidates that are neither ids nor dates."""
    features: dict[int, Column] = {}
    ids: list[int] = []
    dates: list[int] = []
    text = []
    for index in candidates:
        column = read_column(grid, index)
        if not isinstance(column, Words):
            unnamed = index == candidates[0] and grid.names is not None and not grid.names[index]
            if unnamed and (column % 1 == 0).all() and len(np.unique(column)) == len(column):
                ids.append(index)
                continue
            if _DATE_NAME.search(grid.name(index)) and _are_day_numbers(column):
                dates.append(index)
                continue
            if _counts_rows(column):
                notices.append(
                    f"Warning: {grid.name(index)} only counts the rows, and gives the label away "
                    f"if they are sorted; leave it out with --ignore {index + 1}."
                )
        elif column.are_dates or column.are_ids:
            (dates if column.are_dates else ids).append(index)
            continue
        else:
            text.append(index)
            notices += column.merged
        features[index] = column
    done = {"Ignored as ids or free text": ids, "Ignored as dates": dates, "One-hot encoded": text}
    notices += [f"{what}: {grid.listed(columns)}." for what, columns in done.items() if columns]
    return features


def _are_day_numbers(values: FloatArray) -> bool:
    """A spreadsheet's dates from 1954 to 2091, where the cells have lost their format."""
    return not ((values < 20_000) | (values > 70_000)).any()


def _counts_rows(values: FloatArray) -> bool:
    return bool(values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1) and bool(
        (np.diff(values) == 1).all()
    )


def encode(grid: Grid, features: dict[int, Column], kept: Array) -> FloatArray:
    rows, n = slice(None) if kept.all() else kept, int(kept.sum())
    numbers, codes, widths, at = {}, {}, {}, 0
    for index, column in features.items():
        if isinstance(column, Words):
            present = np.unique(column.codes[kept & (column.codes >= 0)])
            codes[at], widths[index] = (column.codes[rows], present), len(present)
        else:
            numbers[at] = column[rows]
        at += widths.get(index, 1)
    what = "the table"
    if widths:
        widest = max(widths, key=widths.__getitem__)
        what = (
            f"unless you --ignore {widest + 1}, one-hot encoding the {widths[widest]:,} values "
            f"of {grid.name(widest)}"
        )
    require_memory(8 * n * at, what)
    X = np.zeros((n, at))
    for start in range(0, n, _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        for at, values in numbers.items():
            X[block, at] = values[block]
    for at, (cells, present) in codes.items():
        known = np.flatnonzero(cells >= 0)
        X[known, at + np.searchsorted(present, cells[known])] = 1
    return X


def dense_if_small(X: Any) -> Any:
    return X.toarray() if X.shape[0] * X.shape[1] <= _DENSE_CELLS else X

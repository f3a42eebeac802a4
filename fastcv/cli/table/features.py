"""Which columns are features, and the matrix that they make."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from fastcv.arrays import Array
from fastcv.blocks.memory import require_memory
from fastcv.cli.table.columns import Column, Words, mostly_distinct, read_categories, read_column
from fastcv.cli.table.grid import Grid
from fastcv.cli.table.limits import MOST_CATEGORIES
from fastcv.cli.table.roles import Roles

# A libsvm matrix of up to this many cells (256 MB) is made dense, which more engines take.
_DENSE_CELLS = 2**25
# Rows are filled in blocks of this many, which stay in cache.
_BLOCK_ROWS = 4096
# A spreadsheet's dates from 1954 to 2091, where the cells have lost their format.
_DAYS = 20_000, 70_000
_DATE_NAME = re.compile(r"(?<![a-z])date(?![a-z])", re.IGNORECASE)
# Fewer rows than this can be numbered by chance, or by a real feature such as a dose.
_FEWEST_COUNTED = 10
# "id" as a word, or after what it identifies: many words, such as acid and lipid, end in it.
_ID_NAME = re.compile(
    r"(?<![a-z])(u?id|identifier|(patient|subject|participant|person|passenger|customer|client|"
    r"user|student|employee|sample|case|record|row)[ _.-]?(id|no|nr|nbr|number))(?![a-z])",
    re.IGNORECASE,
)
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def read_features(
    grid: Grid, roles: Roles, spellings: str | None, notices: list[str]
) -> tuple[dict[int, Column], dict[int, Column]]:
    """Return the features, and the columns of numbers that are left out as ids."""
    features: dict[int, Column] = {}
    ids: list[int] = []
    dates: list[int] = []
    for index in roles.features:
        if index in roles.categorical:
            features[index] = read_categories(grid, index, spellings)
            continue
        if index in grid.dates and index not in roles.keep:
            dates.append(index)
            continue
        column = read_column(grid, index, spellings, f"--ignore {index + 1}", notices)
        if index in roles.keep:
            features[index] = column
        elif _holds_dates(grid, index, column):
            dates.append(index)
        elif _holds_row_names(grid, index, column, first=index == roles.features[0]):
            ids.append(index)
        else:
            features[index] = column
    numeric_ids = _numeric_ids(grid, features, roles.keep, notices)
    features = {index: column for index, column in features.items() if index not in numeric_ids}
    text = [index for index, column in features.items() if isinstance(column, Words)]
    done = {"Ignored as ids or free text": ids, "Ignored as dates": dates, "One-hot encoded": text}
    notices += [f"{what}: {grid.listed(columns)}." for what, columns in done.items() if columns]
    return features, numeric_ids


def _numeric_ids(
    grid: Grid, features: dict[int, Column], keep: set[int], notices: list[str]
) -> dict[int, Column]:
    """Return the ids among the columns of numbers, and warn of those that are in doubt."""
    ids: dict[int, Column] = {}
    in_doubt = []
    for index, column in features.items():
        name = grid.name(index)
        if index in keep or isinstance(column, Words) or not _may_be_id(name, column):
            continue
        # A lone feature is meant as one, as in a table of x and y where x goes 1, 2, 3.
        if len(features) > 1 and _is_id(name, column):
            ids[index] = column
        else:
            in_doubt.append(index)
    if in_doubt:
        notices.append(
            f"Warning: used as features, though they look like ids: {grid.listed(in_doubt)}. Give "
            "an id to --ignore, or to --group if it repeats."
        )
    if ids:
        numbers = ",".join(str(index + 1) for index in ids)
        notices.append(
            f"Ignored as row numbers or ids, which can give the label away: "
            f"{grid.listed(list(ids))} (--keep {numbers} undoes this)."
        )
    return ids


def _holds_dates(grid: Grid, index: int, column: Column) -> bool:
    if isinstance(column, Words):
        return column.are_dates
    named = bool(_DATE_NAME.search(grid.name(index)))
    return named and not ((column < _DAYS[0]) | (column > _DAYS[1])).any()


def _holds_row_names(grid: Grid, index: int, column: Column, first: bool) -> bool:
    """Whether the column is text that hardly repeats, or the index that pandas and R write."""
    if isinstance(column, Words):
        return column.are_ids
    unnamed = first and grid.names is not None and not grid.names[index]
    return unnamed and bool((column % 1 == 0).all()) and len(np.unique(column)) == len(column)


def _counts_rows(column: Array) -> bool:
    return column[0] in (0, 1) and bool((np.diff(column) == 1).all())


def _says_id(name: str) -> bool:
    return bool(_ID_NAME.search(_CAMEL_HUMP.sub(" ", name)))


def _may_be_id(name: str, column: Array) -> bool:
    """Whether the column counts the rows, or holds whole numbers under a name that says id."""
    return _counts_rows(column) or (_says_id(name) and not (column % 1 > 0).any())


def _is_id(name: str, column: Array) -> bool:
    """Whether a column that may be an id has enough rows, or few enough repeats, to be one."""
    if not _says_id(name):
        return len(column) >= _FEWEST_COUNTED
    present = column[~np.isnan(column)]
    distinct = len(np.unique(present))
    return distinct == len(present) or mostly_distinct(distinct, len(present))


def encode(grid: Grid, features: dict[int, Column], kept: Array) -> Any:
    if grid.sparse is not None:
        X = grid.sparse[grid.frame.index[kept]]
        return X.toarray() if X.shape[0] * X.shape[1] <= _DENSE_CELLS else X
    if not features:
        raise ValueError(
            "no feature is left beside the label, ids and dates; check --ignore and --sep, or "
            "name a feature with --keep"
        )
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

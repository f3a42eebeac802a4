"""Decides which columns are features, and which are left out as ids or dates."""

from __future__ import annotations

import re

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.cli.table.columns import Column, read_column
from fastcv.cli.table.raw_table import RawTable
from fastcv.cli.table.roles import Roles
from fastcv.cli.table.text_columns import TextColumn, mostly_distinct, read_categories

# A spreadsheet's dates from 1954 to 2091, where the cells have lost their format.
_FIRST_SERIAL_DAY = 20_000
_LAST_SERIAL_DAY = 70_000
_DATE_NAME = re.compile(r"(?<![a-z])date(?![a-z])", re.IGNORECASE)
# Fewer rows than this can be numbered by chance, or by a real feature such as a dose.
_FEWEST_NUMBERED_ROWS = 10
# "id" as a word, or after what it identifies: many words, such as acid and lipid, end in it.
_ID_NAME = re.compile(
    r"(?<![a-z])(u?id|identifier|(patient|subject|participant|person|passenger|customer|client|"
    r"user|student|employee|sample|case|record|row)[ _.-]?(id|no|nr|nbr|number))(?![a-z])",
    re.IGNORECASE,
)
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")


def read_features(
    table: RawTable, roles: Roles, spellings: str | None, notices: list[str]
) -> tuple[dict[int, Column], dict[int, Column]]:
    """Return the features, and the columns of numbers that are left out as ids, each by index.

    What is left out or one-hot encoded is added to `notices`.
    """
    features: dict[int, Column] = {}
    row_names: list[int] = []
    dates: list[int] = []
    for index in roles.features:
        if index in roles.categorical:
            features[index] = read_categories(table, index, spellings)
            continue
        if index in table.date_columns and index not in roles.keep:
            dates.append(index)
            continue
        remedy = f"--ignore {index + 1}"
        column = read_column(table, index, spellings, remedy=remedy, notices=notices)
        if index in roles.keep:
            features[index] = column
        elif _holds_dates(table.name(index), column):
            dates.append(index)
        elif _holds_row_names(table, index, column, is_first=index == roles.features[0]):
            row_names.append(index)
        else:
            features[index] = column
    numeric_ids = _find_numeric_ids(table, features, roles.keep, notices)
    features = {index: column for index, column in features.items() if index not in numeric_ids}

    encoded = [index for index, column in features.items() if isinstance(column, TextColumn)]
    if row_names:
        notices.append(f"Ignored as ids or free text: {table.list_names(row_names)}.")
    if dates:
        notices.append(f"Ignored as dates: {table.list_names(dates)}.")
    if encoded:
        notices.append(f"One-hot encoded: {table.list_names(encoded)}.")
    return features, numeric_ids


def _holds_dates(name: str, column: Column) -> bool:
    """Return whether a column is dates as text, or a spreadsheet's day numbers named as a date."""
    if isinstance(column, TextColumn):
        return column.holds_dates
    if not _DATE_NAME.search(name):
        return False
    is_out_of_range = (column < _FIRST_SERIAL_DAY) | (column > _LAST_SERIAL_DAY)
    return not is_out_of_range.any()


def _holds_row_names(table: RawTable, index: int, column: Column, *, is_first: bool) -> bool:
    """Return whether a column is text that hardly repeats, or the index that pandas and R write.

    That index is the first feature, has an empty name, and holds distinct whole numbers.
    """
    if isinstance(column, TextColumn):
        return column.holds_ids
    if not is_first or table.names is None or table.names[index]:
        return False
    return bool((column % 1 == 0).all()) and len(np.unique(column)) == len(column)


def _find_numeric_ids(
    table: RawTable, features: dict[int, Column], keep: set[int], notices: list[str]
) -> dict[int, Column]:
    """Return the ids among the columns of numbers, and warn in `notices` of those in doubt."""
    ids: dict[int, Column] = {}
    in_doubt = []
    for index, column in features.items():
        if index in keep or isinstance(column, TextColumn):
            continue
        name = table.name(index)
        if not _may_be_id(name, column):
            continue
        # A lone feature is meant as one, as in a table of x and y where x goes 1, 2, 3.
        if len(features) > 1 and _is_surely_id(name, column):
            ids[index] = column
        else:
            in_doubt.append(index)
    if in_doubt:
        notices.append(
            f"Warning: used as features, though they look like ids: {table.list_names(in_doubt)}. "
            "Give an id to --ignore, or to --group if it repeats."
        )
    if ids:
        numbers = ",".join(str(index + 1) for index in ids)
        notices.append(
            f"Ignored as row numbers or ids, which can give the label away: "
            f"{table.list_names(list(ids))} (--keep {numbers} undoes this)."
        )
    return ids


def _may_be_id(name: str, column: FloatArray) -> bool:
    """Return whether a column counts the rows, or holds whole numbers under a name that says id."""
    counts_rows = column[0] in (0, 1) and (np.diff(column) == 1).all()
    if counts_rows:
        return True
    return _name_says_id(name) and not (column % 1 > 0).any()


def _is_surely_id(name: str, column: FloatArray) -> bool:
    """Return whether a column that may be an id has enough rows, or few enough repeats, for one."""
    if not _name_says_id(name):
        return len(column) >= _FEWEST_NUMBERED_ROWS
    present = column[~np.isnan(column)]
    n_values = len(np.unique(present))
    return n_values == len(present) or mostly_distinct(n_values, len(present))


def _name_says_id(name: str) -> bool:
    """Return whether a name is such as "Id", "patient_id", "PassengerId" or "Sample No"."""
    return bool(_ID_NAME.search(_CAMEL_CASE_BOUNDARY.sub(" ", name)))

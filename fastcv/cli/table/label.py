"""Reads the label as classes or numbers, and finds its positive class."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray
from fastcv.cli.table.columns import Column
from fastcv.cli.table.raw_table import comma_list
from fastcv.cli.table.spelling import LARGEST_EXACT_INTEGER, comparison_key, parse_number, tidy
from fastcv.cli.table.text_columns import TextColumn
from fastcv.metrics.positive import default_positive

# Whole numbers are a quantity above this many values, or when this share of the rows differ.
_MAX_CLASSES = 20
_MAX_DISTINCT_SHARE = 0.8


@dataclass(frozen=True)
class LabelValues:
    """The label in each form that it can take. The fields are as in `Dataset`."""

    classes: Array | None
    numbers: FloatArray | None
    continuous: bool


def read_label(
    columns: list[Column], is_kept: BoolArray, name: str, *, is_categorical: bool
) -> LabelValues:
    """Return the kept rows of the label, which has several columns if there are several targets.

    `is_categorical` says that --categorical names it, so it holds classes however many they are.
    """
    if len(columns) > 1:
        targets = []
        for column in columns:
            target = _as_numbers(column, is_kept)
            if target is None:
                raise ValueError(
                    f"several labels must all be numeric, and {name} are not; name one"
                )
            targets.append(target)
        return LabelValues(classes=None, numbers=np.column_stack(targets), continuous=True)

    [column] = columns
    if not isinstance(column, TextColumn):
        return _numeric_label(column[is_kept])
    numbers = _as_numbers(column, is_kept)
    if numbers is not None:
        label = _numeric_label(numbers)
        if not (is_categorical and label.continuous):
            return label
    elif column.holds_ids or column.holds_dates:
        raise ValueError(f"the label {name!r} holds ids or dates; name another with --label")
    return LabelValues(classes=column.strings(is_kept), numbers=None, continuous=False)


def _as_numbers(column: Column, is_kept: BoolArray) -> FloatArray | None:
    """Return the kept rows as numbers, or None for text whose values aren't distinct numbers."""
    if not isinstance(column, TextColumn):
        return column[is_kept]
    # Declared categories, such as ARFF's {0, 1}, can be numbers too.
    values = np.array([parse_number(value, decimal=".") for value in column.values])
    if np.isnan(values).any() or len(set(values)) < len(values):
        return None
    return values[column.codes[is_kept]]


def _numeric_label(y: FloatArray) -> LabelValues:
    """Return a label of numbers, (rows,). Whole numbers can also serve as classes."""
    if (y != np.round(y)).any() or np.abs(y).max() > LARGEST_EXACT_INTEGER:
        return LabelValues(classes=None, numbers=y, continuous=True)
    n_values = len(np.unique(y))
    hardly_repeats = n_values > max(2, _MAX_DISTINCT_SHARE * len(y))
    continuous = n_values > _MAX_CLASSES or hardly_repeats
    return LabelValues(classes=y.astype(np.int64), numbers=y, continuous=continuous)


def positive_class(label: LabelValues, typed: str | None) -> int | str | None:
    """Return the class that --positive names, or the default one. None unless there are two."""
    y = np.empty(0) if label.classes is None else label.classes
    distinct, counts = np.unique(y, return_counts=True)
    classes = distinct.tolist()
    if len(classes) == 2:
        if typed is None:
            return classes[default_positive(classes, counts.tolist())]
        return _find_class(classes, typed)
    if typed is None:
        return None
    problem = "is a quantity" if label.continuous else f"has {len(classes)}"
    raise ValueError(f"--positive needs two classes, and the label {problem}; leave it out")


def _find_class(classes: list[int | str], typed: str) -> int | str:
    """Return the class that is spelled as typed, or else is spelled nearly so or equals it."""
    for value in classes:
        if str(value) == typed:
            return value
    typed_number = parse_number(tidy(typed), decimal=".")
    for value in classes:
        if comparison_key(str(value)) == comparison_key(typed) or value == typed_number:
            return value
    choices = comma_list([str(value) for value in classes])
    raise ValueError(f"--positive {typed!r} is no class; give one of {choices}")

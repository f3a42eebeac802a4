"""The label as classes or numbers, and its positive class."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastcv.arrays import Array
from fastcv.cli.table.columns import Column, Words
from fastcv.cli.table.grid import listed
from fastcv.cli.table.spelling import key, number, tidy
from fastcv.metrics.positive import default_positive

# Whole numbers are a quantity above this many values, or when this share of the rows differ.
_MOST_CLASSES = 20
_NEARLY_ALL = 0.8


def read_label(columns: list[Column], kept: Array, name: str) -> tuple[Any, Any, bool]:
    """The `classes`, `numbers` and `continuous` of a `Dataset`."""
    parts = []
    for column in columns:
        if not isinstance(column, Words):
            parts.append(column[kept])
            continue
        # Declared categories, such as ARFF's {0, 1}, can be numbers too.
        values = np.array([number(value, ".") for value in column.values])
        if not np.isnan(values).any() and len(set(values)) == len(values):
            parts.append(values[column.codes[kept]])
        elif len(columns) > 1:
            raise ValueError(f"several labels must all be numeric, and {name} are not; name one")
        elif column.are_ids or column.are_dates:
            raise ValueError(f"the label {name!r} holds ids or dates; name another with --label")
        else:
            return column.values.astype(str)[column.codes[kept]], None, False
    if len(parts) > 1:
        return None, np.column_stack(parts), True
    [y] = parts
    if (y != np.round(y)).any() or np.abs(y).max() > 2**53:
        return None, y, True
    distinct = len(np.unique(y))
    continuous = distinct > _MOST_CLASSES or distinct > max(2, _NEARLY_ALL * len(y))
    return y.astype(np.int64), y, continuous


def positive_class(y: Array | None, continuous: bool, typed: str | None) -> Any:
    found, counts = np.unique([] if y is None else y, return_counts=True)
    classes = found.tolist()
    if len(classes) != 2:
        if typed is not None:
            has = "is a quantity" if continuous else f"has {len(classes)}"
            raise ValueError(f"--positive needs two classes, and the label {has}; leave it out")
        return None
    if typed is not None:
        for value in sorted(classes, key=lambda value: str(value) != typed):
            if key(str(value)) == key(typed) or value == number(tidy(typed), "."):
                return value
        raise ValueError(
            f"--positive {typed!r} is no class; give one of {listed(list(map(str, classes)))}"
        )
    return classes[default_positive(classes, counts.tolist())]

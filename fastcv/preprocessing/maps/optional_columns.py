"""Indicator columns that a fold has only if one of its training rows is 1.

A one-hot encoder has no column for a category that the fold lacks, and an imputer has no indicator
for a column in which the fold has no missing value.

X passes through the steps once, as a `TracedTable`. What depends on the fold is recorded in the
`Trace` as an `Operation`, and is fitted later on each batch of folds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from fastcv.arrays import BoolArray, IntArray, slice_if_consecutive
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.trace import Operation, Trace, TracedTable

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import FoldColumns


def mark_optional(
    indicators: TracedTable, fold_drops_columns: BoolArray, trace: Trace
) -> TracedTable:
    """Record that a fold drops those indicators which are 0 in all of its training rows.

    `fold_drops_columns`, (folds,), says which folds drop any. Returns the table with that noted.
    """
    if not fold_drops_columns.any():
        return indicators
    trace.operations.append(DropEmpty(indicators.ids, trace.folds, fold_drops_columns))
    return replace(indicators, fold_drops_columns=fold_drops_columns)


@dataclass(frozen=True)
class DropEmpty(Operation):
    """Drops from each fold the indicators that are 0 in all of its training rows."""

    ids: IntArray
    folds: Folds
    fold_drops_columns: BoolArray
    """(folds,): whether the fold drops any."""

    def fit(self, columns: FoldColumns) -> None:
        positions = columns.layout.positions_of(self.ids)
        if len(positions) == 0 or not self.fold_drops_columns[columns.fold_numbers].any():
            return
        moments = columns.moments(slice_if_consecutive(positions), self.folds)
        n_ones = moments.mean * moments.weight[:, None]
        columns.kept[:, positions] &= n_ones > 0.5  # a whole number, but for rounding

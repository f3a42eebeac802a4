"""`VarianceThreshold`.

X passes through the steps once, as a `TracedTable`. What depends on the fold is recorded in the
`Trace` as an `Operation`, and is fitted later on each batch of folds. A fold that is marked
*doubtful* is refitted by scikit-learn.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fastcv.arrays import IntArray, slice_if_consecutive
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.trace import Operation, Trace, TracedTable
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.transformers.base import TransformerSpec

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import FoldColumns

# Rounding could put a variance that is within this part of the threshold on either side of it.
_NEAR_THRESHOLD = 1e-9
# The variance that rounding gives a constant column is sure to be below a threshold above this.
_CLEAR_OF_ROUNDING = 1e-9


class VarianceThresholdSpec(TransformerSpec):
    """Keeps the columns whose variance is above a threshold."""

    kinds = ("sklearn.VarianceThreshold",)
    parameters = ("threshold",)
    selects_or_projects = True

    def lower_to_map(self, table: TracedTable, trace: Trace) -> TracedTable:
        operation = _DropLowVariance(table.output_ids, trace.folds, self.estimator.threshold)
        trace.operations.append(operation)
        table = trace.vary_all_values(self.step, table, allow_nan=True)
        return replace(table, selected_by=self.step.name)

    def sketch_output(self, sketch: Sketch) -> Sketch:
        """Count on every column being kept, as most are."""
        return sketch


@dataclass(frozen=True)
class _DropLowVariance(Operation):
    """Drops each fold's columns of low variance. A fold that rounding could sway is doubtful."""

    ids: IntArray
    folds: Folds
    threshold: float

    def fit(self, columns: FoldColumns) -> None:
        positions = slice_if_consecutive(columns.layout.positions_of(self.ids))
        raw = columns.moments(positions, self.folds)
        variance = columns.scale[:, positions] ** 2 * raw.variance
        is_constant = raw.is_constant()
        is_near = ~(np.abs(variance - self.threshold) > _NEAR_THRESHOLD * self.threshold)
        # Only a column of equal values has no variance at all, but a filled-in mean is rounded.
        is_surely_dropped = (raw.variance == 0) & (columns.offset[:, positions] == 0)
        if self.threshold > _CLEAR_OF_ROUNDING:
            is_surely_dropped |= is_constant
        columns.mark_doubtful(positions, (is_constant | is_near) & ~is_surely_dropped)
        columns.kept[:, positions] &= variance > self.threshold
        columns.doubtful |= ~columns.kept[:, positions].any(axis=1)

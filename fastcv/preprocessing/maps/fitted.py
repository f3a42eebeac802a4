"""Gives an engine the maps of any batch of folds.

A *map* is the affine function that one fold's fitted pipeline steps apply to the rows that all
folds share. A *task* is an engine's job, and may have only some of the request's folds. A fold that
is marked *doubtful* is refitted by scikit-learn. A step is *on a path* if a search's candidates
differ in its `k` or `n_components`, its *count*.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastcv.arrays import BoolArray, IntArray, indices
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Rows
from fastcv.preprocessing.maps.columns import FoldColumns
from fastcv.preprocessing.maps.fold_map import Map
from fastcv.preprocessing.maps.source import Layout, Source
from fastcv.preprocessing.maps.trace import Operation

# If this many folds are doubtful, so are most, and any will do as typical.
_TRIED_FOLDS = 5
# About how many arrays of (folds, columns) the `FoldColumns` and their `Map` hold.
_ARRAYS_PER_COLUMN = 16
# A PCA holds about three copies of its components, and four square matrices.
_COPIES_OF_MIXED = 3
_SQUARE_MATRICES = 4
# Wider data is as a rule decomposed from its rows, so a square matrix counts as at most this wide.
_WIDEST_SQUARE = 512


@dataclass(frozen=True)
class FoldMaps:
    """Fits the steps on any batch of a task's folds, on any thread."""

    layout: Layout
    operations: Sequence[Operation]
    doubtful: BoolArray
    """(the request's folds,): which need a refit. `fit_folds` adds those it finds."""
    count: int | None = None
    """The candidates' value of the `k` or `n_components` that is on a path."""
    numbers: IntArray | None = None
    """The request's numbers for the task's folds, unless they are the same."""
    remembered: dict[bytes, Map] | None = None
    """The maps of each batch so far, by its bytes, if they are kept."""

    @classmethod
    def identity(cls, rows: Rows, n_folds: int) -> FoldMaps:
        """Return maps that change nothing, for an engine that reads maps where there is no step."""
        none_missing = np.full(rows.n_columns, -1)
        every_column = indices(rows.n_columns)
        source = Source(rows, indicator_column=none_missing, placeholder=np.zeros(rows.n_columns))
        layout = Layout(
            source,
            position_by_id=every_column,
            imputation_numbers=none_missing,
            outputs=every_column,
        )
        return cls(layout, operations=(), doubtful=np.zeros(n_folds, dtype=bool))

    def only(self, chosen: IntArray) -> FoldMaps:
        """Return the maps for a task that has only the chosen folds, numbered from 0."""
        return replace(self, numbers=self._request_numbers(chosen), remembered=None)

    def remembering(self) -> FoldMaps:
        """Return maps that fit each batch only once, if those of all folds fit in memory.

        They are for an engine that goes through the same batches for each class.
        """
        if len(self.doubtful_in_task) * self.entries_per_fold > batch_sizes.MAX_ENTRIES:
            return self
        return replace(self, remembered={})

    def fit_folds(self, chosen: IntArray) -> Map:
        """Fit the steps on the chosen folds of the task, which must increase. Return their maps.

        The folds that prove doubtful are remembered in `doubtful`.
        """
        if self.remembered is None:
            return self._fit(chosen)
        key = chosen.tobytes()
        if key not in self.remembered:
            self.remembered[key] = self._fit(chosen)
        return self.remembered[key]

    def _fit(self, chosen: IntArray) -> Map:
        fold_numbers = self._request_numbers(chosen)
        columns = FoldColumns(self.layout, fold_numbers, self.count)
        columns.doubtful |= self.doubtful[fold_numbers]
        for operation in self.operations:
            operation.fit(columns)
        fitted = columns.as_map(self.layout.outputs)
        self.doubtful[fold_numbers] = fitted.doubtful
        return replace(fitted, fold_numbers=chosen)

    def _request_numbers(self, chosen: IntArray) -> IntArray:
        """Return the request's numbers for these folds of the task."""
        if self.numbers is None:
            return chosen
        return self.numbers[chosen]

    @property
    def doubtful_in_task(self) -> BoolArray:
        """For each of the task's folds, whether it has been found doubtful so far."""
        if self.numbers is None:
            return self.doubtful
        return self.doubtful[self.numbers]

    @cached_property
    def typical(self) -> Map:
        """The map of the first fold that is not doubtful, or else that of the first fold.

        It is used wherever one map must stand for all folds: in estimates of widths and sizes, for
        the fits on all rows from which lasso, GLM and SVM folds start, and for the reference
        distances of nearest neighbours. Only the first few folds are tried.
        """
        for fold in np.flatnonzero(~self.doubtful_in_task)[:_TRIED_FOLDS]:
            fitted = self.fit_folds(fold[None])
            if not fitted.doubtful[0]:
                return fitted
        first_fold = indices(1)
        return self.fit_folds(first_fold)

    @property
    def width(self) -> int:
        """The number of columns that the model sees in a typical fold."""
        return self.typical.kept.shape[1]

    @property
    def entries_per_fold(self) -> int:
        """About how many numbers `fit_folds` holds for each fold, to size a batch by."""
        source = self.layout.source
        n_columns = source.rows.n_columns
        n_mixed = self.layout.n_positions - source.n_value_columns
        per_column = _ARRAYS_PER_COLUMN
        if n_mixed > 0:
            per_column += _COPIES_OF_MIXED * n_mixed
            per_column += _SQUARE_MATRICES * min(n_columns, _WIDEST_SQUARE)
        return n_columns * per_column

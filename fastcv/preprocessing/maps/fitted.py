"""What an engine gets of the fitted steps: one matrix, with a diagonal penalty or with maps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import BoolArray, IntArray, as_run, indices
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.preprocessing.maps.columns import Columns, Layout
from fastcv.preprocessing.maps.encoders import DropEmpty
from fastcv.preprocessing.maps.fold_map import Map, Source
from fastcv.preprocessing.maps.scalers import Scale
from fastcv.preprocessing.maps.table import Notes, Operation, Table
from fastcv.preprocessing.matrix import as_matrix
from fastcv.preprocessing.parameters import kind_of
from fastcv.preprocessing.scalers import PENALTIES, read_scaler
from fastcv.preprocessing.stages import Scaler

# Up to this share of folds, rescuing those that lack a column is quicker than maps for all.
_FEW_FOLDS = 0.01
# If this many are in doubt, so are most, and any will do as typical.
_TRIED_FOLDS = 5


@dataclass(frozen=True)
class FoldMaps:
    """Fits the steps on any batch of folds, on any thread."""

    layout: Layout
    operations: Sequence[Operation]
    doubtful: BoolArray
    """For each of the request's folds. `of` adds to it."""
    count: int | None = None
    """The candidates' value of the `k` or `n_components` that is on a path."""
    numbers: IntArray | None = field(default=None)
    """The request's numbers for the task's folds, unless they are the same."""

    @classmethod
    def identity(cls, rows: Rows, n_folds: int) -> FoldMaps:
        """For an engine that reads maps, where there is no fitted step."""
        none = np.full(rows.n_columns, -1)
        every = indices(rows.n_columns)
        layout = Layout(Source(rows, none, np.zeros(rows.n_columns)), every, none, every)
        return cls(layout, (), np.zeros(n_folds, dtype=bool))

    def only(self, chosen: IntArray) -> FoldMaps:
        """For a task of some of the folds."""
        return replace(self, numbers=chosen if self.numbers is None else self.numbers[chosen])

    def of(self, chosen: IntArray) -> Map:
        own = chosen if self.numbers is None else self.numbers[chosen]
        columns = Columns(self.layout, own, self.count)
        columns.doubtful |= self.doubtful[own]
        for operation in self.operations:
            operation(columns)
        fitted = columns.as_map(self.layout.outputs)
        self.doubtful[own] = fitted.doubtful
        return replace(fitted, folds=chosen)

    @property
    def in_doubt(self) -> BoolArray:
        """For each of the task's folds, as far as is known yet."""
        return self.doubtful if self.numbers is None else self.doubtful[self.numbers]

    @cached_property
    def typical(self) -> Map:
        """That of the first fold which is not in doubt."""
        for fold in np.flatnonzero(~self.in_doubt)[:_TRIED_FOLDS]:
            if not (fitted := self.of(fold[None])).doubtful[0]:
                return fitted
        return self.of(indices(1))

    @property
    def width(self) -> int:
        """The number of columns in a typical fold."""
        return self.typical.kept.shape[1]

    @property
    def entries(self) -> int:
        """About how many numbers `of` holds for each fold, to size a batch by."""
        n_columns = self.layout.source.rows.n_columns
        n_mixed = int(self.layout.position.max()) + 1 - len(self.layout.gaps)
        return n_columns * (16 + 3 * n_mixed + (n_mixed > 0) * 4 * min(n_columns, 512))


def lay_out(table: Table, notes: Notes) -> Layout:
    try:
        matrix: Any = as_matrix(table.data)
    except (TypeError, ValueError) as error:
        raise Declined(f"the model fails{notes.where_missing(table)}: {error}") from error
    numbers, places = np.unique(table.gaps, return_inverse=True)
    used = [notes.gaps[number].rows for number in numbers[numbers >= 0]]
    p = len(table.ids)
    gap_column = np.where(table.gaps < 0, -1, p + places - (numbers[0] < 0))
    placeholder = np.zeros(p)
    with_gaps = np.flatnonzero(table.gaps >= 0)
    if used:
        stack = sparse.hstack if sparse.issparse(matrix) else np.hstack
        matrix = as_matrix(stack([matrix, np.column_stack(used)]), ensure_all_finite=False)
    rows = Rows(matrix, notes.workers)
    if used:
        first = np.array([one.argmax() for one in used])
        placeholder[with_gaps] = rows.take(first)[gap_column[with_gaps] - p, with_gaps]
    position = np.full(notes.n_ids, -1)
    position[notes.mixed_ids] = p + indices(len(notes.mixed_ids))
    position[table.ids] = indices(p)
    source = Source(rows, gap_column, placeholder)
    return Layout(source, position, table.gaps, position[table.outputs])


def as_penalty(layout: Layout, notes: Notes, penalised: bool) -> tuple[Scaler | None, Any] | None:
    """If the steps only scale: any `Scaler` that does the same, and the folds then in doubt.

    A column that a fold lacks is zero in its training rows, so a penalty gives it no coefficient.
    """
    scales = [one for one in notes.operations if isinstance(one, Scale)]
    drops = [one.lacking for one in notes.operations if isinstance(one, DropEmpty)]
    lacking = np.any(drops, axis=0) & (not penalised)
    if len(scales) + len(drops) < len(notes.operations) or np.mean(lacking) > _FEW_FOLDS:
        return None
    runs: list[tuple[Scale, Any]] = [
        (one, as_run(at)) for one in scales if len(at := layout.of(one.ids))
    ]
    if not runs:
        return None, notes.doubtful | lacking
    times = np.zeros(len(layout.gaps))
    p = len(layout.gaps)
    (first, _) = runs[0]
    for one, run in runs:
        times[run] += 1
        alike = one.folds is first.folds and one.weight is first.weight
        if not (alike and isinstance(run, slice) and kind_of(one.step.estimator) in PENALTIES):
            return None
    if times.max() > 1:
        return None
    read = [(read_scaler(one.step, notes.folds.n_rows), run) for one, run in runs]
    parts = tuple(
        replace(scaler.parts[0], columns=slice(None) if run == slice(0, p) else run)
        for scaler, run in read
        if scaler.scales
    )
    shifts = any(scaler.shifts for scaler, _ in read)
    whole = Scaler(first.step, shifts, bool(parts), first.weight, parts, first.folds)
    return whole, notes.doubtful | lacking

"""X on its way through the fitted steps, before any fold is looked at.

Whatever is the same in all folds is done at once, by scikit-learn on all rows. Whatever is not
leaves the values alone, and is noted down as an `Operation` for each batch of folds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, indices
from fastcv.blocks.workers import Workers
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.preprocessing.pipelines import Step
from fastcv.tables import where_missing

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import Columns

Operation = Callable[["Columns"], None]
"""Fits one step on a batch of folds, and changes their columns accordingly."""


class Varies(IntEnum):
    """How a column differs from fold to fold."""

    NOT = 0
    BY_DONOR = 1
    """Its gaps take the value of another row."""
    BY_FILL = 2
    """Its gaps take a number."""
    THROUGHOUT = 3


@dataclass(frozen=True)
class Gap:
    """The rows in which a column is missing, and each fold's filling as a number or a donor row."""

    rows: BoolArray
    fills: Array
    error: FloatArray | float = 0.0
    """How far scikit-learn's own number may be from each filling."""


@dataclass
class Notes:
    """What the steps leave to do. Columns are known by ids, as their positions change."""

    folds: Folds
    """Those that the next step is fitted on."""
    y: Any
    workers: Workers
    doubtful: BoolArray
    """(folds,): where scikit-learn would warn, raise, or do something that no map describes."""
    before_a_penalty: str | None
    """The last step's prefix, if the model is sure to ignore a column of zeros."""
    operations: list[Operation] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    n_ids: int = 0
    mixed_ids: list[int] = field(default_factory=list)
    """Those of principal components."""
    branches: list[tuple[Any, list[int], Any]] = field(default_factory=list)
    """Of each `ColumnTransformer`: their input, its columns' numbers, and their output."""

    def where_missing(self, table: Table) -> str:
        """Names a column that still has gaps, as the user knows it."""
        unfilled = (where_missing(*given) for *given, out in self.branches if where_missing(out))
        return where_missing(table.data) and (next(unfilled, "") or where_missing(table.data))

    def new_ids(self, count: int) -> IntArray:
        self.n_ids += count
        return self.n_ids - count + indices(count)

    def table_of(self, data: Any) -> Table:
        """With new columns that are the same in every fold."""
        ids = self.new_ids(np.shape(data)[1])
        return Table(data, ids, np.zeros_like(ids), np.full_like(ids, -1), ids)


@dataclass(frozen=True)
class Table:
    data: Any
    """In scikit-learn's own container. The arrays below have an entry for each of its columns."""
    ids: IntArray
    varies: IntArray
    gaps: IntArray
    """A position in `Notes.gaps`, or −1."""
    outputs: IntArray
    """The ids that the next step sees. They are `ids`, unless a PCA has mixed those."""
    lacking: Any = False
    """(folds,): whether a fold's own encoder or imputer gives fewer columns."""
    selected_by: str = ""
    """A step that picks or mixes the columns anew in each fold."""

    def part(self, data: Any, positions: IntArray) -> Table:
        ids = self.ids[positions]
        own = ids, self.varies[positions], self.gaps[positions], ids
        return Table(data, *own, self.lacking, self.selected_by)

    def fixed(self, step: Step, notes: Notes, most: Varies) -> Table:
        """For a step that needs each fold to have the same columns, which vary `most` at most."""
        if self.selected_by or self.varies.max(initial=0) > most:
            before = self.selected_by or "a step that changes its columns in each fold"
            raise Declined(
                f"{step.title} follows {before}; it is fast on columns that are the same in every "
                "fold, as they are at the start or after a constant imputer"
            )
        notes.doubtful |= self.lacking
        return replace(self, lacking=False)

    def moved(self, step: Step, notes: Notes, allow_nan: bool) -> Table:
        """For a step that takes numbers, and gives each fold others."""
        finite = "allow-nan" if allow_nan else True
        try:
            checks = {"accept_sparse": True, "dtype": np.float64, "ensure_all_finite": finite}
            validate_data(clone(step.estimator), self.data, **checks)
        except ValueError as error:
            raise Declined(f"{step.title} fails{notes.where_missing(self)}: {error}") from error
        return replace(self, varies=np.full_like(self.varies, Varies.THROUGHOUT))


def joined(data: Any, parts: list[Table]) -> Table:
    """Tables side by side, where `data` has their columns."""
    names = ("ids", "varies", "gaps", "outputs")
    ids, varies, gaps, outputs = (np.concatenate([getattr(p, n) for p in parts]) for n in names)
    lacking = np.any(np.broadcast_arrays(*(part.lacking for part in parts)), axis=0)
    return Table(data, ids, varies, gaps, outputs, lacking, max(part.selected_by for part in parts))


def by_column(matrix: FloatArray) -> FloatArray:
    return np.array(matrix.T, order="C")

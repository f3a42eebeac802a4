"""Records X's one trip through the fitted steps, before any fold is looked at.

Whatever is the same in all folds is done at once, by scikit-learn on all rows. Whatever is not
leaves the values alone, and is recorded as an `Operation`, to be fitted on each batch of folds. A
fold that is marked *doubtful* is refitted by scikit-learn. Nothing here loads Numba.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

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
    from fastcv.preprocessing.maps.columns import FoldColumns


class Operation:
    """The part of one step that depends on the fold's training rows."""

    def fit(self, columns: FoldColumns) -> None:
        """Fit the step on a batch of folds, and change their columns in place accordingly.

        Several threads may call this at once, each with its own batch.
        """
        raise NotImplementedError


class Variation(IntEnum):
    """How much of a column differs from fold to fold, in increasing order."""

    NONE = 0
    DONOR_ROW = 1
    """Only its missing values, which each fold copies from a row of its choice."""
    FILL_VALUE = 2
    """Only its missing values, which each fold replaces by a number."""
    ALL_VALUES = 3


@dataclass(frozen=True)
class Imputation:
    """The missing values of one column, and what each fold's imputer puts there."""

    rows: BoolArray
    """(rows,): where the column is missing."""
    fills: Array
    """(folds,) of fill values or of donor rows, as the column's `Variation` says. A constant that
    all folds use is (1,)."""
    error: FloatArray | float = 0.0
    """How far scikit-learn's own number may be from each fill value."""


class SpareColumns(NamedTuple):
    """Columns that only some folds have. `spare_columns.py` says why."""

    data: Any
    """(rows, columns), sparse."""
    ids: IntArray
    imputation_number: int
    """Their position in `Trace.imputations`, or −1."""


@dataclass(frozen=True)
class TracedTable:
    """X after some of the steps, with a record of how each of its columns depends on the fold.

    Columns are known by ids, because their positions change from step to step.
    """

    data: Any
    """The values, in scikit-learn's own container, without the effect of any `Operation`."""
    ids: IntArray
    """(columns of `data`,): each column's id."""
    variation: IntArray
    """(columns of `data`,): each column's `Variation`."""
    imputation_numbers: IntArray
    """(columns of `data`,): each column's position in `Trace.imputations`, or −1."""
    output_ids: IntArray
    """The ids of the columns that the next step sees. They are `ids` with any spare ones among
    them, or a PCA's components."""
    fold_drops_columns: BoolArray | bool = False
    """(folds,): whether the fold's own encoder or imputer lacks a column that `data` has, or has
    a spare one."""
    selected_by: str = ""
    """The name of a step so far that picks or mixes the columns anew in each fold, if any does."""
    spare: tuple[SpareColumns, ...] = ()
    """They are kept out of `data`, so that its names and density are scikit-learn's."""

    @classmethod
    def side_by_side(cls, data: Any, parts: Sequence[TracedTable]) -> TracedTable:
        """Return one table with the columns of all the parts. `data` has their values, stacked."""
        fold_drops_columns = np.broadcast_arrays(*(part.fold_drops_columns for part in parts))
        return cls(
            data=data,
            ids=np.concatenate([part.ids for part in parts]),
            variation=np.concatenate([part.variation for part in parts]),
            imputation_numbers=np.concatenate([part.imputation_numbers for part in parts]),
            output_ids=np.concatenate([part.output_ids for part in parts]),
            fold_drops_columns=np.any(fold_drops_columns, axis=0),
            selected_by=max(part.selected_by for part in parts),  # any name, if there is one
            spare=tuple(columns for part in parts for columns in part.spare),
        )

    @property
    def is_stacked_or_mixed(self) -> bool:
        """Whether `side_by_side`, a PCA or spare columns have given the table new `output_ids`."""
        return self.output_ids is not self.ids

    def subset(self, positions: IntArray, data: Any) -> TracedTable:
        """Return a table of the columns at these positions, whose values are `data`."""
        ids = self.ids[positions]
        return replace(
            self,
            data=data,
            ids=ids,
            variation=self.variation[positions],
            imputation_numbers=self.imputation_numbers[positions],
            output_ids=ids,
        )


class TracedBranch(NamedTuple):
    """What went into and came out of one branch of a `ColumnTransformer`."""

    input: Any
    positions: list[int]
    """Of the input's columns, among those that the whole `ColumnTransformer` got."""
    output: Any


@dataclass
class Trace:
    """What the steps leave to do in each fold. Each step adds to it as X passes through."""

    folds: Folds
    """The folds that the next step is fitted on. A sampler changes them."""
    y: Any
    workers: Workers
    doubtful: BoolArray
    """(folds,): where scikit-learn would warn, raise, or do something that no map describes."""
    recoded: BoolArray
    """(folds,): where an encoder's columns are not those of all rows, empty ones apart."""
    prefix_before_penalty: str | None
    """The last step's prefix, if the model's penalty is sure to ignore a column of zeros."""
    operations: list[Operation] = field(default_factory=list)
    imputations: list[Imputation] = field(default_factory=list)
    n_ids: int = 0
    """How many column ids have been handed out."""
    mixed_ids: list[int] = field(default_factory=list)
    """The ids of columns that are linear combinations of others, as principal components are."""
    branches: list[TracedBranch] = field(default_factory=list)
    """Kept only to name a column in an error."""

    def new_ids(self, count: int) -> IntArray:
        """Return this many column ids that have not been used."""
        ids = self.n_ids + indices(count)
        self.n_ids += count
        return ids

    def table_of(self, data: Any) -> TracedTable:
        """Return `data` as a table of new columns that are the same in every fold."""
        ids = self.new_ids(np.shape(data)[1])
        return TracedTable(
            data=data,
            ids=ids,
            variation=np.full_like(ids, Variation.NONE),
            imputation_numbers=np.full_like(ids, -1),
            output_ids=ids,
        )

    def require_same_columns(
        self, step: Step, table: TracedTable, max_variation: Variation
    ) -> TracedTable:
        """Return the table for a step that needs every fold to have the same columns.

        The folds that lack one of the columns, or have a spare one, become doubtful. Raises
        `Declined` if an earlier step picks columns in each fold, or if a column varies by more than
        `max_variation`.
        """
        if table.selected_by or table.variation.max(initial=0) > max_variation:
            earlier = table.selected_by or "a step that changes its columns in each fold"
            raise Declined(
                f"{step.title} follows {earlier}; it is fast on columns that are the same in every "
                "fold, as they are at the start or after a constant imputer"
            )
        self.doubtful |= table.fold_drops_columns
        if table.spare:
            table = replace(table, spare=(), output_ids=table.ids.copy())
        return replace(table, fold_drops_columns=False)

    def vary_all_values(self, step: Step, table: TracedTable, *, allow_nan: bool) -> TracedTable:
        """Return the table marked as differing between folds in all its values, as after a scaler.

        The data stay as they are. Raises `Declined` if scikit-learn would refuse them as the step's
        input.
        """
        try:
            validate_data(
                clone(step.estimator),
                table.data,
                accept_sparse=True,
                dtype=np.float64,
                ensure_all_finite="allow-nan" if allow_nan else True,
            )
        except ValueError as error:
            raise Declined(f"{step.title} fails{self.where_missing(table)}: {error}") from error
        return replace(table, variation=np.full_like(table.variation, Variation.ALL_VALUES))

    def where_missing(self, table: TracedTable) -> str:
        """Return words that name a column which still has missing values, or "" if none has.

        Behind a `ColumnTransformer`, the column is named as the user knows it: by its input.
        """
        in_table = where_missing(table.data)
        if not in_table:
            return ""
        for branch in self.branches:
            if where_missing(branch.output):
                return where_missing(branch.input, branch.positions) or in_table
        return in_table

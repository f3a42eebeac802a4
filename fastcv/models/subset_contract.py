"""What an engine takes and gives when it solves many subsets of one matrix's columns.

A `SubsetSolver` is made once for a task, whose steps treat each column alone. It then solves any
subsets on any run of folds, on any thread. It rescues nothing itself: it bounds its errors, and the
runner decides which of them matter.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, Segments, indices
from fastcv.metrics.held_out import Link
from fastcv.models.contract import ModelType, Workload


@dataclass(frozen=True)
class Subsets:
    """Lists of column numbers, each of which is `base` with some columns added or one dropped."""

    base: IntArray
    """Increasing. If it has any columns, each subset changes just one."""
    changes: Segments
    """For each subset, the columns that it adds or drops."""
    drops: bool = False

    @classmethod
    def of(cls, lists: Segments) -> Subsets:
        """Return subsets that need have nothing in common."""
        return cls(base=indices(0), changes=lists)

    @classmethod
    def of_one(cls, columns: IntArray) -> Subsets:
        """Return the one subset that has these columns."""
        return cls.of(Segments(columns, np.array([0, len(columns)])))

    @classmethod
    def one_step_from(cls, base: IntArray, columns: IntArray, *, drops: bool) -> Subsets:
        """Return `base` with each of the `columns` in turn added to it, or dropped from it."""
        return cls(base, Segments(columns, indices(len(columns) + 1)), drops)

    def __len__(self) -> int:
        return len(self.changes)

    @property
    def is_step(self) -> bool:
        """Whether each subset differs from the base in one column."""
        return self.changes.single_rows

    @property
    def mean_size(self) -> int:
        """The mean number of columns in a subset, rounded up."""
        if self.drops:
            return len(self.base) - 1
        return len(self.base) + math.ceil(len(self.changes.rows) / len(self))

    def select(self, chosen: IntArray) -> Subsets:
        """Return only the subsets with the `chosen` numbers, which must be strictly increasing."""
        return Subsets(self.base, self.changes.select(chosen), self.drops)

    def listed(self) -> Segments:
        """Return each subset's columns. Those of a step from a base are in increasing order."""
        if len(self.base) == 0:
            return self.changes
        changed = self.changes.rows[:, None]
        table = np.tile(self.base, (len(self), 1))
        if self.drops:
            columns = table[table != changed]
        else:
            columns = np.sort(np.hstack([table, changed]), axis=1).ravel()
        return Segments(columns, indices(len(self) + 1) * self.mean_size)


@dataclass(frozen=True)
class SubsetWorkload(Workload[ModelType]):
    """The shape of a job on subsets. `n_columns` is the size of one subset."""

    n_shared_columns: int = 0
    """The columns of the matrix that the subsets are taken from."""
    n_subsets: float = math.inf
    """How many subsets share the cost of setting up. It is infinite once that is done."""
    is_step: bool = False
    """Whether the subsets each differ from one base in one column."""
    has_imputer: bool = False


class SubsetValues(NamedTuple):
    """The held-out results of some subsets on a run of consecutive folds."""

    values: FloatArray
    """(subsets, held-out rows of those folds, outputs). A fold with NaN is unsolved."""
    errors: FloatArray
    """(subsets, folds): how far a value may be from the converged one. A regressor's is a part of
    the spread of y. It is infinite or NaN for a fold that is unsolved."""
    unsure: BoolArray | None = None
    """(subsets, held-out rows): where a tie may decide the prediction, if the errors don't tell."""


class SubsetFit(NamedTuple):
    """A linear model on one subset and one fold."""

    held_out: SubsetValues
    slopes: FloatArray
    """(outputs, columns): the estimator's `coef_`."""
    slope_error: float
    """How far any slope may be from the converged one."""
    start: FloatArray | None = None
    """(outputs, columns + 1): the slopes and the intercept, for a later fit to start from."""


class SubsetSolver:
    """Solves subsets of the columns of one task. Each family that can has a subclass.

    Attributes
    ----------
    link : Link
        Turns one subset's values into responses. A classifier's single output is flattened first.
    n_outputs : int
    fittable : array of shape (folds,)
        False where no subset is solved, as in a fold that lacks a class.
    tolerance : float
        The largest error that the contract allows.
    shares_base : bool
        Whether the subsets of a step share work on each fold, so that threads should take
        different folds before they take different subsets.
    solves_folds_apart : bool
        Whether some of the folds take less time than all of them.
    gives_squared_errors : bool
        Whether its values are each fold's sum of squared errors, (subsets, folds, outputs), as a
        task may allow. They then take neither memory nor time to score.
    has_slopes : bool
        Whether it has `fit_fold`.
    """

    link: Link
    n_outputs: int
    fittable: BoolArray
    tolerance: float = 1e-9
    shares_base: bool = False
    solves_folds_apart: bool = True
    gives_squared_errors: bool = False
    has_slopes: bool = False

    def prepare(self, size: int, n_subsets: float, is_step: bool) -> None:
        """Get ready for about so many subsets of this size. It is called on the main thread."""

    def solve(self, subsets: Subsets, folds: IntArray) -> SubsetValues:
        """Return the values of the subsets on these consecutive folds."""
        raise NotImplementedError

    def fit_fold(self, columns: IntArray, fold: int, start: FloatArray | None) -> SubsetFit:
        """Fit one subset on one fold, from an earlier fit's `start` cut down to these columns."""
        raise NotImplementedError

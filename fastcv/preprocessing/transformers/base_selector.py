"""What the selectors by F-score share.

Within a fold, a column's F-score grows with the share of its variance that y explains, so columns
are ranked by that share. Each share is known within bounds that allow for scikit-learn's rounding,
and a fold whose choice of columns those bounds don't decide is *doubtful*: scikit-learn refits it.

X passes through the steps once, as a `TracedTable`. What depends on the fold is recorded in the
`Trace` as an `Operation`, and is fitted later on each batch of folds. A column's *raw* values are
those before any fitted scaler, and its *current* values those that this step gets.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sklearn.feature_selection import f_classif, f_regression

from fastcv.arrays import EPS, FloatArray, IntArray, indices, slice_if_consecutive
from fastcv.blocks.rows import Positions, Rows
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.path_cache import PathCache
from fastcv.preprocessing.maps.trace import Operation, Trace, TracedTable
from fastcv.preprocessing.transformers.base import TransformerSpec

if TYPE_CHECKING:
    from fastcv.fold_stats.moments import FoldMoments, Moments
    from fastcv.preprocessing.maps.columns import FoldColumns

# The relative rounding error of a long sum, with room to spare.
_SUM_ERROR = 1e3 * EPS
# With more values than this, y is no label, and a pass for each would cost more than refits.
_MAX_CLASSES = 200
# scikit-learn's sums of squares of whole numbers below this are exact.
_MAX_EXACT_VALUE = 1e3
# Bounds that rank a column below all real shares, which lie between 0 and 1.
_LAST_PLACE_LOWER = -2.0
_LAST_PLACE_UPPER = -1.0


class _ExplainedVariance(NamedTuple):
    """How much of each raw column's variance y explains, in each fold of a batch."""

    moments: Moments
    explained: FloatArray
    """(folds, columns)."""
    error_factor: FloatArray | float
    """How many times more than a long sum that is rounded."""


_Explain = Callable[["FoldColumns", Positions], _ExplainedVariance]


class SelectorSpec(TransformerSpec):
    """A transformer that keeps the columns with the best F-scores. A subclass says how many."""

    reads_y = True
    selects_or_projects = True

    def count_kept(self, columns: FoldColumns, n_inputs: IntArray) -> IntArray:
        """Return how many columns each fold of the batch keeps of its `n_inputs`, (folds,)."""
        raise NotImplementedError

    def check_parameters(self) -> None:
        super().check_parameters()
        if self.estimator.score_func not in (f_classif, f_regression):
            raise self.refitted_with("this score_func; f_classif and f_regression are fast")

    def lower_to_map(self, table: TracedTable, trace: Trace) -> TracedTable:
        """Record the selection to be made in each fold, and leave all columns in the table."""
        table = trace.vary_all_values(self.step, table, allow_nan=False)
        ids = table.output_ids
        bounds = PathCache(
            compute=partial(_share_bounds, self._read_target(trace), ids),
            step=self.step,
            n_folds=len(trace.folds),
            entries_per_fold=2 * len(ids),
        )
        trace.operations.append(_KeepBest(self, ids, bounds))
        return replace(table, selected_by=self.step.name)

    def _read_target(self, trace: Trace) -> _Explain:
        """Return the function that finds the variance which y explains, as `score_func` has it."""
        from fastcv.fold_stats.moments import FoldMoments  # it loads Numba

        y = np.asarray(trace.y)
        if y.ndim != 1:
            raise Declined(f"{self.step.title} takes a y of one dimension")
        if self.estimator.score_func is f_regression:
            y = y.astype(np.float64)
            target_moments = FoldMoments(Rows(y[:, None], trace.workers), None)
            return partial(_explained_by_regression, trace.folds, y - y.min(), target_moments)
        classes, codes = np.unique(y, return_inverse=True)
        if not 1 < len(classes) <= min(_MAX_CLASSES, len(y) // 2):
            raise Declined(
                f"{self.step.title} scores by f_classif, and y is no label; use f_regression"
            )
        memberships = [(codes == code).astype(np.float64) for code in range(len(classes))]
        return partial(_explained_by_classes, trace.folds, memberships)


@dataclass(frozen=True)
class _KeepBest(Operation):
    """Keeps each fold's best columns. A fold is doubtful if rounding could pick other ones."""

    selector: SelectorSpec
    ids: IntArray
    bounds: PathCache
    """Gives what `_share_bounds` does."""

    def fit(self, columns: FoldColumns) -> None:
        positions = slice_if_consecutive(columns.layout.positions_of(self.ids))
        lower, upper = self.bounds.get(columns)
        is_present = columns.kept[:, positions]
        n_wanted = self.selector.count_kept(columns, is_present.sum(axis=1))
        if not is_present.all():
            lower = np.where(is_present, lower, -np.inf)

        # The cutoff is each fold's n_wanted-th largest lower bound.
        n_folds, n_columns = lower.shape
        cutoff_rank = np.clip(n_columns - n_wanted, 0, n_columns - 1)
        partitioned = np.partition(lower, np.unique(cutoff_rank), axis=1)
        cutoff = partitioned[indices(n_folds), cutoff_rank, None]
        n_contenders = ((upper >= cutoff) & is_present).sum(axis=1)
        columns.doubtful |= (n_contenders != n_wanted) | (n_wanted == 0)
        columns.kept[:, positions] &= (lower >= cutoff) & ~columns.doubtful[:, None]


def _share_bounds(
    explain: _Explain, ids: IntArray, columns: FoldColumns
) -> tuple[FloatArray, FloatArray]:
    """Return lower and upper bounds on the share of variance explained, each (folds, columns).

    A column whose share may reach 1, or is undefined, gets bounds that leave its rank open, unless
    it is exactly constant and so ranks last.
    """
    positions = slice_if_consecutive(columns.layout.positions_of(ids))
    raw, explained, error_factor = explain(columns, positions)
    share = explained / raw.variance
    current_mean = columns.current_values(positions, raw.mean)
    # scikit-learn subtracts sums of squares about zero, which cancel if the mean is large.
    cancellation = np.square(current_mean / columns.scale[:, positions]) / raw.variance
    mean_in_deviations = np.abs(raw.mean) / np.sqrt(raw.variance)
    error = _SUM_ERROR * error_factor * (1 + cancellation + mean_in_deviations)
    lower = share - error
    upper = share + error
    is_unbounded = ~(upper < 1)
    if is_unbounded.any():
        # A constant column comes last if its sums are exact, and anywhere otherwise.
        is_integral = (raw.mean % 1 == 0) & (current_mean % 1 == 0)
        is_last = (raw.variance == 0) & is_integral & (np.abs(current_mean) < _MAX_EXACT_VALUE)
        lower[is_unbounded] = _LAST_PLACE_LOWER
        upper[is_unbounded] = np.where(is_last[is_unbounded], _LAST_PLACE_UPPER, np.inf)
    return lower, upper


def _explained_by_classes(
    folds: Folds, memberships: list[FloatArray], columns: FoldColumns, positions: Positions
) -> _ExplainedVariance:
    """Return the variance between the classes' means, which `f_classif` scores.

    `memberships` has an array of (rows,) for each class, with 1 for its rows and 0 for the rest.
    """
    by_class = [columns.moments(positions, folds, weight) for weight in memberships]
    n_rows = np.asarray(sum(moments.weight for moments in by_class))
    class_shares = [(moments.weight / n_rows)[:, None] for moments in by_class]
    first_class = by_class[0]
    mean, between, within = np.zeros((3, *first_class.mean.shape))
    # The mean is summed about the first class's, so that it is exact in a constant column.
    for share, moments in zip(class_shares[1:], by_class[1:], strict=True):
        mean += share * (moments.mean - first_class.mean)
    mean += first_class.mean
    for share, moments in zip(class_shares, by_class, strict=True):
        between += share * np.square(moments.mean - mean)
        within += share * moments.variance
    columns.doubtful |= n_rows <= len(by_class)  # F has no degrees of freedom
    overall = replace(first_class, weight=n_rows, mean=mean, variance=between + within)
    return _ExplainedVariance(overall, between, error_factor=1.0)


def _explained_by_regression(
    folds: Folds,
    target_as_weight: FloatArray,
    target_moments: FoldMoments,
    columns: FoldColumns,
    positions: Positions,
) -> _ExplainedVariance:
    """Return cov(x, y)² / var(y) for each column x, which `f_regression` scores.

    `target_as_weight` is w = y − min(y). Then cov(x, y) is mean(w) times the difference between
    x's mean weighted by w and its plain mean.
    """
    plain = columns.moments(positions, folds)
    weighted = columns.moments(positions, folds, target_as_weight)
    factor = (weighted.weight / plain.weight)[:, None] ** 2  # mean(w)²
    factor /= target_moments.of_folds(folds, columns.fold_numbers).variance
    columns.doubtful |= plain.weight <= 2  # F has no degrees of freedom
    explained = factor * np.square(weighted.mean - plain.mean)
    return _ExplainedVariance(plain, explained, error_factor=1 + np.sqrt(factor))

"""`SimpleImputer`. scikit-learn finds the gaps, and each fold's filling is worked out here."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.fold_stats.moments import FoldMoments
from fastcv.fold_stats.order import FoldQuantiles
from fastcv.preprocessing.maps.columns import Columns
from fastcv.preprocessing.maps.encoders import note_optional
from fastcv.preprocessing.maps.table import Gap, Notes, Table, Varies, by_column, joined
from fastcv.preprocessing.pipelines import Step

# A filling this many deviations from the placeholder would be rounded in its fourth-last digit.
_FARTHEST = 1e4
# The rounding error of a mean, as a part of its terms' size, with room to spare.
_FILL_ROUNDING = 1e-13


def impute(step: Step, table: Table, notes: Notes) -> Table:
    given = step.estimator
    strategy = step.estimator.strategy
    if sparse.issparse(table.data):
        raise Declined(f"{step.title} is fast on dense columns, and these are sparse")
    if table.outputs is not table.ids or given.add_indicator or not pd.isna(given.missing_values):
        marks = Varies.THROUGHOUT if pd.isna(given.missing_values) else Varies.NOT
        table = table.fixed(step, notes, marks)
    # Sorting for the median of all rows would take longer than everything else.
    quickly = "mean" if strategy == "median" else strategy
    imputer = clone(given).set_params(strategy=quickly, add_indicator=True, copy=True)
    data = imputer.fit_transform(table.data)
    marked = imputer.indicator_.features_
    known = imputer.statistics_ == imputer.statistics_  # a column of only gaps has NaN
    kept = np.flatnonzero(known)
    n_kept = int(known.sum())
    missing = np.asarray(_columns(data, slice(n_kept, None))).astype(bool)
    table = table if known.all() else table.part(table.data, kept)
    if (empty := np.intersect1d(kept, marked[missing.all(axis=0)])).size:
        table.part(None, np.searchsorted(kept, empty)).fixed(step, notes, Varies.NOT)
    some = np.flatnonzero(~missing.all(axis=0))
    if len(some):
        at = np.searchsorted(kept, marked[some])
        values = np.asarray(_columns(data, at.tolist()))
        gaps = missing[:, some]
        for rows in gaps.T:  # a fold that has only gaps drops the column, with a warning
            notes.doubtful |= ~notes.folds.trains_on_any(~rows)
        fills, how = _FILLS[strategy](values, gaps, notes)
        if how == Varies.BY_FILL and (scaled := values[:, table.varies[at] > how]).size:
            # Behind a scaler, scikit-learn's filling is not rounded at the size of an offset.
            notes.doubtful |= (np.abs(scaled.mean(axis=0)) > _FARTHEST * scaled.std(axis=0)).any()
        if strategy == "median":
            imputer.statistics_[marked[some]] = np.nan_to_num(fills[:, 0])
            data = imputer.transform(table.data)
        found = [
            Gap(rows, own, _fill_error(strategy, column, own))
            for rows, own, column in zip(gaps.T, fills, values.T, strict=True)
        ]
        table = _note_gaps(table, notes, at, found, how, imputer.statistics_[marked[some]])
    if not (given.add_indicator and len(marked)):
        return replace(table, data=_columns(data, slice(0, n_kept)))
    indicators = notes.table_of(missing)
    lacking = ~np.all([notes.folds.trains_on_any(rows) for rows in missing.T], axis=0)
    return joined(data, [table, note_optional(indicators, lacking, notes)])


def _columns(data: Any, chosen: Any) -> Any:
    return _safe_indexing(data, chosen, axis=1)


def _fill_error(strategy: str, column: Array, fills: Array) -> FloatArray | float:
    """A mean is rounded, and so is a median that lies between two values."""
    if strategy == "mean":
        return _FILL_ROUNDING * float(np.abs(column).mean())
    if strategy == "median":
        return _FILL_ROUNDING * np.abs(fills) * ~np.isin(fills, column)
    return 0.0


def _note_gaps(
    table: Table, notes: Notes, at: IntArray, found: list[Gap], how: Varies, used: Array
) -> Table:
    """Where every fold fills in the `used` value, there is nothing to note."""
    varies = table.varies.copy()
    numbers = table.gaps.copy()
    for column, gap, value in zip(at, found, used, strict=True):
        overall = gap.rows.argmax() if how == Varies.BY_DONOR else value
        same = how == Varies.NOT or (gap.fills == overall).all()
        if not same or varies[column]:
            varies[column] = max(varies[column], how)
            numbers[column] = len(notes.gaps)
            notes.gaps.append(Gap(gap.rows, np.full(1, float(value))) if how == Varies.NOT else gap)
    if len(new := np.setdiff1d(numbers, np.append(table.gaps, -1))):
        notes.operations.append(_Fill(notes.gaps, new, how))
    return replace(table, varies=varies, gaps=numbers)


@dataclass(frozen=True)
class _Fill:
    gaps: list[Gap]
    numbers: IntArray
    how: Varies
    """`NOT` stands for a constant, which is in the units of any scaler before it."""

    def __call__(self, columns: Columns) -> None:
        source = columns.source
        for number in self.numbers:
            at = np.flatnonzero(columns.layout.gaps == number)
            fills = self.gaps[number].fills
            if self.how == Varies.NOT:
                raw = (fills - columns.shift[:, at]) / columns.scale[:, at] + columns.centre[at]
            elif self.how == Varies.BY_DONOR:
                raw = source.rows.take(fills[columns.chosen])[:, at]
            else:
                raw = fills[columns.chosen, None]
            columns.offset[:, at] = raw - source.placeholder[at]


def _batches(notes: Notes, n_columns: int) -> list[IntArray]:
    folds = notes.folds
    listed = folds.tests.largest if folds.complementary else folds.n_rows
    return split_evenly(
        indices(len(folds)), batch_sizes.SHARED_CACHE_ENTRIES // (listed * n_columns)
    )


def _means(values: FloatArray, gaps: BoolArray, notes: Notes) -> tuple[FloatArray, Varies]:
    """(columns, folds), as the next three give them too."""
    placeholder = values[gaps.argmax(axis=0), indices(gaps.shape[1])]
    p = gaps.shape[1]
    moments = FoldMoments(Rows(np.hstack([values - placeholder, gaps]), notes.workers), None)

    def work(chosen: IntArray) -> FloatArray:
        found = moments.of_folds(notes.folds, chosen)
        above = found.mean[:, :p]
        share = found.mean[:, p:]
        # The placeholder is the mean of all rows, which a held-out outlier may have dragged away.
        deviation = np.sqrt(np.maximum(found.variance[:, :p] - above**2 * share / (1 - share), 0))
        rounded = np.abs(above) > _FARTHEST * deviation + 1e-13 * np.abs(placeholder)
        # The mean of equal fractions is rounded, and a later step could magnify that.
        rounded |= (deviation <= 1e-13 * np.abs(placeholder)) & (placeholder % 1 > 0)
        notes.doubtful[chosen] |= rounded.any(axis=1)
        return (placeholder + above / (1 - share)).T

    return np.hstack(list(notes.workers.spread(work, _batches(notes, p)))), Varies.BY_FILL


def _medians(values: FloatArray, gaps: BoolArray, notes: Notes) -> tuple[FloatArray, Varies]:
    order = FoldQuantiles(by_column(np.where(gaps, np.nan, values)), notes.folds, notes.workers)
    left_open = np.broadcast_to(np.nan, (len(notes.folds), gaps.shape[1]))
    return order.of(indices(len(left_open)), [0.5], left_open)[0].T, Varies.BY_FILL


def _modes(values: Array, gaps: BoolArray, notes: Notes) -> tuple[list[IntArray], Varies]:
    pairs = zip(values.T, gaps.T, strict=True)
    return [_donors(column, rows, notes) for column, rows in pairs], Varies.BY_DONOR


def _donors(values: Array, gaps: BoolArray, notes: Notes) -> IntArray:
    """For each fold, a row that has its most frequent value, or the least of several.

    Where that is also the most frequent of all rows, the row is the first gap, which has it too.
    """
    folds = notes.folds
    (codes, levels) = pd.factorize(values, sort=True)
    if codes.min() < 0:
        raise Declined("a column marks its gaps both by None and by NaN; use one of them")
    counts = np.bincount(codes[~gaps], minlength=len(levels))
    overall = codes[gaps.argmax()]
    rivals = np.argsort(-counts, kind="stable")
    if folds.complementary:  # a fold takes rows from at most this many values
        rivals = rivals[: folds.tests.largest + 1]
        rivals = rivals[counts[rivals] >= counts.max() - folds.tests.largest]
    donors = np.empty(len(levels), dtype=np.int64)
    donors[codes] = indices(len(codes))
    donors[overall] = gaps.argmax()
    if len(rivals := np.sort(rivals)) == 1:
        return np.broadcast_to(donors[rivals], len(folds))
    place = np.full(len(levels), len(rivals))
    place[rivals] = indices(len(rivals))
    tally = folds.train_tally(np.where(gaps, len(rivals), place[codes]), len(rivals) + 1)
    return donors[rivals[tally[:, :-1].argmax(axis=1)]]


def _constants(values: Array, gaps: BoolArray, notes: Notes) -> tuple[list[None], Varies]:
    return [None] * gaps.shape[1], Varies.NOT


_FILLS: dict[str, Any] = {
    "mean": _means,
    "median": _medians,
    "most_frequent": _modes,
    "constant": _constants,
}

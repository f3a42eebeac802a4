"""The range or largest magnitude of each column in each fold, from a few extreme rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, Segments, indices
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.scaling import Scaling
from fastcv.folds.folds import Folds

# Extreme rows kept for each end of a column. A shuffled 5-fold split holds out all of them
# once in 400,000 times, and that fold's rows are then read again.
_KEPT = 8


class FoldExtremes:
    """What `MinMaxScaler` or `MaxAbsScaler` divides by. See `FoldScales` for the methods.

    A "peak" is a column's largest value of x, or of −x: there are two for each column.
    """

    def __init__(self, rows: Rows, weight: FloatArray, folds: Folds, how: Scaling) -> None:
        self._rows = rows
        self._folds = folds
        self._how = how
        self._counted = weight > 0
        kept = 2 if folds.complementary and folds.tests.single_rows else _KEPT
        per_row = [indices(rows.n_rows), self._counted]
        values, where = rows.stack(_largest, per_row, kept, cost=64 * rows.n_columns)
        order = np.argsort(-values, axis=0)[:kept]
        self._peaks, self._where = (np.take_along_axis(a, order, 0) for a in (values, where))
        self.overall = _squared_scales(self._how, self._peaks[0])

    def of(self, chosen: IntArray) -> FloatArray:
        folds = self._folds
        if folds.complementary and folds.tests.single_rows:
            lost = folds.tests.rows[chosen, None] == self._where[0]
            return _squared_scales(self._how, np.where(lost, self._peaks[1], self._peaks[0]))
        lists = folds.tests.select(chosen) if folds.complementary else folds.train_lists(chosen)
        watched, places = np.unique(self._where, return_inverse=True)
        trains_on = _contains(lists, watched, folds.n_rows) != folds.complementary
        peaks = np.full((len(chosen), self._peaks.shape[1]), np.nan)
        levels = zip(self._peaks, places.reshape(self._where.shape), strict=True)
        for values, place in reversed(list(levels)):
            np.copyto(peaks, values, where=trains_on[:, place])
        for i in np.flatnonzero(np.isnan(peaks).any(axis=1)):
            peaks[i] = self._read_peaks(folds.train(chosen[i]))
        return _squared_scales(self._how, peaks)

    def without_one(self) -> Callable[[FloatArray, FloatArray], FloatArray]:
        return partial(_scales_without, self._how, self._peaks)

    def shifts(self, a: FloatArray, b: FloatArray) -> tuple[FloatArray, ...]:
        """Only a row that holds a peak changes a scale."""
        first = self._where[0]
        n_rows = self._rows.n_rows
        holders = first.reshape(2, -1)
        lost = np.tile(holders, 2) == first
        change = _squared_scales(self._how, np.where(lost, self._peaks[1], self._peaks[0]))
        change = np.abs(change / self.overall - 1)
        sums = (np.bincount(first, (change * c).ravel(), n_rows) for c in (a, b))
        return tuple(np.asarray(one, dtype=np.float64) for one in sums)

    def _read_peaks(self, train: IntArray) -> FloatArray:
        counted = np.zeros_like(self._counted)
        counted[train] = self._counted[train]
        return self._rows.stack(_peaks, [counted], cost=4 * self._rows.n_columns)[0].max(axis=0)


def _squared_scales(how: Scaling, peaks: FloatArray) -> FloatArray:
    up, down = np.split(peaks, 2, axis=-1)
    size = up + down if how.statistic == "range" else np.maximum(up, down)
    # scikit-learn's test for a constant column.
    return np.square(np.where(size < 10 * EPS, 1.0, size) / how.width)


def _scales_without(
    how: Scaling, peaks: FloatArray, X: FloatArray, weight: FloatArray
) -> FloatArray:
    """Where rows share a peak, the second is the same."""
    lost = (np.hstack([X, -X]) == peaks[0]) & (weight[:, None] > 0)
    return _squared_scales(how, np.where(lost, peaks[1], peaks[0]))


def _peaks(X: FloatArray, counted: BoolArray) -> tuple[FloatArray]:
    X = X[counted]
    return (np.r_[X.max(axis=0, initial=-np.inf), -X.min(axis=0, initial=np.inf)][None],)


def _largest(
    X: FloatArray, numbers: IntArray, counted: BoolArray, kept: int
) -> tuple[FloatArray, IntArray]:
    """(kept, 2 columns) of the largest values of x and of −x, and the rows that they are in."""
    both = np.concatenate([X.T, -X.T])
    both[:, ~counted] = -np.inf
    lines = indices(len(both))
    values = np.empty((kept, len(both)))
    where = np.empty((kept, len(both)), dtype=np.int64)
    for level in range(kept):
        best = both.argmax(axis=1)
        values[level] = both[lines, best]
        where[level] = numbers[best]
        both[lines, best] = -np.inf
    # Where a block runs out of rows, its places hold −∞, which must not pass for a fold's peak.
    return np.where(np.isinf(values), np.nan, values), where


def _contains(lists: Segments, watched: IntArray, n_rows: int) -> BoolArray:
    """(lists, watched rows): whether the list has the row."""
    place = np.full(n_rows, len(watched))
    place[watched] = indices(len(watched))
    table = np.zeros((len(lists), len(watched) + 1), dtype=bool)
    table[lists.owners, place[lists.rows]] = True
    return table[:, :-1]

"""The range or largest magnitude of each column in each fold, from a few extreme rows.

A *peak* is the largest value of x or of −x in a column. An array of peaks has 2 × columns entries
on its last axis: first the columns' maxima, and then their negated minima.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.moments import RowScales
from fastcv.fold_stats.scaling import Scaling
from fastcv.folds.folds import Folds
from fastcv.folds.running import Run, by_runs

# Extreme rows kept for each end of a column. A shuffled 5-fold split holds out all of them
# once in 400,000 times, and that fold's rows are then read again.
_N_EXTREME_ROWS = 8
# scikit-learn takes a column with a smaller range or magnitude for constant, and doesn't scale it.
_MIN_EXTENT = 10 * EPS


class FoldExtremes:
    """The squared scales of each fold's `MinMaxScaler` or `MaxAbsScaler`, for `FoldScales`.

    One pass finds the few largest values for each peak. A fold's peak is the largest of those whose
    row it trains on. Windows of rows, which seldom hold those, get running maxima instead. Rows of
    no weight are ignored.
    """

    def __init__(self, rows: Rows, weight: FloatArray, folds: Folds, scaling: Scaling) -> None:
        self._rows = rows
        self._folds = folds
        self._scaling = scaling
        self._has_weight = weight > 0
        self._leaves_one_out = folds.complementary and folds.test_sets.single_rows
        # A fold that lacks one row has the largest value or else the second.
        n_kept = 2 if self._leaves_one_out else _N_EXTREME_ROWS
        per_row = [indices(rows.n_rows), self._has_weight]
        values, row_numbers = rows.stack(_block_extremes, per_row, n_kept, cost=64 * rows.n_columns)
        largest_first = np.argsort(-values, axis=0)[:n_kept]
        # Both are (kept, peaks), with the peaks of all rows in the first line.
        self._top_values = np.take_along_axis(values, largest_first, axis=0)
        self._top_rows = np.take_along_axis(row_numbers, largest_first, axis=0)
        self.overall = _squared_scales(scaling, self._top_values[0])

    def of(self, chosen: IntArray) -> FloatArray:
        """Return the squared scales of the chosen folds, (chosen, columns)."""
        if self._leaves_one_out:
            loses_peak = self._folds.test_sets.rows[chosen, None] == self._top_rows[0]
            return _squared_scales_after_losing(self._scaling, self._top_values, loses_peak)
        if self._folds.windows is not None:
            (peaks,) = by_runs(self._folds.windows.select(chosen), self._running_peaks)
            return _squared_scales(self._scaling, peaks)
        extreme_rows, positions = np.unique(self._top_rows, return_inverse=True)
        positions = positions.reshape(self._top_rows.shape)
        trains_on = self._trains_on(chosen, extreme_rows)
        peaks = np.full((len(chosen), self._top_values.shape[1]), np.nan)
        for rank in reversed(range(len(self._top_values))):  # larger values overwrite smaller ones
            np.copyto(peaks, self._top_values[rank], where=trains_on[:, positions[rank]])
        for i in np.flatnonzero(np.isnan(peaks).any(axis=1)):
            peaks[i] = self._read_peaks(self._folds.train(chosen[i]))
        return _squared_scales(self._scaling, peaks)

    def leave_one_out_scales(self) -> RowScales:
        """Return a function that gives the squared scales with each of some rows left out."""
        return partial(_squared_scales_without, self._scaling, self._top_values)

    def change_bounds(self, a: FloatArray, b: FloatArray) -> tuple[FloatArray, ...]:
        """Return `FoldScales.change_bounds`, which are 0 for a row that holds no peak."""
        # Line 0 of the next arrays is for leaving out the row with a column's maximum, and line 1
        # for the row with its minimum. One row can be both.
        peak_rows = self._top_rows[0]
        left_out = peak_rows.reshape(2, -1)
        loses_peak = np.tile(left_out, 2) == peak_rows
        scales = _squared_scales_after_losing(self._scaling, self._top_values, loses_peak)
        change = np.abs(scales / self.overall - 1)

        def sum_by_row(column_weights: FloatArray) -> FloatArray:
            terms = (change * column_weights).ravel()
            sums = np.bincount(peak_rows, weights=terms, minlength=self._rows.n_rows)
            return np.asarray(sums, dtype=np.float64)

        return sum_by_row(a), sum_by_row(b)

    def _trains_on(self, chosen: IntArray, rows: IntArray) -> BoolArray:
        """Return whether each chosen fold trains on each of these rows, (chosen, rows)."""
        folds = self._folds
        if folds.complementary:
            return ~_contains(folds.test_sets.select(chosen), rows, folds.n_rows)
        return _contains(folds.train_lists(chosen), rows, folds.n_rows)

    def _running_peaks(self, run: Run) -> tuple[FloatArray]:
        """Return the peaks of each window of a run, (windows, peaks)."""
        pieces = run.pieces
        piece_of_entry = pieces.list_numbers
        n_peaks = 2 * self._rows.n_columns
        by_piece = np.full((len(pieces), n_peaks), -np.inf)
        with_weight = np.flatnonzero(self._has_weight[pieces.rows])
        for entries in split_evenly(with_weight, self._rows.max_block_rows):
            X = self._rows.take(pieces.rows[entries])
            present, firsts = np.unique(piece_of_entry[entries], return_index=True)
            peaks = np.hstack([np.maximum.reduceat(X, firsts), -np.minimum.reduceat(X, firsts)])
            by_piece[present] = np.maximum(by_piece[present], peaks)
        return (run.totals(by_piece, np.maximum),)

    def _read_peaks(self, train: IntArray) -> FloatArray:
        """Return the peaks of one fold's training rows, by a new pass over X."""
        included = np.zeros_like(self._has_weight)
        included[train] = self._has_weight[train]
        (by_block,) = self._rows.stack(_block_peaks, [included], cost=4 * self._rows.n_columns)
        return by_block.max(axis=0)


def _squared_scales(scaling: Scaling, peaks: FloatArray) -> FloatArray:
    """Turn peaks, (..., 2 × columns), into the squares of the scaler's divisors, (..., columns)."""
    maxima, negated_minima = np.split(peaks, 2, axis=-1)
    if scaling.statistic == "range":
        extent = maxima + negated_minima
    else:
        extent = np.maximum(maxima, negated_minima)
    return np.square(np.where(extent < _MIN_EXTENT, 1.0, extent) / scaling.width)


def _squared_scales_after_losing(
    scaling: Scaling, top_values: FloatArray, loses_peak: BoolArray
) -> FloatArray:
    """Return the squared scales, with the second largest value wherever a peak is lost."""
    return _squared_scales(scaling, np.where(loses_peak, top_values[1], top_values[0]))


def _squared_scales_without(
    scaling: Scaling, top_values: FloatArray, X: FloatArray, weight: FloatArray
) -> FloatArray:
    """Return the squared scales with each row of X left out in turn, (rows, columns).

    A peak's row is known by its value. Where rows share a peak, the second value is the same.
    """
    loses_peak = (np.hstack([X, -X]) == top_values[0]) & (weight[:, None] > 0)
    return _squared_scales_after_losing(scaling, top_values, loses_peak)


def _block_peaks(X: FloatArray, included: BoolArray) -> tuple[FloatArray]:
    """Return the peaks of a block's included rows, (1, peaks). They are −∞ if there are none."""
    X = X[included]
    maxima = X.max(axis=0, initial=-np.inf)
    minima = X.min(axis=0, initial=np.inf)
    return (np.concatenate([maxima, -minima])[None],)


def _block_extremes(
    X: FloatArray, row_numbers: IntArray, included: BoolArray, n_kept: int
) -> tuple[FloatArray, IntArray]:
    """Return the largest values of x and of −x among a block's included rows, and their rows.

    Both are (n_kept, peaks), with the largest first.
    """
    columns = np.ascontiguousarray(X.T)  # `argmax` would otherwise copy them at each call
    remaining = np.concatenate([columns, -columns])
    remaining[:, ~included] = -np.inf
    n_peaks = len(remaining)
    every_peak = indices(n_peaks)
    values = np.empty((n_kept, n_peaks))
    rows = np.empty((n_kept, n_peaks), dtype=np.int64)
    for rank in range(n_kept):
        largest = remaining.argmax(axis=1)
        values[rank] = remaining[every_peak, largest]
        rows[rank] = row_numbers[largest]
        remaining[every_peak, largest] = -np.inf
    # Where a block runs out of rows, its places hold −∞, which must not pass for a fold's peak.
    return np.where(np.isinf(values), np.nan, values), rows


def _contains(lists: Segments, rows: IntArray, n_rows: int) -> BoolArray:
    """Return whether each list has each of some distinct `rows`, (lists, those rows)."""
    # All other rows share a last column, which is dropped.
    column_of_row = np.full(n_rows, len(rows))
    column_of_row[rows] = indices(len(rows))
    table = np.zeros((len(lists), len(rows) + 1), dtype=bool)
    table[lists.list_numbers, column_of_row[lists.rows]] = True
    return table[:, :-1]

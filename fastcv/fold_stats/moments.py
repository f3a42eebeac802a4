"""The mean and variance of each column over each fold's training rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, Segments, unit_weights
from fastcv.blocks.rows import Positions, Rows
from fastcv.fold_stats.sparsity import WeightedRows
from fastcv.folds.folds import Folds
from fastcv.folds.running import Run, by_runs
from fastcv.kernels import columns

# A variance that is less than this part of the sums it came from has lost 4 digits or more
# to cancellation, and is worked out again from the fold's own rows.
_CANCELLED = 1e-4
# The most rows that a robust centre is taken from, of all rows, of one class and of the rows that
# some windows share. It need only be somewhere among the data.
_CENTRE_SAMPLE_SIZE = 101
_CLASS_SAMPLE_SIZE = 15
_CORE_SAMPLE_SIZE = 15

RowScales = Callable[[FloatArray, FloatArray], FloatArray]
"""Takes some rows of X, (rows, columns), and their weights, (rows,).

It returns the squared scales, (rows, columns), that a scaler gets if each of those rows alone is
left out, or NaN if they can't be told from that row. It holds no rows itself, so it can be sent to
where they are.
"""


def robust_centre(rows: Rows, weight: FloatArray | None = None) -> FloatArray:
    """Return each column's median over an evenly spaced sample of the rows, (columns,).

    Rows of no weight are avoided. Unlike the mean, this centre is not moved by an outlier.
    """
    sampled: Positions = slice(None, None, math.ceil(rows.n_rows / _CENTRE_SAMPLE_SIZE))
    if weight is not None and not weight[sampled].all() and weight.any():
        rows_with_weight = np.flatnonzero(weight)
        stride = math.ceil(len(rows_with_weight) / _CENTRE_SAMPLE_SIZE)
        sampled = rows_with_weight[::stride]
    return middle_values(rows.take(sampled))


def rows_for_centre(run: Run, weight: FloatArray) -> IntArray:
    """Return a few evenly spaced rows of a run's core, whose medians can centre all its windows.

    They have weight, if any row of the run has.
    """
    candidates = run.core.start + np.flatnonzero(weight[run.core])
    if len(candidates) == 0:
        candidates = run.pieces.rows[weight[run.pieces.rows] != 0]
    if len(candidates) == 0:
        candidates = run.pieces.rows
    return candidates[:: math.ceil(len(candidates) / _CORE_SAMPLE_SIZE)]


def middle_values(sample: FloatArray) -> FloatArray:
    """Return each column's median, as one of its own values: (rows, columns) gives (columns,)."""
    return np.sort(sample, axis=0)[len(sample) // 2]


@dataclass(frozen=True)
class Moments:
    """Weighted moments of each column, for each of several sets of rows."""

    weight: FloatArray
    """(sets,): the total weight of each set's rows."""
    mean: FloatArray
    """(sets, columns)."""
    variance: FloatArray
    """(sets, columns): the weighted mean of the squared deviations, with no ddof."""

    def put(self, position: int, one_set: Moments) -> None:
        """Replace the moments of the set at this position."""
        self.weight[position] = one_set.weight[0]
        self.mean[position] = one_set.mean[0]
        self.variance[position] = one_set.variance[0]

    def is_constant(self, margin: float = 1.0) -> BoolArray:
        """Return whether each variance is only rounding error, (sets, columns).

        This is scikit-learn's test, with its bound multiplied by `margin`.
        """
        rounding = self.weight[:, None] * EPS
        return self.variance <= margin * (rounding * self.variance + (rounding * self.mean) ** 2)

    def squared_scales(self) -> FloatArray:
        """Return the squares of what `StandardScaler` divides by, (sets, columns).

        They are the variances, or 1 for a constant column.
        """
        return np.where(self.is_constant(), 1.0, self.variance)


class _CentredSums(NamedTuple):
    """Sums over each of several sets of rows, where w is a row's weight and d = x − centre."""

    weight: FloatArray
    """(sets,): Σ w."""
    deviations: FloatArray
    """(sets, columns): Σ w d."""
    squares: FloatArray
    """(sets, columns): Σ w d²."""


class FoldMoments:
    """Computes the weighted means and variances of the columns, for any folds of one matrix.

    Where it can, it subtracts a fold's held-out rows from the sums over all rows. If that cancels
    too many digits, it reads the fold's training rows instead. Overlapping windows of rows get
    running sums.

    Attributes
    ----------
    rows : Rows
    weight : array of shape (rows,)
        The weights that were given, or else ones.
    overall : Moments
        Those of all rows, as one set.
    """

    def __init__(self, rows: Rows, weight: FloatArray | None) -> None:
        self.rows = rows
        self.weight = unit_weights(rows.n_rows) if weight is None else weight
        self._centre = robust_centre(rows, weight)
        self._weighted_rows = None if weight is None else WeightedRows(weight)
        self._totals = self._sums(lists=None)
        self.overall, has_cancelled = _moments(self._totals, self._centre)
        if has_cancelled[0]:
            self.overall = _from_rows(rows, self.weight, np.arange(rows.n_rows))

    def of_folds(self, folds: Folds, chosen: IntArray) -> Moments:
        """Return the moments of the chosen folds' training rows, with one set for each fold."""
        if folds.complementary:
            held_out = self._sums(folds.test_sets.select(chosen))
            moments, has_cancelled = _moments_without(self._totals, held_out, self._centre)
        elif windows := folds.overlapping_windows(chosen):
            centres, *running_sums = by_runs(windows, self._centres_and_sums)
            moments, has_cancelled = _moments(_CentredSums(*running_sums), centres)
        else:
            sums = self._sums(folds.train_lists(chosen))
            moments, has_cancelled = _moments(sums, self._centre)
        for i in np.flatnonzero(has_cancelled).tolist():
            moments.put(i, _from_rows(self.rows, self.weight, folds.train(chosen[i])))
        return moments

    def leave_one_out_scales(self) -> RowScales:
        """Return a function that gives the squared scales with each of some rows left out."""
        return partial(_squared_scales_without, self._totals, self._centre)

    def _centres_and_sums(self, run: Run) -> tuple[FloatArray, ...]:
        """Return a centre for each window of a run, followed by the `_CentredSums` about it."""
        centre = middle_values(self.rows.take(rows_for_centre(run, self.weight)))
        sums = [run.totals(part) for part in _sums(self.rows, self.weight, run.pieces, centre)]
        return np.broadcast_to(centre, sums[-1].shape), *sums

    def _sums(self, lists: Segments | None) -> _CentredSums:
        if self._weighted_rows:
            lists = self._weighted_rows.of(lists)
        return _sums(self.rows, self.weight, lists, self._centre)


class FoldClassMoments:
    """Computes the weighted means and variances of each class, for any folds of one matrix.

    One pass serves all classes, each about its own centre. Like `FoldMoments`, it subtracts the
    held-out rows unless that cancels. `target` has the rows' class numbers.
    """

    def __init__(
        self, rows: Rows, weight: FloatArray | None, target: IntArray, n_classes: int
    ) -> None:
        self._rows = rows
        self._weight = unit_weights(rows.n_rows) if weight is None else weight
        self._target = target
        self._n_classes = n_classes
        by_class = Segments.by_code(target, n_classes)
        self._centres = np.zeros((n_classes, rows.n_columns))
        for k, members in enumerate(by_class):
            members = members[self._weight[members] > 0]
            if len(members):
                sample = rows.take(members[:: math.ceil(len(members) / _CLASS_SAMPLE_SIZE)])
                self._centres[k] = middle_values(sample)
        deviations = self._centres[target]
        np.subtract(rows.take(slice(None)), deviations, out=deviations)
        self._deviations = Rows(deviations, rows.workers)
        self._totals = self._sums(by_class)

    def of_folds(self, folds: Folds, chosen: IntArray) -> Moments:
        """Return the moments of each class in the chosen folds' training rows, fold after fold."""
        centres = np.tile(self._centres, (len(chosen), 1))
        if folds.complementary:
            held_out = self._sums(self._split_by_class(folds.test_sets.select(chosen)))
            totals = _CentredSums(
                weight=np.tile(self._totals.weight, len(chosen)),
                deviations=np.tile(self._totals.deviations, (len(chosen), 1)),
                squares=np.tile(self._totals.squares, (len(chosen), 1)),
            )
            moments, has_cancelled = _moments_without(totals, held_out, centres)
        elif windows := folds.overlapping_windows(chosen):
            by_class = by_runs(windows, self._running_sums)
            sums = _CentredSums(*(part.reshape(-1, *part.shape[2:]) for part in by_class))
            moments, has_cancelled = _moments(sums, centres)
        else:
            sums = self._sums(self._split_by_class(folds.train_lists(chosen)))
            moments, has_cancelled = _moments(sums, centres)
        for i in np.flatnonzero(has_cancelled).tolist():
            position, k = divmod(i, self._n_classes)
            train = folds.train(chosen[position])
            moments.put(i, _from_rows(self._rows, self._weight, train[self._target[train] == k]))
        return moments

    def _running_sums(self, run: Run) -> tuple[FloatArray, ...]:
        """Return the `_CentredSums` of a run's windows, each as (windows, classes, ...)."""
        sums = self._sums(self._split_by_class(run.pieces))
        by_piece = (len(run.pieces), self._n_classes)
        return tuple(run.totals(part.reshape(*by_piece, *part.shape[1:])) for part in sums)

    def _split_by_class(self, lists: Segments) -> Segments:
        """Return a list for each class of each list, in that order."""
        cells = lists.list_numbers * self._n_classes + self._target[lists.rows]
        positions = Segments.by_code(cells, len(lists) * self._n_classes)
        return Segments(lists.rows[positions.rows], positions.starts)

    def _sums(self, lists: Segments) -> _CentredSums:
        no_centre = np.zeros(self._rows.n_columns)
        return _sums(self._deviations, self._weight, lists, no_centre)


def _sums(
    rows: Rows, weight: FloatArray, lists: Segments | None, centre: FloatArray
) -> _CentredSums:
    """Return the sums over each list of rows. None stands for one list of all rows."""
    sums = rows.sum_lists(columns.moments, lists, [weight], centre, cost=8 * rows.n_columns)
    return _CentredSums(*sums)


def _from_rows(rows: Rows, weight: FloatArray, listed: IntArray) -> Moments:
    """Return the moments of one set of rows, by two passes that don't cancel.

    The first is centred on one of the rows, so that a constant column gives exactly 0. The second
    is centred on the mean that the first found. An empty set has NaN for its moments.
    """
    if len(listed) == 0:
        unknown = np.full((1, rows.n_columns), np.nan)
        return Moments(weight=np.zeros(1), mean=unknown, variance=unknown)
    lists = Segments.of([listed])
    heaviest_row = listed[np.argmax(weight[listed])]
    centre = rows.take(np.array([heaviest_row]))[0]
    for _pass in range(2):
        moments, _ = _moments(_sums(rows, weight, lists, centre), centre)
        centre = moments.mean[0]
    return moments


def _moments(
    sums: _CentredSums, centre: FloatArray, source_squares: FloatArray | None = None
) -> tuple[Moments, BoolArray]:
    """Return the moments from sums about `centre`, and whether each set's variances cancelled.

    Rounding errors are relative to `sums.squares`, or to `source_squares` if the sums were
    subtracted from those.
    """
    if source_squares is None:
        source_squares = sums.squares
    mean_deviation = sums.deviations / sums.weight[:, None]
    scatter = sums.squares - mean_deviation * sums.deviations
    moments = Moments(
        weight=sums.weight.copy(),
        mean=centre + mean_deviation,
        variance=scatter / sums.weight[:, None],
    )
    is_accurate = np.asarray((scatter >= _CANCELLED * source_squares).all(axis=1))
    return moments, ~is_accurate


def _moments_without(
    totals: _CentredSums, held_out: _CentredSums, centre: FloatArray
) -> tuple[Moments, BoolArray]:
    """Return the moments of all rows less each held-out set, and whether each has cancelled."""
    remaining = _CentredSums(
        weight=totals.weight - held_out.weight,
        deviations=totals.deviations - held_out.deviations,
        squares=totals.squares - held_out.squares,
    )
    moments, variance_cancelled = _moments(remaining, centre, source_squares=totals.squares)
    weight_cancelled = moments.weight < _CANCELLED * totals.weight
    return moments, variance_cancelled | weight_cancelled


def _squared_scales_without(
    totals: _CentredSums, centre: FloatArray, X: FloatArray, weight: FloatArray
) -> FloatArray:
    """Return the squared scales with each row of X left out in turn, or NaN where they cancel."""
    lists = Segments.each_alone(len(X))
    held_out = columns.moments(np.ascontiguousarray(X), weight, lists.rows, lists.starts, centre)
    moments, has_cancelled = _moments_without(totals, _CentredSums(*held_out), centre)
    scales = moments.squared_scales()
    scales[has_cancelled] = np.nan
    return scales

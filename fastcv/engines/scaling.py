"""The scale that an in-fold scaler gives each column, without fitting one per fold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, Segments, unit_weights
from fastcv.blocks.rows import Positions, Rows, Sums
from fastcv.engines.extremes import FoldExtremes
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.kernels import columns
from fastcv.recipes.recipe import Scaler

# A variance that is less than this part of the sums it came from has lost 4 digits or more
# to cancellation, and is worked out again from the fold's own rows.
_CANCELLED = 1e-4
# Rows that the robust centre is taken from.
_CENTRE_SAMPLE = 101

RowScales = Callable[[FloatArray, FloatArray], FloatArray]
"""From some rows of X and their weights, the squared scales where each alone is left out, or NaN
if they can't be told from that row. It holds no rows itself, so it can go to where they are."""


def robust_centre(rows: Rows, weight: FloatArray | None = None) -> FloatArray:
    """The median of a sample of the rows with weight. Unlike the mean, it ignores a wild one."""
    chosen: Positions = slice(None, None, -(-rows.n_rows // _CENTRE_SAMPLE))
    if weight is not None and not weight[chosen].all() and weight.any():
        counted = np.flatnonzero(weight)
        chosen = counted[:: -(-len(counted) // _CENTRE_SAMPLE)]
    sample = rows.take(chosen)
    return np.sort(sample, axis=0)[len(sample) // 2]


@dataclass(frozen=True)
class Moments:
    """Weighted moments of each column, for each of several sets of rows."""

    weight: FloatArray
    mean: FloatArray
    variance: FloatArray

    def is_constant(self, margin: float = 1.0) -> BoolArray:
        """scikit-learn's test for a variance that is only rounding error."""
        noise = self.weight[:, None] * EPS
        return self.variance <= margin * (noise * self.variance + (noise * self.mean) ** 2)

    def squared_scales(self) -> FloatArray:
        return np.where(self.is_constant(), 1.0, self.variance)


class FoldMoments:
    """Means and variances of each fold's training rows."""

    def __init__(self, rows: Rows, weight: FloatArray | None) -> None:
        self.rows = rows
        self.weight = unit_weights(rows.n_rows) if weight is None else weight
        self._centre = robust_centre(rows, weight)
        self._totals = self._sums(None, self._centre)
        self.overall, cancelled = _moments(self._totals, self._centre, self._totals[2])
        if cancelled[0]:
            self.overall = self._from_rows(np.arange(rows.n_rows))

    def of_folds(self, folds: Folds, chosen: IntArray) -> Moments:
        if folds.complementary:
            held_out = self._sums(folds.tests.select(chosen), self._centre)
            moments, cancelled = _less(self._totals, held_out, self._centre)
        else:
            sums = self._sums(folds.train_lists(chosen), self._centre)
            moments, cancelled = _moments(sums, self._centre, sums[2])
        for i in np.flatnonzero(cancelled):
            exact = self._from_rows(folds.train(chosen[i]))
            moments.weight[i], moments.mean[i] = exact.weight[0], exact.mean[0]
            moments.variance[i] = exact.variance[0]
        return moments

    def without_one(self) -> RowScales:
        return partial(_variances_without, self._totals, self._centre)

    def _from_rows(self, train: IntArray) -> Moments:
        """Two passes. The first is about one of the rows, so a constant column gives exactly 0."""
        lists = Segments.of([train])
        if len(train) == 0:
            return _moments(self._sums(lists, self._centre), self._centre, self._totals[2])[0]
        centre = self.rows.take(train[[np.argmax(self.weight[train])]])[0]
        for _ in range(2):
            sums = self._sums(lists, centre)
            moments, _cancelled = _moments(sums, centre, sums[2])
            centre = moments.mean[0]
        return moments

    def _sums(self, lists: Segments | None, centre: FloatArray) -> tuple[FloatArray, ...]:
        cost = 8 * self.rows.n_columns
        return self.rows.sum_lists(columns.moments, lists, [self.weight], centre, cost=cost)


def _moments(
    sums: tuple[FloatArray, ...], centre: FloatArray, magnitude: FloatArray
) -> tuple[Moments, BoolArray]:
    """Moments from sums about `centre`, and which sets lost a variance among `magnitude`."""
    weight, first, second = sums
    shift = first / weight[:, None]
    scatter = second - shift * first
    moments = Moments(weight.copy(), centre + shift, scatter / weight[:, None])
    return moments, ~np.asarray((scatter >= _CANCELLED * magnitude).all(axis=1))


def _less(totals: Sums, held_out: Sums, centre: FloatArray) -> tuple[Moments, BoolArray]:
    sums = tuple(total - part for total, part in zip(totals, held_out, strict=True))
    moments, cancelled = _moments(sums, centre, totals[2])
    return moments, cancelled | (moments.weight < _CANCELLED * totals[0])


def _variances_without(
    totals: Sums, centre: FloatArray, X: FloatArray, weight: FloatArray
) -> FloatArray:
    alone = Segments.each_alone(len(X))
    held_out = columns.moments(np.ascontiguousarray(X), weight, alone.rows, alone.starts, centre)
    moments, cancelled = _less(totals, held_out, centre)
    scales = moments.squared_scales()
    scales[cancelled] = np.nan
    return scales


class _FoldVariances:
    """What `StandardScaler` divides by. See `FoldScales` for the methods."""

    def __init__(self, rows: Rows, weight: FloatArray, folds: Folds) -> None:
        self._moments, self._folds = FoldMoments(rows, weight), folds
        if not np.isfinite(self._moments.overall.variance).all():
            raise Declined("X is so large that the scaler's variances overflow")
        self.overall: FloatArray = self._moments.overall.squared_scales()[0]

    def of(self, chosen: IntArray) -> FloatArray:
        return self._moments.of_folds(self._folds, chosen).squared_scales()

    def without_one(self) -> RowScales:
        return self._moments.without_one()

    def shifts(self, a: FloatArray, b: FloatArray) -> tuple[FloatArray, ...]:
        rows, overall = self._moments.rows, self._moments.overall
        varies = overall.variance[0] > 0
        if (varies & overall.is_constant(margin=16.0)[0]).any():
            # A fold's scaler may or may not take such a column for constant.
            return (np.broadcast_to(np.inf, rows.n_rows),) * 2
        precision = np.where(varies, 1 / overall.variance[0], 0.0)
        arguments = overall.weight[0], overall.mean[0], precision, a * varies, b * varies
        per_row, cost = [self._moments.weight], 8 * rows.n_columns
        return rows.each_row(columns.variance_shifts, per_row, *arguments, cost=cost)


class FoldScales:
    """The squared scale that each fold's scaler divides each column by: 1 if it is unscaled."""

    def __init__(self, rows: Rows, scaler: Scaler, folds: Folds) -> None:
        folds = folds if scaler.folds is None else scaler.folds
        self._parts: list[tuple[slice, _FoldVariances | FoldExtremes]] = []
        self.overall: FloatArray = np.ones(rows.n_columns)
        self.weight = unit_weights(rows.n_rows) if scaler.weight is None else scaler.weight
        for how in scaler.parts:
            given = rows.of_columns(how.columns), self.weight, folds
            standard = how.statistic == "deviation"
            part = _FoldVariances(*given) if standard else FoldExtremes(*given, how)
            self._parts.append((how.columns, part))
            self.overall[how.columns] = part.overall

    def of(self, chosen: IntArray) -> FloatArray:
        """(folds, columns)."""
        return _placed([(where, part.of(chosen)) for where, part in self._parts], len(self.overall))

    def without_one(self) -> RowScales:
        return partial(_each_part, [(where, part.without_one()) for where, part in self._parts])

    def shifts(self, a: FloatArray, b: FloatArray) -> tuple[FloatArray, ...]:
        """For each row, bounds on Σ_k a_k |v_k − 1| and on the same for b; they may be infinite.

        v_k is the factor by which leaving out that row alone changes column k's squared scale.
        """
        pieces = [part.shifts(a[where], b[where]) for where, part in self._parts]
        return tuple(reduce(np.add, terms) for terms in zip(*pieces, strict=True))


def _each_part(
    parts: Sequence[tuple[slice, RowScales]], X: FloatArray, weight: FloatArray
) -> FloatArray:
    return _placed([(where, scales(X[:, where], weight)) for where, scales in parts], X.shape[1])


def _placed(pieces: Sequence[tuple[slice, FloatArray]], n_columns: int) -> FloatArray:
    if pieces[0][1].shape[1] == n_columns:
        return pieces[0][1]
    scales = np.ones((len(pieces[0][1]), n_columns))
    for where, piece in pieces:
        scales[:, where] = piece
    return scales


def fold_scales(rows: Rows, scaler: Scaler | None, folds: Folds) -> FoldScales | None:
    """None where no column is scaled."""
    return FoldScales(rows, scaler, folds) if scaler is not None and scaler.scales else None

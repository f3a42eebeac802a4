"""The mean and variance of each column over each fold's training rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, Segments, unit_weights
from fastcv.blocks.rows import Positions, Rows, Sums
from fastcv.folds.folds import Folds
from fastcv.kernels import columns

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
            moments.weight[i] = exact.weight[0]
            moments.mean[i] = exact.mean[0]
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

"""The scale that an in-fold `StandardScaler` gives each column, without fitting one per fold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, Segments
from fastcv.blocks.rows import Rows
from fastcv.folds.folds import Folds
from fastcv.kernels import columns

# A variance that is less than this part of the sums it came from has lost 4 digits or more
# to cancellation, and is worked out again from the fold's own rows.
_CANCELLED = 1e-4
# Rows that the robust centre is taken from.
_CENTRE_SAMPLE = 101


def robust_centre(rows: Rows) -> FloatArray:
    """The median of a sample of rows. Unlike the mean, it stays among the rows if one is wild."""
    sample = rows.take(slice(None, None, -(-rows.n_rows // _CENTRE_SAMPLE)))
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
        self.weight = np.ones(rows.n_rows) if weight is None else weight
        self._centre = robust_centre(rows)
        self._totals = self._sums(None, self._centre)
        self.overall, cancelled = _moments(self._totals, self._centre, self._totals[2])
        if cancelled[0]:
            self.overall = self._from_rows(np.arange(rows.n_rows))

    def of_folds(self, folds: Folds, chosen: IntArray) -> Moments:
        if folds.complementary:
            held_out = self._sums(folds.tests.select(chosen), self._centre)
            sums = tuple(total - part for total, part in zip(self._totals, held_out, strict=True))
            moments, cancelled = _moments(sums, self._centre, self._totals[2])
            cancelled |= moments.weight < _CANCELLED * self._totals[0]
        else:
            sums = self._sums(folds.train_lists(chosen), self._centre)
            moments, cancelled = _moments(sums, self._centre, sums[2])
        for i in np.flatnonzero(cancelled):
            exact = self._from_rows(folds.train(chosen[i]))
            moments.weight[i], moments.mean[i] = exact.weight[0], exact.mean[0]
            moments.variance[i] = exact.variance[0]
        return moments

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

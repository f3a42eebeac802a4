"""The columns of a batch of folds, on which one pipeline step after another is fitted.

All folds read one source matrix A. Its *value columns* hold a placeholder for each missing value,
and an indicator column marks those rows. *Mixed* columns are linear combinations of A's, such as
principal components. *Positions* number the value columns and then the mixed ones. A fold that is
marked *doubtful* is refitted by scikit-learn.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices
from fastcv.blocks.rows import Positions, Rows
from fastcv.fold_stats.moments import FoldMoments, Moments
from fastcv.fold_stats.order import FoldQuantiles
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.fold_map import Map
from fastcv.preprocessing.maps.source import Layout

# A variance under this part of the terms that it is summed from has lost 5 digits.
_CANCELLED = 1e-5
# A step that reads at most this share of A's columns, as beside an encoder, gets a copy of them.
_FEW_COLUMNS_SHARE = 0.25


class FoldColumns:
    """What the steps so far have done to each column, in each fold of a batch.

    A column's current value is scale × (raw − centre) + shift. Its *raw* value is a value column of
    A with the fold's fill value where it is missing, or a row of `mixed` times A's row. Arrays are
    (folds, positions of the layout), and operations change them in place. `Map` documents those
    that have no docstring here.
    """

    def __init__(self, layout: Layout, fold_numbers: IntArray, count: int | None) -> None:
        """Start with every column at its raw value, and every missing value unfilled."""
        source = layout.source
        n_values = source.n_value_columns
        n_folds = len(fold_numbers)
        n_positions = layout.n_positions
        shape = (n_folds, n_positions)
        self.layout = layout
        self.source = source
        self.fold_numbers = fold_numbers
        self.count = count
        """The candidate's `k` or `n_components`, for the step that is on a path."""
        self.centre = np.zeros(n_positions)
        """(positions,): A's centre, and 0 for the mixed columns."""
        self.centre[:n_values] = source.centre[:n_values]
        self.scale = np.ones(shape)
        self.shift = np.tile(self.centre, (n_folds, 1))
        self.offset = np.zeros(shape)
        """The fill value less the placeholder, or NaN until an imputer has filled the column."""
        self.offset[:, np.flatnonzero(source.indicator_column >= 0)] = np.nan
        self.kept = np.ones(shape, dtype=bool)
        """False where the fold's steps have dropped the column."""
        self.is_scaled = indices(n_positions) >= n_values
        """(positions,): as in `Map`, but for all folds at once."""
        self.zero = np.tile(np.where(self.is_scaled, np.nan, 0.0), (n_folds, 1))
        self.has_arbitrary_sign = np.zeros(shape, dtype=bool)
        self.doubtful = np.zeros(n_folds, dtype=bool)
        self.mixed: FloatArray | None = None
        if n_positions > n_values:
            self.mixed = np.zeros((n_folds, n_positions - n_values, len(source.centre) + 1))

    def mark_doubtful(self, positions: Positions, is_unsure: BoolArray) -> None:
        """Have each fold refitted in which `is_unsure`, (folds, positions), marks a kept column."""
        self.doubtful |= (is_unsure & self.kept[:, positions]).any(axis=1)

    def current_values(self, positions: Positions, raw: FloatArray) -> FloatArray:
        """Return raw values, (..., folds, positions), as the next step sees them."""
        centred = raw - self.centre[positions]
        return self.scale[:, positions] * centred + self.shift[:, positions]

    def moments(
        self, positions: Positions, folds: Folds, weight: FloatArray | None = None
    ) -> Moments:
        """Return the means and variances of raw columns over each fold's training rows.

        Missing values that no imputer has filled yet are left out. A fold whose variance loses too
        many digits becomes doubtful. Pass the very same `weight` for every batch, because the sums
        over all rows are kept for it.
        """
        source = self.source
        listed = indices(len(self.centre))[positions]
        if listed.max() >= source.n_value_columns:
            return self._moments_of_mixed(listed, folds, weight)
        of_source = self._moments_of_source(listed, folds, weight)
        mean = of_source.mean[:, positions]
        variance = of_source.variance[:, positions]
        with_missing = np.flatnonzero(source.indicator_column[positions] >= 0)
        if len(with_missing):
            filled = self._moments_with_missing(listed[with_missing], of_source)
            mean[:, with_missing] = filled.mean
            variance[:, with_missing] = filled.variance
        return Moments(of_source.weight, mean, variance)

    def _moments_of_source(
        self, positions: IntArray, folds: Folds, weight: FloatArray | None
    ) -> Moments:
        """Return A's moments. Only these columns and their indicators are sure to have theirs."""
        source = self.source
        indicators = source.indicator_column[positions]
        needed = np.union1d(positions, indicators[indicators >= 0])
        if len(needed) > _FEW_COLUMNS_SHARE * source.rows.n_columns:
            shared = source.cached(lambda: FoldMoments(source.rows, weight), (FoldMoments, weight))
            return shared.of_folds(folds, self.fold_numbers)

        by_columns: dict[bytes, FoldMoments] = source.cached(dict, key=(FoldColumns, weight))
        key = needed.tobytes()
        if key not in by_columns:
            rows = Rows(source.dense_columns(needed), source.rows.workers)
            by_columns[key] = FoldMoments(rows, weight)
        of_needed = by_columns[key].of_folds(folds, self.fold_numbers)
        mean, variance = np.full((2, len(self.fold_numbers), source.rows.n_columns), np.nan)
        mean[:, needed] = of_needed.mean
        variance[:, needed] = of_needed.variance
        return Moments(of_needed.weight, mean, variance)

    def _moments_with_missing(self, positions: IntArray, of_source: Moments) -> Moments:
        """Return the moments of columns with each fold's fill value put in, given A's moments.

        Let a share s of the rows be missing, and A's column have the variance v and a mean that is
        d above the placeholder. Adding o, the fill value less the placeholder, in the missing rows
        raises the mean by o s, and makes the variance v + o² s (1 − s) − 2 o s d. A fold where that
        cancels becomes doubtful. A column that is not filled yet gets the moments of its observed
        values.
        """
        mean = of_source.mean[:, positions]
        missing_share = of_source.mean[:, self.source.indicator_column[positions]]
        observed_share = 1 - missing_share
        above_placeholder = mean - self.source.placeholder[positions]
        # The observed values alone have the mean and scatter that filling in their mean gives.
        offset = self.offset[:, positions]
        is_unfilled = np.isnan(offset)
        offset = np.where(is_unfilled, above_placeholder / observed_share, offset)
        mean += offset * missing_share

        positive_terms = (
            of_source.variance[:, positions] + offset**2 * missing_share * observed_share
        )
        variance = np.maximum(positive_terms - 2 * offset * missing_share * above_placeholder, 0.0)
        has_cancelled = ~(variance >= _CANCELLED * positive_terms)
        # Below this, scikit-learn takes the column for constant, whatever the digits that are lost.
        negligible = (of_source.weight[:, None] * EPS * mean) ** 2 / 4
        self.mark_doubtful(positions, has_cancelled & ~(positive_terms <= negligible))
        variance /= np.where(is_unfilled, observed_share, 1.0)
        return Moments(of_source.weight, mean, variance)

    def _moments_of_mixed(
        self, positions: IntArray, folds: Folds, weight: FloatArray | None
    ) -> Moments:
        """Return the moments of raw columns of which some are mixed, from their scatter matrix.

        A fold whose variance cancels to a small part of its terms becomes doubtful.
        """
        sums = self._raw_map(positions).scatter(folds, weight)
        squares = np.einsum("fkk->fk", sums.matrix)
        self.mark_doubtful(positions, ~(squares >= _CANCELLED * sums.uncancelled_norms**2))
        return Moments(sums.weight, sums.mean, squares / sums.weight[:, None])

    def quantiles(
        self, positions: IntArray, folds: Folds, levels: Sequence[float], cache_key: object
    ) -> FloatArray:
        """Return quantiles of raw columns over the training rows, as (levels, folds, positions).

        `levels` lie between 0 and 1. Scalers use them for medians and extremes. The sorted columns
        are kept for later batches that pass the same object as `cache_key`.
        """
        source = self.source
        if positions.max() >= source.n_value_columns:
            return self._quantiles_of_mixed(positions, folds, levels)

        def sort_columns() -> FoldQuantiles:
            by_column = np.array(source.dense_columns(positions).T, order="C")
            for values, indicator in zip(
                by_column, source.indicator_column[positions], strict=True
            ):
                if indicator >= 0:
                    is_missing = source.dense_columns(np.array([indicator]))[:, 0] > 0
                    values[is_missing] = np.nan
            return FoldQuantiles(by_column, folds, source.rows.workers)

        sorted_columns = source.cached(sort_columns, key=(cache_key,))
        fill_values = source.placeholder[positions] + self.offset[:, positions]
        return sorted_columns.of(self.fold_numbers, levels, fill_values)

    def _quantiles_of_mixed(
        self, positions: IntArray, folds: Folds, levels: Sequence[float]
    ) -> FloatArray:
        """Return quantiles of raw columns of which some are mixed, as (levels, folds, positions).

        A mixed column has other values in each fold, so the folds can't share one sort. Each fold's
        training rows are formed instead.
        """
        raw_map = self._raw_map(positions)
        by_fold = []
        for i in range(len(self.fold_numbers)):
            train = folds.train_lists(self.fold_numbers[[i]])
            training_rows = raw_map.select(np.array([i])).rows(train)
            by_fold.append(np.quantile(training_rows, levels, axis=0))
        return np.stack(by_fold, axis=1)

    def _raw_map(self, positions: IntArray) -> Map:
        """Return the map onto the raw values of these columns, whether a fold keeps them or not.

        A map is the affine function from A's rows to columns. This one lets statistics of mixed
        columns be taken.
        """
        origin = np.tile(positions, (len(self.fold_numbers), 1))
        is_mixed = origin >= self.source.n_value_columns
        return Map(
            source=self.source,
            fold_numbers=self.fold_numbers,
            kept=np.ones(origin.shape, dtype=bool),
            doubtful=self.doubtful,
            origin=origin,
            scale=np.ones(origin.shape),
            offset=self.offset[:, positions],
            shift=np.broadcast_to(self.centre[positions], origin.shape),
            mixed=self.mixed,
            is_scaled=is_mixed,
            zero=np.where(is_mixed, np.nan, 0.0),
            has_arbitrary_sign=self.has_arbitrary_sign[:, positions],
        )

    def as_map(self, positions: IntArray) -> Map:
        """Return the map onto the current values of those of these columns that each fold keeps.

        A fold that keeps none, or whose map is not finite, becomes doubtful. A doubtful fold's map
        is all zeros.
        """
        origin, kept = self._kept_first(positions)
        fold = indices(len(origin))[:, None]
        scale = np.where(kept, self.scale[fold, origin], 0.0)
        offset = np.where(kept, self.offset[fold, origin], 0.0)
        shift = np.where(kept, self.shift[fold, origin], 0.0)
        self.doubtful |= ~np.isfinite(scale + offset + shift).all(axis=1) | ~kept[:, 0]
        is_doubtful = self.doubtful[:, None]
        has_mixed = positions.max() >= self.source.n_value_columns
        return Map(
            source=self.source,
            fold_numbers=self.fold_numbers,
            kept=kept,
            doubtful=self.doubtful,
            origin=origin,
            scale=np.where(is_doubtful, 0.0, scale),
            offset=np.where(is_doubtful, 0.0, offset),
            shift=np.where(is_doubtful, 0.0, shift),
            mixed=self.mixed if has_mixed else None,
            is_scaled=self.is_scaled[origin],
            zero=self.zero[fold, origin],
            has_arbitrary_sign=self.has_arbitrary_sign[fold, origin] & kept,
        )

    def _kept_first(self, positions: IntArray) -> tuple[IntArray, BoolArray]:
        """Return each fold's kept positions, padded at the end, and which entries are not padding.

        Both are (folds, the most columns that any fold keeps).
        """
        kept = self.kept[:, positions]
        if kept.all():
            return np.tile(positions, (len(kept), 1)), kept
        n_kept = kept.sum(axis=1)
        is_real = indices(max(1, n_kept.max())) < n_kept[:, None]
        padded = np.full(is_real.shape, positions[0])
        _, kept_columns = np.nonzero(kept)
        padded[is_real] = positions[kept_columns]
        return padded, is_real

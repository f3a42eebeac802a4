"""The columns of a batch of folds, as the operations fit one step after another on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices
from fastcv.blocks.rows import Positions
from fastcv.fold_stats.moments import FoldMoments, Moments
from fastcv.fold_stats.order import FoldQuantiles
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.fold_map import Map, Source
from fastcv.preprocessing.maps.table import by_column

# A variance under this part of the terms that it is summed from has lost 5 digits.
_CANCELLED = 1e-5


@dataclass(frozen=True)
class Layout:
    """Where things stand among A's columns, which the principal components follow."""

    source: Source
    position: IntArray
    """Of each id, or −1 if a later step drops the column."""
    gaps: IntArray
    """For each of A's columns, its position in `Notes.gaps`, or −1."""
    outputs: IntArray

    def of(self, ids: IntArray) -> IntArray:
        return (positions := self.position[ids])[positions >= 0]


class Columns:
    """A column is scale × (raw − centre) + shift. Arrays are (folds, columns), changed in place.

    Raw is a column of A with the fold's filling in its gaps, or a line of `mixed` times A's row.
    """

    def __init__(self, layout: Layout, chosen: IntArray, count: int | None) -> None:
        """`count` is the candidate's, for the step on a path."""
        source = layout.source
        self.layout = layout
        self.chosen = chosen
        self.count = count
        self.source = source
        self.n_simple = len(source.gap_column)
        shape = len(chosen), int(layout.position.max()) + 1
        self.centre = np.zeros(shape[1])
        self.centre[: self.n_simple] = source.centre[: self.n_simple]
        self.scale, self.shift = np.ones(shape), np.tile(self.centre, (len(chosen), 1))
        self.offset = np.zeros(shape)
        """The filling less the placeholder, or NaN until the gaps are filled."""
        self.offset[:, np.flatnonzero(source.gap_column >= 0)] = np.nan
        self.kept = np.ones(shape, dtype=bool)
        # `Map` explains the next three.
        self.is_scaled = indices(shape[1]) >= self.n_simple
        self.zero = np.tile(np.where(self.is_scaled, np.nan, 0.0), (len(chosen), 1))
        self.unsigned = np.zeros(shape, dtype=bool)
        self.doubtful = np.zeros(len(chosen), dtype=bool)
        self.mixed: FloatArray | None = None
        if shape[1] > self.n_simple:
            self.mixed = np.zeros((shape[0], shape[1] - self.n_simple, len(source.centre) + 1))

    def doubt(self, at: Positions, flags: BoolArray) -> None:
        """Rescue the folds in which a flag is set for a column that is still there."""
        self.doubtful |= (flags & self.kept[:, at]).any(axis=1)

    def as_seen(self, at: Positions, raw: FloatArray) -> FloatArray:
        """Raw values, as the next step sees them."""
        return self.scale[:, at] * (raw - self.centre[at]) + self.shift[:, at]

    def moments(self, at: Any, folds: Folds, weight: FloatArray | None = None) -> Moments:
        """Of the raw columns. Gaps that are not filled yet are left out."""
        positions = indices(len(self.centre))[at]
        if positions.max() >= self.n_simple:
            return self._mixed_moments(positions, folds, weight)
        source = self.source
        shared = source.once(lambda: FoldMoments(source.rows, weight), FoldMoments, weight)
        found = shared.of_folds(folds, self.chosen)
        mean = found.mean[:, at]
        variance = found.variance[:, at]
        if len(with_gaps := np.flatnonzero(source.gap_column[at] >= 0)):
            own = positions[with_gaps]
            share = found.mean[:, source.gap_column[own]]
            offset = self.offset[:, own]
            above = mean[:, with_gaps] - source.placeholder[own]
            # The observed values alone have the mean and scatter that filling in their mean gives.
            left_open = np.isnan(offset)
            offset = np.where(left_open, above / (1 - share), offset)
            size = variance[:, with_gaps] + offset**2 * share * (1 - share)
            scatter = np.maximum(size - 2 * offset * share * above, 0.0)
            mean[:, with_gaps] += offset * share
            variance[:, with_gaps] = scatter / np.where(left_open, 1 - share, 1.0)
            noise = (found.weight[:, None] * EPS * mean[:, with_gaps]) ** 2 / 4
            self.doubt(own, ~(scatter >= _CANCELLED * size) & ~(size <= noise))
        return Moments(found.weight, mean, variance)

    def _mixed_moments(self, at: IntArray, folds: Folds, weight: FloatArray | None) -> Moments:
        sums = self._raw(at).scatter(folds, weight)
        scatter = np.einsum("fkk->fk", sums.matrix)
        self.doubt(at, ~(scatter >= _CANCELLED * sums.sizes**2))
        return Moments(sums.weight, sums.mean, scatter / sums.weight[:, None])

    def quantiles(self, at: IntArray, folds: Folds, shares: Sequence[float], owner: Any) -> Any:
        """Of the raw columns: (folds, columns) for each share. The sort is kept for `owner`."""
        if at.max() >= self.n_simple:
            raw = self._raw(at)
            own = (
                raw.select(np.array([i])).rows(folds.train_lists(self.chosen[[i]]))
                for i in range(len(self.chosen))
            )
            return np.stack([np.quantile(rows, shares, axis=0) for rows in own], axis=1)
        source = self.source

        def make() -> FoldQuantiles:
            values = by_column(source.columns(at))
            for line, gap in zip(values, source.gap_column[at], strict=True):
                if gap >= 0:
                    line[source.columns(np.array([gap]))[:, 0] > 0] = np.nan
            return FoldQuantiles(values, folds, source.rows.workers)

        order = source.once(make, owner)
        return order.of(self.chosen, shares, source.placeholder[at] + self.offset[:, at])

    def _raw(self, at: IntArray) -> Map:
        origin = np.tile(at, (len(self.chosen), 1))
        return Map(
            source=self.source,
            folds=self.chosen,
            kept=np.ones(origin.shape, dtype=bool),
            doubtful=self.doubtful,
            origin=origin,
            scale=np.ones(origin.shape),
            offset=self.offset[:, at],
            shift=np.broadcast_to(self.centre[at], origin.shape),
            mixed=self.mixed,
            is_scaled=origin >= self.n_simple,
            zero=np.where(origin >= self.n_simple, np.nan, 0.0),
            unsigned=self.unsigned[:, at],
        )

    def as_map(self, at: IntArray) -> Map:
        """Of these columns, those that each fold has, as they are now."""
        kept = self.kept[:, at]
        origin = np.tile(at, (len(self.chosen), 1))
        if not kept.all():
            counts = kept.sum(axis=1)
            (fold, column) = np.nonzero(kept)
            kept = indices(max(1, counts.max())) < counts[:, None]
            origin = np.full(kept.shape, at[0])
            origin[kept] = at[column]
        fold = indices(len(origin))[:, None]
        terms = [
            np.where(kept, v[fold, origin], 0.0) for v in (self.scale, self.offset, self.shift)
        ]
        self.doubtful |= ~np.isfinite(sum(terms)).all(axis=1) | ~kept[:, 0]
        scale, offset, shift = (np.where(self.doubtful[:, None], 0.0, v) for v in terms)
        return Map(
            source=self.source,
            folds=self.chosen,
            kept=kept,
            doubtful=self.doubtful,
            origin=origin,
            scale=scale,
            offset=offset,
            shift=shift,
            mixed=self.mixed if at.max() >= self.n_simple else None,
            is_scaled=self.is_scaled[origin],
            zero=self.zero[fold, origin],
            unsigned=self.unsigned[fold, origin] & kept,
        )

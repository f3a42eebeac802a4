"""Distances behind a scaler or an imputer, from those under one typical fold's map.

A fold's map is its fitted preprocessing. Another fold's stretches each column by the ratio of their
scales, and imputes missing values differently.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices
from fastcv.preprocessing.maps.fitted import FoldMaps
from fastcv.preprocessing.maps.fold_map import Map
from fastcv.preprocessing.maps.rounding import difference_errors

MAX_STRETCH = 2.0
"""A fold that scales a column by more than this, either way, gets an index of its own."""


def only_stretches(maps: FoldMaps) -> bool:
    """Return whether folds differ, as a rule, only in their scales and imputed values.

    They can then share one index. They can't if the preprocessing drops columns or forms linear
    combinations of them, as a PCA does, or if the typical map is not to be trusted.
    """
    keeps_every_column = maps.width == len(maps.layout.outputs)
    mixes_columns = maps.typical.mixed is not None
    return keeps_every_column and not mixes_columns and not maps.typical.doubtful[0]


def typical_rows(maps: FoldMaps) -> FloatArray:
    """Return all rows under the typical fold's map, (rows, columns)."""
    all_rows = indices(maps.typical.source.rows.n_rows)
    return maps.typical.rows(Segments.of([all_rows]))


def preprocessing_error(maps: FoldMaps, power: float) -> float:
    """Return the error of a distance in scikit-learn's preprocessing, relative to X's diameter."""
    mapped = maps.typical.matrix_of(0, indices(maps.typical.source.rows.n_rows))
    ranges = mapped.max(axis=0) - mapped.min(axis=0)
    extent = np.linalg.norm(ranges if isinstance(ranges, np.ndarray) else ranges.data, power)
    error = np.linalg.norm(difference_errors(maps.typical)[0], power)
    return float(error / extent) if extent else 0.0


@dataclass(frozen=True)
class Stretches:
    """How the maps of some held-out rows' folds differ from the typical one.

    A fold's mapped row is stretch × the typical one + origin move + any imputation changes.
    The properties have an entry for each held-out row.
    """

    typical: Map
    of_rows: Map
    """The map of each held-out row's fold."""
    lists: IntArray
    """(rows, 1 + neighbours): each held-out row, and then its neighbours under the typical map."""

    @classmethod
    def of(cls, maps: FoldMaps, folds: IntArray, lists: IntArray) -> Stretches | None:
        """Return those for rows of these `folds`, or None if the folds lack some of the columns."""
        distinct_folds, fold_positions = np.unique(folds, return_inverse=True)
        fold_maps = maps.fit_folds(distinct_folds)
        if fold_maps.kept.shape[1] < maps.width:
            return None
        return cls(maps.typical, fold_maps.select(fold_positions), lists)

    def mapped_lists(self, *, shifted: bool) -> FloatArray:
        """Return the listed rows under their folds' maps, (rows, 1 + neighbours, columns)."""
        n_lists, length = self.lists.shape
        segments = Segments(self.lists.ravel(), indices(n_lists + 1) * length)
        fold_maps = self.of_rows if shifted else self.of_rows.unshifted()
        return fold_maps.rows(segments).reshape(n_lists, length, -1)

    @cached_property
    def _by_column(self) -> FloatArray:
        return self.of_rows.scale / self.typical.scale

    @cached_property
    def largest(self) -> FloatArray:
        """The largest stretch of any column."""
        return np.asarray(self._by_column.max(axis=1))

    @cached_property
    def smallest(self) -> FloatArray:
        """The smallest stretch of any column, or NaN if the map is too unlike the typical one."""
        smallest = self._by_column.min(axis=1)
        distortion = np.maximum(self.largest, 1 / smallest)
        return np.where(distortion < MAX_STRETCH, smallest, np.nan)

    @property
    def origin_moves(self) -> FloatArray:
        """(rows, columns): where the fold puts the point that the typical map takes to zero."""
        return self.of_rows.shift - self._by_column * self.typical.shift

    @property
    def imputation_changes(self) -> FloatArray:
        """(rows, columns): how far an imputed value moves, in the fold's units."""
        return self.of_rows.scale * (self.of_rows.offset - self.typical.offset)

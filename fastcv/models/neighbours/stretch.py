"""Distances behind a scaler or an imputer, from those under one typical fold's map.

A fold's map is its fitted preprocessing. Another fold's stretches each column by the ratio of their
scales, and imputes missing values differently.
"""

from __future__ import annotations

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices
from fastcv.preprocessing.maps.fitted import FoldMaps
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


def distances_in_folds(
    maps: FoldMaps,
    folds: IntArray,
    rows: IntArray,
    neighbours: IntArray,
    farthest: FloatArray,
    power: float,
) -> tuple[FloatArray, FloatArray]:
    """Measure from each of the `rows` to its `neighbours` again, under its own fold's map.

    `folds` has each row's fold. The neighbours are all that lie within `farthest` of the row under
    the typical map. Return the distances, (rows, neighbours), and how near a row that is not listed
    can be, (rows,). That bound is NaN if the fold's map is too unlike the typical one.
    """
    distinct_folds, fold_positions = np.unique(folds, return_inverse=True)
    fold_maps = maps.fit_folds(distinct_folds).unshifted()
    if fold_maps.kept.shape[1] < maps.width:
        return np.zeros(neighbours.shape), np.full(len(rows), np.nan)

    lists = np.column_stack([rows, neighbours])
    segments = Segments(lists.ravel(), indices(len(lists) + 1) * lists.shape[1])
    mapped = fold_maps.select(fold_positions).rows(segments).reshape(*lists.shape, -1)
    distances = np.linalg.norm(mapped[:, 1:] - mapped[:, :1], power, axis=2)

    stretch = fold_maps.scale / maps.typical.scale
    min_stretch = stretch.min(axis=1)
    distortion = np.maximum(stretch.max(axis=1), 1 / min_stretch)
    min_stretch[~(distortion < MAX_STRETCH)] = np.nan
    imputation_changes = fold_maps.scale * (fold_maps.offset - maps.typical.offset)
    imputation_shift = np.linalg.norm(imputation_changes, power, axis=1)
    nearest_unlisted = min_stretch[fold_positions] * farthest - imputation_shift[fold_positions]
    return distances, nearest_unlisted

"""Distances behind a scaler or an imputer, from those under one typical fold's map."""

from __future__ import annotations

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices
from fastcv.preprocessing.maps.fitted import FoldMaps
from fastcv.preprocessing.maps.rounding import difference_errors

MOST_STRETCH = 2.0
"""A fold that scales a column by more than this, either way, gets an index of its own."""


def only_stretches(maps: FoldMaps) -> bool:
    """Whether folds have the same columns, as a rule, and differ only in scales and fillings."""
    typical = maps.typical
    every_column = maps.width == len(maps.layout.outputs)
    return every_column and typical.mixed is None and not typical.doubtful[0]


def step_error(maps: FoldMaps, power: float) -> float:
    """Return how much scikit-learn's steps round a distance, as a part of the data's extent."""
    typical = maps.typical
    Z = typical.rows(Segments.of([indices(typical.source.rows.n_rows)]))
    extent = np.linalg.norm(np.ptp(Z, axis=0), power)
    error = np.linalg.norm(difference_errors(typical)[0], power)
    return float(error / extent) if extent else 0.0


def own_distances(
    maps: FoldMaps, folds: IntArray, lists: IntArray, farthest: FloatArray, power: float
) -> tuple[FloatArray, FloatArray]:
    """From the first row in each line of `lists` to the others, under that line's fold's map.

    Also how near any row can be that is beyond `farthest` under the typical map, or else NaN.
    """
    chosen, line = np.unique(folds, return_inverse=True)
    fitted = maps.of(chosen).unshifted()
    typical = maps.typical
    if fitted.kept.shape[1] < maps.width:
        return np.zeros(lists[:, 1:].shape), np.full(len(lists), np.nan)
    stretch = fitted.scale / typical.scale
    least = stretch.min(axis=1)
    most = stretch.max(axis=1)
    least[~(np.maximum(most, 1 / least) < MOST_STRETCH)] = np.nan
    moved = np.linalg.norm(fitted.scale * (fitted.offset - typical.offset), power, axis=1)
    own = Segments(lists.ravel(), indices(len(lists) + 1) * lists.shape[1])
    Z = fitted.select(line).rows(own).reshape(*lists.shape, -1)
    distance = np.linalg.norm(Z[:, 1:] - Z[:, :1], power, axis=2)
    return distance, least[line] * farthest - moved[line]

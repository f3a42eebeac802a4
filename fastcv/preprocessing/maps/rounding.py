"""How far a map's values may lie from scikit-learn's, for models whose result jumps with them.

A *map* is the affine function that one fold's fitted steps apply to the source matrix A, which all
folds share. A *raw* value is an entry of A, or the fold's fill value where it is missing, before
any scaler. A *level* is a threshold, such as `BernoulliNB`'s `binarize`.
"""

from __future__ import annotations

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices
from fastcv.preprocessing.maps.fold_map import Map

# Fitted scales and components keep ten digits of a column's standard deviation, as a rule far more.
_FITTED_ERROR = 1e-9
# A mean is rounded at the size of the values, however little they spread. This has room to spare.
_SUM_ERROR = 1e3 * EPS
# scikit-learn multiplies before it shifts, so two values' difference has this error at their size.
_PRODUCT_ERROR = 4 * EPS


def difference_errors(fitted: Map) -> FloatArray:
    """Return the rounding error in the difference of two rows' mapped values, (folds, columns).

    Nearest neighbours use it to bound the error of a distance.
    """
    magnitudes = _propagate(fitted, np.abs(fitted.source.centre)) + np.abs(fitted.shift)
    return _PRODUCT_ERROR * magnitudes


def exceeds(fitted: Map, level: float, trained: BoolArray) -> tuple[BoolArray, BoolArray]:
    """Compare every row under one fold's map with a level. `trained` marks its training rows.

    Return two arrays of (rows, columns): which values are above the level, and for which of them
    scikit-learn's own rounding may say otherwise. The caller refits a fold that uses any of the
    latter.
    """
    source = fitted.source
    mapped = fitted.rows_of(0, indices(source.rows.n_rows))
    width = mapped.shape[1]
    source_errors = _FITTED_ERROR * source.largest_deviation + _SUM_ERROR * np.abs(source.centre)
    errors = _propagate(fitted, source_errors)
    errors += _FITTED_ERROR * np.abs(fitted.shift) * fitted.is_scaled
    is_above = level < mapped
    is_unsure = np.abs(mapped - level) <= errors[0, :width]

    # Where it is known which raw value lands exactly on the level, raw values can decide.
    raw_levels = _raw_levels(fitted, level)[:width]
    retried = np.flatnonzero(is_unsure.any(axis=0) & ~np.isnan(raw_levels))
    if len(retried):
        is_raw_above, is_certain = _exceeds_raw(fitted, retried, raw_levels[retried], trained)
        is_above[:, retried] = np.where(is_certain, is_raw_above, is_above[:, retried])
        is_unsure[:, retried] &= ~is_certain
    return is_above, is_unsure


def _raw_levels(fitted: Map, level: float) -> FloatArray:
    """Return each column's raw value that scikit-learn turns into exactly the level, or NaN."""
    if level == 0:
        return fitted.zero[0]
    return np.where(fitted.is_scaled[0], np.nan, level)


def _exceeds_raw(
    fitted: Map, outputs: IntArray, raw_levels: FloatArray, trained: BoolArray
) -> tuple[BoolArray, BoolArray]:
    """Compare the raw values of some of one fold's output columns with their raw levels.

    Return two arrays of (rows, outputs): which values are above their level, and where that is
    sure to be scikit-learn's answer too.
    """
    source = fitted.source
    origin = fitted.origin[0, outputs]
    is_scaled = fitted.is_scaled[0, outputs]
    indicator = source.indicator_column[origin]
    is_filled = (indicator >= 0) & (source.dense_columns(indicator) > 0)
    raw = source.dense_columns(origin) + is_filled * fitted.offset[0, outputs]
    # A scaler can round a value onto its neighbour.
    is_far = np.abs(raw - raw_levels) > _SUM_ERROR * np.abs(raw_levels)
    is_equal_or_far = (raw == raw_levels) | is_far
    # A median that lies between two training values is rounded.
    is_level_exact = (raw_levels == 0) | (raw[trained] == raw_levels).any(axis=0)
    is_certain = ~is_scaled | (is_equal_or_far & is_level_exact)
    if is_filled.any():
        # A fill value is exact among whole numbers, unless it is a mean of scaled ones that cancel.
        is_integral = (raw % 1 == 0).all(axis=0)
        cannot_cancel = ~is_scaled | (raw_levels <= raw.min(axis=0))
        is_certain &= (is_integral & cannot_cancel) | ~is_filled
    return raw > raw_levels, is_certain


def _propagate(fitted: Map, source_errors: FloatArray) -> FloatArray:
    """Return the most that errors in A's columns add up to in each output, (folds, columns)."""
    if fitted.mixed is None:
        return np.abs(fitted.scale) * source_errors[fitted.origin]
    return np.abs(fitted.matrices[..., :-1]) @ source_errors

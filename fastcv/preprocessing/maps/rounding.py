"""How far a map's values may lie from scikit-learn's, for models whose result jumps with them."""

from __future__ import annotations

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices
from fastcv.preprocessing.maps.fold_map import Map

# Fitted scales and components keep ten digits of a column's spread, as a rule far more.
_FITTED_ERROR = 1e-9
# A mean is rounded at the size of the values, however little they spread. This has room to spare.
_SUM_ERROR = 1e3 * EPS
# scikit-learn multiplies before it shifts, so two values' difference has this error at their size.
_PRODUCT_ERROR = 4 * EPS


def difference_errors(fitted: Map) -> FloatArray:
    """Return (folds, columns) of the rounding error in the difference between two rows' values."""
    sizes = _through(fitted, np.abs(fitted.source.centre)) + np.abs(fitted.shift)
    return _PRODUCT_ERROR * sizes


def exceeds(fitted: Map, level: float, trained: BoolArray) -> tuple[BoolArray, BoolArray]:
    """Compare every row under one fold's map with a level. `trained` marks its training rows.

    Return two arrays of (rows, columns): which values are above the level, and for which of them
    scikit-learn's own rounding may say otherwise.
    """
    source = fitted.source
    Z = fitted.rows_of(0, indices(source.rows.n_rows))
    width = Z.shape[1]
    errors = _through(fitted, _FITTED_ERROR * source.spread + _SUM_ERROR * np.abs(source.centre))
    errors += _FITTED_ERROR * np.abs(fitted.shift) * fitted.is_scaled
    above = level < Z
    unsure = np.abs(Z - level) <= errors[0, :width]
    cuts = _cuts(fitted, level)[:width]
    at = np.flatnonzero(unsure.any(axis=0) & ~np.isnan(cuts))
    if len(at):
        raw_above, sure = _exceeds_raw(fitted, at, cuts[at], trained)
        above[:, at] = np.where(sure, raw_above, above[:, at])
        unsure[:, at] &= ~sure
    return above, unsure


def _cuts(fitted: Map, level: float) -> FloatArray:
    """Return each column's raw value that scikit-learn turns into exactly the level, or NaN."""
    if level == 0:
        return fitted.zero[0]
    return np.where(fitted.is_scaled[0], np.nan, level)


def _exceeds_raw(
    fitted: Map, at: IntArray, cuts: FloatArray, trained: BoolArray
) -> tuple[BoolArray, BoolArray]:
    """Return which raw values of some columns are above their cuts, and where that settles it."""
    source = fitted.source
    origin = fitted.origin[0, at]
    is_scaled = fitted.is_scaled[0, at]
    indicator = source.gap_column[origin]
    filled = (indicator >= 0) & (source.columns(indicator) > 0)
    raw = source.columns(origin) + filled * fitted.offset[0, at]
    # A scaler can round a value onto its neighbour.
    apart = (raw == cuts) | (np.abs(raw - cuts) > _SUM_ERROR * np.abs(cuts))
    # A median that lies between two training values is rounded.
    exact_cut = (cuts == 0) | (raw[trained] == cuts).any(axis=0)
    sure = ~is_scaled | (apart & exact_cut)
    if filled.any():
        # A filling is exact among whole numbers, unless it is a mean of scaled ones that cancel.
        exact = (raw % 1 == 0).all(axis=0) & (~is_scaled | (cuts <= raw.min(axis=0)))
        sure &= exact | ~filled
    return raw > cuts, sure


def _through(fitted: Map, errors: FloatArray) -> FloatArray:
    """Return (folds, columns) of the most that errors in A's columns add up to."""
    if fitted.mixed is None:
        return np.abs(fitted.scale) * errors[fitted.origin]
    return np.abs(fitted.matrices[..., :-1]) @ errors

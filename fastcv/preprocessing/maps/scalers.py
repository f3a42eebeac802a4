"""The scalers, on columns that earlier steps may have filled in or mixed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from fastcv.arrays import EPS, FloatArray, IntArray, as_run
from fastcv.errors import Declined
from fastcv.fold_stats.moments import Moments
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.columns import Columns
from fastcv.preprocessing.maps.table import Notes, Table
from fastcv.preprocessing.parameters import kind_of
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.scalers import shifts


def scale(step: Step, table: Table, notes: Notes) -> Table:
    if sparse.issparse(table.data) and shifts(step.estimator):
        raise Declined(f"{step.title} gets sparse columns, which scikit-learn refuses to shift")
    weight = step.sample_weight(notes.folds.n_rows)
    notes.operations.append(Scale(step, table.outputs, notes.folds, weight))
    return table.moved(step, notes, allow_nan=True)


@dataclass(frozen=True)
class Scale:
    """x becomes (x − centre) / size + low."""

    step: Step
    ids: IntArray
    folds: Folds
    weight: FloatArray | None

    def __call__(self, columns: Columns) -> None:
        if len(at := columns.layout.of(self.ids)) == 0:
            return
        scaler = self.step.estimator
        run = as_run(at)
        fitted = _STATISTICS[kind_of(scaler)](self, scaler, columns, at)
        columns.shift[:, run] = (columns.shift[:, run] - fitted.centre) / fitted.size + fitted.low
        columns.scale[:, run] /= fitted.size
        columns.is_scaled[run] = True
        if shifts(scaler):
            columns.zero[:, run] = fitted.zero
        if not _is_symmetric(scaler):
            columns.doubt(run, columns.unsigned[:, run])


def _is_symmetric(scaler: Any) -> bool:
    """Whether negating a column only negates its scaled values, which few models can tell."""
    if kind_of(scaler) == "sklearn.RobustScaler":
        return sum(scaler.quantile_range) == 100
    return kind_of(scaler) != "sklearn.MinMaxScaler"


class _Fitted(NamedTuple):
    """Each is a number, or (folds, columns)."""

    centre: Any
    size: Any
    low: float = 0.0
    zero: Any = np.nan
    """If the scaler shifts: the raw value that it turns into exactly 0, where that is known."""


def _standard(how: Scale, scaler: Any, columns: Columns, at: IntArray) -> _Fitted:
    raw = columns.moments(as_run(at), how.folds, how.weight)
    run = as_run(at)
    mean = columns.as_seen(run, raw.mean)
    variance = columns.scale[:, run] ** 2 * raw.variance
    size = np.sqrt(Moments(raw.weight, mean, variance).squared_scales())
    columns.doubt(run, ~np.isfinite(size))
    zero: Any = np.nan
    if (constant := raw.variance == 0).any():  # the mean of zeros or of whole numbers is exact
        whole = (raw.mean % 1 == 0) & ~columns.is_scaled[run] & (how.weight is None)
        zero = np.where(constant & (whole | (raw.mean == columns.zero[:, run])), raw.mean, np.nan)
    return _Fitted(mean if scaler.with_mean else 0.0, size if scaler.with_std else 1.0, zero=zero)


def _robust(how: Scale, scaler: Any, columns: Columns, at: IntArray) -> _Fitted:
    ends = [end / 100 for end in scaler.quantile_range]
    raw = columns.quantiles(at, how.folds, (0.5, *ends), how)
    median, low, high = (columns.as_seen(at, one) for one in raw)
    size = _unless_zero(columns, at, low, high)
    size /= ndtri(ends[1]) - ndtri(ends[0]) if scaler.unit_variance else 1.0
    return _Fitted(
        centre=median if scaler.with_centering else 0.0,
        size=size if scaler.with_scaling else 1.0,
        zero=_unless_shifted(columns, at, raw[0]),
    )


def _min_max(how: Scale, scaler: Any, columns: Columns, at: IntArray) -> _Fitted:
    least, most = columns.quantiles(at, how.folds, (0.0, 1.0), how)
    low = columns.as_seen(at, least)
    first, last = scaler.feature_range
    size = _unless_zero(columns, at, low, columns.as_seen(at, most)) / (last - first)
    zero = _unless_shifted(columns, at, least) if first == 0 else np.nan
    return _Fitted(low, size, first, zero)


def _max_abs(how: Scale, scaler: Any, columns: Columns, at: IntArray) -> _Fitted:
    ends = columns.quantiles(at, how.folds, (0.0, 1.0), how)
    size = np.abs(columns.as_seen(at, ends)).max(axis=0)
    return _Fitted(0.0, _unless_zero(columns, at, 0.0, size))


def _unless_shifted(columns: Columns, at: IntArray, raw: FloatArray) -> FloatArray:
    """Return the raw values, or NaN where an earlier shift may have rounded others onto them."""
    return np.where(columns.zero[:, at] == 0, raw, np.nan)


def _unless_zero(columns: Columns, at: IntArray, low: Any, high: FloatArray) -> FloatArray:
    """scikit-learn's test for a constant column. The rounding of a mean could tip it."""
    size = high - low
    rounding = 1e5 * EPS * np.abs(high)
    filled = columns.offset[:, at] != 0
    columns.doubt(at, (size <= rounding) & ((size > 0) | (filled & (np.abs(high) % 1 > 0))))
    return np.where(size < 10 * EPS, 1.0, size)


_STATISTICS = {
    "sklearn.StandardScaler": _standard,
    "sklearn.RobustScaler": _robust,
    "sklearn.MinMaxScaler": _min_max,
    "sklearn.MaxAbsScaler": _max_abs,
}

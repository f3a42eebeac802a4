"""The scalers, on columns that earlier steps may have filled in or mixed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from fastcv.arrays import EPS, FloatArray, IntArray, as_run
from fastcv.errors import Declined
from fastcv.fold_stats.moments import Moments
from fastcv.folds.folds import Folds
from fastcv.maps.columns import Columns
from fastcv.maps.table import Notes, Table
from fastcv.steps.parameters import kind_of
from fastcv.steps.pipelines import Step
from fastcv.steps.scalers import shifts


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
        scaler, run = self.step.estimator, as_run(at)
        centre, size, low = _STATISTICS[kind_of(scaler)](self, scaler, columns, at)
        columns.shift[:, run] = (columns.shift[:, run] - centre) / size + low
        columns.scale[:, run] /= size

    def quantiles(self, columns: Columns, at: IntArray, *shares: float) -> list[FloatArray]:
        return [columns.as_seen(at, raw) for raw in columns.quantiles(at, self.folds, shares, self)]


def _standard(how: Scale, scaler: Any, columns: Columns, at: IntArray) -> tuple[Any, Any, float]:
    raw, run = columns.moments(as_run(at), how.folds, how.weight), as_run(at)
    mean, variance = columns.as_seen(run, raw.mean), columns.scale[:, run] ** 2 * raw.variance
    size = np.sqrt(Moments(raw.weight, mean, variance).squared_scales())
    columns.doubt(run, ~np.isfinite(size))
    return mean if scaler.with_mean else 0.0, size if scaler.with_std else 1.0, 0.0


def _robust(how: Scale, scaler: Any, columns: Columns, at: IntArray) -> tuple[Any, Any, float]:
    ends = [end / 100 for end in scaler.quantile_range]
    median, low, high = how.quantiles(columns, at, 0.5, *ends)
    size = _unless_zero(columns, at, low, high)
    size /= ndtri(ends[1]) - ndtri(ends[0]) if scaler.unit_variance else 1.0
    return median if scaler.with_centering else 0.0, size if scaler.with_scaling else 1.0, 0.0


def _min_max(how: Scale, scaler: Any, columns: Columns, at: IntArray) -> tuple[Any, Any, float]:
    (low, high), (first, last) = how.quantiles(columns, at, 0.0, 1.0), scaler.feature_range
    return low, _unless_zero(columns, at, low, high) / (last - first), first


def _max_abs(how: Scale, scaler: Any, columns: Columns, at: IntArray) -> tuple[Any, Any, float]:
    size = np.abs(how.quantiles(columns, at, 0.0, 1.0)).max(axis=0)
    return 0.0, _unless_zero(columns, at, 0.0, size), 0.0


def _unless_zero(columns: Columns, at: IntArray, low: Any, high: FloatArray) -> FloatArray:
    """scikit-learn's test for a constant column. The rounding of a mean could tip it."""
    size, rounding = high - low, 1e5 * EPS * np.abs(high)
    filled = columns.offset[:, at] != 0
    columns.doubt(at, (size <= rounding) & ((size > 0) | (filled & (np.abs(high) % 1 > 0))))
    return np.where(size < 10 * EPS, 1.0, size)


_STATISTICS = {
    "sklearn.StandardScaler": _standard,
    "sklearn.RobustScaler": _robust,
    "sklearn.MinMaxScaler": _min_max,
    "sklearn.MaxAbsScaler": _max_abs,
}

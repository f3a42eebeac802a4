"""Two models' difference on each fold, in a form whose mean is the difference that is reported."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray
from fastcv.folds.comparable import Pairing, pairing_of
from fastcv.folds.folds import Folds
from fastcv.folds.groups import group_codes
from fastcv.metrics import regression
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.ranked import is_area, is_ranking
from fastcv.results.roc import excess_near_chance


@dataclass(frozen=True)
class Entry:
    """One model's scores in a comparison."""

    fold_scores: FloatArray
    pooled: float = np.nan
    squared_errors: FloatArray | None = None
    """(folds, targets): each fold's mean, where `of_squared_errors` holds for the metric."""


def of_squared_errors(metric: Metric | None) -> bool:
    """Whether it is R² or RMSE, which rank models as the rows' squared errors do."""
    return metric is not None and metric.function in (regression.r2, regression.rmse)


def mean_squares(residuals: FloatArray, fold: IntArray, n_folds: int) -> FloatArray:
    """(folds, targets), from the residuals and folds of the held-out rows. NaN for no rows."""
    columns = np.square(residuals.reshape(len(residuals), -1)).T
    sums = np.column_stack([np.bincount(fold, column, n_folds) for column in columns])
    with np.errstate(invalid="ignore"):
        return sums / np.bincount(fold, minlength=n_folds)[:, None]


@dataclass(frozen=True)
class Gaps:
    """How one metric is compared on some folds."""

    name: str
    metric: Metric | None
    """None for a scorer that is not fastcv's own."""
    folds: Folds
    labels: Array | None = None
    """A classifier's y."""
    numbers: FloatArray | None = None
    """A regressor's y."""
    groups: Any = None

    @property
    def is_row_mean(self) -> bool:
        return self.metric is not None and self.metric.row_mean

    def why_only_pooled(self, entries: list[Entry]) -> str | None:
        """Why the folds have no scores of their own to test."""
        folds = self.folds
        if self.is_row_mean or of_squared_errors(self.metric):
            return None
        if folds.tests.single_rows:
            return f"a fold of one row has no {self.name} of its own"
        groups = None if self.groups is None else group_codes(self.groups)
        if groups is not None and len(folds) == groups.max() + 1:
            complete = self.labels is None or self._class_counts.all()
            if not (complete and all(np.isfinite(one.fold_scores).all() for one in entries)):
                return f"some groups have no meaningful {self.name} of their own to test"
        ranks = is_ranking(self.metric) and self.labels is not None
        if ranks and pairing_of(folds, self._codes, groups) is not Pairing.WITHIN_FOLDS:
            return f"most folds hold one class, and have no {self.name} of their own to test"
        return None

    def between(self, first: Entry, second: Entry) -> tuple[float, FloatArray]:
        """The difference, and each fold's. That is NaN where either model has no score."""
        difference = first.pooled - second.pooled
        if first.squared_errors is not None and second.squared_errors is not None:
            gaps = self._of_errors(first.squared_errors, second.squared_errors)
            return difference, _weighted(gaps, self.folds.tests.sizes)
        with np.errstate(invalid="ignore"):
            gaps = np.asarray(first.fold_scores, dtype=np.float64) - second.fold_scores
        gaps[~np.isfinite(gaps)] = np.nan
        if np.isnan(gaps).all():
            return np.nan if self.is_row_mean else difference, gaps
        if self.is_row_mean or np.isnan(difference):
            return float(np.nanmean(gaps)), gaps
        if is_ranking(self.metric) and self.labels is not None:
            counts = self._class_counts
            gaps = _weighted(gaps, np.square(counts.sum(axis=1)) - np.square(counts).sum(axis=1))
        # The folds show how far the pooled difference could be off.
        deviations = gaps - np.nanmean(gaps)
        if is_area(self.metric):
            deviations *= np.sqrt((self._excess(first) + self._excess(second)) / 2)
        return difference, difference + deviations

    def _excess(self, entry: Entry) -> float:
        """How much more a model's area varies than its folds show."""
        areas = entry.fold_scores[np.isfinite(entry.fold_scores)]
        if len(areas) < 2:
            return 1.0
        share = self.folds.tests.sizes.mean() / self.folds.n_rows
        return excess_near_chance(entry.pooled, float(share * areas.var(ddof=1)))

    def _of_errors(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """The gaps in squared error, in the metric's unit: √a − √b = (a − b) / (√a + √b)."""
        assert self.metric is not None
        assert self.numbers is not None
        if self.metric.function is regression.r2:
            held_out = self.numbers[self.folds.tests.rows]
            unit = -held_out.reshape(len(held_out), -1).var(axis=0)
        else:
            unit = np.sqrt(np.nanmean(first, axis=0)) + np.sqrt(np.nanmean(second, axis=0))
        gaps = (first - second) / np.where(unit == 0, np.inf, unit)
        return self.metric.sign * gaps.mean(axis=1)

    @cached_property
    def _codes(self) -> IntArray:
        return np.unique(np.asarray(self.labels), return_inverse=True)[1]

    @cached_property
    def _class_counts(self) -> Array:
        tests = self.folds.tests
        return tests.tally(self._codes[tests.rows], self._codes.max() + 1)


def _weighted(gaps: FloatArray, weights: Array) -> FloatArray:
    """Values whose plain mean is the gaps' weighted mean, and whose spread is that mean's."""
    known = ~np.isnan(gaps)
    if not weights[known].any():
        return gaps
    mean = np.average(gaps[known], weights=weights[known])
    return mean + (gaps - mean) * weights / weights[known].mean()

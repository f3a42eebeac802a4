"""Two models' difference on each fold, in a form whose mean is the difference that is reported."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray
from fastcv.folds.comparable import PairSource, pairing_of
from fastcv.folds.folds import Folds
from fastcv.folds.groups import group_codes
from fastcv.metrics import regression
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.ranked import is_auc, is_ranking
from fastcv.results.roc import variance_inflation_near_chance


@dataclass(frozen=True)
class Entry:
    """One model's scores in a comparison."""

    fold_scores: FloatArray
    """(folds,), with NaN where the score is undefined or the fit failed."""
    pooled: float = np.nan
    """The pooled score, averaged over the repeats."""
    squared_errors: FloatArray | None = None
    """(folds, targets): each fold's mean, where `of_squared_errors` holds for the metric."""
    row_losses: FloatArray | None = None
    """On folds in time order, what `diebold_mariano.row_losses` gives."""


def of_squared_errors(metric: Metric | None) -> bool:
    """Return whether the metric is R² or RMSE, which rank models as the rows' squared errors do."""
    return metric is not None and metric.function in (regression.r2, regression.rmse)


def mean_squares(residuals: FloatArray, fold: IntArray, n_folds: int) -> FloatArray:
    """Return each fold's mean squared residual, (folds, targets). A fold with no rows has NaN.

    `residuals` is (rows,) or (rows, targets), and `fold` has the fold of each of those rows.
    """
    squares = np.square(residuals.reshape(len(residuals), -1))
    sums = [np.bincount(fold, weights=target, minlength=n_folds) for target in squares.T]
    fold_sizes = np.bincount(fold, minlength=n_folds)
    with np.errstate(invalid="ignore"):
        return np.column_stack(sums) / fold_sizes[:, None]


@dataclass(frozen=True)
class Gaps:
    """Works out the differences between models in one metric, on the folds that they share."""

    name: str
    """The metric's name for the user."""
    metric: Metric | None
    """None for a scorer that is not fastcv's own."""
    folds: Folds
    labels: Array | None = None
    """A classifier's y."""
    numbers: FloatArray | None = None
    """A regressor's y."""
    groups: Any = None
    """Each row's group, as the user gave it."""

    @property
    def is_row_mean(self) -> bool:
        """Return whether the metric is a mean over rows, as accuracy is."""
        return self.metric is not None and self.metric.row_mean

    def why_only_pooled(self, entries: list[Entry]) -> str | None:
        """Return why the folds have no scores of their own to test, or None if they have."""
        folds = self.folds
        if self.is_row_mean or of_squared_errors(self.metric):
            return None
        if folds.test_sets.single_rows:
            return f"a fold of one row has no {self.name} of its own"
        groups = None if self.groups is None else group_codes(self.groups)
        has_a_fold_for_each_group = groups is not None and len(folds) == groups.max() + 1
        if has_a_fold_for_each_group and not self._every_fold_has_a_score(entries):
            return f"some groups have no meaningful {self.name} of their own to test"
        if self._ranks_classes:
            pairing = pairing_of(folds, self._class_codes, groups)
            if pairing is not PairSource.WITHIN_FOLDS:
                return f"most folds hold one class, and have no {self.name} of their own to test"
        return None

    def _every_fold_has_a_score(self, entries: list[Entry]) -> bool:
        """Return whether every fold holds out every class, and every model's scores are finite."""
        if self.labels is not None and not self._class_counts.all():
            return False
        return all(np.isfinite(entry.fold_scores).all() for entry in entries)

    def between(self, first: Entry, second: Entry) -> tuple[float, FloatArray]:
        """Return the first model's score less the second's: overall, and for each fold, (folds,).

        The overall difference is the mean over the folds for a metric that is a mean over rows,
        and otherwise that of the pooled scores. A fold's is NaN where either model has no score.
        """
        pooled_difference = first.pooled - second.pooled
        if first.squared_errors is not None and second.squared_errors is not None:
            by_fold = self.differences_from_errors(
                first.squared_errors, second.squared_errors, self.folds.test_sets.rows
            )
            return pooled_difference, _absorb_weights(by_fold, self.folds.test_sets.sizes)
        with np.errstate(invalid="ignore"):
            by_fold = np.asarray(first.fold_scores, dtype=np.float64) - second.fold_scores
        by_fold[~np.isfinite(by_fold)] = np.nan
        if np.isnan(by_fold).all():
            if self.is_row_mean:
                return np.nan, by_fold
            return pooled_difference, by_fold
        if self.is_row_mean or np.isnan(pooled_difference):
            return float(np.nanmean(by_fold)), by_fold
        if self._ranks_classes:
            counts = self._class_counts
            pairs_of_unlike_rows = np.square(counts.sum(axis=1)) - np.square(counts).sum(axis=1)
            by_fold = _absorb_weights(by_fold, pairs_of_unlike_rows)
        # The folds show how far the pooled difference could be off.
        deviations = by_fold - np.nanmean(by_fold)
        if is_auc(self.metric):
            inflation = (self._variance_inflation(first) + self._variance_inflation(second)) / 2
            deviations *= np.sqrt(inflation)
        return pooled_difference, pooled_difference + deviations

    def _variance_inflation(self, entry: Entry) -> float:
        """Return the factor by which a model's AUC varies more than its folds show."""
        areas = entry.fold_scores[np.isfinite(entry.fold_scores)]
        if len(areas) < 2:
            return 1.0
        held_out_share = self.folds.test_sets.sizes.mean() / self.folds.n_rows
        pooled_variance = float(held_out_share * areas.var(ddof=1))
        return variance_inflation_near_chance(entry.pooled, pooled_variance)

    def differences_from_errors(
        self, first: FloatArray, second: FloatArray, rows: IntArray
    ) -> FloatArray:
        """Return each fold's difference in R² or RMSE, from mean squared errors (folds, targets).

        For mean squared errors a and b, the difference in R² is (a − b) / −variance(y), and that
        in RMSE is √a − √b = (a − b) / (√a + √b). The denominator is taken over all folds, whose
        held-out rows are `rows`. Single forecasts may stand in for the folds.
        """
        assert self.metric is not None
        assert self.numbers is not None
        if self.metric.function is regression.r2:
            held_out = self.numbers[rows]
            denominator = -held_out.reshape(len(held_out), -1).var(axis=0)
        else:
            denominator = np.sqrt(np.nanmean(first, axis=0)) + np.sqrt(np.nanmean(second, axis=0))
        by_target = (first - second) / np.where(denominator == 0, np.inf, denominator)
        return self.metric.sign * by_target.mean(axis=1)

    @property
    def _ranks_classes(self) -> bool:
        """Return whether the metric is AUC or average precision, and the labels are known."""
        return is_ranking(self.metric) and self.labels is not None

    @cached_property
    def _class_codes(self) -> IntArray:
        """Return the position of each row's label among the sorted labels, (rows,)."""
        return np.unique(np.asarray(self.labels), return_inverse=True)[1]

    @cached_property
    def _class_counts(self) -> Array:
        """Return how many rows of each class each fold holds out, (folds, classes)."""
        test_sets = self.folds.test_sets
        return test_sets.tally(self._class_codes[test_sets.rows], self._class_codes.max() + 1)


def _absorb_weights(differences: FloatArray, weights: Array) -> FloatArray:
    """Return values that an unweighted test can take in place of weighted differences, (folds,).

    Their plain mean is the weighted mean, and their spread gives that mean's standard error.
    """
    defined = ~np.isnan(differences)
    if not weights[defined].any():
        return differences
    mean = np.average(differences[defined], weights=weights[defined])
    return mean + (differences - mean) * weights / weights[defined].mean()

"""The Diebold–Mariano test of whether two models forecast equally well.

It is a t-test of the mean difference between their losses on the same forecasts, with a standard
error that allows for autocorrelation. docs/backtests.md has the method.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from fastcv.arrays import FloatArray, IntArray, Segments
from fastcv.folds.folds import Folds
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut
from fastcv.results.autocorrelation import (
    correlation_time,
    count_stretches,
    long_run_variance,
    sum_by_step,
)
from fastcv.results.backtest import period_of_row, time_steps
from fastcv.results.gaps import Entry, Gaps, of_squared_errors
from fastcv.results.paired_tests import LEVEL, UNTESTED, Significance

NAME = "Diebold-Mariano test"


def has_row_losses(metric: Metric | None) -> bool:
    """Return whether the metric follows from a mean over rows, which the test needs."""
    return metric is not None and (metric.row_mean or of_squared_errors(metric))


def why_no_backtest_test(gaps: Gaps, entries: list[Entry]) -> str | None:
    """Return why these models can't be tested on folds in time order, or None if they can."""
    if not has_row_losses(gaps.metric):
        suited = "mse or mae" if gaps.labels is None else "brier_score, log_loss or accuracy"
        return (
            f"folds in time order are tested through each row's loss, which fastcv does not have "
            f"for {gaps.name}; compare by {suited}"
        )
    if any(entry.row_losses is None for entry in entries):
        return "folds in time order are tested through each row's prediction, which was not kept"
    return None


def row_losses(
    held: HeldOut | None, fitted: IntArray, folds: Folds, metric: Metric | None
) -> FloatArray | None:
    """Return each forecast's own score, (held-out rows of all folds, columns), if the test applies.

    For R² and RMSE the columns are the targets' squared errors. `held` has the rows of the `fitted`
    folds, and those of the other folds get NaN.
    """
    if held is None or metric is None or not (folds.in_time_order and has_row_losses(metric)):
        return None
    if of_squared_errors(metric):
        losses = np.square(held.truth - held.responses["predict"])
    else:
        each_row_alone = Segments(held.folds.rows, np.arange(len(held.truth) + 1))
        losses = metric(replace(held, folds=each_row_alone))[:, None]
    padded = np.full((len(folds.test_sets.rows), losses.shape[1]), np.nan)
    padded[folds.test_sets.positions(fitted)] = losses
    return padded


def loss_differences(first: Entry, second: Entry, gaps: Gaps) -> tuple[FloatArray, IntArray]:
    """Return the first model's score less the second's on each forecast that both have.

    The mean of the differences is the difference of the pooled scores on those forecasts. The
    second array has the time step of each.
    """
    assert first.row_losses is not None
    assert second.row_losses is not None
    is_shared = np.isfinite(first.row_losses + second.row_losses).all(axis=1)
    rows = gaps.folds.test_sets.rows[is_shared]
    if len(rows) == 0:
        return np.empty(0), rows
    first_losses = first.row_losses[is_shared]
    second_losses = second.row_losses[is_shared]
    if of_squared_errors(gaps.metric):
        differences = gaps.differences_from_errors(first_losses, second_losses, rows)
    else:
        differences = (first_losses - second_losses)[:, 0]
    periods = period_of_row(gaps.groups, gaps.folds.n_rows)
    return differences, time_steps(rows if periods is None else periods[rows])


def diebold_mariano(differences: FloatArray, steps: IntArray, rounding: float) -> Significance:
    """Test whether the differences have a mean of zero. `steps` has the time step of each.

    There is no test unless they span two steps, and vary by more than `rounding`.
    """
    if len(differences) == 0 or steps.max() == 0:
        return UNTESTED
    series = sum_by_step(differences, steps)
    n_steps = len(series)
    degrees_of_freedom = count_stretches(n_steps, correlation_time(series)) - 1
    variance_of_sum = n_steps * long_run_variance(series[:, 0], n_cosines=degrees_of_freedom)
    standard_error = np.sqrt(variance_of_sum) / len(differences)
    if np.ptp(differences) <= rounding or standard_error == 0:
        return UNTESTED
    mean = differences.mean()
    half_width = standard_error * special.stdtrit(degrees_of_freedom, (1 + LEVEL) / 2)
    p_value = 2 * special.stdtr(degrees_of_freedom, -abs(mean) / standard_error)
    return Significance(mean - half_width, mean + half_width, p_value)

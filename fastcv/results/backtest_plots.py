"""The picture of a backtest's scores over time, with a panel for each metric."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, Segments
from fastcv.metrics import regression
from fastcv.metrics.catalogue import Metric
from fastcv.results.details import ResultDetails
from fastcv.results.plots import (
    GUIDE_STYLE,
    MAX_POINTS,
    sample_positions,
    short_label,
    split_into_panels,
)
from fastcv.results.table import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastcv.results.cv_result import CVResult

# A line has at most this many points. With more origins, each point stands for a run of them.
_MAX_LINE_POINTS = 40
# A run of origins forecasts about this many rows at least, so that its score is not all noise.
_MIN_ROWS_IN_RUN = 20
# A line of fewer points than this shows no trend, so the origins are then drawn one by one.
_MIN_RUNS = 3


def metrics_over_time(result: CVResult) -> list[str]:
    """Return the metrics that have a score to draw over time. There are none on other folds."""
    details = result._details
    if not details.folds.in_time_order:
        return []
    has_runs = _count_runs(details) < len(details.kept)
    of_folds = result._scores_to_draw()
    names = []
    for name, scores in result.fold_scores.items():
        metric = _poolable_metric(details, name)
        if has_runs and metric is not None:
            is_drawn = name in of_folds or not np.isnan(result._summary(name).pooled)
        else:
            is_drawn = name in of_folds or (_suits_one_row(metric) and any(np.isfinite(scores)))
        if is_drawn:
            names.append(name)
    return names


def draw_over_time(ax: Axes, result: CVResult) -> None:
    """Draw each metric against the folds' origins, with a line at its pooled score."""
    details = result._details
    names = metrics_over_time(result)
    times, time_label = _fold_times(details)
    # Positions among the fitted folds, from the earliest.
    in_order = np.argsort(times[details.kept], kind="stable")
    runs = np.array_split(in_order, _count_runs(details))
    middles = details.kept[[run[len(run) // 2] for run in runs]]
    has_runs = len(runs) < len(in_order)
    panels = split_into_panels(ax, len(names), max_columns=1)
    for name, panel in zip(names, panels, strict=False):
        metric = _poolable_metric(details, name)
        fold_scores = result.fold_scores[name]
        if has_runs and metric is not None:
            scores = _pooled_in_runs(details, metric, runs)
        else:
            scores = np.array([_mean_of_defined(fold_scores[details.kept[run]]) for run in runs])
        panel.plot(times[middles], scores, "o-", color="C0", markersize=4, zorder=3)
        if has_runs and metric is not None and metric.task == "numbers" and _suits_one_row(metric):
            shown = sample_positions(len(times), at_most=MAX_POINTS)
            panel.plot(times[shown], fold_scores[shown], ".", color="0.7", markersize=2)
        label = short_label(name)
        pooled = result._summary(name).pooled
        if np.isfinite(pooled):
            panel.axhline(pooled, **GUIDE_STYLE)
            label += f"\npooled {number(pooled)}"
        panel.set_ylabel(label, fontsize="medium" if len(panels) <= 3 else "x-small")
        if panel is not ax:
            panel.sharex(ax)
        panel.tick_params(labelbottom=panel is panels[-1])
    _label_time_axis(panels[-1], times, time_label)
    title = "Scores over time"
    if has_runs:
        title += f"\neach point of the line stands for about {len(runs[-1]):,} origins"
    ax.set_title(title)


def _count_runs(details: ResultDetails) -> int:
    """Return the number of points of the line. Few fitted folds get a point each."""
    n_fitted = len(details.kept)
    n_runs = len(np.unique(details.folds.test_sets.rows)) // _MIN_ROWS_IN_RUN
    is_few = n_fitted <= _MAX_LINE_POINTS and not details.folds.test_sets.single_rows
    if is_few or n_runs < _MIN_RUNS:
        return n_fitted
    return min(n_runs, _MAX_LINE_POINTS, (n_fitted + 1) // 2)


def _poolable_metric(details: ResultDetails, name: str) -> Metric | None:
    """Return fastcv's metric of this key, if the rows of several folds may be scored together."""
    if details.held is None or name in details.ranking_names:
        return None
    return details.metrics[name]


def _suits_one_row(metric: Metric | None) -> bool:
    """Return whether the metric has a meaning on one row. RMSE is then the error's size."""
    return metric is not None and (metric.row_mean or metric.function is regression.rmse)


def _fold_times(details: ResultDetails) -> tuple[Array, str]:
    """Return each fold's place on the time axis, and the label of that axis."""
    if details.origin_dates is not None:
        return details.origin_dates, "origin (the last training row)"
    if details.origins is not None:
        return details.origins, "origin (the last training row, counted from 0)"
    test_sets = details.folds.test_sets  # an older pickle has no origins
    return test_sets.reduce(test_sets.rows, np.minimum), "first held-out row, counted from 0"


def _pooled_in_runs(details: ResultDetails, metric: Metric, runs: list[IntArray]) -> FloatArray:
    """Return the metric over all rows of each run, which lists positions among the fitted folds."""
    held = details.held
    assert held is not None
    positions = held.folds.positions(np.concatenate(runs))
    run_sizes = np.array([held.folds.sizes[run].sum() for run in runs])
    methods = [method for method in metric.methods if method in held.responses]
    in_runs = replace(
        held,
        folds=Segments.sized(held.folds.rows[positions], run_sizes),
        truth=held.truth[positions],
        responses={method: held.responses[method][positions] for method in methods},
    )
    return metric(in_runs)


def _mean_of_defined(scores: FloatArray) -> float:
    """Return the mean of the finite scores, or NaN if there are none."""
    defined = scores[np.isfinite(scores)]
    return float(defined.mean()) if len(defined) else np.nan


def _label_time_axis(ax: Axes, times: Array, label: str) -> None:
    """Give the x axis its label, and ticks at whole rows or at dates that don't overlap."""
    ax.set_xlabel(label)
    if times.dtype.kind != "M":
        ax.locator_params(axis="x", integer=True)
        return
    from matplotlib.dates import ConciseDateFormatter

    ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))

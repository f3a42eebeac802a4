"""The pictures of any `CVResult`. Each `draw_` function draws on the axes that it is given."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices
from fastcv.results.backtest_plots import draw_over_time
from fastcv.results.plots import (
    GUIDE_STYLE,
    MAX_POINTS,
    panel_titles,
    sample_positions,
    short_label,
    split_into_panels,
)
from fastcv.results.table import number
from fastcv.results.targets import target_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastcv.results.cv_result import CVResult

# What stays legible on a figure of the default size.
_LABELLED_FOLDS = 5
# The font size of the metrics' labels times their number is at most this.
_LABEL_POINTS = 80
# A metric whose median is beyond this would squash those from 0 to 1 on a shared axis.
_LARGE_SCORE = 2
# Where predictions are thinned, the largest errors are added: one for this many sampled rows.
_ROWS_PER_LARGE_ERROR = 100


def draw_folds(ax: Axes, result: CVResult) -> None:
    """Draw each metric's fold scores as a strip of points, with a bar at the pooled score.

    If only some metrics lie far beyond 1, the two kinds get an x axis and a colour each. Folds in
    time order are drawn over time instead.
    """
    if result._details.folds.in_time_order:
        draw_over_time(ax, result)
        return
    scores = {
        name: values[np.isfinite(values)] for name, values in result._scores_to_draw().items()
    }
    is_large = [bool(np.abs(np.median(values)) > _LARGE_SCORE) for values in scores.values()]
    # The last metric is drawn at the bottom, so its kind gets the bottom axis, number 0.
    axis_of_metric = {
        name: int(large != is_large[-1]) for name, large in zip(scores, is_large, strict=True)
    }
    has_two_axes = any(axis_of_metric.values())
    axes = [ax]
    if has_two_axes:
        axes.append(ax.twiny())
    rng = np.random.default_rng(0)
    labels = []
    for height, (name, values) in enumerate(scores.items()):
        axis = axis_of_metric[name]
        shown = values[sample_positions(len(values), at_most=MAX_POINTS)]
        jittered = height + rng.uniform(-0.15, 0.15, len(shown))
        _draw_dots(axes[axis], shown, jittered, color=f"C{axis}")
        centre = result._summary(name).pooled
        centre_name = "pooled"
        if np.isnan(centre):
            centre = values.mean()
            centre_name = "mean"
        axes[axis].vlines(centre, height - 0.22, height + 0.22, color="black", zorder=3)
        labels.append(f"{short_label(name)}\n{centre_name} {number(centre)}")
    ax.set_yticks(range(len(scores)), labels, fontsize=min(10, _LABEL_POINTS / len(scores)))
    ax.set(ylim=(len(scores) - 0.5, -0.5), xlabel="score", title="Scores per fold")
    if not has_two_axes:
        ax.grid(axis="x", alpha=0.3)
        return
    ax.grid(axis="x", alpha=0.0)  # it would fit only one of the two axes
    for axis in (0, 1):
        names = ", ".join(name for name in scores if axis_of_metric[name] == axis)
        axes[axis].set_xlabel(short_label(names, max_length=60), color=f"C{axis}")
        axes[axis].tick_params(axis="x", colors=f"C{axis}")


def _draw_dots(ax: Axes, x: FloatArray, y: FloatArray, **style: Any) -> None:
    """Draw small, translucent points, which show where many overlap."""
    ax.plot(x, y, "o", markersize=4, alpha=0.5, markeredgewidth=0, **style)


def draw_predicted(ax: Axes, result: CVResult) -> None:
    """Draw the first repeat's predictions against the truth, with a panel for each target."""
    repeats = result._details.repeats()
    truth = repeats[0].truth
    predicted = repeats[0].responses["predict"]
    n_rows, n_targets = truth.shape
    panels = split_into_panels(ax, n_targets, max_columns=3)
    max_rows = MAX_POINTS // len(panels)
    titles = ["Held-out predictions"]
    if n_targets > 1:
        titles = panel_titles(target_names(result._details), kind="target")
    for target, panel in enumerate(panels):
        _draw_against_truth(panel, truth[:, target], predicted[:, target], max_rows)
        panel.set(xlabel="observed", ylabel="predicted", title=titles[target])
    notes = []
    if len(repeats) > 1:
        notes.append("first repeat")
    if n_rows > max_rows:
        notes.append(f"{max_rows:,} of {n_rows:,} rows, and the largest errors")
    if notes and n_targets == 1:
        ax.set_title(f"{titles[0]}\n{'; '.join(notes)}")
    elif notes:  # a panel is narrow
        panels[-1].set_xlabel(
            "\n".join(["observed", *notes]).replace(", and", ",\nand"), size="small"
        )


def _draw_against_truth(ax: Axes, truth: FloatArray, predicted: FloatArray, max_rows: int) -> None:
    """Draw one target's predictions and the diagonal. Thinning keeps the largest errors."""
    shown = sample_positions(len(truth), at_most=max_rows)
    if len(truth) > max_rows:
        errors = np.abs(truth - predicted)
        n_largest = max_rows // _ROWS_PER_LARGE_ERROR + 1
        shown = np.union1d(shown, np.argpartition(-errors, n_largest - 1)[:n_largest])
    _draw_dots(ax, truth[shown], predicted[shown])
    middle = float(truth.mean())
    ax.axline((middle, middle), slope=1, **GUIDE_STYLE)


def draw_influence(ax: Axes, result: CVResult) -> None:
    """Draw each fold's influence, or each row's in leave-one-out. Thinning keeps the largest."""
    influence = np.nan_to_num(np.asarray(result.influence))
    test_sets = result._details.folds.test_sets
    if test_sets.single_rows:
        held_out = "row"
        x = test_sets.rows
    else:
        held_out = "fold"
        x = indices(len(influence))
    largest = np.argsort(-influence)[: MAX_POINTS // 2]
    shown = np.union1d(largest, sample_positions(len(influence), at_most=MAX_POINTS // 2))
    ax.vlines(x[shown], 0, influence[shown], color="C0", linewidth=0.8)
    labelled = largest[:_LABELLED_FOLDS]
    _mark_and_number(ax, x[labelled], influence[labelled])
    response = "prediction" if result.classes is None else "decision value"
    ax.set(xlabel=f"{held_out}, counted from 0", ylabel=f"largest change in its own {response}")
    top = 1.08 * influence.max() or 1  # an axis from 0 to 0 would warn
    ax.set(title=f"Influence of holding out each {held_out}", ylim=(0, top))
    ax.margins(x=0.08)
    ax.locator_params(axis="x", integer=True)


def _mark_and_number(ax: Axes, x: IntArray, y: FloatArray) -> None:
    """Mark some points, and write each one's x on the side where the next point is farther off."""
    ax.plot(x, y, "o", color="C3", markersize=4)
    left_to_right = np.argsort(x)
    gaps = np.diff(x[left_to_right], prepend=-np.inf, append=np.inf)
    for rank, point in enumerate(left_to_right):
        label = str(x[point])
        place = x[point], y[point]
        if gaps[rank] > gaps[rank + 1]:
            ax.annotate(label, place, textcoords="offset points", xytext=(-4, 2), ha="right")
        else:
            ax.annotate(label, place, textcoords="offset points", xytext=(4, 2))

"""The pictures of any `CVResult`. Each `draw_` function draws on the axes that it is given."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from fastcv.arrays import FloatArray, IntArray, indices
from fastcv.folds.folds import Folds
from fastcv.results.plots import GUIDE_STYLE, MAX_COLOURS, MAX_POINTS, sample_positions, short_label
from fastcv.results.table import number

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from fastcv.results.cv_result import CVResult

# What stays legible on a figure of the default size.
_LABELLED_FOLDS = 5
_MAX_FEATURES = 20
# The font size of the metrics' labels times their number is at most this.
_LABEL_POINTS = 80
# A metric whose median is beyond this would squash those from 0 to 1 on a shared axis.
_LARGE_SCORE = 2
# Where predictions are thinned, the largest errors are added: one for this many sampled rows.
_ROWS_PER_LARGE_ERROR = 100
# The confidence level of the coefficients' intervals.
_LEVEL = 0.95


def draw_folds(ax: Axes, result: CVResult) -> None:
    """Draw each metric's fold scores as a strip of points, with a bar at the pooled score.

    If only some metrics lie far beyond 1, the two kinds get an x axis and a colour each.
    """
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
    """Draw the first repeat's predictions against the truth. Thinning keeps the largest errors."""
    repeats = result._details.repeats()
    truth = repeats[0].truth
    predicted = repeats[0].responses["predict"]
    n_rows, n_targets = truth.shape
    max_rows = max(10, MAX_POINTS // n_targets)
    is_thinned = n_rows > max_rows
    for target in range(n_targets):
        shown = sample_positions(n_rows, at_most=max_rows)
        if is_thinned:
            errors = np.abs(truth[:, target] - predicted[:, target])
            n_largest = max_rows // _ROWS_PER_LARGE_ERROR + 1
            shown = np.union1d(shown, np.argpartition(-errors, n_largest - 1)[:n_largest])
        _draw_dots(ax, truth[shown, target], predicted[shown, target], label=f"target {target}")
    middle = float(truth.mean())
    ax.axline((middle, middle), slope=1, **GUIDE_STYLE)
    if 1 < n_targets <= MAX_COLOURS:
        ax.legend(loc="upper left")
    notes = []
    if len(repeats) > 1:
        notes.append("first repeat")
    if is_thinned:
        notes.append(f"{max_rows:,} of {n_rows:,} rows, and the largest errors")
    title = f"Held-out predictions\n{'; '.join(notes)}".strip()
    ax.set(xlabel="observed", ylabel="predicted", title=title)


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


def draw_coefficients(ax: Axes, result: CVResult) -> None:
    """Draw the coefficients whose mean over the folds is largest, with jackknife intervals."""
    import pandas as pd

    assert result.coefficients is not None
    # An unpickled frame is laid out by columns. In one layout, the sums always round the same way.
    by_columns = np.asfortranarray(result.coefficients)
    coefficients = pd.DataFrame(by_columns, columns=result.coefficients.columns, copy=False)
    n_folds, n_features = coefficients.shape
    all_means = coefficients.mean().to_numpy()
    largest = np.argsort(-np.abs(all_means), kind="stable")[:_MAX_FEATURES]
    shown = coefficients.iloc[:, largest]
    means = all_means[largest]
    heights = indices(len(largest))
    ax.axvline(0, **GUIDE_STYLE)
    # Some of the largest are large by chance, so their level is raised (Benjamini and Yekutieli).
    level = 1 - (1 - _LEVEL) * len(largest) / n_features
    half_widths = _jackknife_half_widths(shown, result._details.folds, level)
    x_label = f"mean over {n_folds:,} folds"
    if half_widths is None:
        x_label += ", which give no intervals"
    else:
        ax.hlines(heights, means - half_widths, means + half_widths, color="C0")
        x_label += f", and {100 * level:.4g}% jackknife interval"
    if result.classes is not None and len(result.classes) == 2:
        x_label += f"\npositive values favour {short_label(result.classes[1])}"
    ax.plot(means, heights, "o", color="C0", markersize=5)
    ax.set_yticks(heights, [_feature_label(column) for column in shown.columns], fontsize=9)
    title = "Coefficients"
    if len(largest) < n_features:
        title += f": the {len(largest)} largest of {n_features:,}"
    ax.set(ylim=(len(largest) - 0.5, -0.5), title=title, xlabel=x_label)


def _feature_label(column: object) -> str:
    """Return a column's name, with its class or its target in front if there are several."""
    if isinstance(column, tuple):
        column = ": ".join(map(str, column))
    return short_label(column, max_length=36)


def _jackknife_half_widths(
    coefficients: pd.DataFrame, folds: Folds, level: float
) -> FloatArray | None:
    """Return half the width of each column's interval, or None where the folds are no jackknife.

    With d of n rows held out, the variance is (n − d) / d times the folds' mean squared deviation.
    `coefficients` has a line for each fold, which is NaN if the fit failed.
    """
    n_fitted = int(coefficients.notna().any(axis=1).sum())
    if n_fitted < 2 or folds.in_time_order:
        return None
    # The folds of a partition deviate from their mean as far as from the fit on all rows.
    mean_squared_deviation = coefficients.var(ddof=0 if folds.are_partitions else 1)
    variance = mean_squared_deviation * (folds.n_rows / folds.test_sets.sizes.mean() - 1)
    degrees_of_freedom = min(n_fitted, folds.n_rows) - 1
    return special.stdtrit(degrees_of_freedom, (1 + level) / 2) * np.sqrt(variance.to_numpy())

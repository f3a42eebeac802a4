"""The picture of a result's coefficients: a curve for a spectrum, and else the largest as bars."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from fastcv.arrays import FloatArray, indices
from fastcv.folds.folds import Folds
from fastcv.results.plots import GUIDE_STYLE, panel_titles, short_label, split_into_panels
from fastcv.results.spectra import measured_positions

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from fastcv.results.cv_result import CVResult

# What stays legible on a figure of the default size.
_MAX_FEATURES = 20
# Likewise, in each of several panels.
_MAX_FEATURES_IN_PANEL = 8
# The confidence level of the coefficients' intervals.
_LEVEL = 0.95
# Up to this many curves are stacked, each across the whole width.
_MAX_STACKED_CURVES = 3


def draw_coefficients(ax: Axes, result: CVResult) -> None:
    """Draw the coefficients' means over the folds, with jackknife intervals.

    Each target gets a panel, and so does each class of a spectrum.
    """
    import pandas as pd

    assert result.coefficients is not None
    # An unpickled frame is laid out by columns. In one layout, the sums always round the same way.
    by_columns = np.asfortranarray(result.coefficients)
    coefficients = pd.DataFrame(by_columns, columns=result.coefficients.columns, copy=False)
    outputs = _by_output(coefficients)
    features = next(iter(outputs.values())).columns
    is_curve = result._details.has_smooth_rows or measured_positions(features) is not None
    if len(outputs) == 1 or (result.classes is not None and not is_curve):
        if is_curve:
            _draw_curve(ax, coefficients, result)
        else:
            _draw_bars(ax, coefficients, result, at_most=_MAX_FEATURES)
        return
    is_stacked = is_curve and len(outputs) <= _MAX_STACKED_CURVES
    panels = split_into_panels(ax, len(outputs), max_columns=1 if is_stacked else 2)
    kind = "target" if result.classes is None else "class"
    titles = panel_titles(list(outputs), kind=kind)
    for panel, title, output in zip(panels, titles, outputs.values(), strict=False):
        if is_curve:
            _draw_curve(panel, output, result)
        else:
            _draw_bars(panel, output, result, at_most=_MAX_FEATURES_IN_PANEL)
        panel.set_title(panel.get_title().replace("Coefficients", title), fontsize="small")
        panel.tick_params(labelsize="x-small")
        panel.set_xlabel(panel.get_xlabel().replace(", and ", ",\nand "), fontsize="small")
        if panel is not panels[-1]:
            panel.set_xlabel("")


def _by_output(coefficients: pd.DataFrame) -> dict[object, pd.DataFrame]:
    """Return the coefficients of each target or class, with a column for each feature."""
    columns = coefficients.columns
    if columns.nlevels == 1:
        return {None: coefficients}
    names = columns.unique(level=0)
    width = len(columns) // len(names)
    return {
        name: coefficients.iloc[:, width * position : width * (position + 1)].droplevel(0, axis=1)
        for position, name in enumerate(names)
    }


def _draw_curve(ax: Axes, coefficients: pd.DataFrame, result: CVResult) -> None:
    """Draw the mean coefficients over the columns, with each one's interval as a band."""
    measured = measured_positions(coefficients.columns)
    positions, x_label = measured or (indices(coefficients.shape[1]), "column, counted from 0")
    means = coefficients.mean().to_numpy()
    ax.axhline(0, **GUIDE_STYLE)
    ax.plot(positions, means, color="C0", linewidth=1)
    x_label = f"{short_label(x_label or 'column')}\nmean over {len(coefficients):,} folds"
    half_widths = _jackknife_half_widths(coefficients, result._details.folds, _LEVEL)
    if half_widths is None:
        x_label += ", which give no intervals"
    else:
        low = means - half_widths
        high = means + half_widths
        ax.fill_between(positions, low, high, color="C0", alpha=0.3, linewidth=0)
        x_label += f", and each column's {_LEVEL:.0%} {_interval_name(result)}"
    ax.set(
        title="Coefficients",
        xlabel=x_label,
        ylabel="coefficient" + _note_on_sign(result),
        xlim=(positions[0], positions[-1]),
    )


def _draw_bars(ax: Axes, coefficients: pd.DataFrame, result: CVResult, *, at_most: int) -> None:
    """Draw the coefficients whose mean over the folds is largest, each with its interval."""
    n_folds, n_features = coefficients.shape
    all_means = coefficients.mean().to_numpy()
    largest = np.argsort(-np.abs(all_means), kind="stable")[:at_most]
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
        x_label += f", and {100 * level:.4g}% {_interval_name(result)}"
    x_label += _note_on_sign(result)
    ax.plot(means, heights, "o", color="C0", markersize=5)
    ax.set_yticks(heights, [_feature_label(column) for column in shown.columns], fontsize=9)
    title = "Coefficients"
    if len(largest) < n_features:
        title += f": the {len(largest)} largest of {n_features:,}"
    ax.set(ylim=(len(largest) - 0.5, -0.5), title=title, xlabel=x_label)


def _interval_name(result: CVResult) -> str:
    """Return what the coefficients' interval is called on these folds."""
    return "bootstrap interval" if result._details.folds.is_bootstrap else "jackknife interval"


def _note_on_sign(result: CVResult) -> str:
    """Return a further line for an axis label, which names the class of positive coefficients."""
    if result.classes is None or len(result.classes) != 2:
        return ""
    return f"\npositive values favour {short_label(result.classes[1])}"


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
    if folds.is_bootstrap:  # resamples vary as new samples would
        variance = mean_squared_deviation
    degrees_of_freedom = min(n_fitted, folds.n_rows) - 1
    return special.stdtrit(degrees_of_freedom, (1 + level) / 2) * np.sqrt(variance.to_numpy())

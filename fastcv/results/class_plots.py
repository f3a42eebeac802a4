"""A classifier's pictures. Each `draw_` function draws on the matplotlib axes that it is given."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcv.arrays import Array, FloatArray, indices
from fastcv.metrics import ranking
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranked import RankedSets
from fastcv.results.bootstrap import split_by_fold
from fastcv.results.plots import GUIDE_STYLE, MAX_COLOURS, MAX_POINTS, add_legend, short_label
from fastcv.results.roc import Points, mean_curves, wilson_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

    from fastcv.results.cv_result import CVResult

# What stays legible in a confusion matrix on a figure of the default size: classes whose counts are
# written in, ticks, and characters of upright labels side by side.
_MAX_WRITTEN_CLASSES = 12
_MAX_TICKS = 30
_MAX_LABEL_CHARACTERS = 40
# The font size of the counts times the characters in one row of the matrix is at most this.
_ROW_POINTS = 280
# A calibration plot has up to this many points, each of at least this many rows.
_MAX_BINS = 10
_MIN_ROWS_IN_BIN = 15
# The normal quantile of its 95% intervals.
_Z_95 = 1.96
# With fewer rows in a fold, one negative row moves its specificity by 5% or more.
_FEW_ROWS = 40

_NO_CURVE: Points = np.full(2, np.nan), np.full(2, np.nan)
_A_CURVE_EACH = "{n_shown} repeats, a curve each"


def draw_roc(ax: Axes, *results: CVResult) -> None:
    """Draw each model's ROC curves or, for one model of many classes, each class's."""
    ax.plot([0, 1], [0, 1], **GUIDE_STYLE)
    ax.set(xlabel="1 − specificity", ylabel="sensitivity", aspect="equal")
    if len(np.asarray(results[0].classes)) > 2:
        _draw_each_class_against_the_rest(ax, results[0])
        return
    lines = []
    labels = []
    for position, result in enumerate(results):
        ranked = _join_small_sets(result._details.ranked)
        (class_ranking,) = ranked.class_rankings(METRICS["roc_auc"])
        lines.append(_draw_repeats(ax, mean_curves(ranked, class_ranking), color=f"C{position}"))
        labels.append(f"{_model_label(result)}, AUC {_pooled_score(result, 'roc_auc'):.3f}")
    add_legend(ax, lines, labels, loc="lower right")
    ax.set_title(_title("ROC", results[0], note_on_repeats=_A_CURVE_EACH))


def _draw_each_class_against_the_rest(ax: Axes, result: CVResult) -> None:
    """Draw each class's ROC curve in the first repeat. Many classes share one colour and label."""
    classes = np.asarray(result.classes)
    ranked = result._details.ranked
    metric = METRICS["roc_auc_ovr"]
    has_colour_for_each = len(classes) <= MAX_COLOURS
    style = {} if has_colour_for_each else {"color": "C0", "alpha": 0.3}
    to_draw = _join_small_sets(ranked)
    lines = []
    for class_ranking in to_draw.class_rankings(metric):
        curves = mean_curves(to_draw, class_ranking) or [_NO_CURVE]
        lines.append(_draw_curve(ax, curves[0], **style))
    areas = np.array(
        [ranked.areas(class_ranking).mean() for class_ranking in ranked.class_rankings(metric)]
    )
    if has_colour_for_each:
        labels = [
            f"{short_label(label)}, AUC {area:.3f}"
            for label, area in zip(classes, areas, strict=True)
        ]
        add_legend(ax, lines, labels, loc="lower right")
    else:
        add_legend(ax, lines[:1], [f"mean AUC {areas.mean():.3f}"], loc="lower right")
    title = f"ROC of {_model_label(result)}\neach class against the rest"
    n_repeats = len(ranked.pool_starts) - 1
    if n_repeats > 1:
        title += ", curves of the first repeat"
    ax.set_title(title)


def _join_small_sets(ranked: RankedSets) -> RankedSets:
    """Return the rows with each repeat as one set, if their sets are too small for a curve each.

    Small folds are then averaged at each threshold, and not at each specificity. With three
    negatives in a fold, a positive above them all would count at specificity 1.
    """
    sets = ranked.held.folds
    n_repeats = len(ranked.aligned.folds)
    if len(sets) == n_repeats or sets.sizes.mean() >= _FEW_ROWS:
        return ranked
    return RankedSets(ranked.aligned, pool_starts=indices(n_repeats + 1))


def draw_precision_recall(ax: Axes, result: CVResult) -> None:
    """Draw each repeat's precision against its recall, and the precision of guessing."""
    held = result._held_out("the plot")
    average_precision = _pooled_score(result, "average_precision")
    repeats = split_by_fold(result._details.ranked.aligned)
    curves = [_precision_recall_curve(repeat) for repeat in repeats]
    line = _draw_repeats(ax, curves, color="C0", drawstyle="steps-pre")
    positive_share = float(np.mean(held.truth == held.positive))
    chance_line = ax.axhline(positive_share, **GUIDE_STYLE)
    labels = [
        f"{_model_label(result)}, AP {average_precision:.3f}",
        f"chance, {positive_share:.3f}",
    ]
    add_legend(ax, [line, chance_line], labels, loc="best")
    ax.set(xlabel="recall (sensitivity)", ylabel="precision", ylim=(-0.02, 1.02), aspect="equal")
    ax.set_title(_title("Precision and recall", result, note_on_repeats=_A_CURVE_EACH))


def _precision_recall_curve(held: HeldOut) -> Points:
    """Return the recall and the precision of one repeat at each score, from the highest down."""
    curve = ranking.curve(held, ranking.positive_scores(held), held.truth == held.positive)
    true_positives = curve.positives.cumsum()
    precision = true_positives / (true_positives + curve.negatives.cumsum())
    with np.errstate(invalid="ignore"):
        recall = np.append(0, true_positives) / true_positives[-1]
    return recall, np.append(precision[0], precision)


def draw_calibration(ax: Axes, result: CVResult) -> None:
    """Draw the observed share of positives against the predicted one, with Wilson's intervals.

    The rows are in bins of equal size. In an interval, a row's repeats count as one row.
    """
    held = result._held_out("the plot")
    probabilities = ranking.probabilities_or_scores(held)
    is_positive = held.truth == held.positive
    n_distinct_rows = np.count_nonzero(np.bincount(held.folds.rows))
    n_bins = int(np.clip(n_distinct_rows // _MIN_ROWS_IN_BIN, 2, _MAX_BINS))
    inner_edges = np.quantile(probabilities, indices(n_bins)[1:] / n_bins)
    # Tied probabilities can leave a bin empty, so the bins are numbered anew.
    _, bin_of_row, bin_sizes = np.unique(
        np.searchsorted(inner_edges, probabilities), return_inverse=True, return_counts=True
    )
    predicted = np.bincount(bin_of_row, weights=probabilities) / bin_sizes
    observed = np.bincount(bin_of_row, weights=is_positive) / bin_sizes
    n_trials = bin_sizes * n_distinct_rows / len(is_positive)
    low, high = wilson_interval(observed, _Z_95**2 / n_trials)
    top = min(1.0, 1.05 * max(predicted.max(), high.max()))
    (diagonal,) = ax.plot([0, top], [0, top], **GUIDE_STYLE)
    ax.vlines(predicted, low, high, color="C0", linewidth=1)
    (line,) = ax.plot(predicted, observed, "o-", color="C0", markersize=5)
    if result._details.folds.is_bootstrap:  # the slope of this curve is not the one to report
        label = f"{_model_label(result)}, out of bag\n(flatter than on new rows)"
    else:
        slope = _pooled_score(result, "calibration_slope")
        intercept = _pooled_score(result, "calibration_intercept")
        label = f"{_model_label(result)}\nslope {slope:.2f}, intercept {intercept:z.2f}"
    add_legend(ax, [line, diagonal], [label, "perfect calibration"], loc="upper left")
    ax.set(xlabel="predicted probability", ylabel="observed share, 95% interval", aspect="equal")
    ax.set_title(_title("Calibration", result, note_on_repeats="{n_repeats} repeats together"))


def draw_confusion(ax: Axes, result: CVResult) -> None:
    """Draw the confusion matrix of an average repeat, shaded by the share of the true class."""
    classes = np.asarray(result.classes)
    n_repeats = len(result._details.repeats())
    counts = result.confusion_matrix / n_repeats
    # A class with no rows gets shares of 0, as its size is taken for the least above 0.
    class_sizes = np.maximum(counts.sum(axis=1, keepdims=True), 1 / n_repeats)
    shares = counts / class_sizes
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="share of the true class")
    title = "Held-out rows"
    count_format = ",.0f"
    if n_repeats > 1:
        title += f", mean of {n_repeats} repeats"
        count_format = ",.1f"
    if len(classes) <= _MAX_WRITTEN_CLASSES:
        _write_counts(ax, counts, shares, count_format)
    _label_classes(ax, classes)
    ax.set(xlabel="predicted class", ylabel="true class", title=title)


def _write_counts(ax: Axes, counts: FloatArray, shares: FloatArray, count_format: str) -> None:
    """Write each count into its cell of a confusion matrix, in white where the cell is dark."""
    characters_in_row = len(counts) * len(format(counts.max(), count_format))
    font_size = min(11, _ROW_POINTS / characters_in_row)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        text = format(count, count_format)
        ax.text(column, row, text, ha="center", va="center", color=colour, size=font_size)


def _label_classes(ax: Axes, classes: Array) -> None:
    """Label both axes of a confusion matrix with the classes, skipping some of very many."""
    stride = math.ceil(len(classes) / _MAX_TICKS)
    ticks = indices(len(classes))[::stride]
    labels = [short_label(label, max_length=16) for label in classes[ticks]]
    n_characters = len(labels) * (max(map(len, labels)) + 1)
    rotation = 90 if n_characters > _MAX_LABEL_CHARACTERS else 0
    font_size = 10 if len(labels) <= _MAX_WRITTEN_CLASSES else 7
    ax.set_xticks(ticks, labels, rotation=rotation, fontsize=font_size)
    ax.set_yticks(ticks, labels, fontsize=font_size)


def _draw_repeats(ax: Axes, curves: Sequence[Points], **style: Any) -> Line2D:
    """Draw the first repeat's curve in full colour and a few more faintly, and return the first."""
    first, *others = curves[:MAX_COLOURS] or [_NO_CURVE]
    line = _draw_curve(ax, first, linewidth=1.6, zorder=3, **style)
    for curve in others:
        _draw_curve(ax, curve, linewidth=0.8, alpha=0.25, **style)
    return line


def _draw_curve(ax: Axes, points: Points, **style: Any) -> Line2D:
    """Draw a curve, thinned to points at even steps along it, and return its line."""
    x, y = points
    distance = np.append(0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))))
    even_steps = np.linspace(0, distance[-1], MAX_POINTS // 4)
    after_step = np.searchsorted(distance, even_steps).clip(1, len(x) - 1)
    # The point before each step is kept too, so that a long tie keeps both of its ends.
    shown = np.union1d(after_step - 1, after_step)
    shown = np.union1d(shown, [len(x) - 1])
    (line,) = ax.plot(x[shown], y[shown], **style)
    return line


def _pooled_score(result: CVResult, metric: str) -> float:
    return result._details.pooled(METRICS[metric])


def _model_label(result: CVResult) -> str:
    return short_label(result._details.name, max_length=32)


def _title(kind: str, result: CVResult, *, note_on_repeats: str) -> str:
    """Return the title of a plot of two classes, which names the positive one.

    With several repeats, `note_on_repeats` is a second line, with `{n_repeats}` and `{n_shown}`
    filled in.
    """
    positive_label = np.asarray(result.classes)[result._held_out(kind).positive]
    title = f"{kind}, positive class: {short_label(positive_label)}"
    n_repeats = len(result._details.pools())
    if n_repeats > 1:
        n_shown = min(n_repeats, MAX_COLOURS)
        title += "\n" + note_on_repeats.format(n_repeats=n_repeats, n_shown=n_shown)
    return title
